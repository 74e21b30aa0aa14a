//! The admin port: what the host and operators call.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use axum::extract::{FromRequestParts, Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post, put};
use bytes::Bytes;
use http::header::ORIGIN;
use http::request::Parts;
use http::{StatusCode, Uri};
use itertools::Itertools;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tracing::info;
use usher_ipni::admin::{HandoffRequest, PublisherStats, Status, UnfreezeRequest, UsherStatus};
use usher_ipni::{Addr, PeerId};

use super::{Failure, Node, Param, Reply, Router};
use super::{bad_request, health, json, json_unless_empty, metrics};
use crate::ledger::{Chain, Ledger, Refusal, Txn};
use crate::node::Shared;
use crate::readers::Reading;
use crate::sync::Rejection;
use crate::{now, store};

type Done = Result<(), Failure>;

pub(crate) fn router() -> Router {
    Router::new()
        .route("/status", get(status))
        .route("/freeze", put(freeze))
        .route("/unfreeze", put(unfreeze))
        .route("/ingest/assigned", get(assigned))
        .route("/ingest/preferred", get(preferred))
        .route("/ingest/assign/{publisher}", post(assign))
        .route("/ingest/unassign/{publisher}", put(unassign))
        .route("/ingest/handoff/{publisher}", post(handoff))
        .route("/ingest/freeze/{publisher}", put(freeze_publisher))
        .route("/ingest/sync/{publisher}", post(sync))
        .route("/ingest/publishers", get(publishers))
        .route("/ingest/publishers/{publisher}", get(publisher))
        .route("/telemetry/providers", get(rates))
        .route("/telemetry/providers/{provider}", get(rate))
        .route("/metrics", get(metrics::scrape))
        .route("/metrics/", get(metrics::scrape))
        .route("/health", get(health))
        .route("/healthcheck", get(health))
        .layer(middleware::from_fn(refuse_web_pages))
}

/// Any page that an operator opens can send requests to loopback, and browsers mark those.
async fn refuse_web_pages(request: Request, next: Next) -> Reply {
    if request.headers().contains_key(ORIGIN) && !request.method().is_safe() {
        return Err(Failure(StatusCode::FORBIDDEN, "web pages may not call the admin API".into()));
    }
    let mut response = next.run(request).await;
    response.headers_mut().remove(http::header::ACCESS_CONTROL_ALLOW_ORIGIN);
    Ok(response)
}

/// The state of an indexer that is in a pool.
struct Pooled(Arc<Shared>);

impl FromRequestParts<Arc<Shared>> for Pooled {
    type Rejection = Failure;

