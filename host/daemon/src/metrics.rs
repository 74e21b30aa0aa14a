//! Prometheus metrics: counters kept as things happen, and gauges read from the status at a scrape.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::runtime::Handle;
use usher_decision::Cause;
use usher_engine::Event;
use usher_sandbox::Interface;

use crate::api::{self, Severity, Status, word};
use crate::host::Host;

type Labels<const N: usize> = [(&'static str, &'static str); N];
type OwnedLabels = Vec<(&'static str, String)>;

pub(crate) struct Metrics {
    pub(crate) accepted: Counter,
    received: Family<Labels<2>, Counter>,
    forwarded: Family<OwnedLabels, Counter>,
    evicted: Counter,
    placements: Family<Labels<1>, Counter>,
    failed_attempts: Counter,
    decisions: Family<Labels<2>, Counter>,
    decision_seconds: Family<Labels<1>, Histogram>,
}

/// The results of sending announces to one target.
pub(crate) struct ForwardCounters {
    ok: Counter,
    error: Counter,
}

impl ForwardCounters {
    pub(crate) fn count(&self, ok: bool) {
        if ok { &self.ok } else { &self.error }.inc();
    }
}

impl Default for Metrics {
    fn default() -> Self {
        let from_8_microseconds = || Histogram::new(exponential_buckets(8e-6, 4.0, 10));
        Self {
            accepted: Counter::default(),
            received: Family::default(),
            forwarded: Family::default(),
            evicted: Counter::default(),
            placements: Family::default(),
            failed_attempts: Counter::default(),
            decisions: Family::default(),
            decision_seconds: Family::new_with_constructor(from_8_microseconds),
        }
    }
}

impl Metrics {
    pub(crate) fn count_announce(&self, encoding: &'static str, result: &'static str) {
        self.received.get_or_create(&[("encoding", encoding), ("result", result)]).inc();
    }

    pub(crate) fn forward_counters(&self, url: &str) -> ForwardCounters {
        let [ok, error] = ["ok", "error"].map(|result| {
            let labels = vec![("target", url.to_owned()), ("result", result.to_owned())];
            self.forwarded.get_or_create(&labels).clone()
        });
        ForwardCounters { ok, error }
    }

    pub(crate) fn count_decision(&self, kind: Interface, ok: bool, took: Duration) {
        let (kind, result) = (("kind", kind.name()), ("result", if ok { "ok" } else { "error" }));
        self.decisions.get_or_create(&[kind, result]).inc();
        self.decision_seconds.get_or_create(&[kind]).observe(took.as_secs_f64());
    }

    pub(crate) fn count_event(&self, event: &Event) {
        match event {
            Event::Placed { cause, .. } => {
                let cause = match cause {
                    Cause::New => "new",
                    Cause::Handoff => "handoff",
                    Cause::Move => "move",
                };
                self.placements.get_or_create(&[("cause", cause)]).inc();
            }
            Event::AttemptFailed { .. } => _ = self.failed_attempts.inc(),
            Event::Evicted { count, .. } => _ = self.evicted.inc_by(*count as u64),
            _ => {}
        }
    }

    fn register(&self, registry: &mut Registry) {
        // The Go assigner's names.
        let upstream = registry.sub_registry_with_prefix("assigner_announce");
        upstream.register("received", "Announces that arrived", self.received.clone());
        upstream.register("accepted", "Announces taken in, less repeats", self.accepted.clone());
        upstream.register("forwarded", "Tries at sending one on", self.forwarded.clone());
        let own = registry.sub_registry_with_prefix("usher");
        own.register("announces_evicted", "Dropped for dead targets", self.evicted.clone());
        own.register("placements", "Publishers that an indexer took on", self.placements.clone());
        own.register("failed_attempts", "Assignments that failed", self.failed_attempts.clone());
        own.register("decisions", "Calls of the policies in force", self.decisions.clone());
        own.register("decision_seconds", "How long they took", self.decision_seconds.clone());
    }
}

pub(crate) fn router() -> Router<Arc<Host>> {
    Router::new().route("/metrics", get(scrape)).route("/metrics/", get(scrape))
}

async fn scrape(State(host): State<Arc<Host>>) -> Response {
    let respond = |host: &Arc<Host>| {
        let mut registry = Registry::default();
        host.metrics.register(&mut registry);
        let own = registry.sub_registry_with_prefix("usher");
        let lost: u64 = host.journals().map(|journal| journal.lost()).sum();
        own.register(
            "log_records_lost",
            "Decisions and events not written",
            ConstCounter::new(lost),
        );
        let config_error = i64::from(host.config.read().error.is_some());
        own.register("config_error", "1 if the file is refused", ConstGauge::new(config_error));
        let status = host.status();
        register_host(own, &status);
        register_indexers(own, &status.indexers);
        register_policies(own, &status.policies);
        usher_net::metrics::response(&registry, &[Handle::current(), host.traffic.clone()])
    };
    host.blocking(respond).await
}

fn register_host(registry: &mut Registry, status: &Status) {
    let totals = &status.totals;
    for (name, help, value) in [
        ("start_time_seconds", "When the host started", status.started_ms / 1000),
        ("replication", "Active holders that a publisher should have", status.replication),
        ("publishers", "Publishers known", totals.publishers),
        ("publishers_waiting", "Publishers that cannot be placed yet", totals.waiting),
        ("publishers_with_gaps", "Publishers whose content is partly missing", totals.with_gaps),
        ("assignments_in_progress", "Not yet settled", totals.queued + totals.in_progress),
        ("announces_owed", "Deliveries still to make", totals.announces_owed),
        ("queue_bytes", "Memory that those take", totals.queue_bytes),
    ] {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    let concerns = [Severity::Critical, Severity::Warning, Severity::Note].map(|severity| {
        let count = status.attention.iter().filter(|it| it.severity == severity).count();
        (vec![("severity", word(&severity))], count as f64)
    });
    gauges(registry, "concerns", "What `usher status` lists as needing attention", concerns);
    let owed = (status.forward_targets.iter())
        .map(|target| (vec![("target", target.url.clone())], target.announces_owed as f64));
    gauges(registry, "target_announces_owed", "Deliveries still to make to a forward URL", owed);
}

fn register_indexers(registry: &mut Registry, indexers: &[api::Indexer]) {
    let registry = registry.sub_registry_with_prefix("indexer");
    let states = (indexers.iter())
        .map(|it| (vec![("indexer", it.name.clone()), ("state", word(&it.state))], 1.0));
    gauges(registry, "state", "1 for the state that it is in", states);
    let mut gauge = |name, help, figure: fn(&api::Indexer) -> Option<f64>| {
        let known = |it: &api::Indexer| Some((vec![("indexer", it.name.clone())], figure(it)?));
        gauges(registry, name, help, indexers.iter().filter_map(known));
    };
    gauge("publishers", "Publishers that it ingests", |it| Some(it.active_publishers as f64));
    gauge("usage_percent", "How full its disk is", |it| it.usage_percent);
    gauge("full_in_seconds", "At its present growth", |it| Some(it.full_in_ms? as f64 / 1e3));
    gauge("ingest_rate", "Multihashes a second", |it| it.ingest_rate);
    gauge("announces_owed", "Deliveries still to make to it", |it| Some(it.announces_owed as f64));
    gauge("reading_age_seconds", "Since it answered", |it| Some(it.reading_age_ms? as f64 / 1e3));
}

fn register_policies(registry: &mut Registry, policies: &[api::PolicyStatus]) {
    let registry = registry.sub_registry_with_prefix("policy");
    let kind = |policy: &api::PolicyStatus| ("kind", policy.kind.to_string());
    let versions = policies.iter().filter_map(|policy| {
        let api::PolicyVersion { source, digest, .. } = policy.in_force.clone()?;
        Some((vec![kind(policy), ("source", source), ("digest", format!("{digest:.12}"))], 1.0))
    });
    gauges(registry, "in_force", "1 for the version that decides", versions);
    let errors = policies.iter().map(|it| (vec![kind(it)], f64::from(it.load_error.is_some())));
    gauges(registry, "load_error", "1 if the configured policy cannot be loaded", errors);
    let shadows = policies.iter().filter_map(|it| Some((kind(it), it.shadow.as_ref()?)));
    let counts = shadows.flat_map(|(kind, shadow)| {
        [("agreed", shadow.agreed), ("differed", shadow.differed), ("failed", shadow.failed)]
            .map(|(result, count)| (vec![kind.clone(), ("result", result.into())], count as f64))
    });
    gauges(registry, "shadow_decisions", "How the shadow compares, since it started", counts);
}

fn gauges(
    registry: &mut Registry,
    name: &str,
    help: &str,
    values: impl IntoIterator<Item = (OwnedLabels, f64)>,
) {
    let family = Family::<OwnedLabels, Gauge<f64, AtomicU64>>::default();
    for (labels, value) in values {
        family.get_or_create(&labels).set(value);
    }
    registry.register(name, help, family);
}
