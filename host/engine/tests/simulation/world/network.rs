//! Calls on their way, and all that can befall them.

use std::rc::Rc;

use rand::{
    RngExt,
    seq::{IndexedRandom, SliceRandom},
};
use usher_engine::{Call, CallError, Request, Time};

use super::{Step, World};
use crate::{
    checker::Basis,
    indexer::{Outcome, Surroundings},
    names::{Pub, Site},
    trace,
};

const LATENCY_MS: u64 = 20;
/// How long after the host has given up a call can still take effect on an indexer that is running.
/// The engine rests on there being such a bound.
const LATEST_EFFECT_MS: u64 = 1_900;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Up,
    /// It accepts connections, and serves them all when it wakes, however late that is.
    Hung,
    Down,
    /// Down, never to return.
    Destroyed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    Refused,
    RequestLost,
    ReplyLost,
    /// It takes effect at some time within its deadline.
    Slow,
    /// It takes effect after 7 s, which only a call with a long deadline waits for.
    Late,
    /// The connection breaks, and the request takes effect after that.
    Straggles,
    /// A proxy answers 504, and the request takes effect after that.
    ProxyGivesUp,
}

pub struct Flight {
    pub host: usize,
    pub site: Site,
    pub call: Call,
    pub basis: Basis,
    sent: Time,
}

impl World {
    /// Has the next call that the trace would show as `request` meet with a mishap.
    pub fn script(&mut self, request: &'static str, mishap: Mishap) {
        self.scripted.push((request, mishap));
    }

    pub fn set_health(&mut self, site: Site, health: Health) {
        let before = std::mem::replace(&mut self.machines[site.0].health, health);
        if before == health {
            return;
        }
        self.note(None, || format!("{site} is {health:?}"));
        let mut backlog = std::mem::take(&mut self.machines[site.0].backlog);
        if health == Health::Up {
            backlog.shuffle(&mut self.rng);
            backlog.into_iter().for_each(|flight| self.arrive(flight, true));
        }
        if health == Health::Destroyed {
            self.checker.lost(&self.machines[site.0].indexer);
        }
        if before == Health::Down {
            self[site].restart();
            self.checker.meddled(&mut self.machines[site.0].indexer, &Request::Status);
        }
    }

    pub(super) fn send(&mut self, host: usize, call: Call, basis: Basis) {
        let (site, deadline) = (Site::of(&call.url), call.deadline.as_millis() as u64);
        let mishap = self.mishap(&call.request);
        let flight = Rc::new(Flight { host, site, call, basis, sent: self.now });
        self.running(host).unwrap().witness.out.insert(flight.call.id, flight.clone());
        let soon = self.up_to(LATENCY_MS);
        let (arrival, error) = match mishap {
            None => (Some(soon), None),
            Some(Mishap::Slow) => (Some(self.up_to(deadline - 2 * LATENCY_MS)), None),
            Some(Mishap::Late) => (Some(7_000), None),
            Some(Mishap::Refused) => (None, Some((soon, refused()))),
            Some(Mishap::RequestLost) => (None, Some((deadline, timed_out()))),
            Some(Mishap::ReplyLost) => (Some(soon), Some((deadline, timed_out()))),
            Some(mishap @ (Mishap::Straggles | Mishap::ProxyGivesUp)) => {
                let error = match mishap {
                    Mishap::Straggles => CallError::Lost("connection reset".into()),
                    _ => CallError::Rejected { status: 504, body: String::new() },
                };
                (Some(soon + self.up_to(LATEST_EFFECT_MS)), Some((soon, error)))
            }
        };
        if let Some(after) = arrival {
            self.schedule(
                after,
                Step::Arrive { flight: flight.clone(), answered: error.is_none() },
            );
        }
        if let Some((after, error)) = error {
            self.schedule(after, Step::End { flight, outcome: Err(error), as_of: 0 });
        }
    }

