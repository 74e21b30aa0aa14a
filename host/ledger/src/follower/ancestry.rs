//! Finding out whether a new tip is in fact an old one, from just before a handoff.
//!
//! A cache in front of a publisher can serve a head that is behind its announces. A successor has
//! no receipts from before its starting point, so that head would look like another chain's.

use std::task::{Poll, ready};
use std::time::Duration;

use usher_ipni::Cid;

use super::context::Context;
use super::fetch::{FetchError, MAX_TRIES, Patience};
use super::protocol::Failure;
use super::reader::Reader;

/// New advertisements wait meanwhile, and a cache is not behind by more.
const MAX_ADS: u32 = 1024;
const MAX_TIME: Duration = Duration::from_secs(10);

pub(super) struct Ancestry {
    tip: Cid,
    at: Option<Cid>,
    read: u32,
    /// When the first reply came.
    started: Option<Duration>,
    reader: Reader,
}

impl Ancestry {
    /// A search for `tip`, from `floor` back.
    pub(super) fn new(tip: Cid, floor: Option<Cid>, now: Duration) -> Self {
        Self { tip, at: floor, read: 0, started: None, reader: Reader::new(now) }
    }

    /// Whether it was found. It fails only in an outage.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, Failure>> {
        while let Some(at) = self.at.filter(|at| *at != self.tip) {
            let is_late = self.started.is_some_and(|started| cx.output.now > started + MAX_TIME);
            if self.reader.is_idle() && (is_late || self.read == MAX_ADS) {
                break;
            }
            let patience = Patience { tries: MAX_TRIES, max_delay: Some(MAX_TIME) };
            match ready!(self.reader.poll(cx, at, patience)) {
                Ok(block) => (self.at, self.read) = (block.previous, self.read + 1),
                Err(FetchError::Unserved(_)) => break,
                Err(FetchError::Outage(failure)) => return Poll::Ready(Err(failure)),
            }
            self.started.get_or_insert(cx.output.now);
        }
        Poll::Ready(Ok(self.at == Some(self.tip)))
    }
}
