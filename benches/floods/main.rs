//! Floods against default settings: `cargo bench --bench floods -- [NAME...] [SCALE]`. Linux only.
//!
//! During each, a known publisher or an ordinary client must be served without one failure.
//! `USHER_FLOOD_CGROUP` names a control group with a memory limit, for the flooded process to join.

#[path = "../common/mod.rs"]
mod common;
mod gossip;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use common::{USHER, row, spread};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use usher_demo::{Fault, Host, Indexer, Lab, Port, Process, Publisher, Stub};
use usher_demo::{call, eventually, lookup};
use usher_ipni::{Addr, Announce, Cid, PeerId, base58, sha256_multihash};

const CASES: [&str; 7] =
    ["network", "invented", "connections", "gossip", "tarpit", "hoarders", "relayed"];
const SENDERS: usize = 256;
const LENGTH: Duration = Duration::from_secs(20);
/// A publisher's number that no flood uses.
const KNOWN: u64 = u64::MAX;

#[tokio::main]
async fn main() -> Result<()> {
    let (names, scale) = common::asked(&CASES)?;
    for name in names {
        println!("{name}");
        let lab = Lab::new(USHER)?;
        match name {
            "network" => network(&lab, 100_000 * scale).await?,
            "invented" => invented(&lab, 500_000 * scale).await?,
            "connections" => connections(&lab, 12_000).await?,
            "gossip" => gossip::hoarding_peers(&lab).await?,
            "tarpit" => tarpit(&lab, 200_000 * scale).await?,
            _ => hoarders(&lab, 1000 * scale, name == "relayed").await?,
        }
    }
    Ok(())
}

/// A whole network announces at once, and all of it must be placed, once.
async fn network(lab: &Lab, publishers: u64) -> Result<()> {
    let pool = StubPool::start(lab, |_| {}).await?;
    let flood = async {
        let statuses = announce_all(&pool.host.announce, publishers, Stub::announcement).await?;
        ensure!(statuses.0.borrow().keys().eq([&204]), "not all got in: {statuses}");
        eventually("every placement", async || {
            let sum = |count: fn(&Stub) -> usize| pool.stubs.iter().map(count).sum::<usize>();
            let counts = [sum(|it| it.state().assigned.len()), sum(|it| it.state().heard.len())];
            ensure!(counts == [publishers as usize + 1; 2], "assigned and heard: {counts:?}");
            Ok(())
        })
        .await?;
        Ok(statuses)
    };
    withstand(&pool.host.process, flood, async || pool.deliver_known().await).await
}

/// Invented publishers with long addresses, while what is owed to a hung target piles up.
async fn invented(lab: &Lab, publishers: u64) -> Result<()> {
    let hung = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let urls = json!([format!("http://{}", hung.local_addr()?)]);
    let pool = StubPool::start(lab, |it| it["Assignment"]["ForwardAnnounceURLs"] = urls).await?;
    let addr = |port| format!("/dns/{}.invalid/tcp/{port}/http", "x".repeat(50)).parse();
    let addrs: Vec<Addr> = (1..=8).map(addr).collect::<Result<_, _>>()?;
    let announce = |number| Announce { addrs: addrs.clone(), ..Stub::announcement(number) };
    let flood = announce_all(&pool.host.announce, publishers, announce);
    withstand(&pool.host.process, flood, async || pool.deliver_known().await).await
}

