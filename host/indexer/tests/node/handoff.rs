//! Assignment, and handoff from usher and Go sources.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::routing::get;
use futures::future::try_join_all;
use usher_demo::Fault;
use usher_ipni::admin::{Assignment, HandoffRequest};
use usher_ipni::chain::{Advertisement, Extension, SignedHead};
use usher_ipni::find::{AddrInfo, ExtendedInfo};

use crate::*;

impl Node {
    async fn take_over(&self, publisher: PeerId, id: PeerId, url: String, turn: u32) -> Result<()> {
        let request = HandoffRequest { frozen_id: Some(id), frozen_url: url, turn };
        self.command("POST", &format!("/ingest/handoff/{publisher}"), serde_json::to_vec(&request)?)
            .await
    }

    pub(crate) async fn hand_off(&self, publisher: &Publisher, to: &Self, turn: u32) -> Result<()> {
        self.command("PUT", &format!("/ingest/freeze/{}", publisher.id()), "").await?;
        to.take_over(publisher.id(), self.indexer.id(), self.find(""), turn).await
    }

    async fn assignment(&self) -> Result<(Option<PeerId>, bool, u32)> {
        let [only]: [Assignment; 1] = self.read("/ingest/assigned").await?;
        Ok((only.continued, only.frozen, only.turn))
    }
}

#[tokio::test]
async fn a_chain_handed_there_and_back_is_indexed_exactly_once() -> Result<()> {
    let p = Publisher::start("p").await?;
    let (a, b) = (Node::pooled(&[&p]).await?, Node::pooled(&[]).await?);
    let (first, removed) = (p.add("first", 3), p.add("removed", 3));
    a.sync(&p).await?;
    let second = p.add("second", 3);
    a.hand_off(&p, &b, 1).await?;
    b.await_indexed(&second).await?;
    assert_eq!(b.assignment().await?, (Some(a.indexer.id()), false, 1));

    // The first holder hears nothing of this until the chain comes back.
    p.remove("removed");
    b.sync(&p).await?;
    let third = p.add("third", 3);
    b.hand_off(&p, &a, 2).await?;
    a.await_indexed(&third).await?;
    let a = a.restart().await?;
    assert_eq!(a.assignment().await?, (Some(b.indexer.id()), false, 2));
    assert!(!a.holds(&removed).await? && !a.holds(&second).await? && !b.holds(&first).await?);
    assert_eq!([first, second, third].map(|content| p.fetches(content.entries.unwrap())), [1; 3]);
    Ok(())
}

#[tokio::test]
async fn a_handoff_from_itself_resumes_at_its_own_point() -> Result<()> {
    let p = Publisher::start("p").await?;
    let (a, b) = (Node::pooled(&[&p]).await?, Node::pooled(&[]).await?);
    let before = p.add("before", 1);
    a.sync(&p).await?;
    a.hand_off(&p, &b, 1).await?;
    b.command("PUT", &format!("/ingest/freeze/{}", p.id()), "").await?;
    let missed = p.add("missed", 1);
    b.sync(&p).await?;
    b.take_over(p.id(), b.indexer.id(), String::new(), 2).await?;
    b.await_indexed(&missed).await?;
    assert_eq!(b.assignment().await?, (Some(a.indexer.id()), false, 2));
    assert!(!b.holds(&before).await?);
    Ok(())
}

#[tokio::test]
async fn extended_providers_of_a_delegated_provider_go_with_the_chain() -> Result<()> {
    let p = Publisher::start("p").await?;
    let (a, b) = (Node::pooled(&[&p]).await?, Node::pooled(&[]).await?);
    let (provider, mirror) = (PeerId::from_seed(1), Publisher::key_of("mirror"));
    let draft = || Advertisement { provider, context_id: vec![0xff, 0].into(), ..p.draft("") };
    let providers = [provider, PeerId::from(&mirror)].map(|id| ExtendedInfo {
        provider: AddrInfo { id, addrs: vec![p.addr().clone()] },
        metadata: Bytes::new(),
    });
    let extension = Some(Extension { overrides: true, providers: providers.into() });
    p.publish(&Advertisement { extension, ..draft() }, &[mirror]);
    a.sync(&p).await?;
    a.hand_off(&p, &b, 1).await?;

    let content = p.add("own", 1);
    p.publish(&Advertisement { entries: content.entries, ..draft() }, &[]);
    b.sync(&p).await?;
    assert_eq!(b.results(&content).await?.len(), 3);
    Ok(())
}

#[tokio::test]
async fn an_old_announce_does_not_take_a_successor_back_before_its_point() -> Result<()> {
    let p = Publisher::start("p").await?;
    let (a, b) = (Node::pooled(&[&p]).await?, Node::pooled(&[]).await?);
    let (removed, old_announce) = (p.add("removed", 1), p.announcement());
    p.remove("removed");
    a.sync(&p).await?;
    a.hand_off(&p, &b, 1).await?;
    assert_eq!(b.announce(&old_announce).await?, 204);
    eventually("the old tip to be dropped", async || {
        ensure!(p.fetches(removed.ad) == 2 && b.stats(p.id()).await?.lag == 0);
        Ok(())
    })
    .await?;
    p.add("new", 1);
    b.sync(&p).await?;
    assert!(!b.holds(&removed).await?);
    Ok(())
}

