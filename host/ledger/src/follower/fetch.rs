//! Fetching one block: trying it again in place, and telling why it still fails.

use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use super::context::Context;
use super::protocol::{Failure, FailureKind, Request, Resource, Served};
use super::requests::{MAX_PAUSE, Mark, Ticket};
use crate::state::Source;

/// The wait after each failure. Once they are used up, it is an outage.
const DELAYS_MS: [u64; 4] = [0, 250, 1000, 2000];
pub(super) const MAX_TRIES: u32 = DELAYS_MS.len() as u32 + 1;
/// While a request has no reply, the publisher is probed this often.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// Anyone can announce slow addresses for a known publisher, whose own news waits meanwhile.
const STRANGER_PATIENCE: Duration = Duration::from_secs(20);
/// New work waits this long for a block, if the publisher serves others.
pub(super) const MAX_DELAY: Duration = Duration::from_secs(15);

pub(super) struct Fetch {
    resource: Resource,
    /// Unproven places to search, instead of the publisher's own.
    candidates: Option<Arc<[Source]>>,
    /// What to ask for once, after a failure and before the next try.
    primer: Option<Resource>,
    state: State,
    is_ahead: bool,
    /// When the wait for the block began, leaving out pauses that the publisher asked for.
    started: Duration,
    failures: u32,
    has_timed_out: bool,
    /// The last failure, from the second on.
    pub(super) repeated_failure: Option<Failure>,
    /// The publisher has served something else since the block last failed or fell silent.
    is_isolated: bool,
}

enum State {
    Waiting {
        until: Duration,
        failed: Mark,
    },
    /// The publisher asks for a longer wait for this block than others can be kept.
    Deferred {
        failure: Failure,
        until: Duration,
        failed: Mark,
    },
    Priming {
        ticket: Ticket,
        failed: Mark,
    },
    Sent {
        ticket: Ticket,
        probe_at: Duration,
        silent: Option<Mark>,
    },
}

/// How long to keep at a block.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    /// It is not served once it has failed this often, the last time after something else was.
    pub(super) tries: u32,
    /// It is also not served once it has taken this long, while something else was.
    pub(super) max_delay: Option<Duration>,
}

/// Why a block could not be had.
pub(super) enum FetchError {
    /// The publisher serves other blocks.
    Unserved(Failure),
    /// Nothing shows that it does.
    Outage(Failure),
}

impl FetchError {
    pub(super) fn failure(self) -> Failure {
        let (Self::Unserved(failure) | Self::Outage(failure)) = self;
        failure
    }
}

impl Patience {
    pub(super) const fn tries(tries: u32) -> Self {
        Self { tries, max_delay: None }
    }
}

impl Fetch {
    pub(super) fn new(resource: Resource, now: Duration) -> Self {
        Self {
            resource,
            candidates: None,
            primer: None,
            state: State::Waiting { until: now, failed: Mark::default() },
            is_ahead: false,
            started: now,
            failures: 0,
            has_timed_out: false,
            repeated_failure: None,
            is_isolated: false,
        }
    }

    /// A search makes its tries one after another, and any failure is an outage.
    pub(super) fn search(resource: Resource, candidates: Vec<Source>, now: Duration) -> Self {
        Self { candidates: Some(candidates.into()), ..Self::new(resource, now) }
    }

    /// Publishers build an advertisement's entries when the first block is asked for, and cache
    /// the rest. So asking for that one again brings back a later one that has been dropped.
    pub(super) fn of_entries(
        block: Resource,
        first: Resource,
        is_ahead: bool,
        now: Duration,
    ) -> Self {
        Self { primer: (block != first).then_some(first), is_ahead, ..Self::new(block, now) }
    }

