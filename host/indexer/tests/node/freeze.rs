//! Frozen mode, for the whole node and for one publisher.

use serde_json::json;
use usher_demo::Fault;
use usher_ipni::admin::Assignment;
use usher_ipni::chain::Advertisement;
use usher_ipni::lookup::HTTP_GATEWAY;

use crate::*;

#[tokio::test]
async fn a_frozen_node_applies_updates_and_catches_up_when_unfrozen() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let (updated, removed) = (p.add("updated", 3), p.add("removed", 3));
    node.sync(&p).await?;
    node.command("PUT", "/freeze", "").await?;
    let node = node.restart().await?;

    let (new, unknown) = (p.add("new", 3), PeerId::from_seed(1));
    p.publish(&Advertisement { provider: unknown, ..p.draft("deal") }, &[]);
    p.publish(&Advertisement { metadata: HTTP_GATEWAY.into(), ..p.draft("updated") }, &[]);
    let head = p.remove("removed");
    node.sync(&p).await?;
    let newcomer = Publisher::start("newcomer").await?;
    let (first, last) = (newcomer.add("first", 1), newcomer.add("last", 1));
    node.sync(&newcomer).await?;

    let info = node.provider(p.id()).await?;
    assert_eq!((info.frozen_at, info.last_advertisement), (Some(removed.ad), Some(head)));
    assert_eq!(node.results(&updated).await?[0].metadata, HTTP_GATEWAY);
    assert!(!node.holds(&removed).await? && node.provider(unknown).await.is_err());
    assert_eq!((p.fetches(new.entries.unwrap()), newcomer.fetches(first.ad)), (0, 0));

    node.command("PUT", "/unfreeze", "").await?;
    for content in [&new, &first, &last] {
        node.await_indexed(content).await?;
    }
    assert!(!node.status().await?.frozen && !node.provider(p.id()).await?.is_frozen());
    Ok(())
}

#[tokio::test]
async fn full_speed_ingest_stops_at_the_threshold_and_removal_makes_room() -> Result<()> {
    const CAPACITY: u64 = 4 << 20;
    let node = Node::start_with(|options| {
        (options.capacity, options.freeze_at_percent) = (Some(CAPACITY), Some(50.0));
    });
    let (node, p) = (node.await?, Publisher::start("p").await?);
    let ads: Vec<_> = (0..40).map(|i| p.add(&i.to_string(), 4000)).collect();
    node.sync(&p).await?;
    let status = node.status().await?;
    assert!(status.frozen && status.usage < 60.0, "{status:?}");
    assert_eq!(status.usher.unwrap().capacity_bytes, CAPACITY);

    let point = node.provider(p.id()).await?.frozen_at.unwrap();
    let last = ads.iter().position(|content| content.ad == point).unwrap();
    assert!(node.holds(&ads[last]).await? && !node.holds(&ads[last + 2]).await?);

    ads[..last].iter().for_each(|content| _ = p.remove(&content.context));
    node.sync(&p).await?;
    eventually("space to come back", async || {
        ensure!(node.status().await?.usage < 10.0);
        Ok(())
    })
    .await?;
    assert!(node.holds(&ads[last]).await?);
    Ok(())
}

#[tokio::test]
async fn unfreezing_is_refused_while_usage_is_at_the_threshold() -> Result<()> {
    let node = Node::start_with(|options| options.freeze_at_percent = Some(1e-9)).await?;
    let (status, why) = node.ask("PUT", "/unfreeze", "").await?;
    assert!(status == 409 && why.contains("--freeze-at-percent"), "{status} {why}");
    let status = node.status().await?;
    assert!(status.frozen);
    let usher = status.usher.unwrap();
    assert!(usher.full.unwrap().contains(node.folder.path().to_str().unwrap()));
    assert_eq!(usher.error, None, "a host would report it as critical");
    Ok(())
}

#[tokio::test]
async fn one_publisher_is_frozen_at_once_while_its_download_hangs() -> Result<()> {
    let (p, q) = (Publisher::start("p").await?, Publisher::start("q").await?);
    let node = Node::pooled(&[&p, &q]).await?;
    let (before, in_hand) = (p.add("before", 3), p.add("in hand", 3));
    p.break_block(in_hand.entries.unwrap(), Fault::Hang);
    p.announce(&node.ingest("")).await?;
    node.await_indexed(&before).await?;

    for _ in 0..2 {
        node.command("PUT", &format!("/ingest/freeze/{}", p.id()), "").await?;
        assert_eq!(node.provider(p.id()).await?.frozen_at, Some(before.ad));
    }
    p.heal();
    node.await_ad(in_hand.ad, &[AdState::Skipped]).await?;
    assert!(!node.holds(&in_hand).await?);
    q.add("other", 1);
    node.sync(&q).await?;
    assert_eq!(node.stats(q.id()).await?.multihashes, 1);

    let stranger = PeerId::from_seed(1);
    assert_eq!(node.ask("PUT", &format!("/ingest/freeze/{stranger}"), "").await?.0, 404);
    let (status, why) = node.ask("POST", &format!("/ingest/assign/{}", p.id()), "").await?;
    assert!(status == 400 && why.contains("already assigned"));
    Ok(())
}

#[tokio::test]
async fn in_a_pool_only_the_publishers_named_are_resumed() -> Result<()> {
    let (p, q) = (Publisher::start("p").await?, Publisher::start("q").await?);
    let node = Node::pooled(&[&p, &q]).await?;
    node.command("PUT", "/freeze", "").await?;
    let (resumed, left) = (p.add("deal", 1), q.add("deal", 1));
    node.sync(&p).await?;
    node.sync(&q).await?;
    let (status, why) =
        node.ask("POST", &format!("/ingest/assign/{}", PeerId::from_seed(1)), "").await?;
    assert!(status == 500 && why.contains("frozen"));
    assert_eq!(node.ask("PUT", "/unfreeze", "").await?.0, 400);

    node.command("PUT", "/unfreeze", json!({ "Resume": [p.id()] }).to_string()).await?;
    let node = node.restart().await?;
    node.await_indexed(&resumed).await?;
    let assigned: Vec<Assignment> = node.read("/ingest/assigned").await?;
    assert!(assigned.iter().all(|entry| entry.frozen == (entry.publisher == q.id())));
    assert!(assigned.len() == 2 && !node.holds(&left).await?);
    Ok(())
}
