//! Reading a chain backwards in batches, as walks and passes do.

use std::task::Poll;
use std::time::Duration;

use usher_ipni::Cid;

use super::context::Context;
use super::fetch::{Fetch, FetchError, Patience};
use super::protocol::{Content, Resource};
use crate::state::{Ad, AdBlock, Step};

/// A batch ends at whichever of these it reaches first.
const BATCH_STEPS: usize = 512;
const BATCH_BYTES: usize = 256 << 10;
const BATCH_TIME: Duration = Duration::from_secs(1);

pub(super) struct Steps {
    pub(super) all: Vec<Step>,
    bytes: usize,
    started: Duration,
}

/// A batch of steps, and the request for the next.
pub(super) struct Reader {
    pub(super) steps: Steps,
    fetch: Option<Fetch>,
}

impl Steps {
    pub(super) fn new(now: Duration) -> Self {
        Self { all: Vec::new(), bytes: 0, started: now }
    }

    pub(super) fn push(&mut self, step: Step) {
        self.bytes += step.ad.as_ref().map_or(0, Ad::size);
        self.all.push(step);
    }

    pub(super) fn is_full(&self, now: Duration) -> bool {
        let is_late = !self.all.is_empty() && now > self.started + BATCH_TIME;
        self.all.len() >= BATCH_STEPS || self.bytes >= BATCH_BYTES || is_late
    }
}

impl Reader {
    pub(super) fn new(now: Duration) -> Self {
        Self { steps: Steps::new(now), fetch: None }
    }

    /// Whether it is between two advertisements.
    pub(super) fn is_idle(&self) -> bool {
        self.fetch.is_none()
    }

    /// Fetches `ad`, which must stay the same until this is ready.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        ad: Cid,
        patience: Patience,
    ) -> Poll<Result<AdBlock, FetchError>> {
        let fetch = self.fetch.get_or_insert_with(|| Fetch::new(Resource::Ad(ad), cx.output.now));
        let fetched = std::task::ready!(fetch.poll(cx, patience));
        self.fetch = None;
        Poll::Ready(fetched.map(|served| served.content.into_ad()))
    }
}

impl Content {
    pub(super) fn into_ad(self) -> AdBlock {
        let Self::Ad(block) = self else { unreachable!("an advertisement was asked for") };
        *block
    }
}
