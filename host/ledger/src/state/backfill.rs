//! The stretches of a chain that lie unread or unindexed behind our place, and the pass that
//! fills them.

use bytes::Bytes;
use itertools::Itertools;
use usher_ipni::Cid;

use super::{Point, Retry};
use crate::{Time, ValueId};

/// More than this many become one for each purpose, which spans the whole chain.
const MAX_STRETCHES: usize = 32;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Backfill {
    pub(crate) stretches: Vec<Stretch>,
    /// A resync is to check all that is held against the chain.
    pub(crate) wants_audit: bool,
    pub(crate) pass: Option<Pass>,
    /// The number of the last pass begun.
    pub(crate) last_pass: u64,
    /// The key from which notes of a pass may be stored. They are deleted before the next begins.
    pub(crate) notes_from: Option<Vec<u8>>,
    /// Neither this advertisement nor any before it has been read here.
    pub(crate) floor: Option<Cid>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stretch {
    /// Its newest advertisement. `None` is the chain's head when a pass begins.
    pub(crate) from: Option<Cid>,
    /// It ends once all of these are passed. Empty is the start of the chain.
    pub(crate) until: Vec<Point>,
    /// It also ends after this many advertisements.
    pub(crate) depth: Option<u32>,
    pub(crate) purpose: Purpose,
    /// Its removals and updates have been applied, which is all that a frozen chain can do.
    pub(crate) is_read: bool,
    pub(crate) stage: Stage,
    /// What a pass could not get past on its way here. None sets out again until that is served.
    pub(crate) blocked: Option<Blocked>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    /// Only to be read, as its entries are not this holder's to index.
    Read,
    /// To be indexed, here or by a successor.
    Index,
    /// To be indexed, as it was passed while frozen. The resume point stays before it meanwhile.
    CatchUp,
    /// To be indexed, after which nothing is left to earlier holders.
    Resync,
    /// To be searched for what was skipped before the upgrade.
    Upgrade,
}

/// How far the present pass has come with a stretch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    /// It is for a later pass.
    Waiting,
    Ahead,
    /// With how many of its end points have been passed.
    Entered(u32),
}

/// One reading of a chain, from the head back.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pass {
    pub(crate) number: u64,
    /// The segment of the head that it began at. All that it reads joins that one.
    pub(crate) segment: u32,
    /// What comes next. `None` is past the start of the chain.
    pub(crate) at: Option<Cid>,
    /// The same, if that is not served.
    pub(crate) stuck: Option<Blocked>,
    /// It has read all that an audit needs, and looks for orphans from this value on.
    pub(crate) sweeping: Option<ValueId>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Blocked {
    pub(crate) ad: Cid,
    pub(crate) reason: String,
    pub(crate) retry: Retry,
}

/// What advertisements newer than a pass has come to have decided about a context.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ContextNote {
    pub(crate) is_removed: bool,
    pub(crate) metadata: Option<Bytes>,
    pub(crate) has_extension: bool,
}

/// The same, about a provider.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ProviderNote {
    pub(crate) has_ad: bool,
    pub(crate) has_addrs: bool,
    pub(crate) has_chain_wide: bool,
}

impl Stretch {
    pub(crate) fn new(purpose: Purpose, from: Option<Cid>, until: Vec<Point>) -> Self {
        let is_read = purpose == Purpose::Upgrade;
        Self { from, until, depth: None, purpose, is_read, stage: Stage::Waiting, blocked: None }
    }

    pub(crate) fn whole_chain(purpose: Purpose) -> Self {
        Self::new(purpose, None, Vec::new())
    }

    pub(crate) fn is_to_index(&self) -> bool {
        matches!(self.purpose, Purpose::Index | Purpose::CatchUp | Purpose::Resync)
    }

    fn is_same_as(&self, other: &Self) -> bool {
        let key = |it: &Self| (it.from, it.depth, it.purpose, it.is_read, it.stage);
        key(self) == key(other) && self.until == other.until
    }

    pub(crate) fn is_entered(&self) -> bool {
        matches!(self.stage, Stage::Entered(_))
    }

    pub(crate) fn needs_pass(&self, is_frozen: bool) -> bool {
        !(is_frozen && self.is_read)
    }
}

