//! Whether reads are waiting for the disk, judged by how long they take.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A lookup that takes this long has probably waited for the disk.
const SLOW: Duration = Duration::from_micros(200);
/// A slow lookup adds this to the strain and a quick one takes one off, so strain rises once more
/// than one in this many is slow.
const SLOW_STRAIN: u32 = 64;
/// One very slow read gets here alone.
const HIGH: u32 = 4 * SLOW_STRAIN;
const VERY_SLOW: Duration = Duration::from_millis(20);
const MAX: u32 = 4 * HIGH;

pub(super) struct Strain(AtomicU32);

impl Default for Strain {
    /// Until lookups show otherwise, the index is taken to be on disk.
    fn default() -> Self {
        Self((HIGH + SLOW_STRAIN).into())
    }
}

impl Strain {
    pub(super) fn is_high(&self) -> bool {
        self.0.load(Relaxed) >= HIGH
    }

    pub(super) fn timed<T>(&self, read: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = read();
        let elapsed = started.elapsed();
        _ = self.0.try_update(Relaxed, Relaxed, |strain| match elapsed {
            _ if elapsed < SLOW => strain.checked_sub(1),
            _ if elapsed < VERY_SLOW => Some(MAX.min(strain + SLOW_STRAIN)),
            _ => Some(MAX.min(strain + HIGH + SLOW_STRAIN)),
        });
        result
    }
}
