//! Getting bytes from a publisher, over HTTP or libp2p streams.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, LOCATION, USER_AGENT};
use http::{Request, Response, StatusCode};
use itertools::Itertools;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use url::Url;
use usher_ipni::{Addr, PeerId, chain, is_public_ip};
use usher_ledger::{Resource, Source};
use usher_net::{CallError, CallLimits, Client, DialHost, Reply};

use super::error::FetchError;
use super::pace::{MIN_BYTES_PER_SECOND, Pace, Uplink};
use super::source::{BlockSource, Body};
use super::spool::{Memory, SMALL_BODY_BYTES};
use crate::disk::TempFiles;

const MAX_REDIRECTS: usize = 5;
const DISCOVERY_PATHS: [&str; 2] = [".well-known/libp2p/protocols", ".well-known/libp2p"];
/// As in Go.
const MAX_AD_BYTES: usize = 4 << 20;
/// Twice what the specification allows.
const MAX_ENTRIES_BYTES: usize = 8 << 20;

pub(super) struct Transport {
    pub(super) memory: Memory,
    http: Client,
    p2p: usher_p2p::Node,
}

/// The circumstances of one request.
pub(crate) struct Call {
    pub(crate) publisher: PeerId,
    /// The longest that the publisher may send nothing.
    pub(crate) silence: Duration,
    pub(crate) uplink: Uplink,
    /// Until this is cancelled, the request is ahead of its turn, and may pause.
    pub(crate) turn: Option<CancellationToken>,
}

/// One address of a publisher, and a path on it.
#[derive(Clone)]
pub(super) struct Route<'a> {
    transport: &'a Transport,
    call: &'a Call,
    addrs: &'a [Addr],
    /// The scheme, host and port of an HTTP server.
    origin: Option<String>,
    /// The path that the address itself names.
    base: String,
    /// From the root of the server, with no final slash.
    path: String,
}

impl Transport {
    pub(super) fn new(p2p: usher_p2p::Node, allow_private: bool, files: Arc<TempFiles>) -> Self {
        let http = Client::with_address_filter(move |ip| allow_private || is_public_ip(ip));
        Self { memory: Memory::new(files), http, p2p }
    }

    pub(super) fn route<'a>(&'a self, source: &'a Source, call: &'a Call) -> Route<'a> {
        let mut origin = source.addrs.first().and_then(Addr::to_url);
        // The third slash of a URL starts its path.
        let base = origin.as_mut().and_then(|url| {
            let (start, _) = url.match_indices('/').nth(2)?;
            Some(url.split_off(start))
        });
        let base = base.unwrap_or_default();
        let path = source.path.clone().unwrap_or_else(|| format!("{base}{}", chain::PATH));
        Route { transport: self, call, addrs: &source.addrs, origin, base, path }
    }
}

impl BlockSource for Route<'_> {
    async fn get(&self, resource: Resource) -> Result<Body, FetchError> {
        match resource {
            Resource::Head => self.download("head", SMALL_BODY_BYTES, None).await,
            Resource::Ad(cid) => self.download(cid, MAX_AD_BYTES, Some("Advertisement")).await,
            Resource::Entries(cid) => {
                self.download(cid, MAX_ENTRIES_BYTES, Some("EntryChunk")).await
            }
        }
    }
}

