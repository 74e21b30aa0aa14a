//! Getting accepted announces to every holder and forward URL.

use std::{sync::Arc, time::Duration};

use usher_ipni::{Announce, PeerId};

use crate::{
    CallError, Engine, Event, IndexMap, Request,
    calls::{Outcome, Purpose},
    outbox::{DEAD_AFTER, Lane, Outbox, Receipt, Target},
    pool::Slot,
    publishers::Key,
    time::{Tick, Timer},
};

/// A Go indexer holds an announce until it has room for it.
const DEADLINE: Duration = Duration::from_secs(8);
/// A holder that keeps refusing a publisher that it lists has blocked it.
const REBUFFS_BEFORE_GIVING_UP: u8 = 3;

/// The publishers whose announce a holder has refused. It may have lost them for just a moment.
pub(crate) type Rebuffs = IndexMap<Key, Rebuff>;

#[derive(Default)]
pub(crate) struct Rebuff {
    times: u8,
    /// Set until the holder's list has been read since.
    ended: Option<Tick>,
}

impl Engine {
    pub(crate) fn owe(&mut self, target: Target, announce: Arc<Announce>, lane: Lane) {
        self.outboxes.push(target, announce, lane);
        self.deliver(target);
    }

    /// Sends a holder the head that it may have missed while it was not known to be one.
    pub(crate) fn owe_latest(&mut self, key: Key, slot: Slot) {
        let Some(latest) = self.latest(key) else { return };
        // What waits may be the same announce unabridged, or the retry of an older one.
        let is_owed = self.outboxes.waiting(slot.into(), &latest.publisher).is_some_and(|it| {
            it.head == latest.head && latest.addrs.iter().all(|addr| it.addrs.contains(addr))
        });
        if !is_owed && self.settings.allow.admits(&latest.publisher) {
            self.owe(slot.into(), Arc::new(latest), Lane::New);
        }
    }

    /// Whether a holder that the host merely comes across is owed the latest announce.
    pub(crate) fn resends_to_holders(&self, key: Key) -> bool {
        (self.settings.resend_http && self.publishers[key].heard)
            || self.marks.rescues.contains_key(&self.publishers.id(key))
    }

    pub(crate) fn deliver(&mut self, target: Target) {
        while let Some(announce) = self.outboxes.next(target, self.now)
            && let Some(outbox) = self.outboxes.get(target)
        {
            let purpose = Purpose::Delivery(target, announce.publisher);
            self.calls.send(purpose, &outbox.url, Request::Announce(announce), DEADLINE);
        }
        if let Some(at) = self.outboxes.get(target).and_then(|outbox| outbox.resumes_at(self.now)) {
            self.timers.set(Timer::Delivery(target), at);
        }
    }

    pub(crate) fn delivery_answered(
        &mut self,
        target: Target,
        publisher: PeerId,
        outcome: Outcome,
    ) {
        let holder = match target {
            Target::Holder(slot) => self.publishers.find(&publisher).map(|key| (key, slot)),
            Target::Forward(_) => None,
        };
        let receipt = match &outcome {
            Ok(_) => Receipt::Delivered,
            Err(CallError::Rejected { status: 400 | 403 | 413, .. }) => Receipt::Refused,
            Err(_) => Receipt::Failed,
        };
        self.outboxes.finish(target, self.now, publisher, receipt);

        let now = self.now;
        let recovered = self.outboxes.edit(target, |outbox| {
            let since = outbox.failing.take().map_or(now, |(since, _)| since);
            if let (Receipt::Failed, Err(error)) = (receipt, &outcome) {
                outbox.failing = Some((since, error.to_string()));
            }
            outbox.failing.is_none() && std::mem::take(&mut outbox.has_missed)
        });
        let unwanted = !self.settings.allow.admits(&publisher)
            || holder.is_some_and(|(key, slot)| self.publishers[key].holding(slot).is_none());
        if unwanted {
            self.outboxes.cancel(target, &publisher);
        }
        if let Some((key, slot)) = holder {
            match receipt {
                Receipt::Delivered => {
                    self.pool[slot].rebuffs.swap_remove(&key);
                    self.finish_rescue(key);
                }
                Receipt::Refused => {
                    self.pool[slot].rebuffs.entry(key).or_default().ended = Some(self.ticks.next());
                    self.reread(slot);
                }
                Receipt::Failed => {}
            }
            if recovered == Some(true) {
                self.make_up_for_evictions(slot);
            }
        }
        self.deliver(target);
    }

    /// Tries again where the list just read still has the publisher. Returns those given up on.
    pub(crate) fn settle_rebuffs(&mut self, slot: Slot) -> Vec<Key> {
        let (begun, mut given_up) = (self.pool[slot].survey.last_list.tick, Vec::new());
        for (key, mut rebuff) in std::mem::take(&mut self.pool[slot].rebuffs) {
            if rebuff.ended.take_if(|ended| *ended < begun).is_some() {
                rebuff.times = rebuff.times.saturating_add(1);
                if rebuff.times < REBUFFS_BEFORE_GIVING_UP && self.pool[slot].listed.contains(&key)
                {
                    self.owe_latest(key, slot);
                }
            }
            let id = self.publishers.id(key);
            if rebuff.ended.is_some() || self.outboxes.is_pending(slot.into(), &id) {
                self.pool[slot].rebuffs.insert(key, rebuff);
            } else {
                given_up.push(key);
            }
        }
        given_up
    }

    fn make_up_for_evictions(&mut self, slot: Slot) {
        for key in self.pool[slot].listed.clone() {
            if self.publishers[key].heard {
                self.owe_latest(key, slot);
            }
        }
    }

    /// Brings the queues down to `limit` bytes at the cost of dead targets alone, if that can be done.
    pub(crate) fn make_room(&mut self, limit: usize) -> bool {
        if self.outboxes.bytes() <= limit {
            return true;
        }
        let dead = self.outboxes.iter().filter(|(_, outbox)| outbox.is_dead(self.now));
        for (target, url) in
            dead.map(|(target, dead)| (target, dead.url.clone())).collect::<Vec<_>>()
        {
            let Some(excess @ 1..) = self.outboxes.bytes().checked_sub(limit) else { break };
            // Some slack, so that the next announce does not have to do this again.
            let evicted = self.outboxes.evict(target, excess + limit / 64);
            evicted.iter().for_each(|publisher| self.gate.forget(publisher));
            if !evicted.is_empty() {
                self.events.push_back(Event::Evicted { target: url, count: evicted.len() });
            }
        }
        self.outboxes.bytes() <= limit
    }

    /// Refuses announces from now on. Keep driving the engine until it [is drained](Self::is_drained).
    pub fn handle_shutdown(&mut self) {
        self.gate.close();
    }

    /// Whether all that was accepted has been delivered, but for what waits on a dead peer or on
    /// a policy that will not place it.
    pub fn is_drained(&self) -> bool {
        let delivered = |outbox: &Outbox| outbox.owed() == 0 || outbox.is_dead(self.now);
        self.agenda.is_idle()
            && self.outboxes.iter().all(|(_, outbox)| delivered(outbox))
            && self.pool.iter().all(|(_, member)| {
                let is_idle = member.dispatch.is_idle()
                    && member.rebuffs.values().all(|rebuff| rebuff.ended.is_none());
                match &member.outage {
                    Some(outage) => is_idle || self.now - outage.since >= DEAD_AFTER,
                    None => is_idle && member.online,
                }
            })
    }
}