    async fn from_request_parts(_: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Failure> {
        let why = "this indexer is not in a pool; start it with --use-assigner";
        let pooled = shared.options.use_assigner.then(|| Self(shared.clone()));
        pooled.ok_or_else(|| Failure(StatusCode::SERVICE_UNAVAILABLE, why.into()))
    }
}

async fn status(State(shared): Node) -> Reply {
    let Shared { store, disk, .. } = &*shared;
    let (node, usage) = (store.node()?, disk.usage(store).ok());
    let fault = disk.fault().map(|fault| format!("{}: {fault}", store.folder.path().display()));
    Ok(json(&Status {
        frozen: node.frozen.is_some(),
        id: shared.id,
        usage: usage.map_or(-1.0, |usage| usage.percent()),
        usher: Some(UsherStatus {
            capacity_bytes: usage.map_or(0, |usage| usage.capacity),
            used_bytes: usage.map_or(0, |usage| usage.used),
            freeze_at_percent: disk.freeze_at_percent,
            multihashes: node.live,
            full: disk.fullness(store, 0),
            error: fault,
            publishers_with_gaps: 0,
        }),
    }))
}

async fn freeze(State(shared): Node) -> Done {
    shared.writer.submit(|txn| txn.freeze("it was asked to".into())).await?;
    Ok(())
}

async fn unfreeze(State(shared): Node, body: Bytes) -> Done {
    let resume: Option<HashSet<PeerId>> = match (shared.options.use_assigner, body.is_empty()) {
        (false, _) => None,
        (true, false) => Some(parse::<UnfreezeRequest>(&body)?.resume.into_iter().collect()),
        (true, true) => {
            return Err(bad_request(
                "in a pool, publishers may have been handed off, so name those to index here \
                 again: {\"Resume\":[…]}; `usher unfreeze` does this",
            ));
        }
    };
    if let Some(why) = shared.disk.fullness(&shared.store, 0) {
        return Err(Failure(StatusCode::CONFLICT, format!("cannot unfreeze: {why}")));
    }
    let unfrozen = shared.writer.submit(move |txn| txn.unfreeze(resume.as_ref()));
    // Syncs must start even if the caller hangs up.
    let resumed = tokio::spawn(async move {
        let resumed = unfrozen.await?;
        info!(publishers = resumed.len(), "unfrozen");
        resumed.into_iter().for_each(|publisher| shared.restart_sync(publisher));
        _ = shared.store.folder.keep_reserve();
        Ok(())
    });
    resumed.await.map_err(|_| store::Error::Closed)?
}

async fn assigned(Pooled(shared): Pooled) -> Reply {
    list_chains(shared, |_, chain| Ok(chain.assignment())).await
}

/// Publishers that were once ingested here, which cost least to assign here again.
async fn preferred(Pooled(shared): Pooled) -> Reply {
    list_chains(shared, |shared, chain| {
        let is_idle = chain.assignment().is_none() && chain.head.is_some();
        Ok((is_idle && shared.options.allows(chain.publisher)).then_some(chain.publisher))
    })
    .await
}

async fn list_chains<T: serde::Serialize + 'static>(
    shared: Arc<Shared>,
    entry: fn(&Shared, &Chain) -> store::Result<Option<T>>,
) -> Reply {
    Reading::Admin
        .run(&shared, move |shared| {
            let entries = shared.store.chains().map(|chain| entry(shared, &chain?));
            let entries: Vec<T> = entries.flatten_ok().try_collect()?;
            Ok(json_unless_empty(&entries, entries.is_empty()))
        })
        .await?
}

async fn assign(Pooled(shared): Pooled, Param(publisher): Param<PeerId>) -> Done {
    check_allowed(&shared, publisher)?;
    Ok(shared.change_chain(publisher, Shared::wake, move |txn| txn.assign(publisher)).await??)
}

async fn unassign(Pooled(shared): Pooled, Param(publisher): Param<PeerId>) -> Done {
    let done =
        shared.change_chain(publisher, Shared::restart_sync, move |txn| txn.unassign(publisher));
    Ok(done.await??)
}

async fn freeze_publisher(Pooled(shared): Pooled, Param(publisher): Param<PeerId>) -> Done {
    let freeze = move |txn: &mut Txn<'_>| txn.freeze_publisher(publisher);
    Ok(shared.change_chain(publisher, Shared::restart_sync, freeze).await??)
}

async fn handoff(Pooled(shared): Pooled, Param(publisher): Param<PeerId>, body: Bytes) -> Done {
    let request: HandoffRequest = parse(&body)?;
    check_allowed(&shared, publisher)?;
    if let Some(refusal) = Refusal::of_handoff(&shared.store, publisher)? {
        return Err(refusal.into());
    }
    let mut dossier = None;
    if request.frozen_id != Some(shared.id) {
        let origin = origin(&request.frozen_url)?;
        dossier = Some(shared.sources.dossier(&origin, publisher).await.map_err(|error| {
            // Not 502, which a host takes for a proxy's word that this indexer is not answering.
            let why = format!("cannot read the source {origin}: {error:#}");
            Failure(StatusCode::INTERNAL_SERVER_ERROR, why)
        })?);
    }
    let take_over = move |txn: &mut Txn<'_>| txn.take_over(publisher, &request, dossier);
    Ok(shared.change_chain(publisher, Shared::restart_sync, take_over).await??)
}

