//! The indexer under strains of its own: `cargo bench --bench indexer -- [NAME...] [SCALE]`.
//!
//! The names are large, cbor, far, contexts, long and flaky. Linux only.

mod common;

use std::cell::Cell;
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use common::{USHER, row, spread};
use futures::future::try_join_all;
use rustix::fs::{Advice, fadvise};
use tokio::time::sleep;
use usher_demo::{Failure, Fault, Flakiness, Indexer, Lab, Publisher, call, get_json, lookup};
use usher_ipni::chain::{Advertisement, Block, EntryBlock};
use usher_ipni::find::AdStatus;
use usher_ipni::{Cid, sha256_multihash};

const CHUNK: u64 = 16_384;
const CHUNKS_PER_AD: u64 = 4;
const AD: u64 = CHUNK * CHUNKS_PER_AD;

type Encode = fn(&[[u8; 34]], Option<Cid>) -> Block;

#[tokio::main]
async fn main() -> Result<()> {
    let (names, scale) = common::asked(&["large", "cbor", "far", "contexts", "long", "flaky"])?;
    for name in names {
        println!("{name}");
        if name == "flaky" {
            flaky("small ads", Shape { ads: 20_000 * scale, blocks: 1, block_len: 1 }).await?;
            flaky("ads of 30 blocks", Shape { ads: 100 * scale, blocks: 30, block_len: 1024 })
                .await?;
            continue;
        }
        let mut bench = Bench::start(Publisher::start(name).await?).await?;
        match name {
            "large" => bench.large(128 * scale).await?,
            "cbor" => bench.bulk(64 * scale, EntryBlock::chunk_cbor).await?,
            "far" => bench.far(64 * scale).await?,
            "contexts" => bench.contexts(5000 * scale).await?,
            _ => bench.long(100_000 * scale).await?,
        }
    }
    Ok(())
}

/// The size of a chain.
#[derive(Clone, Copy)]
struct Shape {
    ads: u64,
    /// Of entries, in each advertisement.
    blocks: u64,
    block_len: u64,
}

/// The same sync with no failures, and with one failed request in 100, by turns.
async fn flaky(name: &str, shape: Shape) -> Result<()> {
    const ROUNDS: usize = 5;
    let (mut times, mut failures) = ([Vec::new(), Vec::new()], 0);
    for seed in 0..ROUNDS as u64 {
        for (share, times) in [0.0, 0.01].into_iter().zip(&mut times) {
            let flakiness = Flakiness::new(seed, share, &Failure::IMMEDIATE);
            let bench = Bench::start(Publisher::start_flaky(name, &flakiness).await?).await?;
            times.push(bench.sync_whole_chain(shape).await?);
            failures += flakiness.tally().failures;
        }
    }
    times.iter_mut().for_each(|times| times.sort());
    let [clean, failing] = times.each_ref().map(|times| {
        let (least, median, most) = (times[0], times[ROUNDS / 2], times[ROUNDS - 1]);
        format!("median {median:.2?} of {ROUNDS}, from {least:.2?} to {most:.2?}")
    });
    let ratio = times[1][ROUNDS / 2].div_duration_f64(times[0][ROUNDS / 2]);
    row(&format!("{} {name}", shape.ads), clean);
    row("  with 1 request in 100 failing", format!("{failing}; {failures} failures in all"));
    row("  ratio", format!("{ratio:.2}, where the target is at most 1.5"));
    Ok(())
}

struct Bench {
    indexer: Indexer,
    publisher: Publisher,
    lab: Lab,
}

impl Bench {
    async fn start(publisher: Publisher) -> Result<Self> {
        let lab = Lab::new(USHER)?;
        Ok(Self { indexer: lab.indexer("indexer", &["--capacity=10TiB"]).await?, publisher, lab })
    }

    /// One large index, and then what may happen to it.
    async fn large(&mut self, ads: u64) -> Result<()> {
        self.publish_bulk(0..ads / 2, EntryBlock::chunk_json);
        self.ingest(ads / 2 * AD, "multihashes").await?;
        self.publish_bulk(ads / 2..ads, EntryBlock::chunk_json);
        let (_, during) = self.look_up_during(ads / 2 * AD, 1, self.sync()).await?;
        row("hits during full-speed ingest", spread(during));
        self.settle().await?;
        let disk = self.used_bytes().await?;
        row("disk", format!("{:.1} bytes a multihash", disk as f64 / (ads * AD) as f64));
        self.report_peak()?;

        let started = Instant::now();
        self.indexer.process.restart().await?;
        row("start after a kill", format!("{:.0?}", started.elapsed()));
        self.settle().await?;
        self.trickle().await?;
        self.cold(ads * AD).await?;
        self.removal(ads, disk).await
    }

