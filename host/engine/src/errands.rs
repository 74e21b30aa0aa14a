//! Calls about a publisher that change no assignment: one at a time for each publisher, and a
//! bounded number to each indexer.

use std::collections::VecDeque;

use usher_ipni::{Cid, PeerId};

use crate::{
    Engine, Request,
    calls::{Outcome, Purpose, QUICK, SLOW},
    leftovers::Nudge,
    pool::Slot,
    publishers::Key,
};

/// The most errands out to one indexer at once.
const WINDOW: usize = 8;

pub(crate) enum Errand {
    Resync,
    CatchUpCheck(Cid),
    Nudge(Box<Nudge>),
    Cleanup(PeerId),
}

/// One indexer's errands.
#[derive(Default)]
pub(crate) struct Errands {
    pub(crate) out: usize,
    /// Publishers to review when there is room.
    deferred: VecDeque<Key>,
}

impl Engine {
    /// Makes the call, or has the publisher reviewed when it can be made.
    pub(crate) fn send_errand(&mut self, key: Key, slot: Slot, errand: Errand, request: Request) {
        let member = &mut self.pool[slot];
        self.publishers[key].on_errand = true;
        if member.errands.out >= WINDOW {
            return member.errands.deferred.push_back(key);
        }
        member.errands.out += 1;
        let (url, deadline) = match errand {
            Errand::Resync => (&member.settings.admin_url, QUICK),
            Errand::CatchUpCheck(_) | Errand::Nudge(_) => (&member.settings.ingest_url, QUICK),
            Errand::Cleanup(_) => {
                member.dispatch.note_call(self.now + SLOW);
                (&member.settings.admin_url, SLOW)
            }
        };
        self.calls.send(Purpose::Errand(slot, key, errand.into()), url, request, deadline);
    }

    pub(crate) fn errand_answered(
        &mut self,
        slot: Slot,
        key: Key,
        errand: Errand,
        outcome: Outcome,
    ) {
        self.pool[slot].errands.out -= 1;
        while self.pool[slot].errands.out < WINDOW
            && let Some(next) = self.pool[slot].errands.deferred.pop_front()
        {
            self.publishers[next].on_errand = false;
            self.review(next);
        }
        self.publishers[key].on_errand = false;
        let succeeded = match errand {
            Errand::Resync => self.resync_answered(key, slot, &outcome),
            Errand::CatchUpCheck(ad) => self.catch_up_answered(key, slot, ad, &outcome),
            Errand::Nudge(nudge) => {
                self.nudge_answered(key, slot, *nudge, &outcome);
                false
            }
            Errand::Cleanup(provider) => self.cleanup_answered(key, slot, provider, &outcome),
        };
        if !succeeded {
            self.publishers[key].next_errand = self.now + self.settings.poll_interval;
        }
        self.review(key);
    }
}
