//! Getting bytes from a publisher, over HTTP or libp2p streams.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, LOCATION, USER_AGENT};
use http::{Request, StatusCode};
use itertools::Itertools;
use tokio::time::{timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use url::Url;
use usher_ipni::{Addr, Cid, PeerId, chain, is_public_ip};
use usher_net::{CallError, CallLimits, Client};

use super::FetchError;
use super::pace::{Patience, STALL_TIMEOUT, Uplink};
use super::spool::{Memory, Room, SMALL_BODY_BYTES};
use crate::disk::TempFiles;

const BLOCK_TIMEOUT: Duration = Duration::from_secs(300);
/// For all routes but the last together, and again for that. Anyone can announce slow addresses.
const LOCATE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 5;
const DISCOVERY_PATHS: [&str; 2] = [".well-known/libp2p/protocols", ".well-known/libp2p"];

/// What is asked of a publisher.
#[derive(Clone, Copy)]
pub(super) enum Resource {
    Discovery(&'static str),
    Head,
    Ad(Cid),
    Entries(Cid),
}

impl Resource {
    fn name(self) -> String {
        match self {
            Self::Discovery(path) => path.into(),
            Self::Head => "head".into(),
            Self::Ad(cid) | Self::Entries(cid) => cid.to_string(),
        }
    }

    fn max_bytes(self) -> usize {
        match self {
            Self::Discovery(_) | Self::Head => SMALL_BODY_BYTES,
            Self::Ad(_) => 1 << 20,
            // Twice what the specification allows.
            Self::Entries(_) => 8 << 20,
        }
    }

    /// Go sends this, and some publishers use it to choose where to look.
    fn schema_hint(self) -> Option<&'static str> {
        match self {
            Self::Discovery(_) | Self::Head => None,
            Self::Ad(_) => Some("Advertisement"),
            Self::Entries(_) => Some("EntryChunk"),
        }
    }
}

pub(crate) struct Transport {
    pub(super) memory: Memory,
    http: Client,
    p2p: usher_p2p::Node,
}

/// One place where a chain may be served.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Route {
    pub(super) publisher: PeerId,
    /// One HTTP address, or any number of libp2p ones, whose handshake proves who is there.
    pub(super) addrs: Vec<Addr>,
    /// From the root of the server, with no final slash.
    pub(super) path: String,
    /// The scheme, host and port of an HTTP server.
    origin: Option<String>,
}

/// Where to fetch from: the publisher's route, and those that it has lately left.
#[derive(Clone)]
pub(super) struct Routes {
    pub(super) current: Arc<Route>,
    pub(super) former: Arc<[Route]>,
}

/// A download's place among those that a sync runs together.
pub(super) struct Turn {
    /// Until this is cancelled, the download is ahead of its turn, and may pause.
    pub(super) has_come: CancellationToken,
    pub(super) uplink: Uplink,
}

pub(super) struct Body {
    pub(super) bytes: Vec<u8>,
    pub(super) room: Room,
    /// How long the reply took to start.
    pub(super) latency: Duration,
}

impl Route {
    /// The routes that `addrs` suggest. As in Go, libp2p is used only if none is HTTP.
    pub(super) fn all(publisher: PeerId, addrs: &[Addr]) -> Vec<Self> {
        let over_http = addrs.iter().filter_map(|addr| {
            let url = addr.to_url()?;
            let host = url.find("://")? + 3;
            let (origin, base) =
                url.split_at(url[host..].find('/').map_or(url.len(), |i| host + i));
            let path = format!("{base}{}", chain::PATH);
            Some(Self { publisher, addrs: vec![addr.clone()], path, origin: Some(origin.into()) })
        });
        let mut routes = over_http.collect_vec();
        if routes.is_empty() {
            let path = chain::PATH.into();
            routes.push(Self { publisher, addrs: addrs.to_vec(), path, origin: None });
        }
        routes
    }

    pub(super) fn under(&self, path: &str) -> Self {
        Self { path: path.trim_end_matches('/').into(), ..self.clone() }
    }
}

impl Routes {
    /// Anyone who relays the chain becomes its address, so the addresses before must fail too
    /// for a block to count as lost. The error is that of the current one.
    pub(super) async fn fetch<'a, T, F: Future<Output = Result<T, FetchError>>>(
        &'a self,
        from: impl Fn(&'a Route) -> F,
    ) -> Result<T, FetchError> {
        let error = match from(&self.current).await {
            Ok(fetched) => return Ok(fetched),
            Err(error) => error,
        };
        for route in self.former.iter() {
            if let Ok(fetched) = from(route).await {
                return Ok(fetched);
            }
        }
        Err(error)
    }
}

impl Transport {
    pub(crate) fn new(p2p: usher_p2p::Node, allow_private: bool, files: Arc<TempFiles>) -> Self {
        let http = Client::with_address_filter(move |ip| allow_private || is_public_ip(ip));
        Self { memory: Memory::new(files), http, p2p }
    }

