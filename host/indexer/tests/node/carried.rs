//! Advertisements on a chain that their signer does not publish: delegates, mirrors and replays.

use usher_demo::Fault;
use usher_ipni::chain::{Advertisement, Block, EntryBlock, Extension};
use usher_ipni::find::{AddrInfo, ExtendedInfo};
use usher_ipni::lookup::{BITSWAP, HTTP_GATEWAY};
use usher_ipni::sha256_multihash;

use crate::*;

/// Ed25519 is deterministic, so signing again under another context is what anyone can do by
/// copying the signature.
fn carry(chain: &Publisher, ad: &Advertisement, context: &str) -> Cid {
    let ad = Advertisement { context_id: context.to_owned().into(), ..ad.clone() };
    chain.publish_block(ad.sign(&Publisher::key_of("p"), &[]))
}

/// The next advertisement of provider `p` on `chain`, which gives the chain's address as its own.
fn draft(chain: &Publisher) -> Advertisement {
    Advertisement { provider: PeerId::from(&Publisher::key_of("p")), ..chain.draft("") }
}

fn removal(chain: &Publisher) -> Advertisement {
    Advertisement { is_removal: true, ..draft(chain) }
}

fn add(chain: &Publisher, context: &str) -> Content {
    let multihashes = vec![sha256_multihash(context.as_bytes())];
    let entries = Some(chain.store(EntryBlock::chunk_json(&multihashes, None)));
    let ad = carry(chain, &Advertisement { entries, ..draft(chain) }, context);
    Content { ad, entries, context: context.into(), multihashes }
}

/// A publisher whose chain so far is a copy of `contents`.
async fn copier(name: &str, of: &Publisher, contents: &[&Content]) -> Result<Publisher> {
    let copier = Publisher::start(name).await?;
    for cid in contents.iter().flat_map(|content| [content.entries.unwrap(), content.ad]) {
        let url = format!("{}/ipni/v1/ad/{cid}", of.addr().to_url().unwrap());
        copier.publish_block(Block { cid, bytes: call("GET", &url, "").await?.into_body() });
    }
    Ok(copier)
}

fn moved() -> Vec<Addr> {
    vec!["/dns/moved.example/tcp/443/https".parse().unwrap()]
}

impl Node {
    async fn addrs_of(&self, content: &Content) -> Result<Vec<Addr>> {
        Ok(self.results(content).await?.remove(0).provider.addrs)
    }

    /// Waits on the chain itself, as an advertisement's status may come from another.
    async fn sync_copy(&self, publisher: &Publisher) -> Result<()> {
        let url = self.ingest(&format!("/sync/status/{}", publisher.id()));
        publisher.announce(&self.ingest("")).await?;
        eventually("a sync", async || {
            let run = &get_json::<serde_json::Value>(&url).await?["ProcessingHistory"][0];
            ensure!(run["CurrentAd"] == publisher.head().unwrap().to_string(), "{run}");
            Ok(())
        })
        .await
    }
}

#[tokio::test]
async fn a_copy_that_comes_first_keeps_nothing_from_the_real_chain() -> Result<()> {
    for (name, target) in itertools::iproduct!(["p", "delegate"], ["kept", "unused"]) {
        let (node, real) = (Node::start().await?, Publisher::start(name).await?);
        let (kept, removed) = (add(&real, "kept"), add(&real, "removed"));
        let stranger = copier("stranger", &real, &[&kept, &removed]).await?;
        let removal = removal(&real);
        node.sync(&real).await?;
        stranger.break_block(removed.entries.unwrap(), Fault::Status(404));
        carry(&stranger, &removal, target);
        node.sync(&stranger).await?;

        carry(&real, &removal, "removed");
        node.sync(&real).await?;
        assert!(node.holds(&kept).await? && !node.holds(&removed).await?, "{name} {target}");
    }
    Ok(())
}

