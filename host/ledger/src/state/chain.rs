//! One publisher's chain: whether it is ours, our place in it, and the work in hand.

use usher_ipni::admin::{Assignment, Coverage};
use usher_ipni::{Addr, Cid, PeerId, Rate};

use super::{AddressBook, Backfill, Gaps, Node, Purpose, Queue, Stage};
use crate::Time;

/// All that is kept of one publisher, but for its advertisements.
#[derive(Clone, Debug, PartialEq)]
pub struct Chain {
    pub(crate) publisher: PeerId,
    /// Stands for the publisher in keys.
    pub(crate) number: u64,
    /// Changes with each order that voids the work in hand.
    pub(crate) epoch: u64,
    /// Outside a pool, a chain assigns itself once it proves to be real.
    pub(crate) terms: Option<Terms>,
    /// When it was frozen singly.
    pub(crate) frozen_at: Option<Time>,
    pub(crate) addresses: AddressBook,
    pub(crate) news: News,
    pub(crate) cursor: Cursor,
    pub(crate) queue: Queue,
    pub(crate) gaps: Gaps,
    pub(crate) backfill: Backfill,
    /// How many of its receipts have each of the two outcomes.
    pub(crate) skipped: u64,
    pub(crate) skipped_before_upgrade: u64,
    /// It is in the index of chains with gaps.
    pub(crate) is_listed: bool,
    pub(crate) rate: Rate,
}

/// The terms of an assignment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Terms {
    pub(crate) continued: Option<PeerId>,
    pub(crate) turn: u32,
}

/// Reasons to ask the publisher for something new.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct News {
    pub(crate) announced: Option<Announced>,
    pub(crate) announced_at: Time,
    /// Requests for the signed head are numbered, so that a reply answers no later one.
    pub(crate) head_asked: u64,
    pub(crate) head_answered: u64,
    /// The answer to this request is what the chain says now, even if that is a step back.
    pub(crate) resync_asked: u64,
    /// How far back the next walk may go, if an operator said.
    pub(crate) depth: Option<u32>,
    /// The last announced advertisement that was invalid, and why. It is not fetched again.
    pub(crate) refused: Option<(Cid, String)>,
}

/// What somebody said of a chain. Nothing in it is proven.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Announced {
    /// `None` asks for the signed head.
    pub(crate) ad: Option<Cid>,
    pub(crate) addrs: Vec<Addr>,
}

/// Our place in a chain.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Cursor {
    /// The newest advertisement accepted.
    pub(crate) tip: Option<Cid>,
    /// The newest advertisement applied, frozen or not.
    pub(crate) head: Option<Cid>,
    pub(crate) head_time: Time,
    /// Counts the breaks in the line of applied advertisements, up to the head.
    pub(crate) segment: u32,
    /// Where a successor would go on from, and so the freeze point. Empty is the start.
    pub(crate) resume: Vec<Point>,
    /// The resume points came with a handoff, and no walk has looked for them yet.
    pub(crate) seeks_resume: bool,
    /// They stay where they are until a catch-up is over.
    pub(crate) holds_resume: bool,
    /// Some of the chain's entries were left to an earlier holder.
    pub(crate) is_inherited: bool,
    /// An operator gave up part of the chain.
    pub(crate) is_given_up: bool,
    /// Something may be held that the chain no longer has.
    pub(crate) has_diverged: bool,
    /// Tips that were left for another branch. If the chain goes on from one, that was a mistake.
    pub(crate) abandoned: Vec<Cid>,
    /// The tip that a resync stepped back from, on the word of a head that may have been stale.
    pub(crate) rewound_from: Option<Cid>,
}

/// A place in a chain, after which indexing resumes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Point {
    /// Whose place it is, if not everyone's. A Go indexer has one for each provider.
    pub(crate) provider: Option<PeerId>,
    /// `None` is the start of the chain.
    pub(crate) ad: Option<Cid>,
    /// The advertisement itself may not have been indexed.
    pub(crate) is_unsure: bool,
}

