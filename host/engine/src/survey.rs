//! Reading an indexer: its status at every poll, and its list when there is reason to.
//!
//! A list is always read straight after a status, so that the two describe the same indexer. Both
//! date from when the status was asked for: whatever ended later may be missing from them.

use std::time::Duration;

use usher_ipni::admin::{Assignment, Status};

use crate::{
    CallError, Engine, Event, Reply, Request, Time,
    calls::{Outcome, Purpose, QUICK, SLOW},
    pool::{Outage, Reading, Slot, Standing},
    publishers::{FreezePoint, Key},
    time::{Tick, Timer},
};

/// An indexer that was stalled works through the requests that queued up, perhaps from a host that
/// has since been killed. Its list is read only once it has had this long.
const CATCH_UP: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(250);
/// Routine reading of lists is paced to cost the host about a hundredth of a core.
const ROUTINE_COST_PER_PUBLISHER: Duration = Duration::from_micros(500);
const GROWTH_WARM_UP: Duration = Duration::from_mins(10);
const GROWTH_MEMORY: Duration = Duration::from_hours(24);

#[derive(Default)]
pub(crate) struct Survey {
    step: Step,
    begun: Moment,
    status_due: Time,
    /// When the list is read again for no particular reason.
    list_due: Time,
    /// When the list is read again because something depends on it.
    list_wanted: Option<Time>,
    /// Keeps a burst of reasons from turning into a burst of reads.
    rest_until: Time,
    /// Calls meant for the indexer that was at its URL before may reach it until then.
    pub(crate) not_before: Time,
    /// Whether it has been given time to catch up since it stalled.
    caught_up: bool,
    /// When the host last learnt of a new entry in the list.
    pub(crate) last_gain: Tick,
    /// The start of the last survey that read the status.
    pub(crate) last_status: Tick,
    /// The start of the last survey that read the list.
    pub(crate) last_list: Moment,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Moment {
    pub(crate) tick: Tick,
    pub(crate) time: Time,
}

#[derive(Clone, Copy, Default)]
enum Step {
    #[default]
    Idle,
    Status {
        with_list: bool,
    },
    CatchUp {
        until: Time,
    },
    Preferred {
        frozen: bool,
    },
    List {
        frozen: bool,
    },
}

impl Engine {
    /// Asks for a survey that begins after now and reads the list.
    pub(crate) fn reread(&mut self, slot: Slot) {
        self.reread_at(slot, self.now);
    }

    pub(crate) fn reread_at(&mut self, slot: Slot, at: Time) {
        let wanted = self.pool[slot].survey.list_wanted.get_or_insert(at);
        *wanted = at.min(*wanted);
        self.continue_survey(slot);
    }

    /// Brings the next poll forward, after a change of settings.
    pub(crate) fn poll_now(&mut self, slot: Slot) {
        self.pool[slot].survey.status_due = self.now;
        self.continue_survey(slot);
    }

    pub(crate) fn continue_survey(&mut self, slot: Slot) {
        let member = &self.pool[slot];
        let survey = &member.survey;
        let due = match (survey.step, survey.list_wanted) {
            (Step::CatchUp { until }, _) => until,
            (Step::Idle, _) if member.may_have_thawed() => self.now,
            (Step::Idle, Some(at)) if member.outage.is_none() => {
                survey.status_due.min(at.max(survey.rest_until))
            }
            (Step::Idle, _) => survey.status_due,
            _ => return,
        };
        let due = due.max(survey.not_before);
        if member.standing() == Standing::Retired {
            return;
        }
        if due > self.now {
            return self.timers.set(Timer::Survey(slot), due);
        }
        let survey = &mut self.pool[slot].survey;
        if let Step::CatchUp { .. } = survey.step {
            // The status may have changed too.
            return self.begin_survey(slot, true);
        }
        let wanted = survey.list_wanted.is_some_and(|at| at <= self.now);
        let with_list = wanted || survey.list_due <= self.now;
        self.begin_survey(slot, with_list);
    }

    fn begin_survey(&mut self, slot: Slot, with_list: bool) {
        let survey = &mut self.pool[slot].survey;
        survey.begun = Moment { tick: self.ticks.next(), time: self.now };
        survey.list_wanted.take_if(|at| *at <= self.now);
        self.take_step(slot, Step::Status { with_list }, Request::Status, QUICK);
    }

    fn take_step(&mut self, slot: Slot, step: Step, request: Request, deadline: Duration) {
        let member = &mut self.pool[slot];
        member.survey.step = step;
        self.calls.send(Purpose::Survey(slot), &member.settings.admin_url, request, deadline);
    }

