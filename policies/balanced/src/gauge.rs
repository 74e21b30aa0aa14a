//! How fast each indexer fills and how much room it has, from whichever figures are known.

use usher_policy::{Indexer, Publisher};

use crate::Balanced;

const SECONDS_PER_DAY: f64 = 86_400.0;
/// Stands for every capacity when none is known. It cancels out.
const NOMINAL_CAPACITY: f64 = 1e12;
/// Growth takes a day to show new assignments. If it were all that counted, a burst of publishers
/// would go to one indexer; so the rest of the estimate comes from their number.
const TRUST_IN_GROWTH: f64 = 0.75;
/// A quiet publisher may wake up, so each counts for this much of an average one besides its rate.
const QUIET_WEIGHT: f64 = 0.02;

/// One indexer.
#[derive(Clone, Copy)]
pub struct Gauge {
    /// Bytes a day.
    pub load: f64,
    /// Bytes until it is full. Never zero.
    pub room: f64,
}

impl Gauge {
    /// The inverse of its runway, if it had `extra` more load.
    pub fn pressure(self, extra: f64) -> f64 {
        (self.load + extra) / self.room
    }
}

/// Stand-ins for unknown figures, from the rest of the pool.
pub struct Estimator<'a> {
    settings: &'a Balanced,
    capacity: f64,
    usage_percent: f64,
    /// The average publisher's bytes a day, if anything has been measured.
    average: Option<f64>,
}

impl<'a> Estimator<'a> {
    pub fn new(settings: &'a Balanced, pool: impl Iterator<Item = &'a Indexer> + Clone) -> Self {
        let capacities = pool.clone().filter_map(|it| Some((it.capacity_bytes? as f64, 1)));
        let usages = pool.clone().filter_map(|it| Some((it.usage_percent?, 1)));
        let mut estimator = Self {
            settings,
            capacity: mean(capacities).unwrap_or(NOMINAL_CAPACITY),
            usage_percent: mean(usages).unwrap_or(0.0),
            average: None,
        };
        estimator.average = mean(pool.filter_map(|it| {
            let measured = estimator.measured(it).map(|load| (load, measured_count(it)));
            measured.or_else(|| Some((estimator.growth(it)?, it.assignments)))
        }));
        estimator
    }

    /// Whether loads are real figures. If not, they only count publishers.
    pub fn has_measurements(&self) -> bool {
        self.average.is_some()
    }

    /// The bytes a day that a publisher brings.
    pub fn weigh(&self, publisher: &Publisher) -> f64 {
        publisher.ingest_rate.map_or(self.average(), |rate| self.bytes_per_day(rate))
    }

    pub fn gauge(&self, indexer: &Indexer) -> Gauge {
        let by_count = f64::from(indexer.assignments) * self.average();
        let load = match (self.measured(indexer), self.growth(indexer)) {
            (Some(load), _) => load + f64::from(indexer.unmeasured_assignments) * self.average(),
            (None, Some(growth)) => TRUST_IN_GROWTH * growth + (1.0 - TRUST_IN_GROWTH) * by_count,
            (None, None) => by_count,
        };
        let usage = indexer.usage_percent.unwrap_or(self.usage_percent);
        let full = self.settings.full_at_percent.min(indexer.freeze_at_percent.unwrap_or(100.0));
        // Among indexers that are past full, the emptier is still the better.
        let free_percent = (full - usage).max((100.0 - usage) / 100.0).max(1e-6);
        Gauge {
            load: load + QUIET_WEIGHT * by_count,
            room: free_percent / 100.0 * self.capacity(indexer),
        }
    }

    /// The load of the publishers whose rates are known. A Go indexer measures none, so the few
    /// that it may have inherited say nothing of the rest.
    fn measured(&self, indexer: &Indexer) -> Option<f64> {
        indexer.multihashes.map(|_| self.bytes_per_day(indexer.ingest_rate.unwrap_or(0.0)))
    }

    fn growth(&self, indexer: &Indexer) -> Option<f64> {
        Some(indexer.growth_percent_per_day?.max(0.0) / 100.0 * self.capacity(indexer))
    }

    fn capacity(&self, indexer: &Indexer) -> f64 {
        indexer.capacity_bytes.map_or(self.capacity, |bytes| bytes.max(1) as f64)
    }

    fn average(&self) -> f64 {
        self.average.unwrap_or(1.0)
    }

    fn bytes_per_day(&self, multihashes_per_second: f64) -> f64 {
        multihashes_per_second * self.settings.bytes_per_multihash * SECONDS_PER_DAY
    }
}

fn measured_count(indexer: &Indexer) -> u32 {
    indexer.assignments.saturating_sub(indexer.unmeasured_assignments)
}

/// The sum of the amounts over the sum of the counts, if both are above zero.
fn mean(items: impl Iterator<Item = (f64, u32)>) -> Option<f64> {
    let (mut amounts, mut counts) = (0.0, 0.0);
    for (amount, count) in items {
        amounts += amount;
        counts += f64::from(count);
    }
    (amounts > 0.0 && counts > 0.0).then(|| amounts / counts)
}

/// A runway in words, from its inverse in days.
pub fn runway(pressure: f64) -> (u32, &'static str) {
    match 1.0 / pressure {
        days if days < 2.0 => ((days * 24.0) as u32, " hours"),
        days if days < 1_000.0 => (days as u32, " days"),
        days if days < 36_500.0 => ((days / 365.0) as u32, " years"),
        _ => (100, "+ years"),
    }
}
