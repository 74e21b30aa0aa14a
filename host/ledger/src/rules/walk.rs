//! Following a chain back from a new tip, and deciding whether to believe what it leads to.

use itertools::Itertools;
use usher_ipni::Cid;

use super::authority::proves_itself;
use super::place::holds_nothing;
use super::{Applied, Rejected};
use crate::schema::keys;
use crate::state::{
    Ad, AdBlock, Blocked, Chain, Ending, Point, Position, Purpose, Receipt, Retry, Step, Stretch,
    Walk,
};
use crate::txn::{BATCH_RECORDS, Typed, receipt};
use crate::{Records, Result, Settings, Time, Txn};

/// For providers beyond these, addresses are simply applied in order.
const MAX_NEWEST_ADDRS: usize = 32;
/// A walk this long may be on its way from an old tip to the start of the chain.
const SUSPECT_DEPTH: u32 = 256;
const MAX_ABANDONED_TIPS: usize = 4;

pub(crate) enum Next {
    Fetch(Cid),
    End(Ending),
}

impl Walk {
    /// The walk that news of `tip` calls for, if any. Alternate [`next`](Self::next) and
    /// [`take`](Self::take) on it.
    pub(crate) fn begin(
        records: &dyn Records,
        chain: &Chain,
        mut tip: Cid,
        is_vouched: bool,
        now: Time,
    ) -> Result<Option<Self>> {
        let Chain { cursor, news, .. } = chain;
        if cursor.tip == Some(tip) || receipt(records, chain.number, tip)?.is_known() {
            // Anyone can replay an old head, so only a resync steps back to one: not on the word of
            // a new address, nor where what it then removes could not be fetched again.
            let is_believed = cursor.rewound_from == Some(tip)
                || (news.head_answered < news.resync_asked
                    && !chain.addresses.has_moved(now)
                    && !records.is_frozen(chain)?);
            let moves = is_believed && cursor.tip != Some(tip);
            if !is_vouched || !(moves || cursor.seeks_resume) {
                return Ok(None);
            }
            tip = cursor.tip.filter(|_| !moves).unwrap_or(tip);
        }
        Ok(Some(Self {
            number: chain.queue.last_walk + 1,
            tip,
            is_vouched,
            is_checked: false,
            at: Some(tip),
            depth: 0,
            max_depth: news.depth,
            passed: Vec::new(),
            newest_addrs: Vec::new(),
            ending: None,
        }))
    }

    /// Whether the tip is the publisher's, by its signed head or by the tip's own signature.
    pub(crate) fn trusts(&self, records: &dyn Records, chain: &Chain, tip: &Ad) -> Result<bool> {
        Ok(self.is_vouched || proves_itself(records, chain, self.tip, tip)?)
    }

    pub(crate) fn next(
        &mut self,
        records: &dyn Records,
        chain: &Chain,
        settings: &Settings,
    ) -> Result<Next> {
        let at = self.at;
        self.pass(chain, |point| point.is_reached_at(at));
        let Some(cid) = at else { return Ok(Next::End(Ending::Start)) };
        let is_empty = holds_nothing(records, chain)?;
        Ok(Next::End(if at == chain.cursor.tip || (is_empty && self.is_behind(chain)) {
            Ending::Place
        } else if receipt(records, chain.number, cid)?.is_known() {
            Ending::Fork
        } else if self.depth > 0 && is_empty && !chain.has_place() && records.is_frozen(chain)? {
            Ending::Frozen
        } else if self.max_depth.is_some_and(|max| self.depth >= max) {
            Ending::Depth
        } else if self.depth >= settings.max_walk {
            Ending::Full
        } else {
            return Ok(Next::Fetch(cid));
        }))
    }

    /// Takes the block that [`next`](Self::next) asked for.
    pub(crate) fn take(&mut self, chain: &Chain, settings: &Settings, block: AdBlock) -> Step {
        let cid = std::mem::replace(&mut self.at, block.previous).expect("a block was asked for");
        let mut step = Step::new(chain, settings, cid, block);
        step.position = Position { walk: self.number, height: u32::MAX - self.depth };
        step.is_covered = self.is_behind(chain);
        if let Ok(ad) = &mut step.ad {
            let mut passed = self.passed.iter().map(|&index| &chain.cursor.resume[index as usize]);
            step.is_covered |= passed.any(|point| point.provider == Some(ad.author.provider));
            self.freshen_addrs(ad);
        }
        self.depth += 1;
        self.pass(chain, |point| point.ad == Some(cid));
        step
    }

    /// Whether it has passed all the points that came with a handoff.
    fn is_behind(&self, chain: &Chain) -> bool {
        chain.cursor.seeks_resume && self.passed.len() == chain.cursor.resume.len()
    }

    fn pass(&mut self, chain: &Chain, is_here: impl Fn(&Point) -> bool) {
        for (index, point) in (0..).zip(&chain.cursor.resume) {
            if chain.cursor.seeks_resume && is_here(point) && !self.passed.contains(&index) {
                self.passed.push(index);
            }
        }
    }

