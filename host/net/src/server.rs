//! Serving HTTP/1.1 to clients that may be slow, idle, huge or many.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::DefaultBodyLimit;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::header::{CONNECTION, RETRY_AFTER};
use http::{HeaderValue, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::watchdog::{Phase, Watchdog, Watched};

const KIB: usize = 1 << 10;
/// The most that one connection buffers, which also caps a request's head.
const MAX_BUFFER: usize = 64 * KIB;
/// Bodies up to this size are always read, so big uploads cannot crowd out small requests.
const SMALL_BODY: usize = 16 * KIB;
/// What the larger bodies on one port may hold together, beyond one of the largest size.
const BODY_BUDGET: usize = 32 * KIB * KIB;
/// Replies up to this size are always sent, so large ones cannot crowd out ordinary ones.
const SMALL_REPLY: u64 = 64 << 10;
/// What the larger replies on one port may hold together until their clients have read them.
const REPLY_BUDGET: u32 = 256 << 20;
/// A body must arrive at this many bytes per request timeout, or faster.
const MIN_BODY_PROGRESS: usize = 256 * KIB;
/// How long a refused client may go on sending. Closing at once would reset the connection,
/// and the client would never see why.
const LINGER: Duration = Duration::from_secs(1);
/// How many connections beyond the limit are told why; any more are just closed.
const MAX_REFUSALS: usize = 256;

/// What one port puts up with.
#[derive(Clone, Copy, Debug)]
pub struct ServerLimits {
    /// Larger request bodies get 413. Default: 1 MiB.
    pub max_body: usize,
    /// Further connections get 503. Default: 8,192, or a quarter of the descriptor limit.
    pub max_connections: usize,
    /// A request that takes longer to arrive gets 408; each 256 KiB of body earns as much time
    /// again. Default: 10 s.
    pub request_timeout: Duration,
    /// A connection is closed after this long without a request, or with a response that makes
    /// no progress, so a long-lived stream needs a heartbeat. Default: 60 s.
    pub idle_timeout: Duration,
    /// How long requests under way may take to finish at shutdown. Default: 5 s.
    pub shutdown_grace: Duration,
}

impl Default for ServerLimits {
    fn default() -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            max_body: KIB * KIB,
            max_connections: (descriptors / 4).min(8192) as usize,
            request_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(60),
            shutdown_grace: Duration::from_secs(5),
        }
    }
}

/// Lets the process open as many files and sockets as the system allows it.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // macOS reports no hard limit, yet refuses a soft one above OPEN_MAX.
    let current = maximum.or(Some(10_240));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

