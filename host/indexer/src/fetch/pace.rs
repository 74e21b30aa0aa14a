//! Whether a publisher sends fast enough to be worth waiting for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::error::FetchError;

pub(super) const MIN_BYTES_PER_SECOND: u32 = 1 << 10;

/// Counts the bytes of downloads that run together, and so share a publisher's bandwidth.
#[derive(Clone, Default)]
pub(crate) struct Uplink(Arc<AtomicU64>);

/// Waiting uses time up and bytes earn it back, so a fast start buys no time to trickle.
pub(super) struct Pace {
    uplink: Uplink,
    counted: u64,
    left: Duration,
    most: Duration,
}

impl Pace {
    /// For one download, which may fall `most` behind. The bytes of all on `uplink` count for it.
    pub(super) fn new(uplink: Uplink, most: Duration) -> Self {
        Self { counted: uplink.0.load(Relaxed), uplink, left: most, most }
    }

    pub(super) fn receive(&mut self, bytes: usize, waited: Duration) -> Result<(), FetchError> {
        let total = self.uplink.0.fetch_add(bytes as u64, Relaxed) + bytes as u64;
        let earned = Duration::from_secs(total - self.counted) / MIN_BYTES_PER_SECOND;
        let left = (self.left + earned)
            .checked_sub(waited)
            .ok_or(FetchError::TooSlow(MIN_BYTES_PER_SECOND))?;
        (self.counted, self.left) = (total, left.min(self.most));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether this many downloads last a minute, if each gets an eighth of the least rate.
    fn last(downloads: usize) -> bool {
        let uplink = Uplink::default();
        let mut all: Vec<_> =
            (0..downloads).map(|_| Pace::new(uplink.clone(), Duration::from_secs(10))).collect();
        let second = Duration::from_secs(1);
        (0..60).all(|_| all.iter_mut().all(|one| one.receive(1 << 7, second).is_ok()))
    }

    #[test]
    fn downloads_that_run_together_are_judged_together() {
        assert_eq!([1, 6, 8, 32].map(last), [false, false, true, true]);
    }
}
