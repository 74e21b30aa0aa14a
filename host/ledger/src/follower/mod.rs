//! Keeping up with one publisher: which requests to make, and when to make them again.
//!
//! Four lanes work side by side, so that none holds up another:
//!
//! | Lane | Job |
//! |---|---|
//! | `news` | turns announces and signed heads into walks |
//! | `queue` | applies what the walks have found |
//! | `gaps` | fetches entries that were set aside |
//! | `pass` | reads the stretches behind our place |
//!
//! A lane plans from the records only once all its own changes have landed. Each change is checked
//! again as it is applied, and a lane whose change is stale plans afresh.

mod ancestry;
mod commits;
mod context;
mod download;
mod fetch;
mod gaps;
mod news;
mod output;
mod pass;
mod protocol;
mod queue;
mod reader;
mod requests;
mod view;
mod walk;

use std::sync::Arc;
use std::time::Duration;

use usher_ipni::PeerId;

use self::commits::{Commits, LaneId};
use self::context::{Context, Lane};
use self::output::{Backoff, Output};
pub use self::protocol::{
    Action, Commit, CommitError, Content, Entries, Event, Failure, FailureKind, Request, RequestId,
    Resource, Served,
};
use self::requests::Requests;
use self::view::View;
use self::{gaps::GapLane, news::NewsLane, pass::PassLane, queue::QueueLane};
use crate::{Records, Result, Settings};

/// About ten minutes' worth.
const STRANGER_ATTEMPTS: u32 = 16;

/// The state of keeping up with one publisher, none of which needs to survive.
///
/// `handle_*` methods put something in. After any of them, and at [`wake_at`](Self::wake_at), call
/// [`poll`](Self::poll) and carry out its actions in order. Times are since the Unix epoch.
pub struct Follower {
    publisher: PeerId,
    settings: Arc<Settings>,
    /// The chain as last read, while that is known to be current.
    view: Option<Box<View>>,
    /// The epoch and the freeze that the work in hand was planned for.
    planned_for: Option<(u64, bool)>,
    requests: Requests,
    commits: Commits,
    output: Output,
    /// After a failure of the store, which all lanes share.
    storage: Backoff,
    storage_error: Option<String>,
    news: NewsLane,
    queue: QueueLane,
    gaps: GapLane,
    pass: PassLane,
}

impl Follower {
    /// A follower with no work in hand.
    pub fn new(publisher: PeerId, settings: Arc<Settings>) -> Self {
        Self {
            publisher,
            settings,
            view: None,
            planned_for: None,
            requests: Requests::default(),
            commits: Commits::default(),
            output: Output::new(publisher),
            storage: Backoff::default(),
            storage_error: None,
            news: NewsLane::default(),
            queue: QueueLane::default(),
            gaps: GapLane::default(),
            pass: PassLane::default(),
        }
    }

    /// An announce, an order or a freeze has been committed. What has failed is tried at once.
    pub fn handle_news(&mut self) {
        self.view = None;
        self.storage.hurry();
        self.lanes().into_iter().for_each(Lane::hurry);
    }

    /// It is time to ask for the signed head.
    pub fn handle_poll(&mut self) {
        self.news.ask_head();
    }

    /// The result of an [`Action::Fetch`].
    pub fn handle_reply(
        &mut self,
        id: RequestId,
        reply: std::result::Result<Served, Failure>,
        now: Duration,
    ) {
        self.requests.handle_reply(id, reply, now);
    }

    /// The result of the oldest [`Action::Commit`] that has had none.
    pub fn handle_commit(&mut self, result: std::result::Result<(), CommitError>) {
        self.view = None;
        self.commits.land(result.is_ok());
        match result {
            Ok(()) => self.storage.clear(),
            Err(CommitError::Stale) => {}
            Err(CommitError::Failed(error)) => self.storage_error = Some(error),
        }
    }

