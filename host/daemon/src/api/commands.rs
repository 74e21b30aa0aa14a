//! Steering the pool.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An operator's command. An indexer is given by its name, its ID or its admin URL.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
#[allow(missing_docs, reason = "the fields only name their subjects")]
pub enum Command {
    /// Moves one replica of a publisher. `from` is needed only if it has several; without `to`,
    /// the placement policy picks.
    Move { publisher: String, from: Option<String>, to: Option<String> },
    /// Keeps new publishers away from an indexer.
    Cordon { indexer: String },
    /// Undoes a cordon, stops a drain or a pending freeze, or takes a forgotten indexer back.
    Uncordon { indexer: String },
    /// Hands off all of an indexer's publishers.
    Drain { indexer: String },
    /// Freezes an indexer, if that is safe.
    Freeze { indexer: String },
    /// Unfreezes an usher indexer.
    Unfreeze { indexer: String },
    /// Gives up on an indexer, and has its content indexed again.
    Forget { indexer: String },
}

/// Asks for a command to be planned, and perhaps started.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandRequest {
    /// What to do.
    pub command: Command,
    /// Only say what would happen.
    #[serde(default)]
    pub dry_run: bool,
    /// Without this, a command that has costs is only planned.
    #[serde(default)]
    pub accept_costs: bool,
}

/// What a command does.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    /// One sentence for each effect.
    pub effects: Vec<String>,
    /// What is expensive, or cannot be undone.
    pub costs: Vec<String>,
    /// Whether the host has begun. It carries on across restarts, unless `warning` says not.
    pub started: bool,
    /// Why it would not.
    pub warning: Option<String>,
}

/// How far some commands have come, together.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    /// Steps left, mostly publishers. None means done, unless there is a `failure`.
    pub remaining: u64,
    /// What some of them wait for.
    pub obstacle: Option<String>,
    /// Why the host has given up.
    pub failure: Option<String>,
}

/// Asks the rebalancing policy for moves.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RebalanceRequest {
    /// Only say what would move.
    #[serde(default)]
    pub dry_run: bool,
}

/// The moves that the rebalancing policy wants and the host allows.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Rebalance {
    /// Most urgent first.
    pub moves: Vec<Move>,
    /// How many of them the host has begun.
    pub started: u64,
    /// How many publishers the policy could choose from.
    pub movable: u64,
    /// How many moves the hourly limit left room for.
    pub allowance: u64,
    /// Why they would not carry on across a restart, if they would not.
    pub warning: Option<String>,
}

/// One replica to move.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Move {
    /// Whose replica it is.
    pub publisher: String,
    /// Where it is.
    pub from: String,
    /// Where the placement policy would put it now. The real choice is made in its turn.
    pub to: Option<String>,
    /// The rebalancing policy's reason.
    pub reason: String,
}
