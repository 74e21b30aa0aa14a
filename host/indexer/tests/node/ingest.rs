//! What advertisements do, and how syncs fail and recover.

use std::time::Duration;

use serde_json::Value;
use usher_demo::Fault;
use usher_ipni::chain::{Advertisement, Block, EntryBlock, Extension};
use usher_ipni::find::{AddrInfo, ExtendedInfo};
use usher_ipni::lookup::{BITSWAP, HTTP_GATEWAY};
use usher_ipni::sha256_multihash;

use crate::*;

#[tokio::test]
async fn updates_and_removals_reach_earlier_content_and_survive_a_restart() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let (kept, removed) = (p.add("kept", 3), p.add("removed", 3));
    node.sync(&p).await?;
    assert_eq!(node.results(&kept).await?[0].metadata, BITSWAP);
    assert!(node.holds(&removed).await?);

    let addrs = vec!["/dns/moved.example/tcp/443/https".parse()?];
    let update = Advertisement { metadata: HTTP_GATEWAY.into(), addrs, ..p.draft("kept") };
    p.remove("removed");
    let again = p.add("removed", 3);
    p.publish(&Advertisement { previous: p.head(), ..update.clone() }, &[]);
    node.sync(&p).await?;

    let mut node = node;
    for _ in 0..2 {
        let [result] = &node.results(&kept).await?[..] else { panic!("not one result") };
        assert_eq!((&result.metadata, &result.provider.addrs), (&update.metadata, &update.addrs));
        assert!(!node.holds(&removed).await? && node.holds(&again).await?);
        assert_eq!(node.stats(p.id()).await?.multihashes, 6);
        node = node.restart().await?;
    }
    Ok(())
}

#[tokio::test]
async fn chunks_of_either_codec_are_followed_to_the_end() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let [first, last] = [b"first", b"last "].map(|text| sha256_multihash(text));
    let next = p.store(EntryBlock::chunk_json(&[last], None));
    let entries = Some(p.store(EntryBlock::chunk_cbor(&[first], Some(next))));
    p.publish(&Advertisement { entries, ..p.draft("deal") }, &[]);
    node.sync(&p).await?;
    for multihash in [first, last] {
        assert_eq!(lookup(&node.find(""), &multihash).await?.len(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn entries_inside_their_link_are_not_asked_for() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let multihash = sha256_multihash(b"inline");
    let block = EntryBlock::chunk_json(&[multihash], None).bytes;
    let link = Cid::from_bytes(&[&[1, 0xa9, 2, 0, block.len() as u8], &block[..]].concat())?;
    p.publish(&Advertisement { entries: Some(link), ..p.draft("deal") }, &[]);
    node.sync(&p).await?;
    assert_eq!((lookup(&node.find(""), &multihash).await?.len(), p.fetches(link)), (1, 0));
    Ok(())
}

#[tokio::test]
async fn an_ad_with_one_bad_field_does_not_cut_the_chain() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let before = p.add("before", 1);
    let signed = p.draft("bad").sign(&Publisher::key_of("p"), &[]);
    let bytes = str::from_utf8(&signed.bytes)?.replace("\"IsRm\":false", "\"IsRm\":7");
    let bad = p.publish_block(Block {
        cid: Cid::of(Cid::DAG_JSON, bytes.as_bytes()),
        bytes: bytes.into(),
    });
    p.add("after", 1);
    node.sync(&p).await?;
    assert!(node.holds(&before).await? && node.ad_status(bad).await?.skipped);
    assert_eq!(node.stats(p.id()).await?.coverage.skipped_ads, 1);
    Ok(())
}

#[tokio::test]
async fn only_extended_providers_that_signed_are_returned() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let content = p.add("deal", 1);
    let extend = |context, id, keys: &[_]| {
        let member = |id| ExtendedInfo {
            provider: AddrInfo { id, addrs: vec![p.addr().clone()] },
            metadata: Bytes::new(),
        };
        let extension =
            Some(Extension { overrides: false, providers: vec![member(p.id()), member(id)] });
        p.publish(&Advertisement { extension, metadata: Bytes::new(), ..p.draft(context) }, keys);
    };
    let keys = ["narrow", "wide", "unwilling"].map(Publisher::key_of);
    let [narrow, wide, unwilling] = keys.each_ref().map(PeerId::from);
    extend("", wide, &keys);
    extend("deal", narrow, &keys);
    extend("deal", unwilling, &[]);
    node.sync(&p).await?;
    let found: Vec<_> = node.results(&content).await?.iter().map(|r| r.provider.id).collect();
    assert_eq!(found, [p.id(), narrow, wide]);
    Ok(())
}

