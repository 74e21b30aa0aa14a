//! What an answer may claim, given which backends contributed to it.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};
use usher_ipni::lookup::text_response;
use usher_net::CallError;

use crate::backend::Failure;

/// On an answer that some backend has not contributed to in full.
const PARTIAL: HeaderName = HeaderName::from_static("usher-partial");
pub(crate) const NO_STORE: HeaderValue = HeaderValue::from_static("no-store");

/// How the backends of one request have fared so far.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tally {
    backends: usize,
    answered: usize,
    failed: usize,
    timed_out: usize,
}

impl Tally {
    pub(crate) fn new(backends: usize) -> Self {
        Self { backends, answered: 0, failed: 0, timed_out: 0 }
    }

    pub(crate) fn add<T>(&mut self, outcome: &Result<T, Failure>) {
        self.answered += usize::from(outcome.is_ok());
        self.failed += usize::from(outcome.is_err());
        self.timed_out += usize::from(matches!(outcome, Err(Failure::Call(CallError::Timeout(_)))));
    }

    /// Whether there are backends, and all of them answered.
    pub(crate) fn is_complete(&self) -> bool {
        self.backends > 0 && self.answered == self.backends
    }

    /// Gives a complete answer its `cache_control`, and marks any other as partial and uncacheable.
    pub(crate) fn label(&self, headers: &mut HeaderMap, cache_control: &HeaderValue) {
        if self.is_complete() {
            headers.insert(header::CACHE_CONTROL, cache_control.clone());
            return;
        }
        let Self { backends, answered, failed, .. } = self;
        let pending = backends - answered - failed;
        let counts = format!("failed={failed}, pending={pending}, backends={backends}");
        headers.insert(header::CACHE_CONTROL, NO_STORE);
        headers.extend([
            (PARTIAL, counts.try_into().expect("the counts are ASCII")),
            (header::ACCESS_CONTROL_EXPOSE_HEADERS, PARTIAL.into()),
        ]);
    }

    /// The response when nothing was found but not every backend answered. It names no backend,
    /// since anyone may read it.
    pub(crate) fn outage(&self) -> Response<Bytes> {
        let Self { backends, answered, failed, timed_out } = *self;
        let missing =
            format!("{} of {backends} indexers gave no usable answer", backends - answered);
        let mut response = match backends {
            0 => text_response(StatusCode::SERVICE_UNAVAILABLE, "the pool has no indexers"),
            _ if failed > timed_out => text_response(StatusCode::BAD_GATEWAY, missing),
            _ => text_response(StatusCode::GATEWAY_TIMEOUT, missing),
        };
        response.headers_mut().insert(header::CACHE_CONTROL, NO_STORE);
        response
    }
}
