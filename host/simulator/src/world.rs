//! What a seed makes of a scenario. Nothing that a policy does changes it.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;
use usher_ipni::PeerId;

use crate::{
    Millis, Scenario,
    scenario::file::{Indexers, Publishers},
    traffic::Traffic,
};

/// Keeps the indexers' IDs apart from the publishers'.
const FIRST_INDEXER_ID: u64 = 1 << 40;

pub(crate) struct World<'a> {
    pub(crate) scenario: &'a Scenario,
    pub(crate) seed: u64,
    /// In the order in which they join.
    pub(crate) indexers: Vec<IndexerPlan<'a>>,
    pub(crate) publishers: Vec<PublisherPlan<'a>>,
    /// In order of time.
    pub(crate) incidents: Vec<Incident>,
}

pub(crate) struct IndexerPlan<'a> {
    pub(crate) id: PeerId,
    pub(crate) name: String,
    pub(crate) capacity: u64,
    pub(crate) group: &'a Indexers,
}

pub(crate) struct PublisherPlan<'a> {
    pub(crate) id: PeerId,
    /// The long-run mean, in multihashes a second.
    pub(crate) rate: f64,
    pub(crate) arrives: Millis,
    /// The indexers that hold it at the start.
    pub(crate) holders: Box<[usize]>,
    pub(crate) group: &'a Publishers,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Incident {
    pub(crate) at: Millis,
    pub(crate) change: Change,
    pub(crate) indexer: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Change {
    Joins,
    Stops,
    Returns,
}

/// Each has its own random numbers, so that editing one part of a scenario leaves the rest alone.
pub(crate) enum Stream {
    Indexers,
    Publishers,
    Outages,
    Traffic,
}

impl<'a> World<'a> {
    pub(crate) fn new(scenario: &'a Scenario, seed: u64) -> Result<Self> {
        let (indexers, publishers, incidents) = Default::default();
        let mut world = Self { scenario, seed, indexers, publishers, incidents };
        world.draw_indexers();
        let names = world.indexers.iter().map(|it| it.name.clone()).zip(0..).collect();
        world.draw_publishers(&names);
        world.draw_incidents(&names);
        if let Some(percent) = scenario.file.final_fill_percent {
            world.scale_rates(percent.0)?;
        }
        Ok(world)
    }

    pub(crate) fn random(&self, stream: Stream) -> ChaCha8Rng {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        random.set_stream(stream as u64);
        random
    }

    /// How many indexers are there from the start.
    pub(crate) fn founders(&self) -> usize {
        self.indexers.partition_point(|it| it.group.joins.0 == 0)
    }

    fn draw_indexers(&mut self) {
        let mut random = self.random(Stream::Indexers);
        for ((name, group), id) in self.scenario.indexers().zip(FIRST_INDEXER_ID..) {
            let capacity = group.capacity.0[random.random_range(0..group.capacity.0.len())];
            self.indexers.push(IndexerPlan { id: PeerId::from_seed(id), name, capacity, group });
        }
        self.indexers.sort_by_key(|it| it.group.joins);
    }

    fn draw_publishers(&mut self, names: &HashMap<String, usize>) {
        let mut random = self.random(Stream::Publishers);
        for group in &self.scenario.file.publishers {
            let homes: Vec<usize> = match group.placed && group.on.is_empty() {
                true => (0..self.founders()).collect(),
                false => group.on.iter().map(|name| names[name]).collect(),
            };
            let replicas = self.scenario.replication().min(homes.len());
            let mut turns = homes.into_iter().cycle();
            let until = group.arrive_until.unwrap_or(group.arrive_from);
            for _ in 0..group.count {
                let spread = group.sigma.0 * random.sample::<f64, _>(StandardNormal);
                self.publishers.push(PublisherPlan {
                    id: group.id.unwrap_or_else(|| PeerId::from_seed(self.publishers.len() as u64)),
                    rate: group.rate.0 * spread.exp(),
                    arrives: random.random_range(group.arrive_from.0..=until.0),
                    holders: turns.by_ref().take(replicas).collect(),
                    group,
                });
            }
        }
    }

    fn draw_incidents(&mut self, names: &HashMap<String, usize>) {
        let mut random = self.random(Stream::Outages);
        for indexer in self.founders()..self.indexers.len() {
            let at = self.indexers[indexer].group.joins.0;
            self.incidents.push(Incident { at, change: Change::Joins, indexer });
        }
        for group in &self.scenario.file.outages {
            for _ in 0..group.count {
                let anywhere = random.random_range(0..self.indexers.len());
                let anytime = random.random_range(0..self.scenario.duration());
                let indexer = group.indexer.as_ref().map_or(anywhere, |name| names[name]);
                let at = group.at.map_or(anytime, |at| at.0);
                let end = at + group.lasting.0;
                self.incidents.push(Incident { at, change: Change::Stops, indexer });
                self.incidents.push(Incident { at: end, change: Change::Returns, indexer });
            }
        }
        self.incidents.sort_unstable();
    }

    /// Scales all rates alike, so that storing all that is published would fill the pool this far.
    fn scale_rates(&mut self, percent: f64) -> Result<()> {
        let room = self.indexers.iter().map(|it| {
            let bytes = it.capacity as f64 * (percent - it.group.used_percent.0) / 100.0;
            bytes / it.group.software.bytes_per_multihash()
        });
        let room = room.sum::<f64>() / self.scenario.replication() as f64;
        let published: f64 = Traffic::new(self).map(|ad| ad.multihashes).sum();
        let name = &self.scenario.name;
        ensure!(room > 0.0, "{name}: the pool is past final_fill_percent at the start");
        ensure!(published > 0.0, "{name}: nothing is published to reach final_fill_percent with");
        self.publishers.iter_mut().for_each(|it| it.rate *= room / published);
        Ok(())
    }
}
