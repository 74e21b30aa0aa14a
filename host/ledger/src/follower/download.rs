//! Downloading one advertisement's entries, block by block, and how many do so at once.

use std::collections::{HashSet, VecDeque};
use std::task::Poll;
use std::time::Duration;

use usher_ipni::Cid;

use super::context::Context;
use super::fetch::{Fetch, FetchError, Patience};
use super::protocol::{Content, Entries, Event, Failure, FailureKind, Resource};
use super::requests::MAX_PAUSE;
use crate::Digest;
use crate::rules::{Delivery, End};
use crate::schema::keys;
use crate::state::{Frontier, Gap, Miss};

/// Each change stores at most this many, which is how far usage can pass the threshold.
const MULTIHASHES_PER_CHANGE: usize = 1 << 14;
/// The next block is fetched while fewer deliveries than this wait.
const MAX_READY: usize = 2;
/// A HAMT has 256 links to a node, and is a few nodes deep.
const MAX_WAITING_LINKS: usize = 1 << 17;
const MAX_VISITED: usize = 1 << 20;
/// Each change carries the frontier, so a longer one is not recorded. A download that stops then
/// goes on from an earlier one.
const MAX_RECORDED_LINKS: usize = 1024;

/// One more advertisement is downloaded at once for each of these in the time that a reply takes.
const LATENCY_PER_DOWNLOAD: Duration = Duration::from_millis(2);
const MIN_DOWNLOADS: usize = 2;
const MAX_DOWNLOADS: usize = 32;
/// No more are downloaded at once than finish in this time. They would only slow the first.
const MAX_LEAD: Duration = Duration::from_secs(4);
/// The blocks of one publisher that are on their way take about this much at most.
const WINDOW_BYTES: usize = 8 << 20;
/// A full chunk from Go's publisher.
const USUAL_BLOCK_BYTES: usize = 1 << 20;
/// For a longer pause than this, downloads ahead of their turn give their memory back.
const MAX_HELD_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct Download {
    first: Cid,
    frontier: Frontier,
    /// How many multihashes have been delivered, or wait to be.
    pub(super) count: u64,
    /// The blocks of a HAMT that have been linked to. Work must not grow with the paths to them.
    visited: HashSet<Digest>,
    fetch: Option<Fetch>,
    ready: VecDeque<Delivery>,
    outage: Option<Failure>,
    has_ended: bool,
    /// It was set aside for being slow.
    pub(super) has_stalled: bool,
    is_ahead: bool,
}

/// How many downloads to run at once: enough to cover the wait for replies, and so few for a near
/// publisher that they take little memory. `finished` have ended in the last `spent`.
pub(super) fn window(cx: &Context<'_>, finished: u32, spent: Duration) -> usize {
    let pause = cx.requests.paused_until(&cx.view.sources[0].addrs, cx.is_background());
    if cx.output.is_yielding || pause > cx.output.now + MAX_HELD_PAUSE {
        return 1;
    }
    let for_latency =
        cx.requests.latency.unwrap_or_default().div_duration_f64(LATENCY_PER_DOWNLOAD);
    let for_memory = WINDOW_BYTES / cx.requests.block_bytes.unwrap_or(USUAL_BLOCK_BYTES).max(1);
    let for_lead = (MAX_LEAD * finished).div_duration_f64(spent);
    (MIN_DOWNLOADS + for_memory.min(for_latency as usize).min(for_lead as usize)).min(MAX_DOWNLOADS)
}

/// As many downloads as there is memory for, to get through many that fail.
pub(super) fn widest_window(cx: &Context<'_>) -> usize {
    (WINDOW_BYTES / cx.requests.block_bytes.unwrap_or(1).max(1)).min(MAX_DOWNLOADS)
}

impl Download {
    /// A download from the first block, ahead of its turn.
    pub(super) fn new(first: Cid) -> Self {
        Self {
            first,
            frontier: Frontier::at(first),
            count: 0,
            visited: HashSet::new(),
            fetch: None,
            ready: VecDeque::new(),
            outage: None,
            has_ended: false,
            has_stalled: false,
            is_ahead: true,
        }
    }

    pub(super) fn resume(gap: &Gap) -> Self {
        Self { frontier: gap.frontier.clone(), count: gap.stored, ..Self::new(gap.first) }
    }

