//! Reading a chain newest first, to fill the stretches behind our place.

use usher_ipni::Cid;

use super::effects::Order;
use super::notes::remainder;
use super::verdict::{Circumstances, Verdict, judge};
use super::{Applied, Rejected, require};
use crate::schema::{keys, v1};
use crate::state::{
    Blocked, Chain, Gap, Outcome, Pass, Point, Purpose, Receipt, Stage, Step, Stretch,
};
use crate::txn::{Typed, receipt};
use crate::{Result, Txn};

/// A pass that has been stuck for this many tries, about an hour, is ended. Its notes would
/// otherwise grow with every new advertisement.
const MAX_STUCK_TRIES: u32 = 20;

impl Chain {
    /// Whether the head is the newest advertisement that is known, as a pass needs it to be.
    pub(crate) fn can_begin_pass(&self, is_frozen: bool) -> bool {
        // If that step back was a mistake, a frozen chain could not fetch again what a pass removed.
        if is_frozen && self.cursor.rewound_from.is_some() {
            return false;
        }
        let backfill = &self.backfill;
        let is_clear = backfill.pass.is_none() && backfill.notes_from.is_none();
        is_clear && self.queue.is_idle() && self.cursor.head.is_some() && !self.cursor.seeks_resume
    }

    fn pass_numbered(&mut self, number: u64) -> std::result::Result<&mut Pass, Rejected> {
        self.backfill.pass.as_mut().filter(|pass| pass.number == number).ok_or(Rejected::Stale)
    }

    /// Moves the pass to `at`, entering and leaving stretches, and ends it after the last.
    fn arrive(&mut self, at: Option<Cid>, is_frozen: bool) {
        let mut stretches = std::mem::take(&mut self.backfill.stretches);
        stretches.retain_mut(|stretch| {
            let can_finish = !is_frozen || stretch.purpose == Purpose::Read;
            let begins_here = match stretch.from {
                Some(_) => stretch.from == at && stretch.needs_pass(is_frozen),
                None => stretch.stage == Stage::Ahead,
            };
            if begins_here && !stretch.is_entered() {
                (stretch.stage, stretch.blocked) = (Stage::Entered(0), None);
            }
            match &mut stretch.stage {
                Stage::Entered(passed) => *passed += count(&stretch.until, |p| p.is_reached_at(at)),
                // It was on a branch that the chain has left, but its older end may not be.
                Stage::Ahead if at.is_none() => {
                    (stretch.from, stretch.stage) = (None, Stage::Waiting)
                }
                _ => {}
            }
            if !stretch.is_entered() {
                return true;
            }
            if at.is_some() && !self.is_at_end_of(stretch) {
                stretch.from = if can_finish { at } else { stretch.from };
                return true;
            }
            match stretch.purpose {
                _ if !can_finish => (stretch.is_read, stretch.stage) = (true, Stage::Waiting),
                Purpose::Resync => {
                    (self.cursor.is_inherited, self.cursor.is_given_up) = (false, false)
                }
                Purpose::Upgrade => self.skipped_before_upgrade = 0,
                _ => {}
            }
            !can_finish
        });

        let is_over = stretches.iter().all(|stretch| stretch.stage == Stage::Waiting);
        self.backfill.stretches = stretches;
        let pass = self.backfill.pass.as_mut().expect("a pass is under way");
        pass.at = at;
        match (self.backfill.wants_audit, at) {
            (true, None) => self.begin_sweep(),
            (false, _) if is_over => self.backfill.pass = None,
            _ => {}
        }
    }

    fn is_at_end_of(&self, stretch: &Stretch) -> bool {
        let Stretch { until, stage, .. } = stretch;
        let has_passed = matches!(*stage, Stage::Entered(n) if n > 0 && n as usize >= until.len());
        let has_found_all = stretch.purpose == Purpose::Upgrade && self.skipped_before_upgrade == 0;
        has_passed || has_found_all || stretch.depth == Some(0)
    }

    /// Notes that the pass has read `ad`.
    fn leave(&mut self, ad: Cid) {
        for stretch in &mut self.backfill.stretches {
            if let Stage::Entered(passed) = &mut stretch.stage {
                *passed += count(&stretch.until, |point| point.is_unsure && point.ad == Some(ad));
                stretch.depth = stretch.depth.map(|depth| depth.saturating_sub(1));
            }
        }
    }
}

fn count(points: &[Point], is_counted: impl Fn(&Point) -> bool) -> u32 {
    points.iter().filter(|point| is_counted(point)).count() as u32
}

