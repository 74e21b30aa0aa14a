//! A file of cases, as it is written. Facts have the names that they have in the WIT.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use toml::{Spanned, Table, Value};
use usher_decision::{self as decision, Cause, IndexerState, Profile};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    /// For every case that has none of its own.
    #[serde(default)]
    pub(super) settings: Table,
    #[serde(default)]
    pub(super) case: Vec<Spanned<Case>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Case {
    pub(super) name: String,
    pub(super) settings: Option<Table>,
    /// A TOML date and time, or the same in quotes.
    pub(super) now: Option<Value>,
    #[serde(default)]
    pub(super) pool: Vec<Indexer>,
    #[serde(default)]
    pub(super) cause: Cause,
    #[serde(default)]
    pub(super) publisher: Publisher,
    pub(super) replication: Option<u32>,
    pub(super) max_moves: Option<u32>,
    pub(super) expect: Expect,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Indexer {
    pub(super) name: String,
    id: Option<String>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    pub(super) state: IndexerState,
    #[serde(default)]
    assignments: u32,
    #[serde(default)]
    unmeasured_assignments: u32,
    usage_percent: Option<f64>,
    freeze_at_percent: Option<f64>,
    used_bytes: Option<u64>,
    capacity_bytes: Option<u64>,
    growth_percent_per_day: Option<f64>,
    ingest_rate: Option<f64>,
    multihashes: Option<u64>,
    reading_age_ms: Option<u64>,
    #[serde(default)]
    pub(super) has_data: bool,
    pub(super) holder: Option<Holding>,
    /// Its publishers that a rebalancing policy may move.
    #[serde(default)]
    pub(super) movable: Vec<Publisher>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Holding {
    Active,
    Former,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Publisher {
    id: Option<String>,
    #[serde(default)]
    addresses: Vec<String>,
    announces_per_hour: Option<f64>,
    multihashes: Option<u64>,
    ingest_rate: Option<f64>,
}

/// Only what is written is checked.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Expect {
    pub(super) choice: Option<String>,
    pub(super) ranked: Option<Vec<String>>,
    pub(super) refused: Option<Vec<String>>,
    pub(super) cordon: Option<Vec<String>>,
    pub(super) freeze: Option<Vec<String>>,
    pub(super) moves: Option<Vec<String>>,
    /// Text that the reason for each must contain.
    #[serde(default)]
    pub(super) reasons: BTreeMap<String, String>,
    /// Text that the refusal of the settings must contain.
    pub(super) settings_error: Option<String>,
}

impl From<&Indexer> for decision::Indexer {
    fn from(it: &Indexer) -> Self {
        let id = it.id.as_ref().unwrap_or(&it.name).clone();
        Self {
            profile: Arc::new(Profile { id, name: it.name.clone(), labels: it.labels.clone() }),
            state: it.state,
            assignments: it.assignments,
            unmeasured_assignments: it.unmeasured_assignments,
            usage_percent: it.usage_percent,
            freeze_at_percent: it.freeze_at_percent,
            used_bytes: it.used_bytes,
            capacity_bytes: it.capacity_bytes,
            growth_percent_per_day: it.growth_percent_per_day,
            ingest_rate: it.ingest_rate,
            multihashes: it.multihashes,
            reading_age_ms: it.reading_age_ms,
        }
    }
}

impl From<&Publisher> for decision::Publisher {
    fn from(it: &Publisher) -> Self {
        Self {
            id: it.id.clone().unwrap_or_else(|| "publisher".to_owned()),
            addresses: it.addresses.clone(),
            announces_per_hour: it.announces_per_hour,
            multihashes: it.multihashes,
            ingest_rate: it.ingest_rate,
        }
    }
}