impl Chain {
    pub(crate) fn new(publisher: PeerId, number: u64) -> Self {
        Self {
            publisher,
            number,
            epoch: 0,
            terms: None,
            frozen_at: None,
            addresses: AddressBook::default(),
            news: News::default(),
            cursor: Cursor::default(),
            queue: Queue::default(),
            gaps: Gaps::default(),
            backfill: Backfill::default(),
            skipped: 0,
            skipped_before_upgrade: 0,
            is_listed: false,
            rate: Rate::default(),
        }
    }

    /// Whose chain it is.
    pub fn publisher(&self) -> PeerId {
        self.publisher
    }

    /// How `/ingest/assigned` lists it, if it does.
    pub fn assignment(&self) -> Option<Assignment> {
        let Terms { continued, turn } = self.terms?;
        let (frozen, coverage) = (self.frozen_at.is_some(), self.coverage());
        Some(Assignment { publisher: self.publisher, continued, frozen, turn, coverage })
    }

    /// Whether it is assigned to this indexer.
    pub fn is_assigned(&self) -> bool {
        self.terms.is_some()
    }

    /// What is missing behind our place.
    pub fn coverage(&self) -> Coverage {
        Coverage {
            missing_ads: self.gaps.count,
            missing_stretches: self.backfill.missing() as u32,
            skipped_before_upgrade: self.skipped_before_upgrade,
            skipped_ads: self.skipped,
            given_up: self.cursor.is_given_up,
            inherited: self.cursor.is_inherited,
            resyncing: self.backfill.wants_audit,
        }
    }

    /// The last failure to fetch what is missing.
    pub fn gap_reason(&self) -> Option<&str> {
        let of_stretch = self.backfill.obstacles().next_back().map(|obstacle| &obstacle.reason);
        of_stretch.or(self.gaps.last_reason.as_ref()).map(String::as_str)
    }

    /// How many advertisements are known of, but not yet applied.
    pub fn lag(&self) -> u64 {
        self.queue.len + self.queue.walk.as_ref().map_or(0, |walk| walk.depth.into())
    }

    /// When it stopped being indexed, singly or with the whole node.
    pub fn frozen_since(&self, node: &Node) -> Option<Time> {
        self.frozen_at.or(node.frozen.as_ref().map(|freeze| freeze.at))
    }

    /// Multihashes a second.
    pub fn rate(&self, node: &Node, now: Time) -> Option<f64> {
        self.rate.per_second(self.frozen_since(node).unwrap_or(now))
    }

    /// Whether anything shows that the publisher exists. Anyone can announce in any name.
    pub fn is_proven(&self) -> bool {
        self.addresses.is_proven()
    }

    /// Whether there is nothing to it but somebody's word.
    pub fn is_stranger(&self) -> bool {
        self.terms.is_none() && self.is_blank()
    }

    /// Whether any of it has been applied, here or by an earlier holder.
    pub fn has_place(&self) -> bool {
        self.cursor.head.is_some() || !self.cursor.resume.is_empty()
    }

    /// Whether its publisher is to be polled at every round. Go's assigner stops forwarding to
    /// some holders after a handoff, and a head that a resync stepped back to may have been stale.
    pub fn needs_frequent_polls(&self, node: &Node) -> bool {
        self.frozen_since(node).is_some()
            || self.terms.is_some_and(|terms| terms.continued.is_some())
            || self.cursor.rewound_from.is_some()
    }

    /// For how many seconds nothing new has been applied.
    pub fn quiet_for(&self, now: Time) -> u64 {
        now.saturating_sub(self.cursor.head_time)
    }

    /// Whether there is news to follow or a queue to apply.
    pub fn has_new_work(&self) -> bool {
        self.news.announced.is_some() || self.news.wants_head() || !self.queue.is_idle()
    }