impl Txn<'_> {
    pub(crate) fn begin_pass(&mut self, chain: &mut Chain) -> Applied {
        let is_frozen = self.is_frozen(chain)?;
        require(chain.can_begin_pass(is_frozen) && chain.backfill.needs_pass(is_frozen))?;
        let (backfill, at, segment) =
            (&mut chain.backfill, chain.cursor.head, chain.cursor.segment);
        backfill.last_pass += 1;
        let number = backfill.last_pass;
        backfill.pass = Some(Pass { number, segment, at, stuck: None, sweeping: None });
        backfill.notes_from = Some(keys::notes::<()>(chain.number).bytes);
        // An audit goes all the way in any case.
        let is_planned = |it: &&mut Stretch| {
            it.needs_pass(is_frozen) && (it.blocked.is_none() || backfill.wants_audit)
        };
        for stretch in backfill.stretches.iter_mut().filter(is_planned) {
            (stretch.stage, stretch.blocked) = (Stage::Ahead, None);
        }
        chain.arrive(at, is_frozen);
        Ok(())
    }

    /// Applies what pass `number` has read, as far as it needs to go.
    pub(crate) fn advance_pass(
        &mut self,
        chain: &mut Chain,
        number: u64,
        steps: Vec<Step>,
    ) -> Applied {
        let pass = chain.pass_numbered(number)?;
        require(pass.at == steps.first().map(|step| step.cid))?;
        pass.stuck = None;
        let is_frozen = self.is_frozen(chain)?;
        for step in steps {
            let Some(Pass { segment, sweeping: None, .. }) = chain.backfill.pass else { break };
            let (cid, previous) = (step.cid, step.previous);
            self.apply_late(chain, step, segment, is_frozen)?;
            if chain.backfill.floor == Some(cid) {
                chain.backfill.floor = previous;
            }
            if chain.backfill.pass.is_some() {
                chain.leave(cid);
                chain.arrive(previous, is_frozen);
            }
        }
        Ok(())
    }

    /// Records that the advertisement that pass `number` needs next is not served.
    pub(crate) fn stall_pass(&mut self, chain: &mut Chain, number: u64, reason: String) -> Applied {
        let pass = chain.pass_numbered(number)?;
        let ad = pass.at.ok_or(Rejected::Stale)?;
        let retry = pass.stuck.take().map(|stuck| stuck.retry).unwrap_or_default();
        let retry = retry.after_failure(self.now);
        pass.stuck = Some(Blocked { ad, reason, retry });
        let is_frozen = self.is_frozen(chain)?;
        let is_kept_waiting = |stretch: &Stretch| {
            let is_due = stretch.blocked.as_ref().is_none_or(|it| it.retry.due() <= self.now);
            stretch.stage == Stage::Waiting && stretch.needs_pass(is_frozen) && is_due
        };
        if chain.backfill.wants_audit && chain.backfill.floor == Some(ad) {
            chain.begin_sweep();
        } else if retry.failures >= MAX_STUCK_TRIES
            || chain.backfill.stretches.iter().any(is_kept_waiting)
        {
            chain.backfill.suspend_pass();
        }
        Ok(())
    }

    fn apply_late(
        &mut self,
        chain: &mut Chain,
        mut step: Step,
        segment: u32,
        is_frozen: bool,
    ) -> Result<()> {
        let receipt = receipt(self, chain.number, step.cid)?;
        let mut is_removed_later = false;
        match step.ad {
            Ok(ad) => {
                let rest;
                (rest, is_removed_later) = remainder(self, chain, ad)?;
                step.ad = Ok(rest);
            }
            // The operator's rules have changed since it was indexed.
            Err(_) => chain.cursor.has_diverged |= receipt.outcome == Some(Outcome::Indexed),
        }
        if is_removed_later && !is_frozen {
            self.drop_if_held(chain, &receipt)?;
        }
        self.reopen_cut(chain, &step, &receipt)?;

        let mut entered = chain.backfill.stretches.iter().filter(|stretch| stretch.is_entered());
        let is_owed = entered.any(Stretch::is_to_index);
        let circumstances = Circumstances { is_frozen, is_owed, is_removed_later };
        let verdict = judge(self, chain, &step, &receipt, circumstances)?;
        let mut bound = None;
        if let (Verdict::Index(first), Ok(ad)) = (&verdict, &step.ad) {
            let value = self.bind(chain, ad, &receipt, segment)?;
            if let Some(open) = self.read(keys::gap(self, chain.number, value, step.cid))? {
                self.close_gap(chain, &open);
            }
            bound = Some((value, self.open_gap(chain, Gap::new(step.cid, value, *first))));
        }
        let order = Order::Late { is_first_reading: !receipt.is_applied };
        self.apply_step(chain, (&step, receipt), verdict, bound, order)
    }

    /// A value has outlived the removal of `ad`, because a later advertisement added to it too.
    fn drop_if_held(&mut self, chain: &mut Chain, receipt: &Receipt) -> Result<()> {
        if let Some(id) = receipt.value
            && let Some(value) = self.read(keys::value(id))?.filter(|it| it.chain == chain.number)
        {
            self.fetch_again(chain, id, &value)?;
        }
        Ok(())
    }

    /// Before the upgrade, a chain was taken to start after an advertisement that was unreadable.
    fn reopen_cut(&mut self, chain: &mut Chain, step: &Step, receipt: &Receipt) -> Result<()> {
        if let Some(Outcome::SkippedBeforeUpgrade(reason)) = &receipt.outcome
            && v1::may_have_cut_chain(reason)
            && let Some(previous) = step.previous
            && !crate::txn::receipt(self, chain.number, previous)?.is_applied
        {
            let stretch = Stretch::new(Purpose::Index, Some(previous), Vec::new());
            chain.backfill.add(Stretch { stage: Stage::Ahead, ..stretch });
        }
        Ok(())
    }
}
