//! What the three kinds of decision have in common.

use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;
use usher_decision::{
    FreezeRequest, MovePlan, PlacementRequest, Ranking, RebalanceRequest, Stance, Verdicts,
};
use usher_sandbox::{Call, Interface, Policy};

/// The input of one policy interface.
pub(crate) trait Question: Clone + Serialize + DeserializeOwned + Send + 'static {
    const KIND: Interface;
    type Answer: Clone + Serialize + DeserializeOwned + Send;

    fn ask(&self, policy: &Policy) -> Call<Self::Answer>;

    fn now_ms(&self) -> u64;

    /// The publisher that it is about, if it is about one.
    fn subject(&self) -> &str {
        ""
    }

    /// How many indexers and publishers it lists, as a measure of its memory.
    fn size(&self) -> usize;

    /// What the host would do on `answer`.
    fn gist(&self, answer: &Self::Answer) -> Gist;
}

/// An answer, less all that makes no difference to what happens.
#[derive(Debug, PartialEq)]
pub(crate) struct Gist {
    pub(crate) action: String,
    /// The policy's reason for the first thing in `action`.
    pub(crate) reason: String,
}

impl Gist {
    fn of<'a>(steps: impl Iterator<Item = (String, &'a String)>, otherwise: &str) -> Self {
        let (actions, reasons): (Vec<_>, Vec<_>) = steps.sorted().unzip();
        match reasons.first() {
            Some(reason) => Self { action: actions.join(", "), reason: reason.to_string() },
            None => Self { action: otherwise.to_owned(), reason: String::new() },
        }
    }
}

impl Question for PlacementRequest {
    const KIND: Interface = Interface::Placement;
    type Answer = Ranking;

    fn ask(&self, policy: &Policy) -> Call<Ranking> {
        policy.place(self)
    }

    fn now_ms(&self) -> u64 {
        self.now_ms
    }

    fn subject(&self) -> &str {
        &self.publisher.id
    }

    fn size(&self) -> usize {
        self.candidates.len() + self.holders.len()
    }

    fn gist(&self, ranking: &Ranking) -> Gist {
        let Some(best) = ranking.ranked.first() else {
            let reason = ranking.refused.first().map(|choice| choice.reason.clone());
            return Gist { action: "wait".into(), reason: reason.unwrap_or_default() };
        };
        let name = &self.candidates[best.candidate as usize].indexer.profile.name;
        Gist { action: format!("place on {name}"), reason: best.reason.clone() }
    }
}

impl Question for FreezeRequest {
    const KIND: Interface = Interface::Freeze;
    type Answer = Verdicts;

    fn ask(&self, policy: &Policy) -> Call<Verdicts> {
        policy.freeze(self)
    }

    fn now_ms(&self) -> u64 {
        self.now_ms
    }

    fn size(&self) -> usize {
        self.indexers.len()
    }

    fn gist(&self, verdicts: &Verdicts) -> Gist {
        let steps = verdicts.0.iter().filter_map(|verdict| {
            let verb = match verdict.stance {
                Stance::Open => return None,
                Stance::Cordon => "cordon",
                Stance::Freeze => "freeze",
            };
            let name = &self.indexers[verdict.indexer as usize].profile.name;
            Some((format!("{verb} {name}"), &verdict.reason))
        });
        Gist::of(steps, "leave all open")
    }
}

impl Question for RebalanceRequest {
    const KIND: Interface = Interface::Rebalance;
    type Answer = MovePlan;

    fn ask(&self, policy: &Policy) -> Call<MovePlan> {
        policy.rebalance(self)
    }

    fn now_ms(&self) -> u64 {
        self.now_ms
    }

    fn size(&self) -> usize {
        self.indexers.len() + self.movable.len()
    }

    fn gist(&self, plan: &MovePlan) -> Gist {
        let steps = plan.0.iter().take(self.max_moves as usize).map(|step| {
            let replica = &self.movable[step.movable as usize];
            let name = &self.indexers[replica.indexer as usize].profile.name;
            (format!("move {} off {name}", replica.publisher.id), &step.reason)
        });
        Gist::of(steps, "move nothing")
    }
}
