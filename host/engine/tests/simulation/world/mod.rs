//! Hosts, indexers and publishers on one made-up clock, and all that can be done to them.

mod host;
mod network;
mod policy;

use std::{collections::BTreeMap, ops::Index, rc::Rc, time::Duration};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use usher_engine::{IndexerSettings, Request, Settings, Time};

use self::{host::Disk, policy::Question};
pub use self::{
    host::{Folder, Host},
    network::{Flight, Health, Mishap},
    policy::Temper,
};
use crate::{
    checker::Checker,
    indexer::{Indexer, Kind, Outcome},
    names::{Ad, Pub, Site, indexer_id},
    sabotage::Sabotage,
    trace::{self, Trace},
};

/// An engine that keeps the clock from moving on is stuck in a loop.
const MOST_STEPS_AT_ONCE: u32 = 10_000;

pub struct World {
    pub now: Time,
    pub rng: ChaCha8Rng,
    pub machines: Vec<Machine>,
    pub heads: BTreeMap<Pub, Ad>,
    /// The config file.
    pub config: Settings,
    /// The share of calls that meet with a [`Mishap`].
    pub mishap_rate: f64,
    pub temper: Temper,
    /// The longest that a policy takes, in milliseconds.
    pub dawdle: u64,
    pub sabotage: Option<Sabotage>,
    pub checker: Checker,
    pub trace: Trace,
    /// Every call that an indexer has served, but for polls.
    pub served: Vec<(Site, Request)>,
    /// Those running, oldest first.
    pub hosts: Vec<Host>,
    disk: Disk,
    scripted: Vec<(&'static str, Mishap)>,
    agenda: BTreeMap<(Time, u64), Step>,
    scheduled: u64,
}

pub struct Machine {
    pub indexer: Indexer,
    pub health: Health,
    /// What came while it hung.
    backlog: Vec<Rc<Flight>>,
    generation: u32,
}

enum Step {
    /// A request reaches its peer, whose reply may then be lost.
    Arrive {
        flight: Rc<Flight>,
        answered: bool,
    },
    /// A call ends, with what the peer said at this moment of the checker's.
    End {
        flight: Rc<Flight>,
        outcome: Outcome,
        as_of: u64,
    },
    Answer {
        host: usize,
        question: Question,
    },
    Save {
        host: usize,
    },
}

impl World {
    /// A pool with no host running yet.
    pub fn new(seed: u64, pool: &[Kind]) -> Self {
        let mut world = Self {
            now: Time(0),
            rng: ChaCha8Rng::seed_from_u64(seed),
            machines: Vec::new(),
            heads: BTreeMap::new(),
            config: Settings::default(),
            mishap_rate: 0.0,
            temper: Temper::Sensible,
            dawdle: 1,
            sabotage: None,
            checker: Checker::default(),
            trace: Trace::recording(),
            served: Vec::new(),
            hosts: Vec::new(),
            disk: Disk::default(),
            scripted: Vec::new(),
            agenda: BTreeMap::new(),
            scheduled: 0,
        };
        pool.iter().for_each(|&kind| _ = world.add(kind));
        world
    }

    /// Starts a machine and lists it in the config file, which hosts have yet to reload.
    pub fn add(&mut self, kind: Kind) -> Site {
        let site = Site(self.machines.len());
        let indexer = Indexer::new(kind, indexer_id(site, 0));
        self.machines.push(Machine { indexer, health: Health::Up, backlog: vec![], generation: 0 });
        self.note(None, || format!("{site} starts, as {kind:?}"));
        match kind {
            Kind::Relay => self.config.forward_urls.push(site.url("forward")),
            Kind::Go | Kind::Usher => self.config.pool.push(IndexerSettings {
                name: site.name(),
                admin_url: site.url("admin"),
                ingest_url: site.url("ingest"),
                find_url: Some(site.url("find")),
                ..IndexerSettings::default()
            }),
        }
        site
    }

    pub fn sites(&self) -> impl Iterator<Item = Site> + use<> {
        (0..self.machines.len()).map(Site)
    }

    pub fn run(&mut self, seconds: u64) {
        self.run_for(Duration::from_secs(seconds));
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        let mut steps_at_once = 0;
        loop {
            let step = self.agenda.first_key_value().map(|(&(at, _), _)| (at, None));
            let timers = self
                .hosts
                .iter()
                .filter_map(|host| Some((host.engine.poll_timeout()?, Some(host.number))));
            let Some((at, timer)) = timers.chain(step).min().filter(|&(at, _)| at <= end) else {
                break;
            };
            steps_at_once = if at > self.now { 0 } else { steps_at_once + 1 };
            assert!(steps_at_once < MOST_STEPS_AT_ONCE + self.heads.len() as u32, "it spins");
            self.now = self.now.max(at);
            match timer {
                Some(host) => self.wake(host),
                None => match self.agenda.pop_first().unwrap().1 {
                    Step::Arrive { flight, answered } => self.arrive(flight, answered),
                    Step::End { flight, outcome, as_of } => self.end(&flight, outcome, as_of),
                    Step::Answer { host, question } => self.answer(host, question),
                    Step::Save { host } => self.save(host),
                },
            }
        }
        self.now = end;
    }

    /// Makes a call behind the host's back.
    pub fn by_hand(&mut self, site: Site, request: Request) {
        let outcome = self.serve(site, &request);
        self.note(trace::subject(&request), || {
            format!("by hand, {site}: {} ({})", trace::request(&request), trace::outcome(&outcome))
        });
        self.checker.meddled(&mut self.machines[site.0].indexer, &request);
    }

    /// An indexer reaches its own threshold.
    pub fn fill_up(&mut self, site: Site) {
        self.note(None, || format!("{site} freezes itself"));
        self[site].freeze();
    }

    /// The disk is lost, but not the key.
    pub fn wipe(&mut self, site: Site) {
        self.note(None, || format!("{site} comes back empty"));
        self.reinstall(site, self[site].kind);
    }

    /// Another indexer takes over the URL.
    pub fn replace(&mut self, site: Site, kind: Kind) {
        self.note(None, || format!("{site} is replaced, by {kind:?}"));
        self.machines[site.0].generation += 1;
        self.checker.replaced(site);
        self.reinstall(site, kind);
    }

    fn reinstall(&mut self, site: Site, kind: Kind) {
        let machine = &mut self.machines[site.0];
        self.checker.lost(&machine.indexer);
        machine.indexer.reinstall(kind, indexer_id(site, machine.generation));
        machine.backlog.clear();
        machine.health = Health::Up;
    }

    fn schedule(&mut self, after_ms: u64, step: Step) {
        self.scheduled += 1;
        self.agenda.insert((Time(self.now.0 + after_ms), self.scheduled), step);
    }

    fn up_to(&mut self, most: u64) -> u64 {
        self.rng.random_range(1..=most)
    }

    pub fn note(&mut self, about: Option<Pub>, line: impl FnOnce() -> String) {
        self.trace.note(self.now, about, line);
    }
}

impl Index<Site> for World {
    type Output = Indexer;

    fn index(&self, site: Site) -> &Indexer {
        &self.machines[site.0].indexer
    }
}

impl std::ops::IndexMut<Site> for World {
    fn index_mut(&mut self, site: Site) -> &mut Indexer {
        &mut self.machines[site.0].indexer
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() && self.trace != Trace::default() {
            let suspect = self.checker.suspect.get();
            eprintln!("{}", self.trace.tail(suspect));
            for (site, publisher) in self.sites().filter_map(|site| Some((site, suspect?))) {
                eprintln!("  at last  {site}: {}", trace::holding(&self[site], publisher));
            }
        }
    }
}