    /// Others are waiting, so start nothing more until no longer [busy](Self::is_busy).
    pub fn yield_turn(&mut self) {
        self.output.is_yielding = true;
    }

    /// Does all that can be done now.
    pub fn poll(&mut self, records: &dyn Records, now: Duration) -> Vec<Action> {
        let now = now.max(self.output.now);
        (self.output.now, self.output.wake_at) = (now, None);
        let was_yielding = self.output.is_yielding;
        if self.storage_error.is_none()
            && self.storage.is_over(&mut self.output)
            && let Err(error) = self.poll_lanes(records)
        {
            self.storage_error = Some(error.to_string());
        }
        if let Some(error) = self.storage_error.take() {
            self.reset();
            // All the changes that were under way fail together.
            if self.storage.is_over(&mut self.output) {
                self.storage.fail(&mut self.output, error);
            }
        }
        self.requests.cancel_unwanted(&mut self.output);
        if !self.is_busy() {
            (self.view, self.output.is_yielding) = (None, false);
            self.output.wake_at = if was_yielding { Some(now) } else { self.output.wake_at };
        }
        self.requests.report_pause(&mut self.output);
        let is_failing = self.is_failing() || self.requests.is_paused(now);
        self.output.finish(is_failing)
    }

    /// Whether a request or a change is under way.
    pub fn is_busy(&self) -> bool {
        self.requests.is_busy() || !self.commits.is_empty()
    }

    /// When to poll again if nothing comes in. If this is `None` and it is not busy, it is done.
    pub fn wake_at(&self) -> Option<Duration> {
        self.output.wake_at
    }

    /// Whether the last try at new work failed.
    pub fn is_failing(&self) -> bool {
        self.news.is_failing() || self.queue.is_failing() || self.storage.is_failing()
    }

    /// Whether it holds nothing that a new follower would lack, such as a back-off or a pause.
    pub fn is_at_rest(&self) -> bool {
        let lanes: [&dyn Lane; 4] = [&self.news, &self.queue, &self.gaps, &self.pass];
        !self.is_busy()
            && !self.storage.is_failing()
            && !self.requests.is_paused(self.output.now)
            && lanes.iter().all(|lane| lane.is_at_rest())
    }

    /// Whether to forget a publisher that has never served anything. With many such, one try is all.
    pub fn gives_up_on_stranger(&self, is_crowded: bool) -> bool {
        self.news.failed_announces() >= if is_crowded { 1 } else { STRANGER_ATTEMPTS }
    }

    fn poll_lanes(&mut self, records: &dyn Records) -> Result<()> {
        let view = match self.view.take() {
            Some(view) => Some(view),
            None => View::read(records, &self.settings, self.publisher, self.output.now)?,
        };
        let plan = view.as_ref().map(|view| (view.chain.epoch, view.is_frozen));
        if std::mem::replace(&mut self.planned_for, plan) != plan {
            self.reset();
        }
        let Some(view) = view else {
            (self.news, self.queue, self.gaps, self.pass) = Default::default();
            return Ok(());
        };
        self.requests.poll_probe(&view, &mut self.output);

        let Self { settings, requests, commits, output, news, queue, gaps, pass, .. } = self;
        let (chain, lane) = (&view.chain, LaneId::News);
        let mut cx =
            Context { records, settings, chain, view: &view, lane, requests, commits, output };
        news.is_queue_failing = queue.is_failing();
        cx.run(LaneId::News, news)?;
        cx.run(LaneId::Queue, queue)?;
        cx.run(LaneId::Gaps, gaps)?;
        pass.may_begin = news.is_done(chain);
        cx.run(LaneId::Pass, pass)?;
        self.view = Some(view);
        Ok(())
    }

    fn reset(&mut self) {
        self.requests.drop_probe();
        self.lanes().into_iter().for_each(Lane::reset);
    }

    fn lanes(&mut self) -> [&mut dyn Lane; 4] {
        [&mut self.news, &mut self.queue, &mut self.gaps, &mut self.pass]
    }
}
