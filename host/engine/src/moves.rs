//! Moving a publisher off an indexer that is not frozen.
//!
//! An usher indexer freezes that one publisher, and from there it is an ordinary handoff. A Go
//! indexer can only be unassigned. The new holder then fetches its part of the chain again, and
//! [`leftovers`](crate::leftovers) sees to the old copy.

use usher_decision::Cause;

use crate::{
    Engine, Wait,
    attempts::Action,
    marks::{Hold, MoveOrder, Mover, RecentMove},
    planning::Need,
    pool::Slot,
    publishers::Key,
    time::Timer,
};

impl Engine {
    pub(crate) fn hold(&self, slot: Slot) -> Option<Hold> {
        self.marks.holds.get(self.pool[slot].id.as_ref()?).copied()
    }

    pub(crate) fn order_move(&mut self, key: Key, from: Slot, to: Option<Slot>, by: Mover) {
        let Some(from) = self.pool[from].id else { return };
        let (id, to) = (self.publishers.id(key), to.and_then(|to| self.pool[to].id));
        self.prune_recent_moves();
        let marks = self.marks.edit();
        let earlier = marks.moves.remove(&id).filter(|earlier| earlier.from == from);
        let leftovers = earlier.and_then(|earlier| earlier.leftovers);
        marks.moves.insert(id, MoveOrder { from, to, by, leftovers });
        let recent = marks.recent_moves.entry(id).or_default();
        recent.push(RecentMove { from, at: self.now, by });
        self.stop_waiting(key);
        self.review(key);
    }

    /// Who wants the publisher off this member, if anyone does.
    pub(crate) fn is_ordered_off(&self, key: Key, slot: Slot) -> Option<Mover> {
        let order = self.marks.moves.get(&self.publishers.id(key));
        let order = order.filter(|order| Some(order.from) == self.pool[slot].id);
        let drained = self.hold(slot) == Some(Hold::Drain) && self.pool[slot].is_usher();
        if drained { Some(Mover::Operator) } else { order.map(|order| order.by) }
    }

    /// A publisher makes one move at a time, and only when nothing else is happening to it.
    pub(crate) fn holder_to_leave(&self, key: Key) -> Option<(Slot, Mover)> {
        let publisher = &self.publishers[key];
        if publisher.attempts.iter().any(|attempt| attempt.action != Action::Reserve) {
            return None;
        }
        let mut active = publisher.active(&self.pool).map(|holding| holding.slot);
        active.find_map(|slot| Some((slot, self.is_ordered_off(key, slot)?)))
    }

    pub(crate) fn obstacle_to_release(&self, key: Key, slot: Slot) -> Option<Need> {
        let member = &self.pool[slot];
        let mut setbacks = self.publishers[key].setbacks.iter();
        if !member.online
            || member.switching.is_under_way()
            || setbacks
                .any(|setback| setback.slot == slot && setback.is_in_force(self.now, &self.pool))
        {
            return Some(Need::Wait(Wait::HolderUnavailable(member.name().into())));
        }
        let order = self.marks.moves.get(&self.publishers.id(key));
        match order.and_then(|order| order.leftovers.as_ref()) {
            _ if member.is_usher() => None,
            None => Some(Need::ProviderRecords(slot)),
            Some(leftovers) if self.marks.has_saved(leftovers.revision) => None,
            Some(_) => Some(Need::Wait(Wait::ProviderRecords(member.name().into()))),
        }
    }

    pub(crate) fn release(&mut self, key: Key, slot: Slot) {
        let action =
            if self.pool[slot].is_usher() { Action::FreezeSingly } else { Action::Unassign };
        self.begin_attempt(key, slot, action, Cause::Move);
    }

    /// A publisher that ends up where it started, for want of anywhere else, stays there.
    pub(crate) fn move_arrived(&mut self, key: Key, slot: Slot) {
        let id = self.publishers.id(key);
        if self.marks.moves.get(&id).is_some_and(|order| Some(order.from) == self.pool[slot].id) {
            self.marks.edit().moves.remove(&id);
        }
    }

    /// Drops a move that the rebalancer wanted, if it has not begun and cannot.
    pub(crate) fn call_off_rebalancing(&mut self, key: Key, wait: &Wait) -> bool {
        let id = self.publishers.id(key);
        let call_off = *wait != Wait::UnreadIndexers
            && self.marks.moves.get(&id).is_some_and(|order| order.by == Mover::Rebalancer)
            && self.publishers[key].cover(&self.pool) >= self.replicas_wanted(&id)
            && matches!(self.holder_to_leave(key), Some((_, Mover::Rebalancer)));
        if call_off {
            self.marks.edit().moves.remove(&id);
        }
        call_off
    }

    /// Finishes a move once the publisher has left its source and has its holders again.
    pub(crate) fn advance_move(&mut self, key: Key) {
        let (id, publisher) = (self.publishers.id(key), &self.publishers[key]);
        let Some(order) = self.marks.moves.get(&id) else { return };
        self.timers.set(Timer::Review(key), self.now + self.settings.poll_interval);
        let source = self.pool.find(&order.from);
        if self.pool.unread() > 0
            || publisher.on_errand
            || !publisher.attempts.is_empty()
            || publisher.active(&self.pool).count() < self.replicas_wanted(&id)
            || source.is_some_and(|slot| publisher.is_active_on(slot, &self.pool))
        {
            return;
        }
        // A source that froze instead is still a holder, and keeps its part.
        let unassigned = source.filter(|&slot| publisher.holding(slot).is_none());
        let has_leftovers = order.leftovers.as_ref().is_some_and(|left| !left.providers.is_empty());
        match unassigned.filter(|_| has_leftovers) {
            Some(source) => self.clear_leftovers(key, source),
            None => _ = self.marks.edit().moves.remove(&id),
        }
    }
}
