//! The indexer node: it follows publishers' advertisement chains, and answers lookups.
//!
//! Every rule of ingestion is in `usher_ledger`. This crate gives it a disk, a network and a clock.
//!
//! | Module | Job |
//! |---|---|
//! | `store` | durable postings and records |
//! | `writer` | runs the ledger's changes one at a time, and commits them in groups |
//! | `database` | the two together, with the disk that they fill |
//! | `fetch` | gets and checks one block |
//! | `sync` | drives the ledger's followers, and shares the machine among them |
//! | `lookup`, `api` | answer requests |

mod api;
mod database;
mod disk;
mod fetch;
mod housekeeping;
mod lookup;
mod node;
mod options;
mod readers;
mod store;
mod sync;
mod writer;

use std::time::{Duration, SystemTime};

pub use usher_ledger::Delegates;
pub use usher_p2p::Multiaddr;

pub use self::{node::Indexer, options::Options};

/// The time since the Unix epoch.
fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
