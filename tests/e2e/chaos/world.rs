//! The pool, its publishers, and what they have published.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use serde_json::json;
use tokio::time::timeout;
use usher_daemon::api::Status;
use usher_demo::{
    Content, Failure, Flakiness, Gateway, Host, Indexer, Lab, Publisher, Tally, eventually,
    get_json, lookup,
};

use crate::USHER;

const REPLICATION: usize = 2;
const PUBLISHERS: usize = 12;
const FIRST_PUBLISHERS: usize = 4;
/// A stalled host or gateway holds up the run for no longer than this.
const IMPATIENCE: Duration = Duration::from_millis(200);
const FAILING_SHARE: f64 = 0.05;
/// As long as some real publishers take to build a block of entries.
const DELAY: Duration = Duration::from_secs(13);
const BURST: Duration = Duration::from_secs(3);

pub(super) struct World {
    pub(super) host: Host,
    pub(super) gateway: Gateway,
    /// The first is never killed in the second half, and the last two fill up.
    pub(super) indexers: Vec<Indexer>,
    /// Every publisher is subject to it, to the very end.
    pub(super) flakiness: Flakiness,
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
    pub(super) async fn start(seed: u64, steps: u32) -> Result<Self> {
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
        let flakiness = Flakiness::new(seed, FAILING_SHARE, &Failure::all(DELAY, BURST));
        let mut chains = Vec::new();
        for number in 0..PUBLISHERS {
            let publisher = Publisher::start_flaky(&number.to_string(), &flakiness).await?;
            chains.push(Chain { publisher, live: vec![], removed: vec![], unannounced: false });
        }
        Ok(Self { host, gateway, indexers, flakiness, chains, steps, _lab: lab })
    }

    /// On a slow machine the faults could otherwise keep the small indexers from ever getting one.
    pub(super) async fn place_first_publishers(&mut self) -> Result<()> {
        for chain in &mut self.chains[..FIRST_PUBLISHERS] {
            chain.live.push(chain.publisher.add("first", 20));
            chain.unannounced = true;
        }
        self.announce_the_rest().await?;
        eventually("the first placements", async || self.check_holders().await).await
    }

    /// One publisher adds or removes a context, and a client looks something up.
    pub(super) async fn publish(&mut self, random: &mut ChaCha8Rng, step: u32) {
        // Publishers keep arriving through the first three quarters.
        let arrived = FIRST_PUBLISHERS + PUBLISHERS * step as usize / self.steps as usize;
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

    /// A frozen holder goes on listing what it passed to its successor, so the host speaks for those.
    pub(super) async fn check_no_gaps(&self) -> Result<()> {
        for indexer in &self.indexers {
            let gaps = indexer.gaps().await?;
            ensure!(gaps.iter().all(|gap| gap.frozen), "{} has {gaps:?}", indexer.name);
        }
        let status: Status = get_json(&(self.host.admin.url() + "/api/v1/status")).await?;
        ensure!(status.totals.with_gaps == 0, "the host reports {:?}", status.attention);
        Ok(())
    }

    /// It fails if nothing froze, since the run would then have tried no handoff.
    pub(super) async fn summary(&self) -> Result<String> {
        let statuses = try_join_all(self.indexers.iter().map(Indexer::status)).await?;
        let frozen = statuses.iter().filter(|status| status.frozen).count();
        ensure!(frozen > 0, "no indexer filled up: {statuses:?}");
        let count = |contents: fn(&Chain) -> &Vec<Content>| -> usize {
            self.chains.iter().flat_map(contents).map(|content| content.multihashes.len()).sum()
        };
        let (live, removed) = (count(|chain| &chain.live), count(|chain| &chain.removed));
        let Tally { requests, failures } = self.flakiness.tally();
        Ok(format!(
            "{failures} of {requests} requests to publishers failed; {frozen} indexers frozen; \
             {live} multihashes found and {removed} gone"
        ))
    }
}
