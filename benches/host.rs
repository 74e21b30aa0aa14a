//! The host under strain: `cargo bench --bench host -- [announces] [swaps] [scale]`. Linux only.

#[path = "../tests/e2e/host"]
mod host {
    pub(crate) mod pool;
    pub(crate) mod swap_load;
}

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use host::pool::{Pool, gossip_peer};
use host::swap_load;
use serde_json::json;
use usher_demo::{Stub, call, eventually};
use usher_ipni::{Announce, Cid, PeerId};

const USHER: &str = env!("CARGO_BIN_EXE_usher");
const PLACED: u64 = 20_000;
const SWAPS: u32 = 1000;
const INDEXERS: u64 = 1000;
const PUBLISHERS: u64 = 1_000_000;
const IDLE: Duration = Duration::from_secs(30);

#[tokio::main]
async fn main() -> Result<()> {
    usher_net::raise_descriptor_limit();
    let asked: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let wanted = |name: &str| asked.is_empty() || asked.iter().any(|arg| arg == name);
    if wanted("announces") {
        announces().await?;
    }
    if wanted("swaps") {
        swaps().await?;
    }
    if wanted("scale") {
        scale().await?;
    }
    Ok(())
}

async fn announces() -> Result<()> {
    let (node, _, peer) = gossip_peer().await?;
    let pool = Pool::start(&["a", "b", "c", "d"], |config| {
        config["Assignment"]["PollInterval"] = json!("5s");
        config["Daemon"]["P2PAddr"] = json!("127.0.0.1:0");
        config["Peering"]["Peers"] = json!([peer]);
    })
    .await?;
    // Gossip has no memory, so keep announcing until the two have met.
    let mut greetings = PLACED..;
    eventually("gossip", async || {
        greetings.next().inspect(|&publisher| node.publish(&Stub::announcement(publisher)));
        ensure!(pool.stubs.iter().any(|(_, stub)| !stub.state().heard.is_empty()));
        Ok(())
    })
    .await?;

    println!("{PLACED} announces, each delivered to its holder");
    let url = pool.host.announce.url() + "/announce";
    for way in ["new, by HTTP", "placed, by HTTP", "placed, by gossip"] {
        let head = Cid::of(Cid::DAG_JSON, way.as_bytes());
        let all = (0..PLACED).map(|publisher| Announce { head, ..Stub::announcement(publisher) });
        let all: Vec<_> = all.collect();
        let (start, cpu) = (Instant::now(), pool.host.process.cpu_time()?);
        // Gossip drops what a peer does not read in time, so each batch waits for the one before.
        for batch in all.chunks(200) {
            for together in batch.chunks(20) {
                if way.ends_with("gossip") {
                    together.iter().for_each(|announce| node.publish(announce));
                } else {
                    try_join_all(together.iter().map(|it| call("PUT", &url, it.to_http()))).await?;
                }
            }
            let arrived = |announce: &Announce| {
                let mut states = pool.stubs.iter().map(|(_, stub)| stub.state());
                states.any(|state| state.heard.get(&announce.publisher) == Some(announce))
            };
            while !batch.iter().rev().all(arrived) {
                ensure!(start.elapsed() < Duration::from_mins(2), "announces went missing");
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
        let rate = PLACED as f64 / start.elapsed().as_secs_f64();
        let cpu = (pool.host.process.cpu_time()? - cpu) / PLACED as u32;
        println!("  {way}: {rate:.0} a second, {cpu:.0?} of CPU each");
    }
    Ok(())
}

async fn swaps() -> Result<()> {
    let report = swap_load::run(SWAPS).await?;
    let mut delays = report.write_to_decision_ms;
    delays.sort();
    let [median, p99, worst] = [50, 99, 100].map(|rank| delays[(delays.len() - 1) * rank / 100]);
    println!("{SWAPS} swaps during {} announces, with nothing lost", report.announces);
    println!("  file write to first decision: median {median} ms, p99 {p99} ms, worst {worst} ms");
    let tenths = report.resident_kib.chunks(SWAPS as usize / 10);
    let means: Vec<_> = tenths.map(|it| it.iter().sum::<u64>() / it.len() as u64 / 1024).collect();
    println!("  resident MiB, by tenths of the run: {means:?}");
    Ok(())
}

async fn scale() -> Result<()> {
    let names: Vec<_> = (0..INDEXERS).map(|index| format!("indexer-{index}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let mut pool = Pool::start(&names, |it| it["Assignment"]["PollInterval"] = json!("5s")).await?;
    pool.host.process.kill();
    for publisher in 0..PUBLISHERS {
        let (_, stub) = &pool.stubs[(publisher % INDEXERS) as usize];
        stub.state().assigned.insert(PeerId::from_seed(publisher), None);
    }

    println!("{INDEXERS} indexers and {PUBLISHERS} publishers");
    let start = Instant::now();
    pool.host.process.restart().await?;
    let process = &pool.host.process;
    ensure!(pool.announce(PUBLISHERS).await? == 204);
    eventually("a placement", async || pool.holder(PUBLISHERS)).await?;
    println!(
        "  start to first placement: {:.2?}, {:.2?} of CPU",
        start.elapsed(),
        process.cpu_time()?
    );

    let before = process.cpu_time()?;
    tokio::time::sleep(IDLE).await;
    let share = (process.cpu_time()? - before).div_duration_f64(IDLE);
    println!(
        "  idle: {:.1}% of a core, {} MiB resident",
        share * 100.0,
        process.figure("status", "VmRSS")? / 1024
    );

    let start = Instant::now();
    ensure!(pool.host.run(&["status"]).await?.status.success());
    println!("  usher status: {:.0?}", start.elapsed());
    let explain = format!("publishers/{}", PeerId::from_seed(PUBLISHERS));
    for path in [
        "status",
        "trends",
        "publishers?offset=999900",
        "publishers?search=abcd",
        "publishers?state=failing",
        &explain,
    ] {
        let start = Instant::now();
        ensure!(call("GET", &pool.url(path), "").await?.status() == 200);
        println!("  GET {path:.28}: {:.0?}", start.elapsed());
    }
    Ok(())
}