    async fn trickle(&self) -> Result<()> {
        const ADS: u64 = 500;
        let (written, mut delays) = (self.figure("io", "write_bytes")?, Vec::new());
        for context in 0..ADS {
            self.publisher.add(&format!("small {context}"), 10);
            delays.push(self.sync().await?);
            sleep(Duration::from_millis(10)).await;
        }
        self.settle().await?;
        row("trickle, announce to indexed", spread(delays));
        let written = self.figure("io", "write_bytes")? - written;
        row("trickle, written", format!("{} KiB an ad of 10", written / ADS / 1024));
        Ok(())
    }

    /// Keeps the store out of the page cache, as if it did not fit.
    async fn cold(&self, multihashes: u64) -> Result<()> {
        let health = async {
            let (url, mut delays) = (self.indexer.find.url() + "/health", Vec::new());
            for _ in 0..400 {
                evict(self.lab.path())?;
                let started = Instant::now();
                call("GET", &url, "").await?;
                delays.push(started.elapsed());
                sleep(Duration::from_millis(5)).await;
            }
            Ok(delays)
        };
        let read = self.figure("io", "read_bytes")?;
        let (health, hits) = self.look_up_during(multihashes, 16, health).await?;
        let read = (self.figure("io", "read_bytes")? - read) / hits.len() as u64;
        row("uncached, 16 clients' hits", format!("{}, {read} bytes read each", spread(hits)));
        row("uncached, another request meanwhile", spread(health));
        Ok(())
    }

    async fn removal(&self, ads: u64, disk: u64) -> Result<()> {
        let started = Instant::now();
        self.publisher.remove("even");
        let gone = self.sync().await?;
        ensure!(lookup(&self.indexer.find.url(), &multihash(0)).await?.is_empty());
        while self.used_bytes().await? > disk * 55 / 100 {
            sleep(Duration::from_millis(20)).await;
        }
        let (count, freed) = (ads / 2 * AD, started.elapsed());
        row(
            "removal",
            format!("{count} multihashes gone in {gone:.1?}, their space in {freed:.1?}"),
        );
        Ok(())
    }

    async fn bulk(&self, ads: u64, encode: Encode) -> Result<()> {
        self.publish_bulk(0..ads, encode);
        self.ingest(ads * AD, "multihashes").await?;
        self.report_peak()
    }

    async fn far(&self, ads: u64) -> Result<()> {
        let delay = Duration::from_millis(50);
        self.publisher.break_all(Fault::Delay(delay));
        let one_at_a_time = delay * (ads * (1 + CHUNKS_PER_AD)) as u32;
        let walk = delay * ads as u32;
        row(
            "waits of 50 ms, end to end",
            format!("{one_at_a_time:.1?}, of which the walk {walk:.1?}"),
        );
        self.bulk(ads, EntryBlock::chunk_json).await
    }

    async fn contexts(&self, contexts: u64) -> Result<()> {
        for context in 0..contexts {
            self.publisher.add_multihashes(&context.to_string(), vec![multihash(0)]);
        }
        self.sync().await?;
        let url = format!(
            "{}/multihash/{}",
            self.indexer.find.url(),
            usher_ipni::base58::encode(&multihash(0))
        );
        let mut delays = Vec::new();
        for _ in 0..100 {
            let started = Instant::now();
            call("GET", &url, "").await?;
            delays.push(started.elapsed());
        }
        ensure!(lookup(&self.indexer.find.url(), &multihash(0)).await?.len() as u64 == contexts);
        row(
            &format!("a hit with {contexts} results"),
            format!("first {:.1?}, {}", delays[0], spread(delays.clone())),
        );
        Ok(())
    }

    async fn long(&self, ads: u64) -> Result<()> {
        for context in 0..ads {
            match context % 10 {
                9 => _ = self.publisher.remove(&(context / 2).to_string()),
                _ => _ = self.publisher.add(&context.to_string(), 1),
            }
        }
        self.ingest(ads, "ads").await?;
        self.report_peak()
    }

