//! Every advertisement of a run, in order of time.

use std::{cmp::Reverse, collections::BinaryHeap};

use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use rand_distr::Exp1;

use crate::{
    Millis, seconds,
    world::{PublisherPlan, Stream, World},
};

pub(crate) struct Ad {
    pub(crate) at: Millis,
    pub(crate) publisher: usize,
    pub(crate) multihashes: f64,
    /// The publisher's true rate at this moment.
    pub(crate) rate: f64,
}

/// A publisher announces at random times, each time with all that it has gained since the last.
pub(crate) struct Traffic<'a> {
    world: &'a World<'a>,
    random: ChaCha8Rng,
    queue: BinaryHeap<Reverse<(Millis, usize)>>,
    sources: Vec<Source>,
}

struct Source {
    /// Everything up to this time has been advertised.
    advertised: Option<Millis>,
    bursting: bool,
    flips_at: Millis,
}

impl<'a> Traffic<'a> {
    pub(crate) fn new(world: &'a World) -> Self {
        let mut random = world.random(Stream::Traffic);
        let (mut queue, mut sources) = (BinaryHeap::new(), Vec::new());
        for (index, plan) in world.publishers.iter().enumerate() {
            let advertised = plan.group.is_placed().then_some(0);
            let interval = world.scenario.announce_interval(plan.group);
            let first = advertised.map_or(plan.arrives, |_| wait(&mut random, interval));
            let calm = plan.group.bursts.map(|it| wait(&mut random, it.every.0 - it.lasting.0));
            let flips_at = calm.map_or(Millis::MAX, |calm| plan.arrives + calm);
            queue.push(Reverse((first, index)));
            sources.push(Source { advertised, bursting: false, flips_at });
        }
        Self { world, random, queue, sources }
    }

    pub(crate) fn next_at(&self) -> Option<Millis> {
        let &Reverse((at, _)) = self.queue.peek()?;
        (at < self.world.scenario.duration()).then_some(at)
    }
}

impl Iterator for Traffic<'_> {
    type Item = Ad;

    fn next(&mut self) -> Option<Ad> {
        let at = self.next_at()?;
        let mut first = self.queue.peek_mut()?;
        let Reverse((next, publisher)) = &mut *first;
        let (plan, source) = (&self.world.publishers[*publisher], &mut self.sources[*publisher]);
        *next = at + wait(&mut self.random, self.world.scenario.announce_interval(plan.group));
        let multihashes = match source.advertised.replace(at) {
            Some(since) => source.gain(plan, since, at, &mut self.random),
            None => plan.backlog(),
        };
        Some(Ad { at, publisher: *publisher, multihashes, rate: source.rate(plan) })
    }
}

impl PublisherPlan<'_> {
    /// The multihashes that it has when it is first seen.
    pub(crate) fn backlog(&self) -> f64 {
        self.rate * seconds(self.group.backlog.0)
    }
}

impl Source {
    fn rate(&self, plan: &PublisherPlan) -> f64 {
        let Some(bursts) = plan.group.bursts else { return plan.rate };
        let share = bursts.lasting.0 as f64 / bursts.every.0 as f64;
        let calm = plan.rate / (1.0 - share + share * bursts.times.0);
        if self.bursting { calm * bursts.times.0 } else { calm }
    }

    fn gain(
        &mut self,
        plan: &PublisherPlan,
        mut since: Millis,
        until: Millis,
        random: &mut ChaCha8Rng,
    ) -> f64 {
        let mut gained = 0.0;
        while let Some(bursts) = plan.group.bursts.filter(|_| self.flips_at < until) {
            gained += self.rate(plan) * seconds(self.flips_at - since);
            (since, self.bursting) = (self.flips_at, !self.bursting);
            let calm = bursts.every.0 - bursts.lasting.0;
            self.flips_at += wait(random, if self.bursting { bursts.lasting.0 } else { calm });
        }
        gained + self.rate(plan) * seconds(until - since)
    }
}

/// The time to the next of a series of independent events.
fn wait(random: &mut ChaCha8Rng, mean: Millis) -> Millis {
    (mean as f64 * random.sample::<f64, _>(Exp1)).ceil().max(1.0) as Millis
}
