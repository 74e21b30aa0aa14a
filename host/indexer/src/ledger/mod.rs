//! The rules of ingestion, as functions on records. Nothing here waits, dials or reads a clock.
//!
//! An announce makes a chain *want* an advertisement. A [`Walk`] follows the links back from it
//! to the chain's place, and queues what it finds. The queue is then applied oldest first. Every
//! stage is recorded, so a crash loses no work and a long chain takes no memory.
//!
//! Reads take any [`Records`]. Changes are methods on a [`Txn`], which gathers them in a batch.

mod apply;
mod authority;
mod chain;
mod control;
mod effects;
mod find;
mod handoff;
mod keys;
#[cfg(test)]
mod model;
mod records;
mod results;
#[cfg(test)]
mod tests;
mod txn;
mod verdict;
mod walk;

pub(crate) use self::apply::{Download, Stale};
pub(crate) use self::chain::{Announced, Chain, Position, Visit};
pub(crate) use self::control::Refusal;
pub(crate) use self::find::{ad_status, fits_hash_key, provider_info, provider_infos};
pub(crate) use self::handoff::Dossier;
pub(crate) use self::records::{Ad, Author, Node, Step};
use self::records::{Extension, Member};
pub(crate) use self::results::{Profile, results_of};
pub(crate) use self::txn::{Ledger, Txn};
pub(crate) use self::verdict::wants_entries;
pub(crate) use self::walk::{Next, Walk};

/// Seconds since the Unix epoch.
pub(crate) type Time = u64;
