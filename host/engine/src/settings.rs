//! What the operator has configured.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use usher_ipni::PeerId;

/// Everything that the engine is told rather than finds out. URLs are a scheme and an authority,
/// with no path.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The indexers, in the order in which policies see them.
    pub pool: Vec<IndexerSettings>,
    /// The active holders that a publisher gets. At least 1.
    pub replication: usize,
    /// The same, for a publisher that some indexer lists as a preset.
    pub preset_replication: usize,
    /// Who may announce.
    pub allow: AllowList,
    /// These get every accepted announce.
    pub forward_urls: Vec<Arc<str>>,
    /// Whether holders get every announce, or only the one that follows their assignment.
    pub resend_http: bool,
    /// How often each indexer is asked for its status.
    pub poll_interval: Duration,
    /// Whether there is a freeze policy to ask.
    pub freeze_policy: bool,
    /// Bounds on a rebalancing policy.
    pub rebalance: RebalanceSettings,
    /// Bounds on what outsiders can make the host hold.
    pub limits: Limits,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            pool: Vec::new(),
            replication: 1,
            preset_replication: 1,
            allow: AllowList::default(),
            forward_urls: Vec::new(),
            resend_http: true,
            poll_interval: Duration::from_secs(5),
            freeze_policy: false,
            rebalance: RebalanceSettings::default(),
            limits: Limits::default(),
        }
    }
}

/// One entry of the pool.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct IndexerSettings {
    /// What operators and policies call it.
    pub name: String,
    /// Its admin port.
    pub admin_url: Arc<str>,
    /// Its ingest port.
    pub ingest_url: Arc<str>,
    /// Its find port, where a successor reads the freeze point.
    pub find_url: Option<Arc<str>>,
    /// For policies.
    pub labels: BTreeMap<String, String>,
    /// The size of its disk, used if it does not report one.
    pub capacity: Option<u64>,
    /// These publishers go only to indexers that list them.
    pub presets: HashSet<PeerId>,
}

/// Who may announce.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowList {
    /// The answer for everyone else.
    pub allow: bool,
    /// These get the opposite answer.
    pub except: HashSet<PeerId>,
}

impl AllowList {
    /// Whether `publisher` may announce, and be placed.
    pub fn admits(&self, publisher: &PeerId) -> bool {
        self.allow != self.except.contains(publisher)
    }
}

impl Default for AllowList {
    fn default() -> Self {
        Self { allow: true, except: HashSet::new() }
    }
}

/// Bounds that hold whatever a rebalancing policy says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RebalanceSettings {
    /// Whether the policy is asked all the time, rather than on request.
    pub continuous: bool,
    /// The most moves begun in any hour. Default 20.
    pub max_moves_per_hour: u32,
    /// How long a publisher stays put after a move. It is kept from going back for four times as
    /// long. Default one day.
    pub min_stay: Duration,
}

impl Default for RebalanceSettings {
    fn default() -> Self {
        Self { continuous: false, max_moves_per_hour: 20, min_stay: Duration::from_hours(24) }
    }
}

/// Anyone can invent publishers, and an assignment is for ever.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// How many new publishers get in at once. Default 250,000.
    pub new_publisher_burst: u32,
    /// How fast that allowance comes back. Default 10,000.
    pub new_publishers_per_hour: u32,
    /// With this many publishers known, no new one gets in. Default 5 million.
    pub max_publishers: usize,
    /// The memory for announces that wait for delivery. New publishers may fill three quarters of
    /// it. Default 256 MiB.
    pub queue_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            new_publisher_burst: 250_000,
            new_publishers_per_hour: 10_000,
            max_publishers: 5_000_000,
            queue_bytes: 256 << 20,
        }
    }
}
