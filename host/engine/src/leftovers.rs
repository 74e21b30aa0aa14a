//! What a publisher leaves behind on a Go indexer.
//!
//! That copy no longer hears of removals, so it is deleted once the new holders have caught up.

use std::sync::Arc;

use usher_ipni::{Announce, Cid, PeerId};

use crate::{
    CallError, Engine, IndexMap, ProviderSummary, Reply, Request,
    attempts::Ending,
    calls::Outcome,
    errands::Errand,
    marks::{Leftovers, MoveOrder},
    outbox::Lane,
    pool::Slot,
    publishers::Key,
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

    /// Takes the next step towards deleting them from `source`.
    pub(crate) fn clear_leftovers(&mut self, key: Key, source: Slot) {
        let (id, publisher) = (self.publishers.id(key), &self.publishers[key]);
        let Some(leftovers) = &self.marks.moves[&id].leftovers else { return };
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
        self.send_errand(key, slot, Errand::Nudge(nudge.into()), Request::AdStatus(nudge.asked));
    }

    pub(crate) fn nudge_answered(&mut self, key: Key, slot: Slot, nudge: Nudge, outcome: &Outcome) {
        let Some(latest) = self.latest(key).filter(|it| it.head == nudge.latest) else { return };
        match outcome {
            // It lacks an older part, which the resync will fetch.
            _ if self.marks.resyncs.first(&latest.publisher).is_some() => {}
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
