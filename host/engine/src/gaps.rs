//! Finding the parts of a chain that a lost holder took with it, and having them indexed again.
//!
//! A gap shows as a `Continued` that names an indexer which is no longer a holder. The cure is a
//! resync by the end of that line, which is costly, so as a rule an operator orders it with `forget`.
//! The host orders it where there is no doubt, or where the gap would otherwise pass out of sight.

use std::collections::BTreeSet;

use usher_ipni::PeerId;

use crate::{
    Engine, Request,
    attempts::Ending,
    calls::Outcome,
    errands::Errand,
    kept::best_first,
    pool::{Slot, Standing},
    publishers::{FreezePoint, Holding, Key},
    recovery::Lost,
    time::{Tick, Timer},
};

/// A resync that a holder has accepted, as it also does if it has just frozen.
pub(crate) struct SentResync {
    slot: Slot,
    ended: Tick,
}

impl Engine {
    /// The former holders that no longer hold their part, where that has not been ordered again.
    pub(crate) fn gaps(&self, key: Key) -> impl Iterator<Item = PeerId> {
        self.publishers[key]
            .holdings
            .iter()
            .filter_map(move |holding| self.gap_before(key, holding))
    }

    fn gap_before(&self, key: Key, holding: &Holding) -> Option<PeerId> {
        let (id, publisher) = (self.publishers.id(key), &self.publishers[key]);
        let &lost = self.missing_predecessor(publisher, holding)?;
        let mends = |holding: &Holding| {
            let holder = self.pool[holding.slot].id;
            self.marks.resyncs.contains(&id, holder) || self.marks.mended.contains(&id, holder)
        };
        // A line with no active holder cannot mend itself, so another does it.
        let mended = match self.end_of_line(publisher, holding).is_active(&self.pool) {
            true => self.onward_from(publisher, holding).any(mends),
            false => publisher.holdings.iter().any(mends),
        };
        (!mended).then_some(lost)
    }

    /// The last holders of the lines that go through a lost indexer.
    pub(crate) fn holders_after(&self, key: Key, lost: Lost) -> BTreeSet<Slot> {
        let publisher = &self.publishers[key];
        let may_have_held = lost.slot.is_some_and(|slot| {
            publisher.holding(slot).is_some() || self.pool[slot].standing() == Standing::Unread
        });
        let untraceable = may_have_held && self.was_taken_back(publisher);
        let follows = |holding: &&Holding| match lost.id {
            _ if Some(holding.slot) == lost.slot => false,
            _ if untraceable => true,
            Some(id) => holding.continued.as_deref() == Some(&id),
            // An ID that belongs to nobody in the pool is taken to be the nameless indexer's.
            None => self.gap_before(key, holding).is_some_and(|id| self.pool.find(&id).is_none()),
        };
        let followers = publisher.holdings.iter().filter(follows);
        followers.map(|holding| self.end_of_line(publisher, holding).slot).collect()
    }

    /// An indexer that has come back empty leaves no doubt and no choice.
    pub(crate) fn mend_after_wipe(&mut self, slot: Slot) {
        self.pool[slot].listed.clone().into_iter().for_each(|key| self.mend(key, slot));
    }

    /// Once this holder is gone, nothing might show that there is a gap.
    pub(crate) fn mend_hidden_gap(&mut self, key: Key, slot: Slot) {
        self.mend_gap_named_by(key, slot);
        let publisher = &self.publishers[key];
        let mut arriving = publisher.attempts.iter().filter(|attempt| attempt.action.activates());
        if self.was_taken_back(publisher) || arriving.any(|it| publisher.holding(it.slot).is_some())
        {
            self.mend(key, slot);
        }
    }

    /// An indexer is about to hold a publisher again. If it lost its part of the chain, or is the
    /// only one to name a holder that did, the line would then look whole.
    pub(crate) fn mend_on_return(&mut self, key: Key, slot: Slot) {
        self.mend_gap_named_by(key, slot);
        if self.gaps(key).any(|lost| Some(lost) == self.pool[slot].id) {
            self.order_resync(key, slot);
        }
    }

    fn mend_gap_named_by(&mut self, key: Key, slot: Slot) {
        let holding = self.publishers[key].holding(slot);
        if holding.and_then(|it| self.gap_before(key, it)).is_some() {
            self.order_resync(key, slot);
        }
    }

    /// A holder's entry is about to lose its `Continued`, if it has one.
    pub(crate) fn note_partial(&mut self, key: Key, slot: Slot) {
        let publisher = &self.publishers[key];
        if let Some(holding) = publisher.holding(slot).filter(|it| it.continued.is_some()) {
            let has_lost_source = self.missing_predecessor(publisher, holding).is_some();
            self.mark_partial(key, slot, has_lost_source);
        }
    }

    /// A handoff that the list does not show may have worked, and been undone by hand since.
    pub(crate) fn note_unseen_handoff(&mut self, key: Key, slot: Slot, ending: &Ending) {
        let publisher = &self.publishers[key];
        let Some(source) = publisher.attempt(slot).and_then(|it| it.action.source()) else {
            return;
        };
        match ending {
            _ if publisher.holding(slot).is_some() => {}
            Ending::Failed(_) => {}
            // Far more likely the source has no record, as the next read of those will show.
            Ending::Accepted
                if !self.pool[slot].is_usher() && publisher.holding(source.point).is_some() =>
            {
                self.pool[source.point].unseen_successors.insert(key, slot);
            }
            _ => self.mark_partial(key, slot, publisher.holding(source.point).is_none()),
        }
    }

