//! Serving HTTP/1.1 to clients that may be slow, idle, huge or many.

mod bodies;
mod crowd;
mod replies;
mod watchdog;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::DefaultBodyLimit;
use axum::response::{IntoResponse, Response};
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
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use self::bodies::Bodies;
use self::crowd::{Crowd, Guest};
use self::replies::Replies;
use self::watchdog::{Phase, Watchdog, Watched};

const KIB: usize = 1 << 10;
/// The most that one connection buffers, which also caps a request's head.
const MAX_BUFFER: usize = 32 * KIB;
/// How long a refused client may go on sending. Closing at once would reset the connection,
/// and the client would never see why.
const LINGER: Duration = Duration::from_secs(1);
/// How many connections beyond the limit are told why; any more are just closed.
const MAX_REFUSALS: usize = 256;
const FULL: &str = "too many connections; try again shortly";

/// A status, and the reason for it.
type Refusal = (StatusCode, String);

/// What one port puts up with.
#[derive(Clone, Copy, Debug)]
pub struct ServerLimits {
    /// Larger request bodies get 413. Default: 1 MiB.
    pub max_body: usize,
    /// A further connection takes the place of an idle or slow one, and the loser gets 503.
    /// Default: 8,192, or a quarter of the descriptor limit.
    pub max_connections: usize,
    /// A request that takes longer to arrive gets 408; each 256 KiB of body earns as much time
    /// again. After a quarter of it, a large reply that is still unread makes way for others that
    /// need its memory. Default: 10 s.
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
        bodies: Bodies::new(limits.max_body),
        replies: Replies::new(limits.request_timeout / 4),
        shutdown: shutdown.clone(),
    });
    let (mut connections, mut refusals) = (JoinSet::new(), JoinSet::new());
    let mut crowd = Crowd::default();
    loop {
        let accepted = tokio::select! {
            biased;
            () = shutdown.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            Some(_) = refusals.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((stream, _))
                if connections.len() < limits.max_connections || crowd.dismiss_one() =>
            {
                let guest = crowd.admit(Watchdog::new(&limits), shutdown.child_token());
                connections.spawn(server.clone().converse(stream, guest));
            }
            Ok((stream, _)) if refusals.len() < MAX_REFUSALS => {
                refusals.spawn(hang_up(stream, StatusCode::SERVICE_UNAVAILABLE, FULL));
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
    bodies: Bodies,
    replies: Replies,
    shutdown: CancellationToken,
}

/// Why a connection is no longer served.
enum End {
    Closed,
    Expired,
    Dismissed,
}

impl Server {
    async fn converse(self: Arc<Self>, mut stream: TcpStream, guest: Arc<Guest>) {
        _ = stream.set_nodelay(true);
        let watchdog = &guest.watchdog;
        let end = {
            let io = TokioIo::new(Watched::new(&mut stream, watchdog));
            let service = service_fn(|request| self.respond(request, &guest));
            let mut connection = pin!(
                http1::Builder::new()
                    .header_read_timeout(None)
                    .max_buf_size(MAX_BUFFER)
                    .serve_connection(io, service)
            );
            tokio::select! {
                biased;
                _ = &mut connection => End::Closed,
                () = watchdog.expired() => End::Expired,
                () = guest.leave.cancelled() => {
                    if self.shutdown.is_cancelled() || watchdog.is(Phase::Handling) {
                        connection.as_mut().graceful_shutdown();
                        tokio::select! { _ = connection => {}, () = watchdog.expired() => {} }
                        return;
                    }
                    End::Dismissed
                }
            }
        };
        match end {
            End::Closed => _ = guest.leave.run_until_cancelled(linger(stream)).await,
            // Unasked, an answer would be taken for that of the client's next request.
            _ if !watchdog.is(Phase::Receiving) => {}
            End::Expired => {
                let why = "the request arrived too slowly";
                let last_words = hang_up(stream, StatusCode::REQUEST_TIMEOUT, why);
                guest.leave.run_until_cancelled(last_words).await;
            }
            // Its place is taken, so it cannot linger.
            End::Dismissed => say(&stream, StatusCode::SERVICE_UNAVAILABLE, FULL),
        }
    }

    async fn respond(&self, request: Request<Incoming>, guest: &Arc<Guest>) -> Result<Response, !> {
        let Guest { watchdog, leave } = &**guest;
        let (head, body) = request.into_parts();
        let reply = match self.bodies.read(body, watchdog).await {
            Ok((body, _share_of_budget)) => {
                watchdog.enter(Phase::Handling);
                let reply = self.router.clone().oneshot(Request::from_parts(head, body)).await?;
                self.replies.charge(reply, leave).await
            }
            Err(refusal) => Err(refusal),
        };
        Ok(reply.unwrap_or_else(refuse).map(|body| watch(body, guest)))
    }
}

/// Lets the watchdog know when the last of a reply has been handed to hyper.
fn watch(body: Body, guest: &Arc<Guest>) -> Body {
    if body.size_hint().exact().is_some() {
        guest.watchdog.enter(Phase::Flushing);
        return body;
    }
    guest.watchdog.enter(Phase::Streaming);
    let guest = guest.clone();
    Body::new(body.with_trailers(async move {
        guest.watchdog.pass(Phase::Streaming, Phase::Flushing);
        None
    }))
}

fn too_many(what: &str) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, format!("too many large {what} at once; try again shortly"))
}

fn refuse((status, why): Refusal) -> Response {
    let mut response = (status, [(CONNECTION, "close")], why + "\n").into_response();
    if status == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}

/// Answers a connection that hyper is not serving, and closes it.
async fn hang_up(stream: TcpStream, status: StatusCode, why: &str) {
    _ = timeout(LINGER, stream.writable()).await;
    say(&stream, status, why);
    linger(stream).await;
}

fn say(stream: &TcpStream, status: StatusCode, why: &str) {
    let length = why.len() + 1;
    let response = format!(
        "HTTP/1.1 {status}\r\nconnection: close\r\nretry-after: 1\r\n\
         content-type: text/plain\r\ncontent-length: {length}\r\n\r\n{why}\n"
    );
    _ = stream.try_write(response.as_bytes());
}

async fn linger(mut stream: TcpStream) {
    _ = stream.shutdown().await;
    _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}
