//! What the bodies of a port's requests and replies may cost, each and together.

use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::watchdog::{Phase, Watchdog};
use super::{KIB, Refusal};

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

pub(super) struct Bodies {
    max_body: usize,
    body_budget: Semaphore,
    reply_budget: Arc<Semaphore>,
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

impl Bodies {
    pub(super) fn new(max_body: usize) -> Self {
        Self {
            max_body,
            body_budget: Semaphore::new(max_body + BODY_BUDGET),
            reply_budget: Arc::new(Semaphore::new(REPLY_BUDGET as usize)),
        }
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

    /// Charges a large reply to the budget for as long as a slow client keeps it in memory.
    pub(super) async fn charge(&self, reply: Response) -> Result<Response, Refusal> {
        let size = reply.body().size_hint().exact().filter(|&size| size > SMALL_REPLY);
        let Some(size) = size.map(|size| size.min(REPLY_BUDGET.into()) as u32) else {
            return Ok(reply);
        };
        let share = self.reply_budget.clone().try_acquire_many_owned(size);
        let _share = share.map_err(|_| too_many("replies"))?;
        let (head, body) = reply.into_parts();
        let whole = body.collect().await;
        let whole =
            whole.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
        let unsent = Unsent { body: whole.to_bytes(), _share };
        Ok(Response::from_parts(head, Bytes::from_owner(unsent).into()))
    }
}

fn check_size(size: u64, max: usize) -> Result<(), Refusal> {
    if size > max as u64 {
        let why = format!("the request body is over the limit of {max} bytes");
        return Err((StatusCode::PAYLOAD_TOO_LARGE, why));
    }
    Ok(())
}

fn too_many(what: &str) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, format!("too many large {what} at once; try again shortly"))
}