    pub(crate) fn survey_answered(&mut self, slot: Slot, outcome: Outcome) {
        if self.pool[slot].standing() == Standing::Retired {
            return;
        }
        match (std::mem::take(&mut self.pool[slot].survey.step), outcome) {
            (Step::Status { with_list }, Ok(Reply::Status(status))) => {
                self.status_read(slot, status, with_list);
            }
            (Step::Preferred { frozen }, outcome) => {
                // Preferences only save work, so a pool goes on without them.
                if let Ok(Reply::Preferred(publishers)) = outcome {
                    self.pool[slot].preferred = publishers.into_iter().collect();
                }
                self.take_step(slot, Step::List { frozen }, Request::Assigned, SLOW);
            }
            (Step::List { frozen }, Ok(Reply::Assigned(list))) if self.pool[slot].counts() => {
                self.list_read(slot, list, frozen);
            }
            (Step::List { .. }, Err(CallError::Rejected { status: 503, .. })) => {
                let hint = "it takes no assignments: start it with --use-assigner, or set \
                            Discovery.UseAssigner on a Go indexer";
                self.survey_failed(slot, hint.into());
            }
            (Step::Status { .. }, Err(CallError::Rejected { status: 404, .. })) => {
                let hint = "its AdminURL has no /status, so that is not an indexer's admin port";
                self.survey_failed(slot, hint.into());
            }
            (_, Err(error)) => self.survey_failed(slot, error.to_string()),
            (_, Ok(_)) => {}
        }
        self.continue_survey(slot);
    }

    fn survey_failed(&mut self, slot: Slot, error: String) {
        let member = &mut self.pool[slot];
        let since = member.outage.as_ref().map_or(self.now, |outage| outage.since);
        member.outage = Some(Outage { since, error });
        let pause = ((self.now - since) / 8).max(FIRST_RETRY).min(self.settings.poll_interval);
        member.survey.status_due = self.now + pause;
        member.survey.caught_up = false;
        if std::mem::take(&mut member.online) {
            // Their attempts would send it once settled, which may now take long.
            let listed = member.dispatch.in_progress().filter(|key| member.listed.contains(key));
            listed.collect::<Vec<_>>().into_iter().for_each(|key| self.owe_latest(key, slot));
        }
        self.finish_audit();
        self.member_changed(slot);
    }

    fn status_read(&mut self, slot: Slot, status: Status, with_list: bool) {
        let begun = self.pool[slot].survey.begun;
        self.pool[slot].survey.status_due = begun.time + self.settings.poll_interval;
        if !self.recognise(slot, status.id) {
            return;
        }
        let frozen = status.frozen;
        self.record_reading(slot, status);

        let member = &mut self.pool[slot];
        let (was_frozen, was_in_doubt) = (member.frozen, member.may_have_thawed());
        member.survey.last_status = begun.tick;
        // A freeze counts at once. A thaw counts with the list, which says who stays frozen singly.
        member.frozen |= frozen;
        member.online &= frozen || !was_frozen;
        if frozen && !was_frozen {
            member.details.frozen_since = self.ticks.next();
        }
        let stalled = member.outage.is_some() || self.now - begun.time > CATCH_UP;
        let list_too = with_list || !member.online || frozen != was_frozen;

        if list_too && stalled && !std::mem::replace(&mut member.survey.caught_up, true) {
            member.survey.step = Step::CatchUp { until: self.now + CATCH_UP };
        } else if !member.online && !frozen {
            self.take_step(slot, Step::Preferred { frozen }, Request::Preferred, QUICK);
        } else if list_too {
            self.take_step(slot, Step::List { frozen }, Request::Assigned, SLOW);
        } else {
            self.reading_complete(slot);
        }
        if frozen && (!was_frozen || was_in_doubt) {
            self.review_listed(slot);
        }
        self.member_changed(slot);
    }

    fn record_reading(&mut self, slot: Slot, status: Status) {
        // Go reports -1 on an error, and 0 when it watches no disk.
        let known = status.usage > 0.0 || (status.usage == 0.0 && status.usher.is_some());
        let usage = known.then_some(status.usage);
        let member = &mut self.pool[slot];
        match (member.usage(), usage) {
            (Some(before), Some(usage)) => {
                member.growth.record(self.now, usage - before, GROWTH_MEMORY)
            }
            (None, Some(_)) => member.growth.record(self.now, 0.0, GROWTH_MEMORY),
            (_, None) => {}
        }
        member.reading = Some(Reading { at: self.now, usage, usher: status.usher });
    }

