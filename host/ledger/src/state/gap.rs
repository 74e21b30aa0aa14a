//! Advertisements whose entries are not all stored.

use usher_ipni::Cid;

use super::Retry;
use crate::{Time, ValueId};

/// The entries that one advertisement still lacks.
///
/// Its value exists from the start, so later updates and removals reach it like any other.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Gap {
    pub(crate) ad: Cid,
    pub(crate) value: ValueId,
    /// The first block of its entries.
    pub(crate) first: Cid,
    pub(crate) frontier: Frontier,
    /// How many multihashes have been stored, which keeps the parts of a download in order.
    pub(crate) stored: u64,
    pub(crate) retry: Retry,
    /// The generation of [`Gaps`] in which it last failed.
    pub(crate) generation: u32,
    pub(crate) miss: Option<Miss>,
}

/// Where a download goes on from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Frontier {
    /// The blocks still to fetch, last first.
    pub(crate) links: Vec<Cid>,
    /// How many multihashes of the next one are stored.
    pub(crate) offset: u32,
}

/// Why a block could not be had.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Miss {
    pub(crate) reason: String,
    /// The answer sounded final, as a 404 does.
    pub(crate) is_refusal: bool,
}

/// The summary of a chain's gaps.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Gaps {
    pub(crate) count: u64,
    /// Those that have not failed yet.
    pub(crate) untried: u64,
    /// No gap is due before this.
    pub(crate) due: Time,
    /// Nor, if the publisher announces, before this.
    pub(crate) due_early: Time,
    /// Changes when a gap is added or put off, so that a scan can tell if it is out of date.
    pub(crate) revision: u64,
    /// Changes when there is cause to try them all at once.
    pub(crate) generation: u32,
    pub(crate) last_reason: Option<String>,
}

impl Gap {
    pub(crate) fn new(ad: Cid, value: ValueId, first: Cid) -> Self {
        let (frontier, retry) = (Frontier::at(first), Retry::default());
        Self { ad, value, first, frontier, stored: 0, retry, generation: 0, miss: None }
    }
}

impl Frontier {
    pub(crate) fn at(first: Cid) -> Self {
        Self { links: vec![first], offset: 0 }
    }
}

impl Gaps {
    pub(crate) fn expect(&mut self, retry: Retry) {
        self.due = self.due.min(retry.due());
        self.due_early = self.due_early.min(retry.due_early());
        self.revision += 1;
    }

    /// Records when the next gap is due, as a scan of them all at `revision` found.
    pub(crate) fn put_off(&mut self, revision: u64, (early, due): (Time, Time)) {
        if self.revision == revision {
            (self.due_early, self.due) = (early, due);
        }
    }

    pub(crate) fn retry_all(&mut self) {
        self.generation = self.generation.wrapping_add(1);
        self.expect(Retry::default());
    }
}
