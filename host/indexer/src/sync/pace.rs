//! Whether a publisher sends fast enough to be worth waiting for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::FetchError;

/// The longest that a publisher may be silent in the middle of a request, or fall behind
/// the least rate.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const MIN_BYTES_PER_SECOND: u32 = 8 << 10;

/// Counts the bytes of downloads that run together, and so share a publisher's bandwidth.
#[derive(Clone, Default)]
pub(super) struct Uplink(Arc<AtomicU64>);

/// Waiting uses it up and bytes earn it back, so a fast start buys no time to trickle.
pub(super) struct Patience {
    uplink: Uplink,
    counted: u64,
    left: Duration,
}

impl Patience {
    /// For one download, which the bytes of all on `uplink` count for.
    pub(super) fn new(uplink: Uplink) -> Self {
        Self { counted: uplink.0.load(Relaxed), uplink, left: STALL_TIMEOUT }
    }

    pub(super) fn receive(&mut self, bytes: usize, waited: Duration) -> Result<(), FetchError> {
        let total = self.uplink.0.fetch_add(bytes as u64, Relaxed) + bytes as u64;
        let earned = Duration::from_secs(total - self.counted) / MIN_BYTES_PER_SECOND;
        let left = (self.left + earned).checked_sub(waited).ok_or(FetchError::TooSlow)?;
        (self.counted, self.left) = (total, left.min(STALL_TIMEOUT));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether this many downloads last a minute, if each gets a kibibyte a second.
    fn last(downloads: usize) -> bool {
        let uplink = Uplink::default();
        let mut all: Vec<_> = (0..downloads).map(|_| Patience::new(uplink.clone())).collect();
        let second = Duration::from_secs(1);
        (0..60).all(|_| all.iter_mut().all(|one| one.receive(1 << 10, second).is_ok()))
    }

    #[test]
    fn downloads_that_run_together_are_judged_together() {
        assert_eq!([1, 6, 8, 32].map(last), [false, false, true, true]);
    }
}
