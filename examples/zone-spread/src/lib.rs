//! Keeps the replicas of a publisher in different zones, so that losing a zone loses no content.

use usher_policy::{Placement, PlacementRequest, Policy, Ranking, accept, refuse};

#[derive(serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ZoneSpread {
    /// The label that names an indexer's zone.
    label: String,
    /// Whether a replica waits, rather than share a zone or go where the zone is unknown.
    strict: bool,
}

impl Default for ZoneSpread {
    fn default() -> Self {
        let label = "zone".into();
        Self { label, strict: true }
    }
}

impl Policy for ZoneSpread {}

impl Placement for ZoneSpread {
    fn rank(&self, request: &PlacementRequest) -> Ranking {
        let label = &self.label;
        request.rank_by(|candidate| {
            let indexer = &candidate.indexer;
            let zone = indexer.label(label);
            let neighbour = request.active_holders().find(|holder| holder.label(label) == zone);
            let (risky, reason) = match (zone, neighbour) {
                (None, _) => (true, format!("has no {label} label")),
                (Some(zone), Some(other)) => (true, format!("shares {zone} with {}", other.name)),
                (Some(zone), None) => (false, format!("{zone} has no replica yet")),
            };
            if risky && self.strict {
                return refuse(reason);
            }
            let count = indexer.assignments;
            accept((risky, !candidate.has_data, count), format!("{reason}; holds {count}"))
        })
    }
}

usher_policy::export!(ZoneSpread: Placement);

#[cfg(test)]
mod tests {
    use usher_policy::{Holder, Indexer};

    use super::*;

    #[test]
    fn a_second_replica_goes_to_another_zone() {
        let indexer = |name, zone| Indexer::named(name).with_label("zone", zone);
        let mut request = PlacementRequest::among([indexer("b", "eu"), indexer("c", "us")]);
        request.holders.push(Holder { indexer: indexer("a", "eu"), active: true });
        assert_eq!(request.ranked_names(&ZoneSpread::default().rank(&request)), ["c"]);
    }
}
