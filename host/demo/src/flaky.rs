//! An HTTP server that fails a share of its requests, in the ways that real publishers do.
//!
//! It writes to the socket itself, since no HTTP library resets a connection or cuts a body short
//! on request.

use std::{io, sync::Arc, time::Duration};

use axum::http::StatusCode;
use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{Instant, sleep},
};
use usher_ipni::sha256_multihash;

const LONGEST_REQUEST: u64 = 16 << 10;

/// A way for one request to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// This status, and no body.
    Status(u16),
    /// 429, with a `Retry-After` of one second.
    RateLimit,
    /// The connection is reset, with no reply.
    Reset,
    /// The connection is closed half-way through the body.
    CutShort,
    /// One byte of the body is wrong.
    WrongBytes,
    /// The right reply, but only after this long.
    Delay(Duration),
    /// 404, for every path of that publisher and for this long, as when a proxy is redeployed.
    Burst(Duration),
}

impl Failure {
    /// Those that cost a client no wait.
    pub const IMMEDIATE: [Self; 9] = [
        Self::Status(404),
        Self::Status(500),
        Self::Reset,
        Self::Status(410),
        Self::Status(502),
        Self::CutShort,
        Self::Status(403),
        Self::Status(503),
        Self::WrongBytes,
    ];

    /// Every kind, with delays and bursts of these lengths.
    pub fn all(delay: Duration, burst: Duration) -> Vec<Self> {
        let slow = [Self::RateLimit, Self::Delay(delay), Self::Burst(burst)];
        let thirds = Self::IMMEDIATE.chunks(3).zip(slow);
        thirds.flat_map(|(immediate, slow)| immediate.iter().copied().chain([slow])).collect()
    }
}

/// Chooses which requests fail, and counts them. Clones share one sequence.
///
/// Whether the nth request fails depends only on the seed. The kinds take turns, so that a short
/// run meets them all.
#[derive(Clone, Debug)]
pub struct Flakiness {
    seed: u64,
    share: f64,
    kinds: Arc<[Failure]>,
    tally: Arc<Mutex<Tally>>,
}

/// What a [`Flakiness`] has done so far. Requests that come during a burst are left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// The requests that it has seen.
    pub requests: u64,
    /// Those that it made fail.
    pub failures: u64,
}

impl Flakiness {
    /// Fails `share` of the requests, from 0 to 1.
    ///
    /// # Panics
    ///
    /// If `kinds` is empty.
    pub fn new(seed: u64, share: f64, kinds: &[Failure]) -> Self {
        assert!(!kinds.is_empty(), "there must be a way to fail");
        Self { seed, share, kinds: kinds.into(), tally: Arc::default() }
    }

    /// The counts so far.
    pub fn tally(&self) -> Tally {
        *self.tally.lock()
    }

    /// Whether each kind of failure has had its turn.
    pub fn has_used_every_kind(&self) -> bool {
        self.tally().failures >= self.kinds.len() as u64
    }

    fn draw(&self) -> Option<Failure> {
        let mut tally = self.tally.lock();
        tally.requests += 1;
        let hash =
            sha256_multihash([self.seed, tally.requests].map(u64::to_le_bytes).as_flattened());
        if f64::from((&hash[2..]).get_u32()) >= self.share * 2f64.powi(32) {
            return None;
        }
        tally.failures += 1;
        let turn = self.seed.wrapping_add(tally.failures) % self.kinds.len() as u64;
        Some(self.kinds[turn as usize])
    }
}

struct Server<F> {
    flakiness: Flakiness,
    burst_until: Mutex<Instant>,
    respond: F,
}

/// Serves GET requests with what `respond` has for their paths. Dropping it closes every connection.
pub(crate) async fn serve<F, R>(listener: TcpListener, flakiness: Flakiness, respond: F)
where
    F: Fn(String) -> R + Send + Sync + 'static,
    R: Future<Output = Result<Bytes, StatusCode>> + Send + 'static,
{
    let server = Arc::new(Server { flakiness, burst_until: Mutex::new(Instant::now()), respond });
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => _ = connections.spawn(server.clone().converse(stream)),
            // Most likely out of descriptors, until a connection ends.
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
        while connections.try_join_next().is_some() {}
    }
}

impl<F, R> Server<F>
where
    F: Fn(String) -> R,
    R: Future<Output = Result<Bytes, StatusCode>>,
{
    async fn converse(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut stream = BufReader::new(stream);
        while let Some(path) = read_request(&mut stream).await? {
            let failure = self.next_failure();
            let reply = match failure {
                Some(Failure::Reset) => return stream.get_ref().set_zero_linger(),
                Some(Failure::Status(status)) => {
                    Err(status.try_into().unwrap_or(StatusCode::INTERNAL_SERVER_ERROR))
                }
                Some(Failure::RateLimit) => Err(StatusCode::TOO_MANY_REQUESTS),
                Some(Failure::Burst(_)) => Err(StatusCode::NOT_FOUND),
                Some(Failure::Delay(delay)) => {
                    sleep(delay).await;
                    (self.respond)(path).await
                }
                Some(Failure::CutShort | Failure::WrongBytes) | None => (self.respond)(path).await,
            };
            stream.write_all(&encode(reply, failure)).await?;
            if failure == Some(Failure::CutShort) {
                break;
            }
        }
        Ok(())
    }

    fn next_failure(&self) -> Option<Failure> {
        let (mut burst_until, now) = (self.burst_until.lock(), Instant::now());
        if now < *burst_until {
            return Some(Failure::Status(404));
        }
        let failure = self.flakiness.draw();
        if let Some(Failure::Burst(length)) = failure {
            *burst_until = now + length;
        }
        failure
    }
}

