//! Keeping up with publishers: one task for each that has work in hand.
//!
//! The ledger says what there is to do, so a task can be dropped at any moment and started again.

mod activity;
mod driver;
mod handoff;
mod schedule;
mod slots;

pub(crate) use self::handoff::Sources;
pub(crate) use self::schedule::{Rejection, Scheduler};
