//! Anyone can announce anything, in anyone's name.

use std::sync::{Arc, OnceLock};

use axum::routing::get;
use http::StatusCode;
use usher_demo::Fault;
use usher_ipni::chain::{Advertisement, Block, EntryBlock};
use usher_ipni::lookup::HTTP_GATEWAY;

use crate::*;

/// A block that decodes, and whose signature is over something else.
fn forged(publisher: &Publisher) -> Block {
    let signed = publisher.draft("forged").sign(&Publisher::key_of(publisher.name()), &[]);
    let bytes = str::from_utf8(&signed.bytes).unwrap().replace("\"IsRm\":false", "\"IsRm\":true");
    Block { cid: Cid::of(Cid::DAG_JSON, bytes.as_bytes()), bytes: bytes.into() }
}

#[tokio::test]
async fn private_addresses_are_refused_naming_the_flag() -> Result<()> {
    let node = Node::start_with(|options| options.allow_private_publishers = false).await?;
    let p = Publisher::start("p").await?;
    let (ad, port) = (p.add("deal", 1).ad, p.addr().socket_addr().unwrap().port());
    let addrs = ["/ip4/127.0.0.1/tcp/_/http", "/dns4/localhost/tcp/_/http", "/ip4/127.0.0.1/tcp/_"];
    for (seed, addr) in (1..).zip(addrs) {
        let (id, addr) = (PeerId::from_seed(seed), addr.replace('_', &port.to_string()).parse()?);
        node.announce(&Announce::new(id, ad, vec![addr])).await?;
        assert!(node.await_error(id).await?.contains("--allow-private-publishers"));
    }
    assert_eq!(p.fetches(ad), 0);
    Ok(())
}

#[tokio::test]
async fn a_block_that_is_not_what_its_cid_names_is_not_used() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let (content, smuggled) = (p.add("deal", 1), usher_ipni::sha256_multihash(b"smuggled"));
    let impostor = EntryBlock::chunk_json(&[smuggled], None).bytes;
    p.break_block(content.entries.unwrap(), Fault::Body(impostor));
    p.announce(&node.ingest("")).await?;
    assert!(node.await_error(p.id()).await?.contains("does not match its CID"));
    p.heal();
    node.await_indexed(&content).await?;
    assert!(lookup(&node.find(""), &smuggled).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn an_invalid_ad_is_not_fetched_at_each_announce_and_holds_up_nothing() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    p.add("first", 1);
    node.sync(&p).await?;
    let before = p.add("before", 1);
    let invalid = p.publish_block(forged(&p));
    for _ in 0..3 {
        node.sync(&p).await?;
    }
    pause().await;
    // Once for the announce, and once more when the signed head names it.
    assert!(p.fetches(invalid) == 2 && node.holds(&before).await?);

    p.add("after", 1);
    node.sync(&p).await?;
    assert!(node.holds(&before).await?);
    assert_eq!(node.ad_status(invalid).await?.reason.unwrap(), "invalid signature");
    Ok(())
}

#[tokio::test]
async fn the_stored_address_changes_only_to_one_that_has_served_the_chain() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    p.add("deal", 1);
    node.sync(&p).await?;
    let stored = async || anyhow::Ok(node.provider(p.id()).await?.publisher.unwrap().addrs);

    let impostor = Publisher::start("impostor").await?;
    let planted = impostor.add("planted", 1);
    node.announce(&Announce { publisher: p.id(), ..impostor.announcement() }).await?;
    assert!(node.await_error(p.id()).await?.contains("neither signed by the publisher"));
    assert_eq!(stored().await?, [p.addr().clone()]);
    assert!(!node.holds(&planted).await?);

    let moved = serve(mirror(&p, "/ipni/v1/ad")).await?;
    node.announce(&Announce { addrs: vec![moved.clone()], ..p.announcement() }).await?;
    eventually("the new address", async || {
        ensure!(stored().await?.first() == Some(&moved));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_relay_that_withholds_entries_cannot_have_them_skipped() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    p.add("first", 1);
    node.sync(&p).await?;
    let content = p.add("second", 1);
    let withheld = format!("/ipni/v1/ad/{}", content.entries.unwrap());
    let not_found = get(async || StatusCode::NOT_FOUND);
    let relay = serve(mirror(&p, "/ipni/v1/ad").route(&withheld, not_found)).await?;
    node.announce(&Announce { addrs: vec![relay], ..p.announcement() }).await?;
    node.await_indexed(&content).await
}

#[tokio::test]
async fn a_relay_cannot_cut_the_chain_short_even_in_a_later_sync() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    p.add("first", 1);
    node.sync(&p).await?;
    let (oversized, withheld) = (p.add("oversized", 1), p.add("withheld", 1));
    let path = |block: Cid| format!("/ipni/v1/ad/{block}");
    let relay = mirror(&p, "/ipni/v1/ad")
        .route(&path(oversized.ad), get(async || vec![b' '; 2 << 20]))
        .route(&path(withheld.entries.unwrap()), get(async || StatusCode::NOT_FOUND));
    p.break_block(oversized.entries.unwrap(), Fault::Status(503));
    node.announce(&Announce { addrs: vec![serve(relay).await?], ..p.announcement() }).await?;
    node.await_error(p.id()).await?;
    let node = node.restart().await?;
    p.heal();
    node.await_indexed(&oversized).await?;
    node.await_indexed(&withheld).await
}