impl Backfill {
    pub(crate) fn add(&mut self, stretch: Stretch) {
        // The present pass would not come to it, and may be stuck for a long time.
        if self.pass.as_ref().is_some_and(|pass| pass.stuck.is_some() && pass.sweeping.is_none()) {
            self.suspend_pass();
        }
        self.stretches.push(stretch);
        self.drop_repeats();
        if self.stretches.len() > MAX_STRETCHES {
            self.restart();
            for stretch in &mut self.stretches {
                if matches!(stretch.purpose, Purpose::Read | Purpose::Index) {
                    *stretch = Stretch::whole_chain(stretch.purpose);
                }
            }
            self.drop_repeats();
        }
    }

    fn drop_repeats(&mut self) {
        let stretches = std::mem::take(&mut self.stretches);
        for stretch in stretches {
            if !self.stretches.iter().any(|other| other.is_same_as(&stretch)) {
                self.stretches.push(stretch);
            }
        }
    }

    pub(crate) fn has(&self, purpose: Purpose) -> bool {
        self.stretches.iter().any(|stretch| stretch.purpose == purpose)
    }

    pub(crate) fn has_unread(&self) -> bool {
        self.stretches.iter().any(|stretch| !stretch.is_read)
    }

    /// Whether a new pass would get anywhere.
    pub(crate) fn needs_pass(&self, is_frozen: bool) -> bool {
        let mut open = self.stretches.iter().filter(|stretch| stretch.needs_pass(is_frozen));
        open.any(|stretch| stretch.blocked.is_none())
            || (self.wants_audit && self.next_probe(is_frozen).is_none())
    }

    /// Of what blocks stretches, that which is to be asked for first.
    pub(crate) fn next_probe(&self, is_frozen: bool) -> Option<&Blocked> {
        let open = self.stretches.iter().filter(|stretch| stretch.needs_pass(is_frozen));
        open.flat_map(|stretch| &stretch.blocked).min_by_key(|blocked| blocked.retry.due())
    }

    /// Records whether `ad`, which blocks stretches, is served now.
    pub(crate) fn record_probe(&mut self, ad: Cid, failure: Option<String>, now: Time) {
        for stretch in &mut self.stretches {
            if let Some(Blocked { retry, .. }) = stretch.blocked.take_if(|blocked| blocked.ad == ad)
            {
                let retry = retry.after_failure(now);
                stretch.blocked = failure.clone().map(|reason| Blocked { ad, reason, retry });
            }
        }
    }

    /// Ends the present pass. What it was to read is blocked by whatever it is stuck at.
    pub(crate) fn suspend_pass(&mut self) {
        let stuck = self.pass.take().and_then(|pass| pass.stuck);
        if let Some(stuck) = &stuck
            && self.wants_audit
            && self.stretches.iter().all(|stretch| stretch.stage == Stage::Waiting)
        {
            let rest = Stretch::new(Purpose::Read, Some(stuck.ad), Vec::new());
            self.stretches.push(Stretch { stage: Stage::Ahead, ..rest });
        }
        for stretch in self.stretches.iter_mut().filter(|it| it.stage != Stage::Waiting) {
            (stretch.stage, stretch.blocked) = (Stage::Waiting, stuck.clone());
        }
        self.drop_repeats();
    }

    /// Has a new pass begin as soon as it can, whatever was not served before.
    pub(crate) fn restart(&mut self) {
        self.pass = None;
        for stretch in &mut self.stretches {
            (stretch.stage, stretch.blocked) = (Stage::Waiting, None);
        }
    }

    pub(crate) fn obstacles(&self) -> impl DoubleEndedIterator<Item = &Blocked> {
        let blocked = self.stretches.iter().flat_map(|stretch| &stretch.blocked);
        blocked.chain(self.pass.iter().flat_map(|pass| &pass.stuck))
    }

    pub(crate) fn retry_now(&mut self) {
        let blocked = self.stretches.iter_mut().flat_map(|stretch| &mut stretch.blocked);
        for obstacle in blocked.chain(self.pass.iter_mut().flat_map(|pass| &mut pass.stuck)) {
            obstacle.retry = Retry::default();
        }
    }

    /// How many stretches there are to report. Several for one purpose each can begin together.
    pub(crate) fn missing(&self) -> usize {
        let reported = self.stretches.iter().filter(|it| it.purpose != Purpose::Upgrade);
        reported.unique_by(|stretch| stretch.from).count()
    }
}