    /// Its turn has come. Says whether that is new.
    pub(super) fn promote(&mut self, cx: &mut Context<'_>, keeps_time: bool) -> bool {
        let was_ahead = std::mem::take(&mut self.is_ahead);
        if was_ahead {
            // The outage that it ran into may be long over.
            self.outage = None;
            self.fetch.iter_mut().for_each(|fetch| fetch.promote(cx, keeps_time));
        }
        was_ahead
    }

    /// Fetches as far as there is room to.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, patience: Patience) {
        while !self.has_ended && self.outage.is_none() {
            if self.fetch.is_none() && self.ready.len() >= MAX_READY {
                return;
            }
            let block =
                *self.frontier.links.last().expect("a download that has not ended has a link");
            let fetch = self.fetch.get_or_insert_with(|| {
                let [block, first] = [block, self.first].map(Resource::Entries);
                Fetch::of_entries(block, first, self.is_ahead, cx.output.now)
            });
            let Poll::Ready(fetched) = fetch.poll(cx, patience) else { return };
            self.fetch = None;
            match fetched.map(|served| served.content) {
                Ok(Content::Entries(Ok(entries))) => self.take(cx, entries),
                Ok(Content::Entries(Err(reason))) => {
                    self.end(End::Malformed(format!("cannot use entries {block}: {reason}")));
                }
                Ok(_) => unreachable!("entries were asked for"),
                Err(FetchError::Unserved(failure)) => self.set_aside(failure),
                Err(FetchError::Outage(failure)) => self.outage = Some(failure),
            }
        }
    }

    pub(super) fn repeated_failure(&self) -> Option<&Failure> {
        self.fetch.as_ref()?.repeated_failure.as_ref()
    }

    /// What to store next, or why there is nothing more for now.
    pub(super) fn next(&mut self) -> Option<Result<Delivery, Failure>> {
        self.ready.pop_front().map(Ok).or_else(|| self.outage.take().map(Err))
    }

    /// Ends it where it is, unless it has ended.
    pub(super) fn set_aside(&mut self, Failure { kind, message }: Failure) {
        self.has_stalled = kind == FailureKind::Timeout;
        let is_refusal = matches!(kind, FailureKind::Absent | FailureKind::Unusable);
        let wait = if let FailureKind::Unavailable(wait) = kind { wait } else { Duration::ZERO };
        self.end(End::SetAside(
            Miss { reason: message, is_refusal },
            wait.min(MAX_PAUSE).as_secs(),
        ));
    }

    fn end(&mut self, end: End) {
        if !std::mem::replace(&mut self.has_ended, true) {
            let frontier = self.recordable_frontier();
            self.ready.push_back(Delivery {
                stored: self.count,
                keys: None,
                frontier,
                end: Some(end),
            });
            self.fetch = None;
        }
    }

    fn recordable_frontier(&self) -> Option<Frontier> {
        (self.frontier.links.len() <= MAX_RECORDED_LINKS).then(|| self.frontier.clone())
    }

    fn take(&mut self, cx: &mut Context<'_>, Entries { keys, links, bytes }: Entries) {
        let len = (*keys).as_ref().len();
        cx.output.report(Event::Downloaded { bytes, multihashes: len });
        let mut links = Some(links);
        while links.is_some() {
            let start = len.min(self.frontier.offset as usize);
            let part = start..len.min(start + MULTIHASHES_PER_CHANGE);
            self.frontier.offset = part.end as u32;
            if let Some(links) = links.take_if(|_| part.end == len) {
                self.follow(cx, links);
            }
            self.has_ended = self.frontier.links.is_empty();
            let stored = self.count;
            self.count += part.len() as u64;
            self.ready.push_back(Delivery {
                stored,
                keys: Some((keys.clone(), part)),
                frontier: self.recordable_frontier().filter(|_| !self.has_ended),
                end: self.has_ended.then_some(End::Whole),
            });
        }
        if self.frontier.links.len() > MAX_WAITING_LINKS {
            self.end(End::Malformed("its entries have more links than any HAMT".into()));
        }
    }

    /// Replaces the block that has been read with those that it links to.
    fn follow(&mut self, cx: &Context<'_>, mut links: Vec<Cid>) {
        self.frontier.links.pop();
        self.frontier.offset = 0;
        // A list of chunks cannot lead back to one.
        if links.len() > 1 || !self.frontier.links.is_empty() || !self.visited.is_empty() {
            if self.visited.len() > MAX_VISITED {
                self.visited.clear();
            }
            links.retain(|link| self.visited.insert(keys::cid_digest(cx.records, *link)));
        }
        self.frontier.links.extend(links);
    }
}