    /// Unknown at first, since a disk fills in bursts and a policy may act on a forecast.
    pub(crate) fn growth_per_day(&self, slot: Slot) -> Option<f64> {
        let (growth, enough) = (&self.pool[slot].growth, 60 * self.settings.poll_interval);
        growth.per(Duration::from_hours(24)).filter(|_| growth.spans(enough.min(GROWTH_WARM_UP)))
    }

    fn list_read(&mut self, slot: Slot, list: Vec<Assignment>, frozen: bool) {
        let routine = (ROUTINE_COST_PER_PUBLISHER * self.publishers.len().max(list.len()) as u32)
            .max(3 * self.settings.poll_interval);
        let rest = Duration::from_millis(20) + Duration::from_micros(20) * list.len() as u32;
        let member = &mut self.pool[slot];
        let (begun, had_stragglers) = (member.survey.begun, member.may_have_stragglers());
        member.survey.last_list = begun;
        member.survey.caught_up = false;
        (member.survey.list_due, member.survey.rest_until) =
            (begun.time + routine, self.now + rest);
        let thawed = std::mem::replace(&mut member.frozen, frozen) && !frozen;
        let returned = !std::mem::replace(&mut member.online, true);
        member.outage = None;

        let mut changed: Vec<Key> = list
            .into_iter()
            .filter_map(|entry| self.merge_entry(slot, entry, begun.tick))
            .collect();
        self.pool.set_standing(slot, Standing::Read);
        self.refresh_takers(slot);
        changed.extend(self.remove_unlisted(slot, begun.tick));
        if thawed {
            self.forget_freeze_points(slot);
        }
        if returned {
            self.verdicts.hurry();
            changed.extend(self.pool[slot].listed.iter());
        }
        changed.extend(self.settle_attempts(slot));
        changed.extend(self.settle_rebuffs(slot));
        self.settle_switch(slot);
        self.outwait_stragglers(slot, had_stragglers);
        self.finish_audit();
        self.review_all(changed);
        self.reading_complete(slot);
        self.member_changed(slot);
    }

    /// Returns the publisher if this is news.
    fn merge_entry(&mut self, slot: Slot, entry: Assignment, begun: Tick) -> Option<Key> {
        let key = self.publishers.find_or_add(entry.publisher);
        let known = self.publishers[key].holding_mut(slot);
        if let Some(holding) = known {
            let same = (holding.continued.as_deref(), holding.stint, holding.frozen)
                == (entry.continued.as_ref(), entry.turn, entry.frozen);
            holding.as_of = holding.as_of.max(begun);
            if holding.as_of == begun {
                holding.inherited = entry.coverage.inherited;
            }
            if same || holding.as_of > begun {
                return None;
            }
        } else if self.pool[slot].standing() == Standing::Read {
            self.mend_on_return(key, slot);
        }
        if entry.continued.is_none() {
            self.note_partial(key, slot);
        }
        self.put_holding(key, slot, |holding| {
            holding.as_of = begun;
            holding.continued = entry.continued.map(Box::new);
            (holding.stint, holding.frozen) = (entry.turn, entry.frozen);
            holding.inherited = entry.coverage.inherited;
            holding.point = FreezePoint::Unread;
        });
        // The host's own attempts send the announce when they are settled.
        let attempt = self.publishers[key].attempt(slot);
        if self.resends_to_holders(key) && !attempt.is_some_and(|it| it.action.activates()) {
            self.owe_latest(key, slot);
        }
        Some(key)
    }

    fn remove_unlisted(&mut self, slot: Slot, begun: Tick) -> Vec<Key> {
        let mut gone: Vec<Key> = self.pool[slot].listed.iter().copied().collect();
        gone.retain(|&key| {
            self.publishers[key].holding(slot).is_some_and(|held| held.as_of < begun)
        });
        let is_unexpected = |key: &Key| {
            !self.publishers[*key].attempt(slot).is_some_and(|attempt| attempt.action.releases())
        };
        let unexpected: Vec<Key> = gone.iter().copied().filter(is_unexpected).collect();
        if !unexpected.is_empty() && gone.len() == self.pool[slot].listed.len() {
            self.mend_after_wipe(slot);
        }
        for &key in &unexpected {
            self.mend_hidden_gap(key, slot);
            let (publisher, indexer) = (self.publishers.id(key), self.pool[slot].profile.clone());
            self.events.push_back(Event::HolderLost { publisher, indexer });
        }
        for &key in &gone {
            self.note_partial(key, slot);
            self.remove_holding(key, slot);
            self.publishers[key].orphaned = true;
        }
        if !unexpected.is_empty() {
            self.begin_audit();
        }
        gone
    }

    fn reading_complete(&mut self, slot: Slot) {
        self.read_details(slot);
        self.read_gaps(slot);
        self.schedule_verdicts();
        self.advance_switch(slot);
    }
}