/// The path of the next request, or `None` if the client has gone or does not send a GET.
async fn read_request(stream: &mut BufReader<TcpStream>) -> io::Result<Option<String>> {
    let (mut stream, mut head) = (stream.take(LONGEST_REQUEST), String::new());
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head).await? == 0 {
            return Ok(None);
        }
    }
    Ok(head.strip_prefix("GET ").and_then(|rest| rest.split(' ').next()).map(str::to_owned))
}

fn encode(reply: Result<Bytes, StatusCode>, failure: Option<Failure>) -> Vec<u8> {
    let (status, body) = match reply {
        Ok(body) => (StatusCode::OK, body),
        Err(status) => (status, Bytes::new()),
    };
    let retry_after = if failure == Some(Failure::RateLimit) { "retry-after: 1\r\n" } else { "" };
    let head = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n{retry_after}\r\n", body.len());
    let (mut bytes, middle) = ([head.as_bytes(), &body].concat(), head.len() + body.len() / 2);
    match failure {
        Some(Failure::CutShort) => bytes.truncate(middle),
        Some(Failure::WrongBytes) if !body.is_empty() => bytes[middle] ^= 1,
        _ => {}
    }
    bytes
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, SocketAddr};

    use super::*;

    const RIGHT: &str = "HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nabcd";
    const NOT_FOUND: &str = "HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n";

    async fn start(share: f64, kinds: &[Failure]) -> SocketAddr {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let addr = listener.local_addr().unwrap();
        let flakiness = Flakiness::new(0, share, kinds);
        tokio::spawn(serve(listener, flakiness, |_| async { Ok(Bytes::from("abcd")) }));
        addr
    }

    /// All that comes back on one connection for this many requests.
    async fn exchange(addr: SocketAddr, requests: usize) -> Result<String, io::ErrorKind> {
        let mut stream = TcpStream::connect(addr).await.unwrap();
        stream.write_all(&b"GET /a HTTP/1.1\r\nhost: b\r\n\r\n".repeat(requests)).await.unwrap();
        stream.shutdown().await.unwrap();
        let mut replies = String::new();
        stream.read_to_string(&mut replies).await.map(|_| replies).map_err(|error| error.kind())
    }

    #[tokio::test]
    async fn each_failure_reaches_the_client() {
        let limited =
            "HTTP/1.1 429 Too Many Requests\r\ncontent-length: 0\r\nretry-after: 1\r\n\r\n";
        for (failure, expected) in [
            (Failure::Status(404), Ok(NOT_FOUND.to_owned())),
            (Failure::RateLimit, Ok(limited.to_owned())),
            (Failure::Reset, Err(io::ErrorKind::ConnectionReset)),
            (Failure::CutShort, Ok(RIGHT.replace("abcd", "ab"))),
            (Failure::WrongBytes, Ok(RIGHT.replace("abcd", "abbd"))),
            (Failure::Delay(Duration::from_millis(1)), Ok(RIGHT.to_owned())),
        ] {
            assert_eq!(exchange(start(1.0, &[failure]).await, 1).await, expected, "{failure:?}");
        }
        assert_eq!(exchange(start(0.0, &[Failure::Reset]).await, 2).await, Ok(RIGHT.repeat(2)));
    }

    #[tokio::test]
    async fn a_burst_takes_in_later_requests_on_any_connection() {
        let addr = start(1.0, &[Failure::RateLimit, Failure::Burst(Duration::from_hours(1))]).await;
        for _ in 0..2 {
            assert_eq!(exchange(addr, 2).await, Ok(NOT_FOUND.repeat(2)));
        }
    }

    #[test]
    fn a_seed_fails_the_same_share_of_requests_in_every_way() {
        let kinds = Failure::all(Duration::ZERO, Duration::ZERO);
        let run = |seed| {
            let flakiness = Flakiness::new(seed, 0.05, &kinds);
            (0..10_000).map(|_| flakiness.draw()).collect::<Vec<_>>()
        };
        assert!(run(1) == run(1) && run(1) != run(2));
        let failures: Vec<Failure> = run(1).into_iter().flatten().collect();
        assert!((430..570).contains(&failures.len()), "{}", failures.len());
        assert!(kinds.iter().all(|kind| failures[..kinds.len()].contains(kind)));
    }
}
