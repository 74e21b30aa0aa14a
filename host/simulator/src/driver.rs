//! One run: carries the engine's calls to the modelled pool, and its questions to the policies.

use std::{sync::Arc, time::Duration};

use usher_engine::{Call, Engine, Marks, RebalanceSettings, Settings, Time};

use crate::{
    Contender, EPOCH, Millis, Outcome, SECOND,
    pool::Pool,
    recorder::Recorder,
    traffic::Traffic,
    world::{Change, Incident, World},
};

/// How long each call to an indexer takes.
const LATENCY: Millis = 5;
/// Polls are far apart here only to save work. Whatever a real host would see at its next one, by
/// default within this long, is seen as soon.
const NOTICE: Millis = 5 * SECOND;
/// Progress is reported in steps of this much of a run.
const PROGRESS_STEP: f64 = 0.001;

pub(crate) fn run(world: &World, contender: &Contender, progress: &dyn Fn(f64)) -> Outcome {
    let pool = Pool::new(world);
    let engine = Engine::new(Time(EPOCH), settings(world, &pool, contender), Marks::default());
    let newcomers = world.publishers.iter().filter(|it| it.holders.is_empty()).count();
    let mut driver = Driver {
        world,
        contender,
        pool,
        engine,
        traffic: Traffic::new(world),
        incidents: &world.incidents,
        recorder: Recorder::new(world),
        next_poll: 0,
        just_froze: false,
        progress: Progress {
            report: progress,
            reported: 0.0,
            placements: 0,
            expected_placements: newcomers * world.scenario.replication(),
        },
    };
    let end = world.scenario.duration();
    while driver.pool.now < end {
        driver.step(end);
    }
    progress(1.0 - driver.progress.reported);
    driver.recorder.finish(&driver.pool)
}

struct Driver<'a> {
    world: &'a World<'a>,
    contender: &'a Contender,
    pool: Pool<'a>,
    engine: Engine,
    traffic: Traffic<'a>,
    /// Those still to come.
    incidents: &'a [Incident],
    recorder: Recorder<'a>,
    next_poll: Millis,
    just_froze: bool,
    progress: Progress<'a>,
}

struct Progress<'a> {
    /// Takes the share of the run that has been done since it was last called.
    report: &'a dyn Fn(f64),
    reported: f64,
    placements: usize,
    expected_placements: usize,
}

