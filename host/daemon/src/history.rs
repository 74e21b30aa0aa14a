//! What has happened: in the log, in memory for the dashboard, and on disk for `usher explain`.

use std::collections::VecDeque;
use std::io;
use std::ops::ControlFlow;

use itertools::Itertools;
use parking_lot::Mutex;
use usher_decision::Cause;
use usher_engine::{self as engine, Phase};

use crate::api::{Event, EventKind, EventQuery};
use crate::host::now_ms;
use crate::journal::Journal;
use crate::state::StateDir;

/// About a million events.
const MAX_BYTES: u64 = 64 << 20;
const RECENT: usize = 1000;
const MAX_PER_PUBLISHER: usize = 100;

pub(crate) struct History {
    pub(crate) journal: Journal,
    recent: Mutex<Recent>,
}

/// Newest first. Kept apart, so that a wave of placements cannot hide an outage.
#[derive(Default)]
struct Recent {
    last_number: u64,
    of_publishers: VecDeque<Event>,
    of_pool: VecDeque<Event>,
}

impl History {
    pub(crate) fn open(state: &StateDir) -> Self {
        let journal = Journal::new(state.path("history"), MAX_BYTES);
        let mut stored = Vec::new();
        let read = journal.read(None, |event: Event| {
            stored.push(event);
            if stored.len() < RECENT { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        if let Err(error) = read {
            tracing::warn!(%error, "cannot read the history");
        }
        let mut recent = Recent::default();
        stored.into_iter().rev().for_each(|event| recent.push(event));
        Self { journal, recent: Mutex::new(recent) }
    }

    /// Records something about the host, or about one indexer.
    pub(crate) fn record(&self, kind: EventKind, indexer: Option<&str>, message: String) {
        self.push(event(kind, indexer, message));
    }

    pub(crate) fn record_engine_event(&self, happened: engine::Event) {
        let problem = |name: &str, message| event(EventKind::Problem, Some(name), message);
        let about =
            |id: usher_ipni::PeerId, event| Event { publisher: Some(id.to_string()), ..event };
        self.push(match happened {
            engine::Event::Placed { publisher, indexer, cause, from } => {
                let (to, from) = (&indexer.name, from.map(|from| from.name.clone()));
                let source = from.as_ref().map(|from| format!(" from {from}")).unwrap_or_default();
                let (kind, message) = match cause {
                    Cause::New => (EventKind::Placed, format!("placed on {to}")),
                    Cause::Handoff => (EventKind::HandedOff, format!("handed off{source} to {to}")),
                    Cause::Move => (EventKind::Moved, format!("moved{source} to {to}")),
                };
                about(publisher, Event { from, ..event(kind, Some(to), message) })
            }
            engine::Event::AttemptFailed { publisher, indexer, reason } => {
                let name = &indexer.name;
                about(publisher, problem(name, format!("a request to {name} failed: {reason}")))
            }
            engine::Event::HolderLost { publisher, indexer } => {
                let name = &indexer.name;
                about(publisher, problem(name, format!("{name} no longer lists it")))
            }
            engine::Event::IndexerChanged { indexer, phase, reason } => {
                let state = format!("{phase:?}").to_lowercase();
                let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                let message = format!("{} is {state}{reason}", indexer.name);
                match phase {
                    Phase::Offline | Phase::Duplicate => problem(&indexer.name, message),
                    _ => event(EventKind::Indexer, Some(&indexer.name), message),
                }
            }
            engine::Event::IndexerReplaced { indexer, by } => {
                let name = &indexer.name;
                problem(name, format!("{name} is gone: another indexer, {by}, answers at its URL"))
            }
            engine::Event::SwitchFailed { indexer, error } => {
                let name = &indexer.name;
                problem(name, format!("{name} did not freeze or unfreeze: {error}"))
            }
            engine::Event::Evicted { target, count } => {
                let message = format!(
                    "the queues were full, so announces for {target} were dropped: {count}"
                );
                event(EventKind::Problem, None, message)
            }
        });
    }

    pub(crate) fn push(&self, mut event: Event) {
        let (publisher, message) = (event.publisher.as_deref(), &event.message);
        let indexer = event.indexer.as_deref();
        match event.kind {
            EventKind::Problem => tracing::warn!(publisher, indexer, "{message}"),
            _ => tracing::info!(publisher, indexer, "{message}"),
        }
        let mut recent = self.recent.lock();
        event.number = recent.last_number + 1;
        self.journal.append(event.publisher.as_deref().unwrap_or_default(), &event);
        recent.push(event);
    }

    pub(crate) fn recent(&self, query: &EventQuery) -> Vec<Event> {
        let matches = |event: &&Event| {
            query.kind.is_none_or(|kind| kind == event.kind)
                && (query.indexer.is_none()
                    || [&event.indexer, &event.from].contains(&&query.indexer))
        };
        let recent = self.recent.lock();
        (recent.of_pool.iter())
            .merge_by(&recent.of_publishers, |one, other| one.number > other.number)
            .take_while(|event| event.number > query.after.unwrap_or(0))
            .filter(matches)
            .take(query.limit.unwrap_or(100))
            .cloned()
            .collect()
    }

    /// Newest first. Blocks.
    pub(crate) fn of_publisher(&self, id: &str) -> io::Result<Vec<Event>> {
        let mut events = Vec::new();
        self.journal.read(Some(id), |event: Event| {
            events.extend((event.publisher.as_deref() == Some(id)).then_some(event));
            match events.len() {
                MAX_PER_PUBLISHER => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            }
        })?;
        Ok(events)
    }
}

impl Recent {
    fn push(&mut self, event: Event) {
        self.last_number = event.number;
        let list =
            if event.publisher.is_some() { &mut self.of_publishers } else { &mut self.of_pool };
        list.truncate(RECENT - 1);
        list.push_front(event);
    }
}

/// An event of this moment, still without its number.
pub(crate) fn event(kind: EventKind, indexer: Option<&str>, message: String) -> Event {
    let indexer = indexer.map(str::to_owned);
    Event { number: 0, at_ms: now_ms(), kind, publisher: None, indexer, from: None, message }
}
