//! What a policy costs: `cargo bench -p usher-sandbox [-- MODULE...]`.
//!
//! A module is `builtin:NAME` or a path from the repository root; the default is every built-in.

use std::{
    hint::black_box,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_json::Value;
use usher_decision::{Candidate, FreezeRequest, Indexer, PlacementRequest, Profile, Publisher};
use usher_sandbox::{Interface, Policy, Sandbox, builtin_names, read_module};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PEER_ID: &str = "12D3KooWBckWLKiYoUX4k3HTrbrSe4DD5SPNTKgP6vKTva1NaRkJ";

fn main() -> Result<()> {
    let mut specs: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let swaps = specs.is_empty();
    if specs.is_empty() {
        specs.extend(builtin_names().map(|name| format!("builtin:{name}")));
    }
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let before = resident();
    let sandbox = Sandbox::new(None)?;
    println!("resident: {before} at start, {} with a sandbox", resident());

    for spec in &specs {
        let module = read_module(spec, &root)?;
        let policy = sandbox.load(&module, &Value::Null)?;
        println!("{spec}: {} kB; resident once loaded: {}", module.len() / 1000, resident());
        let load = median(|| drop(sandbox.load(&module, &Value::Null)));
        let cache = tempfile::tempdir()?;
        let cached = Sandbox::new(Some(cache.path()))?;
        cached.compile(&module)?;
        let reload = median(|| drop(cached.load(&module, &Value::Null)));
        println!("  load: {load:.1?}, or {reload:.1?} from the cache");
        for count in [16, 1_000] {
            report_decisions(&policy, count)?;
        }
    }
    if swaps { report_swaps(&sandbox) } else { Ok(()) }
}

fn report_decisions(policy: &Policy, count: u32) -> Result<()> {
    let indexers: Vec<_> = (0..count).map(indexer).collect();
    if policy.exports(Interface::Placement) {
        let candidate = |indexer| Candidate { indexer, has_data: false };
        let addresses = vec!["/dns4/publisher.example/tcp/443/https".to_owned()];
        let request = PlacementRequest {
            publisher: Publisher { id: PEER_ID.to_owned(), addresses, ..Publisher::default() },
            candidates: indexers.iter().cloned().map(candidate).collect(),
            ..PlacementRequest::default()
        };
        let call = policy.place(&request);
        call.answer?;
        let time = median(|| drop(black_box(policy.place(&request))));
        println!("  placement among {count}: {time:.1?}, {} fuel", call.fuel);
    }
    if policy.exports(Interface::Freeze) {
        let request = FreezeRequest { indexers, ..FreezeRequest::default() };
        let call = policy.freeze(&request);
        call.answer?;
        let time = median(|| drop(black_box(policy.freeze(&request))));
        println!("  freeze among {count}: {time:.1?}, {} fuel", call.fuel);
    }
    Ok(())
}

fn report_swaps(sandbox: &Sandbox) -> Result<()> {
    let module = read_module("builtin:least-assigned", Path::new(""))?;
    for swap in 1..=1_000 {
        sandbox.load(&module, &Value::Null)?.place(&PlacementRequest::default()).answer?;
        if [10, 100, 1_000].contains(&swap) {
            println!("resident after compiling and dropping {swap} policies: {}", resident());
        }
    }
    Ok(())
}

fn indexer(number: u32) -> Indexer {
    let labels = [("zone".to_owned(), format!("zone-{}", number % 3))].into();
    let profile = Profile { id: PEER_ID.to_owned(), name: format!("indexer-{number}"), labels };
    let scattered = number * 7919 % 97;
    Indexer {
        profile: Arc::new(profile),
        assignments: scattered,
        usage_percent: Some(f64::from(scattered) + 0.37),
        freeze_at_percent: Some(98.0),
        used_bytes: Some(u64::from(scattered) << 37),
        capacity_bytes: Some(100 << 37),
        growth_percent_per_day: Some(0.3),
        ingest_rate: Some(f64::from(scattered) * 11.3),
        multihashes: Some(u64::from(scattered) << 32),
        reading_age_ms: Some(1_200),
        ..Indexer::default()
    }
}

/// Runs `work` for a second, and at least once.
fn median(mut work: impl FnMut()) -> Duration {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || start.elapsed() < Duration::from_secs(1) {
        let start = Instant::now();
        work();
        times.push(start.elapsed());
    }
    times.sort();
    times[times.len() / 2]
}

/// This process's resident memory, where the system is Linux.
fn resident() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    line.unwrap_or("unknown").trim().to_owned()
}
