//! The find port: lookups and what is known of providers.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::routing::{MethodRouter, get};
use http::{Method, StatusCode, Uri};
use usher_ipni::PeerId;
use usher_ipni::find::{ProviderInfo, Stats};
use usher_ipni::lookup::{Lookup, ROUTES, other_method_response};

use super::{Failure, Node, Param, Reply, Router, ad_status, health, json, respond};
use crate::ledger::{Chain, Dossier, Ledger, provider_info, provider_infos};
use crate::lookup;
use crate::node::Shared;
use crate::readers::Reading;

pub(crate) fn router() -> Router {
    let router = Router::new()
        .route("/providers", readable(providers))
        .route("/providers/{provider}", readable(provider))
        .route("/handoff/{publisher}", readable(dossier))
        .route("/sync/status/ad/{cid}", readable(ad_status))
        .route("/stats", readable(stats))
        .route("/health", readable(health));
    ROUTES.into_iter().fold(router, |router, route| router.route(route, readable(look_up)))
}

/// A route that web pages may call.
fn readable<T: 'static>(handler: impl Handler<T, Arc<Shared>>) -> MethodRouter<Arc<Shared>> {
    get(handler)
        .fallback(async |method: Method, uri: Uri| respond(other_method_response(&method, &uri)))
}

async fn look_up(State(shared): Node, request: Request) -> Reply {
    let lookup = match Lookup::from_request(request.uri(), request.headers()) {
        Ok(lookup) => lookup,
        Err(refusal) => return Ok(respond(refusal.response())),
    };
    let answer = lookup::find::<Failure>(&shared, lookup).await?;
    if answer.is_empty() { &shared.requests.misses } else { &shared.requests.hits }.inc();
    Ok(respond(answer.finish()))
}

async fn providers(State(shared): Node) -> Reply {
    Reading::Scan
        .run(&shared, |shared| {
            let is_listed =
                |chain: &Chain| !shared.options.use_assigner || chain.assignment().is_some();
            let mut infos = provider_infos(&shared.store, is_listed)?;
            infos.iter_mut().for_each(|info| add_error(shared, info));
            Ok(json(&infos))
        })
        .await?
}

async fn provider(State(shared): Node, Param(id): Param<PeerId>) -> Reply {
    Reading::Scan
        .run(&shared, move |shared| {
            let info =
                provider_info(&shared.store, id)?.filter(|_| !shared.options.block.contains(&id));
            let mut info =
                info.ok_or(Failure(StatusCode::NOT_FOUND, "provider not found".into()))?;
            add_error(shared, &mut info);
            Ok(json(&info))
        })
        .await?
}

fn add_error(shared: &Shared, info: &mut ProviderInfo) {
    let error = info.publisher.as_ref().and_then(|publisher| shared.activity.error(publisher.id));
    (info.last_error, info.last_error_time) = error.unzip();
}

async fn dossier(State(shared): Node, Param(publisher): Param<PeerId>) -> Reply {
    Reading::Scan
        .run(&shared, move |shared| Ok(json(&Dossier::of(&shared.store, publisher)?)))
        .await?
}

async fn stats(State(shared): Node) -> Reply {
    let live = shared.store.node()?.live;
    Ok(json(&Stats { entries_estimate: live, entries_count: live }))
}
