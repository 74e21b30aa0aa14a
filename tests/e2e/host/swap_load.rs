//! Swapping the placement policy again and again while new publishers pour in.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use usher_demo::{Stub, call, eventually};
use usher_ipni::PeerId;

use super::pool::{LEAST_ASSIGNED, PROBE, Pool, digest, probe, revised};

/// The load goes round this many publishers, after which only each swap brings a new one, so
/// that memory which grows is the swaps' doing.
const PUBLISHERS: u64 = 5000;

pub(crate) struct Report {
    pub(crate) announces: u64,
    /// For each swap.
    pub(crate) write_to_decision_ms: Vec<u64>,
    /// The host's, after each swap. Known only on Linux.
    pub(crate) resident_kib: Vec<u64>,
}

struct Version {
    digest: String,
    /// How the reasons that it gives begin.
    voice: &'static str,
    written_ms: u64,
}

/// Fails unless every publisher got one holder by one logged decision, which the version on
/// record really made.
pub(crate) async fn run(swaps: u32) -> Result<Report> {
    let mut pool = Pool::start(&["a", "b", "c"], probe(json!({}))).await?;
    pool.in_force(PROBE, &json!({})).await?;
    let first = Version { digest: digest(PROBE, &json!({})), voice: "picked", written_ms: 0 };
    let (mut versions, mut resident_kib) = (vec![first], Vec::new());
    let (announces, done) = (Cell::new(0), Cell::new(false));

    let load = async {
        while !done.get() {
            let mut announce = Stub::announcement(announces.get() % PUBLISHERS);
            announce.head = Stub::announcement(announces.get()).head;
            let url = pool.host.announce.url() + "/announce";
            ensure!(call("PUT", &url, announce.to_http()).await?.status() == 204);
            announces.set(announces.get() + 1);
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    };
    let swapping = async {
        for swap in 0..swaps {
            let (module, voice) = [(LEAST_ASSIGNED, "holds"), (PROBE, "picked")][swap as usize % 2];
            let module = revised(module, swap);
            let digest = digest(&module, &json!({}));
            let written_ms = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as u64;
            fs::write(pool.file("probe.wasm"), &module)?;
            pool.in_force(&module, &json!({})).await?;
            pool.place(PUBLISHERS + u64::from(swap)).await?;
            versions.push(Version { digest, voice, written_ms });
            resident_kib.extend(pool.host.process.figure("status", "VmRSS"));
        }
        done.set(true);
        Ok(())
    };
    tokio::try_join!(load, swapping)?;

    let announces = announces.get();
    let publishers: Vec<_> =
        (0..announces.min(PUBLISHERS)).chain(PUBLISHERS..PUBLISHERS + u64::from(swaps)).collect();
    for &publisher in &publishers {
        eventually("a placement", async || pool.holder(publisher)).await?;
    }
    ensure!(pool.host.process.terminate().await?.success());
    for sent in announces.saturating_sub(PUBLISHERS)..announces {
        let (id, head) = (PeerId::from_seed(sent % PUBLISHERS), Stub::announcement(sent).head);
        let has_head = |stub: &Stub| stub.state().heard.get(&id).is_some_and(|it| it.head == head);
        ensure!(pool.stubs.iter().any(|(_, stub)| has_head(stub)), "announce {sent} was lost");
    }
    let write_to_decision_ms = check_log(&pool, &versions, publishers.len())?;
    Ok(Report { announces, write_to_decision_ms, resident_kib })
}

/// Returns how long after it was written each new version first decided.
fn check_log(pool: &Pool, versions: &[Version], publishers: usize) -> Result<Vec<u64>> {
    let files = fs::read_dir(pool.file("config.state/decisions/placement"))?;
    let mut files = files.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.sort();
    let (mut decided, mut current, mut delays) = (HashSet::new(), 0, Vec::new());
    for file in files {
        for line in String::from_utf8(zstd::decode_all(fs::File::open(file)?)?)?.lines() {
            let record: Value = serde_json::from_str(line)?;
            if record["digest"] != versions[current].digest {
                current += 1;
                let at_ms = record["request"]["now_ms"].as_u64().context("no time")?;
                delays.push(at_ms.saturating_sub(versions[current].written_ms));
            }
            let reason = record["answer"]["Ok"]["ranked"][0]["reason"].as_str().unwrap_or_default();
            ensure!(record["digest"] == versions[current].digest, "out of order: {line}");
            ensure!(reason.starts_with(versions[current].voice), "wrong version: {line}");
            let publisher = record["request"]["publisher"]["id"].to_string();
            ensure!(record["chosen"].is_null() || decided.insert(publisher), "twice: {line}");
        }
    }
    ensure!(decided.len() == publishers, "{} of {publishers} are logged", decided.len());
    Ok(delays)
}
