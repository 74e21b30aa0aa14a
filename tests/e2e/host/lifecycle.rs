use std::fs;
use std::process::{Command, Output};
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use usher_demo::Stub;

use super::{Pool, contains};

#[tokio::test]
async fn sigterm_delivers_all_that_was_accepted() -> Result<()> {
    let target = Stub::start("target").await?;
    target.state().delay = Duration::from_millis(300);
    let forwards = json!([target.url()]);
    let mut pool =
        Pool::start(&["a"], |it| it["Assignment"]["ForwardAnnounceURLs"] = forwards).await?;
    for publisher in 0..200 {
        assert_eq!(pool.announce(publisher).await?, 204);
    }
    assert!(pool.host.process.terminate().await?.success());
    assert_eq!(target.state().heard.len(), 200);
    (0..200).try_for_each(|publisher| pool.holder(publisher).map(drop))
}

#[tokio::test]
async fn a_cordon_survives_a_crash_and_placements_survive_the_state_folder() -> Result<()> {
    let mut pool = Pool::start(&["a", "b"], |_| {}).await?;
    assert_eq!(pool.place(1).await?, "a");
    pool.run(&["cordon", "b"]).await?;
    pool.host.process.restart().await?;
    assert_eq!(pool.place(2).await?, "a");
    contains(&pool.run(&["status", "b"]).await?, "b is cordoned: by an operator")?;

    pool.host.process.kill();
    fs::remove_dir_all(pool.file("config.state"))?;
    pool.host.process.restart().await?;
    for (publisher, holder) in [(1, "a"), (3, "b"), (2, "a")] {
        assert_eq!(pool.place(publisher).await?, holder);
    }
    Ok(())
}

#[tokio::test]
async fn a_state_folder_that_cannot_be_written_stops_nothing_and_is_reported() -> Result<()> {
    let pool =
        Pool::start(&["a"], |it| it["Daemon"]["StateDir"] = json!("probe.wasm/state")).await?;
    assert_eq!(pool.place(1).await?, "a");
    pool.reports("decisions or events are being lost").await?;
    let plan = pool.run_json(&["cordon", "a"]).await?;
    contains(&plan["warning"].to_string(), "will not survive a restart")
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_costs_the_history_only_what_could_not_be_written() -> Result<()> {
    use crate::chaos::faults::limit_file_size;

    let pool = Pool::start(&["a"], |_| {}).await?;
    let history = async |publisher| pool.run(&["explain", &super::id(publisher)]).await;
    pool.place(1).await?;
    history(1).await?;
    let files = || fs::read_dir(pool.file("config.state/history")).unwrap().flatten();
    let size = files().next().unwrap().metadata()?.len();
    limit_file_size(&pool.host.process, Some(size + 20))?;
    for publisher in 2..6 {
        pool.place(publisher).await?;
        history(publisher).await?;
    }
    pool.reports("decisions or events are being lost").await?;
    limit_file_size(&pool.host.process, None)?;
    pool.place(6).await?;
    for publisher in [1, 6] {
        contains(&history(publisher).await?, "placed on a")?;
    }
    assert_eq!(files().count(), 1);
    Ok(())
}

#[tokio::test]
async fn forget_does_not_claim_that_indexing_is_done() -> Result<()> {
    let pool = Pool::start(&["a", "b"], |_| {}).await?;
    assert_eq!(pool.place(1).await?, "a");
    let output = pool.run(&["forget", "a", "--yes"]).await?;
    assert!(!output.contains("Done"), "{output}");
    contains(&output, "only once the new holders have fetched it")
}

#[tokio::test]
async fn commands_find_the_host_through_its_config() -> Result<()> {
    let pool = Pool::start(&["a"], |config| {
        config["Daemon"]["AdminAddr"] = json!("127.0.0.1:0");
        config["Daemon"]["AdminToken"] = json!("sesame");
    })
    .await?;
    let output = usher(&pool.file(""), &["status", "--json"]);
    contains(&String::from_utf8(output.stdout)?, r#""name": "a""#)
}

#[test]
fn init_writes_a_config_that_checks_and_a_bad_one_stops_the_start() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let error = |args: &[&str]| String::from_utf8(usher(folder.path(), args).stderr);
    contains(&error(&["daemon", "--check"])?, "no such file; `usher init` writes one")?;
    assert!(usher(folder.path(), &["init"]).status.success());
    contains(&error(&["init"])?, "already exists")?;
    assert_eq!(error(&["daemon", "--check"])?, "");

    let config = json!({ "Policies": { "Freeze": { "Module": "builtin:least-assigned" } } });
    fs::write(folder.path().join("config"), config.to_string())?;
    contains(&error(&["daemon", "--check"])?, "makes no freeze decisions")?;
    fs::write(folder.path().join("config"), r#"{"Assignment": {"Replication": "two"}}"#)?;
    contains(&error(&["daemon"])?, "config:1: Assignment.Replication: must be a whole number")
}

fn usher(config_folder: &std::path::Path, args: &[&str]) -> Output {
    let mut command = Command::new(crate::USHER);
    command.env_clear().env("ASSIGNER_PATH", config_folder).args(args).output().unwrap()
}
