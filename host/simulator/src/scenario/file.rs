//! A scenario as it is written. `docs/simulator.md` describes each key.

use std::{collections::BTreeMap, num::NonZeroUsize};

use serde::Deserialize;
use usher_ipni::PeerId;

use super::values::{Period, Sizes, Software, Span, UpTo};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct File {
    pub(crate) description: String,
    pub(crate) duration: Option<Period>,
    pub(crate) poll_interval: Option<Period>,
    pub(crate) replication: Option<NonZeroUsize>,
    pub(crate) final_fill_percent: Option<UpTo<1_000>>,
    pub(crate) indexers: Vec<Indexers>,
    pub(crate) publishers: Vec<Publishers>,
    pub(crate) outages: Vec<Outages>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Indexers {
    #[serde(default = "one")]
    pub(crate) count: usize,
    pub(crate) name: Option<String>,
    pub(crate) capacity: Sizes,
    #[serde(default)]
    pub(crate) used_percent: UpTo<100>,
    #[serde(default)]
    pub(crate) labels: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) software: Software,
    /// Whether the host's config states the capacity, which a Go indexer does not report.
    #[serde(default)]
    pub(crate) capacity_in_config: bool,
    pub(crate) freeze_at_percent: Option<UpTo<100>>,
    #[serde(default)]
    pub(crate) frozen: bool,
    #[serde(default)]
    pub(crate) joins: Span,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Publishers {
    pub(crate) count: usize,
    pub(crate) id: Option<PeerId>,
    /// The median, in multihashes a second.
    pub(crate) rate: UpTo<1_000_000_000>,
    pub(crate) sigma: UpTo<5>,
    pub(crate) arrive_from: Span,
    pub(crate) arrive_until: Option<Span>,
    pub(crate) announce_every: Option<Period>,
    pub(crate) backlog: Span,
    pub(crate) bursts: Option<Bursts>,
    pub(crate) placed: bool,
    pub(crate) on: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Bursts {
    pub(crate) every: Period,
    pub(crate) lasting: Period,
    pub(crate) times: UpTo<1_000_000>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Outages {
    #[serde(default = "one")]
    pub(crate) count: usize,
    pub(crate) indexer: Option<String>,
    pub(crate) at: Option<Span>,
    pub(crate) lasting: Period,
}

impl Default for Publishers {
    fn default() -> Self {
        Self {
            count: 1,
            id: None,
            rate: UpTo(10.0),
            sigma: UpTo(0.0),
            arrive_from: Span(0),
            arrive_until: None,
            announce_every: None,
            backlog: Span(0),
            bursts: None,
            placed: false,
            on: Vec::new(),
        }
    }
}

impl Publishers {
    pub(crate) fn is_placed(&self) -> bool {
        self.placed || !self.on.is_empty()
    }
}

fn one() -> usize {
    1
}