    fn freshen_addrs(&mut self, ad: &mut Ad) {
        if let Some((_, addrs)) = self.newest_addrs.iter().find(|(by, _)| *by == ad.author) {
            ad.addrs.clone_from(addrs);
        } else if !ad.addrs.is_empty() && self.newest_addrs.len() < MAX_NEWEST_ADDRS {
            self.newest_addrs.push((ad.author, ad.addrs.clone()));
        }
    }

    /// Whether to look for its tip just behind the oldest advertisement that has been read.
    pub(crate) fn needs_check(&self, chain: &Chain) -> bool {
        let is_suspect = match self.ending {
            None => self.depth >= SUSPECT_DEPTH,
            Some(Ending::Start | Ending::Full | Ending::Unserved(_)) => true,
            Some(_) => false,
        };
        is_suspect && !self.is_checked && chain.backfill.floor.is_some()
    }

    /// Whether its tip could be an old one, announced late or replayed.
    fn needs_signed_head(&self, chain: &Chain, ending: &Ending, now: Time) -> bool {
        let is_first = chain.cursor.tip.is_none() && !chain.has_place();
        let has_passed_points = !chain.cursor.seeks_resume || self.is_behind(chain);
        let leads_on = match ending {
            Ending::Place | Ending::Frozen => has_passed_points,
            Ending::Start => chain.cursor.tip.is_none() && has_passed_points,
            Ending::Fork => false,
            Ending::Depth | Ending::Full | Ending::Unserved(_) => !chain.has_unread_parts(),
        };
        // A relay can serve an old signed head, so the addresses before it have a say.
        let may_be_replayed = chain.has_unread_parts() && chain.addresses.has_moved(now);
        !(is_first || leads_on || (self.is_vouched && !may_be_replayed))
    }
}

impl Step {
    /// A block as this chain may use it, in no queue yet.
    pub(crate) fn new(chain: &Chain, settings: &Settings, cid: Cid, block: AdBlock) -> Self {
        let ad = block.ad.and_then(|ad| match ad.author.provider {
            provider if settings.delegates.allow(chain.publisher, provider) => Ok(ad),
            provider => {
                Err(format!("its publisher may not publish for {provider}, by --publishers-for"))
            }
        });
        Self { position: Position::default(), cid, ad, previous: block.previous, is_covered: false }
    }
}

