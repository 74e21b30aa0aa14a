//! What the processes that live through the second half hold on to.

use std::{collections::BTreeMap, fmt, fs, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::time::timeout;
use usher_demo::call;

use super::world::World;

/// Fewer samples would show a process warming up, not leaking.
const ENOUGH_SAMPLES: usize = 120;

/// Samples, by process and quantity.
#[derive(Default)]
pub(super) struct Footprints(BTreeMap<(&'static str, &'static str), Vec<u64>>);

impl Footprints {
    pub(super) async fn sample(&mut self, world: &World) -> Result<()> {
        let watched = [
            ("host", &world.host.process, world.host.admin.url()),
            ("indexer", &world.indexers[0].process, world.indexers[0].admin.url()),
            ("gateway", &world.gateway.process, world.gateway.metrics.url()),
        ];
        for (name, process, url) in watched {
            // It may still be down from a kill in the first half, or be stopped.
            let Some(id) = process.id() else { continue };
            let mut note =
                |quantity, value| self.0.entry((name, quantity)).or_default().push(value);
            note("resident KiB", process.figure("status", "RssAnon")?);
            note("threads", process.figure("status", "Threads")?);
            note("descriptors", fs::read_dir(format!("/proc/{id}/fd"))?.count() as u64);
            let url = url + "/metrics";
            if let Ok(Ok(page)) = timeout(Duration::from_millis(200), call("GET", &url, "")).await {
                let mut lines = str::from_utf8(page.body())?.lines();
                let tasks = lines.find_map(|line| line.strip_prefix("usher_tasks "));
                note("tasks", tasks.context("no count of tasks")?.parse()?);
            }
        }
        Ok(())
    }

    pub(super) fn check(&self) -> Result<()> {
        for ((name, quantity), samples) in self.0.iter().filter(|(_, s)| s.len() >= ENOUGH_SAMPLES)
        {
            let (early, late) = early_and_late(samples);
            ensure!(
                late <= early + early / 4 + 8,
                "{name}: {quantity} grew from {early} to {late}"
            );
        }
        Ok(())
    }
}

/// The medians of the second fifth and of the last.
fn early_and_late(samples: &[u64]) -> (u64, u64) {
    let median = |fifth: usize| {
        let mut part = samples[samples.len() * fifth / 5..samples.len() * (fifth + 1) / 5].to_vec();
        part.sort_unstable();
        part.get(part.len() / 2).copied().unwrap_or_default()
    };
    (median(1), median(4))
}

impl fmt::Display for Footprints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|((name, quantity), samples)| {
            let (early, late) = early_and_late(samples);
            let remark = if samples.len() < ENOUGH_SAMPLES { "  too brief to check" } else { "" };
            writeln!(f, "{name:<8} {quantity:<13} {early:>7} -> {late:>7}{remark}")
        })
    }
}
