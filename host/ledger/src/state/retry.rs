//! When to try again.

use crate::Time;

const DAY: Time = 24 * 3600;
/// For the first minute, tries are at most this far apart.
const SOON: Time = 6;

/// The tries at something that the publisher does not serve. They never end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Retry {
    pub(crate) failures: u32,
    pub(crate) failed_at: Time,
}

/// The seconds to wait after this many failures in a row.
pub(crate) fn backoff(failures: u32) -> Time {
    match failures {
        0 => 0,
        1..=3 => 1 << (failures - 1),
        4..=12 => SOON,
        _ => DAY.min(SOON << (failures - 12).min(16)),
    }
}

impl Retry {
    pub(crate) fn after_failure(self, now: Time) -> Self {
        Self { failures: self.failures.saturating_add(1), failed_at: now }
    }

    pub(crate) fn due(self) -> Time {
        self.failed_at + backoff(self.failures)
    }

    /// When it is due if the publisher shows signs of life.
    pub(crate) fn due_early(self) -> Time {
        let wait = backoff(self.failures);
        self.failed_at + wait.min(SOON).max(wait / 8)
    }
}
