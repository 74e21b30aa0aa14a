//! One publisher's chain: whether it is ours, our place in it, and the work in hand.

use serde::{Deserialize, Serialize};
use usher_ipni::admin::Assignment;
use usher_ipni::{Addr, Cid, PeerId, Rate};

use super::{Node, Time, Walk};

/// How long an address that a publisher has left is still asked for what the new one lacks.
const FORMER_KEPT_FOR: Time = 24 * 3600;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Chain {
    pub(crate) publisher: PeerId,
    /// Stands for the publisher in keys.
    pub(super) number: u64,
    /// Outside a pool, a chain assigns itself once it proves to be real.
    pub(super) tenure: Option<Tenure>,
    /// When it was frozen singly.
    pub(super) frozen_at: Option<Time>,
    /// Addresses that have served its signed head or a new valid advertisement.
    pub(crate) addrs: Vec<Addr>,
    /// The path under which they did.
    pub(crate) path: Option<String>,
    /// Where it was before. Anyone can move it, by relaying its signed head.
    pub(super) former: Vec<Former>,

    pub(crate) announced: Option<Announced>,
    pub(crate) wants_head: bool,
    /// How far back the next walk may go, if an operator said.
    pub(super) depth: Option<u32>,
    /// The last advertisement that could not start a walk, and why. It is not fetched again.
    pub(crate) refused: Option<(Cid, String)>,

    /// The newest advertisement known.
    pub(super) tip: Option<Cid>,
    /// The newest advertisement applied, frozen or not.
    pub(crate) head: Option<Cid>,
    pub(crate) head_time: Time,
    /// Where indexing goes on from, and so the freeze point. Empty means from the start.
    pub(super) resume: Vec<Point>,
    /// Some of the chain's entries were left to an earlier holder.
    pub(crate) inherited: bool,
    /// Everything not yet held is to be indexed, from the start.
    pub(super) resyncing: bool,
    pub(super) replay: Replay,

    pub(crate) queue: Queue,
    pub(super) rate: Rate,
}

/// How far back advertisements must be applied again, even if the chain freezes first. Going
/// through old ones sets old metadata and extended providers, which only the rest put right.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Replay {
    None,
    FromResumePoint,
    /// A replay was cut short, and the resume point may have moved past where it had come to.
    FromLastFinal,
}

/// A place where a chain was served, until it was found at another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Former {
    pub(crate) addrs: Vec<Addr>,
    pub(crate) path: Option<String>,
    pub(super) left_at: Time,
}

/// The terms of an assignment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Tenure {
    pub(super) continued: Option<PeerId>,
    pub(super) turn: u32,
}

/// What somebody said of a chain. Nothing in it is proven.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Announced {
    /// `None` asks for the signed head.
    pub(crate) ad: Option<Cid>,
    pub(crate) addrs: Vec<Addr>,
}

/// A place in a chain, after which indexing resumes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Point {
    /// Whose place it is, if not everyone's. A Go indexer has one for each provider.
    pub(super) provider: Option<PeerId>,
    /// `None` is the start of the chain.
    pub(super) ad: Option<Cid>,
    /// The advertisement itself may not have been indexed.
    pub(super) unsure: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Queue {
    /// Changes when the queue is reset, which voids work that was planned before.
    pub(super) epoch: u64,
    /// Steps from walks before this one are abandoned.
    pub(super) first_walk: u64,
    pub(super) next_walk: u64,
    /// Walks yet to reach their end, newest last. Nothing is applied until they have.
    pub(crate) walks: Vec<Walk>,
    /// The queue does not lead on from our place, so the publisher must confirm it.
    pub(crate) doubted: bool,
    /// The last step taken off the queue.
    pub(crate) done: Position,
    pub(crate) len: u64,
    /// An advertisement that is partly stored, and how many of its multihashes are.
    pub(super) partial: Option<(Cid, u64)>,
}

/// Orders a queue, oldest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(super) walk: u64,
    /// Counts down from the tip.
    pub(super) height: u32,
}

/// Names the chain that a piece of work was planned for, as it was then.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Visit {
    pub(super) publisher: PeerId,
    pub(super) epoch: u64,
}

impl Chain {
    pub(super) fn new(publisher: PeerId, number: u64) -> Self {
        Self {
            publisher,
            number,
            tenure: None,
            frozen_at: None,
            addrs: Vec::new(),
            path: None,
            former: Vec::new(),
            announced: None,
            wants_head: false,
            depth: None,
            refused: None,
            tip: None,
            head: None,
            head_time: 0,
            resume: Vec::new(),
            inherited: false,
            resyncing: false,
            replay: Replay::None,
            queue: Queue::default(),
            rate: Rate::default(),
        }
    }

    pub(crate) fn visit(&self) -> Visit {
        Visit { publisher: self.publisher, epoch: self.queue.epoch }
    }

    pub(crate) fn assignment(&self) -> Option<Assignment> {
        let Tenure { continued, turn } = self.tenure?;
        let frozen = self.frozen_at.is_some();
        Some(Assignment { publisher: self.publisher, continued, frozen, turn, coverage: Default::default() })
    }

    /// When it stopped being indexed, singly or with the whole node.
    pub(crate) fn frozen_since(&self, node: &Node) -> Option<Time> {
        self.frozen_at.or(node.frozen.as_ref().map(|freeze| freeze.at))
    }

    /// Whether anything shows that the publisher exists. Anyone can announce in any name.
    pub(crate) fn is_proven(&self) -> bool {
        !self.addrs.is_empty() || self.path.is_some()
    }

    /// The places that it has lately left, oldest first.
    pub(crate) fn former(&self, now: Time) -> impl Iterator<Item = &Former> {
        self.former.iter().filter(move |former| now < former.left_at + FORMER_KEPT_FOR)
    }

    /// Whether any of the chain has been applied, here or by an earlier holder.
    pub(super) fn has_place(&self) -> bool {
        self.head.is_some() || !self.resume.is_empty()
    }

    /// Whether nothing is known of the chain, not even where to ask.
    pub(super) fn is_blank(&self) -> bool {
        !self.is_proven() && self.tip.is_none() && self.resume.is_empty()
    }

    pub(crate) fn has_work(&self) -> bool {
        self.announced.is_some() || self.wants_head || !self.queue.is_idle()
    }

    /// Multihashes a second.
    pub(crate) fn rate(&self, node: &Node, now: Time) -> Option<f64> {
        self.rate.per_second(self.frozen_since(node).unwrap_or(now))
    }

    /// Abandons the work in hand, which was planned for another resume point or mode, and walks
    /// again from the newest advertisement known.
    pub(super) fn catch_up(&mut self) {
        self.replay = match self.replay {
            _ if self.tip.is_none() => Replay::None,
            Replay::None => Replay::FromResumePoint,
            _ => Replay::FromLastFinal,
        };
        self.queue.epoch += 1;
        self.queue.first_walk = self.queue.next_walk;
        self.queue.walks.clear();
        self.queue.doubted = false;
        self.wants_head = !self.is_blank();
        if let Some(tip) = self.tip {
            self.announced.get_or_insert(Announced { ad: Some(tip), addrs: Vec::new() });
        }
    }
}

impl Queue {
    /// Whether it has work that has not been abandoned.
    pub(super) fn is_in_use(&self) -> bool {
        self.first_walk < self.next_walk && !self.is_idle()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.len == 0 && self.walks.is_empty() && !self.doubted
    }
}
