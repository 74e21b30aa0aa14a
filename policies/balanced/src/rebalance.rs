//! Which publishers move.
//!
//! The pool's imbalance is the sum of each indexer's load² / room, which is least when all runways
//! are equal. Each move is the one that lowers it most, so moves are few and never undo each other.

use std::collections::BTreeMap;

use usher_policy::{IndexerState, Movable, Move, Rebalance, RebalanceRequest};

use crate::{
    Balanced,
    gauge::{Estimator, Gauge, runway},
};

/// Only the indexers with the most load to spare are tried as targets.
const TARGETS: usize = 16;
/// A publisher lighter than this much of its indexer's average is not worth a move.
const LIGHTEST: f64 = 0.75;
/// A target that ends up with less runway than the pool must still have this many times the
/// source's. Otherwise a giant publisher would soon have to move again.
const MARGIN: f64 = 1.6;

impl Rebalance for Balanced {
    fn plan(&self, request: &RebalanceRequest) -> Vec<Move> {
        let mut planner = Planner::new(self, request);
        std::iter::from_fn(|| planner.next_move()).take(request.max_moves as usize).collect()
    }
}

/// The pool as it will be after the moves so far.
struct Planner<'a> {
    settings: &'a Balanced,
    request: &'a RebalanceRequest,
    estimator: Estimator<'a>,
    gauges: Vec<Gauge>,
    /// What every indexer's pressure would be if all were equal.
    even: f64,
    /// Above this pressure an indexer should shed load.
    hot: f64,
    /// Below this it should get some. Hot indexers do not count towards it: one giant publisher
    /// would make all the others look idle.
    idle: f64,
    /// Where each publisher's replicas are, as far as the request shows.
    replicas: Option<BTreeMap<&'a str, Vec<usize>>>,
    moved: Vec<&'a str>,
}

struct Step {
    movable: usize,
    target: usize,
    weight: f64,
    gain: f64,
}

impl<'a> Planner<'a> {
    fn new(settings: &'a Balanced, request: &'a RebalanceRequest) -> Self {
        let ingesting = request.indexers.iter().filter(|it| it.state != IndexerState::Frozen);
        let estimator = Estimator::new(settings, ingesting);
        let gauges: Vec<_> = request.indexers.iter().map(|it| estimator.gauge(it)).collect();
        let pressure_up_to = |most: f64| {
            let (mut load, mut room) = (0.0, f64::MIN_POSITIVE);
            for (indexer, gauge) in request.indexers.iter().zip(&gauges) {
                let counts = matches!(indexer.state, IndexerState::Open | IndexerState::Cordoned);
                if counts && gauge.pressure(0.0) <= most {
                    (load, room) = (load + gauge.load, room + gauge.room);
                }
            }
            load / room
        };
        let even = pressure_up_to(f64::INFINITY);
        let hot = even * settings.tolerance;
        let idle = pressure_up_to(hot) / settings.tolerance;
        let (replicas, moved) = Default::default();
        Self { settings, request, estimator, gauges, even, hot, idle, replicas, moved }
    }

    fn next_move(&mut self) -> Option<Move> {
        let (request, targets) = (self.request, self.targets());
        let mut best: Option<Step> = None;
        for (index, movable) in request.movable.iter().enumerate() {
            if let Some(step) = self.step(index, movable, &targets)
                && best.as_ref().is_none_or(|best| step.gain > best.gain)
            {
                best = Some(step);
            }
        }
        let step = best?;
        let movable = &request.movable[step.movable];
        let reason = self.reason(movable.indexer as usize, step.target);
        self.gauges[movable.indexer as usize].load -= step.weight;
        self.gauges[step.target].load += step.weight;
        self.moved.push(&movable.publisher.id);
        Some(Move { movable: step.movable as u32, reason })
    }

    fn targets(&self) -> Vec<usize> {
        let is_open = |&index: &usize| self.request.indexers[index].state == IndexerState::Open;
        let excess = |index: usize| self.gauges[index].load - self.even * self.gauges[index].room;
        let mut targets: Vec<usize> = (0..self.gauges.len()).filter(is_open).collect();
        targets.sort_by(|&one, &other| excess(one).total_cmp(&excess(other)));
        targets.truncate(TARGETS);
        targets
    }

    /// Where placement would send a publisher, if that move is worth making.
    fn step(&mut self, index: usize, movable: &'a Movable, targets: &[usize]) -> Option<Step> {
        let (source, id) = (movable.indexer as usize, movable.publisher.id.as_str());
        let from = self.gauges[source];
        let weight =
            movable.publisher.ingest_rate.map(|_| self.estimator.weigh(&movable.publisher))?;
        let average = from.load / f64::from(self.request.indexers[source].assignments.max(1));
        if from.pressure(0.0) <= self.even
            || weight < LIGHTEST * average
            || self.moved.contains(&id)
        {
            return None;
        }
        let is_hot = from.pressure(0.0) > self.hot;
        if !is_hot && !targets.iter().any(|&target| self.is_idle(target)) {
            return None;
        }
        let target = self.destination(id, source, weight, targets)?;
        let to = self.gauges[target];
        let gain = weight * (from.pressure(from.load - weight) - to.pressure(to.load + weight));
        let wanted = is_hot || self.is_idle(target);
        let lasts = to.pressure(weight) <= self.even.max(from.pressure(0.0) / MARGIN);
        (wanted && lasts && gain > 0.0).then_some(Step { movable: index, target, weight, gain })
    }

    fn is_idle(&self, index: usize) -> bool {
        self.gauges[index].pressure(0.0) < self.idle
    }

    fn destination(
        &mut self,
        publisher: &str,
        source: usize,
        weight: f64,
        targets: &[usize],
    ) -> Option<usize> {
        let request = self.request;
        let replicas = self.replicas.get_or_insert_with(|| {
            let mut replicas = BTreeMap::<_, Vec<_>>::new();
            for it in &request.movable {
                replicas.entry(it.publisher.id.as_str()).or_default().push(it.indexer as usize);
            }
            replicas
        });
        let holders = &replicas[publisher];
        let cost = |&target: &usize| {
            let beside = holders.iter().filter(|&&holder| {
                holder != source
                    && self
                        .settings
                        .are_together(&request.indexers[holder], &request.indexers[target])
            });
            (beside.count(), self.gauges[target].pressure(weight).to_bits())
        };
        targets.iter().copied().filter(|target| !holders.contains(target)).min_by_key(cost)
    }

    fn reason(&self, source: usize, target: usize) -> String {
        let describe = |index: usize| {
            let (number, unit) = runway(self.gauges[index].pressure(0.0));
            format!("{} has {number}{unit}", self.request.indexers[index].name)
        };
        let (number, unit) = runway(self.even);
        format!(
            "the pool's runway is {number}{unit}, but {} and {}",
            describe(source),
            describe(target)
        )
    }
}
