//! Asking one indexer to take or let go of one publisher, until it is certain what happened.
//!
//! An attempt to place counts as an active holder from when it is decided until it is known to have
//! failed. That is what keeps a lost reply or a slow indexer from leading to a second holder.

use std::{collections::VecDeque, time::Duration};

use usher_decision::Cause;
use usher_ipni::admin::{ALREADY_ASSIGNED, HandoffRequest};

use crate::{
    CallError, Engine, Event, IndexSet, Request, Time,
    calls::{Outcome, Purpose, QUICK, SLOW},
    candidates::Subject,
    lineage::Source,
    planning::Need,
    pool::{Pool, Slot},
    publishers::{FreezePoint, Key},
    time::{Tick, Timer},
};

/// The most calls about publishers out to one indexer at once.
const WINDOW: usize = 8;
/// A call that went unanswered is repeated first: if the original turns up late, no harm is done.
const TRIES: u8 = 2;
/// An indexer that answers other calls is taken to have dropped one that it has sat on this long
/// after the host gave up.
pub(crate) const STRAGGLER_GRACE: Duration = Duration::from_secs(2);
const UNRESPONSIVE_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Assign,
    Handoff(Source),
    /// Part of an unfreeze, which makes the call.
    Resume,
    /// Keeps a move's target in mind, and in its load, while the source lets go. Makes no call.
    Reserve,
    FreezeSingly,
    Unassign,
}

impl Action {
    pub(crate) fn activates(self) -> bool {
        matches!(self, Self::Assign | Self::Handoff(_) | Self::Resume)
    }

    pub(crate) fn releases(self) -> bool {
        matches!(self, Self::FreezeSingly | Self::Unassign)
    }

    pub(crate) fn source(self) -> Option<Source> {
        match self {
            Self::Handoff(source) => Some(source),
            _ => None,
        }
    }
}

pub(crate) struct Attempt {
    pub(crate) slot: Slot,
    pub(crate) action: Action,
    cause: Cause,
    stage: Stage,
    tries: u8,
    /// When the host last gave up on a call that may yet take effect.
    lost_at: Option<Time>,
}

enum Stage {
    Queued,
    Calling,
    /// Only a list read begun after `ended` can tell.
    Unsettled {
        ended: Tick,
        ending: Ending,
    },
}

/// How a call ended, where that does not settle it.
#[derive(Clone)]
pub(crate) enum Ending {
    /// With a 200, which from a Go indexer proves nothing.
    Accepted,
    /// With an error, after which it may still have done its work.
    Failed(String),
    /// Without an answer that rules out trying the same indexer again.
    Lost(String),
    /// It is no longer wanted, but an earlier try may yet take effect.
    CalledOff,
}

/// An indexer that just failed to take or let go of a publisher, and is left alone for a while.
pub(crate) struct Setback {
    pub(crate) slot: Slot,
    pub(crate) until: Time,
    pub(crate) reason: String,
    trouble: Trouble,
}

#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    /// It failed this many times in a row.
    Failures(u32),
    /// It did as asked, but an earlier try is still about, which `revives` a holder or does not.
    Straggler { revives: bool },
}

impl Setback {
    pub(crate) fn is_in_force(&self, now: Time, pool: &Pool) -> bool {
        self.until > now || self.awaits_straggler(pool)
    }

    /// Whether an earlier try may take effect after the last read of the indexer's list. Time alone
    /// does not rule that out, since the indexer may have stalled.
    fn awaits_straggler(&self, pool: &Pool) -> bool {
        matches!(self.trouble, Trouble::Straggler { .. })
            && self.until > pool[self.slot].survey.last_list.time
    }
}

/// One indexer's attempts.
#[derive(Default)]
pub(crate) struct Dispatch {
    queued: VecDeque<Key>,
    calling: IndexSet<Key>,
    unsettled: Vec<Key>,
    /// By then, no call made so far can still take effect.
    pub(crate) quiet_at: Time,
    /// The same, for the calls that the host has given up on.
    pub(crate) stragglers_until: Time,
    pub(crate) unresponsive_until: Time,
}

impl Dispatch {
    pub(crate) fn len(&self) -> usize {
        self.queued.len() + self.calling.len() + self.unsettled.len()
    }

