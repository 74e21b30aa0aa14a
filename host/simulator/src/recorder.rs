//! Watching a run. This is the only use of the true rates.

use std::collections::VecDeque;

use serde::Serialize;
use usher_decision::Cause;
use usher_engine::Event;
use usher_sandbox::{Call, Policy};

use crate::{
    DAY, Figures, Millis,
    pool::Pool,
    seconds,
    world::{Incident, World},
};

/// How many times the pool is measured, for the charts and for the hottest load.
const SAMPLES: u64 = 365;

/// What came of one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Outcome {
    /// Which run it was.
    pub seed: u64,
    /// Its numbers.
    #[serde(flatten)]
    pub figures: Figures,
    /// In the order in which they came.
    pub frozen: Vec<Freeze>,
    /// How a policy first failed.
    pub first_policy_error: Option<String>,
    /// The indexers' names and capacities, in the order of each sample's lists.
    #[serde(skip)]
    pub(crate) indexers: Vec<(String, u64)>,
    #[serde(skip)]
    pub(crate) samples: Vec<Sample>,
}

/// An indexer froze.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Freeze {
    /// Its name.
    pub indexer: String,
    /// Since the start.
    pub at_seconds: f64,
    /// How full it was.
    pub usage_percent: f64,
    /// How full the pool was.
    pub pool_fill: f64,
    /// Whether it reached its own threshold, rather than being frozen by the policy.
    pub by_itself: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sample {
    pub(crate) at: Millis,
    pub(crate) fill_percent: f64,
    pub(crate) handoffs: f64,
    /// For each indexer that has joined.
    pub(crate) usage_percent: Vec<f32>,
    pub(crate) loads: Vec<f32>,
}

pub(crate) struct Recorder<'a> {
    world: &'a World<'a>,
    outcome: Outcome,
    next_sample: Millis,
    /// When to measure the share of each indexer that was added.
    newcomers: VecDeque<(Millis, usize)>,
}

impl<'a> Recorder<'a> {
    pub(crate) fn new(world: &'a World) -> Self {
        let indexers = world.indexers.iter().map(|it| (it.name.clone(), it.capacity)).collect();
        let outcome = Outcome { seed: world.seed, indexers, ..Outcome::default() };
        Self { world, outcome, next_sample: 0, newcomers: VecDeque::new() }
    }

    pub(crate) fn next_due(&self) -> Millis {
        self.newcomers.front().map_or(self.next_sample, |&(at, _)| at.min(self.next_sample))
    }

    pub(crate) fn observe(&mut self, pool: &Pool) {
        if pool.now >= self.next_sample {
            self.next_sample = pool.now + self.world.scenario.duration().div_ceil(SAMPLES);
            self.sample(pool);
        }
        while let Some((_, indexer)) = self.newcomers.pop_front_if(|(at, _)| *at <= pool.now) {
            let least = &mut self.outcome.figures.added_indexer_share;
            *least = share_of_load(pool, indexer).into_iter().chain(*least).reduce(f64::min);
        }
    }

    pub(crate) fn note(&mut self, event: &Event) {
        if let Event::Placed { cause: cause @ (Cause::Handoff | Cause::Move), .. } = event {
            self.outcome.figures.handoffs += 1.0;
            self.outcome.figures.moves += f64::from(*cause == Cause::Move);
        }
    }

    pub(crate) fn note_newcomer(&mut self, incident: &Incident) {
        self.newcomers.push_back((incident.at + DAY, incident.indexer));
    }

    pub(crate) fn note_freeze(&mut self, pool: &Pool, indexer: usize, by_itself: bool) {
        self.outcome.frozen.push(Freeze {
            indexer: pool.indexers[indexer].plan.name.clone(),
            at_seconds: seconds(pool.now),
            usage_percent: pool.indexers[indexer].usage_percent(),
            pool_fill: pool.fill_percent(),
            by_itself,
        });
    }

    /// A call's answer as the engine takes it.
    pub(crate) fn answer<'c, T>(
        &mut self,
        policy: &Policy,
        call: &'c Call<T>,
    ) -> Result<&'c T, String> {
        call.answer.as_ref().map_err(|error| {
            let error = format!("{}: {error}", policy.description().name);
            self.outcome.figures.policy_failures += 1.0;
            self.outcome.first_policy_error.get_or_insert_with(|| error.clone());
            error
        })
    }

    pub(crate) fn finish(mut self, pool: &Pool) -> Outcome {
        self.sample(pool);
        let (Outcome { figures, frozen, .. }, waits) = (&mut self.outcome, pool.waits());
        figures.final_fill = pool.fill_percent();
        figures.fill_at_first_freeze = frozen.first().map_or(figures.final_fill, |it| it.pool_fill);
        figures.freezes = frozen.len() as f64;
        figures.waited_seconds = seconds(waits.total);
        figures.longest_wait_seconds = seconds(waits.longest);
        self.outcome
    }

    fn sample(&mut self, pool: &Pool) {
        let loads: Vec<f64> = pool.indexers.iter().map(|it| pool.load(it)).collect();
        let figures = &mut self.outcome.figures;
        figures.hottest_ingest_rate =
            loads.iter().fold(figures.hottest_ingest_rate, |a, &b| a.max(b));
        self.outcome.samples.push(Sample {
            at: pool.now,
            fill_percent: pool.fill_percent(),
            handoffs: figures.handoffs,
            usage_percent: pool.indexers.iter().map(|it| it.usage_percent() as f32).collect(),
            loads: loads.into_iter().map(|load| load as f32).collect(),
        });
    }
}

/// An indexer's part of the load, as a percentage of its part of the free space that can be used.
fn share_of_load(pool: &Pool, indexer: usize) -> Option<f64> {
    let unfrozen = pool.indexers.iter().filter(|it| !it.frozen);
    let free = |it: &crate::indexer::Indexer| it.plan.capacity as f64 - it.used_bytes;
    let load: f64 = unfrozen.clone().map(|it| pool.load(it)).sum();
    let newcomer = &pool.indexers[indexer];
    let due = load * free(newcomer) / unfrozen.map(free).sum::<f64>();
    (due > 0.0).then(|| 100.0 * pool.load(newcomer) / due)
}
