//! The pool's state and every decision about it, with no I/O, clock or threads.
//!
//! The daemon drives an [`Engine`] against real indexers; the simulator and the tests drive the same
//! one against modelled indexers on a made-up clock.
//!
//! # Driving it
//!
//! Methods named `handle_*` put something in, and methods named `poll_*` take work out. After any
//! call that takes `&mut self`, a driver:
//!
//! 1. drains [`poll_call`](Engine::poll_call), makes each HTTP request, and reports each end to
//!    [`handle_reply`](Engine::handle_reply);
//! 2. puts the questions from [`poll_placement`](Engine::poll_placement),
//!    [`poll_freeze`](Engine::poll_freeze) and [`poll_rebalance`](Engine::poll_rebalance) to the
//!    policies, and returns each question with its answer. The engine goes on meanwhile, and checks
//!    the answer against the pool as it is by then. Ask one placement at a time, so that each sees
//!    the one before;
//! 3. stores [`unsaved_marks`](Engine::unsaved_marks), and then says so;
//! 4. drains [`poll_event`](Engine::poll_event);
//! 5. arranges to call [`handle_timeout`](Engine::handle_timeout) at
//!    [`poll_timeout`](Engine::poll_timeout).
//!
//! # How it stays right
//!
//! The indexers' lists are the truth, and the engine holds only a copy (`survey`). Nothing is a
//! stored plan: whenever a fact about a publisher changes, `planning` works out its next step from
//! the facts alone, so a restart loses no progress. A step becomes an *attempt* on one indexer,
//! which counts as a holder until that indexer's list proves otherwise (`attempts`).

mod announces;
mod attempts;
mod attention;
mod calls;
mod candidates;
mod commands;
mod coverage;
mod delivery;
mod details;
mod errands;
mod events;
mod freezing;
mod gaps;
mod kept;
mod leftovers;
mod lineage;
mod marks;
mod membership;
mod meter;
mod moves;
mod outbox;
mod placement;
mod planning;
mod pool;
mod publishers;
mod rebalancing;
mod recovery;
mod settings;
mod survey;
mod time;
mod views;

use std::collections::VecDeque;

pub use announces::{Admission, Refusal};
pub use attention::{Concern, Severity};
pub use calls::{Call, CallError, CallId, ProviderSummary, Reply, Request};
pub use candidates::Exclusion;
pub use commands::{Command, CommandError, Plan, Progress};
pub use coverage::Gap;
pub use events::Event;
pub use freezing::{FreezeHold, FreezeQuestion};
pub use marks::Marks;
pub use membership::WouldDropHolder;
pub use placement::{Placement, PlacementQuestion};
pub use planning::Wait;
pub use rebalancing::{PlannedMove, RebalanceQuestion};
pub use settings::{AllowList, IndexerSettings, Limits, RebalanceSettings, Settings};
pub use time::Time;
pub use views::{
    HolderView, IndexerView, Phase, PublisherView, Role, Software, TargetView, Totals,
};

use crate::time::{Ticks, Timer, Timers};

/// Keyed with a random seed, because anyone can choose a publisher ID. Iteration follows insertion,
/// so runs repeat all the same.
type IndexMap<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;
type IndexSet<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;

/// The state of one pool. See the [crate docs](crate) for how to drive it.
pub struct Engine {
    settings: Settings,
    now: Time,
    ticks: Ticks,
    timers: Timers,
    pool: pool::Pool,
    publishers: publishers::Publishers,
    marks: marks::Ledger,
    gate: announces::Gate,
    outboxes: outbox::Outboxes,
    agenda: planning::Agenda,
    verdicts: freezing::Schedule,
    rebalance_due: Time,
    resyncs_sent: IndexMap<publishers::Key, gaps::SentResync>,
    calls: calls::Calls,
    events: VecDeque<Event>,
}

impl Engine {
    /// An engine that knows nothing yet, and starts by reading every indexer.
    pub fn new(now: Time, settings: Settings, marks: Marks) -> Self {
        let mut engine = Self {
            gate: announces::Gate::new(now, &settings.limits),
            settings: Settings::default(),
            now,
            ticks: Ticks::default(),
            timers: Timers::default(),
            pool: pool::Pool::default(),
            publishers: publishers::Publishers::default(),
            marks: marks::Ledger::new(marks),
            outboxes: outbox::Outboxes::default(),
            agenda: planning::Agenda::default(),
            verdicts: freezing::Schedule::default(),
            rebalance_due: now,
            resyncs_sent: IndexMap::default(),
            calls: calls::Calls::default(),
            events: VecDeque::new(),
        };
        let newcomers = vec![None; settings.pool.len()];
        engine.adopt(settings, newcomers);
        engine.resume_marked_work();
        engine
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// When [`handle_timeout`](Self::handle_timeout) is next due.
    pub fn poll_timeout(&self) -> Option<Time> {
        self.timers.next()
    }

    /// Starts whatever has become due. Calling it early does no harm.
    pub fn handle_timeout(&mut self, now: Time) {
        self.advance(now);
        while let Some(timer) = self.timers.pop_due(self.now) {
            match timer {
                Timer::Survey(slot) => self.continue_survey(slot),
                Timer::Delivery(target) => self.deliver(target),
                Timer::Review(key) => self.review(key),
                Timer::Sweep => self.sweep(),
                Timer::RestOfSweep => self.continue_sweep(),
                // The driver polls for questions after this call, which is all that these need.
                Timer::Verdicts | Timer::Rebalance => {}
            }
        }
    }

    /// The next thing that happened, for logs and history.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Drivers read their clock before they take the lock, so time may arrive out of order.
    fn advance(&mut self, now: Time) {
        self.now = self.now.max(now);
    }
}
