//! Giving up on an indexer, and making what it held findable again.

use usher_ipni::{Announce, PeerId};

use crate::{
    Engine,
    kept::Kept,
    marks::Rescue,
    pool::{Slot, Standing},
    publishers::Key,
};

/// An indexer to give up on. It may have left the config, or never have told this host its ID.
#[derive(Clone, Copy)]
pub(crate) struct Lost {
    pub(crate) slot: Option<Slot>,
    pub(crate) id: Option<PeerId>,
}

/// What goes with a lost indexer.
#[derive(Default)]
pub(crate) struct Losses {
    /// It was the last of a line: the predecessor is handed off again, or the chain starts afresh.
    pub(crate) orphans: Vec<Key>,
    /// It was earlier in a line that ends with this holder, which has to fetch that part again.
    pub(crate) gaps: Vec<(Key, Slot)>,
}

impl Engine {
    pub(crate) fn losses(&self, lost: Lost) -> Losses {
        let mut losses = Losses::default();
        for key in self.publishers.keys() {
            let publisher = &self.publishers[key];
            let held = lost.slot.and_then(|slot| publisher.holding(slot));
            if held.is_some_and(|holding| self.successor(publisher, holding).is_none())
                && self.settings.allow.admits(&self.publishers.id(key))
            {
                losses.orphans.push(key);
            }
            losses.gaps.extend(self.holders_after(key, lost).into_iter().map(|slot| (key, slot)));
        }
        losses
    }

    pub(crate) fn forget(&mut self, lost: Lost) {
        let losses = self.losses(lost);
        losses.orphans.iter().for_each(|&key| self.order_rescue(key));
        losses.gaps.into_iter().for_each(|(key, holder)| self.order_resync(key, holder));
        let marks = self.marks.edit();
        if let Some(id) = lost.id {
            marks.holds.remove(&id);
            marks.switches.remove(&id);
        }
        if let Some(slot) = lost.slot {
            marks.forgotten.insert(self.pool[slot].settings.admin_url.to_string(), lost.id);
            self.dismiss(slot, Standing::Forgotten);
            self.member_changed(slot);
        }
        self.review_all(self.publishers.keys());
    }

    /// Stores the publisher's last announce until a new holder has it.
    pub(crate) fn order_rescue(&mut self, key: Key) {
        if let Some(latest) = self.latest(key) {
            let rescue = Rescue { head: latest.head, addrs: latest.addrs };
            self.marks.edit().rescues.insert(latest.publisher, rescue);
        }
    }

    /// Ends a rescue once the publisher has its holders, they have had the announce, and no move
    /// still waits for one of them to catch up.
    pub(crate) fn finish_rescue(&mut self, key: Key) {
        let (id, publisher) = (self.publishers.id(key), &self.publishers[key]);
        let is_served = |slot: Slot| {
            self.is_ordered_off(key, slot).is_none()
                && !self.outboxes.is_pending(slot.into(), &id)
                && !self.pool[slot].rebuffs.contains_key(&key)
        };
        if self.marks.rescues.contains_key(&id)
            && self.marks.moves.get(&id).is_none_or(|order| order.leftovers.is_none())
            && publisher.attempts.is_empty()
            && publisher.active(&self.pool).filter(|holding| is_served(holding.slot)).count()
                >= self.replicas_wanted(&id)
        {
            self.marks.edit().rescues.remove(&id);
        }
    }

    /// Picks up what an earlier host left unfinished.
    pub(crate) fn resume_marked_work(&mut self) {
        for (&id, Rescue { head, addrs }) in &self.marks.rescues {
            let key = self.publishers.find_or_add(id);
            let publisher = &mut self.publishers[key];
            publisher.latest = Some(Kept::whole(&Announce::new(id, *head, addrs.clone())));
            publisher.orphaned = true;
        }
        for &id in self.marks.moves.keys().chain(self.marks.resyncs.publishers()) {
            self.publishers.find_or_add(id);
        }
        self.review_all(self.publishers.keys());
    }
}
