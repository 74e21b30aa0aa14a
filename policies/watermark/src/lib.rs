//! `builtin:watermark`: cordons and freezes by disk usage.

use serde::Deserialize;
use usher_policy::{Freeze, FreezeRequest, Policy, Stance, Verdict};

/// How far under the freeze mark the cordon mark is, unless it is set.
const DEFAULT_GAP: f64 = 5.0;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Watermark {
    cordon_at_percent: Option<f64>,
    freeze_at_percent: f64,
}

impl Default for Watermark {
    fn default() -> Self {
        Self { cordon_at_percent: None, freeze_at_percent: 90.0 }
    }
}

impl Watermark {
    /// The usage at which to cordon, and at which to freeze.
    fn marks(&self) -> (f64, f64) {
        let freeze = self.freeze_at_percent;
        (self.cordon_at_percent.unwrap_or((freeze - DEFAULT_GAP).max(freeze / 2.0)), freeze)
    }
}

impl Policy for Watermark {
    fn validate(&self) -> Result<(), String> {
        let (cordon, freeze) = self.marks();
        for (key, mark) in [("freeze_at_percent", freeze), ("cordon_at_percent", cordon)] {
            if mark <= 0.0 || mark > 100.0 {
                return Err(format!("{key} is {mark}, but must be above 0 and at most 100"));
            }
        }
        if cordon > freeze {
            return Err(format!(
                "cordon_at_percent ({cordon}) must not be above freeze_at_percent ({freeze})"
            ));
        }
        Ok(())
    }
}

impl Freeze for Watermark {
    fn judge(&self, request: &FreezeRequest) -> Vec<Verdict> {
        let (cordon, freeze) = self.marks();
        request.judge_each(|indexer| match indexer.usage_percent {
            None => (Stance::Open, "its disk usage is unknown".into()),
            Some(usage) if usage >= freeze => {
                (Stance::Freeze, format!("{usage:.1}% full, and freezes at {freeze}%"))
            }
            Some(usage) if usage >= cordon => {
                (Stance::Cordon, format!("{usage:.1}% full, and is cordoned from {cordon}%"))
            }
            Some(usage) => (Stance::Open, format!("{usage:.1}% full, and open below {cordon}%")),
        })
    }
}

usher_policy::export!(Watermark: Freeze);

#[cfg(test)]
mod tests {
    use usher_policy::Indexer;

    use super::*;

    fn stance(policy: &Watermark, usage_percent: Option<f64>) -> Stance {
        let indexers = vec![Indexer { usage_percent, ..Indexer::default() }];
        policy.judge(&FreezeRequest { indexers, ..FreezeRequest::default() })[0].stance
    }

    #[test]
    fn each_mark_takes_effect_when_it_is_reached() {
        let usages = [None, Some(84.9), Some(85.0), Some(89.9), Some(90.0)];
        assert_eq!(
            usages.map(|usage| stance(&Watermark::default(), usage)),
            [Stance::Open, Stance::Open, Stance::Cordon, Stance::Cordon, Stance::Freeze]
        );
    }

    #[test]
    fn the_cordon_mark_follows_a_lowered_freeze_mark() {
        let marks = |freeze_at_percent| Watermark { cordon_at_percent: None, freeze_at_percent };
        assert_eq!(marks(60.0).marks(), (55.0, 60.0));
        assert_eq!(marks(4.0).validate(), Ok(()));
    }

    #[test]
    fn marks_out_of_range_or_order_are_refused() {
        let problem = |cordon, freeze_at_percent| {
            Watermark { cordon_at_percent: Some(cordon), freeze_at_percent }.validate().unwrap_err()
        };
        assert!(problem(85.0, 101.0).starts_with("freeze_at_percent is 101"));
        assert!(problem(0.0, 90.0).starts_with("cordon_at_percent is 0"));
        assert!(problem(95.0, 90.0).contains("must not be above"));
    }
}
