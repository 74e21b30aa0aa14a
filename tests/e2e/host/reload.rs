use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;
use usher_demo::{Signal, Stub, eventually};

use super::{Pool, contains, id};

#[tokio::test]
async fn the_pool_and_the_allow_list_follow_the_file() -> Result<()> {
    let mut pool = Pool::start(&[], |_| {}).await?;
    pool.reports("announces go nowhere").await?;
    let stub = Stub::start("a").await?;
    pool.host.edit_config(|config| {
        config["Assignment"]["IndexerPool"] = json!([stub.pool_entry()]);
        config["Assignment"]["Policy"]["Except"] = json!([id(2)]);
    })?;
    pool.stubs.push(("a".into(), stub));
    pool.reports("a open").await?;
    assert_eq!(pool.place(1).await?, "a");
    assert_eq!(pool.announce(2).await?, 403);
    contains(&pool.run(&["explain", &id(2)]).await?, "is blocked")?;

    fs::write(&pool.host.config_path, r#"{ "Asignment": {} }"#)?;
    pool.reports("config:1: Asignment: unknown key; did you mean Assignment?").await?;
    assert_eq!(pool.place(3).await?, "a");

    pool.host.edit_config(|config| config["Daemon"]["MetricsAddr"] = json!("127.0.0.1:0"))?;
    pool.reports("Daemon has changed in the config, which takes a restart").await
}

#[tokio::test]
async fn a_holder_leaves_the_pool_only_once_it_is_drained() -> Result<()> {
    let mut pool = Pool::start(&["a", "b"], |_| {}).await?;
    assert_eq!(pool.place(1).await?, "a");
    let only_b = json!([pool.stubs[1].1.pool_entry()]);
    pool.host.edit_config(|config| config["Assignment"]["IndexerPool"] = only_b)?;
    pool.reports("it drops indexer a").await?;

    contains(&pool.run(&["drain", "a", "--dry-run"]).await?, "nothing was done")?;
    contains(&pool.refused(&["drain", "a"]).await?, "pass --yes")?;
    assert_eq!(pool.holder(1)?, "a");
    pool.run(&["drain", "a", "--yes", "--no-wait"]).await?;
    eventually("the reload", async || {
        ensure!(pool.status().await?.indexers.len() == 1 && pool.holder(1)? == "b");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_indexer_at_a_new_url_is_known_by_its_id() -> Result<()> {
    let mut pool = Pool::start(&["a"], |_| {}).await?;
    pool.place(1).await?;
    let moved = Stub::start("a").await?;
    moved.state().assigned = pool.stubs[0].1.state().assigned.clone();
    pool.host.edit_config(|it| it["Assignment"]["IndexerPool"] = json!([moved.pool_entry()]))?;
    eventually("the reload", async || contains(&pool.run(&["status", "a"]).await?, &moved.url()))
        .await?;
    assert_eq!(pool.status().await?.indexers[0].active_publishers, 1);
    Ok(())
}

#[tokio::test]
async fn sighup_reloads() -> Result<()> {
    let mut pool = Pool::start(&[], |_| {}).await?;
    pool.host.process.signal(Signal::HUP)?;
    eventually("a reload", async || contains(&pool.host.process.log(), "config was reloaded")).await
}
