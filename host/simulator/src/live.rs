//! Starting a scenario from a running pool.

use std::{
    collections::{BTreeMap, HashMap},
    num::NonZeroUsize,
};

use anyhow::{Context, Result};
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
#[derive(Clone, Debug, Default)]
pub struct LiveIndexer {
    /// What operators and policies call it.
    pub name: String,
    /// From the config.
    pub labels: BTreeMap<String, String>,
    /// Whether it is `usher indexer`.
    pub is_usher: bool,
    /// Whether it stores nothing new.
    pub frozen: bool,
    /// How full its disk is.
    pub usage_percent: Option<f64>,
    /// The usage at which it freezes itself.
    pub freeze_at_percent: Option<f64>,
    /// The bytes that 100% stands for.
    pub capacity_bytes: Option<u64>,
    /// How fast its usage has been rising.
    pub growth_percent_per_day: Option<f64>,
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
        let known: Vec<u64> = snapshot.indexers.iter().filter_map(|it| it.capacity_bytes).collect();
        let mean = known.iter().map(|size| size / known.len() as u64).reduce(u64::saturating_add);
        let indexers =
            snapshot.indexers.iter().map(|it| it.group(mean.unwrap_or(NOMINAL_CAPACITY)));
        let indexers: Vec<Indexers> = indexers.collect::<Result<_>>()?;
        let guesses = snapshot.guess_rates(&indexers);

        file.replication = file.replication.or(NonZeroUsize::new(snapshot.replication));
        file.indexers.splice(..0, indexers);
        file.publishers.splice(..0, snapshot.publishers.iter().map(|it| it.group(&guesses)));
        Ok(Self { name, file })
    }
}

impl Snapshot {
    /// For each indexer: the growth that its measured publishers do not explain, shared evenly
    /// among the rest.
    fn guess_rates(&self, groups: &[Indexers]) -> HashMap<&str, f64> {
        let mut loads: HashMap<&str, (f64, u32)> = HashMap::new();
        for publisher in &self.publishers {
            for holder in &publisher.holders {
                let (measured, unmeasured) = loads.entry(holder).or_default();
                *measured += publisher.ingest_rate.unwrap_or(0.0);
                *unmeasured += u32::from(publisher.ingest_rate.is_none());
            }
        }
        let guess = |(live, group): (&LiveIndexer, &Indexers)| {
            let (&name, &(measured, unmeasured)) = loads.get_key_value(&*live.name)?;
            let bytes_per_day = live.growth_percent_per_day? / 100.0 * group.capacity.0[0] as f64;
            let rate = bytes_per_day / seconds(DAY) / group.software.bytes_per_multihash();
            Some((name, (rate - measured).max(0.0) / f64::from(unmeasured.max(1))))
        };
        self.indexers.iter().zip(groups).filter_map(guess).collect()
    }
}

impl LiveIndexer {
    fn group(&self, usual_capacity: u64) -> Result<Indexers> {
        let name = &self.name;
        let usage = self.usage_percent.with_context(|| {
            format!("the host does not know how full {name} is; try again once `usher status` does")
        })?;
        Ok(Indexers {
            count: 1,
            name: Some(name.clone()),
            capacity: Sizes(vec![self.capacity_bytes.unwrap_or(usual_capacity).max(1)]),
            used_percent: UpTo(usage.min(100.0)),
            labels: self.labels.clone(),
            software: if self.is_usher { Software::Usher } else { Software::Go },
            capacity_in_config: self.capacity_bytes.is_some(),
            freeze_at_percent: self.freeze_at_percent.or(self.is_usher.then_some(100.0)).map(UpTo),
            frozen: self.frozen,
            joins: Span(0),
        })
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
