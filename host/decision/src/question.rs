//! The input of each policy interface.

use serde::{Deserialize, Serialize};

use crate::{Indexer, Publisher};

/// Asks where one replica of one publisher should go. The answer is a [`Ranking`](crate::Ranking).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PlacementRequest {
    /// Milliseconds since the Unix epoch.
    pub now_ms: u64,
    /// Why it needs a place.
    pub cause: Cause,
    /// Who needs a place.
    pub publisher: Publisher,
    /// The indexers that hold it, or once did.
    pub holders: Vec<Holder>,
    /// The indexers that may safely take it.
    pub candidates: Vec<Candidate>,
}

/// Why a publisher needs a place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// This replica starts from the beginning of the chain.
    #[default]
    New,
    /// Its holder froze.
    Handoff,
    /// An operator or the rebalancer wants it off its holder.
    Move,
}

/// An indexer that lists the publisher as assigned.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    /// The indexer.
    pub indexer: Indexer,
    /// Whether it has another replica, and goes on ingesting. The holder being replaced does not.
    pub active: bool,
}

/// An indexer that may take the publisher.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    /// The indexer.
    pub indexer: Indexer,
    /// Whether it already has some of this publisher's data: it lists the publisher as preferred,
    /// or held it before a move.
    pub has_data: bool,
}

/// Asks which indexers to cordon or freeze. The answer is [`Verdicts`](crate::Verdicts).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FreezeRequest {
    /// Milliseconds since the Unix epoch.
    pub now_ms: u64,
    /// The active holders that each publisher should have.
    pub replication: u32,
    /// The whole pool.
    pub indexers: Vec<Indexer>,
}

/// Asks which publishers to move. The answer is a [`MovePlan`](crate::MovePlan).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RebalanceRequest {
    /// Milliseconds since the Unix epoch.
    pub now_ms: u64,
    /// The host ignores moves past this many.
    pub max_moves: u32,
    /// The whole pool.
    pub indexers: Vec<Indexer>,
    /// The heaviest publishers of each indexer that can move now, without copying.
    pub movable: Vec<Movable>,
}

/// One replica that the host is willing to move.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Movable {
    /// Whose replica it is.
    pub publisher: Publisher,
    /// Where it is, as an index into [`RebalanceRequest::indexers`].
    pub indexer: u32,
}