/// More connections than a port takes, each as large and as slow as it can be.
async fn connections(lab: &Lab, count: u64) -> Result<()> {
    let pool = StubPool::start(lab, |_| {}).await?;
    let requests = [
        String::new(),
        format!("PUT /announce HTTP/1.1\r\nX: {}", "x".repeat(32_000)),
        format!("PUT /announce HTTP/1.1\r\nContent-Length: 999999\r\n\r\n{}", "x".repeat(99_999)),
    ];
    let (port, statuses, started) = (&pool.host.announce, Statuses::default(), Instant::now());
    let client = async |number: u64| {
        sleep(LENGTH.mul_f64(number as f64 / count as f64 / 4.0)).await;
        while started.elapsed() < LENGTH {
            let request = &requests[number as usize % requests.len()];
            statuses.count(status_of(port, request).await.map_or(0, |(status, _)| status));
            sleep(Duration::from_secs(2)).await;
        }
        anyhow::Ok(())
    };
    let flood = async { try_join_all((0..count).map(client)).await.map(|_| &statuses) };
    let on_a_new_connection = async || {
        let (status, _) = status_of(port, "GET /health HTTP/1.1\r\n\r\n").await?;
        ensure!(status == 200, "a new connection got {status}");
        pool.deliver_known().await
    };
    withstand(&pool.host.process, flood, on_a_new_connection).await
}

/// An indexer hears of invented publishers, all at a server that never answers.
async fn tarpit(lab: &Lab, publishers: u64) -> Result<()> {
    let indexer = lab.indexer("indexer", &["--capacity=10TiB"]).await?;
    let (known, tarpit) = (Publisher::start("known").await?, Publisher::start("tarpit").await?);
    tarpit.add("bait", 1);
    tarpit.break_all(Fault::Hang);
    let contexts = Cell::new(0);
    let publish = async || {
        let content = known.add(&contexts.replace(contexts.get() + 1).to_string(), 1);
        index(&indexer, &known, &content.multihashes[0]).await
    };
    publish().await?;
    let announce = |seed| Announce { publisher: PeerId::from_seed(seed), ..tarpit.announcement() };
    withstand(&indexer.process, announce_all(&indexer.ingest, publishers, announce), publish).await
}

/// Clients ask an indexer, or a gateway over it, for answers of 5 MiB, and never read them.
async fn hoarders(lab: &Lab, count: u64, through_gateway: bool) -> Result<()> {
    let indexer = lab.indexer("indexer", &["--capacity=10TiB"]).await?;
    let gateway = lab.gateway(&["--backends", &indexer.find.url()]).await?;
    let (publisher, popular) = (Publisher::start("known").await?, sha256_multihash(b"popular"));
    for context in 0..25_000 {
        publisher.add_multihashes(&format!("{context:032}"), vec![popular]);
    }
    let ordinary = publisher.add("ordinary", 1).multihashes[0];
    index(&indexer, &publisher, &ordinary).await?;

    let (process, port) = match through_gateway {
        true => (&gateway.process, &gateway.find),
        false => (&indexer.process, &indexer.find),
    };
    let request = format!("GET /multihash/{} HTTP/1.1\r\n\r\n", base58::encode(&popular));
    let flood = async {
        let unread = try_join_all((0..count).map(|_| status_of(port, &request))).await?;
        let statuses = Statuses::default();
        unread.iter().for_each(|(status, _)| statuses.count(*status));
        Ok(statuses)
    };
    let look_up = async || {
        ensure!(lookup(&port.url(), &ordinary).await?.len() == 1);
        Ok(())
    };
    withstand(process, flood, look_up).await
}

/// Repeats `ordinary` for as long as `flood` lasts, and reports on both.
async fn withstand(
    process: &Process,
    flood: impl Future<Output = Result<impl Display>>,
    mut ordinary: impl AsyncFnMut() -> Result<()>,
) -> Result<()> {
    if let Some(group) = std::env::var_os("USHER_FLOOD_CGROUP") {
        let id = process.id().context("it is not running")?;
        std::fs::write(Path::new(&group).join("cgroup.procs"), id.to_string())?;
    }
    let (started, done) = (Instant::now(), Cell::new(false));
    let flood = async { flood.await.inspect(|_| done.set(true)) };
    let meanwhile = async {
        let mut delays = Vec::new();
        while !done.get() {
            let started = Instant::now();
            ordinary().await.context("ordinary work failed")?;
            delays.push(started.elapsed());
            sleep(Duration::from_millis(20)).await;
        }
        Ok(delays)
    };
    let (outcome, delays) = tokio::try_join!(flood, meanwhile)?;
    row("the flood", format!("{outcome} in {:.1?}", started.elapsed()));
    row("ordinary work meanwhile", spread(delays));
    row("peak memory", format!("{} MiB", process.figure("status", "VmHWM")? / 1024));
    Ok(())
}