    /// Ends that doubt, when the source's records have been read or no longer can be.
    pub(crate) fn settle_unseen_handoff(&mut self, key: Key, source: Slot) {
        let holding = self.publishers[key].holding(source);
        if let Some(successor) = self.pool[source].unseen_successors.swap_remove(&key)
            && holding.is_none_or(|holding| holding.point != FreezePoint::NoRecord)
        {
            self.mark_partial(key, successor, holding.is_none());
        }
    }

    /// What the partial indexers skipped may have gone with the `lost` holder.
    pub(crate) fn distrust_partial(&mut self, key: Key, lost: Slot) {
        let id = self.publishers.id(key);
        let partial = self.marks.partial.of(&id).filter_map(|indexer| self.pool.find(indexer));
        for slot in partial.filter(|&slot| slot != lost).collect::<Vec<_>>() {
            self.mark_partial(key, slot, true);
        }
    }

    fn mark_partial(&mut self, key: Key, slot: Slot, has_lost_source: bool) {
        let (id, member, marks) = (self.publishers.id(key), &self.pool[slot], self.marks.edit());
        marks.partial.add(id, member.id);
        // A handoff from an earlier point would not make a Go indexer fetch what it skipped.
        if has_lost_source && !member.is_usher() {
            marks.purged.add(id, member.id);
        }
    }

    /// Only a resync makes an indexer that has a publisher again fetch what it counts as done.
    pub(crate) fn resync_where_skipped(&mut self, key: Key) {
        let id = self.publishers.id(key);
        let is_back = |holding: &&Holding| {
            (self.was_purged(&id, holding.slot)
                || self.marks.partial.contains(&id, self.pool[holding.slot].id))
                && self.is_ordered_off(key, holding.slot).is_none()
        };
        let Some(holding) = self.publishers[key].holdings.iter().find(is_back) else { return };
        let slot = holding.slot;
        if holding.continued.is_none() || self.was_purged(&id, slot) {
            self.order_resync(key, slot);
        }
        let marks = self.marks.edit();
        marks.purged.strike(id, self.pool[slot].id);
        marks.partial.strike(id, self.pool[slot].id);
    }

    fn mend(&mut self, key: Key, slot: Slot) {
        let holders = self.holders_after(key, Lost { slot: Some(slot), id: self.pool[slot].id });
        holders.into_iter().for_each(|holder| self.order_resync(key, holder));
    }

    pub(crate) fn order_resync(&mut self, key: Key, slot: Slot) {
        self.marks.edit().resyncs.add(self.publishers.id(key), self.pool[slot].id);
        self.resyncs_sent.swap_remove(&key);
    }

    /// Asks for a resync that is owed, once the line that needs it has an active holder. It is done
    /// when that holder is seen to be active still.
    pub(crate) fn advance_resync(&mut self, key: Key) {
        let (id, publisher) = (self.publishers.id(key), &self.publishers[key]);
        let Some(named) = self.marks.resyncs.first(&id) else {
            return;
        };
        self.timers.set(Timer::Review(key), self.now + self.settings.poll_interval);
        let holding = self.pool.find(&named).and_then(|slot| publisher.holding(slot));
        if let Some(&SentResync { slot, ended }) = self.resyncs_sent.get(&key) {
            if publisher.is_active_on(slot, &self.pool) {
                if self.pool[slot].survey.last_list.tick < ended {
                    return;
                }
                let marks = self.marks.edit();
                marks.resyncs.strike(id, Some(named));
                marks.mended.add(id, self.pool[slot].id);
            }
            self.resyncs_sent.swap_remove(&key);
            return self.advance_resync(key);
        }
        if publisher.on_errand
            || !publisher.attempts.is_empty()
            || self.now < publisher.next_errand
            || self.pool.unread() > 0
            || !self.settings.allow.admits(&id)
        {
            return;
        }
        let last = holding.map(|holding| self.end_of_line(publisher, holding));
        let settled = publisher.active(&self.pool).count() >= self.replicas_wanted(&id);
        let holder = last
            .filter(|holding| holding.is_active(&self.pool))
            .or_else(|| publisher.active(&self.pool).last().filter(|_| settled));
        if let Some(slot) =
            holder.map(|holding| holding.slot).filter(|&slot| self.pool[slot].online)
        {
            let addrs = self.latest(key).map(|latest| best_first(&latest.addrs));
            let request = Request::Resync(id, addrs.into_iter().flatten().next());
            self.send_errand(key, slot, Errand::Resync, request);
        }
    }

    pub(crate) fn resync_answered(&mut self, key: Key, slot: Slot, outcome: &Outcome) -> bool {
        if outcome.is_ok() {
            self.resyncs_sent.insert(key, SentResync { slot, ended: self.ticks.next() });
            self.reread(slot);
        }
        outcome.is_ok()
    }
}
