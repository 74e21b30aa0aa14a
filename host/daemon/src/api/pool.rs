//! The host and its indexers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::PolicyStatus;

/// The whole host at a glance.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    /// usher's version.
    pub version: String,
    /// The host's time.
    pub now_ms: u64,
    /// When it started.
    pub started_ms: u64,
    /// The active holders that each publisher should have.
    pub replication: u64,
    /// What needs an operator, worst first.
    pub attention: Vec<Concern>,
    /// Counts over the whole host.
    pub totals: Totals,
    /// The pool, in the config's order.
    pub indexers: Vec<Indexer>,
    /// The servers that get every announce.
    pub forward_targets: Vec<ForwardTarget>,
    /// One entry for each kind of decision.
    pub policies: Vec<PolicyStatus>,
}

/// Something that may not put itself right.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Concern {
    /// How bad it is.
    pub severity: Severity,
    /// What is wrong.
    pub problem: String,
    /// What to do. Commands are in backticks.
    pub remedy: String,
}

/// How bad a concern is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Content is going unindexed, or cannot be found.
    Critical,
    /// It may come to that, or work is being wasted.
    Warning,
    /// Worth knowing.
    Note,
}

/// Counts over the whole host.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Totals {
    /// Publishers that have announced, or that an indexer lists.
    pub publishers: u64,
    /// Publishers that need a place and cannot have one yet.
    pub waiting: u64,
    /// Publishers of whose chain some holder lacks a part.
    #[serde(default)]
    pub with_gaps: u64,
    /// Publishers in line for the policy.
    pub queued: u64,
    /// Assignments, handoffs and releases not yet settled.
    pub in_progress: u64,
    /// Announces accepted since the start, less repeats.
    pub announces_accepted: u64,
    /// Deliveries still to make.
    pub announces_owed: u64,
    /// About how much memory those take.
    pub queue_bytes: u64,
}

/// One indexer, as of its last reading.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Indexer {
    /// What operators and policies call it.
    pub name: String,
    /// Its peer ID, once it has answered.
    pub id: Option<String>,
    /// Where it stands.
    pub state: IndexerState,
    /// Why, where the state does not say.
    pub reason: Option<String>,
    /// `usher` or `go`, once it has answered.
    pub software: Option<String>,
    /// From the config.
    pub labels: BTreeMap<String, String>,
    /// From the config.
    pub admin_url: String,
    /// From the config.
    pub ingest_url: String,
    /// From the config.
    pub find_url: Option<String>,
    /// The publishers that it ingests, counting those on their way.
    pub active_publishers: u64,
    /// The publishers that it lists, frozen or not.
    pub listed_publishers: u64,
    /// Assignments, handoffs and releases not yet settled.
    pub in_progress: u64,
    /// Announces that it has yet to get.
    pub announces_owed: u64,
    /// How full its disk is, from 0 to 100.
    pub usage_percent: Option<f64>,
    /// The usage at which it freezes itself.
    pub freeze_at_percent: Option<f64>,
    /// The bytes that `usage_percent` stands for.
    pub used_bytes: Option<u64>,
    /// The bytes that 100% stands for.
    pub capacity_bytes: Option<u64>,
    /// How fast `usage_percent` has been rising.
    pub growth_percent_per_day: Option<f64>,
    /// How long until it freezes itself or, where that threshold is unknown, is full.
    pub full_in_ms: Option<u64>,
    /// Multihashes a second.
    pub ingest_rate: Option<f64>,
    /// The multihashes that it stores.
    pub multihashes: Option<u64>,
    /// How long ago it last answered a poll.
    pub reading_age_ms: Option<u64>,
    /// Why it is not being frozen, though that was asked for.
    pub freeze_hold: Option<String>,
}

/// Where an indexer stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum IndexerState {
    /// Its list of publishers has never been read.
    Unread,
    /// It takes new publishers.
    Open,
    /// It takes no new publishers, by an operator's or the freeze policy's word.
    Cordoned,
    /// It takes no new publishers, and any that it has are being moved away.
    Draining,
    /// The host has asked it to freeze.
    Freezing,
    /// It stores nothing new.
    Frozen,
    /// It has stopped answering.
    Offline,
    /// An operator has given up on it.
    Forgotten,
    /// It is the same indexer as another entry of the config.
    Duplicate,
}

/// A server that gets every announce.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ForwardTarget {
    /// From the config.
    pub url: String,
    /// Announces that it has yet to get.
    pub announces_owed: u64,
    /// Since when deliveries have been failing, if they are.
    pub failing_since_ms: Option<u64>,
    /// How they fail.
    pub error: Option<String>,
}

/// How one indexer has changed since the host started, or over the last week.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Trend {
    /// The indexer's name.
    pub indexer: String,
    /// Oldest first, about evenly spaced, and 240 at most.
    pub samples: Vec<Sample>,
}

/// One indexer at one time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Sample {
    /// When.
    pub at_ms: u64,
    /// How full its disk was, if it was answering.
    pub usage_percent: Option<f32>,
    /// Multihashes a second.
    pub ingest_rate: Option<f32>,
    /// The publishers that it ingested.
    pub active_publishers: u32,
}

/// Which trends to give.
#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct TrendQuery {
    /// Only the indexer of this name.
    pub indexer: Option<String>,
    /// Thin each trend to at most this many samples.
    pub samples: Option<usize>,
}

/// Something that happened.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// Rises by one with each event.
    pub number: u64,
    /// When.
    pub at_ms: u64,
    /// What kind of thing.
    pub kind: EventKind,
    /// The publisher, if it is about one.
    pub publisher: Option<String>,
    /// The name of the indexer, if it is about one.
    pub indexer: Option<String>,
    /// For a handoff or move, the name of the former holder.
    pub from: Option<String>,
    /// What happened, in words that do not repeat the publisher.
    pub message: String,
}

/// What kind of thing happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// An indexer took on a publisher from the start of its chain.
    Placed,
    /// An indexer took over from a frozen one.
    HandedOff,
    /// An indexer took over at an operator's or the rebalancer's wish.
    Moved,
    /// An indexer changed state.
    Indexer,
    /// Another policy came into force.
    Policy,
    /// A changed config came into force.
    Config,
    /// An operator gave a command.
    Command,
    /// Something failed.
    Problem,
}

/// Which of the recent events to give. They come newest first.
#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct EventQuery {
    /// Only those with a higher number.
    pub after: Option<u64>,
    /// Only those about the indexer of this name.
    pub indexer: Option<String>,
    /// Only those of this kind.
    pub kind: Option<EventKind>,
    /// At most this many; 100 by default.
    pub limit: Option<usize>,
}