/// Serves `router` until `shutdown`, then lets the requests under way finish.
///
/// A handler is called once its request has arrived whole, so it never waits on a client.
pub async fn serve(
    listener: TcpListener,
    mut router: Router,
    limits: ServerLimits,
    shutdown: CancellationToken,
) {
    // A layer costs allocations on every request, so add it only where axum's cap would bite.
    if limits.max_body > 2 * KIB * KIB {
        router = router.layer(DefaultBodyLimit::disable());
    }
    let server = Arc::new(Server {
        // `with_state` builds each route once, instead of once per request.
        router: router.with_state(()),
        limits,
        body_budget: Semaphore::new(limits.max_body + BODY_BUDGET),
        reply_budget: Arc::new(Semaphore::new(REPLY_BUDGET as usize)),
    });
    let mut connections = JoinSet::new();
    let mut refusals = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            biased;
            () = shutdown.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            Some(_) = refusals.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((stream, _)) if connections.len() < limits.max_connections => {
                connections.spawn(server.clone().converse(stream, shutdown.child_token()));
            }
            Ok((stream, _)) if refusals.len() < MAX_REFUSALS => {
                let why = "too many connections; try again shortly";
                refusals.spawn(hang_up(stream, StatusCode::SERVICE_UNAVAILABLE, why));
            }
            Ok(_) => {}
            Err(error) => {
                // Usually a lack of descriptors, which passes as connections close.
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    let finished = async { while connections.join_next().await.is_some() {} };
    _ = timeout(limits.shutdown_grace, finished).await;
}

struct Server {
    router: Router,
    limits: ServerLimits,
    body_budget: Semaphore,
    reply_budget: Arc<Semaphore>,
}

impl Server {
    async fn converse(self: Arc<Self>, mut stream: TcpStream, shutdown: CancellationToken) {
        _ = stream.set_nodelay(true);
        let watchdog = Watchdog::new(&self.limits);
        let expired = {
            let io = TokioIo::new(Watched { stream: &mut stream, watchdog: &watchdog });
            let service = service_fn(|request| self.respond(request, &watchdog));
            let mut connection = pin!(
                http1::Builder::new()
                    .header_read_timeout(None)
                    .max_buf_size(MAX_BUFFER)
                    .serve_connection(io, service)
            );
            tokio::select! {
                biased;
                _ = &mut connection => None,
                phase = watchdog.expired() => Some(phase),
                () = shutdown.cancelled() => {
                    connection.as_mut().graceful_shutdown();
                    _ = connection.await;
                    return;
                }
            }
        };
        match expired {
            Some(Phase::Receiving) => {
                hang_up(stream, StatusCode::REQUEST_TIMEOUT, "the request arrived too slowly").await
            }
            Some(_) => {}
            None => linger(stream).await,
        }
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
        watchdog: &Watchdog,
    ) -> Result<Response, Infallible> {
        let (head, body) = request.into_parts();
        let response = match self.read_body(body, watchdog).await {
            Ok((body, _share_of_budget)) => {
                watchdog.enter(Phase::Handling);
                let response = self.router.clone().oneshot(Request::from_parts(head, body)).await?;
                match response.body().size_hint().exact() {
                    Some(size) if size > SMALL_REPLY => self.within_budget(response, size).await,
                    _ => response,
                }
            }
            Err((status, why)) => refusal(status, &why),
        };
        watchdog.enter(Phase::Idle);
        Ok(response)
    }

    /// Charges a reply to the budget for as long as a slow client keeps it in memory.
    async fn within_budget(&self, response: Response, size: u64) -> Response {
        let size = size.min(REPLY_BUDGET.into()) as u32;
        let Ok(_share) = self.reply_budget.clone().try_acquire_many_owned(size) else {
            let why = "too many large replies at once; try again shortly";
            return refusal(StatusCode::SERVICE_UNAVAILABLE, why);
        };
        let (head, body) = response.into_parts();
        let Ok(whole) = body.collect().await else {
            return refusal(StatusCode::INTERNAL_SERVER_ERROR, "the reply broke off");
        };
        let unsent = Unsent { body: whole.to_bytes(), _share };
        Response::from_parts(head, Bytes::from_owner(unsent).into())
    }

    async fn read_body(
        &self,
        mut body: Incoming,
        watchdog: &Watchdog,
    ) -> Result<(Body, Option<SemaphorePermit<'_>>), (StatusCode, String)> {
        let max = self.limits.max_body;
        let mut whole = Vec::new();
        let mut share: Option<SemaphorePermit<'_>> = None;
        while !body.is_end_stream() {
            check_size((whole.len() as u64).saturating_add(body.size_hint().lower()), max)?;
            let Some(frame) = body.frame().await else { break };
            let frame = frame.map_err(|error| {
                (StatusCode::BAD_REQUEST, format!("cannot read the request body: {error}"))
            })?;
            let chunk: Bytes = frame.into_data().unwrap_or_default();
            let size = whole.len() + chunk.len();
            check_size(size as u64, max)?;
            if whole.is_empty() && size <= SMALL_BODY && body.is_end_stream() {
                return Ok((chunk.into(), None));
            }
            if size > SMALL_BODY {
                let permit =
                    self.body_budget.try_acquire_many(chunk.len() as u32).map_err(|_| {
                        let why = "too many large requests at once; try again shortly";
                        (StatusCode::SERVICE_UNAVAILABLE, why.to_owned())
                    })?;
                match &mut share {
                    Some(held) => held.merge(permit),
                    None => share = Some(permit),
                }
            }
            if size / MIN_BODY_PROGRESS > whole.len() / MIN_BODY_PROGRESS {
                watchdog.enter(Phase::Receiving);
            }
            whole.extend_from_slice(&chunk);
        }
        Ok((if whole.is_empty() { Body::empty() } else { whole.into() }, share))
    }
}

struct Unsent {
    body: Bytes,
    _share: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

fn refusal(status: StatusCode, why: &str) -> Response {
    let mut response = (status, [(CONNECTION, "close")], format!("{why}\n")).into_response();
    if status == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}

fn check_size(size: u64, max: usize) -> Result<(), (StatusCode, String)> {
    if size > max as u64 {
        let why = format!("the request body is over the limit of {max} bytes");
        return Err((StatusCode::PAYLOAD_TOO_LARGE, why));
    }
    Ok(())
}

/// Answers a connection that hyper is not serving, and closes it.
async fn hang_up(stream: TcpStream, status: StatusCode, why: &str) {
    let length = why.len() + 1;
    let response = format!(
        "HTTP/1.1 {status}\r\nconnection: close\r\nretry-after: 1\r\n\
         content-type: text/plain\r\ncontent-length: {length}\r\n\r\n{why}\n"
    );
    _ = timeout(LINGER, stream.writable()).await;
    _ = stream.try_write(response.as_bytes());
    linger(stream).await;
}

async fn linger(mut stream: TcpStream) {
    _ = stream.shutdown().await;
    _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}
