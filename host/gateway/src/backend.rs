//! One find server, and the ways in which asking it can fail.

use std::{borrow::Cow, fmt, str::FromStr, sync::Arc, time::Instant};

use bytes::Bytes;
use http::{
    HeaderValue, Method, Request, Response, StatusCode, Uri, header,
    uri::{PathAndQuery, Scheme},
};
use usher_ipni::lookup::JSON;
use usher_net::{CallError, CallLimits, Client, Reply};

use crate::{
    health::Health,
    metrics::{BackendMetrics, Metrics},
};

/// The scheme, host and port of a backend. As in indexstar, a path in its URL is not used.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin(Uri);

/// Text that is not an [`Origin`].
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a URL of the form http://host:port or https://host")]
pub struct InvalidOrigin(String);

pub(crate) struct Backend {
    pub(crate) origin: Origin,
    pub(crate) client: Client,
    pub(crate) health: Health,
    pub(crate) metrics: BackendMetrics,
}

/// Why a backend's answer is missing, or incomplete.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("it is down, and was not asked")]
    Skipped,
    #[error(transparent)]
    Call(#[from] CallError),
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("its answer is invalid: {0}")]
    Invalid(Cow<'static, str>),
    #[error("the gateway is holding too many large answers")]
    Busy,
}

impl Backend {
    pub(crate) fn new(origin: Origin, metrics: &Metrics) -> Self {
        Self {
            // A client of its own keeps backends from contending for one pool of connections.
            client: Client::new(),
            health: Health::default(),
            metrics: metrics.of_backend(&origin),
            origin,
        }
    }

    /// Gets `path`, and has `read` take in the body of a 200. A 404 gives `None`.
    pub(crate) fn ask<T, F: Future<Output = Result<T, Failure>>>(
        self: &Arc<Self>,
        path: &PathAndQuery,
        accept: &'static str,
        limits: CallLimits,
        read: impl FnOnce(Response<Reply>) -> F,
    ) -> impl Future<Output = Result<Option<T>, Failure>> {
        let request = move || self.request(path, accept);
        self.call(request, |status| status == StatusCode::NOT_FOUND, limits, read)
    }

    /// The same for a question that is posted as JSON. A backend without the route gives `None`.
    pub(crate) async fn post<T, F: Future<Output = Result<T, Failure>>>(
        self: &Arc<Self>,
        path: &PathAndQuery,
        body: &Bytes,
        limits: CallLimits,
        read: impl FnOnce(Response<Reply>) -> F,
    ) -> Result<Option<T>, Failure> {
        let request = || {
            let mut request = self.request(path, JSON).map(|_| body.clone());
            *request.method_mut() = Method::POST;
            request.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
            request
        };
        // A server that expects no body may refuse it before it looks at the path.
        let lacks_route = |status: StatusCode| matches!(status.as_u16(), 404 | 405 | 413 | 501);
        self.call(request, lacks_route, limits, read).await
    }

    async fn call<T, F: Future<Output = Result<T, Failure>>>(
        self: &Arc<Self>,
        request: impl Fn() -> Request<Bytes>,
        is_miss: impl Fn(StatusCode) -> bool,
        limits: CallLimits,
        read: impl FnOnce(Response<Reply>) -> F,
    ) -> Result<Option<T>, Failure> {
        let Some(attempt) = self.health.begin() else {
            self.metrics.count(Some(&Failure::Skipped));
            return Err(Failure::Skipped);
        };
        let started = Instant::now();
        let outcome = async {
            let response = match self.client.open(request(), limits).await {
                // The backend may have closed an idle connection just as it was reused.
                Err(CallError::Broken(_)) => {
                    let timeout = limits.timeout.saturating_sub(started.elapsed());
                    let limits = CallLimits { timeout, ..limits };
                    self.client.open(request(), limits).await?
                }
                response => response?,
            };
            match response.status() {
                StatusCode::OK => read(response).await.map(Some),
                status if is_miss(status) => drain(response.into_body()).await.map(|()| None),
                status => Err(Failure::Status(status)),
            }
        };
        // If the client hangs up, this future is dropped here and nothing is held against anyone.
        let outcome = outcome.await;
        self.metrics.count(outcome.as_ref().err());
        self.metrics.duration.observe(started.elapsed().as_secs_f64());
        attempt.end(self, outcome.as_ref().err());
        outcome
    }

    pub(crate) fn request(&self, path: &PathAndQuery, accept: &'static str) -> Request<Bytes> {
        let mut uri = self.origin.0.clone().into_parts();
        uri.path_and_query = Some(path.clone());
        let mut request = Request::new(Bytes::new());
        *request.uri_mut() = Uri::from_parts(uri).expect("an origin and a path make a URL");
        request.headers_mut().extend([
            (header::ACCEPT, HeaderValue::from_static(accept)),
            (header::ACCEPT_ENCODING, HeaderValue::from_static("identity")),
        ]);
        request
    }
}

/// Reads a body to its end, so that its connection can be used again.
pub(crate) async fn drain(mut reply: Reply) -> Result<(), Failure> {
    while reply.chunk().await?.is_some() {}
    Ok(())
}

impl Failure {
    pub(crate) fn invalid(why: impl fmt::Display) -> Self {
        // A parser's message can quote megabytes of the answer.
        Self::Invalid(why.to_string().chars().take(200).collect::<String>().into())
    }
}

impl FromStr for Origin {
    type Err = InvalidOrigin;

    fn from_str(text: &str) -> Result<Self, InvalidOrigin> {
        let origin = || {
            let text = text.trim().to_ascii_lowercase();
            let url = if text.contains("://") { text } else { format!("http://{text}") };
            let parts = url.parse::<Uri>().ok()?.into_parts();
            let scheme = parts.scheme.filter(|s| [Scheme::HTTP, Scheme::HTTPS].contains(s))?;
            let authority = parts.authority?;
            let has_only_host_and_port = match authority.port() {
                Some(port) => authority == *format!("{}:{port}", authority.host()),
                None => authority == *authority.host(),
            };
            let is_plain = has_only_host_and_port && !authority.host().is_empty();
            let uri = Uri::builder().scheme(scheme).authority(authority).path_and_query("/");
            uri.build().ok().filter(|_| is_plain)
        };
        origin().map(Self).ok_or_else(|| InvalidOrigin(text.to_owned()))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.to_string().trim_end_matches('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_the_scheme_host_and_port() {
        let origin = |text: &str| text.parse::<Origin>().ok().map(|origin| origin.to_string());
        assert_eq!(origin(" HTTPS://Find.Example/a/b?c ").unwrap(), "https://find.example");
        assert_eq!(origin("[::1]:3000").unwrap(), "http://[::1]:3000");
        for text in ["", ":80", "ftp://a", "http://user@a", "a:99999", "/ip4/10.0.0.1/tcp/3000"] {
            assert_eq!(origin(text), None, "{text}");
        }
    }
}
