//! Every rule of ingestion: what to fetch, whom to trust, when to retry and in what order to
//! apply. Nothing here waits, dials or reads a clock.
//!
//! A [`Follower`] keeps up with one publisher. It asks for blocks, is told what came, and proposes
//! [`Change`]s. A [`Txn`] checks each change against the [`Records`] as they are by then, and turns
//! it into [`Writes`]. All progress is in the records, so a follower can be dropped at any moment.
//!
//! New advertisements go through a chain's *queue*: a *walk* follows the links back from the newest
//! one, and what it found is applied oldest first. What the publisher does not serve leaves the
//! queue, and is tried again in the background:
//!
//! | What is missing | Is kept as | And filled by |
//! |---|---|---|
//! | an advertisement's entries | a *gap*, tied to its value | fetching them, unless the value has been removed |
//! | advertisements, or a run of them | a *stretch* | a *pass* |
//!
//! A pass reads the chain newest first, and notes what each advertisement decides. So an older one
//! has only the effects that nothing later has overruled. A resync is a pass over the whole chain.
//!
//! | Module | Job |
//! |---|---|
//! | `storage` | what the ledger needs of a store |
//! | `state` | the working types |
//! | `schema` | their keys and encodings |
//! | `txn` | reads that see pending writes |
//! | `rules` | the changes |
//! | `query` | answers to lookups and status requests |
//! | `follower` | requests, retries and their timing |

mod follower;
mod query;
mod rules;
mod schema;
mod settings;
mod state;
mod storage;
mod txn;

pub use self::{
    follower::{
        Action, Commit, CommitError, Content, Entries, Event, Failure, FailureKind, Follower,
        Request, RequestId, Resource, Served,
    },
    query::{Profile, Query},
    rules::{Change, HandoffState, Marked, Refusal, Stale, SyncOrder, upgrade},
    settings::{Delegates, Settings},
    state::{Ad, AdBlock, Author, Chain, Freeze, Node, Source},
    storage::{Digest, Error, Keys, Postings, Records, Result, Scan, ValueId, Writes},
    txn::Txn,
};

/// Seconds since the Unix epoch.
pub type Time = u64;
