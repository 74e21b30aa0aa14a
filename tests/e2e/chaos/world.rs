//! The pool, its publishers, and what they have published.

use std::time::Duration;

use anyhow::{Result, ensure};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use serde_json::json;
use tokio::time::timeout;
use usher_demo::{Content, Gateway, Host, Indexer, Lab, Publisher, eventually, lookup};

use crate::USHER;

const REPLICATION: usize = 2;
const PUBLISHERS: usize = 12;
/// A stalled host or gateway holds up the run for no longer than this.
const IMPATIENCE: Duration = Duration::from_millis(200);

pub(super) struct World {
    pub(super) host: Host,
    pub(super) gateway: Gateway,
    /// The first is never killed in the second half, and the last two fill up.
    pub(super) indexers: Vec<Indexer>,
    chains: Vec<Chain>,
    steps: u32,
    _lab: Lab,
}

struct Chain {
    publisher: Publisher,
    live: Vec<Content>,
    removed: Vec<Content>,
    /// Whether the host has yet to accept its head.
    unannounced: bool,
}

impl World {
    pub(super) async fn start(steps: u32) -> Result<Self> {
        let lab = Lab::new(USHER)?;
        if let Some(disk) = std::env::var_os("USHER_CHAOS_DISK") {
            std::os::unix::fs::symlink(disk, lab.path().join("b"))?;
        }
        // The host freezes one small indexer part of the way in, and the other freezes itself sooner.
        let small = (u64::from(steps) * 500).max(1 << 20);
        let full_at = 100.0 * f64::from(steps) * 150.0 / small as f64;
        let large = (1 << 30, 95.0);
        let sizes = [large, large, large, (small, 95.0), (small, full_at / 2.0)];
        // Caches that were still filling in the second half would look like a leak, or hide one.
        let cache = std::env::var("USHER_CHAOS_CACHE").unwrap_or("1MiB".into());
        let mut indexers = Vec::new();
        for (name, (capacity, limit)) in ["a", "b", "c", "d", "e"].into_iter().zip(sizes) {
            let flags =
                format!("--capacity={capacity} --freeze-at-percent={limit} --cache={cache}");
            let flags: Vec<_> = flags.split(' ').chain(["--use-assigner"]).collect();
            indexers.push(lab.indexer(name, &flags).await?);
        }
        let host = lab
            .host("host", &indexers.iter().collect::<Vec<_>>(), |config| {
                config["Assignment"]["Replication"] = REPLICATION.into();
                config["Assignment"]["PollInterval"] = "500ms".into();
                config["Policies"]["Freeze"] = json!({
                    "Module": "builtin:watermark",
                    "Settings": { "cordon_at_percent": full_at, "freeze_at_percent": full_at },
                });
            })
            .await?;
        let gateway = lab.gateway(&[&format!("--config={}", host.config_path.display())]).await?;
        let mut chains = Vec::new();
        for number in 0..PUBLISHERS {
            let publisher = Publisher::start(&number.to_string()).await?;
            chains.push(Chain { publisher, live: vec![], removed: vec![], unannounced: false });
        }
        Ok(Self { host, gateway, indexers, chains, steps, _lab: lab })
    }

    /// One publisher adds or removes a context, and a client looks something up.
    pub(super) async fn publish(&mut self, random: &mut ChaCha8Rng, step: u32) {
        // Publishers keep arriving through the first three quarters.
        let arrived = 4 + PUBLISHERS * step as usize / self.steps as usize;
        let chain = &mut self.chains[random.random_range(0..arrived.min(PUBLISHERS))];
        if chain.live.len() > 1 && random.random_ratio(1, 3) {
            let content = chain.live.swap_remove(random.random_range(0..chain.live.len()));
            chain.publisher.remove(&content.context);
            chain.removed.push(content);
        } else {
            chain.live.push(chain.publisher.add(&step.to_string(), random.random_range(1..40)));
        }
        chain.unannounced = true;
        let multihash = chain.live[0].multihashes[0];
        _ = timeout(IMPATIENCE, self.announce_the_rest()).await;
        _ = timeout(IMPATIENCE, lookup(&self.gateway.find.url(), &multihash)).await;
    }

    pub(super) async fn announce_the_rest(&mut self) -> Result<()> {
        for chain in self.chains.iter_mut().filter(|chain| chain.unannounced) {
            chain.publisher.announce(&self.host.announce.url()).await?;
            chain.unannounced = false;
        }
        Ok(())
    }

    /// A 204 is good only while the host runs, so after a kill each publisher announces once more.
    pub(super) fn forget_announces(&mut self) {
        for chain in &mut self.chains {
            chain.unannounced = chain.publisher.head().is_some();
        }
    }

    pub(super) async fn check_holders(&self) -> Result<()> {
        let mut active = Vec::new();
        for indexer in &self.indexers {
            if !indexer.status().await?.frozen {
                let assigned = indexer.assigned().await?.into_iter().filter(|entry| !entry.frozen);
                active.extend(assigned.map(|entry| (entry.publisher, &indexer.name)));
            }
        }
        for Chain { publisher, .. } in self.chains.iter().filter(|chain| !chain.live.is_empty()) {
            let holders: Vec<_> = active.iter().filter(|(id, _)| *id == publisher.id()).collect();
            ensure!(holders.len() == REPLICATION, "{} is active on {holders:?}", publisher.name());
        }
        Ok(())
    }

    pub(super) async fn check_lookups(&self) -> Result<()> {
        let url = self.gateway.find.url();
        for chain in &self.chains {
            let live = chain.live.iter().map(|content| (content, 1));
            for (content, expected) in live.chain(chain.removed.iter().map(|content| (content, 0)))
            {
                let what = format!("context {} of {}", content.context, chain.publisher.name());
                eventually(&what, async || {
                    for multihash in &content.multihashes {
                        let found = lookup(&url, multihash).await?.len();
                        ensure!(found == expected, "{found} results, not {expected}");
                    }
                    Ok(())
                })
                .await?;
            }
        }
        Ok(())
    }

    /// It fails if nothing froze, since the run would then have tried no handoff.
    pub(super) async fn summary(&self) -> Result<String> {
        let mut frozen = 0;
        for indexer in &self.indexers {
            frozen += u32::from(indexer.status().await?.frozen);
        }
        ensure!(frozen > 0, "no indexer filled up");
        let count = |contents: fn(&Chain) -> &Vec<Content>| -> usize {
            self.chains.iter().flat_map(contents).map(|content| content.multihashes.len()).sum()
        };
        let (live, removed) = (count(|chain| &chain.live), count(|chain| &chain.removed));
        Ok(format!("{frozen} indexers frozen; {live} multihashes found and {removed} gone"))
    }
}
