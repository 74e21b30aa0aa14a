//! A policy for the host's own tests, which is not built in. It exports every interface.

use std::hint::black_box;

use serde::Deserialize;
use usher_policy::{
    Choice, Freeze, FreezeRequest, Move, Placement, PlacementRequest, Policy, Ranking, Rebalance,
    RebalanceRequest, Stance, Verdict, accept, log, refuse,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Probe {
    /// Places only on the indexer of this name, and moves publishers off all others.
    pick: Option<String>,
    /// The names of indexers to cordon.
    cordon: Vec<String>,
    /// The names of indexers to freeze.
    freeze: Vec<String>,
    /// Logs each request.
    echo: bool,
    /// Goes wrong in every decision.
    fault: Option<Fault>,
    /// Means nothing, but changes the digest.
    revision: u64,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Fault {
    Loop,
    Panic,
    Hog,
    Nonsense,
}

impl Probe {
    /// Returns what to add to each index in the answer.
    fn begin(&self, request: &dyn std::fmt::Debug) -> u32 {
        if self.echo {
            log!("revision {}: {request:?}", self.revision);
        }
        match self.fault {
            None => 0,
            Some(Fault::Nonsense) => 1_000_000,
            Some(Fault::Panic) => panic!("the probe was told to panic"),
            Some(Fault::Loop) => loop {
                black_box(());
            },
            Some(Fault::Hog) => loop {
                black_box(Vec::<u8>::with_capacity(1 << 24)).leak();
            },
        }
    }

    fn picks(&self, name: &str) -> bool {
        self.pick.as_ref().is_none_or(|pick| pick == name)
    }
}

impl Policy for Probe {}

impl Placement for Probe {
    fn rank(&self, request: &PlacementRequest) -> Ranking {
        let offset = self.begin(request);
        let mut ranking = request.rank_by(|candidate| match self.picks(&candidate.indexer.name) {
            true => accept(0, "picked"),
            false => refuse("not picked"),
        });
        if offset > 0 {
            ranking.ranked.push(Choice { candidate: offset, reason: "made up".into() });
        }
        ranking
    }
}

impl Freeze for Probe {
    fn judge(&self, request: &FreezeRequest) -> Vec<Verdict> {
        let offset = self.begin(request);
        let mut verdicts = request.judge_each(|indexer| match &indexer.name {
            name if self.freeze.contains(name) => (Stance::Freeze, "listed in freeze".into()),
            name if self.cordon.contains(name) => (Stance::Cordon, "listed in cordon".into()),
            _ => (Stance::Open, "not listed".into()),
        });
        verdicts.iter_mut().for_each(|verdict| verdict.indexer += offset);
        verdicts
    }
}

impl Rebalance for Probe {
    fn plan(&self, request: &RebalanceRequest) -> Vec<Move> {
        let offset = self.begin(request);
        (offset..)
            .zip(&request.movable)
            .filter(|(_, replica)| !self.picks(&request.indexers[replica.indexer as usize].name))
            .map(|(movable, _)| Move { movable, reason: "not on the picked indexer".into() })
            .collect()
    }
}

usher_policy::export!(Probe: Placement + Freeze + Rebalance);
