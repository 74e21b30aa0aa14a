//! The find port: lookups and what is known of providers.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::routing::{MethodRouter, get, post};
use http::{Method, StatusCode, Uri};
use usher_ipni::PeerId;
use usher_ipni::find::{ProviderInfo, Stats};
use usher_ipni::lookup::{Lookup, ROUTES, other_method_response};
use usher_ledger::{Chain, HandoffState, Query};

use super::{Api, Failure, Node, Param, Reply, Router, ad_status, health, json, respond};
use crate::readers::Reading;

pub(crate) fn router() -> Router {
    let router = Router::new()
        .route("/providers", readable(providers))
        .route("/providers/{provider}", readable(provider))
        .route("/handoff/{publisher}", readable(handoff_state))
        .route("/sync/status/ad/{cid}", readable(ad_status::one))
        .route("/sync/status/ad", post(ad_status::batch))
        .route("/stats", readable(stats))
        .route("/health", readable(health));
    ROUTES.into_iter().fold(router, |router, route| router.route(route, readable(look_up)))
}

/// A route that web pages may call.
fn readable<T: 'static>(handler: impl Handler<T, Arc<Api>>) -> MethodRouter<Arc<Api>> {
    get(handler)
        .fallback(async |method: Method, uri: Uri| respond(other_method_response(&method, &uri)))
}

async fn look_up(State(api): Node, request: Request) -> Reply {
    let lookup = match Lookup::from_request(request.uri(), request.headers()) {
        Ok(lookup) => lookup,
        Err(refusal) => return Ok(respond(refusal.response())),
    };
    let answer = api.lookups.find::<Failure>(&api.readers, lookup).await?;
    if answer.is_empty() { &api.misses } else { &api.hits }.inc();
    Ok(respond(answer.finish()))
}

async fn providers(State(api): Node) -> Reply {
    api.read(Reading::Scan, |api| {
        let is_listed = |chain: &Chain| !api.options.use_assigner || chain.is_assigned();
        let mut infos = api.store().providers(is_listed)?;
        infos.iter_mut().for_each(|info| add_error(api, info));
        Ok(json(&infos))
    })
    .await?
}

async fn provider(State(api): Node, Param(id): Param<PeerId>) -> Reply {
    api.read(Reading::Scan, move |api| {
        let info = api.store().provider(id)?.filter(|_| !api.options.block.contains(&id));
        let mut info = info.ok_or(Failure(StatusCode::NOT_FOUND, "provider not found".into()))?;
        add_error(api, &mut info);
        Ok(json(&info))
    })
    .await?
}

fn add_error(api: &Api, info: &mut ProviderInfo) {
    let error =
        info.publisher.as_ref().and_then(|publisher| api.scheduler.activity.error(publisher.id));
    if error.is_some() {
        (info.last_error, info.last_error_time) = error.unzip();
    }
}

async fn handoff_state(State(api): Node, Param(publisher): Param<PeerId>) -> Reply {
    api.read(Reading::Scan, move |api| Ok(json(&HandoffState::of(api.store(), publisher)?))).await?
}

async fn stats(State(api): Node) -> Reply {
    let live = api.store().node()?.live;
    Ok(json(&Stats { entries_estimate: live, entries_count: live }))
}
