//! Several contenders, each run on the same worlds.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use serde::Serialize;
use usher_sandbox::Policy;

use crate::{Contender, Figures, Outcome, Scenario, driver, world::World};

/// How each contender did in one scenario.
#[derive(Debug)]
pub struct Comparison<'a> {
    pub(crate) scenario: &'a Scenario,
    pub(crate) seeds: RangeInclusive<u64>,
    /// In the order of the contenders.
    pub results: Vec<Standing>,
}

/// How one contender did.
#[derive(Debug, Serialize)]
pub struct Standing {
    /// Its name.
    pub policy: String,
    /// What its placement policy calls itself.
    pub placement_policy: String,
    /// The same, for its freeze policy.
    pub freeze_policy: Option<String>,
    /// The same, for its rebalancing policy.
    pub rebalance_policy: Option<String>,
    /// Over its runs.
    #[serde(flatten)]
    pub medians: Figures,
    /// One for each seed.
    pub runs: Vec<Outcome>,
}

impl<'a> Comparison<'a> {
    /// Runs every contender with every seed, on all cores.
    ///
    /// `progress` takes the share of the whole work that has been done since it was last called.
    pub fn run(
        scenario: &'a Scenario,
        contenders: &[Contender],
        seeds: RangeInclusive<u64>,
        progress: &(dyn Fn(f64) + Sync),
    ) -> Result<Self> {
        scenario.check()?;
        ensure!(!seeds.is_empty(), "there must be at least one run");
        let runs = (seeds.clone().count() * contenders.len()) as f64;
        let run_all = |seed| -> Result<Vec<Outcome>> {
            let world = World::new(scenario, seed)?;
            let run = |contender| {
                let mut outcome = driver::run(&world, contender, &|share| progress(share / runs));
                // Only the first seed is charted.
                if seed != *seeds.start() {
                    outcome.samples = Vec::new();
                }
                outcome
            };
            Ok(contenders.par_iter().map(run).collect())
        };
        let by_seed: Vec<_> = seeds.clone().into_par_iter().map(run_all).collect::<Result<_>>()?;
        let mut by_seed: Vec<_> = by_seed.into_iter().map(Vec::into_iter).collect();
        let standing = |contender| {
            Standing::new(contender, by_seed.iter_mut().filter_map(Iterator::next).collect())
        };
        Ok(Self { scenario, results: contenders.iter().map(standing).collect(), seeds })
    }
}

impl Standing {
    fn new(contender: &Contender, runs: Vec<Outcome>) -> Self {
        let name = |policy: &Policy| policy.description().name.clone();
        let figures: Vec<Figures> = runs.iter().map(|run| run.figures).collect();
        Self {
            policy: contender.name.clone(),
            placement_policy: name(&contender.placement),
            freeze_policy: contender.freeze.as_ref().map(name),
            rebalance_policy: contender.rebalance.as_ref().map(name),
            medians: Figures::medians(&figures),
            runs,
        }
    }

    /// How one of its policies first failed, in any run.
    pub fn first_policy_error(&self) -> Option<&str> {
        self.runs.iter().find_map(|run| run.first_policy_error.as_deref())
    }
}
