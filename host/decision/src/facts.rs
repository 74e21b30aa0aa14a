//! What the host knows about indexers and publishers.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

/// The part of an indexer's record that changes only with the config.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// The peer ID in its `/status`; empty until that has been read.
    pub id: String,
    /// Its `Name` in the config, or else the host and port of its `AdminURL`.
    pub name: String,
    /// Its `Labels` in the config.
    pub labels: BTreeMap<String, String>,
}

/// Whether an indexer takes new publishers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IndexerState {
    /// It does.
    #[default]
    Open,
    /// An operator or the freeze policy keeps new publishers away from it.
    Cordoned,
    /// It stores nothing new.
    Frozen,
    /// It does not answer, and was not frozen when it last did.
    Offline,
}

/// One indexer, as of its last reading.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Indexer {
    /// Shared, because every question repeats it for every indexer.
    pub profile: Arc<Profile>,
    /// Whether it takes new publishers.
    pub state: IndexerState,
    /// The publishers that it actively holds, counting assignments in flight.
    pub assignments: u32,
    /// How many of those have no known ingest rate, and so are missing from `ingest_rate`.
    pub unmeasured_assignments: u32,
    /// How full its disk is, from 0 to 100.
    pub usage_percent: Option<f64>,
    /// The usage at which it freezes itself.
    pub freeze_at_percent: Option<f64>,
    /// The bytes that `usage_percent` stands for.
    pub used_bytes: Option<u64>,
    /// The bytes that 100% stands for.
    pub capacity_bytes: Option<u64>,
    /// How fast `usage_percent` has been rising, in percentage points a day.
    pub growth_percent_per_day: Option<f64>,
    /// Multihashes a second, summed over its measured assignments. Unlike growth, it reflects a
    /// handoff or move at once.
    pub ingest_rate: Option<f64>,
    /// The multihashes that it stores.
    pub multihashes: Option<u64>,
    /// How long ago it last answered a poll.
    pub reading_age_ms: Option<u64>,
}

/// One publisher.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Publisher {
    /// Its peer ID, in base58.
    pub id: String,
    /// The multiaddrs in its last announce. Anyone can announce, so these are only a claim.
    pub addresses: Vec<String>,
    /// How often it announces.
    pub announces_per_hour: Option<f64>,
    /// The multihashes that one replica of it has stored so far.
    pub multihashes: Option<u64>,
    /// The multihashes a second that it has been adding.
    pub ingest_rate: Option<f64>,
}
