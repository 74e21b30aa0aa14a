//! Where a publisher goes.

use std::fmt::Write;

use usher_policy::{Cause, Choice, Indexer, Placement, PlacementRequest, Ranking};

use crate::{
    Balanced,
    gauge::{Estimator, runway},
};

/// In a large pool, giving a reason for every candidate would be most of the work.
const LONGEST_RANKING: usize = 64;

/// The least ranks first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    replicas_beside: usize,
    starts_afresh: bool,
    /// The bits of floats that are not negative sort as the floats do.
    pressure_bits: u64,
    candidate: u32,
}

impl Placement for Balanced {
    fn rank(&self, request: &PlacementRequest) -> Ranking {
        let estimator = Estimator::new(self, request.candidates.iter().map(|it| &it.indexer));
        let weight = estimator.weigh(&request.publisher);
        let mut costs = Vec::with_capacity(request.candidates.len());
        for (index, candidate) in (0..).zip(&request.candidates) {
            let beside = |holder: &&Indexer| self.are_together(holder, &candidate.indexer);
            costs.push(Cost {
                replicas_beside: request.active_holders().filter(beside).count(),
                // After a handoff or move, what a candidate has already saves it no work.
                starts_afresh: !(candidate.has_data && request.cause == Cause::New),
                pressure_bits: estimator.gauge(&candidate.indexer).pressure(weight).to_bits(),
                candidate: index,
            });
        }
        if costs.len() > LONGEST_RANKING {
            costs.select_nth_unstable(LONGEST_RANKING);
            costs.truncate(LONGEST_RANKING);
        }
        costs.sort_unstable();
        let choice = |cost: &Cost| {
            let indexer = &request.candidates[cost.candidate as usize].indexer;
            Choice { candidate: cost.candidate, reason: self.reason(cost, indexer, &estimator) }
        };
        Ranking { ranked: costs.iter().map(choice).collect(), refused: Vec::new() }
    }
}

impl Balanced {
    pub(crate) fn are_together(&self, one: &Indexer, other: &Indexer) -> bool {
        one.label(&self.spread_by).is_some_and(|value| other.label(&self.spread_by) == Some(value))
    }

    fn reason(&self, cost: &Cost, indexer: &Indexer, estimator: &Estimator) -> String {
        let mut reason = String::with_capacity(40);
        if cost.replicas_beside > 0 {
            reason.extend(["shares its ", &self.spread_by, " with a replica; "]);
        }
        if !cost.starts_afresh {
            reason.push_str("has this publisher's data; ");
        }
        let (before, number, unit) = if estimator.has_measurements() {
            let (number, unit) = runway(f64::from_bits(cost.pressure_bits));
            ("would have a runway of ", number, unit)
        } else {
            ("no rates yet, so by room and count: holds ", indexer.assignments, "")
        };
        reason.push_str(before);
        write!(reason, "{number}").expect("a string takes any text");
        reason + unit
    }
}
