//! Prometheus metrics. Each series is looked up once, so a request only adds to counters.

use std::{sync::Arc, time::Duration};

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use usher_net::CallError;

use crate::{Origin, backend::Failure};

type Labels = Vec<(&'static str, String)>;

const VERDICTS: [&str; 5] = ["hit", "miss", "partial", "streamed", "outage"];
const OUTCOMES: [&str; 8] =
    ["ok", "skipped", "timeout", "too_large", "unreachable", "status", "invalid", "busy"];

/// How a lookup was answered, in the order of [`VERDICTS`].
#[derive(Clone, Copy)]
pub(crate) enum Verdict {
    Hit,
    Miss,
    Partial,
    Streamed,
    Outage,
}

pub(crate) struct Metrics {
    pub(crate) registry: Arc<Registry>,
    lookups: [Counter; VERDICTS.len()],
    lookup_duration: Histogram,
    requests: Family<Labels, Counter>,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
    up: Family<Labels, Gauge>,
}

pub(crate) struct BackendMetrics {
    requests: [Counter; OUTCOMES.len()],
    pub(crate) duration: Histogram,
    pub(crate) up: Gauge,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let lookups = Family::<Labels, Counter>::default();
        let (requests, up, lookup_duration) = (Family::default(), Family::default(), seconds());
        let durations = Family::new_with_constructor(seconds as fn() -> Histogram);
        let mut registry = Registry::with_prefix("usher_gateway");
        registry.register("lookups", "Lookups, by how they were answered", lookups.clone());
        registry.register(
            "lookup_seconds",
            "Time until a lookup's answer starts",
            lookup_duration.clone(),
        );
        registry.register(
            "backend_requests",
            "Requests to a backend, by outcome",
            requests.clone(),
        );
        registry.register("backend_seconds", "Time that a backend takes", durations.clone());
        registry.register(
            "backend_up",
            "0 while a backend is left out for not answering",
            up.clone(),
        );
        let lookups =
            VERDICTS.map(|name| lookups.get_or_create_owned(&vec![("result", name.into())]));
        Self { registry: Arc::new(registry), lookups, lookup_duration, requests, durations, up }
    }

    pub(crate) fn count_lookup(&self, verdict: Verdict, took: Duration) {
        self.lookups[verdict as usize].inc();
        self.lookup_duration.observe(took.as_secs_f64());
    }

    pub(crate) fn of_backend(&self, origin: &Origin) -> BackendMetrics {
        let up = self.up.get_or_create_owned(&labels(origin, None));
        up.set(1);
        BackendMetrics {
            requests: OUTCOMES
                .map(|name| self.requests.get_or_create_owned(&labels(origin, Some(name)))),
            duration: self.durations.get_or_create_owned(&labels(origin, None)),
            up,
        }
    }

    pub(crate) fn forget_backend(&self, origin: &Origin) {
        for outcome in OUTCOMES {
            self.requests.remove(&labels(origin, Some(outcome)));
        }
        self.durations.remove(&labels(origin, None));
        self.up.remove(&labels(origin, None));
    }
}

impl BackendMetrics {
    pub(crate) fn count(&self, failure: Option<&Failure>) {
        let [ok, skipped, timeout, too_large, unreachable, status, invalid, busy] = &self.requests;
        let counter = match failure {
            None => ok,
            Some(Failure::Skipped) => skipped,
            Some(Failure::Call(CallError::Timeout(_))) => timeout,
            Some(Failure::Call(CallError::TooLarge(_))) => too_large,
            Some(Failure::Call(_)) => unreachable,
            Some(Failure::Status(_)) => status,
            Some(Failure::Invalid(_)) => invalid,
            Some(Failure::Busy) => busy,
        };
        counter.inc();
    }
}

fn labels(origin: &Origin, outcome: Option<&str>) -> Labels {
    let outcome = outcome.map(|name| ("outcome", name.to_owned()));
    [("backend", origin.to_string())].into_iter().chain(outcome).collect()
}

/// From a quarter of a millisecond to half a minute.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.000_25, 2.0, 18))
}
