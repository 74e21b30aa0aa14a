//! The engine's calls, as HTTP requests.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Response, StatusCode, Uri};
use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;
use usher_engine::{Call, CallError, ProviderSummary, Reply, Request, Time};
use usher_ipni::admin::{Status, UnfreezeRequest};
use usher_ipni::find::{AdStatus, ProviderInfo};
use usher_ipni::{Announce, PeerId};
use usher_net::{CallLimits, Client};

use crate::metrics::{ForwardCounters, Metrics};

/// A reply that lists an indexer's publishers: room for about two million.
const LIST_BYTES: usize = 256 << 20;
/// Any other reply. A list that is longer is decoded where it cannot hold up announces.
const SMALL_BYTES: usize = 256 << 10;
const QUOTED_BYTES: usize = 300;

#[derive(Default)]
pub(crate) struct Caller {
    client: Client,
    /// By URL. Announces are nearly all of the calls, so what they share is worked out once.
    targets: RwLock<HashMap<Arc<str>, Arc<Target>>>,
}

struct Target {
    uri: Uri,
    counters: ForwardCounters,
}

impl Caller {
    pub(crate) async fn make(&self, call: &Call, metrics: &Metrics) -> Result<Reply, CallError> {
        let Request::Announce(announce) = &call.request else {
            // Boxed, to keep the tasks of announces small.
            return Box::pin(self.ask(&call.url, &call.request, call.deadline)).await;
        };
        let target = self.target(&call.url, metrics)?;
        let limits = CallLimits { timeout: call.deadline, max_bytes: SMALL_BYTES };
        let outcome = success(self.client.send(target.request(announce), limits).await);
        target.counters.count(outcome.is_ok());
        outcome.map(|_| Reply::Done)
    }

    /// The ID of the indexer at `admin_url`, if it answers.
    pub(crate) async fn identify(&self, admin_url: &str) -> Option<PeerId> {
        match self.ask(admin_url, &Request::Status, Duration::from_secs(2)).await {
            Ok(Reply::Status(status)) => Some(status.id),
            _ => None,
        }
    }

    async fn ask(
        &self,
        url: &str,
        request: &Request,
        timeout: Duration,
    ) -> Result<Reply, CallError> {
        let (method, path, body) = route(request);
        let mut builder = http::Request::builder().method(method).uri(format!("{url}{path}"));
        if !body.is_empty() {
            builder = builder.header(CONTENT_TYPE, "application/json");
        }
        let is_list = matches!(
            request,
            Request::Assigned
                | Request::Preferred
                | Request::Stats
                | Request::Gaps
                | Request::Providers
        );
        let limits =
            CallLimits { timeout, max_bytes: if is_list { LIST_BYTES } else { SMALL_BYTES } };
        let sent = builder.body(body).map_err(|error| CallError::Unreachable(error.to_string()))?;
        let reply = success(self.client.send(sent, limits).await)?;
        let decoded = if reply.body().len() > SMALL_BYTES {
            let request = request.clone();
            usher_net::unblock(move || decode(&request, &reply)).await
        } else {
            decode(request, &reply)
        };
        decoded.map_err(|error| {
            let error = quote(error.to_string().as_bytes());
            CallError::Lost(format!("the reply to {path} is not an indexer's: {error}"))
        })
    }

    fn target(&self, url: &Arc<str>, metrics: &Metrics) -> Result<Arc<Target>, CallError> {
        if let Some(target) = self.targets.read().get(url) {
            return Ok(target.clone());
        }
        let invalid = |_| CallError::Unreachable(format!("{url} is not a URL"));
        let uri: Uri = format!("{url}/announce").parse().map_err(invalid)?;
        let target = Arc::new(Target { uri, counters: metrics.forward_counters(url) });
        self.targets.write().insert(url.clone(), target.clone());
        Ok(target)
    }
}

impl Target {
    fn request(&self, announce: &Announce) -> http::Request<Bytes> {
        let mut request = http::Request::new(announce.to_http().into());
        (*request.method_mut(), *request.uri_mut()) = (Method::PUT, self.uri.clone());
        let binary = HeaderValue::from_static("application/octet-stream");
        request.headers_mut().insert(CONTENT_TYPE, binary);
        request
    }
}

