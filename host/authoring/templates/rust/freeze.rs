use usher_policy::{Freeze, FreezeRequest, Policy, Stance, Verdict};

/// The `Settings` in the host's config.
#[derive(serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    freeze_at_percent: f64,
}

impl Default for Settings {
    fn default() -> Self {
        let freeze_at_percent = 90.0;
        Self { freeze_at_percent }
    }
}

impl Policy for Settings {
    fn validate(&self) -> Result<(), String> {
        if !(1.0..=100.0).contains(&self.freeze_at_percent) {
            return Err("freeze_at_percent must be a number from 1 to 100".into());
        }
        Ok(())
    }
}

impl Freeze for Settings {
    fn judge(&self, request: &FreezeRequest) -> Vec<Verdict> {
        request.judge_each(|indexer| match indexer.usage_percent {
            None => (Stance::Open, "its disk usage is unknown".into()),
            Some(usage) if usage >= self.freeze_at_percent => {
                (Stance::Freeze, format!("{usage:.1}% full"))
            }
            Some(usage) => (Stance::Open, format!("{usage:.1}% full")),
        })
    }
}

usher_policy::export!(Settings: Freeze);

#[cfg(test)]
mod tests {
    use super::*;
    use usher_policy::Indexer;

    #[test]
    fn a_full_indexer_is_frozen() {
        let mut request = FreezeRequest::default();
        request.indexers.push(Indexer::named("a"));
        request.indexers[0].usage_percent = Some(95.0);
        let verdicts = Settings::default().judge(&request);
        assert_eq!(verdicts[0].stance, Stance::Freeze);
    }
}