    /// Finds where `resource` is served in a form that `read` accepts, among `routes` and the other
    /// paths that publishers use. The error is that of the first route.
    pub(super) async fn locate<T>(
        &self,
        routes: &[Route],
        resource: Resource,
        read: impl Fn(&[u8]) -> Result<T, FetchError>,
    ) -> Result<(Route, T), FetchError> {
        let attempt = async |route: Route| {
            let found = read(&self.get(&route, resource, None).await?.bytes)?;
            Ok::<_, FetchError>((route, found))
        };
        let search = async |route: Route| {
            let error = match attempt(route.clone()).await {
                Ok(found) => return Ok(found),
                Err(error) => error,
            };
            if matches!(error, FetchError::Status(status) if status.is_client_error()) {
                for other in self.other_paths(&route).await {
                    if let Ok(found) = attempt(other).await {
                        return Ok(found);
                    }
                }
            }
            Err(error)
        };
        let (mut first_error, mut started) = (None, Instant::now());
        for (route, number) in routes.iter().zip(1..) {
            if number == routes.len() {
                started = Instant::now();
            }
            let found = timeout_at((started + LOCATE_TIMEOUT).into(), search(route.clone())).await;
            match found.unwrap_or(Err(CallError::Timeout(LOCATE_TIMEOUT).into())) {
                Ok(found) => return Ok(found),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        Err(first_error.unwrap_or(FetchError::BadUrl))
    }

    /// The usual path, the one that the server says it uses, and the bare one of old publishers.
    async fn other_paths(&self, route: &Route) -> Vec<Route> {
        let mut others = Route::all(route.publisher, &route.addrs);
        let bare = route.under(others[0].path.trim_end_matches(chain::PATH));
        for discovery in DISCOVERY_PATHS {
            let (root, discovery) = (route.under(""), Resource::Discovery(discovery));
            let Ok(body) = self.get(&root, discovery, None).await else { continue };
            let protocols =
                serde_json::from_slice::<serde_json::Value>(&body.bytes).unwrap_or_default();
            if let Some(path) = protocols[chain::PATH]["path"].as_str() {
                others.push(route.under(&format!("/{}", path.trim_start_matches('/'))));
                break;
            }
        }
        others.push(bare);
        others.into_iter().unique_by(|r| r.path.clone()).filter(|other| other != route).collect()
    }

    pub(super) async fn get(
        &self,
        route: &Route,
        resource: Resource,
        turn: Option<&Turn>,
    ) -> Result<Body, FetchError> {
        let (path, max_bytes) =
            (format!("{}/{}", route.path, resource.name()), resource.max_bytes());
        let (limits, started) = (CallLimits { timeout: BLOCK_TIMEOUT, max_bytes }, Instant::now());
        let reply = match &route.origin {
            Some(origin) => self.open(format!("{origin}{path}"), resource, limits).await?,
            None => {
                unless_stalled(self.p2p.open(route.publisher, &route.addrs, &path, limits)).await?
            }
        };
        let (latency, (head, mut reply)) = (started.elapsed(), reply.into_parts());
        if head.status != StatusCode::OK {
            return Err(FetchError::Status(head.status));
        }
        let declared = head.headers.get(CONTENT_LENGTH).and_then(|n| n.to_str().ok()?.parse().ok());
        let expected_bytes = declared.unwrap_or(0).min(max_bytes);
        let mut spool = self.memory.spool(expected_bytes, turn.map(|turn| &turn.has_come));
        let mut patience = Patience::new(turn.map(|turn| turn.uplink.clone()).unwrap_or_default());
        loop {
            let asked = Instant::now();
            let chunk = timeout(STALL_TIMEOUT, reply.chunk()).await;
            let Some(chunk) = chunk.map_err(|_| FetchError::TooSlow)?? else { break };
            patience.receive(chunk.len(), asked.elapsed())?;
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
        mut url: String,
        resource: Resource,
        limits: CallLimits,
    ) -> Result<http::Response<usher_net::Reply>, FetchError> {
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::get(&url)
                .header(USER_AGENT, concat!("usher/", env!("CARGO_PKG_VERSION")))
                .header(ACCEPT_ENCODING, "gzip");
            if let Some(hint) = resource.schema_hint() {
                request = request.header("ipni-cid-schema-type", hint);
            }
            let request = request.body(Bytes::new()).map_err(|_| FetchError::BadUrl)?;
            let reply = unless_stalled(self.http.open(request, limits)).await?;
            let Some(location) = reply.headers().get(LOCATION) else { return Ok(reply) };
            if !reply.status().is_redirection() {
                return Ok(reply);
            }
            let target = location.to_str().ok().and_then(|to| Url::parse(&url).ok()?.join(to).ok());
            let target = target.filter(|target| matches!(target.scheme(), "http" | "https"));
            url = target.ok_or(FetchError::BadUrl)?.into();
        }
        Err(FetchError::BadUrl)
    }
}

async fn unless_stalled<T>(
    call: impl Future<Output = Result<T, CallError>>,
) -> Result<T, CallError> {
    timeout(STALL_TIMEOUT, call).await.unwrap_or(Err(CallError::Timeout(STALL_TIMEOUT)))
}
