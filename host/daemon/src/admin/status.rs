//! The host and its indexers, as they are now and have been lately.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use itertools::Itertools;
use usher_engine::{self as engine, Engine, IndexerView, Phase, Software};
use usher_sandbox::Interface;

use super::{Answer, HostState};
use crate::api::{
    Concern, Event, EventQuery, ForwardTarget, Indexer, IndexerState, PolicyStatus, Severity,
    Status, Totals, Trend, TrendQuery,
};
use crate::host::Host;

/// The whole host at a glance
#[utoipa::path(get, path = "/status", responses((status = OK, body = Status)))]
pub(super) async fn status(State(host): HostState) -> Json<Status> {
    Json(host.blocking(Host::status).await)
}

/// One indexer
#[utoipa::path(
    get,
    path = "/indexers/{name}",
    params(("name" = String, Path, description = "Its name, ID or admin URL")),
    responses((status = OK, body = Indexer))
)]
pub(super) async fn indexer(State(host): HostState, Path(name): Path<String>) -> Answer<Indexer> {
    Ok(Json(host.view(|engine| engine.indexer(&name).map(describe))?))
}

/// How each indexer's disk and load have changed
#[utoipa::path(get, path = "/trends", params(TrendQuery), responses((status = OK, body = [Trend])))]
pub(super) async fn trends(State(host): HostState, query: Query<TrendQuery>) -> Json<Vec<Trend>> {
    Json(host.trends.get(&query))
}

/// The latest 1,000 events about publishers and 1,000 about the rest, newest first
#[utoipa::path(get, path = "/events", params(EventQuery), responses((status = OK, body = [Event])))]
pub(super) async fn events(State(host): HostState, query: Query<EventQuery>) -> Json<Vec<Event>> {
    Json(host.history.recent(&query))
}

impl Host {
    pub(crate) fn status(self: &Arc<Self>) -> Status {
        let policies = Interface::ALL.map(|kind| self.policies.status(kind)).to_vec();
        let own_concerns = self.concerns(&policies);
        self.drive(|engine, now| {
            let concerns = engine.concerns(now).into_iter().map(Concern::from).chain(own_concerns);
            Status {
                version: env!("CARGO_PKG_VERSION").into(),
                now_ms: now.0,
                started_ms: self.started_ms,
                replication: engine.settings().replication as u64,
                attention: concerns.sorted_by_key(|concern| concern.severity).collect(),
                totals: totals(engine, self.metrics.accepted.get()),
                indexers: engine.indexers().map(describe).collect(),
                forward_targets: engine.forward_targets().map(ForwardTarget::from).collect(),
                policies,
            }
        })
    }

    /// What the engine cannot know of: files, and the policies in them.
    fn concerns(&self, policies: &[PolicyStatus]) -> Vec<Concern> {
        let mut concerns = Vec::new();
        let mut add = |severity, problem, remedy: &str| {
            concerns.push(Concern { severity, problem, remedy: remedy.into() });
        };
        let config = self.config.read();
        if let Some(error) = &config.error {
            let remedy = "Correct the file. Until then the last good config stays in force.";
            add(Severity::Warning, format!("the config was not reloaded: {error}"), remedy);
        }
        for part in config.awaiting_restart() {
            let problem = format!("{part} has changed in the config, which takes a restart");
            add(Severity::Warning, problem, "Restart the host.");
        }
        for warning in &config.in_force.warnings {
            add(Severity::Note, warning.to_string(), "Correct the file.");
        }
        let assignment = &config.in_force.assignment;
        if assignment.indexer_pool.is_empty()
            && assignment.forward_announce_urls.is_empty()
            && !assignment.resend_pubsub
        {
            let remedy = "Add indexers to Assignment.IndexerPool, or ForwardAnnounceURLs.";
            add(Severity::Warning, "announces go nowhere".into(), remedy);
        }
        drop(config);

        for PolicyStatus { kind, in_force, load_error, .. } in policies {
            let Some(error) = load_error else { continue };
            let (severity, remedy) = match in_force {
                Some(_) => (
                    Severity::Warning,
                    "Replace the file or its settings. Until then the last good version decides.",
                ),
                None => (
                    Severity::Critical,
                    "Replace the file or its settings, or run `usher policy use FILE`.",
                ),
            };
            add(severity, format!("the {kind} policy cannot be loaded: {error}"), remedy);
        }
        let unsaved = [self.marks_error.lock().clone(), self.policies.save_error()];
        let unlogged = self.journals().find_map(|journal| journal.error());
        let unlogged = unlogged.map(|error| format!("decisions or events are being lost: {error}"));
        for error in unsaved.into_iter().chain([unlogged]).flatten() {
            add(Severity::Warning, error, "Make the state folder writable.");
        }
        concerns
    }
}

