use anyhow::Result;
use serde_json::json;

use super::pool::{PROBE, probe};
use super::{Pool, contains, id};

fn policy<'a>(verb: &'a str, file: &'a str, settings: &'a str) -> [&'a str; 7] {
    ["policy", verb, file, "--kind", "placement", "--settings", settings]
}

#[tokio::test]
async fn an_override_lasts_until_the_configured_policy_changes() -> Result<()> {
    let mut pool = Pool::start(&["a", "b", "c"], probe(json!({ "pick": "a" }))).await?;
    pool.in_force(PROBE, &json!({ "pick": "a" })).await?;
    contains(&pool.refused(&["policy", "rollback"]).await?, "no earlier policy")?;
    let file = pool.file("probe.wasm").display().to_string();
    contains(&pool.refused(&policy("use", &file, r#"{"fault":"panic"}"#)).await?, "in a trial")?;
    assert_eq!(pool.place(1).await?, "a");

    contains(&pool.run(&policy("use", &file, r#"{"pick":"b"}"#)).await?, "now makes placement")?;
    assert_eq!(pool.place(2).await?, "b");
    pool.host.process.restart().await?;
    assert_eq!(pool.place(3).await?, "b");
    pool.reports("overriding the config").await?;

    pool.run(&["policy", "use", "builtin:least-assigned"]).await?;
    assert_eq!(pool.place(4).await?, "c");
    for (publisher, holder, overridden) in [(5, "b", true), (6, "a", false)] {
        assert_eq!(pool.run_json(&["policy", "rollback"]).await?[0]["overridden"], overridden);
        assert_eq!(pool.place(publisher).await?, holder);
    }

    pool.run(&policy("use", &file, r#"{"pick":"b"}"#)).await?;
    pool.host.edit_config(probe(json!({ "pick": "c" })))?;
    assert!(!pool.in_force(PROBE, &json!({ "pick": "c" })).await?.overridden);
    assert_eq!(pool.place(7).await?, "c");
    Ok(())
}

#[tokio::test]
async fn a_module_takes_over_all_its_kinds_together_and_gives_them_back_together() -> Result<()> {
    let pool = Pool::start(&["a", "b"], |_| {}).await?;
    let file = pool.file("probe.wasm").display().to_string();
    pool.run(&["policy", "use", &file, "--settings", r#"{"cordon":["a"]}"#]).await?;
    pool.reports("a cordoned").await?;
    contains(&pool.run(&["policy", "rollback"]).await?, "No freeze policy is in force")?;
    pool.reports("a open").await?;
    assert!(pool.status().await?.policies.iter().all(|policy| !policy.overridden));
    Ok(())
}

#[tokio::test]
async fn rollbacks_undo_changes_of_different_kinds_from_the_newest_back() -> Result<()> {
    let pool = Pool::start(&["a", "b"], |_| {}).await?;
    let file = pool.file("probe.wasm").display().to_string();
    pool.run(&policy("use", &file, r#"{"pick":"a"}"#)).await?;
    pool.run(&["policy", "use", "builtin:watermark"]).await?;
    pool.run(&policy("use", &file, r#"{"pick":"b"}"#)).await?;
    for kind in ["placement", "freeze", "placement"] {
        assert_eq!(pool.run_json(&["policy", "rollback"]).await?[0]["kind"], kind);
    }
    contains(&pool.refused(&["policy", "rollback"]).await?, "no earlier policy")
}

#[tokio::test]
async fn a_simulation_of_the_live_pool_gets_its_policy_from_the_host() -> Result<()> {
    let pool = Pool::start(&["a", "b"], probe(json!({ "pick": "b" }))).await?;
    pool.in_force(PROBE, &json!({ "pick": "b" })).await?;
    assert_eq!(pool.place(1).await?, "b");
    std::fs::remove_file(pool.file("probe.wasm"))?;
    let args = ["simulate", "--from-live", "--policy=watermark", "--duration=1h"];
    assert_eq!(pool.run_json(&args).await?[0]["placement_policy"], "probe");
    Ok(())
}

#[tokio::test]
async fn shadow_and_replay_report_differences_and_change_nothing() -> Result<()> {
    let mut pool = Pool::start(&["a", "b"], probe(json!({ "pick": "a" }))).await?;
    let file = pool.file("probe.wasm").display().to_string();
    pool.run(&["policy", "shadow", "builtin:least-assigned"]).await?;
    pool.host.process.restart().await?;
    for publisher in 1..=3 {
        assert_eq!(pool.place(publisher).await?, "a");
    }
    let summary = "3 decisions: 1 the same, 2 different, 0 failed";
    pool.reports(summary).await?;
    let difference = format!("{} place on a place on b holds 0 publishers", id(3));
    contains(&pool.run(&["policy", "shadow", "--stop"]).await?, &difference)?;
    contains(&pool.run(&["policy", "shadow"]).await?, "No shadow is running")?;

    pool.host.process.terminate().await?;
    pool.host.process.restart().await?;
    let replayed = pool.run(&["policy", "replay", "builtin:least-assigned"]).await?;
    contains(&replayed, summary)?;
    contains(&replayed, &difference)?;
    contains(&pool.run(&["policy", "replay", &file]).await?, "3 the same, 0 different")?;
    contains(&pool.run(&["policy", "replay", &file, "--last=2"]).await?, "2 decisions")?;
    contains(&pool.run(&policy("replay", &file, r#"{"fault":"panic"}"#)).await?, "3 failed")?;

    pool.run(&policy("shadow", &file, r#"{"fault":"loop"}"#)).await?;
    assert_eq!(pool.place(4).await?, "a");
    pool.reports("1 decision: 0 the same, 0 different, 1 failed").await
}
