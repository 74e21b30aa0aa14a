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
use usher_ipni::find::check_ad_cid;
use usher_ipni::lookup::text_response;
use usher_ipni::{Addr, Cid, PeerId};
use usher_ledger::{Chain, Marked, Query as _, Refusal, SyncOrder, Txn};

use super::{Api, Failure, Node, Param, Reply, Router};
use super::{bad_request, health, json, json_unless_empty, metrics, respond};
use crate::database::Database;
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
        .route("/markadprocessed/{provider}", put(mark_processed))
        .route("/ingest/gaps", get(gaps))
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
struct Pooled(Arc<Api>);

impl FromRequestParts<Arc<Api>> for Pooled {
    type Rejection = Failure;

    async fn from_request_parts(_: &mut Parts, api: &Arc<Api>) -> Result<Self, Failure> {
        let why = "this indexer is not in a pool; start it with --use-assigner";
        let pooled = api.options.use_assigner.then(|| Self(api.clone()));
        pooled.ok_or_else(|| Failure(StatusCode::SERVICE_UNAVAILABLE, why.into()))
    }
}

async fn status(State(api): Node) -> Reply {
    let Database { store, disk, .. } = &*api.database;
    let (node, usage) = (store.node()?, disk.usage(store).ok());
    let fault = disk.fault().map(|fault| format!("{}: {fault}", store.folder.path().display()));
    Ok(json(&Status {
        frozen: node.frozen.is_some(),
        id: api.id,
        usage: usage.map_or(-1.0, |usage| usage.percent()),
        usher: Some(UsherStatus {
            capacity_bytes: usage.map_or(0, |usage| usage.capacity),
            used_bytes: usage.map_or(0, |usage| usage.used),
            freeze_at_percent: disk.freeze_at_percent,
            multihashes: node.live,
            full: disk.fullness(store, 0),
            error: fault,
            publishers_with_gaps: api.read(Reading::Admin, |api| api.store().count_gaps()).await??
                as u64,
        }),
    }))
}

async fn freeze(State(api): Node) -> Done {
    api.database.writer.submit(|txn| txn.freeze("it was asked to".into())).await?;
    Ok(())
}

async fn unfreeze(State(api): Node, body: Bytes) -> Done {
    let resume: Option<HashSet<PeerId>> = match (api.options.use_assigner, body.is_empty()) {
        (false, _) => None,
        (true, false) => Some(parse::<UnfreezeRequest>(&body)?.resume.into_iter().collect()),
        (true, true) => {
            return Err(bad_request(
                "in a pool, publishers may have been handed off, so name those to index here \
                 again: {\"Resume\":[…]}; `usher unfreeze` does this",
            ));
        }
    };
    if let Some(why) = api.database.disk.fullness(api.store(), 0) {
        return Err(Failure(StatusCode::CONFLICT, format!("cannot unfreeze: {why}")));
    }
    let unfrozen = api.database.writer.submit(move |txn| txn.unfreeze(resume.as_ref()));
    // Syncs must start even if the caller hangs up.
    let resumed = tokio::spawn(async move {
        let resumed = unfrozen.await?;
        info!(publishers = resumed.len(), "unfrozen");
        resumed.into_iter().for_each(|publisher| api.scheduler.wake(publisher));
        _ = api.store().folder.keep_reserve();
        Ok(())
    });
    resumed.await.map_err(|_| store::Error::Closed)?
}

async fn assigned(Pooled(api): Pooled) -> Reply {
    list_chains(api, |_, chain| Ok(chain.assignment())).await
}

/// Publishers that were once ingested here, which cost least to assign here again.
async fn preferred(Pooled(api): Pooled) -> Reply {
    list_chains(api, |api, chain| {
        let is_idle = !chain.is_assigned() && chain.has_place();
        Ok((is_idle && api.options.allows(chain.publisher())).then_some(chain.publisher()))
    })
    .await
}

async fn list_chains<T: serde::Serialize + 'static>(
    api: Arc<Api>,
    entry: fn(&Api, &Chain) -> store::Result<Option<T>>,
) -> Reply {
    api.read(Reading::Admin, move |api| {
        let entries = api.store().chains().map(|chain| entry(api, &chain?));
        let entries: Vec<T> = entries.flatten_ok().try_collect()?;
        Ok(json_unless_empty(&entries, entries.is_empty()))
    })
    .await?
}

async fn assign(Pooled(api): Pooled, Param(publisher): Param<PeerId>) -> Done {
    check_allowed(&api, publisher)?;
    Ok(api.scheduler.change(publisher, move |txn| txn.assign(publisher)).await??)
}

async fn unassign(Pooled(api): Pooled, Param(publisher): Param<PeerId>) -> Done {
    let done = api.scheduler.change(publisher, move |txn| txn.unassign(publisher));
    Ok(done.await??)
}

async fn freeze_publisher(Pooled(api): Pooled, Param(publisher): Param<PeerId>) -> Done {
    let freeze = move |txn: &mut Txn<'_>| txn.freeze_publisher(publisher);
    Ok(api.scheduler.change(publisher, freeze).await??)
}