    /// The time until all is stored, which is after the head if anything was set aside.
    async fn sync_whole_chain(&self, Shape { ads, blocks, block_len }: Shape) -> Result<Duration> {
        let per_ad = blocks * block_len;
        for ad in 0..ads {
            let multihashes: Vec<_> = (ad * per_ad..(ad + 1) * per_ad).map(multihash).collect();
            let store =
                |next, chunk| Some(self.publisher.store(EntryBlock::chunk_json(chunk, next)));
            let entries = multihashes.chunks(block_len as usize).fold(None, store);
            let draft = self.publisher.draft(&ad.to_string());
            self.publisher.publish(&Advertisement { entries, ..draft }, &[]);
        }
        let started = Instant::now();
        self.sync().await?;
        loop {
            let usher = self.indexer.status().await?.usher.context("not an usher indexer")?;
            let (stored, elapsed) = (usher.multihashes, started.elapsed());
            if stored >= ads * per_ad {
                return Ok(elapsed);
            }
            ensure!(elapsed < Duration::from_mins(30), "only {stored} multihashes are stored");
            sleep(elapsed / 100).await;
        }
    }

    /// Advertisements of four full chunks, in two contexts by turns.
    fn publish_bulk(&self, ads: std::ops::Range<u64>, encode: Encode) {
        for ad in ads {
            let multihashes: Vec<_> = (ad * AD..(ad + 1) * AD).map(multihash).collect();
            let store = |next, chunk| Some(self.publisher.store(encode(chunk, next)));
            let entries = multihashes.chunks(CHUNK as usize).fold(None, store);
            let draft = self.publisher.draft(if ad % 2 == 0 { "even" } else { "odd" });
            self.publisher.publish(&Advertisement { entries, ..draft }, &[]);
        }
    }

    async fn ingest(&self, count: u64, what: &str) -> Result<()> {
        let cpu = self.indexer.process.cpu_time()?;
        let elapsed = self.sync().await?;
        self.settle().await?;
        let cpu = (self.indexer.process.cpu_time()? - cpu).div_f64(count as f64);
        let rate = count as f64 / elapsed.as_secs_f64();
        row(
            "ingest",
            format!("{count} {what} in {elapsed:.1?}, {rate:.0}/s, {cpu:.1?} of CPU each"),
        );
        Ok(())
    }

    /// The time from an announce until the head is indexed.
    async fn sync(&self) -> Result<Duration> {
        let head = self.publisher.head().context("nothing is published")?;
        let (url, started) =
            (format!("{}/sync/status/ad/{head}", self.indexer.find.url()), Instant::now());
        self.publisher.announce(&self.indexer.ingest.url()).await?;
        while !get_json::<AdStatus>(&url).await?.indexed {
            sleep((started.elapsed() / 100).min(Duration::from_millis(100))).await;
        }
        Ok(started.elapsed())
    }

    /// Has `clients` look up the first `multihashes` for as long as `work` takes.
    async fn look_up_during<T>(
        &self,
        multihashes: u64,
        clients: u64,
        work: impl Future<Output = Result<T>>,
    ) -> Result<(T, Vec<Duration>)> {
        let (url, done) = (self.indexer.find.url(), Cell::new(false));
        let client = async |_| {
            let mut delays = Vec::new();
            while !done.get() {
                let (key, started) =
                    (multihash(rand::random_range(0..multihashes)), Instant::now());
                ensure!(lookup(&url, &key).await?.len() == 1);
                delays.push(started.elapsed());
                sleep(Duration::from_millis(1)).await;
            }
            Ok(delays)
        };
        let work = async { work.await.inspect(|_| done.set(true)) };
        let (result, delays) = tokio::try_join!(work, try_join_all((0..clients).map(client)))?;
        Ok((result, delays.concat()))
    }

    /// Waits for background work to end.
    async fn settle(&self) -> Result<()> {
        loop {
            let before = self.indexer.process.cpu_time()?;
            sleep(Duration::from_secs(1)).await;
            if self.indexer.process.cpu_time()? - before < Duration::from_millis(30) {
                return Ok(());
            }
        }
    }

    async fn used_bytes(&self) -> Result<u64> {
        Ok(self.indexer.status().await?.usher.context("not an usher indexer")?.used_bytes)
    }

    fn report_peak(&self) -> Result<()> {
        row("peak memory", format!("{} MiB", self.figure("status", "VmHWM")? / 1024));
        Ok(())
    }

    fn figure(&self, file: &str, name: &str) -> Result<u64> {
        self.indexer.process.figure(file, name)
    }
}

fn multihash(number: u64) -> [u8; 34] {
    sha256_multihash(&number.to_le_bytes())
}

fn evict(path: &Path) -> Result<()> {
    for entry in fs::read_dir(path)? {
        let path = entry?.path();
        if path.is_dir() {
            evict(&path)?;
        } else if let Ok(file) = File::open(path) {
            fadvise(file, 0, None, Advice::DontNeed)?;
        }
    }
    Ok(())
}
