//! Connections that are kept open between calls.
//!
//! A connection has no task of its own: the call that holds it drives it. That spares each call
//! two hops between tasks, and a call that is dropped takes its connection with it.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use http::header::HOST;
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use parking_lot::Mutex;

use crate::connector::{Connector, Stream};
use crate::{CallError, DialHost};

/// Together, below the 30 s after which Go's IPNI servers close an idle connection.
const MAX_IDLE_SWEEPS: u8 = 5;
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// Strangers choose whom an indexer calls, so what stays open for them has a bound.
const MAX_IDLE: usize = 4096;
/// The most that a connection reads at once, which also caps a reply's head.
const MAX_BUFFER: usize = 64 << 10;
/// A reply of this size swells a connection's buffer for good.
const SWELLING_REPLY: usize = 16 << 10;
const MAX_IDLE_SWOLLEN: usize = 128;

type Outgoing = Request<Full<Bytes>>;
/// A connection, and how many sweeps have found it idle.
type Kept = (Box<Connection>, u8);

pub(crate) struct Pool {
    connector: Connector,
    idle: Mutex<Idle>,
    sweeper: Once,
}

/// What calls must have in common to share a connection.
#[derive(PartialEq, Eq, Hash)]
struct Origin {
    scheme: Scheme,
    authority: Authority,
    dial_host: Option<DialHost>,
}

#[derive(Default)]
struct Idle {
    /// The most recently used comes last.
    by_origin: HashMap<Origin, Vec<Kept>>,
    lean: usize,
    swollen: usize,
}

struct Connection {
    host: HeaderValue,
    is_swollen: bool,
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once it has ended, since only dropping it tells those who wait on it.
    io: Option<http1::Connection<Stream, Full<Bytes>>>,
}

/// A connection on which a reply is arriving.
pub(crate) struct Lease {
    pool: Arc<Pool>,
    origin: Origin,
    connection: Box<Connection>,
}

impl Pool {
    pub(crate) fn new(connector: Connector) -> Self {
        Self { connector, idle: Mutex::default(), sweeper: Once::new() }
    }

    /// Sends `request`, whose URI is absolute, and waits for the head of the reply.
    ///
    /// It is borrowed and left empty, as each future that owned it would grow by twice its size.
    pub(crate) async fn send(
        self: &Arc<Self>,
        request: &mut Outgoing,
    ) -> Result<(Response<Incoming>, Lease), CallError> {
        let uri = std::mem::take(request.uri_mut()).into_parts();
        let no_host = || CallError::Connect("the URL has no scheme or no host".into());
        let (scheme, authority) = uri.scheme.zip(uri.authority).ok_or_else(no_host)?;
        let origin = Origin { scheme, authority, dial_host: request.extensions_mut().remove() };
        *request.uri_mut() = uri.path_and_query.map(Uri::from).unwrap_or_default();
        loop {
            let kept = self.idle.lock().take(&origin);
            let (mut connection, is_new) = match kept {
                Some(connection) => (connection, false),
                // Boxed, to keep the tasks of calls small.
                None => (Box::pin(self.open(&origin)).await?, true),
            };
            request.headers_mut().entry(HOST).or_insert_with(|| connection.host.clone());
            let head = pin!(connection.sender.try_send_request(std::mem::take(request)));
            match connection.drive(head).await {
                Ok(head) => return Ok((head, Lease { pool: self.clone(), origin, connection })),
                Err(mut failure) => match failure.take_message() {
                    // The server had closed it while it was idle.
                    Some(unsent) if !is_new => *request = unsent,
                    _ => return Err(CallError::broken(failure.error())),
                },
            }
        }
    }

    async fn open(self: &Arc<Self>, origin: &Origin) -> Result<Box<Connection>, CallError> {
        self.sweeper.call_once(|| drop(tokio::spawn(Self::sweep(Arc::downgrade(self)))));
        let Origin { scheme, authority, dial_host } = origin;
        let uri = Uri::builder().scheme(scheme.clone()).authority(authority.clone());
        let uri = uri.path_and_query("/").build().expect("the parts are those of a URI");
        let stream = self.connector.connect(uri, dial_host.as_ref()).await;
        let stream = stream.map_err(CallError::unconnected)?;
        // Requests are small, and one buffer is cheaper to write than two.
        let handshake =
            http1::Builder::new().max_buf_size(MAX_BUFFER).writev(false).handshake(stream).await;
        let (sender, io) = handshake.map_err(|error| CallError::broken(&error))?;
        let host = host_header(origin);
        Ok(Box::new(Connection { host, is_swollen: false, sender, io: Some(io) }))
    }

    async fn sweep(pool: Weak<Self>) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let Some(pool) = pool.upgrade() else { return };
            let _closed_outside_the_lock = pool.idle.lock().take_expired();
        }
    }
}

impl Idle {
    fn keep(&mut self, origin: Origin, connection: Box<Connection>) {
        let limit = if connection.is_swollen { MAX_IDLE_SWOLLEN } else { MAX_IDLE };
        let count = self.count_of(&connection);
        if *count < limit {
            *count += 1;
            self.by_origin.entry(origin).or_default().push((connection, 0));
        }
    }

    fn take(&mut self, origin: &Origin) -> Option<Box<Connection>> {
        let (connection, _) = self.by_origin.get_mut(origin)?.pop()?;
        *self.count_of(&connection) -= 1;
        Some(connection)
    }

    fn take_expired(&mut self) -> Vec<Kept> {
        let mut expired = Vec::new();
        self.by_origin.retain(|_, kept| {
            kept.iter_mut().for_each(|(_, sweeps)| *sweeps += 1);
            expired.extend(kept.extract_if(.., |(_, sweeps)| *sweeps == MAX_IDLE_SWEEPS));
            !kept.is_empty()
        });
        expired.iter().for_each(|(connection, _)| *self.count_of(connection) -= 1);
        expired
    }

    fn count_of(&mut self, connection: &Connection) -> &mut usize {
        if connection.is_swollen { &mut self.swollen } else { &mut self.lean }
    }
}

impl Connection {
    fn drive<F: Future + Unpin>(&mut self, mut work: F) -> impl Future<Output = F::Output> {
        poll_fn(move |cx| {
            self.io.take_if(|io| Pin::new(io).poll(cx).is_ready());
            Pin::new(&mut work).poll(cx)
        })
    }
}

impl Lease {
    /// Reads from the connection until `work`, which waits for the reply's body, is done.
    pub(crate) fn drive<F: Future + Unpin>(&mut self, work: F) -> impl Future<Output = F::Output> {
        self.connection.drive(work)
    }

    /// Keeps the connection for another call, or closes it if some of the reply is still to come.
    pub(crate) fn give_back(mut self, received: usize) {
        self.connection.is_swollen |= received >= SWELLING_REPLY;
        if self.connection.sender.is_ready() {
            self.pool.idle.lock().keep(self.origin, self.connection);
        }
    }
}

/// Without any user name, and without the port if it is the scheme's own or another host is dialled.
fn host_header(Origin { scheme, authority, dial_host }: &Origin) -> HeaderValue {
    let usual = if *scheme == Scheme::HTTPS { 443 } else { 80 };
    let host = match authority.port_u16().filter(|&port| port != usual && dial_host.is_none()) {
        Some(port) => format!("{}:{port}", authority.host()),
        None => authority.host().to_owned(),
    };
    host.try_into().expect("what may be in a URI may be in a header")
}