#[tokio::test]
async fn a_stranger_that_is_known_first_cannot_hide_content() -> Result<()> {
    for name in ["p", "delegate"] {
        let (node, real) = (Node::start().await?, Publisher::start(name).await?);
        let kept = add(&real, "kept");
        let stranger = copier("stranger", &real, &[&kept]).await?;
        let removal = removal(&real);
        carry(&stranger, &removal, "kept");
        node.sync(&stranger).await?;
        carry(&real, &removal, "other");
        node.sync(&real).await?;
        assert!(node.holds(&kept).await?, "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn what_the_signers_own_chain_has_dealt_with_is_not_applied_again() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let (kept, removed) = (add(&p, "kept"), add(&p, "removed"));
    let mirror = copier("mirror", &p, &[&kept, &removed]).await?;
    let update = Advertisement { metadata: HTTP_GATEWAY.into(), ..draft(&p) };
    carry(&p, &update, "other");
    carry(&p, &Advertisement { addrs: moved(), ..removal(&p) }, "removed");
    node.sync(&p).await?;

    let copy = carry(&mirror, &update, "kept");
    node.sync(&mirror).await?;
    assert!(node.ad_status(copy).await?.reason.unwrap().contains("already seen"));
    let [result] = &node.results(&kept).await?[..] else { panic!("not one result") };
    assert_eq!((&result.metadata[..], &result.provider.addrs), (BITSWAP, &moved()));
    assert!(!node.holds(&removed).await?);
    Ok(())
}

#[tokio::test]
async fn a_signature_that_the_indexer_never_saw_alters_nothing_of_another_chain() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let extension = |providers| Some(Extension { overrides: false, providers });
    let unseen = [
        (removal(&p), "kept"),
        (Advertisement { metadata: HTTP_GATEWAY.into(), ..draft(&p) }, "kept"),
        (Advertisement { extension: extension(Vec::new()), ..draft(&p) }, ""),
    ];
    let kept = add(&p, "kept");
    let provider = AddrInfo { id: p.id(), addrs: moved() };
    let members = vec![ExtendedInfo { provider, metadata: HTTP_GATEWAY.into() }];
    carry(&p, &Advertisement { extension: extension(members), ..draft(&p) }, "");
    node.sync(&p).await?;
    let before = node.results(&kept).await?;
    assert_eq!(before.len(), 2);

    for (number, (ad, context)) in unseen.iter().enumerate() {
        let stranger = Publisher::start(&format!("stranger {number}")).await?;
        carry(&stranger, ad, context);
        node.sync(&stranger).await?;
        assert_eq!(node.results(&kept).await?, before);
    }
    Ok(())
}

#[tokio::test]
async fn after_a_handoff_only_a_successor_changes_the_addresses_and_no_replay_does() -> Result<()> {
    let p = Publisher::start("p").await?;
    let old = add(&p, "old");
    let stranger = copier("stranger", &p, &[&old]).await?;
    let entries = old.entries;
    let point = carry(&p, &Advertisement { addrs: moved(), entries, ..draft(&p) }, "new");
    let point = Content { ad: point, context: "new".into(), ..old.clone() };
    let successor = copier("successor", &p, &[&old, &point]).await?;
    let (a, b) = (Node::pooled(&[&p]).await?, Node::pooled(&[&stranger, &successor]).await?);
    a.sync(&p).await?;
    a.hand_off(&p, &b, 1).await?;

    b.sync(&stranger).await?;
    assert_eq!(b.provider(p.id()).await?.addr_info.addrs, moved());
    let content = add(&successor, "later");
    b.sync(&successor).await?;
    assert_eq!(b.addrs_of(&content).await?, [successor.addr().clone()]);
    carry(&successor, &Advertisement { addrs: moved(), ..draft(&successor) }, "later");
    b.sync(&successor).await?;
    assert_eq!(b.addrs_of(&content).await?, moved());
    Ok(())
}

#[tokio::test]
async fn a_provider_can_go_from_one_delegate_to_another_and_then_publish_itself() -> Result<()> {
    let (node, first) = (Node::start().await?, Publisher::start("first").await?);
    let old = add(&first, "old");
    node.sync(&first).await?;

    let second = copier("second", &first, &[&old]).await?;
    let new = add(&second, "new");
    node.sync(&second).await?;
    assert_eq!(node.addrs_of(&old).await?, [second.addr().clone()]);

    let p = copier("p", &second, &[&old, &new]).await?;
    node.sync_copy(&p).await?;
    p.remove("new");
    node.sync(&p).await?;
    assert_eq!(node.addrs_of(&old).await?, [p.addr().clone()]);
    assert!(!node.holds(&new).await?);

    carry(&p, &Advertisement { metadata: HTTP_GATEWAY.into(), ..draft(&p) }, "old");
    node.sync(&p).await?;
    let [result] = &node.results(&old).await?[..] else { panic!("not one result") };
    assert_eq!(result.metadata, HTTP_GATEWAY);
    p.remove("old");
    node.sync(&p).await?;
    assert!(!node.holds(&old).await?);
    Ok(())
}

#[tokio::test]
async fn a_mirror_that_was_ahead_does_not_keep_what_the_provider_removes() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let first = add(&p, "first");
    node.sync(&p).await?;
    let second = add(&p, "second");
    node.sync_copy(&copier("mirror", &p, &[&first, &second]).await?).await?;
    assert!(node.holds(&second).await?);
    p.remove("second");
    node.sync(&p).await?;
    assert!(node.holds(&first).await? && !node.holds(&second).await?);
    Ok(())
}

