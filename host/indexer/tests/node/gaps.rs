//! What a publisher does not serve: how it shows, and how it is filled or given up.

use serde_json::{Value, json};
use usher_demo::Fault;
use usher_ipni::admin::{Assignment, PublisherGaps};

use crate::*;

const ONE_AD: Coverage = Coverage {
    missing_ads: 1,
    missing_stretches: 0,
    skipped_before_upgrade: 0,
    skipped_ads: 0,
    given_up: false,
    inherited: false,
    resyncing: false,
};

#[tokio::test]
async fn a_gap_shows_everywhere_until_it_is_filled_even_across_a_restart() -> Result<()> {
    let p = Publisher::start("p").await?;
    let node = Node::pooled(&[&p]).await?;
    let (lost, next) = (p.add("lost", 3), p.add("next", 3));
    p.break_block(lost.entries.unwrap(), Fault::Status(404));
    node.sync(&p).await?;
    let node = node.restart().await?;

    let status = node.ad_status(lost.ad).await?;
    assert!(status.skipped && !status.indexed && status.skipped_time.is_some());
    assert!(status.skip_reason.unwrap().contains("404"));
    let [gaps]: [PublisherGaps; 1] = node.read("/ingest/gaps").await?;
    let [assigned]: [Assignment; 1] = node.read("/ingest/assigned").await?;
    assert_eq!([gaps.coverage, assigned.coverage], [ONE_AD; 2]);
    assert!(gaps.reason.unwrap().contains(&lost.ad.to_string()));
    assert_eq!(node.status().await?.usher.unwrap().publishers_with_gaps, 1);
    assert!(node.provider(p.id()).await?.last_error.unwrap().contains("404"));
    let (_, metrics) = node.ask("GET", "/metrics", "").await?;
    for line in ["publishers_with_gaps 1", "missing_advertisements 1", "missing_stretches 0"] {
        assert!(metrics.contains(&format!("usher_indexer_{line}\n")), "{line} in {metrics}");
    }

    p.heal();
    node.await_indexed(&lost).await?;
    assert_eq!(node.read::<Vec<PublisherGaps>>("/ingest/gaps").await?, []);
    assert_eq!((node.stats(p.id()).await?.last_error, p.fetches(next.entries.unwrap())), (None, 1));
    Ok(())
}

#[tokio::test]
async fn a_successor_fills_what_was_missing_as_later_ads_have_it() -> Result<()> {
    let p = Publisher::start("p").await?;
    let (a, b) = (Node::pooled(&[&p]).await?, Node::pooled(&[]).await?);
    let [behind, unserved, lost, removed] =
        ["behind", "unserved", "lost", "removed"].map(|it| p.add(it, 1));
    for block in [unserved.ad, lost.entries.unwrap(), removed.entries.unwrap()] {
        p.break_block(block, Fault::Status(500));
    }
    let held = p.add("held", 1);
    a.sync(&p).await?;
    a.await_coverage(p.id(), Coverage { missing_ads: 2, missing_stretches: 1, ..ONE_AD }).await?;
    a.hand_off(&p, &b, 1).await?;
    p.remove("removed");
    b.sync(&p).await?;

    p.heal();
    b.await_coverage(p.id(), Coverage { inherited: true, ..Coverage::default() }).await?;
    for (content, is_held) in
        [(behind, true), (unserved, true), (lost, true), (removed, false), (held, false)]
    {
        assert_eq!(b.holds(&content).await?, is_held, "{}", content.context);
    }
    Ok(())
}

#[tokio::test]
async fn marking_an_ad_as_processed_gives_it_up_until_a_resync() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let lost = p.add("lost", 1);
    p.break_block(lost.entries.unwrap(), Fault::Status(500));
    p.announce(&node.ingest("")).await?;
    node.await_coverage(p.id(), ONE_AD).await?;
    let mark =
        async |id, query| node.ask("PUT", &format!("/markadprocessed/{id}{query}"), "").await;
    assert_eq!(mark(PeerId::from_seed(1), format!("?cid={}", lost.ad)).await?.0, 404);
    assert_eq!(mark(p.id(), String::new()).await?.0, 400);
    assert_eq!(mark(p.id(), format!("?cid={}", lost.ad)).await?.0, 200);
    assert_eq!(
        node.stats(p.id()).await?.coverage,
        Coverage { skipped_ads: 1, ..Coverage::default() }
    );

    p.heal();
    node.command("POST", &format!("/ingest/sync/{}?depth=&resync=1", p.id()), "").await?;
    node.await_indexed(&lost).await?;
    node.await_coverage(p.id(), Coverage::default()).await
}

#[tokio::test]
async fn several_statuses_come_in_one_reply() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let ad = p.add("deal", 1).ad;
    node.sync(&p).await?;
    let body = json!({ "Ads": ["nonsense", ad.to_string()] }).to_string();
    for url in [node.find("/sync/status/ad"), node.ingest("/sync/status/ad")] {
        let reply: Value = serde_json::from_slice(call("POST", &url, body.clone()).await?.body())?;
        let statuses = &reply["Statuses"];
        assert!(
            statuses[0]["Error"].is_string() && statuses[1]["IndexedTime"].is_string(),
            "{reply}"
        );
        assert_eq!(call("POST", &url, r#"{"Ads":[]}"#).await?.status(), 400);
    }
    Ok(())
}
