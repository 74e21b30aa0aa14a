//! What the bodies of a port's requests may cost, each and together.

use axum::body::Body;
use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::watchdog::{Phase, Watchdog};
use super::{KIB, Refusal, too_many};

/// Bodies up to this size are always read, so big uploads cannot crowd out small requests.
const SMALL_BODY: usize = 16 * KIB;
/// What the larger bodies on one port may hold together, beyond one of the largest size.
const BODY_BUDGET: usize = 32 * KIB * KIB;
/// A body must arrive at this many bytes per request timeout, or faster.
const MIN_BODY_PROGRESS: usize = 256 * KIB;

pub(super) struct Bodies {
    max_body: usize,
    body_budget: Semaphore,
}

impl Bodies {
    pub(super) fn new(max_body: usize) -> Self {
        Self { max_body, body_budget: Semaphore::new(max_body + BODY_BUDGET) }
    }

    /// A request's whole body, and its share of the budget.
    pub(super) async fn read(
        &self,
        mut body: Incoming,
        watchdog: &Watchdog,
    ) -> Result<(Body, Option<SemaphorePermit<'_>>), Refusal> {
        let max = self.max_body;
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
                let permit = self.body_budget.try_acquire_many(chunk.len() as u32);
                let permit = permit.map_err(|_| too_many("requests"))?;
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

fn check_size(size: u64, max: usize) -> Result<(), Refusal> {
    if size > max as u64 {
        let why = format!("the request body is over the limit of {max} bytes");
        return Err((StatusCode::PAYLOAD_TOO_LARGE, why));
    }
    Ok(())
}
