//! What a follower asks of whoever drives it, and what it is told.

use std::sync::Arc;
use std::time::Duration;

use usher_ipni::{Cid, PeerId};

use crate::state::{AdBlock, Source};
use crate::{Change, Keys};

/// Something to do for a [`Follower`](super::Follower).
pub enum Action {
    /// Fetch a block, and give the result to [`handle_reply`](super::Follower::handle_reply).
    Fetch(RequestId, Request),
    /// This request is no longer ahead of its turn.
    Promote(RequestId),
    /// This request's result is no longer wanted.
    Cancel(RequestId),
    /// Apply a change after all earlier ones. Once it is durable or has failed, tell
    /// [`handle_commit`](super::Follower::handle_commit).
    Commit(Commit),
    /// Show this in the log, the metrics or the sync status.
    Report(Event),
}

/// Tells one follower's requests apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub(super) u64);

/// A request for one block.
#[derive(Clone, Debug)]
pub struct Request {
    /// Which.
    pub resource: Resource,
    /// Where to ask, in order, until one serves it. A failure is that of the first.
    pub sources: Arc<[Source]>,
    /// The sources are unproven, so each may serve under another path, or not answer at all.
    pub is_search: bool,
    /// How long a search may spend on addresses that have never served the chain.
    pub stranger_patience: Option<Duration>,
    /// It is wanted only after other blocks, and may wait for memory until it is promoted.
    pub is_ahead: bool,
}

/// What a publisher serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Resource {
    /// Its signed head.
    Head,
    /// An advertisement.
    Ad(Cid),
    /// A block of an advertisement's entries.
    Entries(Cid),
}

/// A block that matches its CID, or a head that the publisher signed.
pub struct Served {
    /// What it says.
    pub content: Content,
    /// Who served it, unless it came from elsewhere than the publisher.
    pub source: Option<Source>,
    /// How long the reply took to start.
    pub latency: Duration,
}

/// One variant for each [`Resource`].
pub enum Content {
    /// The newest advertisement.
    Head(Cid),
    /// An advertisement.
    Ad(Box<AdBlock>),
    /// Entries, or why the block is not any.
    Entries(Result<Entries, String>),
}

/// An entry chunk, or a node of a HAMT.
pub struct Entries {
    /// Its multihashes.
    pub keys: Keys,
    /// The blocks that hold more.
    pub links: Vec<Cid>,
    /// Its size as it was served.
    pub bytes: usize,
}

/// Why a request brought nothing of use.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    /// What kind of answer it was.
    pub kind: FailureKind,
    /// The same for an operator.
    pub message: String,
}

/// What a [`Failure`] says about trying again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// The server says that it has no such thing.
    Absent,
    /// What it sent is too large, or cannot be followed.
    Unusable,
    /// It asks not to be called for this long.
    RetryAfter(Duration),
    /// It says that it cannot answer for this long, which may be so of one block only.
    Unavailable(Duration),
    /// It was silent or slow for as long as a request may be.
    Timeout,
    /// Anything else.
    Other,
}

/// A change to make durable.
pub struct Commit {
    /// The change.
    pub change: Change,
    /// It is part of a long job, and may wait for smaller ones.
    pub is_bulk: bool,
}

/// Why a [`Commit`] changed nothing.
#[derive(Clone, Debug)]
pub enum CommitError {
    /// [`Txn::apply`](crate::Txn::apply) said so.
    Stale,
    /// The store failed.
    Failed(String),
}

/// Progress or trouble.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// A walk back from `tip` has read `ads` more, down to `current`.
    #[expect(missing_docs, reason = "the variant's own comment names them")]
    Walked { tip: Cid, ads: u64, current: Option<Cid>, is_done: bool },
    /// Work on a queue of this many goes on.
    Applying(u64),
    /// A block of entries has come.
    #[expect(missing_docs, reason = "they are its size and its count")]
    Downloaded { bytes: usize, multihashes: usize },
    /// All of one advertisement's entries have come.
    #[expect(missing_docs, reason = "they are whose, how many and in what time")]
    Sampled { provider: PeerId, multihashes: u64, elapsed: Duration },
    /// An advertisement has left the queue.
    Applied(Cid),
    /// It is not indexed, for this reason.
    Skipped(Cid, String),
    /// It, or its entries, will be tried again in the background, for this reason.
    SetAside(Cid, String),
    /// The queue is empty.
    CaughtUp,
    /// Work waits for this reason, and will go on by itself.
    Retrying(String),
    /// Work has stopped for a while, for this reason.
    Failed(String),
    /// Nothing is failing any more.
    Recovered,
}
