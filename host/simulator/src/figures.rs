//! The numbers by which runs are compared.

use serde::Serialize;

/// Of one run, or the medians of several. Counts are fractional because medians may be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    /// The percentage of the pool's capacity in use when an indexer first froze, or else at the end.
    pub fill_at_first_freeze: f64,
    /// The percentage in use at the end.
    pub final_fill: f64,
    /// Indexers that froze.
    #[serde(serialize_with = "count")]
    pub freezes: f64,
    /// Replicas that went from one indexer to another, after a freeze or in a move.
    #[serde(serialize_with = "count")]
    pub handoffs: f64,
    /// The handoffs that were moves.
    #[serde(serialize_with = "count")]
    pub moves: f64,
    /// The most multihashes a second that any one indexer took in.
    pub hottest_ingest_rate: f64,
    /// The time that publishers were short of active holders, summed over all of them.
    pub waited_seconds: f64,
    /// The longest such time.
    pub longest_wait_seconds: f64,
    /// A day after an indexer was added: its ingest load, as a percentage of its share by free
    /// space. The least, if several were added.
    pub added_indexer_share: Option<f64>,
    /// Calls of a policy that trapped, ran out of fuel or gave an invalid answer.
    #[serde(serialize_with = "count")]
    pub policy_failures: f64,
}

impl Figures {
    pub(crate) fn medians(runs: &[Self]) -> Self {
        let of = |figure: fn(&Self) -> f64| median(runs.iter().map(figure)).unwrap_or_default();
        Self {
            fill_at_first_freeze: of(|it| it.fill_at_first_freeze),
            final_fill: of(|it| it.final_fill),
            freezes: of(|it| it.freezes),
            handoffs: of(|it| it.handoffs),
            moves: of(|it| it.moves),
            hottest_ingest_rate: of(|it| it.hottest_ingest_rate),
            waited_seconds: of(|it| it.waited_seconds),
            longest_wait_seconds: of(|it| it.longest_wait_seconds),
            added_indexer_share: median(runs.iter().filter_map(|it| it.added_indexer_share)),
            policy_failures: of(|it| it.policy_failures),
        }
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(values[last / 2].midpoint(values[last.div_ceil(2)]))
}

fn count<S: serde::Serializer>(&count: &f64, out: S) -> Result<S::Ok, S::Error> {
    if count.fract() == 0.0 { out.serialize_u64(count as u64) } else { out.serialize_f64(count) }
}

#[cfg(test)]
mod tests {
    use super::median;

    #[test]
    fn the_median_of_an_even_number_lies_between_the_middle_two() {
        assert_eq!(median([].into_iter()), None);
        assert_eq!(median([9.0, 1.0, 2.0].into_iter()), Some(2.0));
        assert_eq!(median([9.0, 1.0, 2.0, 3.0].into_iter()), Some(2.5));
    }
}
