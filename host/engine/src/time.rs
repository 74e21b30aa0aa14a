//! Time as the driver tells it, and deadlines as plain data.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Add, Sub},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{outbox::Target, pool::Slot, publishers::Key};

/// Milliseconds since the Unix epoch. A driver should add a monotonic clock to the time at which it
/// started, so that setting the system clock does not disturb retries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub for Time {
    type Output = Duration;

    /// Zero if `earlier` is in fact later.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

/// Orders the starts of reads and the ends of calls, which may fall in the same millisecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(u64);

#[derive(Default)]
pub(crate) struct Ticks(u64);

impl Ticks {
    pub(crate) fn next(&mut self) -> Tick {
        self.0 += 1;
        Tick(self.0)
    }
}

/// Something to look at again. Each handler checks what is really due, and sets its own next timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    Survey(Slot),
    Delivery(Target),
    Review(Key),
    Sweep,
    RestOfSweep,
    Verdicts,
    Rebalance,
}

#[derive(Default)]
pub(crate) struct Timers {
    queue: BTreeSet<(Time, Timer)>,
    deadlines: BTreeMap<Timer, Time>,
}

impl Timers {
    /// Makes `timer` fire no later than `at`.
    pub(crate) fn set(&mut self, timer: Timer, at: Time) {
        let deadline = self.deadlines.entry(timer).or_insert(at);
        if at <= *deadline {
            self.queue.remove(&(*deadline, timer));
            self.queue.insert((at, timer));
            *deadline = at;
        }
    }

    pub(crate) fn next(&self) -> Option<Time> {
        self.queue.first().map(|&(at, _)| at)
    }

    pub(crate) fn pop_due(&mut self, now: Time) -> Option<Timer> {
        self.next().filter(|&at| at <= now)?;
        let (_, timer) = self.queue.pop_first()?;
        self.deadlines.remove(&timer);
        Some(timer)
    }
}
