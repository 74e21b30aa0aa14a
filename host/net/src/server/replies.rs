//! What large replies may hold together, while their clients have yet to read them.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use axum::response::Response;
use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Refusal, too_many};

/// Replies up to this size are always sent, so large ones cannot crowd out ordinary ones.
const SMALL: u64 = 64 << 10;
const BUDGET: u64 = 256 << 20;

pub(super) struct Replies {
    /// After this long, a reply that is still unread gives way to a new one that needs its room.
    grace: Duration,
    /// Oldest first.
    claims: Mutex<Vec<Claim>>,
}

struct Claim {
    size: u64,
    since: Instant,
    held: Weak<()>,
    leave: CancellationToken,
}

struct Unsent {
    body: Bytes,
    _held: Arc<()>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

impl Replies {
    pub(super) fn new(grace: Duration) -> Self {
        Self { grace, claims: Mutex::default() }
    }

    /// Charges a large reply to the budget until it has been sent. `leave` ends its connection.
    pub(super) async fn charge(
        &self,
        reply: Response,
        leave: &CancellationToken,
    ) -> Result<Response, Refusal> {
        let Some(size) = reply.body().size_hint().exact().filter(|&size| size > SMALL) else {
            return Ok(reply);
        };
        let _held = self.claim(size.min(BUDGET), leave).ok_or_else(|| too_many("replies"))?;
        let (head, body) = reply.into_parts();
        let whole = body.collect().await;
        let whole =
            whole.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
        let unsent = Unsent { body: whole.to_bytes(), _held };
        Ok(Response::from_parts(head, Bytes::from_owner(unsent).into()))
    }

    fn claim(&self, size: u64, leave: &CancellationToken) -> Option<Arc<()>> {
        let mut claims = self.claims.lock();
        claims.retain(|claim| claim.held.strong_count() > 0);
        let mut total = size + claims.iter().map(|claim| claim.size).sum::<u64>();
        let mut losers = 0;
        while total > BUDGET {
            total -= claims.get(losers).filter(|claim| claim.since.elapsed() >= self.grace)?.size;
            losers += 1;
        }
        claims.drain(..losers).for_each(|claim| claim.leave.cancel());
        let held = Arc::new(());
        let (since, leave) = (Instant::now(), leave.clone());
        claims.push(Claim { size, since, held: Arc::downgrade(&held), leave });
        Some(held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_replies_give_way_once_their_grace_is_over_and_only_as_needed() {
        for (grace, is_over) in [(Duration::MAX, false), (Duration::ZERO, true)] {
            let (replies, leave) =
                (Replies::new(grace), [(); 3].map(|()| CancellationToken::new()));
            let held = leave.each_ref().map(|leave| replies.claim(BUDGET / 2, leave));
            assert_eq!(held.each_ref().map(Option::is_some), [true, true, is_over]);
            assert_eq!(leave.map(|leave| leave.is_cancelled()), [is_over, false, false]);
        }
    }
}
