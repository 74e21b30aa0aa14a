//! The engine's own cost in a very large pool: `cargo bench -p usher-engine [-- INDEXERS PUBLISHERS]`.
//!
//! Indexers answer at once and the policy takes each candidate in turn, and neither is timed. The first
//! indexer holds a tenth of the publishers, and the rest are spread evenly.

use std::{
    collections::HashMap,
    hint::black_box,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use usher_decision::{Choice, Ranking, Verdicts};
use usher_engine::{Call, Engine, IndexerSettings, Marks, Reply, Request, Settings, Time};
use usher_ipni::{
    Addr, Announce, Cid, PeerId,
    admin::{Assignment, PublisherStats, Status, UsherStatus},
};

const IDLE_ROUNDS: u32 = 720;

fn main() {
    let mut numbers = std::env::args().filter_map(|arg| arg.parse().ok());
    let (indexers, publishers) =
        (numbers.next().unwrap_or(1_000), numbers.next().unwrap_or(1_000_000));
    println!("{indexers} indexers, {publishers} publishers");
    let mut pool = Pool::new(indexers, publishers);
    let empty = resident();
    let each = |total: u64| total.saturating_sub(empty) / publishers;

    pool.step("start-up", 1, |pool| pool.run(Duration::from_secs(1)));
    assert_eq!(pool.engine.totals().publishers as u64, publishers);
    println!("{:44}{:>10} B", "memory per publisher, listed", each(resident()));
    pool.step("announce from a placed publisher", publishers as u32, |pool| {
        (0..publishers).for_each(|number| pool.announce(number));
    });
    println!("{:44}{:>10} B", "memory per publisher, with its announce", each(resident()));
    pool.step("idle poll round, over an hour", IDLE_ROUNDS, |pool| {
        pool.run(pool.engine.settings().poll_interval * IDLE_ROUNDS);
    });
    pool.step("placing a new publisher", 1_000, |pool| {
        (0..1_000).for_each(|number| pool.announce(publishers + number));
    });
    pool.step("concerns()", 1, Pool::concerns);
    pool.step("rebalancing question", 1, |pool| {
        pool.timed(|engine, now| black_box(engine.rebalance_question(now)));
    });
    pool.step("reload", 1, |pool| {
        let settings = Settings { resend_http: false, ..pool.engine.settings().clone() };
        pool.timed(|engine, now| engine.handle_settings(now, settings, |_| None)).unwrap();
    });
    let held = pool.indexers[0].list.len() as u32;
    pool.step(&format!("handoff, each of {held} after a freeze"), held, |pool| {
        pool.indexers[0].frozen = true;
        pool.run(Duration::from_secs(20));
    });
    assert!(pool.engine.publishers().all(|publisher| publisher.replicas() == 1));
    pool.step("every indexer freezes, and a minute passes", 1, |pool| {
        pool.indexers.iter_mut().for_each(|indexer| indexer.frozen = true);
        pool.run(Duration::from_mins(1));
    });
    pool.step("concerns(), with every publisher waiting", 1, Pool::concerns);
}

struct Pool {
    engine: Engine,
    now: Time,
    indexers: Vec<Indexer>,
    by_url: HashMap<Arc<str>, usize>,
    placed: usize,
    /// The time spent in the engine, and the longest single call.
    spent: Duration,
    longest: Duration,
}

struct Indexer {
    id: PeerId,
    frozen: bool,
    list: Vec<Assignment>,
}

fn assignment(publisher: PeerId, continued: Option<PeerId>) -> Assignment {
    Assignment { publisher, continued, frozen: false, turn: 0, coverage: Default::default() }
}

impl Pool {
    fn new(count: u64, publishers: u64) -> Self {
        let mut settings = Settings { freeze_policy: true, ..Settings::default() };
        let (mut indexers, mut by_url) = (Vec::new(), HashMap::new());
        for number in 0..count {
            let url: Arc<str> = format!("http://indexer-{number}").into();
            by_url.insert(url.clone(), indexers.len());
            indexers.push(Indexer { id: PeerId::from_seed(!number), frozen: false, list: vec![] });
            settings.pool.push(IndexerSettings {
                name: format!("indexer-{number}"),
                admin_url: url.clone(),
                ingest_url: url.clone(),
                find_url: Some(url),
                ..IndexerSettings::default()
            });
        }
        for number in 0..publishers {
            let holder = if number < publishers / 10 { 0 } else { 1 + number % (count - 1) };
            indexers[holder as usize].list.push(assignment(PeerId::from_seed(number), None));
        }
        let (engine, zero) = (Engine::new(Time(0), settings, Marks::default()), Duration::ZERO);
        Self { engine, now: Time(0), indexers, by_url, placed: 0, spent: zero, longest: zero }
    }

    fn step(&mut self, name: &str, count: u32, work: impl FnOnce(&mut Self)) {
        (self.spent, self.longest) = Default::default();
        work(self);
        println!("{name:44}{:>12.1?}   longest call {:.1?}", self.spent / count, self.longest);
    }

    fn timed<T>(&mut self, call: impl FnOnce(&mut Engine, Time) -> T) -> T {
        let start = Instant::now();
        let result = call(&mut self.engine, self.now);
        let took = start.elapsed();
        (self.spent, self.longest) = (self.spent + took, self.longest.max(took));
        result
    }

    fn concerns(&mut self) {
        self.timed(|engine, now| black_box(engine.concerns(now)));
    }

    fn announce(&mut self, number: u64) {
        let addr = Addr::http(SocketAddr::from(([192, 0, 2, 1], 3104)));
        let announce =
            Announce::new(PeerId::from_seed(number), Cid::of(Cid::RAW, b"head"), vec![addr]);
        self.timed(|engine, now| engine.handle_announce(now, Arc::new(announce))).unwrap();
        self.drive();
    }

    fn run(&mut self, duration: Duration) {
        let end = self.now + duration;
        self.drive();
        while let Some(at) = self.engine.poll_timeout().filter(|&at| at <= end) {
            self.now = self.now.max(at);
            self.timed(Engine::handle_timeout);
            self.drive();
        }
        self.now = end;
    }

    fn drive(&mut self) {
        loop {
            if let Some(call) = self.engine.poll_call() {
                let reply = self.serve(&call);
                self.timed(|engine, now| engine.handle_reply(now, call.id, Ok(reply)));
            } else if let Some(question) = self.timed(Engine::poll_freeze) {
                self.timed(|engine, now| {
                    engine.handle_verdicts(now, &question, Ok(&Verdicts::default()))
                });
            } else if let Some(mut question) = self.timed(Engine::poll_placement) {
                self.placed += 1;
                let candidate = (self.placed % question.request.candidates.len()) as u32;
                let ranked = vec![Choice { candidate, reason: String::new() }];
                let ranking = Ranking { ranked, refused: Vec::new() };
                self.timed(move |engine, now| {
                    engine.handle_placement(now, &mut question, Ok(&ranking))
                });
            } else if self.engine.poll_event().is_none() {
                return;
            }
        }
    }

    fn serve(&mut self, call: &Call) -> Reply {
        let Indexer { id, frozen, list } = &mut self.indexers[self.by_url[&call.url]];
        let stats = |entry: &Assignment| PublisherStats {
            publisher: entry.publisher,
            multihashes: 1_000,
            rate: Some(1.0),
            lag: 0,
            last_error: None,
            coverage: Default::default(),
        };
        match &call.request {
            Request::Status => {
                let usher = Some(UsherStatus::default());
                return Reply::Status(Status { frozen: *frozen, id: *id, usage: 50.0, usher });
            }
            Request::Assigned => return Reply::Assigned(list.clone()),
            Request::Stats => return Reply::Stats(list.iter().map(stats).collect()),
            Request::Providers => return Reply::Providers(Vec::new()),
            Request::Assign(publisher) => list.push(assignment(*publisher, None)),
            Request::Handoff(publisher, ask) => list.push(assignment(*publisher, ask.frozen_id)),
            _ => {}
        }
        Reply::Done
    }
}

/// Zero where there is no `/proc`.
fn resident() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    line.and_then(|line| line.split_whitespace().next()?.parse().ok()).unwrap_or(0) * 1024
}