fn totals(engine: &Engine, announces_accepted: u64) -> Totals {
    let totals = engine.totals();
    Totals {
        publishers: totals.publishers as u64,
        waiting: totals.waiting as u64,
        with_gaps: engine.publishers_with_gaps() as u64,
        queued: totals.queued as u64,
        in_progress: totals.in_progress as u64,
        announces_accepted,
        announces_owed: totals.announces_owed as u64,
        queue_bytes: totals.queue_bytes as u64,
    }
}

fn describe(view: IndexerView) -> Indexer {
    let IndexerView { facts, settings, .. } = &view;
    Indexer {
        name: settings.name.clone(),
        id: Some(facts.profile.id.clone()).filter(|id| !id.is_empty()),
        state: view.phase.into(),
        software: view.software.map(|software| match software {
            Software::Usher => "usher".into(),
            Software::Go => "go".into(),
        }),
        labels: settings.labels.clone(),
        admin_url: settings.admin_url.to_string(),
        ingest_url: settings.ingest_url.to_string(),
        find_url: settings.find_url.as_deref().map(str::to_owned),
        active_publishers: facts.assignments.into(),
        listed_publishers: view.listed as u64,
        in_progress: view.in_progress as u64,
        announces_owed: view.announces_owed as u64,
        usage_percent: facts.usage_percent,
        freeze_at_percent: facts.freeze_at_percent,
        used_bytes: facts.used_bytes,
        capacity_bytes: facts.capacity_bytes,
        growth_percent_per_day: facts.growth_percent_per_day,
        full_in_ms: view.time_until_full.and_then(|left| left.as_millis().try_into().ok()),
        ingest_rate: facts.ingest_rate,
        multihashes: facts.multihashes,
        reading_age_ms: facts.reading_age_ms,
        freeze_hold: view.freeze_hold.map(ToString::to_string),
        reason: view.reason,
    }
}

impl From<Phase> for IndexerState {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Unread => Self::Unread,
            Phase::Open => Self::Open,
            Phase::Cordoned => Self::Cordoned,
            Phase::Draining => Self::Draining,
            Phase::Freezing => Self::Freezing,
            Phase::Frozen => Self::Frozen,
            Phase::Offline => Self::Offline,
            Phase::Forgotten => Self::Forgotten,
            Phase::Duplicate => Self::Duplicate,
        }
    }
}

impl From<engine::Concern> for Concern {
    fn from(engine::Concern { severity, problem, remedy }: engine::Concern) -> Self {
        let severity = match severity {
            engine::Severity::Critical => Severity::Critical,
            engine::Severity::Warning => Severity::Warning,
            engine::Severity::Note => Severity::Note,
        };
        Self { severity, problem, remedy }
    }
}

impl From<engine::TargetView<'_>> for ForwardTarget {
    fn from(target: engine::TargetView) -> Self {
        Self {
            url: target.url.to_owned(),
            announces_owed: target.announces_owed as u64,
            failing_since_ms: target.failing.map(|(since, _)| since.0),
            error: target.failing.map(|(_, error)| error.to_owned()),
        }
    }
}