#[tokio::test]
async fn a_replay_does_not_bring_back_what_an_earlier_holder_removed() -> Result<()> {
    for is_removed_before_handoff in [true, false] {
        let p = Publisher::start("p").await?;
        // An advertisement with no entries must not vouch for the one that follows it.
        let first = carry(&p, &removal(&p), "unused");
        let old = add(&p, "old");
        let stranger =
            copier("stranger", &p, &[&Content { ad: first, ..old.clone() }, &old]).await?;
        let (a, b) = (Node::pooled(&[&p]).await?, Node::pooled(&[&stranger]).await?);
        if is_removed_before_handoff {
            carry(&p, &removal(&p), "old");
        }
        a.sync(&p).await?;
        a.hand_off(&p, &b, 1).await?;
        carry(&p, &removal(&p), if is_removed_before_handoff { "other" } else { "old" });
        b.sync(&p).await?;

        b.sync_copy(&stranger).await?;
        assert!(!b.holds(&old).await?);
        assert_eq!(b.stats(stranger.id()).await?.coverage.skipped_ads, 2);
    }
    Ok(())
}

#[tokio::test]
async fn an_operator_can_say_who_may_publish_for_a_provider() -> Result<()> {
    let (delegate, stranger) =
        (Publisher::start("delegate").await?, Publisher::start("stranger").await?);
    let allowed = [(draft(&delegate).provider, [delegate.id()].into())];
    let node = Node::start_with(|options| options.delegates.by_provider = allowed.into()).await?;
    let (wanted, planted, own) =
        (add(&delegate, "wanted"), add(&stranger, "planted"), stranger.add("own", 1));
    node.sync(&delegate).await?;
    node.sync(&stranger).await?;
    assert!(node.holds(&wanted).await? && node.holds(&own).await? && !node.holds(&planted).await?);
    Ok(())
}

#[tokio::test]
async fn a_delegate_can_remove_a_context_until_the_providers_own_chain_adds_to_it() -> Result<()> {
    let (node, delegate) = (Node::start().await?, Publisher::start("delegate").await?);
    let (only_carried, shared) = (add(&delegate, "only carried"), add(&delegate, "shared"));
    node.sync(&delegate).await?;
    let p = Publisher::start("p").await?;
    let own = p.add("shared", 1);
    node.sync(&p).await?;

    for content in [&only_carried, &shared] {
        carry(&delegate, &removal(&delegate), &content.context);
    }
    node.sync(&delegate).await?;
    assert!(!node.holds(&only_carried).await? && node.holds(&own).await?);
    Ok(())
}

#[tokio::test]
async fn a_publisher_with_a_new_key_can_remove_what_its_old_key_signed() -> Result<()> {
    let (node, old) = (Node::start().await?, Publisher::start("old key").await?);
    let mut content = old.add("deal", 1);
    let provider = PeerId::from_seed(1);
    let ad =
        Advertisement { provider, previous: None, entries: content.entries, ..old.draft("deal") };
    content.ad = old.publish(&ad, &[]);
    let new = copier("new key", &old, &[&content]).await?;
    node.sync(&new).await?;
    assert!(node.holds(&content).await?);
    new.publish(&Advertisement { provider, is_removal: true, ..new.draft("deal") }, &[]);
    node.sync(&new).await?;
    assert!(!node.holds(&content).await?);

    // Nor does a resync bring it back, here or on an indexer that never held it.
    new.add("last", 1);
    let (a, b) = (Node::pooled(&[&new]).await?, Node::pooled(&[]).await?);
    a.sync(&new).await?;
    a.hand_off(&new, &b, 1).await?;
    for node in [node, b] {
        node.command("POST", &format!("/ingest/sync/{}?resync=true", new.id()), "").await?;
        node.await_coverage(new.id(), Coverage::default()).await?;
        assert!(!node.holds(&content).await?);
    }
    Ok(())
}

#[tokio::test]
async fn an_announce_does_not_make_a_publisher_of_a_provider_that_only_signs() -> Result<()> {
    let (node, delegate) = (Node::start().await?, Publisher::start("delegate").await?);
    let kept = add(&delegate, "kept");
    node.sync(&delegate).await?;

    let stranger = copier("stranger", &delegate, &[&kept]).await?;
    let (publisher, tip) = (draft(&delegate).provider, removal(&delegate));
    carry(&stranger, &tip, "kept");
    node.announce(&Announce { publisher, ..stranger.announcement() }).await?;
    assert!(node.await_error(publisher).await?.contains("signed head"));
    assert!(node.holds(&kept).await?);
    Ok(())
}
