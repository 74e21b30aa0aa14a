//! What `usher demo` plays: a pool takes in publishers, outgrows an indexer, and carries on.
//!
//! A [`Demo`] only does what publishers and operators could. What it reports comes from the
//! running processes, as [`Scene`]s for the caller to show.

mod audit;
mod cast;
mod events;
mod flaky;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};
use usher_ipni::{PeerId, base58};

pub use self::{audit::Audit, flaky::FAILING_PERCENT};
use self::{cast::Actor, events::Events};
use crate::{Gateway, Host, Indexer, Lab, Publisher, Tally, eventually};

/// The indexers and their capacities. The first is outgrown in about ten seconds.
pub const INDEXERS: [(&str, &str); 3] =
    [("small", "256KiB"), ("medium", "64MiB"), ("large", "1GiB")];
/// The usage at which the freeze policy stops giving an indexer new publishers.
pub const CORDON_AT_PERCENT: f64 = 60.0;
/// The usage at which it freezes one.
pub const FREEZE_AT_PERCENT: f64 = 75.0;

/// The publishers, and how many multihashes each puts in an advertisement. They are placed in
/// turn, so the largest goes to the first indexer.
const PUBLISHERS: [(&str, usize); 6] =
    [("archive", 600), ("photos", 150), ("papers", 60), ("music", 20), ("blog", 5), ("notes", 1)];

const HOST: &str = "host";
const POLICY_FILE: &str = "placement.wasm";

const BRISK_PACE: Duration = Duration::from_millis(500);
const IDLE_PACE: Duration = Duration::from_secs(2);
const LONGEST_FILL: Duration = Duration::from_secs(120);
/// Publishers keep their chains in memory, so they fall silent after about half an hour.
const IDLE_ROUNDS: usize = 1000;

/// Something to show.
#[derive(Clone, Debug, PartialEq)]
pub enum Scene {
    /// The story moves on.
    Chapter(Chapter),
    /// A publisher was given an indexer.
    Placed {
        /// The publisher's name.
        publisher: String,
        /// The frozen indexer that held it, if this is a handoff.
        from: Option<String>,
        /// Its new indexer.
        to: String,
        /// Why, in the policy's words.
        reason: String,
    },
    /// The first indexer is now this full, in percent.
    Filling(f64),
    /// The host said this of an indexer, a policy or its config.
    News(String),
    /// The host reported this problem.
    Problem(String),
    /// Content was looked up through the gateway.
    LookedUp {
        /// Which content.
        sample: Sample,
        /// The indexers that have it.
        holders: Vec<String>,
    },
    /// The flaky publisher's newest content is found, and the host reports an older gap.
    SetAside {
        /// How much is missing, in the host's words.
        missing: String,
        /// Why, in the indexer's.
        reason: Option<String>,
    },
    /// All of its content is found, and the host reports no gap.
    FullyIndexed {
        /// How many advertisements that is.
        ads: usize,
        /// How many of its requests failed at random.
        tally: Tally,
    },
}

/// The parts of the story, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chapter {
    /// Publishers announce for the first time.
    Placement,
    /// The first indexer fills up and freezes, and its publishers are handed off.
    Freeze,
    /// Lookups succeed on both sides of the freeze point.
    Lookups,
    /// A publisher fails requests at random, and withholds one advertisement for a while.
    Flaky,
    /// The placement policy is replaced.
    Swap,
}

/// Content of the largest publisher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sample {
    /// Advertised before its indexer froze.
    BeforeFreeze,
    /// Advertised after that.
    AfterFreeze,
    /// Advertised before the freeze, and removed after it.
    Removed,
}

/// A pool with its publishers. Dropping it stops every process and deletes every file.
pub struct Demo {
    /// The gateway.
    pub gateway: Gateway,
    /// The host.
    pub host: Host,
    /// The file that the host takes its placement policy from.
    pub policy_path: PathBuf,
    /// Another policy, to copy over that one.
    pub other_policy_path: PathBuf,
    indexers: Vec<Indexer>,
    actors: Vec<Actor>,
    events: Events,
    show: Box<dyn FnMut(Scene)>,
    /// Last, so that the folder outlives the processes that write to it.
    lab: Lab,
}