    /// When there is next something to do in the background.
    pub fn background_due(&self, node: &Node) -> Option<Time> {
        let is_frozen = self.frozen_since(node).is_some();
        self.gaps_due(is_frozen).into_iter().chain(self.backfill_due(is_frozen)).min()
    }

    pub(crate) fn gaps_due(&self, is_frozen: bool) -> Option<Time> {
        let Gaps { count, due, due_early, .. } = self.gaps;
        (count > 0 && !is_frozen).then(|| self.due_between(due_early, due))
    }

    pub(crate) fn backfill_due(&self, is_frozen: bool) -> Option<Time> {
        let backfill = &self.backfill;
        let obstacle = match &backfill.pass {
            Some(pass) => pass.stuck.as_ref().filter(|_| pass.sweeping.is_none()),
            None if backfill.notes_from.is_some() => None,
            None if self.cursor.head.is_none() => return None,
            None if backfill.needs_pass(is_frozen) => None,
            None => Some(backfill.next_probe(is_frozen)?),
        };
        Some(obstacle.map_or(0, |it| self.due_between(it.retry.due_early(), it.retry.due())))
    }

    /// An announce from the early time on brings a retry forward.
    fn due_between(&self, early: Time, due: Time) -> Time {
        if self.news.announced_at >= early { early } else { due }
    }

    /// Whether nothing is known of the chain, not even where to ask.
    pub(crate) fn is_blank(&self) -> bool {
        !self.is_proven() && self.cursor.tip.is_none() && self.cursor.resume.is_empty()
    }

    /// Whether an advertisement that is unknown here could still be an old one.
    pub(crate) fn has_unread_parts(&self) -> bool {
        let Cursor { is_inherited, is_given_up, .. } = self.cursor;
        is_inherited || is_given_up || self.backfill.has_unread() || self.backfill.floor.is_some()
    }

    /// Panics unless the parts agree with each other.
    pub(crate) fn assert_invariants(&self) {
        let Self { news, cursor, queue, gaps, backfill, .. } = self;
        assert!(news.head_answered <= news.head_asked, "a head was answered unasked");
        assert!(
            queue.done.walk <= queue.accepted,
            "a step was applied before its walk was accepted"
        );
        assert!(queue.accepted <= queue.last_walk, "a walk was accepted before it began");
        assert!(
            queue.len > 0 || cursor.head == cursor.tip,
            "an empty queue left the tip unapplied"
        );
        assert!(queue.len > 0 || queue.partial.is_none(), "an empty queue has a download");
        assert!(queue.walk.is_none() || queue.discarding.is_none(), "a walk is being discarded");
        assert!(!cursor.seeks_resume || !cursor.resume.is_empty(), "there is no point to seek");
        assert!(cursor.holds_resume || !backfill.has(Purpose::CatchUp), "a catch-up could be lost");
        assert!(gaps.untried <= gaps.count, "more gaps are untried than exist");
        let is_waiting = backfill.stretches.iter().all(|stretch| stretch.stage == Stage::Waiting);
        assert!(backfill.pass.is_some() || is_waiting, "a stretch is being read by no pass");
        assert!(
            backfill.pass.is_none() || backfill.notes_from.is_some(),
            "a pass would leave its notes"
        );
    }
}

impl News {
    pub(crate) fn wants_head(&self) -> bool {
        self.head_answered < self.head_asked
    }

    pub(crate) fn ask_head(&mut self) {
        self.head_asked += 1;
    }
}

impl Point {
    pub(crate) fn at(ad: Cid) -> Self {
        Self { provider: None, ad: Some(ad), is_unsure: false }
    }

    /// Whether it is passed on coming to `ad`, before that is read.
    pub(crate) fn is_reached_at(&self, ad: Option<Cid>) -> bool {
        self.ad == ad && (ad.is_none() || !self.is_unsure)
    }
}
