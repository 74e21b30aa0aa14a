use usher_policy::{Placement, PlacementRequest, Policy, Ranking, accept, refuse};

/// The `Settings` in the host's config.
#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The names of indexers that get no publishers.
    avoid: Vec<String>,
}

impl Policy for Settings {}

impl Placement for Settings {
    fn rank(&self, request: &PlacementRequest) -> Ranking {
        request.rank_by(|candidate| {
            let indexer = &candidate.indexer;
            if self.avoid.contains(&indexer.name) {
                return refuse("listed in avoid");
            }
            // The lowest cost ranks first.
            let cost = indexer.assignments;
            accept(cost, format!("publishers held: {cost}"))
        })
    }
}

usher_policy::export!(Settings: Placement);

#[cfg(test)]
mod tests {
    use super::*;
    use usher_policy::Indexer;

    #[test]
    fn an_avoided_indexer_is_not_ranked() {
        let avoid = vec!["a".into()];
        let request = PlacementRequest::among(["a", "b"].map(Indexer::named));
        let ranking = Settings { avoid }.rank(&request);
        assert_eq!(request.ranked_names(&ranking), ["b"]);
    }
}
