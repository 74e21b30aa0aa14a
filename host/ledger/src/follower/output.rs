//! What one poll of a follower gives out: actions, and the time to poll again.

use std::time::Duration;

use usher_ipni::PeerId;

use super::protocol::{Action, Event};
use crate::state::backoff;

/// While nothing is served, tries slow down to this.
const MAX_BACKOFF: Duration = Duration::from_secs(600);
/// Even a new announce does not repeat a failure sooner than this.
const MIN_BACKOFF: Duration = Duration::from_millis(100);

pub(super) struct Output {
    pub(super) now: Duration,
    pub(super) wake_at: Option<Duration>,
    pub(super) actions: Vec<Action>,
    pub(super) is_yielding: bool,
    /// Something has been served since the last failure.
    pub(super) has_succeeded: bool,
    /// A failure may be on show, from this follower or one before it.
    may_show_failure: bool,
    /// Keeps the publishers of one server from all trying again together.
    jitter: f64,
}

/// The wait after an outage.
#[derive(Default)]
pub(super) struct Backoff {
    pub(super) failures: u32,
    failed_at: Duration,
    until: Duration,
    is_failing: bool,
}

impl Output {
    pub(super) fn new(publisher: PeerId) -> Self {
        let share = publisher.as_bytes().last().map_or(0.0, |&byte| f64::from(byte) / 255.0);
        Self {
            now: Duration::ZERO,
            wake_at: None,
            actions: Vec::new(),
            is_yielding: false,
            has_succeeded: false,
            may_show_failure: true,
            jitter: 1.0 - 0.2 * share,
        }
    }

    /// Whether `time` has come. If not, the follower is woken when it does.
    pub(super) fn has_come(&mut self, time: Duration) -> bool {
        if time > self.now {
            self.wake_at = Some(self.wake_at.map_or(time, |other| other.min(time)));
        }
        time <= self.now
    }

    pub(super) fn report(&mut self, event: Event) {
        if matches!(event, Event::Failed(_) | Event::Retrying(_)) {
            (self.has_succeeded, self.may_show_failure) = (false, true);
        }
        self.actions.push(Action::Report(event));
    }

    pub(super) fn finish(&mut self, is_failing: bool) -> Vec<Action> {
        if self.has_succeeded && !is_failing && std::mem::take(&mut self.may_show_failure) {
            self.report(Event::Recovered);
        }
        std::mem::take(&mut self.actions)
    }
}

impl Backoff {
    pub(super) fn is_over(&self, output: &mut Output) -> bool {
        output.has_come(self.until)
    }

    pub(super) fn is_failing(&self) -> bool {
        self.is_failing
    }

    pub(super) fn fail(&mut self, output: &mut Output, error: String) {
        self.postpone(output);
        self.is_failing = true;
        output.report(Event::Failed(error));
    }

    /// Waits as after a failure, with none to show.
    pub(super) fn postpone(&mut self, output: &mut Output) {
        self.failures = self.failures.saturating_add(1);
        let wait = Duration::from_secs(backoff(self.failures)).min(MAX_BACKOFF);
        (self.failed_at, self.until) = (output.now, output.now + wait.mul_f64(output.jitter));
        output.has_come(self.until);
    }

    pub(super) fn hurry(&mut self) {
        self.until = self.until.min(self.failed_at + MIN_BACKOFF);
    }

    pub(super) fn clear(&mut self) {
        *self = Self::default();
    }
}
