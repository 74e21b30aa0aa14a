//! `builtin:least-assigned`: the default placement policy.

use serde::Deserialize;
use usher_policy::{Placement, PlacementRequest, Policy, Ranking, accept};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LeastAssigned {}

impl Policy for LeastAssigned {}

impl Placement for LeastAssigned {
    fn rank(&self, request: &PlacementRequest) -> Ranking {
        request.rank_by(|candidate| {
            let count = candidate.indexer.assignments;
            let data = if candidate.has_data { "has this publisher's data, and " } else { "" };
            let plural = if count == 1 { "" } else { "s" };
            accept((!candidate.has_data, count), format!("{data}holds {count} publisher{plural}"))
        })
    }
}

usher_policy::export!(LeastAssigned: Placement);

#[cfg(test)]
mod tests {
    use usher_policy::Indexer;

    use super::*;

    #[test]
    fn data_comes_before_count_and_count_before_pool_order() {
        let holding = |(name, assignments)| Indexer { assignments, ..Indexer::named(name) };
        let mut request =
            PlacementRequest::among([("a", 2), ("b", 1), ("c", 9), ("d", 1)].map(holding));
        request.candidates[2].has_data = true;
        let ranking = LeastAssigned {}.rank(&request);
        assert_eq!(request.ranked_names(&ranking), ["c", "b", "d", "a"]);
        assert_eq!(ranking.ranked[0].reason, "has this publisher's data, and holds 9 publishers");
        assert_eq!(ranking.ranked[1].reason, "holds 1 publisher");
    }
}
