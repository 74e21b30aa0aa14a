//! New advertisements, on their way from being found to being applied.

use usher_ipni::{Addr, Cid};

use super::{Ad, Author, Gap};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Queue {
    /// The walk in hand. Its steps are stored, but not applied until it is accepted.
    pub(crate) walk: Option<Walk>,
    /// The number of the last walk begun, and of the last one accepted.
    pub(crate) last_walk: u64,
    pub(crate) accepted: u64,
    /// The last step taken off the queue.
    pub(crate) done: Position,
    /// How many accepted steps wait.
    pub(crate) len: u64,
    /// The steps from here on are being deleted.
    pub(crate) discarding: Option<Position>,
    /// The entries of the first step, if some are stored.
    pub(crate) partial: Option<Gap>,
}

/// Orders a queue, oldest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub(crate) walk: u64,
    /// Counts down from the tip.
    pub(crate) height: u32,
}

/// An advertisement in a queue.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Step {
    pub(crate) position: Position,
    pub(crate) cid: Cid,
    /// Or why it is not valid here.
    pub(crate) ad: Result<Ad, String>,
    pub(crate) previous: Option<Cid>,
    /// Its entries are an earlier holder's to keep, and the handoff brought its other effects on
    /// the provider's record.
    pub(crate) is_covered: bool,
}

/// Following the links back from a new tip.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Walk {
    pub(crate) number: u64,
    pub(crate) tip: Cid,
    /// The publisher's signed head names the tip.
    pub(crate) is_vouched: bool,
    /// The tip has been looked for just behind the oldest advertisement that has been read.
    pub(crate) is_checked: bool,
    /// What comes next. `None` is past the start of the chain.
    pub(crate) at: Option<Cid>,
    pub(crate) depth: u32,
    /// How far back to go, if an operator said.
    pub(crate) max_depth: Option<u32>,
    /// Which of the chain's resume points it has passed, by index.
    pub(crate) passed: Vec<u32>,
    /// Older advertisements take these, so that a long sync does not serve stale addresses.
    pub(crate) newest_addrs: Vec<(Author, Vec<Addr>)>,
    /// A stored walk that has ended waits for that check, or for the signed head to confirm it.
    pub(crate) ending: Option<Ending>,
}

/// Why a walk stops where it is.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Ending {
    /// It leads on from our place.
    Place,
    /// It meets the chain before our place: the chain has forked.
    Fork,
    /// It has read the first advertisement.
    Start,
    /// The chain is frozen with nothing held, so older advertisements have nothing to change.
    Frozen,
    /// An operator said to go no further.
    Depth,
    /// The queue takes no more.
    Full,
    /// The next advertisement is not served, for this reason.
    Unserved(String),
}

impl Queue {
    pub(crate) fn is_idle(&self) -> bool {
        self.len == 0 && self.walk.is_none() && self.discarding.is_none()
    }
}