/// A placement policy's module.
#[derive(Clone, Copy, Debug)]
pub struct PolicyFile<'a> {
    /// Its file name, less `.wasm`.
    pub name: &'a str,
    /// The component.
    pub module: &'a [u8],
}

impl Demo {
    /// Starts a pool of the binary `usher`, placing by the first policy with the second at hand.
    pub async fn start(
        usher: &Path,
        policies: [PolicyFile<'_>; 2],
        show: impl FnMut(Scene) + 'static,
    ) -> anyhow::Result<Self> {
        let lab = Lab::new(usher)?;
        let beside_config = lab.path().join(HOST);
        fs::create_dir(&beside_config)?;
        let policy_path = beside_config.join(POLICY_FILE);
        let path_of = |policy: PolicyFile<'_>| beside_config.join(format!("{}.wasm", policy.name));
        let other_policy_path = path_of(policies[1]);
        policies.iter().try_for_each(|policy| fs::write(path_of(*policy), policy.module))?;
        fs::write(&policy_path, policies[0].module)?;

        let indexers = try_join_all(INDEXERS.map(async |(name, capacity)| {
            lab.indexer(name, &["--use-assigner", "--capacity", capacity]).await
        }));
        let indexers = indexers.await?;
        let marks = json!({ "cordon_at_percent": CORDON_AT_PERCENT, "freeze_at_percent": FREEZE_AT_PERCENT });
        let pool: Vec<_> = indexers.iter().collect();
        let host = lab.host(HOST, &pool, |config| {
            config["Policies"] = json!({
                "Placement": { "Module": POLICY_FILE },
                "Freeze": { "Module": "builtin:watermark", "Settings": marks },
            });
        });
        let host = host.await?;
        let gateway = lab.gateway(&["--config", &host.config_path.to_string_lossy()]).await?;
        let events = Events::once_ready(&host).await?;
        let (actors, show) = (Vec::new(), Box::new(show));
        Ok(Self {
            gateway,
            host,
            policy_path,
            other_policy_path,
            indexers,
            actors,
            events,
            show,
            lab,
        })
    }

    /// The folder with the config, data and logs.
    pub fn folder(&self) -> &Path {
        self.lab.path()
    }

    /// Plays the story up to the swap.
    pub async fn play(&mut self) -> anyhow::Result<()> {
        (self.show)(Scene::Chapter(Chapter::Placement));
        for (name, size) in PUBLISHERS {
            let id = self.introduce(name, size).await?;
            self.wait_until_placed(id).await?;
        }
        (self.show)(Scene::Chapter(Chapter::Freeze));
        self.outgrow_first_indexer().await?;
        (self.show)(Scene::Chapter(Chapter::Lookups));
        self.look_across_the_freeze().await?;
        (self.show)(Scene::Chapter(Chapter::Flaky));
        self.index_a_flaky_publisher().await
    }

    /// Replaces the policy file, and has a new publisher placed by the new policy.
    pub async fn swap_policy(&mut self) -> anyhow::Result<()> {
        (self.show)(Scene::Chapter(Chapter::Swap));
        fs::copy(&self.other_policy_path, &self.policy_path)?;
        eventually("the swap", async || {
            ensure!(self.events.policy_has_changed().await?, "the old policy is still in force");
            Ok(())
        })
        .await?;
        let newcomer = self.introduce_newcomer().await?;
        self.wait_until_placed(newcomer).await?;
        self.events.ensure_placed_by_present_policy(newcomer).await
    }

    /// Keeps the pool busy, and answers each change of policy with a new publisher for it to place.
    /// It returns only if something breaks.
    pub async fn idle(&mut self) -> anyhow::Result<()> {
        let (mut next_round, mut rounds) = (Instant::now(), 0);
        loop {
            sleep(Duration::from_millis(200)).await;
            self.ensure_running()?;
            if self.events.policy_has_changed().await? {
                self.introduce_newcomer().await?;
            }
            if Instant::now() >= next_round && rounds < IDLE_ROUNDS {
                (next_round, rounds) = (Instant::now() + IDLE_PACE, rounds + 1);
                // A frozen indexer notes each advertisement that it passes, and this one is tiny.
                let stayed = |actor: &&mut Actor| !self.events.has_handed_off(actor.publisher.id());
                let actors = self.actors.iter_mut().filter(stayed);
                try_join_all(actors.map(|actor| actor.publish(&self.host))).await?;
            }
            self.relay_events().await?;
        }
    }

    /// Looks up every multihash that was ever published, and fails at the first wrong answer.
    pub async fn audit(&self) -> anyhow::Result<Audit> {
        Audit::of(&self.actors, &self.gateway.find.url()).await
    }

    /// A URL at which the gateway finds something.
    pub fn sample_url(&self) -> Option<String> {
        let multihash = self.actors.first()?.live.first()?.multihashes.first()?;
        Some(format!("{}/multihash/{}", self.gateway.find.url(), base58::encode(multihash)))
    }

    async fn introduce(&mut self, name: &str, size: usize) -> anyhow::Result<PeerId> {
        let mut actor = Actor::new(Publisher::start(name).await?, size);
        actor.publish(&self.host).await?;
        let id = actor.publisher.id();
        self.actors.push(actor);
        Ok(id)
    }

    async fn introduce_newcomer(&mut self) -> anyhow::Result<PeerId> {
        // The flaky publisher is no newcomer, so the first is number 1.
        let number = self.actors.len() - PUBLISHERS.len();
        self.introduce(&format!("newcomer-{number}"), 10).await
    }

    async fn wait_until_placed(&mut self, id: PeerId) -> anyhow::Result<()> {
        eventually(&format!("{id} to be placed"), async || {
            self.relay_events().await?;
            ensure!(self.events.has_placed(id), "it has no indexer");
            Ok(())
        })
        .await
    }

    async fn outgrow_first_indexer(&mut self) -> anyhow::Result<()> {
        let (started, mut shown) = (Instant::now(), 0.0);
        loop {
            self.ensure_running()?;
            let status = self.indexers[0].status().await?;
            if status.usage >= shown + 15.0 && !status.frozen {
                shown = status.usage;
                (self.show)(Scene::Filling(status.usage));
            }
            self.relay_events().await?;
            if status.frozen {
                break;
            }
            ensure!(started.elapsed() < LONGEST_FILL, "no indexer froze");
            self.publish_round().await?;
            sleep(BRISK_PACE).await;
        }
        let stranded = self.indexers[0].assigned().await?;
        eventually("the handoffs", async || {
            self.relay_events().await?;
            let is_done = stranded.iter().all(|held| self.events.has_handed_off(held.publisher));
            ensure!(is_done, "a publisher has no successor");
            Ok(())
        })
        .await
    }

    async fn look_across_the_freeze(&mut self) -> anyhow::Result<()> {
        self.publish_round().await?;
        for actor in &mut self.actors {
            actor.remove_oldest(&self.host).await?;
        }
        let largest = self.actors.first().context("there are no publishers")?;
        for (sample, content, results) in [
            (Sample::BeforeFreeze, largest.live.first(), 1),
            (Sample::AfterFreeze, largest.live.last(), 1),
            (Sample::Removed, largest.removed.first(), 0),
        ] {
            let multihash = content.context("too little was published")?.multihashes[0];
            audit::wait_for(&self.gateway.find.url(), &multihash, results).await?;
            let mut holders = Vec::new();
            for indexer in &self.indexers {
                if !crate::lookup(&indexer.find.url(), &multihash).await?.is_empty() {
                    holders.push(indexer.name.clone());
                }
            }
            (self.show)(Scene::LookedUp { sample, holders });
        }
        Ok(())
    }

    async fn publish_round(&mut self) -> anyhow::Result<()> {
        try_join_all(self.actors.iter_mut().map(|actor| actor.publish(&self.host))).await.map(drop)
    }

    async fn relay_events(&mut self) -> anyhow::Result<()> {
        self.events.since_last_time(&self.actors).await?.into_iter().for_each(&mut self.show);
        Ok(())
    }

    fn ensure_running(&mut self) -> anyhow::Result<()> {
        // An indexer may stop: killing one is a fair thing to try on a demo.
        self.host.process.ensure_running()?;
        self.gateway.process.ensure_running()
    }
}
