//! The indexer node: it follows publishers' advertisement chains, and answers lookups.
//!
//! | Module | Job |
//! |---|---|
//! | `ledger` | every rule of ingestion, freezing and handoff, with no I/O |
//! | `store` | durable postings and records |
//! | `writer` | runs the ledger's changes one at a time, and commits them in groups |
//! | `sync` | fetches what the ledger wants |
//! | `lookup`, `api` | answer requests |

mod api;
mod disk;
mod housekeeping;
mod ledger;
mod lookup;
mod node;
mod options;
mod readers;
mod store;
mod sync;
mod writer;

use std::time::SystemTime;

pub use usher_p2p::Multiaddr;

pub use self::{node::Indexer, options::Options};

fn now() -> ledger::Time {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs())
}
