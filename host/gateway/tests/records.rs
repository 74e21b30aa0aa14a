//! Advertisement statuses and provider records, through a gateway over several kinds of backend.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Json, Router,
    extract::Path,
    routing::{get, post},
};
use bytes::Bytes;
use http::{HeaderValue, Request, StatusCode};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use usher_gateway::{Gateway, Options};
use usher_ipni::{
    Cid, PeerId,
    find::{AdState, AdStatus, AdStatusBatch},
};
use usher_net::{CallLimits, CancellationToken, Client, ServerLimits};

const PATIENCE: Duration = Duration::from_secs(30);

fn ad(number: u8) -> Cid {
    Cid::of(Cid::DAG_JSON, &[number])
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

async fn gateway_over(routers: impl IntoIterator<Item = Router>) -> String {
    let mut backends = Vec::new();
    for router in routers {
        let (listener, url) = listen().await;
        let limits = ServerLimits { max_body: 8 << 10, ..ServerLimits::default() };
        tokio::spawn(usher_net::serve(listener, router, limits, CancellationToken::new()));
        backends.push(url.parse().unwrap());
    }
    let gateway = Gateway::new(Options {
        backends,
        providers_backends: Vec::new(),
        config: None,
        timeout: PATIENCE,
        stream_timeout: PATIENCE,
        providers_refresh: PATIENCE,
        cache_hits: HeaderValue::from_static("public"),
        cache_misses: HeaderValue::from_static("public"),
    });
    let (listener, url) = listen().await;
    tokio::spawn(gateway.unwrap().serve(listener, None, CancellationToken::new()));
    url
}

/// The reply's status, whether it is marked partial, and its body if that is JSON.
async fn call(request: http::request::Builder, body: String) -> (u16, bool, Value) {
    let limits = CallLimits { timeout: PATIENCE, max_bytes: 1 << 20 };
    let reply = Client::new().send(request.body(body.into()).unwrap(), limits).await.unwrap();
    let is_partial = reply.headers().contains_key("usher-partial");
    (reply.status().as_u16(), is_partial, serde_json::from_slice(reply.body()).unwrap_or_default())
}

async fn ask(gateway: &str, ads: impl IntoIterator<Item: ToString>) -> (u16, bool, Value) {
    let ads: Vec<_> = ads.into_iter().map(|ad| ad.to_string()).collect();
    call(Request::post(format!("{gateway}/sync/status/ad")), json!({ "Ads": ads }).to_string())
        .await
}

/// A backend with only the batch route, which knows of `known` and no others.
fn batching(known: Vec<AdStatus>) -> Router {
    let answer = move |body: Bytes| async move {
        let batch = AdStatusBatch::parse(&body).unwrap();
        let status = |ad| {
            let known = known.iter().find(|status| status.ad == ad).cloned();
            known.unwrap_or(AdStatus::new(ad, AdState::Unknown))
        };
        batch.reply(batch.ads().map(status).collect())
    };
    Router::new().route("/sync/status/ad", post(answer))
}

/// A backend with only the single route, in its older form, which has skipped everything.
fn skipping() -> Router {
    let answer = async |Path(ad): Path<String>| {
        Json(json!({ "Ad": ad, "Indexed": false, "State": "skipped", "Reason": "gone" }))
    };
    Router::new().route("/sync/status/ad/{ad}", get(answer))
}

fn skipped(ad: Cid) -> AdStatus {
    let why = Some("gone".to_owned());
    AdStatus { reason: why.clone(), skip_reason: why, ..AdStatus::new(ad, AdState::Skipped) }
}

#[tokio::test]
async fn each_advertisement_gets_the_furthest_status_of_any_kind_of_backend() {
    let indexed = AdStatus::new(ad(1), AdState::Indexed);
    let pending = AdStatus::new(ad(2), AdState::Pending);
    let frozen =
        AdStatus { indexed: false, frozen: true, ..AdStatus::new(ad(2), AdState::Indexed) };
    let backends = [batching(vec![indexed.clone(), pending.clone()]), batching(vec![frozen])];
    let gateway = gateway_over(backends.into_iter().chain([skipping()])).await;
    let ads = [ad(3).to_string(), "rubbish".into(), ad(1).to_string(), ad(2).to_string()];
    let bad = json!({ "Ad": "rubbish", "Indexed": false, "Error": "not a CID" });
    let expected = json!({ "Statuses": [skipped(ad(3)), bad, indexed, pending] });
    assert_eq!(ask(&gateway, ads).await, (200, false, expected));
}

#[tokio::test]
async fn a_full_batch_is_answered_by_a_backend_that_refuses_so_large_a_body() {
    let gateway = gateway_over([skipping()]).await;
    let expected = json!({ "Statuses": Vec::from_iter((0..128).map(ad).map(skipped)) });
    assert_eq!(ask(&gateway, (0..128).map(ad)).await, (200, false, expected));
    assert_eq!(ask(&gateway, (0..129).map(ad)).await.0, 400);

    let single = |ad| call(Request::get(format!("{gateway}/sync/status/ad/{ad}")), String::new());
    assert_eq!(single(ad(1)).await, (200, false, json!(skipped(ad(1)))));
    assert_eq!(single(Cid::of(Cid::RAW, b"content")).await.0, 400);
}

#[tokio::test]
async fn while_a_backend_fails_only_what_is_indexed_is_certain() {
    let indexed = AdStatus::new(ad(1), AdState::Indexed);
    let failing = Router::new().fallback(async || StatusCode::INTERNAL_SERVER_ERROR);
    let gateway = gateway_over([batching(vec![indexed.clone()]), failing]).await;
    assert_eq!(ask(&gateway, [ad(1)]).await, (200, false, json!({ "Statuses": [indexed] })));
    assert_eq!(ask(&gateway, [ad(2)]).await.0, 502);
    let error = "its status is not available now; ask again";
    let unsure = json!({ "Ad": ad(2).to_string(), "Indexed": false, "Error": error });
    let expected = json!({ "Statuses": [indexed, unsure] });
    assert_eq!(ask(&gateway, [ad(1), ad(2)]).await, (200, true, expected));
}

#[tokio::test]
async fn a_backend_with_neither_route_is_asked_once_for_each() {
    let asked = Arc::new(AtomicUsize::new(0));
    let count = asked.clone();
    let miss = move |uri: http::Uri| async move {
        count.fetch_add(uri.path().starts_with("/sync").into(), Relaxed);
        StatusCode::NOT_FOUND
    };
    let gateway = gateway_over([Router::new().fallback(miss)]).await;
    assert_eq!(ask(&gateway, (0..50).map(ad)).await.0, 501);
    assert_eq!(asked.load(Relaxed), 2);
}

#[tokio::test]
async fn a_truncated_record_stays_marked() {
    let (id, extended) = (PeerId::from_seed(1), json!({ "Truncated": true }));
    let record = json!({ "AddrInfo": { "ID": id }, "ExtendedProviders": extended });
    let backend = Router::new()
        .route("/providers", get(Json(json!([record]))))
        .route("/providers/{id}", get(Json(record)));
    let gateway = gateway_over([backend]).await;
    let read = |path: String| call(Request::get(format!("{gateway}{path}")), String::new());
    assert_eq!(read(format!("/providers/{id}")).await.2["ExtendedProviders"], extended);
    assert_eq!(read("/providers".into()).await.2[0]["ExtendedProviders"], extended);
}
