//! Moving a publisher off an indexer that is not frozen.
//!
//! An usher indexer freezes that one publisher, and from there it is an ordinary handoff. A Go
//! indexer can only be unassigned. The new holder then fetches its part of the chain again, and the
//! old copy, which no longer hears of removals, is deleted once the new one is complete.

use std::sync::Arc;

use usher_decision::Cause;
use usher_ipni::{Announce, Cid, PeerId};

use crate::{
    CallError, Engine, IndexMap, ProviderSummary, Reply, Request, Wait,
    attempts::{Action, Ending},
    calls::Outcome,
    errands::Errand,
    marks::{Hold, Leftovers, MoveOrder, Mover, RecentMove},
    outbox::Lane,
    planning::Need,
    pool::Slot,
    publishers::Key,
    time::Timer,
};

/// Announcing again to a holder that has not caught up, as a Go indexer does not repeat a failed
/// sync. It gets the host's `latest` head or, if it has that, the `awaited` one, which is then later.
#[derive(Clone, Copy)]
pub(crate) struct Nudge {
    latest: Cid,
    awaited: Cid,
    asked: Cid,
}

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

    /// Notes what a Go indexer holds of a publisher that is about to leave it.
    pub(crate) fn take_inventory(&mut self, key: Key, slot: Slot, records: &[ProviderSummary]) {
        let (id, member) = (self.publishers.id(key), &self.pool[slot]);
        let lacking =
            |order: &MoveOrder| Some(order.from) == member.id && order.leftovers.is_none();
        if member.is_usher() || !self.marks.moves.get(&id).is_some_and(lacking) {
            return;
        }
        self.order_rescue(key);
        // If they are enough, it is they that have to catch up.
        let others = self.publishers[key].active(&self.pool).map(|holding| holding.slot);
        for other in others.filter(|&other| other != slot).collect::<Vec<_>>() {
            self.owe_latest(key, other);
        }
        let marks = self.marks.edit();
        let leftovers = Leftovers {
            providers: records.iter().map(|record| record.provider).collect(),
            unconfirmed: records.iter().filter_map(|record| record.last_advertisement).collect(),
            revision: marks.revision,
        };
        marks.moves.entry(id).and_modify(|order| order.leftovers = Some(leftovers));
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
        let leftovers = order.leftovers.as_ref().filter(|left| !left.providers.is_empty());
        let (Some(source), Some(leftovers)) = (unassigned, leftovers) else {
            self.marks.edit().moves.remove(&id);
            return;
        };
        if self.now < publisher.next_errand
            || self.marks.resyncs.first(&id).is_some()
            || !self.settings.allow.admits(&id)
        {
            return;
        }
        if let Some(&ad) = leftovers.unconfirmed.last() {
            self.ask_if_indexed(key, ad, publisher.holdings.len() - 1);
        } else if !self.was_purged(&id, source) {
            self.marks.edit().purged.add(id, self.pool[source].id);
            let revision = self.marks.revision + 1;
            self.edit_leftovers(key, |leftovers| leftovers.revision = revision);
        } else if !self.has_fresh_providers(source) {
            self.want_providers(source);
        } else if self.marks.has_saved(leftovers.revision)
            && let Some(&provider) = leftovers.providers.first()
        {
            self.send_errand(
                key,
                source,
                Errand::Cleanup(provider),
                Request::RemoveProvider(provider),
            );
        }
    }

    pub(crate) fn was_purged(&self, publisher: &PeerId, slot: Slot) -> bool {
        self.marks.purged.contains(publisher, self.pool[slot].id)
    }

    fn ask_if_indexed(&mut self, key: Key, ad: Cid, holding: usize) {
        let slot = self.publishers[key].holdings[holding].slot;
        self.send_errand(key, slot, Errand::CatchUpCheck(ad), Request::AdStatus(ad));
    }

    /// The holders are asked from newest to oldest, since the one that caught up may have frozen.
    pub(crate) fn catch_up_answered(
        &mut self,
        key: Key,
        slot: Slot,
        ad: Cid,
        outcome: &Outcome,
    ) -> bool {
        let indexed = matches!(outcome, Ok(Reply::Indexed(true)));
        let asked = self.publishers[key].holdings.iter().position(|holding| holding.slot == slot);
        if indexed {
            self.edit_leftovers(key, |leftovers| {
                leftovers.unconfirmed.retain(|other| *other != ad)
            });
        } else if let Some(asked @ 1..) = asked {
            self.ask_if_indexed(key, ad, asked - 1);
        } else if let Some(latest) = self.latest(key)
            && let Some(holding) = self.publishers[key].active(&self.pool).last()
        {
            // A successor lacks what came before its freeze point, however far it has got.
            let awaited = if holding.continued.is_some() { latest.head } else { ad };
            let nudge = Nudge { latest: latest.head, asked: latest.head, awaited };
            self.nudge(key, holding.slot, nudge);
        }
        indexed
    }

    fn nudge(&mut self, key: Key, slot: Slot, nudge: Nudge) {
        self.send_errand(key, slot, Errand::Nudge(nudge), Request::AdStatus(nudge.asked));
    }

    pub(crate) fn nudge_answered(&mut self, key: Key, slot: Slot, nudge: Nudge, outcome: &Outcome) {
        let Some(latest) = self.latest(key).filter(|it| it.head == nudge.latest) else { return };
        match outcome {
            Ok(Reply::Indexed(true)) if nudge.asked != nudge.awaited => {
                self.nudge(key, slot, Nudge { asked: nudge.awaited, ..nudge });
            }
            Ok(Reply::Indexed(false))
                if self.settings.allow.admits(&latest.publisher)
                    && !self.outboxes.is_pending(slot.into(), &latest.publisher) =>
            {
                self.owe(
                    slot.into(),
                    Arc::new(Announce { head: nudge.asked, ..latest }),
                    Lane::New,
                );
            }
            _ => {}
        }
    }

    /// Go deletes a provider's content whichever chain it came from, so one that now advertises
    /// through another of that indexer's publishers is spared. Returns the moves concerned.
    pub(crate) fn spare_providers(&mut self, slot: Slot, records: &[ProviderSummary]) -> Vec<Key> {
        let is_concerned =
            |order: &MoveOrder| Some(order.from) == self.pool[slot].id && order.leftovers.is_some();
        let moves = self.marks.moves.iter().filter(|(_, order)| is_concerned(order));
        let keys: Vec<Key> = moves.filter_map(|(id, _)| self.publishers.find(id)).collect();
        let owners: IndexMap<PeerId, Key> = (keys.iter())
            .flat_map(|&key| {
                let leftovers = &self.marks.moves[&self.publishers.id(key)].leftovers;
                leftovers.iter().flat_map(|it| &it.providers).map(move |&it| (it, key))
            })
            .collect();
        for record in records {
            if let Some(&key) = owners.get(&record.provider)
                && self.publishers.id(key) != record.publisher
            {
                self.edit_leftovers(key, |it| _ = it.providers.remove(&record.provider));
            }
        }
        keys
    }

    pub(crate) fn cleanup_answered(
        &mut self,
        key: Key,
        slot: Slot,
        provider: PeerId,
        outcome: &Outcome,
    ) -> bool {
        if let Err(Ending::Lost(_)) = outcome.as_ref().map_err(Ending::of) {
            self.pool[slot].dispatch.note_straggler(self.now);
            self.reread(slot);
        }
        let removed = matches!(outcome, Ok(_) | Err(CallError::Rejected { status: 404, .. }));
        if removed {
            self.edit_leftovers(key, |leftovers| {
                leftovers.providers.retain(|other| *other != provider)
            });
        }
        removed
    }

    fn edit_leftovers(&mut self, key: Key, change: impl FnOnce(&mut Leftovers)) {
        let order = self.marks.edit().moves.get_mut(&self.publishers.id(key));
        order.and_then(|order| order.leftovers.as_mut()).map(change);
    }
}