async fn handoff(Pooled(api): Pooled, Param(publisher): Param<PeerId>, body: Bytes) -> Done {
    let request: HandoffRequest = parse(&body)?;
    check_allowed(&api, publisher)?;
    if let Some(refusal) = Refusal::of_handoff(api.store(), publisher)? {
        return Err(refusal.into());
    }
    let mut state = None;
    if request.frozen_id != Some(api.id) {
        let origin = origin(&request.frozen_url)?;
        state = Some(api.sources.state(&origin, publisher).await.map_err(|error| {
            // Not 502, which a host takes for a proxy's word that this indexer is not answering.
            let why = format!("cannot read the source {origin}: {error:#}");
            Failure(StatusCode::INTERNAL_SERVER_ERROR, why)
        })?);
    }
    let take_over = move |txn: &mut Txn<'_>| txn.take_over(publisher, &request, state);
    Ok(api.scheduler.change(publisher, take_over).await??)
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
    State(api): Node,
    Param(publisher): Param<PeerId>,
    Query(SyncQuery { depth, resync }): Query<SyncQuery>,
    body: Bytes,
) -> Result<StatusCode, Failure> {
    check_allowed(&api, publisher)?;
    let addr = (!body.is_empty()).then(|| parse::<Addr>(&body)).transpose();
    let addr = addr.map_err(|_| {
        bad_request("the body must be a multiaddr as a JSON string, in double quotes")
    })?;
    let addr = addr.and_then(|addr| addr.split_peer().0);
    let pooled = api.options.use_assigner;
    if !pooled && addr.is_none() && api.store().chain(publisher)?.is_none() {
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
    let wanted = api.scheduler.change(publisher, move |txn| {
        txn.order_sync(publisher, SyncOrder { addr, depth, resync }, pooled)
    });
    wanted.await?.map_err(Rejection::from)?;
    Ok(StatusCode::ACCEPTED)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MarkQuery {
    cid: String,
}

/// Go takes a provider. A publisher does too, as its first sync may be stuck before any provider.
async fn mark_processed(
    State(api): Node,
    Param(id): Param<PeerId>,
    Query(MarkQuery { cid }): Query<MarkQuery>,
) -> Reply {
    let chain = api.store().chain(id)?.filter(|chain| !chain.is_stranger());
    let publisher = match chain {
        Some(chain) => Some(chain.publisher()),
        None => api.store().provider(id)?.and_then(|info| Some(info.publisher?.id)),
    };
    let unknown = || Failure(StatusCode::NOT_FOUND, "provider not known to this indexer".into());
    let publisher = publisher.ok_or_else(unknown)?;
    let ad: Cid = cid.parse().map_err(|_| bad_request(format!("cid={cid:?} is not a CID")))?;
    let ad = check_ad_cid(ad).map_err(bad_request)?;
    let marked = api.scheduler.change(publisher, move |txn| txn.mark_processed(publisher, ad));
    let effect = match marked.await?? {
        Marked::Everything => "gave up every gap of the chain",
        Marked::Entries => "gave up its missing entries",
        Marked::Stretch => "gave up the part of the chain that lies behind it",
        Marked::Queued => "gave up it, and all that was queued before it",
        Marked::Unknown => "it is not known on this chain; a sync that comes to it will stop there",
        Marked::Nothing => "it is applied already; nothing has changed",
    };
    info!(%publisher, %ad, "marked as processed: {effect}");
    Ok(respond(text_response(StatusCode::OK, effect)))
}

async fn gaps(State(api): Node) -> Reply {
    Ok(json(&api.read(Reading::Admin, |api| api.store().gaps()).await??))
}

async fn publishers(State(api): Node) -> Reply {
    api.read(Reading::Admin, |api| {
        let chains = api.store().chains().filter_ok(|chain| !chain.is_stranger());
        let all: Vec<_> = chains.map(|chain| publisher_stats(api, &chain?)).try_collect()?;
        Ok(json(&all))
    })
    .await?
}

async fn publisher(State(api): Node, Param(publisher): Param<PeerId>) -> Reply {
    let unknown = || Failure(StatusCode::NOT_FOUND, "publisher not known to this indexer".into());
    Ok(json(&publisher_stats(&api, &api.store().chain(publisher)?.ok_or_else(unknown)?)?))
}

fn publisher_stats(api: &Api, chain: &Chain) -> store::Result<PublisherStats> {
    let error = api.scheduler.activity.error(chain.publisher()).map(|(error, _)| error);
    Ok(PublisherStats {
        publisher: chain.publisher(),
        multihashes: api.store().held(chain)?,
        rate: chain.rate(&api.store().node()?, now().as_secs()),
        lag: chain.lag(),
        last_error: error.or_else(|| chain.gap_reason().map(String::from)),
        coverage: chain.coverage(),
    })
}

async fn rates(State(api): Node) -> Response {
    let rates = BTreeMap::from_iter(api.scheduler.activity.read_rates(None));
    json_unless_empty(&rates, rates.is_empty())
}

async fn rate(State(api): Node, Param(provider): Param<PeerId>) -> Response {
    let rate = api.scheduler.activity.read_rates(Some(provider)).pop().map(|(_, rate)| rate);
    json_unless_empty(&rate, rate.is_none())
}

fn check_allowed(api: &Api, publisher: PeerId) -> Done {
    if api.options.allows(publisher) { Ok(()) } else { Err(Rejection::Blocked.into()) }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(body)
        .map_err(|error| bad_request(format!("cannot read the body: {error}")))
}
