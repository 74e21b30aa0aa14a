//! Trying out and changing policies.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use axum::Json;
use axum::extract::{self, State};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::StatusCode;
use usher_decision::{FreezeRequest, PlacementRequest, RebalanceRequest};
use usher_net::CancellationToken;
use usher_sandbox::{Interface, is_builtin};

use super::{Answer, HostState, Refusal};
use crate::api::{
    Comparison, KindRequest, PolicyModule, PolicyStatus, PolicyUpload, ReplayRequest,
};
use crate::host::Host;
use crate::policies::{self, Candidate, Module};

type Statuses = Answer<Vec<PolicyStatus>>;

/// The policies in force, with any load errors and shadows
#[utoipa::path(
    get,
    path = "/policies",
    operation_id = "policies",
    responses((status = OK, body = [PolicyStatus]))
)]
pub(super) async fn list(State(host): HostState) -> Statuses {
    statuses(&host, Interface::ALL)
}

/// The module that makes one kind of decision, or null if none does
#[utoipa::path(
    get,
    path = "/policies/{kind}/module",
    params(("kind" = String, Path, description = "`placement`, `freeze` or `rebalance`")),
    responses((status = OK, body = Option<PolicyModule>))
)]
pub(super) async fn module(
    State(host): HostState,
    extract::Path(kind): extract::Path<Interface>,
) -> Answer<Option<PolicyModule>> {
    let read = move |host: &Arc<Host>| {
        let in_force = host.policies.module(kind).map_err(Refusal::conflict)?;
        Ok(Json(in_force.map(|(version, module)| PolicyModule {
            version: version.view(),
            module: BASE64_STANDARD.encode(module.bytes),
        })))
    };
    host.blocking(read).await
}

/// Put a policy in force, until the one in the config changes
#[utoipa::path(
    post,
    path = "/policies/use",
    request_body = PolicyUpload,
    responses((status = OK, description = "The kinds that it decides", body = [PolicyStatus]))
)]
pub(super) async fn enforce(State(host): HostState, upload: Json<PolicyUpload>) -> Statuses {
    let enforce = move |host: &Arc<Host>| {
        let candidate = prepare(host, &upload)?;
        let enforced = host.policies.enforce(&candidate, host);
        enforced.with_context(|| upload.source.clone()).map_err(Refusal::conflict)?;
        statuses(host, candidate.kinds.iter().map(|(kind, _)| *kind))
    };
    host.blocking(enforce).await
}

/// Undo the last change of policy
#[utoipa::path(
    post,
    path = "/policies/rollback",
    request_body = KindRequest,
    responses((status = OK, description = "The kinds that changed", body = [PolicyStatus]))
)]
pub(super) async fn roll_back(State(host): HostState, request: Json<KindRequest>) -> Statuses {
    let kinds = host.blocking(move |host| host.policies.roll_back(request.kind, host)).await;
    statuses(&host, kinds.map_err(Refusal::conflict)?)
}

/// Run a policy beside the live one, without acting on it
#[utoipa::path(
    post,
    path = "/policies/shadow",
    request_body = PolicyUpload,
    responses((status = OK, description = "The kinds that it shadows", body = [PolicyStatus]))
)]
pub(super) async fn start_shadow(State(host): HostState, upload: Json<PolicyUpload>) -> Statuses {
    let start = move |host: &Arc<Host>| {
        let candidate = prepare(host, &upload)?;
        host.policies.start_shadow(&candidate);
        statuses(host, candidate.kinds.iter().map(|(kind, _)| *kind))
    };
    host.blocking(start).await
}

/// End the shadows
#[utoipa::path(
    post,
    path = "/policies/shadow/stop",
    request_body = KindRequest,
    responses((status = OK, body = [PolicyStatus]))
)]
pub(super) async fn stop_shadow(State(host): HostState, request: Json<KindRequest>) -> Statuses {
    let stop = move |host: &Arc<Host>| {
        let kinds = request.kind.map_or(Interface::ALL.to_vec(), |kind| vec![kind]);
        kinds.iter().for_each(|&kind| host.policies.stop_shadow(kind));
        statuses(host, kinds)
    };
    host.blocking(stop).await
}

/// Run the decision log through a policy
#[utoipa::path(
    post,
    path = "/policies/replay",
    request_body = ReplayRequest,
    responses((status = OK, description = "One for each kind of decision", body = [Comparison]))
)]
pub(super) async fn replay(
    State(host): HostState,
    request: Json<ReplayRequest>,
) -> Answer<Vec<Comparison>> {
    // A long replay ends when its caller hangs up.
    let abandoned = CancellationToken::new();
    let _on_hangup = abandoned.clone().drop_guard();
    let replay = move |host: &Arc<Host>| {
        let go_on = |done| !abandoned.is_cancelled() && request.last.is_none_or(|last| done < last);
        let log = &host.decisions;
        let compare = |(kind, loaded)| match kind {
            Interface::Placement => policies::replay::<PlacementRequest>(log, loaded, go_on),
            Interface::Freeze => policies::replay::<FreezeRequest>(log, loaded, go_on),
            Interface::Rebalance => policies::replay::<RebalanceRequest>(log, loaded, go_on),
        };
        let kinds = prepare(host, &request.policy)?.kinds;
        Ok(Json(kinds.into_iter().map(compare).collect::<Result<_, _>>()?))
    };
    host.blocking(replay).await
}

fn prepare(host: &Host, upload: &PolicyUpload) -> Result<Candidate, Refusal> {
    let PolicyUpload { source, module, settings, kind } = upload;
    let prepare = || {
        let module = match (module, is_builtin(source)) {
            (None, true) => Module::read(source, Path::new(""))?,
            (Some(text), false) => {
                let bytes = BASE64_STANDARD.decode(text).context("the module is not base64")?;
                Module::new(source, bytes.into())
            }
            _ => anyhow::bail!("give either a module, or a source of the form builtin:NAME"),
        };
        host.policies.prepare(module, settings.clone(), *kind)
    };
    let prepared = prepare().with_context(|| source.clone());
    prepared.map_err(|error| Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, error))
}

fn statuses(host: &Host, kinds: impl IntoIterator<Item = Interface>) -> Statuses {
    Ok(Json(kinds.into_iter().map(|kind| host.policies.status(kind)).collect()))
}