    /// Its turn has come. It may have been kept waiting for that, unless `keeps_time`.
    pub(super) fn promote(&mut self, cx: &mut Context<'_>, keeps_time: bool) {
        self.is_ahead = false;
        self.started = if keeps_time { self.started } else { cx.output.now };
        if let State::Sent { ticket, .. } | State::Priming { ticket, .. } = &self.state {
            cx.requests.promote(ticket, cx.output);
        }
    }

    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        patience: Patience,
    ) -> Poll<Result<Served, FetchError>> {
        loop {
            self.state = match &self.state {
                &State::Waiting { until, failed } => ready!(self.send(cx, patience, until, failed)),
                &State::Deferred { ref failure, until, failed } => {
                    if ready!(cx.requests.has_served_since(failed, cx.view, cx.output)) {
                        return Poll::Ready(Err(FetchError::Unserved(
                            self.describe(failure.clone()),
                        )));
                    }
                    State::Waiting { until, failed }
                }
                State::Priming { ticket, failed } => {
                    let Some(_) = cx.requests.take_reply(ticket) else { return Poll::Pending };
                    State::Waiting { until: cx.output.now, failed: *failed }
                }
                State::Sent { ticket, .. } => match cx.requests.take_reply(ticket) {
                    None => return self.watch_silence(cx, patience).map(Err),
                    Some(Ok(served)) => {
                        cx.output.has_succeeded = true;
                        return Poll::Ready(Ok(served));
                    }
                    Some(Err(failure)) => match self.fail(cx, patience, failure) {
                        Ok(state) => state,
                        Err(error) => return Poll::Ready(Err(error)),
                    },
                },
            };
        }
    }

    fn send(
        &mut self,
        cx: &mut Context<'_>,
        patience: Patience,
        until: Duration,
        failed: Mark,
    ) -> Poll<State> {
        let sources = self.candidates.as_ref().unwrap_or(&cx.view.sources).clone();
        let pause = cx.requests.paused_until(&sources[0].addrs, cx.is_background());
        self.started = self.started.max(pause);
        if !cx.output.has_come(until.max(pause)) || cx.output.is_yielding {
            return Poll::Pending;
        }
        let (is_search, is_ahead) = (self.candidates.is_some(), self.is_ahead);
        let send = |cx: &mut Context<'_>, resource| {
            let has_served = cx.chain.addresses.current.path.is_some();
            let stranger_patience = (is_search && has_served).then_some(STRANGER_PATIENCE);
            let request = Request { resource, sources, is_search, stranger_patience, is_ahead };
            cx.requests.send(request, cx.is_background(), cx.view, cx.output)
        };
        if let Some(primer) = self.primer.take_if(|_| self.failures > 0) {
            return Poll::Ready(State::Priming { ticket: send(cx, primer), failed });
        }
        let may_be_last = self.has_timed_out || self.failures + 1 >= patience.tries;
        if !is_search && self.failures > 0 && may_be_last {
            self.is_isolated = ready!(cx.requests.has_served_since(failed, cx.view, cx.output));
        }
        let probe_at = cx.output.now + Self::probe_interval(patience);
        Poll::Ready(State::Sent { ticket: send(cx, self.resource), probe_at, silent: None })
    }

    fn probe_interval(patience: Patience) -> Duration {
        patience.max_delay.map_or(PROBE_INTERVAL, |delay| PROBE_INTERVAL.min(delay / 2))
    }

    /// While there is no reply, finds out whether the publisher serves anything else.
    fn watch_silence(&mut self, cx: &mut Context<'_>, patience: Patience) -> Poll<FetchError> {
        let State::Sent { probe_at, silent, .. } = &mut self.state else { return Poll::Pending };
        if self.candidates.is_some() {
            return Poll::Pending;
        }
        *probe_at = (*probe_at).min(cx.output.now + Self::probe_interval(patience));
        while !self.is_isolated && cx.output.has_come(*probe_at) {
            let mark = *silent.get_or_insert(cx.requests.mark());
            self.is_isolated = ready!(cx.requests.has_served_since(mark, cx.view, cx.output));
            (*probe_at, *silent) = (cx.output.now + PROBE_INTERVAL, None);
        }
        match patience.max_delay {
            Some(delay) if self.is_isolated && cx.output.has_come(self.started + delay) => {
                let message = "the publisher is slow to serve it".into();
                Poll::Ready(FetchError::Unserved(
                    self.describe(Failure { kind: FailureKind::Timeout, message }),
                ))
            }
            _ => Poll::Pending,
        }
    }

    fn fail(
        &mut self,
        cx: &Context<'_>,
        patience: Patience,
        failure: Failure,
    ) -> Result<State, FetchError> {
        self.failures += 1;
        self.repeated_failure = (self.failures > 1).then(|| self.describe(failure.clone()));
        self.has_timed_out = failure.kind == FailureKind::Timeout;
        // After a long wait, in which the publisher was probed, there is no more to learn.
        let is_long = cx.output.now > self.started + 2 * PROBE_INTERVAL;
        let is_spent = is_long && (self.has_timed_out || self.candidates.is_some());
        let is_last = self.has_timed_out || self.failures >= patience.tries;
        if is_last && self.is_isolated {
            return Err(FetchError::Unserved(self.describe(failure)));
        }
        let is_judged = self.candidates.is_none() && patience.tries > 1;
        match DELAYS_MS.get(self.failures as usize - 1) {
            Some(&delay) if !is_spent && (is_judged || !is_last) => {
                let wait = match (failure.kind, self.resource) {
                    (FailureKind::Unavailable(wait), Resource::Entries(_)) => wait.min(MAX_PAUSE),
                    _ => Duration::ZERO,
                };
                let until = cx.output.now + wait.max(Duration::from_millis(delay));
                let failed = cx.requests.mark();
                Ok(match wait > PROBE_INTERVAL {
                    true => State::Deferred { failure, until, failed },
                    false => State::Waiting { until, failed },
                })
            }
            _ => Err(FetchError::Outage(self.describe(failure))),
        }
    }

    fn describe(&self, Failure { kind, message }: Failure) -> Failure {
        let message = match self.resource {
            Resource::Head => format!("cannot fetch the head: {message}"),
            Resource::Ad(cid) => format!("cannot fetch {cid}: {message}"),
            Resource::Entries(cid) => format!("cannot fetch entries {cid}: {message}"),
        };
        Failure { kind, message }
    }
}
