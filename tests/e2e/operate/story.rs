//! The life of a pool under its policies, with the host killed at every step.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use usher_demo::eventually;

use super::pool::Pool;

#[tokio::test]
async fn policies_spread_freeze_and_hand_off_through_kills() -> Result<()> {
    let mut pool = Pool::start("abc", |_| {}).await?;
    pool.join("a b c").await?;
    pool.restart_host().await?;

    configure(&mut pool, json!({ "Placement": probe(json!({ "pick": "a" })) }))?;
    let mut round = 0;
    eventually("the swap", async || {
        round += 1;
        pool.publish(round % 3, &format!("flow {round}"), ["a", "b", "c"][round % 3]);
        pool.announce(round % 3).await.expect("no announce is refused during a swap");
        crate::host::contains(&pool.run("status").await?, "placement probe.wasm")
    })
    .await?;
    pool.audit().await?;
    pool.restart_host().await?;
    pool.join("a").await?;
    pool.restart_host().await?;

    configure(&mut pool, json!({ "Freeze": probe(json!({ "freeze": ["a"] })) }))?;
    eventually("a freeze", async || {
        ensure!(pool.indexer("a").status().await?.frozen, "a is not frozen");
        Ok(())
    })
    .await?;
    pool.restart_host().await?;

    let homes = eventually("the handoffs", async || {
        let homes = pool.holders().await?.join(" ");
        ensure!(homes == "b b c c" || homes == "c b c b", "the active holders are {homes:?}");
        Ok(homes)
    })
    .await?;
    pool.restart_host().await?;
    pool.advertise("handed off", &homes).await?;
    pool.restart_host().await?;
    pool.remove_all().await
}

fn configure(pool: &mut Pool, policies: Value) -> Result<()> {
    pool.host.edit_config(|config| config["Policies"] = policies)
}

fn probe(settings: Value) -> Value {
    json!({ "Module": "probe.wasm", "Settings": settings })
}
