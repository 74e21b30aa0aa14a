//! Building answers from one opinion for each indexer.

use std::cmp::Ordering;

use crate::{
    Candidate, Choice, FreezeRequest, Indexer, PlacementRequest, Ranking, Stance, Verdict,
};

/// What a policy thinks of one candidate. See [`accept`] and [`refuse`].
#[derive(Clone, Debug, PartialEq)]
pub struct Opinion<Cost> {
    cost: Option<Cost>,
    reason: String,
}

/// The candidate will do. The lowest `cost` ranks first; a tuple compares by one thing, then another.
pub fn accept<Cost>(cost: Cost, reason: impl Into<String>) -> Opinion<Cost> {
    Opinion { cost: Some(cost), reason: reason.into() }
}

/// The candidate must not get the publisher.
pub fn refuse<Cost>(reason: impl Into<String>) -> Opinion<Cost> {
    Opinion { cost: None, reason: reason.into() }
}

impl PlacementRequest {
    /// Ranks the candidates that `opinion` accepts, cheapest first. Ties keep the host's order.
    ///
    /// # Panics
    ///
    /// If two costs cannot be compared, as when one is NaN.
    pub fn rank_by<'a, Cost: PartialOrd>(
        &'a self,
        mut opinion: impl FnMut(&'a Candidate) -> Opinion<Cost>,
    ) -> Ranking {
        let mut accepted = Vec::with_capacity(self.candidates.len());
        let mut refused = Vec::new();
        for (index, candidate) in (0..).zip(&self.candidates) {
            let Opinion { cost, reason } = opinion(candidate);
            let choice = Choice { candidate: index, reason };
            match cost {
                Some(cost) => accepted.push((cost, choice)),
                None => refused.push(choice),
            }
        }
        accepted.sort_by(|(a, _), (b, _)| compare(a, b));
        Ranking { ranked: accepted.into_iter().map(|(_, choice)| choice).collect(), refused }
    }

    /// The names of the ranked candidates, best first, for a test to compare.
    pub fn ranked_names(&self, ranking: &Ranking) -> Vec<&str> {
        let name = |choice: &Choice| &*self.candidates[choice.candidate as usize].indexer.name;
        ranking.ranked.iter().map(name).collect()
    }
}

impl FreezeRequest {
    /// Gives every indexer the stance and reason that `judge` returns for it.
    pub fn judge_each(&self, mut judge: impl FnMut(&Indexer) -> (Stance, String)) -> Vec<Verdict> {
        let verdict = |(index, indexer)| {
            let (stance, reason) = judge(indexer);
            Verdict { indexer: index, stance, reason }
        };
        (0..).zip(&self.indexers).map(verdict).collect()
    }
}

fn compare<Cost: PartialOrd>(a: &Cost, b: &Cost) -> Ordering {
    a.partial_cmp(b).expect("a cost given to `accept` is NaN; look for a division of 0 by 0")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request() -> PlacementRequest {
        PlacementRequest::among(["a", "b", "c", "d"].map(Indexer::named))
    }

    #[test]
    fn the_cheapest_ranks_first_and_ties_keep_their_order() {
        let request = request();
        let ranking = request.rank_by(|candidate| match &*candidate.indexer.name {
            "b" => refuse("no"),
            "d" => accept(0.5, "cheap"),
            _ => accept(2.0, "dear"),
        });
        assert_eq!(request.ranked_names(&ranking), ["d", "a", "c"]);
        assert_eq!(ranking.refused, [Choice { candidate: 1, reason: "no".into() }]);
    }

    #[test]
    #[should_panic(expected = "is NaN")]
    fn a_cost_of_nan_fails_rather_than_ranking_at_random() {
        request().rank_by(|_| accept(f64::NAN, ""));
    }
}