    /// The publishers that it has been asked about, and may turn out to hold.
    pub(crate) fn in_progress(&self) -> impl Iterator<Item = Key> {
        self.calling.iter().chain(&self.unsettled).copied()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn note_call(&mut self, deadline: Time) {
        self.quiet_at = self.quiet_at.max(deadline + STRAGGLER_GRACE);
    }

    pub(crate) fn note_straggler(&mut self, given_up: Time) {
        self.stragglers_until = given_up + STRAGGLER_GRACE;
        self.note_call(given_up);
    }
}

impl Engine {
    pub(crate) fn begin_attempt(&mut self, key: Key, slot: Slot, action: Action, cause: Cause) {
        let stage = if action == Action::Resume { Stage::Calling } else { Stage::Queued };
        self.edit(key, |publisher| {
            publisher.take_attempt(slot);
            publisher.put_attempt(Attempt { slot, action, cause, stage, tries: 0, lost_at: None });
        });
        if !matches!(action, Action::Resume | Action::Reserve) {
            let queued = &mut self.pool[slot].dispatch.queued;
            // A flood of new publishers must not hold up those that are held already.
            if cause == Cause::New {
                queued.push_back(key)
            } else {
                queued.push_front(key)
            }
            self.dispatch(slot);
        }
    }

    /// A reservation outlives the release of the source only while the handoff is about to follow.
    pub(crate) fn drop_idle_reservations(&mut self, key: Key, need: &Need) {
        let attempts = &self.publishers[key].attempts;
        let imminent = matches!(need, Need::ProviderRecords(_))
            || attempts.iter().any(|attempt| attempt.action.releases());
        if !imminent && attempts.iter().any(|attempt| attempt.action == Action::Reserve) {
            self.edit(key, |publisher| {
                publisher.attempts.retain(|attempt| attempt.action != Action::Reserve);
            });
            self.finish_rescue(key);
        }
    }

    /// Makes the calls that there is room for, and calls off those that the pool has outgrown.
    pub(crate) fn dispatch(&mut self, slot: Slot) {
        let closed = self.exclusion_for_all(slot).is_some();
        while let Some(&key) = self.pool[slot].dispatch.queued.front() {
            let has_room = self.pool[slot].dispatch.calling.len() < WINDOW;
            let wanted = (!has_room && !closed) || self.is_still_wanted(key, slot);
            if wanted && !has_room {
                break;
            }
            self.pool[slot].dispatch.queued.pop_front();
            if wanted {
                self.call(key, slot);
            } else {
                self.call_off(key, slot);
                // Not at once: this may be running inside a review.
                self.timers.set(Timer::Review(key), self.now);
            }
        }
    }

    /// Judges a queued attempt as if it were being decided now.
    fn is_still_wanted(&mut self, key: Key, slot: Slot) -> bool {
        let id = self.publishers.id(key);
        let Some(attempt) = self.publishers[key].take_attempt(slot) else { return false };
        let publisher = &self.publishers[key];
        let wanted = if attempt.action.releases() {
            self.pool[slot].online && self.is_ordered_off(key, slot).is_some()
        } else {
            let is_frozen_holder = |slot| {
                publisher.holding(slot).is_some_and(|holding| !holding.is_active(&self.pool))
            };
            let fits = match attempt.action.source() {
                Some(source) => is_frozen_holder(source.tip) && is_frozen_holder(source.point),
                None => publisher.holding(slot).is_none(),
            };
            fits && publisher.cover(&self.pool) + self.pool.unread() < self.replicas_wanted(&id)
                && self.is_safe(Subject { id: &id, publisher, optional_for: None }, slot)
        };
        self.publishers[key].put_attempt(attempt);
        wanted && self.settings.allow.admits(&id)
    }

    fn call(&mut self, key: Key, slot: Slot) {
        let (id, publisher) = (self.publishers.id(key), &mut self.publishers[key]);
        let last_stint = publisher.holdings.iter().map(|holding| holding.stint).max();
        let Some(attempt) = publisher.attempt_mut(slot) else { return };
        attempt.stage = Stage::Calling;
        attempt.tries += 1;
        let (request, deadline) = match attempt.action {
            Action::Handoff(Source { tip, point }) => {
                let frozen_url = self.pool[point].settings.find_url.as_deref().unwrap_or_default();
                let request = HandoffRequest {
                    frozen_id: self.pool[tip].id,
                    frozen_url: frozen_url.into(),
                    turn: last_stint.unwrap_or(0).saturating_add(1),
                };
                // A Go successor reads all of the source's providers before it answers.
                (Request::Handoff(id, request), if attempt.tries == 1 { 2 * QUICK } else { SLOW })
            }
            Action::FreezeSingly => (Request::FreezePublisher(id), SLOW),
            Action::Unassign => (Request::Unassign(id), QUICK),
            Action::Assign | Action::Resume | Action::Reserve => (Request::Assign(id), QUICK),
        };
        let member = &mut self.pool[slot];
        member.dispatch.calling.insert(key);
        member.dispatch.note_call(self.now + deadline);
        self.calls.send(Purpose::Attempt(slot, key), &member.settings.admin_url, request, deadline);
    }