#[tokio::test]
async fn a_relay_with_an_old_signed_head_does_not_bring_removed_content_back() -> Result<()> {
    let p = Publisher::start("p").await?;
    let (a, b) = (Node::pooled(&[&p]).await?, Node::pooled(&[]).await?);
    let removed = p.add("removed", 1);
    let point = p.remove("removed");
    a.sync(&p).await?;
    a.hand_off(&p, &b, 1).await?;
    p.add("new", 1);
    b.sync(&p).await?;

    // With the handoff's point withheld, only the publisher's own address can show it up.
    p.break_block(point, Fault::Status(404));
    let old_head = SignedHead::sign(removed.ad, &Publisher::key_of("p"));
    let relay = serve(mirror(&p, "/ipni/v1/ad").route("/ipni/v1/ad/head", get(old_head))).await?;
    b.command("POST", &format!("/ingest/sync/{}", p.id()), serde_json::to_vec(&relay)?).await?;
    eventually("the old tip to be dropped", async || {
        let addrs = b.provider(p.id()).await?.publisher.unwrap().addrs;
        ensure!(
            p.fetches(point) > 1 && b.stats(p.id()).await?.lag == 0 && addrs == [p.addr().clone()]
        );
        Ok(())
    })
    .await?;
    assert!(!b.holds(&removed).await?);
    Ok(())
}

#[tokio::test]
async fn a_resync_fills_in_before_the_handoff_even_across_a_restart() -> Result<()> {
    let p = Publisher::start("p").await?;
    let (a, b) = (Node::pooled(&[&p]).await?, Node::pooled(&[]).await?);
    let (before, removed) = (p.add("before", 3), p.add("reused", 3));
    p.remove("reused");
    a.sync(&p).await?;
    let after = p.add("reused", 3);
    a.hand_off(&p, &b, 1).await?;
    b.await_indexed(&after).await?;

    p.break_all(Fault::Hang);
    assert_eq!(b.ask("POST", &format!("/ingest/sync/{}?resync=true", p.id()), "").await?.0, 202);
    let b = b.restart().await?;
    p.heal();
    b.await_indexed(&before).await?;
    p.add("", 1);
    b.sync(&p).await?;
    assert!(b.holds(&after).await? && !b.holds(&removed).await?);
    assert_eq!((b.stats(p.id()).await?.multihashes, p.fetches(after.entries.unwrap())), (7, 1));
    Ok(())
}

#[tokio::test]
async fn handoffs_from_a_go_source_share_its_list_and_take_a_doubtful_ad() -> Result<()> {
    let p = Publisher::start("p").await?;
    let (indexed, doubtful) = (p.add("indexed", 1), p.add("doubtful", 1));
    let ids: Vec<_> = (1..32).map(PeerId::from_seed).chain([p.id()]).collect();
    let record = |&id: &PeerId| {
        let info = AddrInfo { id, addrs: vec![p.addr().clone()] };
        let (frozen_at, publisher) = (Some(doubtful.ad), Some(info.clone()));
        ProviderInfo { frozen_at, publisher, lag: 1, ..ProviderInfo::new(info) }
    };
    let list = serde_json::to_string(&ids.iter().map(record).collect::<Vec<_>>())?;
    let reads = Arc::new(AtomicUsize::new(0));
    let counted = reads.clone();
    let providers = get(async move || {
        counted.fetch_add(1, SeqCst);
        list
    });
    let url = serve(Router::new().route("/providers", providers)).await?.to_url().unwrap();

    let node = Node::pooled(&[]).await?;
    try_join_all(ids.iter().map(|&id| node.take_over(id, PeerId::from_seed(0), url.clone(), 0)))
        .await?;
    assert_eq!(reads.load(SeqCst), 1);
    node.await_indexed(&doubtful).await?;
    assert_eq!(p.fetches(indexed.ad), 0);
    Ok(())
}

#[tokio::test]
async fn a_handoff_that_is_refused_or_fails_assigns_nothing() -> Result<()> {
    let (node, id) = (Node::pooled(&[]).await?, PeerId::from_seed(1));
    let failing = Router::new().fallback(async || http::StatusCode::SERVICE_UNAVAILABLE);
    let url = serve(failing).await?.to_url().unwrap();
    let refusal = async || node.take_over(id, id, url.clone(), 0).await.unwrap_err().to_string();
    assert!(refusal().await.contains("500 cannot read the source"));
    node.command("PUT", "/freeze", "").await?;
    assert!(refusal().await.contains("frozen"));
    assert_eq!(node.ask("GET", "/ingest/assigned", "").await?.0, 204);
    Ok(())
}

#[tokio::test]
async fn an_endless_reply_from_the_source_is_cut_off() -> Result<()> {
    let (node, id) = (Node::pooled(&[]).await?, PeerId::from_seed(1));
    let url = serve(Router::new().fallback(endless_body)).await?.to_url().unwrap();
    let refusal = node.take_over(id, id, url, 0).await.unwrap_err().to_string();
    assert!(
        refusal.contains("cannot read the source") && refusal.contains("over the limit"),
        "{refusal}"
    );
    assert_eq!(node.ask("GET", "/ingest/assigned", "").await?.0, 204);
    Ok(())
}

#[tokio::test]
async fn a_node_that_joins_a_pool_keeps_its_publishers_until_they_are_unassigned() -> Result<()> {
    let (mut node, p) = (Node::start().await?, Publisher::start("p").await?);
    let content = p.add("deal", 1);
    node.sync(&p).await?;
    node.options.use_assigner = true;
    let node = node.restart().await?;
    assert_eq!(node.assignment().await?, (None, false, 0));

    node.command("PUT", &format!("/ingest/unassign/{}", p.id()), "").await?;
    let node = node.restart().await?;
    assert_eq!(node.read::<Vec<PeerId>>("/ingest/preferred").await?, [p.id()]);
    assert_eq!(node.announce(&p.announcement()).await?, 403);
    assert!(node.holds(&content).await?);

    let missed = p.add("missed", 1);
    node.command("POST", &format!("/ingest/assign/{}", p.id()), "").await?;
    node.await_indexed(&missed).await
}
