//! The bodies of an indexer's admin API.
//!
//! usher's additions are left out when absent, and Go ignores them when present.

use serde::{Deserialize, Serialize};

use crate::{
    PeerId,
    json::{self, is_default},
};

/// The body of the 400 that an assign or handoff gets from an indexer that has the publisher.
/// Only this text tells it from other refusals.
pub const ALREADY_ASSIGNED: &str = "publisher already assigned to this indexer";

/// The reply to `GET /status`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Status {
    /// Whether the whole indexer is frozen.
    pub frozen: bool,
    /// Who the indexer is, whatever its URL.
    #[serde(rename = "ID")]
    pub id: PeerId,
    /// Percent of the disk in use. Go gives -1 on error, and 0 if it monitors nothing.
    #[serde(default)]
    pub usage: f64,
    /// Present only on an usher indexer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usher: Option<UsherStatus>,
}

/// What an usher indexer adds to its [`Status`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct UsherStatus {
    /// What `Usage` is a percentage of.
    pub capacity_bytes: u64,
    /// How much of that is used.
    pub used_bytes: u64,
    /// The usage at which the indexer freezes itself, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freeze_at_percent: Option<f64>,
    /// How many multihashes it holds.
    pub multihashes: u64,
    /// Which folder is at the threshold for freezing, if it is. That is no fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub full: Option<String>,
    /// Why its writes are failing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// How many entries `GET /ingest/gaps` has.
    #[serde(skip_serializing_if = "is_default")]
    pub publishers_with_gaps: u64,
}

/// How much of a publisher's chain an indexer lacks, behind its place in that chain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Coverage {
    /// Advertisements whose entries are not all stored yet. They are tried again.
    #[serde(skip_serializing_if = "is_default")]
    pub missing_ads: u64,
    /// Stretches of the chain that are not read or indexed yet. They are tried again.
    #[serde(skip_serializing_if = "is_default")]
    pub missing_stretches: u32,
    /// Advertisements that a release before 0.3 skipped, and that are not tried again yet.
    #[serde(skip_serializing_if = "is_default")]
    pub skipped_before_upgrade: u64,
    /// Advertisements that are invalid, refused or given up. Only a resync tries them again.
    #[serde(skip_serializing_if = "is_default")]
    pub skipped_ads: u64,
    /// An operator gave part of the chain up.
    #[serde(skip_serializing_if = "is_default")]
    pub given_up: bool,
    /// Part of the chain is left to an earlier holder.
    #[serde(skip_serializing_if = "is_default")]
    pub inherited: bool,
    /// A resync is under way.
    #[serde(skip_serializing_if = "is_default")]
    pub resyncing: bool,
}

impl Coverage {
    /// Whether content that the publisher advertised is still to be indexed.
    pub fn has_gaps(&self) -> bool {
        self.missing_ads > 0 || self.missing_stretches > 0 || self.skipped_before_upgrade > 0
    }
}

/// An entry of `GET /ingest/gaps`, which lists the assigned publishers whose coverage has gaps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct PublisherGaps {
    /// Whose chain it is.
    pub publisher: PeerId,
    /// Whether the indexer is frozen for it, wholly or singly, and so fills no gap.
    #[serde(default, skip_serializing_if = "is_default")]
    pub frozen: bool,
    /// What is missing.
    pub coverage: Coverage,
    /// The latest failure to fetch any of it. This is absent while nothing has failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// An entry of `GET /ingest/assigned`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Assignment {
    /// The publisher that is assigned.
    pub publisher: PeerId,
    /// The indexer that it was handed off from.
    #[serde(default, deserialize_with = "json::optional_text")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continued: Option<PeerId>,
    /// Whether the indexer is frozen for this publisher alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub frozen: bool,
    /// The turn that the handoff request carried.
    #[serde(default, skip_serializing_if = "is_default")]
    pub turn: u32,
    /// What the indexer lacks of the chain.
    #[serde(default, skip_serializing_if = "is_default")]
    pub coverage: Coverage,
}

/// The body of `POST /ingest/handoff/{publisher}`, sent to the indexer that takes over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HandoffRequest {
    /// The indexer to record as continued.
    #[serde(rename = "FrozenID", default, deserialize_with = "json::optional_text")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frozen_id: Option<PeerId>,
    /// The find server whose `/providers` has the freeze point.
    #[serde(rename = "FrozenURL")]
    pub frozen_url: String,
    /// The successor's place in the line of holders, which it lists in its [`Assignment`].
    #[serde(rename = "Turn", default, skip_serializing_if = "is_default")]
    pub turn: u32,
}

/// The body of `PUT /unfreeze` in a pool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct UnfreezeRequest {
    /// The publishers to index again. The others stay frozen singly.
    #[serde(default, deserialize_with = "json::nullable")]
    pub resume: Vec<PeerId>,
}

/// An entry of `GET /ingest/publishers`, and the reply to `GET /ingest/publishers/{publisher}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct PublisherStats {
    /// Whom these figures are about.
    pub publisher: PeerId,
    /// How many of its multihashes the indexer holds.
    #[serde(default)]
    pub multihashes: u64,
    /// Multihashes a second, as a long-run average.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate: Option<f64>,
    /// Advertisements known of but not yet applied.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lag: u64,
    /// Why the last sync failed, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// What the indexer lacks of the chain.
    #[serde(default, skip_serializing_if = "is_default")]
    pub coverage: Coverage,
}
