//! A pooled HTTP and HTTPS client, with a deadline and a size cap on every reply.

use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use tokio::time::{Instant, timeout_at};

use crate::connector::{BoxError, Connector, Forbidden};
use crate::pool::{Lease, Pool};

/// An HTTP/1.1 client. Clones share one pool of connections. Redirects are not followed.
#[derive(Clone)]
pub struct Client(Arc<Pool>);

/// What one call may cost.
#[derive(Clone, Copy, Debug)]
pub struct CallLimits {
    /// From the start of the call to the last byte of the reply.
    pub timeout: Duration,
    /// The largest body to accept.
    pub max_bytes: usize,
}

/// A request extension: the name or IP address to connect to, in place of the URL's host.
///
/// The port is still the URL's, and the certificate must still be for the URL's host. That host is
/// also the `Host` header, without a port, as go-libp2p sends it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DialHost(pub String);

/// The body of a reply that is still arriving, under the limits of its call.
pub struct Reply {
    body: Incoming,
    /// The connection, unless it has a task of its own.
    lease: Option<Lease>,
    limits: CallLimits,
    deadline: Instant,
    received: usize,
}

/// Why a call has no whole reply. A reply with any status is not an error.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// No connection was made, so the request was certainly not sent.
    #[error("cannot connect: {0}")]
    Connect(String),
    /// The client's address filter refused the host; nothing was sent.
    #[error("the address {0} is not allowed")]
    Forbidden(IpAddr),
    /// The deadline passed. The server may have acted.
    #[error("no reply within {0:?}")]
    Timeout(Duration),
    /// The body is over the cap.
    #[error("the reply is over the limit of {0} bytes")]
    TooLarge(usize),
    /// The connection broke, or did not speak HTTP. The server may have acted.
    #[error("the connection failed: {0}")]
    Broken(String),
}

impl Client {
    /// A client that connects to any address.
    pub fn new() -> Self {
        Self::with_address_filter(|_| true)
    }

    /// A client that connects only to addresses that `allows` accepts.
    ///
    /// The filter sees the very addresses that are dialled, after name lookup, so DNS cannot
    /// get around it. IPv4 addresses mapped into IPv6 are shown to it as IPv4.
    pub fn with_address_filter(allows: impl Fn(IpAddr) -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(Pool::new(Connector::new(allows))))
    }

    /// Gets `uri`, and reads the whole reply.
    pub async fn get(&self, uri: Uri, limits: CallLimits) -> Result<Response<Bytes>, CallError> {
        let mut request = Request::new(Bytes::new());
        *request.uri_mut() = uri;
        self.send(request, limits).await
    }

    /// Sends `request`, and reads the whole reply.
    pub async fn send(
        &self,
        request: Request<Bytes>,
        limits: CallLimits,
    ) -> Result<Response<Bytes>, CallError> {
        let (head, reply) = self.start(&mut request.map(Full::new), limits).await?.into_parts();
        Ok(Response::from_parts(head, reply.bytes().await?))
    }

    /// Sends `request`, and returns as soon as the head of the reply has arrived.
    pub async fn open(
        &self,
        request: Request<Bytes>,
        limits: CallLimits,
    ) -> Result<Response<Reply>, CallError> {
        self.start(&mut request.map(Full::new), limits).await
    }

    async fn start(
        &self,
        request: &mut Request<Full<Bytes>>,
        limits: CallLimits,
    ) -> Result<Response<Reply>, CallError> {
        let deadline = Instant::now() + limits.timeout;
        let (response, lease) = timeout_at(deadline, self.0.send(request))
            .await
            .map_err(|_| CallError::Timeout(limits.timeout))??;
        let mut response = Reply::under_limits(response, limits, deadline)?;
        response.body_mut().lease = Some(lease);
        Ok(response)
    }
}

impl Default for Client {
    fn default() -> Self {
        Self::new()
    }
}

impl Reply {
    /// Holds the body of `response` to `limits`, whose timeout ends at `deadline`.
    pub fn under_limits(
        response: Response<Incoming>,
        limits: CallLimits,
        deadline: Instant,
    ) -> Result<Response<Self>, CallError> {
        if response.body().size_hint().lower() > limits.max_bytes as u64 {
            return Err(CallError::TooLarge(limits.max_bytes));
        }
        Ok(response.map(|body| Self { body, lease: None, limits, deadline, received: 0 }))
    }

    /// The next piece of the body, or `None` at its end. Safe to cancel.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, CallError> {
        while !self.body.is_end_stream() {
            let frame = match &mut self.lease {
                Some(lease) => timeout_at(self.deadline, lease.drive(self.body.frame())).await,
                None => timeout_at(self.deadline, self.body.frame()).await,
            };
            let frame = frame.map_err(|_| CallError::Timeout(self.limits.timeout))?;
            let Some(frame) = frame else { break };
            let frame = frame.map_err(|error| CallError::broken(&error))?;
            let Ok(chunk) = frame.into_data() else { continue };
            self.received += chunk.len();
            if self.received > self.limits.max_bytes {
                return Err(CallError::TooLarge(self.limits.max_bytes));
            }
            return Ok(Some(chunk));
        }
        Ok(None)
    }

    /// The rest of the body. A body that arrives in one piece is not copied.
    pub async fn bytes(mut self) -> Result<Bytes, CallError> {
        let Some(first) = self.chunk().await? else { return Ok(Bytes::new()) };
        let Some(second) = self.chunk().await? else { return Ok(first) };
        let declared_rest = self.body.size_hint().lower() as usize;
        let mut whole = Vec::with_capacity(first.len() + second.len() + declared_rest);
        whole.extend_from_slice(&first);
        whole.extend_from_slice(&second);
        // Letting go of the pieces lets hyper reuse its read buffer.
        drop((first, second));
        while let Some(chunk) = self.chunk().await? {
            whole.extend_from_slice(&chunk);
        }
        Ok(whole.into())
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if let Some(lease) = self.lease.take() {
            lease.give_back(self.received);
        }
    }
}

impl CallError {
    pub(crate) fn unconnected(error: BoxError) -> Self {
        let cause = root_cause(&*error);
        match cause.downcast_ref() {
            Some(Forbidden(ip)) => Self::Forbidden(*ip),
            None => Self::Connect(cause.to_string()),
        }
    }

    pub(crate) fn broken(error: &hyper::Error) -> Self {
        Self::Broken(root_cause(error).to_string())
    }
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}

#[cfg(test)]
mod tests;
