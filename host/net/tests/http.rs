//! The server and the client against each other, and against peers that misbehave.

use std::assert_matches;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::routing::{get, put};
use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use http::Request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use usher_net::{CallError, CallLimits, CancellationToken, Client, ServerLimits, serve};

const AMPLE: CallLimits = CallLimits { timeout: Duration::from_secs(30), max_bytes: 1 << 24 };
/// Two of these do not fit in a port's budget for replies.
const LARGE: usize = 150 << 20;
const ECHO: &[u8] = b"PUT /echo HTTP/1.1\r\n\r\n";
const BRIEF: Duration = Duration::from_millis(200);

struct Server {
    addr: SocketAddr,
    shutdown: CancellationToken,
    task: JoinHandle<()>,
    /// Told when `/never` is being handled.
    begun: Arc<Notify>,
}

impl Server {
    async fn start(limits: ServerLimits) -> Self {
        let endless = async || {
            let chunks =
                std::iter::repeat_with(|| Ok::<_, std::io::Error>(Bytes::from(vec![0; 4096])));
            Body::from_stream(futures::stream::iter(chunks))
        };
        let drip = async || {
            let drop = |wait| tokio::time::sleep(wait).map(|()| Ok::<_, String>("."));
            Body::from_stream(futures::stream::iter([Duration::ZERO, 3 * BRIEF]).then(drop))
        };
        let slow = async || {
            tokio::time::sleep(3 * BRIEF).await;
            "done"
        };
        let begun = Arc::new(Notify::new());
        let never = async |State(begun): State<Arc<Notify>>| {
            begun.notify_one();
            std::future::pending::<()>().await
        };
        let router = Router::new()
            .route("/echo", put(async |body: Bytes| body))
            .route("/drip", get(drip))
            .route("/endless", get(endless))
            .route("/large", get(async || vec![0; LARGE]))
            .route("/slow", get(slow))
            .route("/never", get(never))
            .with_state(begun.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (addr, shutdown) = (listener.local_addr().unwrap(), CancellationToken::new());
        Self {
            addr,
            task: tokio::spawn(serve(listener, router, limits, shutdown.clone())),
            shutdown,
            begun,
        }
    }

    fn uri(&self, path: &str) -> http::Uri {
        format!("http://{}{path}", self.addr).parse().unwrap()
    }

    async fn open(&self, request: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(self.addr).await.unwrap();
        stream.write_all(request).await.unwrap();
        stream
    }

    /// Everything that the server says to `request` before it closes the connection.
    async fn answer(&self, request: &[u8]) -> String {
        let mut answer = String::new();
        self.open(request).await.read_to_string(&mut answer).await.unwrap();
        answer
    }
}

#[tokio::test]
async fn a_body_is_served_up_to_the_limit_and_refused_beyond() {
    let max_body = 3 << 20;
    let server = Server::start(ServerLimits { max_body, ..Default::default() }).await;
    for size in [0, 100, max_body] {
        let body: Bytes = (0..size).map(|i| i as u8).collect();
        let request = Request::put(server.uri("/echo")).body(body.clone()).unwrap();
        assert!(*Client::new().send(request, AMPLE).await.unwrap().body() == body);
    }
    let over = "x".repeat(max_body + 1);
    for rest in [
        format!("content-length: {}\r\n\r\n", 1u64 << 50),
        format!("content-length: {}\r\n\r\n{over}", over.len()),
        format!("transfer-encoding: chunked\r\n\r\n{:x}\r\n{over}\r\n", over.len()),
    ] {
        let answer = server.answer(format!("PUT /echo HTTP/1.1\r\n{rest}").as_bytes()).await;
        assert!(answer.starts_with("HTTP/1.1 413") && answer.contains("3145728"), "{answer}");
    }
}

#[tokio::test]
async fn slow_clients_are_cut_off_but_slow_handlers_are_not() {
    let limits = ServerLimits { request_timeout: BRIEF, idle_timeout: BRIEF, ..Default::default() };
    let server = Server::start(limits).await;
    for request in ["", "PUT /ec", "PUT /echo HTTP/1.1\r\ncontent-length: 9\r\n\r\nabc"] {
        assert!(server.answer(request.as_bytes()).await.starts_with("HTTP/1.1 408"));
    }
    // The answer ends only because the idle connection is closed.
    assert!(server.answer(b"GET /slow HTTP/1.1\r\n\r\n").await.ends_with("done"));
}

#[tokio::test]
async fn a_client_that_closes_its_half_is_answered_unless_that_means_waiting() {
    let server = Server::start(ServerLimits::default()).await;
    let answer = async |request: &[u8]| {
        let (mut stream, mut answer) = (server.open(b"").await, String::new());
        // A server that is already waiting learns of the request and the end together.
        tokio::time::sleep(BRIEF / 10).await;
        stream.write_all(request).await.unwrap();
        stream.shutdown().await.unwrap();
        stream.read_to_string(&mut answer).await.unwrap();
        answer
    };
    assert!(answer(b"PUT /echo HTTP/1.1\r\ncontent-length: 3\r\n\r\nabc").await.ends_with("abc"));
    assert!(answer(b"GET /nothing HTTP/1.1\r\n\r\n").await.starts_with("HTTP/1.1 404"));
    assert_eq!(answer(b"GET /slow HTTP/1.1\r\n\r\n").await, "");
}

#[tokio::test]
async fn a_pipelined_request_does_not_cut_short_the_reply_before_it() {
    let server = Server::start(ServerLimits { request_timeout: BRIEF, ..Default::default() }).await;
    let (mut stream, mut answer) =
        (server.open(b"GET /drip HTTP/1.1\r\n\r\n").await, String::new());
    stream.read_u8().await.unwrap();
    stream.write_all(b"GET /nothing HTTP/1.1\r\nconnection: close\r\n\r\n").await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    assert!(answer.contains("HTTP/1.1 404"), "{answer}");
}

#[tokio::test]
async fn a_slow_request_is_cut_off_after_a_reply_of_either_kind() {
    let server = Server::start(ServerLimits { request_timeout: BRIEF, ..Default::default() }).await;
    for (path, end) in [("/slow", "done"), ("/drip", "0\r\n\r\n")] {
        let mut stream = server.open(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes()).await;
        let mut answer = String::new();
        while !answer.ends_with(end) {
            answer.push(stream.read_u8().await.unwrap().into());
        }
        stream.write_all(b"PUT /ec").await.unwrap();
        stream.read_to_string(&mut answer).await.unwrap();
        assert!(answer.contains(&format!("{end}HTTP/1.1 408")), "{answer}");
    }
}

#[tokio::test]
async fn at_a_full_port_a_slow_connection_makes_way_and_is_told_why() {
    let server = Server::start(ServerLimits { max_connections: 2, ..Default::default() }).await;
    let mut regular = server.open(ECHO).await;
    regular.read_u8().await.unwrap();
    let (mut slow, mut last_words) = (server.open(b"PUT /ec").await, String::new());
    tokio::time::sleep(BRIEF).await;

    assert_eq!(Client::new().get(server.uri("/slow"), AMPLE).await.unwrap().body(), "done");
    slow.read_to_string(&mut last_words).await.unwrap();
    assert!(last_words.starts_with("HTTP/1.1 503") && last_words.contains("too many connections"));
    regular.write_all(b"GET /slow HTTP/1.1\r\nconnection: close\r\n\r\n").await.unwrap();
    regular.read_to_string(&mut last_words).await.unwrap();
    assert!(last_words.ends_with("done"));
}

#[tokio::test]
async fn at_a_port_full_of_work_the_newcomer_is_told_why() {
    let server = Server::start(ServerLimits { max_connections: 1, ..Default::default() }).await;
    let _working = server.open(b"GET /never HTTP/1.1\r\n\r\n").await;
    server.begun.notified().await;
    let answer = server.answer(ECHO).await;
    assert!(answer.starts_with("HTTP/1.1 503") && answer.contains("too many connections"));
}

#[tokio::test]
async fn unread_replies_hold_a_bounded_amount_and_keep_out_only_large_ones() {
    let request_timeout = Duration::from_hours(1);
    let server = Server::start(ServerLimits { request_timeout, ..Default::default() }).await;
    let large = b"GET /large HTTP/1.1\r\nconnection: close\r\n\r\n";
    let mut dawdler = server.open(large).await;
    dawdler.read_u8().await.unwrap();
    let answer = server.answer(large).await;
    assert!(answer.starts_with("HTTP/1.1 503") && answer.contains("too many large replies"));
    assert_eq!(Client::new().get(server.uri("/slow"), AMPLE).await.unwrap().body(), "done");

    tokio::io::copy(&mut dawdler, &mut tokio::io::sink()).await.unwrap();
    let mut status = [0; 12];
    server.open(large).await.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
}

#[tokio::test]
async fn shutdown_finishes_the_request_under_way() {
    let server = Server::start(ServerLimits::default()).await;
    let head = b"PUT /echo HTTP/1.1\r\ncontent-length: 4\r\nexpect: 100-continue\r\n\r\n";
    let mut stream = server.open(head).await;
    stream.read_u8().await.unwrap();
    server.shutdown.cancel();
    stream.write_all(b"last").await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    assert!(answer.ends_with("last"), "{answer}");
    let uri = server.uri("/slow");
    server.task.await.unwrap();
    assert_matches!(Client::new().get(uri, AMPLE).await, Err(CallError::Connect(_)));
}

#[tokio::test]
async fn a_reply_is_held_to_its_deadline_and_cap() {
    let server = Server::start(ServerLimits::default()).await;
    let endless = Client::new().get(server.uri("/endless"), AMPLE).await;
    assert_eq!(endless.unwrap_err(), CallError::TooLarge(AMPLE.max_bytes));
    let slow = Client::new().get(server.uri("/slow"), CallLimits { timeout: BRIEF, ..AMPLE }).await;
    assert_eq!(slow.unwrap_err(), CallError::Timeout(BRIEF));
}

#[tokio::test]
async fn the_address_filter_sees_literals_and_names() {
    let port = Server::start(ServerLimits::default()).await.addr.port();
    let client = Client::with_address_filter(|ip| !ip.is_loopback());
    for host in ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "2130706433"] {
        let result = client.get(format!("http://{host}:{port}/").parse().unwrap(), AMPLE).await;
        assert_matches!(result, Err(CallError::Forbidden(_)), "{host}");
    }
}
