//! What the `Rate` of a publisher means. The indexer and its model both measure it with this.

use serde::{Deserialize, Serialize};

/// A rate over a shorter time would be noise.
const MIN_SECONDS: u64 = 60;
/// Many publishers advertise in bursts, so a shorter silence does not show a rate of zero.
const MIN_SILENT_SECONDS: u64 = 24 * 3600;
/// Once a rate spans this long, its older half fades out.
const MAX_SECONDS: u64 = 14 * 24 * 3600;

/// Multihashes over time, counted only while a chain is followed live. Times are in seconds.
///
/// Indexers store it, and pass it on in a handoff.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Rate {
    multihashes: u64,
    earlier_seconds: u64,
    /// When the chain last caught up, unless it has been frozen since.
    since: Option<u64>,
}

impl Rate {
    /// Starts counting, unless it has started: the chain has caught up.
    pub fn start(&mut self, now: u64) {
        self.since.get_or_insert(now);
    }

    /// Stops counting, and keeps what it has.
    pub fn stop(&mut self, now: u64) {
        (self.earlier_seconds, self.since) = (self.seconds(now), None);
    }

    /// Adds multihashes, unless it is stopped.
    pub fn count(&mut self, multihashes: u64, now: u64) {
        if self.since.is_none() {
            return;
        }
        self.multihashes = self.multihashes.saturating_add(multihashes);
        if self.seconds(now) > MAX_SECONDS {
            let (multihashes, earlier_seconds) = (self.multihashes / 2, self.seconds(now) / 2);
            *self = Self { multihashes, earlier_seconds, since: Some(now) };
        }
    }

    /// Multihashes a second, once it has counted for long enough to tell.
    pub fn per_second(&self, now: u64) -> Option<f64> {
        let seconds = self.seconds(now);
        let enough = if self.multihashes > 0 { MIN_SECONDS } else { MIN_SILENT_SECONDS };
        (seconds >= enough).then(|| self.multihashes as f64 / seconds as f64)
    }

    fn seconds(&self, now: u64) -> u64 {
        self.earlier_seconds.saturating_add(self.since.map_or(0, |since| now.saturating_sub(since)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_live_time_counts_and_silence_takes_a_day_to_mean_zero() {
        let mut rate = Rate::default();
        rate.count(1_000_000, 0);
        rate.start(100);
        assert_eq!([3_600, 86_500].map(|now| rate.per_second(now)), [None, Some(0.0)]);
        rate.count(600, 130);
        assert_eq!([159, 160].map(|now| rate.per_second(now)), [None, Some(10.0)]);
        rate.stop(400);
        assert_eq!(rate.per_second(1_000_000), Some(2.0));
    }
}
