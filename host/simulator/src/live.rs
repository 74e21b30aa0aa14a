//! Starting a scenario from a running pool.

use std::{collections::HashMap, num::NonZeroUsize};

use anyhow::{Context, Result};
use usher_decision::{Indexer, IndexerState};
use usher_ipni::PeerId;

use crate::{
    DAY, SECOND, Scenario,
    scenario::{
        file::{File, Indexers, Publishers},
        values::{Sizes, Software, Span, UpTo},
    },
    seconds,
};

/// For a pool in which no capacity is known. Growth is known in percent, so any size would do.
const NOMINAL_CAPACITY: u64 = 1 << 40;
const LONGEST_BACKLOG: u64 = 36_500 * DAY;

/// What a host knows of its pool.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// The active holders that each publisher should have.
    pub replication: usize,
    /// The pool.
    pub indexers: Vec<LiveIndexer>,
    /// Every publisher.
    pub publishers: Vec<LivePublisher>,
}

/// One indexer of a running pool.
#[derive(Clone, Debug)]
pub struct LiveIndexer {
    /// What policies see of it.
    pub facts: Indexer,
    /// Whether it is `usher indexer`.
    pub is_usher: bool,
}

/// One publisher of a running pool.
#[derive(Clone, Debug)]
pub struct LivePublisher {
    /// Who it is.
    pub id: PeerId,
    /// Multihashes a second, if that has been measured.
    pub ingest_rate: Option<f64>,
    /// What one replica has stored so far.
    pub multihashes: Option<u64>,
    /// The names of its active holders.
    pub holders: Vec<String>,
}

impl Scenario {
    /// A running pool, carrying on at its present rates, with whatever `additions` has besides.
    pub fn from_live(snapshot: &Snapshot, additions: Option<Self>) -> Result<Self> {
        let (name, mut file) = match additions {
            Some(Self { name, file }) => (format!("the live pool and {name}"), file),
            None => ("the live pool".into(), File::default()),
        };
        let known: Vec<u64> =
            snapshot.indexers.iter().filter_map(|it| it.facts.capacity_bytes).collect();
        let mean = known.iter().map(|size| size / known.len() as u64).reduce(u64::saturating_add);
        let indexers =
            snapshot.indexers.iter().map(|it| it.group(mean.unwrap_or(NOMINAL_CAPACITY)));
        let indexers: Vec<Indexers> = indexers.collect::<Result<_>>()?;
        let guesses: HashMap<&str, f64> = (snapshot.indexers.iter().zip(&indexers))
            .filter_map(|(live, group)| Some((&*live.facts.profile.name, live.guess_rate(group)?)))
            .collect();

        file.replication = file.replication.or(NonZeroUsize::new(snapshot.replication));
        file.indexers.splice(..0, indexers);
        file.publishers.splice(..0, snapshot.publishers.iter().map(|it| it.group(&guesses)));
        Ok(Self { name, file })
    }
}

impl LiveIndexer {
    fn group(&self, usual_capacity: u64) -> Result<Indexers> {
        let (facts, name) = (&self.facts, &self.facts.profile.name);
        let usage = facts.usage_percent.with_context(|| {
            format!("the host does not know how full {name} is; try again once `usher status` does")
        })?;
        Ok(Indexers {
            count: 1,
            name: Some(name.clone()),
            capacity: Sizes(vec![facts.capacity_bytes.unwrap_or(usual_capacity).max(1)]),
            used_percent: UpTo(usage.min(100.0)),
            labels: facts.profile.labels.clone(),
            software: if self.is_usher { Software::Usher } else { Software::Go },
            capacity_in_config: facts.capacity_bytes.is_some(),
            freeze_at_percent: facts.freeze_at_percent.or(self.is_usher.then_some(100.0)).map(UpTo),
            frozen: facts.state == IndexerState::Frozen,
            joins: Span(0),
        })
    }

    /// The growth that its measured publishers do not explain, shared evenly among the rest.
    fn guess_rate(&self, group: &Indexers) -> Option<f64> {
        let bytes_per_day = self.facts.growth_percent_per_day? / 100.0 * group.capacity.0[0] as f64;
        let rate = bytes_per_day / seconds(DAY) / group.software.bytes_per_multihash();
        let unexplained = (rate - self.facts.ingest_rate.unwrap_or(0.0)).max(0.0);
        Some(unexplained / f64::from(self.facts.unmeasured_assignments.max(1)))
    }
}

impl LivePublisher {
    fn group(&self, guesses: &HashMap<&str, f64>) -> Publishers {
        let guess = || self.holders.iter().find_map(|name| guesses.get(&**name).copied());
        let rate = self.ingest_rate.or_else(guess).unwrap_or(0.0);
        let backlog = self.multihashes.unwrap_or(0) as f64 / rate * SECOND as f64;
        Publishers {
            id: Some(self.id),
            rate: UpTo(rate),
            backlog: Span((backlog as u64).min(LONGEST_BACKLOG)),
            on: self.holders.clone(),
            ..Publishers::default()
        }
    }
}