/// As in Go, any path is dropped, and a bare host is taken to be plain HTTP.
fn origin(url: &str) -> Result<String, Failure> {
    let uri = url.parse::<Uri>().ok();
    let parts =
        uri.as_ref().and_then(|uri| Some((uri.scheme_str().unwrap_or("http"), uri.authority()?)));
    match parts {
        Some((scheme @ ("http" | "https"), authority)) => Ok(format!("{scheme}://{authority}")),
        _ => Err(bad_request("FrozenURL must be the http or https URL of a find server")),
    }
}

/// As in Go, either may be empty.
#[derive(Default, Deserialize)]
#[serde(default)]
struct SyncQuery {
    /// Zero or less is no limit.
    depth: String,
    resync: String,
}

async fn sync(
    State(shared): Node,
    Param(publisher): Param<PeerId>,
    Query(SyncQuery { depth, resync }): Query<SyncQuery>,
    body: Bytes,
) -> Result<StatusCode, Failure> {
    check_allowed(&shared, publisher)?;
    let addr = (!body.is_empty()).then(|| parse::<Addr>(&body)).transpose()?;
    let addr = addr.and_then(|addr| addr.split_peer().0);
    let pooled = shared.options.use_assigner;
    if !pooled && addr.is_none() && shared.store.chain(publisher)?.is_none() {
        return Err(bad_request("the publisher is unknown; send its multiaddr as a JSON string"));
    }
    let depth = (!depth.is_empty()).then(|| depth.parse::<i64>()).transpose();
    let depth = depth.map_err(|_| bad_request("depth must be a whole number"))?;
    let depth = depth.and_then(|depth| u32::try_from(depth).ok()).filter(|depth| *depth > 0);
    let resync = match &*resync.to_ascii_lowercase() {
        "true" | "t" | "1" => true,
        "false" | "f" | "0" | "" => false,
        _ => return Err(bad_request("resync must be true or false")),
    };
    let wanted = shared.change_chain(publisher, Shared::restart_sync, move |txn| {
        txn.want_sync(publisher, addr, depth, resync, pooled)
    });
    wanted.await?.map_err(Rejection::from)?;
    Ok(StatusCode::ACCEPTED)
}

async fn publishers(State(shared): Node) -> Reply {
    Reading::Admin
        .run(&shared, |shared| {
            let chains = shared.store.chains().filter_ok(|chain| !chain.is_stranger());
            let all: Vec<_> = chains.map(|chain| publisher_stats(shared, &chain?)).try_collect()?;
            Ok(json(&all))
        })
        .await?
}

async fn publisher(State(shared): Node, Param(publisher): Param<PeerId>) -> Reply {
    let unknown = || Failure(StatusCode::NOT_FOUND, "publisher not known to this indexer".into());
    Ok(json(&publisher_stats(&shared, &shared.store.chain(publisher)?.ok_or_else(unknown)?)?))
}

fn publisher_stats(shared: &Shared, chain: &Chain) -> store::Result<PublisherStats> {
    Ok(PublisherStats {
        publisher: chain.publisher,
        multihashes: shared.store.held(chain)?,
        rate: chain.rate(&shared.store.node()?, now()),
        lag: chain.queue.len,
        last_error: shared.activity.error(chain.publisher).map(|(error, _)| error),
        coverage: Default::default(),
    })
}

async fn rates(State(shared): Node) -> Response {
    let rates = BTreeMap::from_iter(shared.activity.read_rates(None));
    json_unless_empty(&rates, rates.is_empty())
}

async fn rate(State(shared): Node, Param(provider): Param<PeerId>) -> Response {
    let rate = shared.activity.read_rates(Some(provider)).pop().map(|(_, rate)| rate);
    json_unless_empty(&rate, rate.is_none())
}

fn check_allowed(shared: &Shared, publisher: PeerId) -> Done {
    if shared.options.allows(publisher) { Ok(()) } else { Err(Rejection::Blocked.into()) }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(body)
        .map_err(|error| bad_request(format!("cannot read the body: {error}")))
}