impl Txn<'_> {
    /// Stores the steps that `walk` has taken since it was last recorded, and how it stands.
    pub(crate) fn record_walk(
        &mut self,
        chain: &mut Chain,
        walk: Walk,
        steps: Vec<Step>,
    ) -> Applied {
        for step in steps {
            self.enqueue(chain, &step)?;
        }
        (chain.queue.last_walk, chain.news.depth) = (walk.number, None);
        let is_sure =
            walk.ending.as_ref().is_some_and(|end| !walk.needs_signed_head(chain, end, self.now));
        let is_sure = is_sure && !walk.needs_check(chain);
        chain.queue.walk = Some(walk);
        if is_sure { self.accept_walk(chain) } else { Ok(()) }
    }

    fn enqueue(&mut self, chain: &Chain, step: &Step) -> Result<()> {
        if let Ok(ad) = &step.ad {
            for author in ad.removes(chain.publisher) {
                let key = keys::removal(self, chain.number, author, &ad.context);
                self.update(key, |last| *last = step.position.max(*last))?;
            }
        }
        let key = keys::receipt(self, step.cid, chain.number);
        self.update(key, |receipt| receipt.queued_by = Some(step.position.walk))?;
        self.put(keys::step(chain.number, step.position), step);
        Ok(())
    }

    /// Lets the steps of the walk that has ended be applied, and records what it did not reach.
    pub(crate) fn accept_walk(&mut self, chain: &mut Chain) -> Applied {
        let is_frozen = self.is_frozen(chain)?;
        if is_frozen && chain.may_be_walking_a_stretch() {
            chain.reject_walk();
            return Ok(());
        }
        let is_empty = holds_nothing(self, chain)?;
        let walk = chain.queue.walk.take_if(|walk| walk.ending.is_some()).ok_or(Rejected::Stale)?;
        let ending = walk.ending.clone().expect("it has ended");
        let old_tip = chain.cursor.tip;
        let old_place = || old_tip.map(Point::at).into_iter().collect_vec();
        let is_behind = walk.is_behind(chain);
        let missed_points = chain.cursor.seeks_resume && !is_behind;
        let purpose = if is_frozen || is_behind { Purpose::Read } else { Purpose::Index };

        let mut blocked = None;
        if let (Ending::Unserved(reason), Some(ad)) = (&ending, walk.at) {
            let retry = Retry::default().after_failure(self.now);
            blocked = Some(Blocked { ad, reason: reason.clone(), retry });
        }
        let rest = |purpose, until| Stretch {
            blocked: blocked.clone(),
            ..Stretch::new(purpose, walk.at, until)
        };
        match &ending {
            Ending::Place | Ending::Fork if missed_points => chain.catch_up(),
            Ending::Place | Ending::Fork | Ending::Start | Ending::Frozen => {}
            Ending::Depth => chain.give_up(),
            Ending::Full | Ending::Unserved(_) if missed_points => {
                chain.backfill.add(rest(purpose, chain.cursor.resume.clone()));
                if !is_empty {
                    chain.backfill.add(rest(Purpose::Read, old_place()));
                }
            }
            Ending::Full | Ending::Unserved(_) => chain.backfill.add(rest(purpose, old_place())),
        }
        if let (Ending::Fork, Some(ad)) = (&ending, walk.at)
            && let Receipt { is_applied: true, outcome: None, .. } =
                receipt(self, chain.number, ad)?
        {
            // An operator marked it before any walk had come to it.
            chain.give_up();
        }
        if is_empty || ending == Ending::Start {
            chain.backfill.floor = walk.at;
        }
        if let Some(old_tip) = old_tip.filter(|_| ending != Ending::Place) {
            chain.leave_branch(old_tip, &walk, purpose);
        } else if walk.depth > 0 {
            chain.cursor.rewound_from = None;
        }

        (chain.cursor.tip, chain.cursor.seeks_resume) = (Some(walk.tip), false);
        chain.queue.accepted = walk.number;
        chain.queue.len += u64::from(walk.depth);
        Ok(())
    }

    /// Deletes a batch of the steps that are not to be applied.
    pub(crate) fn discard_steps(&mut self, chain: &mut Chain) -> Applied {
        let start = keys::step(chain.number, chain.queue.discarding.ok_or(Rejected::Stale)?);
        let steps = self.read_from(keys::steps(chain.number), start).take(BATCH_RECORDS);
        let steps: Vec<Step> = steps.try_collect()?;
        chain.queue.discarding = steps.get(BATCH_RECORDS - 1).map(|last| last.position);
        for step in steps {
            self.dequeue(chain, &step)?;
            let receipt = Receipt { queued_by: None, ..receipt(self, chain.number, step.cid)? };
            let key = keys::receipt(self, step.cid, chain.number);
            if receipt == Receipt::default() { self.delete(key) } else { self.put(key, &receipt) }
        }
        Ok(())
    }

    pub(super) fn dequeue(&mut self, chain: &Chain, step: &Step) -> Result<()> {
        self.delete(keys::step(chain.number, step.position));
        let Ok(ad) = &step.ad else { return Ok(()) };
        for author in ad.removes(chain.publisher) {
            let key = |records: &Self| keys::removal(records, chain.number, author, &ad.context);
            if self.read(key(self))? == Some(step.position) {
                self.delete(key(self));
            }
        }
        Ok(())
    }
}

impl Chain {
    /// Drops the walk in hand, whose tip has turned out not to be the newest.
    pub(crate) fn reject_walk(&mut self) {
        if let Some(walk) = self.queue.walk.take() {
            self.queue.discarding = Some(Position { walk: walk.number, height: 0 });
        }
    }

    /// Whether the walk in hand has ended where an unread stretch does. Its tip is then more likely
    /// a stale head from that stretch than a fork, and a frozen chain could not undo its removals.
    /// An announced tip that the head has confirmed is believed: the stretch may be the stale one.
    fn may_be_walking_a_stretch(&self) -> bool {
        let Some(Walk { ending: Some(Ending::Fork), is_vouched: true, at, .. }) = self.queue.walk
        else {
            return false;
        };
        let unread = self.backfill.stretches.iter().filter(|stretch| !stretch.is_read);
        let mut ends = unread.filter(|it| it.from.is_some()).flat_map(|stretch| &stretch.until);
        !self.backfill.wants_audit && ends.any(|point| point.ad == at)
    }

    /// Notes that `walk` did not show itself to lead on from `old_tip`.
    fn leave_branch(&mut self, old_tip: Cid, walk: &Walk, purpose: Purpose) {
        let cursor = &mut self.cursor;
        cursor.has_diverged = true;
        if matches!(walk.ending, Some(Ending::Fork | Ending::Start)) {
            // The notes of a pass, and what blocks one, may be of the branch that is left.
            self.backfill.restart();
            // A stale head made old advertisements look new. A pass puts them back in order.
            if cursor.abandoned.extract_if(.., |tip| Some(*tip) == walk.at).count() > 0 {
                self.backfill.add(Stretch::new(purpose, None, vec![Point::at(old_tip)]));
            }
        }
        let is_rewind = walk.depth == 0 && cursor.rewound_from != Some(walk.tip);
        cursor.rewound_from = is_rewind.then_some(old_tip);
        if cursor.abandoned.len() == MAX_ABANDONED_TIPS {
            cursor.abandoned.remove(0);
        }
        cursor.abandoned.push(old_tip);
    }
}
