//! `usher gateway`, over backends that answer as each test tells them to.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Context;
use axum::{
    Router,
    body::{Body, Bytes},
    extract::Request,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use http::StatusCode;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use usher_demo::{Gateway, Lab, call, eventually, get_json};
use usher_ipni::{
    Cid, PeerId,
    find::{FindResponse, MultihashResult},
    lookup::NDJSON,
};
use usher_net::{CallLimits, CancellationToken, Client, Reply, ServerLimits};

use crate::USHER;

const HIT: &str = "public, max-age=300, stale-while-revalidate=60, stale-if-error=120";
const MISS: &str = "public, max-age=15";

#[derive(Clone)]
enum Says {
    Json(Value),
    /// NDJSON in these pieces, which need not be lines, and then the end or silence.
    Pieces(Vec<String>, Ending),
    Status(u16),
    Nothing,
    Forever,
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Ends,
    Hangs,
}

/// A backend, with what it says to lookups and to requests for each other path.
struct Stub {
    url: String,
    script: Arc<Mutex<Vec<(String, Says)>>>,
}

impl Stub {
    async fn start(to_lookups: Says) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let stub = Self { url, script: Arc::default() };
        stub.on("/", Says::Status(404));
        stub.on("/multihash/", to_lookups);
        let script = stub.script.clone();
        let router = Router::new().fallback(async move |request: Request| {
            // Without this, HTTP would let a backend compress its answer.
            assert_eq!(request.headers()["accept-encoding"], "identity");
            let is_for = |(prefix, _): &(String, Says)| request.uri().path().starts_with(prefix);
            let says = script.lock().unwrap().iter().cloned().rfind(is_for).unwrap().1;
            says.respond().await
        });
        let limits = ServerLimits::default();
        tokio::spawn(usher_net::serve(listener, router, limits, CancellationToken::new()));
        stub
    }

    fn on(&self, prefix: &str, says: Says) {
        self.script.lock().unwrap().push((prefix.to_owned(), says));
    }
}

impl Says {
    async fn respond(self) -> Response {
        let streamed = |pieces: stream::BoxStream<'static, String>| {
            let body = Body::from_stream(pieces.map(Ok::<_, !>));
            ([("content-type", NDJSON)], body).into_response()
        };
        match self {
            Self::Json(value) => value.to_string().into_response(),
            Self::Pieces(pieces, ending) => {
                let silence = stream::pending().take(usize::from(ending == Ending::Hangs));
                streamed(stream::iter(pieces).chain(silence).boxed())
            }
            Self::Status(status) => StatusCode::from_u16(status).unwrap().into_response(),
            Self::Nothing => std::future::pending().await,
            Self::Forever => {
                Body::from_stream(stream::repeat(Ok::<_, !>(" ".repeat(1 << 16)))).into_response()
            }
        }
    }
}

fn cid() -> Cid {
    Cid::of(Cid::RAW, b"wanted")
}

fn provider(port: u16) -> Value {
    json!({ "ID": PeerId::from_seed(1), "Addrs": [format!("/ip4/192.0.2.1/tcp/{port}")] })
}

/// A result whose context and metadata are these four base64 digits each.
fn result(context: &str, metadata: &str) -> Value {
    json!({ "ContextID": context, "Metadata": metadata, "Provider": provider(1) })
}

fn document(results: &[&Value]) -> Says {
    let found =
        MultihashResult { multihash: cid().multihash().into(), provider_results: results.into() };
    Says::Json(json!(FindResponse { multihash_results: vec![found] }))
}

async fn gateway_over(lab: &Lab, stubs: &[&Stub], flags: &[&str]) -> Gateway {
    let urls: Vec<_> = stubs.iter().map(|stub| stub.url.as_str()).collect();
    lab.gateway(&[&["--backends", &urls.join(",")], flags].concat()).await.unwrap()
}

async fn get(gateway: &Gateway, path: &str) -> http::Response<Bytes> {
    call("GET", &(gateway.find.url() + path), "").await.unwrap()
}

async fn look_up(gateway: &Gateway) -> http::Response<Bytes> {
    get(gateway, &format!("/cid/{}", cid())).await
}

async fn stream_from(gateway: &Gateway) -> http::Response<Reply> {
    let request =
        Request::get(format!("{}/cid/{}/", gateway.find.url(), cid())).header("accept", NDJSON);
    let limits = CallLimits { timeout: Duration::from_secs(60), max_bytes: 1 << 20 };
    Client::new().open(request.body(Bytes::new()).unwrap(), limits).await.unwrap()
}

async fn until(what: &str, holds: impl AsyncFn() -> bool) {
    eventually(what, async || holds().await.then_some(()).context("not yet")).await.unwrap();
}

async fn status_becomes(gateway: &Gateway, status: u16) {
    until(&format!("status {status}"), async || look_up(gateway).await.status() == status).await;
}

fn results_of(response: &http::Response<Bytes>) -> Value {
    let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    body["MultihashResults"][0]["ProviderResults"].clone()
}

