//! Policies: what is in force, and requests to try or change it.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use usher_sandbox::Interface;
use utoipa::ToSchema;

/// Who makes one kind of decision.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PolicyStatus {
    /// `placement`, `freeze` or `rebalance`.
    #[schema(value_type = String)]
    pub kind: Interface,
    /// The version that decides, if any does.
    pub in_force: Option<PolicyVersion>,
    /// When it took over, in milliseconds since the Unix epoch.
    pub since_ms: u64,
    /// Whether an operator put it there, in place of the configured one.
    pub overridden: bool,
    /// Why the configured policy could not be loaded.
    pub load_error: Option<String>,
    /// Why the last call failed, if it did.
    pub call_error: Option<String>,
    /// What a rollback would bring back.
    pub previous: Option<PolicyVersion>,
    /// The candidate that runs beside it.
    pub shadow: Option<Comparison>,
}

/// A module with its settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PolicyVersion {
    /// `builtin:NAME`, or the file that it came from.
    pub source: String,
    /// The hash of module and settings, in hex. The first 12 digits tell versions apart.
    pub digest: String,
    /// What the module was given.
    #[schema(value_type = Object)]
    pub settings: Value,
}

/// All that it takes to run a policy elsewhere.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PolicyModule {
    /// Its source, digest and settings.
    pub version: PolicyVersion,
    /// The module, in base64.
    pub module: String,
}

/// How a candidate's answers compare with those that were acted on.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Comparison {
    /// `placement`, `freeze` or `rebalance`.
    #[schema(value_type = String)]
    pub kind: Interface,
    /// The candidate.
    pub candidate: PolicyVersion,
    /// The decisions in which it would have done the same.
    pub agreed: u64,
    /// Those in which it would have done something else.
    pub differed: u64,
    /// Those in which it gave no answer, and the live policy did.
    pub failed: u64,
    /// Those that a shadow was too slow to see.
    pub skipped: u64,
    /// Whether a replay gave up early, because the candidate kept failing.
    pub abandoned: bool,
    /// The latest differences and failures, newest first.
    pub examples: Vec<Difference>,
}

/// One decision on which a candidate parts from the live policy.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Difference {
    /// When the live policy decided.
    pub at_ms: u64,
    /// The publisher, or empty for a decision about the whole pool.
    pub publisher: String,
    /// What the live policy chose.
    pub live: String,
    /// What the candidate chooses.
    pub candidate: String,
    /// The candidate's reason, or its error.
    pub reason: String,
}

/// A policy to use, shadow or replay.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicyUpload {
    /// `builtin:NAME`, or a name to show for `module`. The host reads no file for it.
    pub source: String,
    /// The module in base64, unless it is built in.
    pub module: Option<String>,
    /// By default, those of the policy of the same name that is in force, or else none.
    #[schema(value_type = Option<Object>)]
    pub settings: Option<Value>,
    /// The one kind of decision to take it for. By default, each that it exports.
    #[schema(value_type = Option<String>)]
    pub kind: Option<Interface>,
}

/// Asks how a policy would have decided.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplayRequest {
    /// The candidate.
    pub policy: PolicyUpload,
    /// How many of the latest decisions of each kind to replay. By default, the whole log.
    pub last: Option<u64>,
}

/// Narrows a rollback, or the end of a shadow, to one kind of decision.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KindRequest {
    /// `placement`, `freeze` or `rebalance`.
    #[schema(value_type = Option<String>)]
    pub kind: Option<Interface>,
}