#[tokio::test]
async fn a_relay_cannot_turn_the_newest_removal_on_another_context() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let (kept, removed) = (p.add("kept", 1), p.add("removed", 1));
    node.sync(&p).await?;
    let removal = Advertisement { is_removal: true, ..p.draft("removed") };
    let original = p.publish(&removal, &[]);

    let relay = Publisher::start("relay").await?;
    let copy = Advertisement { context_id: "kept".into(), ..removal };
    let copy = relay.store(copy.sign(&Publisher::key_of("p"), &[]));
    node.announce(&Announce::new(p.id(), copy, vec![relay.addr().clone()])).await?;
    node.await_ad(original, &[AdState::Indexed]).await?;
    assert!(node.holds(&kept).await? && !node.holds(&removed).await?);
    Ok(())
}

#[tokio::test]
async fn a_stream_of_forged_announces_does_not_keep_a_chain_from_syncing() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    p.add("first", 1);
    node.sync(&p).await?;
    let content = p.add("second", 1);

    // Each fetch of a forged tip brings the next announce.
    let (id, url, own) = (p.id(), node.ingest("/announce"), Arc::new(OnceLock::new()));
    let forger = own.clone();
    let forge = async move |uri: http::Uri| {
        let tip = Cid::of(Cid::DAG_JSON, uri.path().as_bytes());
        let next = Announce::new(id, tip, Vec::from_iter(forger.get().cloned()));
        _ = call("PUT", &url, next.to_http()).await;
        StatusCode::SERVICE_UNAVAILABLE
    };
    let addr = serve(Router::new().fallback(forge)).await?;
    own.get_or_init(|| addr.clone());
    node.announce(&Announce::new(id, Cid::of(Cid::DAG_JSON, b"forged"), vec![addr])).await?;
    node.await_indexed(&content).await
}

#[tokio::test]
async fn an_old_announce_does_not_hide_the_new_one_that_it_displaces() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let entries = p.add("first", 1).entries.unwrap();
    p.break_block(entries, Fault::Hang);
    let old = p.announcement();
    node.announce(&old).await?;
    await_fetch(&p, entries).await?;
    let content = p.add("second", 1);
    node.announce(&p.announcement()).await?;
    node.announce(&old).await?;
    p.heal();
    node.await_indexed(&content).await
}

#[tokio::test]
async fn another_signer_cannot_alter_what_a_provider_signed() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let content = p.add("deal", 1);
    node.sync(&p).await?;
    let before = (node.results(&content).await?, node.provider(p.id()).await?);

    let other = Publisher::start("other").await?;
    let in_its_name = || Advertisement { provider: p.id(), ..other.draft("deal") };
    other.publish(&Advertisement { metadata: HTTP_GATEWAY.into(), ..in_its_name() }, &[]);
    other.publish(&Advertisement { is_removal: true, ..in_its_name() }, &[]);
    other.publish(&Advertisement { metadata: HTTP_GATEWAY.into(), ..in_its_name() }, &[]);
    node.sync(&other).await?;
    assert_eq!((node.results(&content).await?, node.provider(p.id()).await?), before);
    Ok(())
}

#[tokio::test]
async fn endless_entries_are_cut_off_and_skipped() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let (endless, next) = (p.add("endless", 1), p.add("next", 1));
    let path = format!("/ipni/v1/ad/{}", endless.entries.unwrap());
    let addr = serve(mirror(&p, "/ipni/v1/ad").route(&path, get(endless_body))).await?;
    node.announce(&Announce { addrs: vec![addr], ..p.announcement() }).await?;
    node.await_indexed(&next).await?;
    assert!(node.ad_status(endless.ad).await?.reason.unwrap().contains("over the limit"));
    Ok(())
}

#[tokio::test]
async fn invented_publishers_do_not_take_the_places_of_known_ones() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    p.add("before", 1);
    node.sync(&p).await?;
    let midway = Publisher::start("midway").await?;
    let unfinished = midway.add("unfinished", 1);
    midway.break_block(unfinished.entries.unwrap(), Fault::Status(503));
    midway.announce(&node.ingest("")).await?;
    node.await_error(midway.id()).await?;
    let tarpit = Publisher::start("tarpit").await?;
    let bait = tarpit.add("bait", 1).ad;
    tarpit.break_all(Fault::Delay(Duration::from_secs(600)));
    for first in (0..600).step_by(50) {
        let announces = (first..first + 50).map(PeerId::from_seed);
        let announces: Vec<_> =
            announces.map(|publisher| Announce { publisher, ..tarpit.announcement() }).collect();
        futures::future::try_join_all(announces.iter().map(|announce| node.announce(announce)))
            .await?;
    }
    p.add("during", 1);
    node.sync(&p).await?;
    midway.heal();
    node.sync(&midway).await?;
    assert!(tarpit.fetches(bait) < 600, "a known publisher waited for them all");
    assert_eq!(node.read::<Vec<PublisherStats>>("/ingest/publishers").await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_web_page_cannot_call_the_admin_api() -> Result<()> {
    let node = Node::start().await?;
    let request =
        http::Request::put(node.admin("/freeze")).header("origin", "https://page.example");
    let limits = usher_net::CallLimits { timeout: Duration::from_secs(30), max_bytes: 1 << 10 };
    let reply = usher_net::Client::new().send(request.body(Bytes::new())?, limits).await?;
    assert!(reply.status() == 403 && !node.status().await?.frozen);
    Ok(())
}
