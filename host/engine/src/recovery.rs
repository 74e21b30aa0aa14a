//! Giving up on an indexer, and making what it held findable again.

use std::sync::Arc;

use usher_ipni::{Announce, PeerId};

use crate::{
    Engine, Request,
    calls::{Outcome, Purpose, QUICK},
    marks::{Rescue, strike},
    pool::{Slot, Standing},
    publishers::Key,
    time::Timer,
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
    pub(crate) gaps: Vec<(Key, PeerId)>,
    /// The IDs under which those gaps show.
    pub(crate) ids: Vec<PeerId>,
}

impl Engine {
    pub(crate) fn losses(&self, lost: Lost) -> Losses {
        let mut losses = Losses { ids: lost.id.into_iter().collect(), ..Losses::default() };
        for key in self.publishers.keys() {
            let publisher = &self.publishers[key];
            if !self.settings.allow.admits(&self.publishers.id(key)) {
                continue;
            }
            let held = lost.slot.and_then(|slot| publisher.holding(slot));
            if held.is_some_and(|holding| self.successor(publisher, holding).is_none()) {
                losses.orphans.push(key);
            }
            for holding in
                publisher.holdings.iter().filter(|holding| Some(holding.slot) != lost.slot)
            {
                let Some(&earlier) = holding.continued.as_deref() else { continue };
                // An ID that belongs to nobody in the pool is taken to be the nameless indexer's.
                let nameless = lost.id.is_none()
                    && self.pool.find(&earlier).is_none()
                    && !self.marks.mended.contains(&earlier);
                if Some(earlier) == lost.id || nameless {
                    let last = &self.pool[self.end_of_line(publisher, holding).slot];
                    losses.gaps.extend(last.id.map(|holder| (key, holder)));
                    losses.ids.extend(Some(earlier).filter(|id| !losses.ids.contains(id)));
                }
            }
            // A holder that took the publisher back no longer names all that came before it.
            let untraced = held.is_some_and(|holding| !holding.is_active(&self.pool))
                && losses.gaps.last().is_none_or(|&(gap, _)| gap != key);
            if untraced {
                let returned = publisher.active(&self.pool).filter(|holding| holding.stint > 1);
                let holders = returned.filter_map(|holding| self.pool[holding.slot].id);
                losses.gaps.extend(holders.map(|holder| (key, holder)));
            }
        }
        losses
    }

    pub(crate) fn forget(&mut self, lost: Lost) {
        let losses = self.losses(lost);
        losses.orphans.iter().for_each(|&key| self.order_rescue(key));
        let marks = self.marks.edit();
        marks.mended.extend(losses.ids);
        for (key, holder) in losses.gaps {
            marks.resyncs.entry(self.publishers.id(key)).or_default().insert(holder);
        }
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
        if let Some(latest) = &self.publishers[key].latest {
            let rescue = Rescue { head: latest.head, addrs: latest.addrs.clone() };
            self.marks.edit().rescues.insert(latest.publisher, rescue);
        }
    }

    /// Ends a rescue once the publisher has its holders, and they have had the announce.
    pub(crate) fn finish_rescue(&mut self, key: Key) {
        let (id, publisher) = (self.publishers.id(key), &self.publishers[key]);
        let is_served = |slot: Slot| {
            self.is_ordered_off(key, slot).is_none() && !self.outboxes.is_pending(slot.into(), &id)
        };
        if self.marks.rescues.contains_key(&id)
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
            publisher.latest = Some(Arc::new(Announce::new(id, *head, addrs.clone())));
            publisher.orphaned = true;
        }
        for &id in self.marks.moves.keys().chain(self.marks.resyncs.keys()) {
            self.publishers.find_or_add(id);
        }
        self.review_all(self.publishers.keys());
    }

    pub(crate) fn advance_recovery(&mut self, key: Key) {
        self.finish_rescue(key);
        self.resync_where_purged(key);
        self.advance_resync(key);
    }

    /// Only a resync makes a Go indexer fetch again what was deleted from it.
    fn resync_where_purged(&mut self, key: Key) {
        let id = self.publishers.id(key);
        let mut holders = self.publishers[key].holdings.iter().map(|holding| holding.slot);
        let returned = holders
            .find(|&slot| self.was_purged(&id, slot) && self.is_ordered_off(key, slot).is_none());
        if let Some(holder) = returned.and_then(|slot| self.pool[slot].id) {
            let marks = self.marks.edit();
            strike(&mut marks.purged, id, &holder);
            marks.resyncs.entry(id).or_default().insert(holder);
        }
    }

    /// Asks for a resync that is owed, once the line that needs it has an active holder.
    fn advance_resync(&mut self, key: Key) {
        let (id, publisher) = (self.publishers.id(key), &self.publishers[key]);
        let Some(&named) = self.marks.resyncs.get(&id).and_then(|holders| holders.first()) else {
            return;
        };
        self.timers.set(Timer::Review(key), self.now + self.settings.poll_interval);
        if publisher.on_errand || self.now < publisher.next_errand || self.pool.unread() > 0 {
            return;
        }
        let holding = self.pool.find(&named).and_then(|slot| publisher.holding(slot));
        let last = holding.map(|holding| self.end_of_line(publisher, holding));
        let settled = publisher.active(&self.pool).count() >= self.replicas_wanted(&id);
        let holder = last
            .filter(|holding| holding.is_active(&self.pool))
            .or_else(|| publisher.active(&self.pool).last().filter(|_| settled));
        if let Some(member) = holder.map(|holding| &self.pool[holding.slot])
            && member.online
            && self.settings.allow.admits(&id)
        {
            // Indexers use only the HTTP addresses if there are any.
            let addrs = publisher.latest.iter().flat_map(|latest| &latest.addrs);
            let request = Request::Resync(id, addrs.min_by_key(|addr| !addr.is_http()).cloned());
            self.calls.send(
                Purpose::Resync(key, named),
                &member.settings.admin_url,
                request,
                QUICK,
            );
            self.publishers[key].on_errand = true;
        }
    }

    pub(crate) fn resync_answered(&mut self, key: Key, named: PeerId, outcome: Outcome) {
        if outcome.is_ok() {
            strike(&mut self.marks.edit().resyncs, self.publishers.id(key), &named);
        }
        self.errand_ended(key, outcome.is_ok());
    }

    pub(crate) fn errand_ended(&mut self, key: Key, succeeded: bool) {
        let publisher = &mut self.publishers[key];
        publisher.on_errand = false;
        if !succeeded {
            publisher.next_errand = self.now + self.settings.poll_interval;
        }
        self.review(key);
    }
}