/// The status, `Cache-Control` and `Usher-Partial`.
fn labels<B>(response: &http::Response<B>) -> (u16, &str, Option<&str>) {
    let header = |name| response.headers().get(name).map(|value| value.to_str().unwrap());
    (response.status().as_u16(), header("cache-control").unwrap(), header("usher-partial"))
}

#[tokio::test]
async fn results_are_merged_in_the_order_of_the_pool_without_duplicates() {
    let [shared, left, right] =
        [("both", "AAAA"), ("left", "AAAA"), ("both", "BBBB")].map(|(c, m)| result(c, m));
    let lines = format!("{shared:#}").replace('\n', "") + &format!("\r\n\n{right}");
    let pieces = lines.as_bytes().chunks(7).map(|piece| String::from_utf8_lossy(piece).into());
    let a = Stub::start(document(&[&shared, &left])).await;
    let b = Stub::start(Says::Pieces(pieces.collect(), Ending::Ends)).await;
    let lab = Lab::new(USHER).unwrap();
    let gateway = gateway_over(&lab, &[&a, &b], &[]).await;

    let response = look_up(&gateway).await;
    assert_eq!(results_of(&response), json!([shared, left, right]));
    assert_eq!(labels(&response), (200, HIT, None));
    let lines = stream_from(&gateway).await.into_body().bytes().await.unwrap();
    assert_eq!(str::from_utf8(&lines).unwrap().lines().count(), 3);
}