    fn mishap(&mut self, request: &Request) -> Option<Mishap> {
        use Mishap::*;
        let matches = |(start, _): &mut (&str, _)| trace::request(request).starts_with(*start);
        if let Some((_, mishap)) = self.scripted.extract_if(.., matches).next() {
            return Some(mishap);
        }
        // A failed poll takes a whole indexer out of play, which would leave little to go wrong.
        let rate = self.mishap_rate / if trace::is_poll(request) { 8.0 } else { 1.0 };
        let all = [Refused, RequestLost, ReplyLost, Slow, Straggles, ProxyGivesUp];
        (rate > 0.0 && self.rng.random_bool(rate)).then(|| *all.choose(&mut self.rng).unwrap())
    }

    /// A host's calls go with it, but for those that a hung indexer has taken in already.
    pub(super) fn drop_calls_of(&mut self, host: usize) {
        let is_its =
            |step: &Step| matches!(step, Step::Arrive { flight, .. } if flight.host == host);
        self.agenda.retain(|_, step| !is_its(step));
    }

    pub(super) fn arrive(&mut self, flight: Rc<Flight>, answered: bool) {
        let (site, request) = (flight.site, &flight.call.request);
        let (after, outcome) = match self.machines[site.0].health {
            Health::Down | Health::Destroyed => (1, Err(refused())),
            Health::Hung => {
                self.machines[site.0].backlog.push(flight.clone());
                let left = (flight.sent + flight.call.deadline) - self.now;
                (left.as_millis() as u64, Err(timed_out()))
            }
            Health::Up => {
                let outcome = self.serve(site, request);
                if !trace::is_poll(request) {
                    self.served.push((site, request.clone()));
                }
                if !trace::is_poll(request) && !is_routine(request, &outcome) {
                    self.note(trace::subject(request), || {
                        let (ask, said) = (trace::request(request), trace::outcome(&outcome));
                        format!("host {} -> {site}: {ask} ({said})", flight.host)
                    });
                }
                self.checker.served(
                    &mut self.machines,
                    &flight,
                    &self.hosts.last().unwrap().witness,
                );
                (self.up_to(LATENCY_MS), outcome)
            }
        };
        if answered {
            let as_of = self.checker.moment();
            self.schedule(after, Step::End { flight, outcome, as_of });
        }
    }

    pub(super) fn serve(&mut self, site: Site, request: &Request) -> Outcome {
        let source = match request {
            Request::Handoff(id, ask) => {
                let source = &self.machines[Site::of(&ask.frozen_url).0];
                let mut record = source.indexer.record(Pub::of(id));
                self.sabotage.inspect(|sabotage| sabotage.alter_record(&mut record));
                (source.health == Health::Up).then_some(record)
            }
            _ => None,
        };
        let around = Surroundings { now: self.now, heads: &self.heads, source };
        self.machines[site.0].indexer.serve(request, &around)
    }

    /// A call that timed out on a hung indexer ends again when that wakes.
    pub(super) fn end(&mut self, flight: &Flight, mut outcome: Outcome, as_of: u64) {
        let (now, sabotage, request) = (self.now, self.sabotage, &flight.call.request);
        let ended = self.checker.moment();
        let Some(host) = self.running(flight.host) else { return };
        let is_first = host.witness.call_ended(now, flight, &outcome, as_of, ended);
        let no_answer = outcome.as_ref().err().cloned().filter(|error| {
            is_first && !matches!(error, CallError::Rejected { status: ..504, .. })
        });
        sabotage.inspect(|sabotage| sabotage.alter_reply(&mut outcome));
        host.engine.handle_reply(now, flight.call.id, outcome);
        if let Some(error) = no_answer.filter(|_| !trace::is_poll(request)) {
            self.note(trace::subject(request), || {
                let (host, site) = (flight.host, flight.site);
                format!("host {host} gives up on {site}: {} ({error})", trace::request(request))
            });
        }
        self.drive(flight.host);
    }
}

/// Deliveries that go well would drown out the rest of a trace.
fn is_routine(request: &Request, outcome: &Outcome) -> bool {
    matches!((request, outcome), (Request::Announce(_), Ok(_)))
}

fn refused() -> CallError {
    CallError::Unreachable("connection refused".into())
}

fn timed_out() -> CallError {
    CallError::Lost("timed out".into())
}