fn route(request: &Request) -> (Method, String, Bytes) {
    let get = |path: &str| (Method::GET, path.to_owned(), Bytes::new());
    let bare = |method, path| (method, path, Bytes::new());
    match request {
        Request::Status => get("/status"),
        Request::Assigned => get("/ingest/assigned"),
        Request::Preferred => get("/ingest/preferred"),
        Request::Stats => get("/ingest/publishers"),
        Request::Gaps => get("/ingest/gaps"),
        Request::Providers => get("/providers"),
        Request::AdStatus(ad) => get(&format!("/sync/status/ad/{ad}")),
        Request::Announce(_) => unreachable!("announces go through `Target`"),
        Request::Assign(id) => bare(Method::POST, format!("/ingest/assign/{id}")),
        Request::Handoff(id, body) => (Method::POST, format!("/ingest/handoff/{id}"), json(body)),
        Request::Unassign(id) => bare(Method::PUT, format!("/ingest/unassign/{id}")),
        Request::FreezePublisher(id) => bare(Method::PUT, format!("/ingest/freeze/{id}")),
        Request::Resync(id, addr) => {
            let body = addr.as_ref().map(json).unwrap_or_default();
            (Method::POST, format!("/ingest/sync/{id}?resync=true"), body)
        }
        Request::RemoveProvider(id) => bare(Method::DELETE, format!("/removeprovider/{id}")),
        Request::Freeze => bare(Method::PUT, "/freeze".into()),
        Request::Unfreeze(resume) => {
            (Method::PUT, "/unfreeze".into(), json(&UnfreezeRequest { resume: resume.clone() }))
        }
    }
}

fn json(body: &impl Serialize) -> Bytes {
    serde_json::to_vec(body).expect("requests are plain data").into()
}

fn success(
    outcome: Result<Response<Bytes>, usher_net::CallError>,
) -> Result<Response<Bytes>, CallError> {
    match outcome {
        Ok(reply) if reply.status().is_success() => Ok(reply),
        Ok(reply) => {
            Err(CallError::Rejected { status: reply.status().as_u16(), body: quote(reply.body()) })
        }
        Err(error @ usher_net::CallError::Connect(_)) => {
            Err(CallError::Unreachable(error.to_string()))
        }
        Err(error) => Err(CallError::Lost(error.to_string())),
    }
}

fn quote(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(QUOTED_BYTES)]).trim().to_owned()
}

fn decode(request: &Request, reply: &Response<Bytes>) -> serde_json::Result<Reply> {
    let body = reply.body();
    Ok(match request {
        Request::Status => Reply::Status(serde_json::from_slice::<Status>(body)?),
        Request::Assigned => Reply::Assigned(list(reply)?),
        Request::Preferred => Reply::Preferred(list(reply)?),
        Request::Stats => Reply::Stats(list(reply)?),
        Request::Gaps => Reply::Gaps(list(reply)?),
        Request::Providers => Reply::Providers(ProviderInfo::read_list_as(body, summary)?),
        Request::AdStatus(_) => Reply::Indexed(serde_json::from_slice::<AdStatus>(body)?.indexed),
        _ => Reply::Done,
    })
}

/// Only 204 and Go's `null` stand for an empty list. Taking a blank 200 for one would have the
/// host place all of that indexer's publishers again.
fn list<T: DeserializeOwned>(reply: &Response<Bytes>) -> serde_json::Result<Vec<T>> {
    match reply.status() {
        StatusCode::NO_CONTENT => Ok(Vec::new()),
        _ => serde_json::from_slice::<Option<_>>(reply.body()).map(Option::unwrap_or_default),
    }
}

fn summary(record: ProviderInfo) -> Option<ProviderSummary> {
    let publisher = record.publisher?;
    let frozen_ms = record.frozen_at_time.map_or(0, |time| time.as_millisecond().max(0) as u64);
    Some(ProviderSummary {
        provider: record.addr_info.id,
        publisher: publisher.id,
        publisher_addrs: publisher.addrs,
        last_advertisement: record.last_advertisement,
        frozen_at: record.frozen_at.map(|_| Time(frozen_ms)),
        lag: record.lag,
        last_error: record.last_error.map(|error| quote(error.as_bytes())),
    })
}