    pub(crate) fn attempt_answered(&mut self, slot: Slot, key: Key, outcome: Outcome) {
        self.pool[slot].dispatch.calling.swap_remove(&key);
        let attempt = self.publishers[key].attempt(slot);
        let Some(attempt) = attempt.filter(|attempt| matches!(attempt.stage, Stage::Calling))
        else {
            return;
        };
        // A holder that was lost meanwhile comes back through its list, like any other.
        let is_holder = self.publishers[key].holding(slot).is_some();
        match (attempt.action, outcome) {
            (action, Ok(_))
                if action == Action::Assign || (action == Action::FreezeSingly && is_holder) =>
            {
                let ended = self.ticks.next();
                self.put_holding(key, slot, |holding| {
                    (holding.as_of, holding.frozen) = (ended, action == Action::FreezeSingly);
                    holding.point = FreezePoint::Unread;
                });
                self.succeed(key, slot);
                if self.pool[slot].may_have_thawed() {
                    self.continue_survey(slot);
                }
            }
            (_, Ok(_)) => self.await_list(key, slot, Ending::Accepted),
            (_, Err(CallError::Unreachable(error))) => {
                self.suffer_setback(key, slot, error);
                self.call_off(key, slot);
                self.reread(slot);
            }
            (_, Err(error)) => self.await_list(key, slot, Ending::of(&error)),
        }
        self.review(key);
        self.dispatch(slot);
    }

    pub(crate) fn await_list(&mut self, key: Key, slot: Slot, ending: Ending) {
        let Some(attempt) = self.publishers[key].attempt_mut(slot) else { return };
        if let Ending::Lost(_) = ending {
            attempt.lost_at = Some(self.now);
            self.pool[slot].dispatch.note_straggler(self.now);
        }
        let at = match (&ending, attempt.lost_at) {
            (Ending::CalledOff, Some(lost_at)) => lost_at + STRAGGLER_GRACE,
            _ => self.now,
        };
        attempt.stage = Stage::Unsettled { ended: self.ticks.next(), ending };
        self.pool[slot].dispatch.unsettled.push(key);
        self.reread_at(slot, at);
    }

    /// Settles what the list just read can settle, and returns the publishers concerned.
    pub(crate) fn settle_attempts(&mut self, slot: Slot) -> Vec<Key> {
        let begun = self.pool[slot].survey.last_list.tick;
        let keys = std::mem::take(&mut self.pool[slot].dispatch.unsettled);
        for &key in &keys {
            match self.publishers[key].attempt(slot).map(|attempt| &attempt.stage) {
                Some(Stage::Unsettled { ended, ending }) if *ended < begun => {
                    self.settle(key, slot, ending.clone());
                }
                Some(Stage::Unsettled { .. }) => self.pool[slot].dispatch.unsettled.push(key),
                _ => {}
            }
        }
        keys
    }

    fn settle(&mut self, key: Key, slot: Slot, ending: Ending) {
        self.note_unseen_handoff(key, slot, &ending);
        let publisher = &mut self.publishers[key];
        let frozen_singly = publisher.holding(slot).map(|holding| holding.frozen);
        let Some(attempt) = publisher.attempt_mut(slot) else { return };
        let done = match attempt.action {
            Action::Assign => frozen_singly.is_some(),
            Action::Handoff(_) | Action::Reserve => frozen_singly == Some(false),
            Action::Resume => frozen_singly == Some(false) && !self.pool[slot].frozen,
            Action::FreezeSingly => frozen_singly != Some(false),
            Action::Unassign => frozen_singly.is_none(),
        };
        match (ending, attempt.action) {
            _ if done => return self.succeed(key, slot),
            (Ending::CalledOff, _) | (_, Action::Resume) => {}
            (Ending::Lost(_), _) if attempt.tries < TRIES => {
                attempt.stage = Stage::Queued;
                return self.pool[slot].dispatch.queued.push_front(key);
            }
            (Ending::Lost(error), _) => {
                self.suffer_setback(key, slot, error);
                self.pool[slot].dispatch.unresponsive_until = self.now + UNRESPONSIVE_PAUSE;
                self.schedule_sweep(UNRESPONSIVE_PAUSE);
            }
            // Only a Go indexer does nothing when the source has no record.
            (Ending::Accepted, Action::Handoff(source))
                if frozen_singly.is_none() && !self.pool[slot].is_usher() =>
            {
                if let Some(holding) = publisher.holding_mut(source.point) {
                    holding.point = FreezePoint::NoRecord;
                }
            }
            (Ending::Accepted, _) => {
                self.suffer_setback(key, slot, "it agreed, but did nothing".into())
            }
            (Ending::Failed(error), _) => self.suffer_setback(key, slot, error),
        }
        self.call_off(key, slot);
    }