/// A host over four stub indexers, with one publisher placed.
struct StubPool {
    host: Host,
    stubs: Vec<Stub>,
    heads: Cell<u64>,
}

impl StubPool {
    async fn start(lab: &Lab, edit: impl FnOnce(&mut Value)) -> Result<Self> {
        let stubs = try_join_all(["a", "b", "c", "d"].map(Stub::start)).await?;
        let entries: Vec<_> = stubs.iter().map(Stub::pool_entry).collect();
        let configure = |config: &mut Value| {
            config["Assignment"] = json!({ "IndexerPool": entries });
            edit(config);
        };
        let host = lab.host("host", &[], configure).await?;
        let pool = Self { host, stubs, heads: Cell::new(0) };
        pool.deliver_known().await.map(|()| pool)
    }

    /// A new head of the placed publisher.
    fn next_known(&self) -> Announce {
        let head = Cid::of(Cid::DAG_JSON, &self.heads.replace(self.heads.get() + 1).to_le_bytes());
        Announce { head, ..Stub::announcement(KNOWN) }
    }

    async fn deliver_known(&self) -> Result<()> {
        let (url, announce) = (self.host.announce.url() + "/announce", self.next_known());
        let status = call("PUT", &url, announce.to_http()).await?.status();
        ensure!(status == 204, "a known publisher got {status}");
        self.await_delivery(&announce).await
    }

    async fn await_delivery(&self, announce: &Announce) -> Result<()> {
        let has_heard = |stub: &Stub| stub.state().heard.get(&announce.publisher) == Some(announce);
        soon(async || Ok(self.stubs.iter().any(has_heard))).await
    }
}

#[derive(Default)]
struct Statuses(RefCell<BTreeMap<u16, u64>>);

impl Statuses {
    fn count(&self, status: u16) {
        *self.0.borrow_mut().entry(status).or_default() += 1;
    }
}

impl Display for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "statuses {:?} (0 for a reset)", self.0.borrow())
    }
}

async fn announce_all(
    port: &Port,
    count: u64,
    announce: impl Fn(u64) -> Announce,
) -> Result<Statuses> {
    let (url, statuses) = (port.url() + "/announce", Statuses::default());
    let send = async |number| {
        let reply = call("PUT", &url, announce(number).to_http()).await;
        reply.map(|reply| statuses.count(reply.status().as_u16()))
    };
    futures::stream::iter(0..count).map(Ok).try_for_each_concurrent(SENDERS, send).await?;
    Ok(statuses)
}

/// Sends `request` on a new connection, and reads no more than the status.
async fn status_of(port: &Port, request: &str) -> Result<(u16, TcpStream)> {
    let (mut stream, mut start) = (TcpStream::connect(port.addr()).await?, [0; 12]);
    stream.write_all(request.as_bytes()).await?;
    stream.read_exact(&mut start).await?;
    Ok((str::from_utf8(&start["HTTP/1.1 ".len()..])?.parse()?, stream))
}

async fn index(indexer: &Indexer, publisher: &Publisher, last: &[u8]) -> Result<()> {
    publisher.announce(&indexer.ingest.url()).await?;
    soon(async || Ok(!lookup(&indexer.find.url(), last).await?.is_empty())).await
}

/// Like `eventually`, but often enough to time it.
async fn soon(is_done: impl AsyncFn() -> Result<bool>) -> Result<()> {
    let wait = async {
        while !is_done().await? {
            sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    };
    timeout(Duration::from_mins(1), wait).await?
}
