//! Asking the freeze policy, and freezing and unfreezing whole indexers.

use std::time::Duration;

use usher_decision::{Cause, FreezeRequest, Stance, Verdicts};

use crate::{
    CallError, Engine, Event, Request, Time,
    attempts::{Action, Ending, STRAGGLER_GRACE},
    calls::{Outcome, Purpose, QUICK, SLOW},
    candidates::Subject,
    marks::Switch,
    pool::Slot,
    publishers::Key,
    time::{Tick, Timer},
};

/// The indexers are polled together, so the policy waits this long for the rest of a round.
const GATHER: Duration = Duration::from_millis(100);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_mins(1);

/// A question for the freeze policy.
#[derive(Debug)]
pub struct FreezeQuestion {
    /// The policy's input.
    pub request: FreezeRequest,
    slots: Vec<Slot>,
    asked: Tick,
}

/// Why the host does not freeze an indexer that it was asked to.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FreezeHold {
    /// A successor could not read the freeze points.
    #[error("it has no FindURL, so its publishers could not be handed off; add one to the config")]
    NoFindUrl,
    /// It is offline, or what it last said is old or has no disk use in it.
    #[error("there is no fresh reading of it")]
    NoReading,
    /// They go one at a time.
    #[error("another indexer is being frozen or unfrozen")]
    OneAtATime,
    /// The rest of the pool is too small.
    #[error("fewer than {0} unfrozen indexers would be left online; add one to the pool")]
    TooFewLeft(usize),
    /// Presets, cordons, outages or other replicas rule out the rest of the pool.
    #[error("{0} of its publishers would have nowhere to go; add an indexer that can take them")]
    NowhereToGo(usize),
    /// The last try failed.
    #[error("it refused: {0}")]
    Refused(String),
}

/// When the freeze policy is next asked.
#[derive(Default)]
pub(crate) struct Schedule {
    due: Option<Time>,
    last_asked: Time,
    urgent: bool,
    /// Whether a question is out, and if so whether it was urgent.
    asking: Option<bool>,
    /// A verdict from before this did not know of the last freeze.
    last_switch: Tick,
    /// Calls to freeze or unfreeze that have yet to end.
    switches_out: usize,
    pub(crate) error: Option<String>,
}

impl Schedule {
    pub(crate) fn hurry(&mut self) {
        self.urgent = true;
    }
}

/// The host's efforts to freeze or unfreeze one indexer.
#[derive(Default)]
pub(crate) struct Switching {
    stage: Option<Stage>,
    /// The publishers that an unfreeze makes active again.
    resuming: Vec<Key>,
    pub(crate) hold: Option<FreezeHold>,
    pub(crate) refusal: Option<(Time, String)>,
}

enum Stage {
    Calling,
    Unsettled { ended: Tick, not_before: Time },
}

impl Switching {
    pub(crate) fn is_under_way(&self) -> bool {
        self.stage.is_some()
    }
}

impl Engine {
    /// The next question for the freeze policy. Give it back to
    /// [`handle_verdicts`](Self::handle_verdicts) exactly once: placements may be waiting for it.
    pub fn poll_freeze(&mut self, now: Time) -> Option<FreezeQuestion> {
        self.advance(now);
        let schedule = &mut self.verdicts;
        let due = schedule.urgent || schedule.due.is_some_and(|due| due <= self.now);
        if !self.settings.freeze_policy || !due || schedule.asking.is_some() {
            return None;
        }
        schedule.asking = Some(std::mem::take(&mut schedule.urgent));
        (schedule.due, schedule.last_asked) = (None, self.now);
        let (request, slots) = (self.freeze_request(now), self.pool.slots());
        Some(FreezeQuestion { request, slots, asked: self.ticks.next() })
    }

    /// What the freeze policy would be asked now.
    pub fn freeze_request(&mut self, now: Time) -> FreezeRequest {
        self.advance(now);
        FreezeRequest {
            now_ms: self.now.0,
            replication: self.settings.replication as u32,
            indexers: self.pool.iter().map(|(slot, _)| self.indexer_facts(slot)).collect(),
        }
    }