#[tokio::test]
async fn only_a_miss_that_every_backend_reports_is_a_miss() {
    let (a, b) = (Stub::start(Says::Status(404)).await, Stub::start(Says::Status(404)).await);
    let lab = Lab::new(USHER).unwrap();
    let gateway = gateway_over(&lab, &[&a, &b], &[]).await;
    let routing = format!("/routing/v1/providers/{}", cid());
    assert_eq!(labels(&look_up(&gateway).await), (404, MISS, None));
    assert_eq!(labels(&get(&gateway, &routing).await), (200, MISS, None));

    let rubbish = Says::Pieces(vec![r#"{"error":"try later"}"#.into()], Ending::Ends);
    for failure in
        [Says::Status(500), Says::Status(429), Says::Json(json!("hello")), rubbish, Says::Forever]
    {
        b.on("/multihash/", failure);
        a.on("/multihash/", Says::Status(404));
        assert_eq!(labels(&look_up(&gateway).await), (502, "no-store", None));
        assert_eq!(labels(&get(&gateway, &routing).await), (502, "no-store", None));
        a.on("/multihash/", document(&[&result("left", "AAAA")]));
        let partial = Some("failed=1, pending=0, backends=2");
        assert_eq!(labels(&look_up(&gateway).await), (200, "no-store", partial));
        assert_eq!(labels(&get(&gateway, &routing).await), (200, "no-store", partial));
    }
}

#[tokio::test]
async fn each_method_gets_the_status_that_its_specification_gives() {
    let (lab, stub) = (Lab::new(USHER).unwrap(), Stub::start(Says::Status(404)).await);
    let gateway = gateway_over(&lab, &[&stub], &[]).await;
    for (method, route, status) in [
        ("HEAD", "routing/v1/providers", 200),
        ("OPTIONS", "routing/v1/providers", 200),
        ("POST", "routing/v1/providers", 501),
        ("GET", "routing/v1/encrypted/providers", 501),
        ("GET", "routing/v1/unheard-of", 400),
        ("HEAD", "cid", 404),
        ("POST", "cid", 405),
    ] {
        let url = format!("{}/{route}/{}", gateway.find.url(), cid());
        let response = call(method, &url, "").await.unwrap();
        assert_eq!(response.status(), status, "{method} {route}");
        assert_eq!(response.headers()["access-control-allow-origin"], "*");
    }
}

#[tokio::test]
async fn a_stream_starts_while_its_backends_are_still_answering() {
    let line = format!("{}\n", result("left", "AAAA"));
    let a = Stub::start(Says::Pieces(vec![line.clone()], Ending::Hangs)).await;
    let b = Stub::start(Says::Nothing).await;
    let lab = Lab::new(USHER).unwrap();
    let gateway = gateway_over(&lab, &[&a, &b], &["--stream-timeout=1h"]).await;
    let mut response = stream_from(&gateway).await;
    assert_eq!(labels(&response), (200, "no-store", Some("failed=0, pending=2, backends=2")));
    assert_eq!(response.body_mut().chunk().await.unwrap().unwrap(), line);
}

#[tokio::test]
async fn a_hanging_backend_is_left_out_until_it_recovers() {
    let stub = Stub::start(Says::Nothing).await;
    let lab = Lab::new(USHER).unwrap();
    let gateway = gateway_over(&lab, &[&stub], &["--timeout=300ms"]).await;
    assert_eq!(look_up(&gateway).await.status(), 504);
    status_becomes(&gateway, 502).await;
    let metrics = call("GET", &(gateway.metrics.url() + "/metrics"), "").await.unwrap();
    let metrics = str::from_utf8(metrics.body()).unwrap();
    for series in ["up{backend=\"URL\"} 0", "requests_total{backend=\"URL\",outcome=\"skipped\"} 1"]
    {
        assert!(metrics.contains(&series.replace("URL", &stub.url)), "{series} in {metrics}");
    }
    stub.on("/multihash/", Says::Status(404));
    status_becomes(&gateway, 404).await;
}

#[tokio::test]
async fn the_successors_record_and_addresses_win_over_the_frozen_indexers() {
    let (ad, time) = (cid(), "2027-01-02T12:00:00Z");
    let frozen_record = json!({
        "AddrInfo": provider(1), "LastAdvertisement": ad, "LastAdvertisementTime": time, "FrozenAt": ad,
    });
    let moved = json!({ "ContextID": "left", "Metadata": "AAAA", "Provider": provider(2) });
    let frozen = Stub::start(document(&[&result("left", "AAAA")])).await;
    let successor = Stub::start(document(&[&moved])).await;
    for (stub, record) in
        [(&frozen, frozen_record), (&successor, json!({ "AddrInfo": provider(2) }))]
    {
        stub.on("/providers", Says::Json(json!([record])));
        stub.on("/providers/", Says::Json(record));
    }
    let expected = json!({
        "AddrInfo": provider(2), "LastAdvertisement": ad, "LastAdvertisementTime": time, "FrozenAt": null,
    });
    let lab = Lab::new(USHER).unwrap();
    for pool in [[&frozen, &successor], [&successor, &frozen]] {
        let gateway = gateway_over(&lab, &pool, &[]).await;
        let providers = gateway.find.url() + "/providers";
        let list = async || get_json::<Value>(&providers).await.ok();
        until("the merged list", async || list().await == Some(json!([expected]))).await;
        let one: Value = get_json(&format!("{providers}/{}", PeerId::from_seed(1))).await.unwrap();
        assert_eq!(one, expected);
        assert_eq!(results_of(&look_up(&gateway).await), json!([moved]));
    }
}

#[tokio::test]
async fn an_advertisement_is_indexed_if_any_backend_says_so() {
    let ad = "baguqeerais4inso4kfimhvnqyllcjh3hr7ssmi2vufmih7umq4a4dsqq4a3a";
    let status = |indexed: bool, state| json!({ "Ad": ad, "Indexed": indexed, "State": state, "Frozen": false });
    let (a, b) = (Stub::start(Says::Nothing).await, Stub::start(Says::Nothing).await);
    let lab = Lab::new(USHER).unwrap();
    let gateway = gateway_over(&lab, &[&a, &b], &[]).await;
    let path = format!("/sync/status/ad/{ad}");
    assert_eq!(get(&gateway, &path).await.status(), 501);

    a.on("/sync/", Says::Json(status(false, "skipped")));
    let unsure = Some("failed=1, pending=0, backends=2");
    assert_eq!(labels(&get(&gateway, &path).await), (200, "no-store", unsure));
    b.on("/sync/", Says::Status(500));
    assert_eq!(get(&gateway, &path).await.status(), 502);
    b.on("/sync/", Says::Json(status(true, "indexed")));
    assert_eq!(get(&gateway, &path).await.body(), &status(true, "indexed").to_string());
}

#[tokio::test]
async fn the_pool_follows_the_config_file_but_not_its_mistakes() {
    let (a, b) = (
        Stub::start(Says::Status(404)).await,
        Stub::start(document(&[&result("left", "AAAA")])).await,
    );
    let lab = Lab::new(USHER).unwrap();
    let file = lab.path().join("config");
    std::fs::write(&file, "{}").unwrap();
    let gateway = lab.gateway(&["--config", file.to_str().unwrap()]).await.unwrap();
    assert_eq!(look_up(&gateway).await.status(), 503);

    let member = json!({ "AdminURL": "http://a:1", "IngestURL": "http://a:2", "FindURL": a.url });
    let hosts_form = json!({ "Assignment": { "IndexerPool": [member] } });
    for (content, status) in [(hosts_form, 404), (json!([a.url, b.url]), 200)] {
        std::fs::write(&file, format!("\u{feff}// The pool.\r\n{content}\r\n")).unwrap();
        status_becomes(&gateway, status).await;
    }
    std::fs::write(&file, "{ oops").unwrap();
    until("the complaint", async || gateway.process.log().contains("config:1: not JSON")).await;
    assert_eq!(look_up(&gateway).await.status(), 200);
}

#[tokio::test]
async fn flags_are_refused_only_where_results_would_be_lost() {
    let (lab, stub) = (Lab::new(USHER).unwrap(), Stub::start(Says::Status(404)).await);
    for (flag, words) in [
        ("--dhBackends=http://a", "encrypted lookups are not supported"),
        ("--cascadeBackends=http://a", "cascading lookups are not supported"),
        ("--providersBackends=http://a", "give --backends URL"),
    ] {
        let error = lab.gateway(&[flag]).await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    let gateway =
        gateway_over(&lab, &[&stub], &["--translateNonStreaming", "--homepageURL=x"]).await;
    assert_eq!(get(&gateway, &format!("/encrypted/cid/{}", cid())).await.status(), 501);
}