#[tokio::test]
async fn an_outage_shows_its_error_and_the_sync_goes_on_by_itself() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let (first, stuck, last) = (p.add("first", 3), p.add("stuck", 3), p.add("last", 3));
    p.break_block(stuck.entries.unwrap(), Fault::Hang);
    p.announce(&node.ingest("")).await?;
    node.await_indexed(&first).await?;
    p.break_all(Fault::Status(503));
    p.break_block(stuck.entries.unwrap(), Fault::Status(503));
    assert!(node.await_error(p.id()).await?.contains("503"));
    assert!(node.provider(p.id()).await?.last_error.is_some());
    let stats = node.stats(p.id()).await?;
    assert_eq!((stats.lag, stats.coverage.has_gaps()), (2, false));
    assert_eq!(node.ad_status(last.ad).await?.state, Some(AdState::Pending));

    p.heal();
    node.await_indexed(&last).await?;
    assert!(node.holds(&stuck).await? && p.fetches(first.ad) == 1);
    eventually("the error to clear", async || {
        ensure!(node.stats(p.id()).await?.last_error.is_none());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn entries_of_a_context_removed_later_are_not_fetched_nor_waited_for() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let (gone, stuck) = (p.add("gone", 3), p.add("stuck", 3));
    p.remove("gone");
    p.break_block(stuck.entries.unwrap(), Fault::Status(500));
    p.announce(&node.ingest("")).await?;
    node.await_error(p.id()).await?;
    p.remove("stuck");
    node.sync(&p).await?;
    assert_eq!(p.fetches(gone.entries.unwrap()), 0);
    assert!(node.ad_status(stuck.ad).await?.reason.unwrap().contains("removed later"));
    Ok(())
}

#[tokio::test]
async fn a_walk_that_is_cut_off_goes_on_from_where_it_stopped() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let ads: Vec<_> = (0..6).map(|i| p.add(&i.to_string(), 1)).collect();
    p.break_block(ads[2].ad, Fault::Hang);
    p.announce(&node.ingest("")).await?;
    await_fetch(&p, ads[2].ad).await?;
    p.break_all(Fault::Status(500));
    p.break_block(ads[2].ad, Fault::Status(500));
    node.await_error(p.id()).await?;
    let node = node.restart().await?;
    p.heal();
    node.await_indexed(&ads[5]).await?;
    assert!(node.holds(&ads[0]).await?);
    assert_eq!(p.fetches(ads[4].ad), 1);
    Ok(())
}

#[tokio::test]
async fn a_publisher_that_starts_its_chain_again_is_followed() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let (old, stuck) = (p.add("old", 1), p.add("stuck", 1));
    p.break_block(stuck.entries.unwrap(), Fault::Status(500));
    p.announce(&node.ingest("")).await?;
    node.await_error(p.id()).await?;
    p.publish(&Advertisement { previous: None, ..p.draft("genesis") }, &[]);
    let new = p.add("new", 1);
    node.sync(&p).await?;
    assert!(node.holds(&old).await? && node.holds(&new).await?);
    assert_eq!(node.ad_status(stuck.ad).await?.state, Some(AdState::Pending));

    node.command("POST", &format!("/ingest/sync/{}?resync=true", p.id()), "").await?;
    node.await_coverage(p.id(), Default::default()).await?;
    assert!(!node.holds(&old).await? && node.holds(&new).await?);
    Ok(())
}

#[tokio::test]
async fn later_entries_download_while_earlier_ones_are_awaited() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let (first, second) = (p.add("first", 1), p.add("second", 1));
    p.break_block(first.entries.unwrap(), Fault::Hang);
    p.announce(&node.ingest("")).await?;
    await_fetch(&p, second.entries.unwrap()).await?;
    assert!(!node.holds(&second).await?);
    p.heal();
    node.await_indexed(&second).await
}

#[tokio::test]
async fn a_quiet_publisher_is_polled() -> Result<()> {
    let node =
        Node::start_with(|options| options.poll_interval = Duration::from_millis(100)).await?;
    let p = Publisher::start("p").await?;
    p.add("announced", 1);
    node.sync(&p).await?;
    node.await_indexed(&p.add("unannounced", 1)).await
}

#[tokio::test]
async fn an_operator_can_sync_an_unknown_publisher_to_a_depth() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let (old, new) = (p.add("old", 1), p.add("new", 1));
    let path = format!("/ingest/sync/{}?depth=1&resync=", p.id());
    assert_eq!(node.ask("POST", &path, "").await?.0, 400);
    node.command("POST", &path, serde_json::to_vec(p.addr())?).await?;
    node.await_indexed(&new).await?;
    assert_eq!(p.fetches(old.ad), 0);
    Ok(())
}

#[tokio::test]
async fn only_allowed_publishers_are_ingested_and_blocked_providers_are_hidden() -> Result<()> {
    let (p, other) = (Publisher::start("p").await?, Publisher::start("other").await?);
    let mut node = Node::start_with(|options| options.allow = [p.id()].into()).await?;
    let content = p.add("deal", 1);
    other.add("deal", 1);
    node.sync(&p).await?;
    assert_eq!(node.announce(&other.announcement()).await?, 403);

    node.options.block = [p.id()].into();
    let node = node.restart().await?;
    assert_eq!(node.announce(&p.announcement()).await?, 403);
    assert!(!node.holds(&content).await?);
    Ok(())
}

#[tokio::test]
async fn sync_status_and_metrics_tell_what_was_done() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    assert_eq!(call("GET", &node.ingest("/sync/status"), "").await?.status(), 204);
    p.add("one", 3);
    let content = p.add("two", 4);
    node.sync(&p).await?;
    eventually("the run to end", async || {
        let all: Value = get_json(&node.ingest("/sync/status")).await?;
        let status = &all[p.id().to_string()];
        ensure!(status["ScanHistory"][0]["AdsScanned"] == 2, "{status}");
        ensure!(status["ProcessingHistory"][0]["AdsProcessed"] == 2, "{status}");
        ensure!(status["DownloadHistory"][0]["MultihashCount"] == 7, "{status}");
        Ok(())
    })
    .await?;
    node.results(&content).await?;
    let (_, metrics) = node.ask("GET", "/metrics", "").await?;
    for line in ["multihashes 7", "advertisements_total 2", "lookup_hits_total 1", "frozen 0"] {
        assert!(metrics.contains(&format!("usher_indexer_{line}\n")), "{line} in {metrics}");
    }
    Ok(())
}