impl Driver<'_> {
    /// Does all that is due, and moves the clock to when more is.
    fn step(&mut self, end: Millis) {
        self.suffer_incidents();
        self.poll_if_due();
        self.engine.handle_timeout(self.now());
        self.announce();
        self.ask_freeze_policy();
        self.ask_placement_policy();
        let calls: Vec<Call> = std::iter::from_fn(|| self.engine.poll_call()).collect();
        if !calls.is_empty() {
            self.make(&calls);
        } else if !self.ask_rebalance_policy() {
            self.recorder.observe(&self.pool);
            self.report_progress();
            self.pool.now = self.next_due().min(end).max(self.pool.now + 1);
        }
        if let Some(revision) = self.engine.unsaved_marks().map(Marks::revision) {
            self.engine.handle_marks_saved(revision);
        }
        while let Some(event) = self.engine.poll_event() {
            self.recorder.note(&event);
        }
    }

    fn now(&self) -> Time {
        Time(EPOCH + self.pool.now)
    }

    fn next_due(&self) -> Millis {
        let others = [
            self.engine.poll_timeout().map(|Time(at)| at.saturating_sub(EPOCH)),
            self.traffic.next_at(),
            self.incidents.first().map(|it| it.at),
            Some(self.recorder.next_due()),
        ];
        others.into_iter().flatten().fold(self.next_poll, Millis::min)
    }

    fn suffer_incidents(&mut self) {
        while let [incident, rest @ ..] = self.incidents
            && incident.at <= self.pool.now
        {
            self.incidents = rest;
            self.pool.undergo(incident);
            if incident.change == Change::Joins {
                self.recorder.note_newcomer(incident);
            }
            self.next_poll = self.next_poll.min(self.pool.now + NOTICE);
        }
    }

    /// Taking settings makes the engine poll every indexer, whether or not they have changed.
    fn poll_if_due(&mut self) {
        if self.pool.now >= self.next_poll {
            self.next_poll = self.pool.now + self.world.scenario.poll_interval();
            let settings = settings(self.world, &self.pool, self.contender);
            self.engine
                .handle_settings(self.now(), settings, |url| self.pool.id_at(url))
                .expect("no indexer ever leaves a scenario");
            // The host freezes one indexer for each round of verdicts, so others may be in line.
            if std::mem::take(&mut self.just_froze) {
                self.engine.handle_policy_change(self.now());
            }
        }
    }

    fn announce(&mut self) {
        while self.traffic.next_at().is_some_and(|at| at <= self.pool.now)
            && let Some(ad) = self.traffic.next()
        {
            let announce = Arc::new(self.pool.publish(&ad));
            // A publisher that is turned away waits until it next announces.
            let _ = self.engine.handle_announce(self.now(), announce);
        }
    }

    fn make(&mut self, calls: &[Call]) {
        self.pool.now += LATENCY;
        for call in calls {
            let outcome = self.pool.answer(call);
            self.engine.handle_reply(self.now(), call.id, outcome);
            while let Some((indexer, by_itself)) = self.pool.freezes.pop() {
                self.recorder.note_freeze(&self.pool, indexer, by_itself);
                self.just_froze = true;
                self.next_poll = self.next_poll.min(self.pool.now + NOTICE);
            }
        }
    }

    fn ask_freeze_policy(&mut self) {
        while let Some(policy) = &self.contender.freeze
            && let Some(question) = self.engine.poll_freeze(self.now())
        {
            let call = policy.freeze(&question.request);
            let answer = self.recorder.answer(policy, &call);
            self.engine.handle_verdicts(self.now(), &question, answer);
        }
    }

    fn ask_placement_policy(&mut self) {
        while let Some(mut question) = self.engine.poll_placement(self.now()) {
            let call = self.contender.placement.place(&question.request);
            let answer = self.recorder.answer(&self.contender.placement, &call);
            self.engine.handle_placement(self.now(), &mut question, answer);
            self.progress.placements += 1;
            self.report_progress();
        }
    }

    /// Returns whether it began any moves.
    fn ask_rebalance_policy(&mut self) -> bool {
        let Some(policy) = &self.contender.rebalance else { return false };
        let Some(question) = self.engine.poll_rebalance(self.now()) else { return false };
        let call = policy.rebalance(&question.request);
        let Ok(plan) = self.recorder.answer(policy, &call) else { return false };
        let moves = self.engine.plan_moves(&question, plan);
        self.engine.handle_moves(self.now(), &moves) > 0
    }

    /// In a large pool most of the work is in placements, however early those come.
    fn report_progress(&mut self) {
        let progress = &mut self.progress;
        let elapsed = self.pool.now as f64 / self.world.scenario.duration() as f64;
        let share = match progress.expected_placements {
            0 => elapsed,
            all => 0.3 * elapsed + 0.7 * progress.placements.min(all) as f64 / all as f64,
        };
        if share >= progress.reported + PROGRESS_STEP {
            (progress.report)(share - std::mem::replace(&mut progress.reported, share));
        }
    }
}

fn settings(world: &World, pool: &Pool, contender: &Contender) -> Settings {
    let continuous = contender.rebalance.is_some();
    Settings {
        pool: pool.entries(),
        replication: world.scenario.replication(),
        poll_interval: Duration::from_millis(world.scenario.poll_interval()),
        freeze_policy: contender.freeze.is_some(),
        rebalance: RebalanceSettings { continuous, ..contender.move_limits.clone() },
        ..Settings::default()
    }
}
