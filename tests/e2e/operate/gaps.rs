//! Content that a publisher does not serve: it is reported, and the report goes when it is served.

use anyhow::{Context, Result, ensure};
use usher_daemon::api::{Explanation, PublisherState};
use usher_demo::{Content, Fault, call, eventually, lookup};

use super::pool::Pool;
use crate::host::contains;

#[tokio::test]
async fn a_gap_is_reported_everywhere_until_its_remedy_fills_it() -> Result<()> {
    let mut pool = Pool::start("a", |_| {}).await?;
    let withheld = withhold_an_ad(&mut pool).await?;
    let id = pool.id(0);

    let status = pool.run("status").await?;
    contains(&status, &format!("a lacks content of {id} (1 advertisement): "))?;
    ensure!(status.contains("403") && !status.contains("All is well"), "{status}");
    let explained = pool.run(&format!("explain {id}")).await?;
    contains(&explained, "is not fully indexed")?;
    contains(&explained, "Missing a 1 advertisement: ")?;
    contains(&metrics(&pool).await?, "usher_publishers_with_gaps 1 ")?;

    fill(&mut pool, &withheld, "a").await?;
    contains(&metrics(&pool).await?, "usher_publishers_with_gaps 0 ")
}

#[tokio::test]
async fn a_gap_follows_its_publisher_to_the_next_holder() -> Result<()> {
    let mut pool = Pool::start("ab", |_| {}).await?;
    let withheld = withhold_an_ad(&mut pool).await?;
    pool.run("drain a").await?;
    pool.restart_host().await?;

    pool.prints("status", &format!("b lacks content of {} (1 advertisement)", pool.id(0))).await?;
    let status = pool.run("status").await?;
    ensure!(!status.contains("a lacks"), "{status}");
    fill(&mut pool, &withheld, "b").await
}

/// Leaves `a` with a later advertisement indexed, and the host knowing that one is missing.
async fn withhold_an_ad(pool: &mut Pool) -> Result<Content> {
    pool.join("a").await?;
    let withheld = pool.publishers[0].add("withheld", 3);
    pool.publishers[0].break_block(withheld.entries.context("no entries")?, Fault::Status(403));
    let later = pool.publishers[0].add("later", 3);
    pool.announce(0).await?;
    is_found(pool, &later, "a").await?;
    eventually("the gap to be reported", async || {
        let publisher = explanation(pool).await?.publisher.context("it is unknown")?;
        let gap = publisher.holders[0].gap.as_ref().context("there is no gap")?;
        ensure!(publisher.state == PublisherState::Incomplete, "{publisher:?}");
        ensure!(gap.summary == "1 advertisement" && gap.reason.is_some(), "{gap:?}");
        Ok(())
    })
    .await?;
    Ok(withheld)
}

/// Repairs the publisher, and makes the request that the host advises.
async fn fill(pool: &mut Pool, withheld: &Content, holder: &str) -> Result<()> {
    let url = eventually("a remedy with a command", async || {
        let holders = explanation(pool).await?.publisher.context("it is unknown")?.holders;
        let remedy = holders.into_iter().find_map(|it| it.gap).context("there is no gap")?.remedy;
        let url = remedy.split_once("`curl -X POST '").and_then(|(_, rest)| rest.split_once('\''));
        Ok(url.with_context(|| remedy.clone())?.0.to_owned())
    })
    .await?;
    ensure!(url.starts_with(&(pool.indexer(holder).admin.url() + "/")), "{url}");
    pool.publishers[0].heal();
    let reply = call("POST", &url, "").await?;
    ensure!(reply.status().is_success(), "{reply:?}");
    is_found(pool, withheld, holder).await?;
    pool.prints("status", "All is well.").await
}

async fn is_found(pool: &mut Pool, content: &Content, holder: &str) -> Result<()> {
    let url = pool.indexer(holder).find.url();
    eventually(&content.context, async || {
        for multihash in &content.multihashes {
            ensure!(lookup(&url, multihash).await?.len() == 1, "it is not on {holder}");
        }
        Ok(())
    })
    .await
}

async fn explanation(pool: &Pool) -> Result<Explanation> {
    Ok(serde_json::from_str(&pool.run(&format!("explain {} --json", pool.id(0))).await?)?)
}

async fn metrics(pool: &Pool) -> Result<String> {
    let reply = call("GET", &(pool.host.admin.url() + "/metrics"), "").await?;
    Ok(String::from_utf8(reply.body().to_vec())?)
}
