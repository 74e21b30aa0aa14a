//! `builtin:forecast`: cordons and freezes by disk usage, free bytes and predicted time to full.

use std::fmt;

use serde::Deserialize;
use usher_policy::{Freeze, FreezeRequest, Indexer, Policy, Stance, Verdict};

const GIB: f64 = (1u64 << 30) as f64;
/// How far under the freeze mark the cordon mark is, unless it is set.
const DEFAULT_GAP: f64 = 5.0;
/// Go indexers do not tell at what usage they freeze themselves. This is their default.
const USUAL_THRESHOLD: f64 = 95.0;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Forecast {
    cordon_at_percent: Option<f64>,
    freeze_at_percent: f64,
    cordon_within_hours: f64,
    freeze_within_hours: f64,
    /// The most room that freezing leaves unused. It raises the marks of a very large disk.
    headroom_gib: f64,
}

impl Default for Forecast {
    fn default() -> Self {
        Self {
            cordon_at_percent: None,
            freeze_at_percent: 90.0,
            cordon_within_hours: 72.0,
            freeze_within_hours: 1.0,
            headroom_gib: 256.0,
        }
    }
}

impl Policy for Forecast {
    fn validate(&self) -> Result<(), String> {
        let (cordon, freeze) = (self.cordon_mark(), self.freeze_at_percent);
        let checks = [
            (freeze > 0.0 && freeze <= 100.0, "freeze_at_percent must be above 0 and at most 100"),
            (
                cordon > 0.0 && cordon <= freeze,
                "cordon_at_percent must be above 0 and at most freeze_at_percent",
            ),
            (self.freeze_within_hours >= 0.0, "freeze_within_hours must not be negative"),
            (self.cordon_within_hours >= 0.0, "cordon_within_hours must not be negative"),
            (self.headroom_gib > 0.0, "headroom_gib must be above 0"),
        ];
        checks.iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err((*rule).into()))
    }
}

impl Freeze for Forecast {
    fn judge(&self, request: &FreezeRequest) -> Vec<Verdict> {
        request.judge_each(|indexer| match indexer.usage_percent {
            Some(usage) => self.verdict(indexer, usage),
            None => (Stance::Open, "its disk usage is unknown".into()),
        })
    }
}

impl Forecast {
    fn cordon_mark(&self) -> f64 {
        let freeze = self.freeze_at_percent;
        self.cordon_at_percent.unwrap_or((freeze - DEFAULT_GAP).max(freeze / 2.0))
    }

    fn verdict(&self, indexer: &Indexer, usage: f64) -> (Stance, String) {
        let full = indexer.freeze_at_percent.unwrap_or(USUAL_THRESHOLD);
        let raise = indexer.capacity_bytes.map_or(0.0, |capacity| {
            let headroom_percent = 100.0 * self.headroom_gib * GIB / capacity as f64;
            (full - headroom_percent - self.freeze_at_percent).max(0.0)
        });
        let (cordon, freeze) = (self.cordon_mark() + raise, self.freeze_at_percent + raise);
        let growth = indexer.growth_percent_per_day.filter(|&growth| growth > 0.0);
        let hours = growth.map_or(f64::INFINITY, |growth| 24.0 * (full - usage).max(0.0) / growth);
        let predicted = || format!("would reach {}% in {} hours", Tenths(full), Tenths(hours));

        // Catching up on a long chain makes an empty disk look about to fill, and only an operator
        // undoes a freeze. So a prediction brings each stance forward only so far.
        let (stance, why) = if usage >= freeze {
            (Stance::Freeze, format!("freezes at {}%", Tenths(freeze)))
        } else if usage >= cordon && hours < self.freeze_within_hours {
            (Stance::Freeze, predicted())
        } else if usage >= cordon {
            (Stance::Cordon, format!("is cordoned from {}%", Tenths(cordon)))
        } else if usage >= cordon / 2.0 && hours < self.cordon_within_hours {
            (Stance::Cordon, predicted())
        } else {
            return (Stance::Open, format!("{}% full", Tenths(usage)));
        };
        (stance, format!("{}% full, and {why}", Tenths(usage)))
    }
}

/// Shows one decimal. Formatting a float would be most of the cost of a verdict.
struct Tenths(f64);

impl fmt::Display for Tenths {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let tenths = (self.0 * 10.0).round() as u32;
        write!(out, "{}.{}", tenths / 10, tenths % 10)
    }
}

usher_policy::export!(Forecast: Freeze);

#[cfg(test)]
mod tests {
    use Stance::{Cordon, Freeze, Open};

    use super::*;

    fn stance(tebibytes: Option<u64>, usage: f64, growth: Option<f64>) -> Stance {
        let indexer = Indexer {
            capacity_bytes: tebibytes.map(|size| size << 40),
            growth_percent_per_day: growth,
            ..Indexer::default()
        };
        Forecast::default().verdict(&indexer, usage).0
    }

    #[test]
    fn without_a_forecast_the_marks_decide() {
        for (size, growth) in [(None, None), (Some(1), Some(-3.0)), (Some(0), Some(0.0))] {
            let stances = [84.9, 85.0, 90.0].map(|usage| stance(size, usage, growth));
            assert_eq!(stances, [Open, Cordon, Freeze]);
        }
    }

    #[test]
    fn a_very_large_disk_is_used_up_to_its_headroom() {
        let stances = [89.0, 94.7, 94.8].map(|usage| stance(Some(100), usage, None));
        assert_eq!(stances, [Open, Cordon, Freeze]);
    }

    #[test]
    fn a_disk_that_fills_fast_is_cordoned_and_frozen_early() {
        assert_eq!([11.0, 12.0].map(|growth| stance(None, 60.0, Some(growth))), [Open, Cordon]);
        assert_eq!([210.0, 220.0].map(|growth| stance(None, 86.0, Some(growth))), [Cordon, Freeze]);
    }

    #[test]
    fn a_spike_never_freezes_a_disk_with_plenty_of_room() {
        assert_eq!([2.0, 80.0].map(|usage| stance(None, usage, Some(1e6))), [Open, Cordon]);
    }

    #[test]
    fn marks_out_of_order_are_refused() {
        let policy = Forecast { cordon_at_percent: Some(95.0), ..Forecast::default() };
        assert!(policy.validate().unwrap_err().starts_with("cordon_at_percent must be"));
    }
}
