//! `move`, `cordon`, `drain`, `freeze`, `rebalance` and their opposites.

use std::process::Stdio;

use anyhow::Result;
use serde_json::json;
use tokio::process::Command;
use usher_demo::Port;

use super::pool::Pool;

#[tokio::test]
async fn a_publisher_moves_there_and_back_with_nothing_fetched_again() -> Result<()> {
    let mut pool = Pool::start("abc", |_| {}).await?;
    pool.join("a b").await?;
    let id = pool.id(0);
    pool.run(&format!("move {id}")).await?;
    pool.advertise("by the policy", "c b").await?;
    // What the old holder has not heard of goes to the new one.
    pool.publish(0, "unannounced", "b");
    pool.run(&format!("move {id} --to b")).await?;
    pool.advertise("by name", "b b").await?;
    pool.run(&format!("move {id} --to a")).await?;
    pool.advertise("back again", "a b").await?;
    pool.prints(&format!("status {id}"), "moved from b to a").await?;
    pool.remove_all().await
}

#[tokio::test]
async fn cordons_drains_and_freezes_take_effect_and_are_undone() -> Result<()> {
    let mut pool = Pool::start("ab", |_| {}).await?;
    pool.join("a b").await?;
    let by_url = pool.indexer("a").admin.to_string();
    pool.run(&format!("cordon {by_url}")).await?;
    pool.join("b").await?;
    pool.advertise("cordoned", "a b b").await?;
    pool.refused(&format!("move {}", pool.id(1)), "a: cordoned by an operator").await?;
    pool.run("uncordon a").await?;

    pool.run("drain b").await?;
    pool.advertise("drained", "a a a").await?;
    pool.prints("status b", "b is draining: no active publishers are left").await?;
    pool.refused("freeze a", "nowhere to go").await?;
    pool.run("uncordon b").await?;

    pool.run("freeze a").await?;
    pool.advertise("frozen", "b b b").await?;
    pool.run("unfreeze a").await?;
    pool.join("a").await?;
    pool.advertise("unfrozen", "b b b a").await?;
    pool.remove_all().await
}

#[tokio::test]
async fn dry_runs_change_nothing_and_a_rebalance_makes_the_moves_that_it_showed() -> Result<()> {
    let rebalance = json!({ "Module": "probe.wasm", "Settings": { "pick": "b" } });
    let mut pool = Pool::start("ab", |config| config["Policies"]["Rebalance"] = rebalance).await?;
    pool.join("a b").await?;
    let moving = format!("move {}", pool.id(0));
    for line in [&moving, "cordon a", "drain a", "freeze a", "forget a --yes"] {
        assert!(pool.run(&format!("{line} --dry-run")).await?.contains("nothing was done"));
    }
    pool.refused("forget a", "pass --yes").await?;
    pool.prints("rebalance --dry-run", &format!("{} a b", pool.id(0))).await?;
    pool.join("a").await?;
    pool.advertise("as before", "a b a").await?;

    pool.run("rebalance").await?;
    pool.advertise("rebalanced", "b b b").await?;
    pool.remove_all().await
}

/// A wrong `FindURL` stops each handoff after its source has let go.
#[tokio::test]
async fn commands_finish_though_the_host_is_killed_half_way() -> Result<()> {
    let mut pool = Pool::start("abc", |_| {}).await?;
    pool.join("a b c").await?;
    pool.run("cordon c").await?;
    for (command, name, half_way, after) in
        [("drain", "a", " b c", "b b c"), ("freeze", "b", "  c", "c c c")]
    {
        let wrong = misdirect(&mut pool, name).await?;
        let watcher = Command::new(crate::USHER)
            .args([command, name, "--admin", &pool.host.admin.to_string()])
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        pool.holders_become(half_way).await?;
        // By now the command has had its answer, and only watches.
        pool.prints(&format!("status {}", pool.id(0)), &format!("source {}", wrong.url())).await?;
        pool.host.process.kill();
        pool.list_indexers()?;
        pool.restart_host().await?;
        pool.holders_become(after).await?;
        let watched = watcher.wait_with_output().await?;
        assert!(watched.status.success(), "{watched:?}");
        pool.advertise(command, after).await?;
        pool.run("uncordon c").await?;
    }

    pool.run("uncordon a").await?;
    pool.indexer("c").process.kill();
    pool.run(&format!("move {} --no-wait", pool.id(2))).await?;
    pool.host.process.kill();
    pool.indexer("c").process.restart().await?;
    pool.restart_host().await?;
    pool.holders_become("c c a").await?;
    pool.advertise("move", "c c a").await?;
    pool.remove_all().await
}

#[tokio::test]
async fn a_move_that_comes_back_is_reported_and_holds_up_nobody_else() -> Result<()> {
    let mut pool = Pool::start("ab", |_| {}).await?;
    pool.join("a").await?;
    let _wrong = misdirect(&mut pool, "a").await?;
    pool.refused(&format!("move {}", pool.id(0)), "the publisher is still on a").await?;
    pool.join("b").await?;
    pool.advertise("afterwards", "a b").await?;
    pool.remove_all().await
}

/// Gives an indexer a `FindURL` at which nothing listens.
async fn misdirect(pool: &mut Pool, name: &str) -> Result<Port> {
    let wrong = Port::free()?;
    pool.host.edit_config(|config| {
        let entries = config["Assignment"]["IndexerPool"].as_array_mut().into_iter().flatten();
        entries.filter(|it| it["Name"] == name).for_each(|it| it["FindURL"] = wrong.url().into());
    })?;
    pool.prints(&format!("status {name}"), &wrong.url()).await?;
    Ok(wrong)
}
