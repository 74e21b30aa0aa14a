//! Carrying out what a follower asks for, and telling it what came of that.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;

use futures::future::{AbortHandle, Abortable, BoxFuture, abortable};
use futures::stream::{FuturesOrdered, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use usher_ipni::PeerId;
use usher_ledger::{
    Action, Commit, CommitError, Event, Failure, Follower, Query, Request, RequestId, Resource,
    Served,
};

use super::slots::{Class, Slot};
use crate::database::Database;
use crate::fetch::{Call, Fetcher, Uplink};
use crate::now;

/// After this long, a sync finishes its requests and gives its slot to any that wait.
const TIME_SLICE: Duration = Duration::from_secs(20);
/// One request can draw that out. After this long the sync moves to a slow slot, where it holds up
/// only others like it.
const MAX_STAY: Duration = Duration::from_secs(50);
/// While announced names crowd each other, one that is silent is not waited for any longer.
const CROWDED_SILENCE: Duration = Duration::from_secs(10);

type Reply = (RequestId, Result<Served, Failure>);

/// How a publisher's task is told that there is more to do.
#[derive(Default)]
pub(super) struct Signals {
    pub(super) changed: Notify,
    pub(super) has_news: AtomicBool,
    pub(super) is_polled: AtomicBool,
}

/// One follower's turn in a slot.
pub(super) struct Turn<'a> {
    pub(super) publisher: PeerId,
    pub(super) follower: &'a mut Follower,
    pub(super) signals: &'a Signals,
    pub(super) database: &'a Database,
    pub(super) fetcher: &'a Arc<Fetcher>,
    pub(super) silence: Duration,
    pub(super) report: &'a (dyn Fn(Event) + Sync),
}

/// There was no slow slot to move to, and the follower's requests have been dropped.
pub(super) struct Evicted;

/// The requests and changes under way.
#[derive(Default)]
struct InFlight {
    replies: FuturesUnordered<Abortable<BoxFuture<'static, Reply>>>,
    requests: HashMap<RequestId, (AbortHandle, Option<CancellationToken>)>,
    commits: FuturesOrdered<BoxFuture<'static, Result<(), CommitError>>>,
    uplink: Uplink,
}

impl Signals {
    pub(super) fn is_raised(&self) -> bool {
        self.has_news.load(SeqCst) || self.is_polled.load(SeqCst)
    }

    fn pass_on(&self, follower: &mut Follower) {
        if self.has_news.swap(false, SeqCst) {
            follower.handle_news();
        }
        if self.is_polled.swap(false, SeqCst) {
            follower.handle_poll();
        }
    }
}

impl Turn<'_> {
    /// Drives the follower until it has nothing under way.
    pub(super) async fn run(mut self, mut slot: Slot<'_>) -> Result<(), Evicted> {
        if slot.class == Class::Unproven && slot.is_contended() {
            self.silence = self.silence.min(CROWDED_SILENCE);
        }
        let (mut in_flight, started) = (InFlight::default(), Instant::now());
        let mut frozen = self.database.writer.frozen.subscribe();
        let (mut timer, mut slice) = (pin!(sleep(TIME_SLICE)), pin!(sleep(TIME_SLICE)));
        loop {
            self.signals.pass_on(self.follower);
            for action in self.follower.poll(&self.database.store, now()) {
                self.carry_out(action, &mut in_flight).await;
            }
            if !self.follower.is_busy() {
                return Ok(());
            }
            // Waking too early is harmless, and cheaper than moving the timer at every reply.
            let wait = self
                .follower
                .wake_at()
                .map_or(TIME_SLICE, |at| at.saturating_sub(now()).min(TIME_SLICE));
            if timer.is_elapsed() || Instant::now() + wait < timer.deadline() {
                timer.as_mut().reset(Instant::now() + wait);
            }
            tokio::select! {
                () = in_flight.pass_on(self.follower) => {}
                () = self.signals.changed.notified() => {}
                _ = frozen.changed() => self.follower.handle_news(),
                () = &mut timer => {}
                () = &mut slice => {
                    slice.as_mut().reset(Instant::now() + TIME_SLICE / 2);
                    if !self.keep_to_slot(&mut slot, started.elapsed()) {
                        // The next follower must not plan before these have landed.
                        in_flight.commits.count().await;
                        return Err(Evicted);
                    }
                }
            }
        }
    }

    /// Makes way for others, and says whether the sync may go on.
    fn keep_to_slot(&mut self, slot: &mut Slot<'_>, stayed: Duration) -> bool {
        if slot.is_contended() {
            self.follower.yield_turn();
        }
        // Looking for an invented publisher ends by itself, and must not fill the slow slots.
        let chain = self.database.store.chain(self.publisher);
        let is_proven = chain.is_ok_and(|chain| chain.is_some_and(|chain| chain.is_proven()));
        stayed < MAX_STAY || slot.class == Class::Slow || !is_proven || slot.make_slow()
    }

    async fn carry_out(&self, action: Action, in_flight: &mut InFlight) {
        match action {
            Action::Fetch(id, request) => self.fetch(id, request, in_flight),
            Action::Promote(id) => {
                if let Some((_, Some(turn))) = in_flight.requests.get(&id) {
                    turn.cancel();
                }
            }
            Action::Cancel(id) => {
                if let Some((request, _)) = in_flight.requests.remove(&id) {
                    request.abort();
                }
            }
            Action::Commit(commit) => in_flight.commits.push_back(self.commit(commit).await),
            Action::Report(event) => (self.report)(event),
        }
    }

    fn fetch(&self, id: RequestId, request: Request, in_flight: &mut InFlight) {
        let turn = request.is_ahead.then(CancellationToken::new);
        let (publisher, silence, uplink) = (self.publisher, self.silence, in_flight.uplink.clone());
        let call = Call { publisher, silence, uplink, turn: turn.clone() };
        let (fetcher, is_large) =
            (self.fetcher.clone(), matches!(request.resource, Resource::Entries(_)));
        let reply = async move { (id, fetcher.fetch(&request, &call).await) }.boxed();
        // Entries are read on whichever thread is free.
        let reply = match is_large {
            true => AbortOnDropHandle::new(tokio::spawn(reply)).map(Result::unwrap).boxed(),
            false => reply,
        };
        let (reply, handle) = abortable(reply);
        in_flight.replies.push(reply);
        in_flight.requests.insert(id, (handle, turn));
    }

    async fn commit(
        &self,
        Commit { change, is_bulk }: Commit,
    ) -> BoxFuture<'static, Result<(), CommitError>> {
        let failed = |error: crate::store::Error| CommitError::Failed(error.to_string());
        if let Err(error) = self.database.room_to_write(is_bulk).await {
            return std::future::ready(Err(failed(error))).boxed();
        }
        let applied = self.database.writer.submit(|txn| txn.apply(change));
        applied.map(move |applied| applied.map_err(failed)?.map_err(|_| CommitError::Stale)).boxed()
    }
}

impl InFlight {
    /// Waits for something to finish, and gives the follower all that has.
    async fn pass_on(&mut self, follower: &mut Follower) {
        std::future::poll_fn(|cx| {
            let mut progress = Poll::Pending;
            while let Poll::Ready(Some(result)) = self.commits.poll_next_unpin(cx) {
                follower.handle_commit(result);
                progress = Poll::Ready(());
            }
            while let Poll::Ready(Some(reply)) = self.replies.poll_next_unpin(cx) {
                let Ok((id, reply)) = reply else { continue };
                self.requests.remove(&id);
                follower.handle_reply(id, reply, now());
                progress = Poll::Ready(());
            }
            progress
        })
        .await;
    }
}
