//! How each indexer has changed, in memory of a fixed size.
//!
//! Samples start a second apart. Whenever they fill their room, every other one goes and the
//! spacing doubles, until they span a week.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use usher_engine::{IndexerView, Phase};

use crate::api::{Sample, Trend, TrendQuery};
use crate::host::{Host, now_ms};

const SAMPLES: usize = 240;
const FIRST_SPACING: Duration = Duration::from_secs(1);
const WEEK: Duration = Duration::from_hours(7 * 24);

/// By the indexer's name.
#[derive(Default)]
pub(crate) struct Trends(Mutex<BTreeMap<String, Vec<Sample>>>);

impl Trends {
    pub(crate) fn get(&self, query: &TrendQuery) -> Vec<Trend> {
        let wanted = query.samples.unwrap_or(SAMPLES).max(1);
        let trend = |(name, samples): (&String, &Vec<Sample>)| {
            let step = samples.len().div_ceil(wanted).max(1);
            let samples = samples.iter().rev().step_by(step).rev().copied().collect();
            Trend { indexer: name.clone(), samples }
        };
        let is_asked = |name: &String| query.indexer.as_ref().is_none_or(|asked| asked == name);
        self.0.lock().iter().filter(|(name, _)| is_asked(name)).map(trend).collect()
    }

    /// Adds a sample of each indexer, forgets the others, and returns the spacing from now on.
    fn add(&self, samples: Vec<(String, Sample)>, spacing: Duration) -> Duration {
        let mut trends = self.0.lock();
        let mut earlier = std::mem::take(&mut *trends);
        for (name, sample) in samples {
            let mut trend = earlier.remove(&name).unwrap_or_default();
            trend.push(sample);
            trends.insert(name, trend);
        }
        if trends.values().all(|trend| trend.len() <= SAMPLES) {
            return spacing;
        }
        if spacing * SAMPLES as u32 >= WEEK {
            trends.values_mut().for_each(|it| drop(it.drain(..it.len().saturating_sub(SAMPLES))));
            return spacing;
        }
        for trend in trends.values_mut() {
            *trend = trend.iter().rev().step_by(2).rev().copied().collect();
        }
        spacing * 2
    }
}

impl Host {
    /// Samples the pool, for ever.
    pub(crate) async fn keep_trends(self: Arc<Self>) {
        let mut spacing = FIRST_SPACING;
        loop {
            tokio::time::sleep(spacing).await;
            spacing = self.trends.add(self.view(|it| it.indexers().map(sample).collect()), spacing);
        }
    }
}

fn sample(IndexerView { facts, settings, phase, .. }: IndexerView) -> (String, Sample) {
    let reading =
        |figure: Option<f64>| figure.filter(|_| phase != Phase::Offline).map(|it| it as f32);
    let sample = Sample {
        at_ms: now_ms(),
        usage_percent: reading(facts.usage_percent),
        ingest_rate: reading(facts.ingest_rate),
        active_publishers: facts.assignments,
    };
    (settings.name.clone(), sample)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_of_samples_comes_down_to_the_last_week_or_so() {
        let (trends, mut spacing, mut now) = (Trends::default(), FIRST_SPACING, Duration::ZERO);
        while now < 4 * WEEK {
            now += spacing;
            let at_ms = now.as_millis() as u64;
            let sample =
                Sample { at_ms, usage_percent: None, ingest_rate: None, active_publishers: 0 };
            spacing = trends.add(vec![("a".into(), sample)], spacing);
        }
        let samples = &trends.get(&TrendQuery::default())[0].samples;
        assert_eq!(samples.len(), SAMPLES);
        assert!((WEEK..2 * WEEK).contains(&(now - Duration::from_millis(samples[0].at_ms))));

        let thinned = &trends.get(&TrendQuery { indexer: None, samples: Some(30) })[0].samples;
        assert_eq!((thinned.len(), thinned[29].at_ms), (30, now.as_millis() as u64));
    }
}
