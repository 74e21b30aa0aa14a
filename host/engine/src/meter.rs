//! Rates that forget the distant past.

use std::time::Duration;

use crate::Time;

/// An amount per second: the plain average at first, and later one that favours the recent past.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Meter {
    last: Option<Time>,
    amount: f32,
    seconds: f32,
}

impl Meter {
    /// Records the `amount` that came since the last call. The first call only starts the clock.
    pub(crate) fn record(&mut self, now: Time, amount: f64, memory: Duration) {
        let Some(last) = self.last.replace(now) else { return };
        let elapsed = (now - last).as_secs_f32();
        let kept = memory.as_secs_f32() / (memory.as_secs_f32() + elapsed);
        self.amount = self.amount * kept + amount as f32;
        self.seconds = self.seconds * kept + elapsed;
    }

    pub(crate) fn last(&self) -> Option<Time> {
        self.last
    }

    pub(crate) fn spans(&self, duration: Duration) -> bool {
        self.seconds >= duration.as_secs_f32()
    }

    /// Unknown until the records span a second.
    pub(crate) fn per(&self, period: Duration) -> Option<f64> {
        (self.seconds >= 1.0).then(|| f64::from(self.amount / self.seconds) * period.as_secs_f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_unknown_at_first_and_then_follows_a_change() {
        let (minute, mut meter) = (Duration::from_mins(1), Meter::default());
        meter.record(Time(0), 1e9, minute);
        assert_eq!(meter.per(minute), None);
        meter.record(Time(2_000), 4.0, minute);
        assert_eq!(meter.per(minute), Some(120.0));
        for second in 3..600 {
            meter.record(Time(second * 1_000), 10.0, minute);
        }
        assert_eq!(meter.per(minute).map(f64::round), Some(600.0));
    }
}