    /// Takes the policy's answer, or why there is none. A failure freezes nothing, and leaves
    /// cordons as they are.
    pub fn handle_verdicts(
        &mut self,
        now: Time,
        question: &FreezeQuestion,
        answer: Result<&Verdicts, String>,
    ) {
        self.advance(now);
        self.verdicts.asking = None;
        let checked = answer.and_then(|verdicts| match verdicts.check(&question.request) {
            Ok(()) => Ok(verdicts),
            Err(invalid) => Err(invalid.to_string()),
        });
        self.verdicts.error = checked.as_ref().err().cloned();
        let (Ok(Verdicts(verdicts)), true) = (checked, self.settings.freeze_policy) else { return };

        let mut stances = vec![(Stance::Open, String::new()); question.slots.len()];
        for verdict in verdicts {
            stances[verdict.indexer as usize] = (verdict.stance, verdict.reason.clone());
        }
        for (&slot, stance) in question.slots.iter().zip(stances) {
            self.pool[slot].verdict = stance;
            self.member_changed(slot);
        }

        let mut doomed = Vec::new();
        for (&slot, seen) in question.slots.iter().zip(&question.request.indexers) {
            let member = &self.pool[slot];
            if member.verdict.0 == Stance::Freeze && member.counts() && !member.frozen {
                let read_at = seen.reading_age_ms.map(|age| Time(question.request.now_ms - age));
                let fresh = read_at.is_some_and(|at| self.is_fresh(self.now - at));
                doomed.push((slot, seen.usage_percent.filter(|_| fresh)));
            } else if self.ordered_switch(slot).is_none() {
                self.pool[slot].switching.hold = None;
            }
        }
        doomed.sort_by(|(_, one), (_, other)| other.unwrap_or(0.0).total_cmp(&one.unwrap_or(0.0)));
        for (slot, usage) in doomed {
            match usage {
                None => self.pool[slot].switching.hold = Some(FreezeHold::NoReading),
                Some(_) if question.asked > self.verdicts.last_switch => self.try_to_freeze(slot),
                Some(_) => {}
            }
        }
    }

    pub(crate) fn verdicts_are_overdue(&self) -> bool {
        self.settings.freeze_policy && (self.verdicts.urgent || self.verdicts.asking == Some(true))
    }

    pub(crate) fn schedule_verdicts(&mut self) {
        if self.settings.freeze_policy && self.verdicts.due.is_none() {
            let due =
                (self.now + GATHER).max(self.verdicts.last_asked + self.settings.poll_interval / 2);
            self.verdicts.due = Some(due);
            self.timers.set(Timer::Verdicts, due);
        }
    }

    fn is_fresh(&self, age: Duration) -> bool {
        age <= self.settings.poll_interval + QUICK
    }

    pub(crate) fn freeze_hold(&self, slot: Slot) -> Option<FreezeHold> {
        let member = &self.pool[slot];
        let others = || self.pool.iter().filter(|it| it.0 != slot).map(|(_, other)| other);
        let replication = self.settings.replication;
        if member.settings.find_url.is_none() {
            return Some(FreezeHold::NoFindUrl);
        }
        if !member.online || !member.reading_age(self.now).is_some_and(|age| self.is_fresh(age)) {
            return Some(FreezeHold::NoReading);
        }
        // One that died before it could say what it did must not hold up the rest for good.
        if self.verdicts.switches_out > 0
            || others().any(|other| other.online && other.switching.is_under_way())
        {
            return Some(FreezeHold::OneAtATime);
        }
        if others().filter(|other| other.online && !other.frozen).count() < replication {
            return Some(FreezeHold::TooFewLeft(replication));
        }
        match self.stranded_by_freezing(slot) {
            0 => None,
            stranded => Some(FreezeHold::NowhereToGo(stranded)),
        }
    }

    pub(crate) fn stranded_by_freezing(&self, slot: Slot) -> usize {
        let is_stranded = |&key: &Key| {
            let (id, publisher) = (self.publishers.id(key), &self.publishers[key]);
            let subject = Subject { id: &id, publisher, optional_for: None };
            // An attempt may yet fail, so it counts only where it could be repeated.
            let arriving = publisher.attempts.iter().filter(|attempt| {
                attempt.action.activates()
                    && !publisher.is_active_on(attempt.slot, &self.pool)
                    && self.pool.takers.contains(&attempt.slot)
                    && self.pool.is_within_presets(&id, attempt.slot)
            });
            let active = publisher.active(&self.pool).map(|holding| holding.slot);
            let holders = active.chain(arriving.map(|attempt| attempt.slot));
            let remaining = holders.filter(|&other| other != slot).count();
            let short = self.replicas_wanted(&id).saturating_sub(remaining);
            let homes = self
                .pool
                .takers
                .iter()
                .filter(|&&other| other != slot && self.is_safe(subject, other));
            // While an indexer is unread, the host holds back one replica for it.
            self.settings.allow.admits(&id)
                && short > 0
                && (self.pool.unread() > 0 || homes.take(short).count() < short)
        };
        let member = &self.pool[slot];
        let active = member
            .listed
            .iter()
            .filter(|&&key| self.publishers[key].is_active_on(slot, &self.pool));
        active.copied().chain(member.dispatch.in_progress()).filter(is_stranded).count()
    }

