//! Indexers and publishers that come and go.

use anyhow::{Result, ensure};
use serde_json::json;
use usher_demo::{call, eventually};

use super::pool::Pool;

#[tokio::test]
async fn a_new_indexer_takes_work_and_a_blocked_publisher_misses_nothing() -> Result<()> {
    let mut pool = Pool::start("a", |_| {}).await?;
    pool.join("a").await?;
    pool.add_indexer("b").await?;
    pool.join("b").await?;

    let id = pool.id(1);
    pool.host.edit_config(|config| config["Assignment"]["Policy"]["Except"] = json!([id]))?;
    pool.prints(&format!("status {id}"), "is blocked").await?;
    pool.publish(1, "while blocked", "b");
    assert!(pool.announce(1).await.unwrap_err().to_string().contains("403"));
    pool.refused(&format!("move {id}"), "not allowed to announce").await?;

    pool.host.edit_config(|config| config["Assignment"]["Policy"]["Except"] = json!([]))?;
    eventually("an announce to be taken", async || pool.announce(1).await).await?;
    pool.remove_all().await
}

#[tokio::test]
async fn a_surplus_is_served_and_reported_until_an_operator_releases_it() -> Result<()> {
    let mut pool = Pool::start("ab", |_| {}).await?;
    pool.join("a").await?;
    let id = pool.id(0);
    let by_hand = format!("{}/ingest/assign/{id}", pool.indexer("b").admin.url());
    ensure!(call("POST", &by_hand, "").await?.status().is_success());
    pool.prints("status", "1 publisher with more active holders").await?;
    pool.expect_refetch(0, "first", "ab");
    pool.restart_host().await?;
    pool.advertise("twice", "ab").await?;

    pool.refused(&format!("move {id}"), "say which to leave with --from").await?;
    pool.run(&format!("move {id} --from a")).await?;
    pool.advertise("once", "b").await?;
    pool.prints("status", "All is well").await?;
    pool.remove_all().await
}

#[tokio::test]
async fn forgetting_an_indexer_has_just_its_part_indexed_again_with_no_announce() -> Result<()> {
    let mut pool = Pool::start("abc", |_| {}).await?;
    pool.join("a b c a").await?;
    // So `a` is active after `b` for one, a former holder for another, and alone for a third.
    pool.run(&format!("move {} --to a", pool.id(1))).await?;
    pool.run(&format!("move {} --to c", pool.id(3))).await?;
    pool.advertise("second", "a a c c").await?;

    pool.destroy("a");
    pool.list_indexers()?;
    pool.prints("status", "it drops indexer a, on which 2 publishers still depend").await?;
    pool.run("cordon b").await?;
    pool.run("cordon c").await?;
    let plan = pool.run("forget a --yes --no-wait").await?;
    assert!(plan.contains("2 active publishers") && plan.contains("former holder in 1"), "{plan}");
    assert!(plan.contains("No other indexer takes publishers now"), "{plan}");
    pool.expect_refetch(3, "first", "c");
    pool.prints("status", "waiting: no indexer can take it").await?;

    pool.restart_host().await?;
    pool.run("uncordon c").await?;
    for (publisher, context) in [(0, "first"), (0, "second"), (1, "second")] {
        pool.expect_refetch(publisher, context, "c");
    }
    pool.audit().await?;
    pool.advertise("third", "c c c c").await?;
    pool.prints("status", "All is well").await?;
    pool.remove_all().await
}