impl Route<'_> {
    pub(super) fn source(&self) -> Source {
        Source { addrs: self.addrs.into(), path: Some(self.path.clone()) }
    }

    /// The usual path, the one that the server says it uses, and the bare one of old publishers.
    pub(super) async fn other_paths(&self) -> Vec<Self> {
        let mut paths = vec![format!("{}{}", self.base, chain::PATH)];
        for discovery in DISCOVERY_PATHS {
            let Ok(body) = self.under("").download(discovery, SMALL_BODY_BYTES, None).await else {
                continue;
            };
            let protocols =
                serde_json::from_slice::<serde_json::Value>(&body.bytes).unwrap_or_default();
            if let Some(path) = protocols[chain::PATH]["path"].as_str() {
                paths.push(format!("/{}", path.trim_start_matches('/')));
                break;
            }
        }
        let others = paths.iter().chain([&self.base]).map(|path| self.under(path));
        others.unique_by(|other| other.path.clone()).filter(|it| it.path != self.path).collect()
    }

    fn under(&self, path: &str) -> Self {
        Self { path: path.trim_end_matches('/').into(), ..self.clone() }
    }

    /// Go sends `schema`, and some publishers use it to choose where to look.
    async fn download(
        &self,
        name: impl std::fmt::Display,
        max_bytes: usize,
        schema: Option<&'static str>,
    ) -> Result<Body, FetchError> {
        let Call { publisher, silence, uplink, turn } = self.call;
        let (path, started) = (format!("{}/{name}", self.path), Instant::now());
        let at_least_rate = Duration::from_secs(max_bytes as u64) / MIN_BYTES_PER_SECOND;
        let limits = CallLimits { timeout: *silence + at_least_rate, max_bytes };
        let reply = match &self.origin {
            Some(origin) => self.open(origin, &path, schema, limits).await?,
            None => {
                let reply = self.transport.p2p.open(*publisher, self.addrs, &path, limits);
                self.unless_silent(Box::pin(reply)).await?
            }
        };
        let (latency, (head, mut reply)) = (started.elapsed(), reply.into_parts());
        if head.status != StatusCode::OK {
            return Err(FetchError::Status(head.status, usher_net::retry_after(&head.headers)));
        }
        let declared = head.headers.get(CONTENT_LENGTH).and_then(|n| n.to_str().ok()?.parse().ok());
        let mut spool =
            self.transport.memory.spool(declared.unwrap_or(0).min(max_bytes), turn.as_ref());
        let mut pace = Pace::new(uplink.clone(), *silence);
        loop {
            let asked = Instant::now();
            let Some(chunk) = self.unless_silent(reply.chunk()).await? else { break };
            pace.receive(chunk.len(), asked.elapsed())?;
            spool.push(&chunk).await?;
        }
        let encoding = head.headers.get(CONTENT_ENCODING);
        let is_gzipped = encoding.is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"gzip"));
        let (bytes, room) = spool.finish(is_gzipped, max_bytes).await?;
        Ok(Body { bytes, room, latency })
    }

    /// Follows redirects. The client checks each address that it dials, so those too.
    async fn open(
        &self,
        origin: &str,
        path: &str,
        schema: Option<&'static str>,
        limits: CallLimits,
    ) -> Result<Response<Reply>, FetchError> {
        let (mut url, mut dial_host) = (format!("{origin}{path}"), self.addrs[0].dial_host());
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::get(&url)
                .header(USER_AGENT, concat!("usher/", env!("CARGO_PKG_VERSION")))
                .header(ACCEPT_ENCODING, "gzip");
            if let Some(schema) = schema {
                request = request.header("ipni-cid-schema-type", schema);
            }
            if let Some(host) = &dial_host {
                request = request.extension(DialHost(host.clone()));
            }
            let request = request.body(Bytes::new()).map_err(|_| FetchError::BadUrl)?;
            let reply = self.unless_silent(self.transport.http.open(request, limits)).await?;
            let location =
                reply.headers().get(LOCATION).filter(|_| reply.status().is_redirection());
            let Some(location) = location else { return Ok(reply) };
            let from = Url::parse(&url).map_err(|_| FetchError::BadUrl)?;
            let target = location.to_str().ok().and_then(|to| from.join(to).ok());
            let target = target.filter(|target| matches!(target.scheme(), "http" | "https"));
            let target = target.ok_or(FetchError::BadUrl)?;
            dial_host.take_if(|_| target.host() != from.host());
            url = target.into();
        }
        Err(FetchError::BadUrl)
    }

    async fn unless_silent<T>(
        &self,
        step: impl Future<Output = Result<T, CallError>>,
    ) -> Result<T, FetchError> {
        let silence = self.call.silence;
        Ok(timeout(silence, step).await.map_err(|_| FetchError::Silent(silence))??)
    }
}
