//! `builtin:balanced`: keeps every indexer's runway, its free space over the rate at which it
//! fills, close to the pool's.

mod gauge;
mod placement;
mod rebalance;

use serde::Deserialize;
use usher_policy::Policy;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Balanced {
    /// The label whose values a publisher's replicas should not share.
    spread_by: String,
    /// The usage at which a runway ends, unless the indexer freezes itself sooner.
    full_at_percent: f64,
    /// What an usher indexer's disk pays for a multihash.
    bytes_per_multihash: f64,
    /// By what factor a runway may differ from the pool's before publishers are moved.
    tolerance: f64,
}

impl Default for Balanced {
    fn default() -> Self {
        Self {
            spread_by: "zone".into(),
            full_at_percent: 90.0,
            bytes_per_multihash: 19.0,
            tolerance: 1.8,
        }
    }
}

impl Policy for Balanced {
    fn validate(&self) -> Result<(), String> {
        let ranges = [
            ("full_at_percent", self.full_at_percent, 1, 100),
            ("bytes_per_multihash", self.bytes_per_multihash, 1, 10_000),
            ("tolerance", self.tolerance, 1, 1_000),
        ];
        for (key, value, least, most) in ranges {
            if !(f64::from(least)..=f64::from(most)).contains(&value) {
                return Err(format!("{key} is {value}, but must be from {least} to {most}"));
            }
        }
        Ok(())
    }
}

usher_policy::export!(Balanced: Placement + Rebalance);

#[cfg(test)]
mod tests;
