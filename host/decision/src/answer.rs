//! The output of each policy interface, and what makes it valid.

use serde::{Deserialize, Serialize};

use crate::{FreezeRequest, PlacementRequest, RebalanceRequest};

/// A placement policy's answer. A candidate in neither list counts as refused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ranking {
    /// Acceptable candidates, best first. Empty means that the publisher waits.
    pub ranked: Vec<Choice>,
    /// Candidates that must not get it.
    pub refused: Vec<Choice>,
}

/// What a policy says of one candidate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    /// An index into [`PlacementRequest::candidates`].
    pub candidate: u32,
    /// For the operator.
    pub reason: String,
}

/// A freeze policy's answer. An indexer left out stays open.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdicts(pub Vec<Verdict>);

/// What a policy says of one indexer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    /// An index into [`FreezeRequest::indexers`].
    pub indexer: u32,
    /// What should become of it.
    pub stance: Stance,
    /// For the operator.
    pub reason: String,
}

/// What should become of an indexer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stance {
    /// It takes new publishers.
    #[default]
    Open,
    /// It takes no new publishers, until a later verdict says otherwise.
    Cordon,
    /// It stores nothing more, and its publishers are handed off.
    Freeze,
}

/// A rebalancing policy's answer, most urgent move first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MovePlan(pub Vec<Move>);

/// One replica to move. The placement policy picks where.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// An index into [`RebalanceRequest::movable`].
    pub movable: u32,
    /// For the operator.
    pub reason: String,
}

/// An answer that does not fit its question.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidAnswer {
    /// It names something that it was not offered.
    #[error("it names {what} {index}, but was given {count}; count from 0, in the order given")]
    OutOfRange {
        /// The kind of thing named.
        what: &'static str,
        /// The index in the answer.
        index: u32,
        /// The length of the list in the question.
        count: usize,
    },
    /// It says two things about one subject.
    #[error("it names {what} {index} twice; name each at most once")]
    Repeated {
        /// The kind of thing named.
        what: &'static str,
        /// The index in the answer.
        index: u32,
    },
}

impl Ranking {
    /// Checks that this names only the request's candidates, each at most once.
    pub fn check(&self, request: &PlacementRequest) -> Result<(), InvalidAnswer> {
        let named = self.ranked.iter().chain(&self.refused).map(|choice| choice.candidate);
        check_indexes("candidate", named, request.candidates.len())
    }
}

impl Verdicts {
    /// Checks that this names only the request's indexers, each at most once.
    pub fn check(&self, request: &FreezeRequest) -> Result<(), InvalidAnswer> {
        let named = self.0.iter().map(|verdict| verdict.indexer);
        check_indexes("indexer", named, request.indexers.len())
    }
}

impl MovePlan {
    /// Checks that this names only the request's movable replicas, each at most once.
    pub fn check(&self, request: &RebalanceRequest) -> Result<(), InvalidAnswer> {
        check_indexes("publisher", self.0.iter().map(|step| step.movable), request.movable.len())
    }
}

fn check_indexes(
    what: &'static str,
    named: impl Iterator<Item = u32>,
    count: usize,
) -> Result<(), InvalidAnswer> {
    let mut seen = vec![false; count];
    for index in named {
        match seen.get_mut(index as usize) {
            None => return Err(InvalidAnswer::OutOfRange { what, index, count }),
            Some(true) => return Err(InvalidAnswer::Repeated { what, index }),
            Some(seen) => *seen = true,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(ranked: &[u32], refused: &[u32]) -> Result<(), InvalidAnswer> {
        let choices = |list: &[u32]| {
            list.iter().map(|&candidate| Choice { candidate, reason: String::new() }).collect()
        };
        let request =
            PlacementRequest { candidates: vec![Default::default(); 3], ..Default::default() };
        Ranking { ranked: choices(ranked), refused: choices(refused) }.check(&request)
    }

    #[test]
    fn a_ranking_names_each_offered_candidate_at_most_once() {
        let what = "candidate";
        assert_eq!(check(&[2, 0], &[]), Ok(()));
        assert_eq!(check(&[3], &[]), Err(InvalidAnswer::OutOfRange { what, index: 3, count: 3 }));
        assert_eq!(check(&[1], &[1]), Err(InvalidAnswer::Repeated { what, index: 1 }));
    }
}