    fn succeed(&mut self, key: Key, slot: Slot) {
        let now = self.now;
        let setbacks = &mut self.publishers[key].setbacks;
        setbacks.retain(|setback| setback.is_in_force(now, &self.pool));
        setbacks.shrink_to_fit();
        let attempt = self.edit(key, |publisher| publisher.take_attempt(slot));
        let Some(Attempt { action, cause, lost_at, .. }) = attempt else { return };
        // An earlier try could still undo whatever is asked of this indexer next.
        let read_at = self.pool[slot].survey.last_list.time;
        if let Some(until) = lost_at.map(|at| at + STRAGGLER_GRACE).filter(|&it| it > read_at) {
            let reason = "an earlier call may still take effect".into();
            let trouble = Trouble::Straggler { revives: action.activates() };
            self.publishers[key].setbacks.push(Setback { slot, until, reason, trouble });
        }
        if action.activates() {
            let from = action.source().filter(|source| source.tip != slot);
            self.events.push_back(Event::Placed {
                publisher: self.publishers.id(key),
                indexer: self.pool[slot].profile.clone(),
                cause,
                from: from.map(|source| self.pool[source.tip].profile.clone()),
            });
            self.pool[slot].preferred.swap_remove(&self.publishers.id(key));
            self.move_arrived(key, slot);
            self.owe_latest(key, slot);
        }
    }

    /// Has the list read again once lost calls have had their time, and then ends the waits for that.
    pub(crate) fn outwait_stragglers(&mut self, slot: Slot, had_stragglers: bool) {
        if self.pool[slot].may_have_stragglers() {
            self.reread_at(slot, self.pool[slot].dispatch.stragglers_until);
        } else if had_stragglers {
            self.pool_changed();
        }
    }

    /// A holder that is no longer active stays in doubt while an earlier try could revive it.
    pub(crate) fn await_stragglers(&mut self, key: Key) {
        while let publisher = &self.publishers[key]
            && let Some(&Setback { slot, .. }) = publisher.setbacks.iter().find(|it| {
                it.trouble == Trouble::Straggler { revives: true }
                    && it.awaits_straggler(&self.pool)
                    && self.pool[it.slot].counts()
                    && !publisher.is_active_on(it.slot, &self.pool)
                    && publisher.attempt(it.slot).is_none()
            })
        {
            let action = publisher.holding(slot).map_or(Action::Assign, |_| Action::Resume);
            let (cause, stage, lost_at) = (Cause::New, Stage::Calling, Some(self.now));
            self.edit(key, |publisher| {
                publisher.put_attempt(Attempt { slot, action, cause, stage, tries: 0, lost_at });
            });
            self.pool[slot].dispatch.note_straggler(self.now);
            self.await_list(key, slot, Ending::CalledOff);
        }
    }

    /// Drops an attempt, once no call of its can still take effect.
    fn call_off(&mut self, key: Key, slot: Slot) {
        let lost_at = self.publishers[key].attempt(slot).and_then(|attempt| attempt.lost_at);
        if lost_at.is_some_and(|at| self.pool[slot].survey.last_list.time < at + STRAGGLER_GRACE) {
            return self.await_list(key, slot, Ending::CalledOff);
        }
        self.edit(key, |publisher| publisher.take_attempt(slot));
        // It may have been listed meanwhile, on someone else's word.
        if self.publishers[key].holding(slot).is_some() && self.resends_to_holders(key) {
            self.owe_latest(key, slot);
        }
    }

    fn suffer_setback(&mut self, key: Key, slot: Slot, reason: String) {
        let setbacks = &mut self.publishers[key].setbacks;
        let earlier = setbacks.iter().rfind(|setback| setback.slot == slot);
        let count = match earlier.map(|earlier| earlier.trouble) {
            Some(Trouble::Failures(count)) => count + 1,
            _ => 1,
        };
        setbacks.retain(|setback| setback.slot != slot);
        let pause = Duration::from_secs(if count < 30 { count.min(8).into() } else { 60 });
        let (until, trouble) = (self.now + pause, Trouble::Failures(count));
        setbacks.push(Setback { slot, until, reason: reason.clone(), trouble });
        self.schedule_sweep(pause);
        let (publisher, indexer) = (self.publishers.id(key), self.pool[slot].profile.clone());
        self.events.push_back(Event::AttemptFailed { publisher, indexer, reason });
    }
}

impl Ending {
    pub(crate) fn of(error: &CallError) -> Self {
        match error {
            // A proxy gave up, but the indexer behind it may not have.
            CallError::Lost(_) | CallError::Rejected { status: 502 | 504, .. } => {
                Self::Lost(error.to_string())
            }
            CallError::Rejected { body, .. } if body.contains(ALREADY_ASSIGNED) => {
                Self::Lost(error.to_string())
            }
            _ => Self::Failed(error.to_string()),
        }
    }
}