    fn try_to_freeze(&mut self, slot: Slot) {
        let switching = &self.pool[slot].switching;
        if switching.is_under_way() {
            return;
        }
        let hold = match &switching.refusal {
            Some((at, error)) if self.now - *at < PAUSE_AFTER_REFUSAL => {
                Some(FreezeHold::Refused(error.clone()))
            }
            _ => self.freeze_hold(slot),
        };
        if hold.is_none() {
            self.switch(slot, Request::Freeze);
        }
        self.pool[slot].switching.hold = hold;
    }

    pub(crate) fn ordered_switch(&self, slot: Slot) -> Option<Switch> {
        self.marks.switches.get(self.pool[slot].id.as_ref()?).copied()
    }

    /// Carries on with an operator's freeze or unfreeze.
    pub(crate) fn advance_switch(&mut self, slot: Slot) {
        let member = &self.pool[slot];
        let (Some(id), Some(switch)) = (member.id, self.ordered_switch(slot)) else { return };
        match (switch, member.frozen) {
            _ if !member.online || member.switching.is_under_way() => {}
            (Switch::Freeze, true) | (Switch::Unfreeze, false) => {
                self.marks.edit().switches.remove(&id);
            }
            (Switch::Freeze, false) => self.try_to_freeze(slot),
            (Switch::Unfreeze, true) => self.unfreeze(slot),
        }
    }

    /// The publishers that an unfreeze of `slot` would resume: those still short of a successor to it.
    /// If it is unclear whose successor is lacking, a handoff follows the unfreeze instead.
    pub(crate) fn resumable(&self, slot: Slot) -> Vec<Key> {
        let resumable = |&key: &Key| {
            let (id, publisher) = (self.publishers.id(key), &self.publishers[key]);
            self.settings.allow.admits(&id)
                && publisher.cover(&self.pool) + self.pool.unread() < self.replicas_wanted(&id)
                && publisher.attempt(slot).is_none()
                && self.is_needed_tip(key, slot)
                && self.is_ordered_off(key, slot).is_none()
        };
        self.pool[slot].listed.iter().copied().filter(resumable).collect()
    }

    fn unfreeze(&mut self, slot: Slot) {
        let keys = self.resumable(slot);
        keys.iter().for_each(|&key| self.begin_attempt(key, slot, Action::Resume, Cause::Handoff));
        let request = Request::Unfreeze(keys.iter().map(|&key| self.publishers.id(key)).collect());
        self.pool[slot].switching.resuming = keys;
        self.switch(slot, request);
    }

    fn switch(&mut self, slot: Slot, request: Request) {
        let member = &mut self.pool[slot];
        (member.switching.stage, member.switching.refusal) = (Some(Stage::Calling), None);
        self.calls.send(Purpose::Switch(slot), &member.settings.admin_url, request, SLOW);
        member.dispatch.note_call(self.now + SLOW);
        self.verdicts.switches_out += 1;
        self.member_changed(slot);
    }

    pub(crate) fn switch_answered(&mut self, slot: Slot, outcome: Outcome) {
        self.verdicts.switches_out -= 1;
        let ending = outcome.as_ref().err().map_or(Ending::Accepted, Ending::of);
        let grace = if let Ending::Lost(_) = ending { STRAGGLER_GRACE } else { Duration::ZERO };
        let (ended, not_before) = (self.ticks.next(), self.now + grace);
        self.pool[slot].switching.stage = Some(Stage::Unsettled { ended, not_before });
        for key in std::mem::take(&mut self.pool[slot].switching.resuming) {
            self.await_list(key, slot, ending.clone());
        }
        if let Err(error) = outcome {
            let member = &mut self.pool[slot];
            if let CallError::Rejected { status: 400..500, .. } = error {
                member.switching.refusal = Some((self.now, error.to_string()));
                if let Some(id) = member.id.filter(|id| self.marks.switches.contains_key(id)) {
                    self.marks.edit().switches.remove(&id);
                }
            }
            self.events.push_back(Event::SwitchFailed { indexer: member.profile.clone(), error });
        }
        // After a failure there is no hurry to find out and try again.
        let failed = !matches!(ending, Ending::Accepted);
        self.reread_at(slot, if failed { self.now + STRAGGLER_GRACE } else { self.now });
    }

    pub(crate) fn settle_switch(&mut self, slot: Slot) {
        let member = &mut self.pool[slot];
        let (read, Some(Stage::Unsettled { ended, not_before })) =
            (member.survey.last_list, &member.switching.stage)
        else {
            return;
        };
        if read.tick > *ended && read.time >= *not_before {
            member.switching.stage = None;
            self.verdicts.last_switch = self.ticks.next();
        } else {
            let not_before = *not_before;
            self.reread_at(slot, not_before);
        }
    }
}
