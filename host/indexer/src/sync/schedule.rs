//! Deciding who syncs when: announces, retries and polls.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore, SemaphorePermit, watch};
use tokio::time::{MissedTickBehavior, sleep};
use tracing::{debug, warn};
use usher_ipni::{Announce, PeerId};

use super::SyncError;
use super::run::{Run, TIME_SLICE};
use crate::ledger::{Announced, Chain, Ledger, Refusal, Txn};
use crate::node::Shared;
use crate::{now, store};

/// Syncs at once, in each of three lanes, so that neither invented publishers nor failing ones
/// can take the places of those that work.
const HEALTHY_SYNCS: usize = 512;
const FIRST_SYNCS: usize = 256;
const RETRIES_AND_POLLS: usize = 128;
/// Syncs take turns between advertisements, which a slow publisher can draw out for hours. One that
/// overstays moves to a fourth lane, where it holds up only others like it.
const SLOW_SYNCS: usize = 512;
/// An advertisement that starts as the turn ends still has 30 seconds.
const MAX_STAY: Duration = TIME_SLICE.saturating_add(Duration::from_secs(30));

/// Announced names that have yet to serve anything. Each takes about two kilobytes.
const MAX_STRANGERS: usize = 1 << 17;
/// About ten minutes' worth. With half the room taken, a stranger gets one attempt.
const STRANGER_ATTEMPTS: u32 = 16;
const MAX_ANNOUNCED_ADDRS: usize = 16;
const MAX_ANNOUNCED_ADDR_BYTES: usize = 512;

/// Retries come within seconds for a minute, and then slow down to this.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(600);
/// Even a new announce does not repeat a failure sooner than this.
const MIN_RETRY_DELAY: Duration = Duration::from_millis(100);
/// Go's assigner stops forwarding to some holders after a handoff, so those poll this often.
const POLL_ROUND: Duration = Duration::from_secs(60);

pub(crate) struct Schedule {
    runtime: Handle,
    tasks: Mutex<HashMap<PeerId, Arc<Signals>>>,
    strangers: AtomicUsize,
    healthy: Semaphore,
    first: Semaphore,
    retrying: Semaphore,
    slow: Semaphore,
}

/// How a publisher's task is told that the ledger has changed.
#[derive(Default)]
struct Signals {
    /// There may be more to do.
    news: watch::Sender<()>,
    /// What it is doing is no longer wanted.
    interrupt: Notify,
    poll: AtomicBool,
}

/// Why an announce or a request to sync is not taken.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Rejection {
    #[error("publisher not allowed by this indexer")]
    Blocked,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("too many new publishers at once; try again shortly")]
    Busy,
    #[error(transparent)]
    Store(#[from] store::Error),
}

impl Schedule {
    pub(crate) fn new(runtime: Handle) -> Self {
        Self {
            runtime,
            tasks: Mutex::default(),
            strangers: 0.into(),
            healthy: Semaphore::new(HEALTHY_SYNCS),
            first: Semaphore::new(FIRST_SYNCS),
            retrying: Semaphore::new(RETRIES_AND_POLLS),
            slow: Semaphore::new(SLOW_SYNCS),
        }
    }

    /// How many publishers are syncing or waiting to.
    pub(crate) fn len(&self) -> usize {
        self.tasks.lock().len()
    }

    pub(crate) fn strangers(&self) -> usize {
        self.strangers.load(Relaxed)
    }
}

impl Shared {
    /// Has the publisher's task look at the ledger again, once it is done with what it is doing.
    pub(crate) fn wake(self: &Arc<Self>, publisher: PeerId) {
        self.signal(publisher, |signals| signals.news.send_replace(()));
    }

    /// Has it do so at once.
    pub(crate) fn restart_sync(self: &Arc<Self>, publisher: PeerId) {
        self.signal(publisher, |signals| {
            signals.news.send_replace(());
            signals.interrupt.notify_one();
        });
    }

    fn signal(self: &Arc<Self>, publisher: PeerId, send: impl FnOnce(&Signals)) {
        match self.schedule.tasks.lock().entry(publisher) {
            Entry::Occupied(task) => send(task.get()),
            Entry::Vacant(vacancy) => {
                let signals = vacancy.insert(Arc::default()).clone();
                send(&signals);
                let task = Task {
                    shared: self.clone(),
                    publisher,
                    signals,
                    is_stranger: false,
                    is_slow: false,
                };
                self.schedule.runtime.spawn(task.follow());
            }
        }
    }

    /// The publisher's chain, if this indexer is to keep up with it.
    pub(super) fn followed_chain(&self, publisher: PeerId) -> store::Result<Option<Chain>> {
        Ok(self.store.chain(publisher)?.filter(|chain| self.follows(chain)))
    }

    fn follows(&self, chain: &Chain) -> bool {
        self.options.allows(chain.publisher)
            && (!self.options.use_assigner || chain.assignment().is_some())
    }

    /// Waits while checkpoints are behind, which is what bounds the store's memory. Bulk waits
    /// first, so that it does not hold up a lone small advertisement.
    pub(super) async fn room_to_write(&self, is_bulk: bool) -> store::Result<()> {
        while self.store.backlog() >= if is_bulk { 1.0 } else { 1.25 } {
            self.disk.fault().map_or(Ok(()), Err)?;
            sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }
}

/// Takes an announce. Once this returns `Ok`, the sync happens even if the process is killed.
pub(crate) async fn announce(shared: &Arc<Shared>, announce: Announce) -> Result<(), Rejection> {
    let Announce { publisher, head, mut addrs, .. } = announce;
    let pooled = shared.options.use_assigner;
    if !shared.options.allows(publisher) {
        return Err(Rejection::Blocked);
    }
    match shared.followed_chain(publisher)? {
        None if pooled => return Err(Refusal::NotAssigned.into()),
        None if shared.schedule.strangers() >= MAX_STRANGERS => return Err(Rejection::Busy),
        chain => shared.room_to_write(chain.is_none()).await?,
    }
    // HTTP addresses are the ones that will be used, so they are the last to be cut.
    addrs.sort_by_key(|addr| !addr.is_http());
    let mut bytes = 0;
    let addrs = addrs.into_iter().take(MAX_ANNOUNCED_ADDRS).take_while(|addr| {
        bytes += addr.as_bytes().len();
        bytes <= MAX_ANNOUNCED_ADDR_BYTES
    });
    let announced = Announced { ad: Some(head), addrs: addrs.collect() };
    let want = move |txn: &mut Txn<'_>| txn.want(publisher, announced, pooled);
    shared.change_chain(publisher, Shared::wake, want).await??;
    shared.requests.announces.inc();
    Ok(())
}

struct Task {
    shared: Arc<Shared>,
    publisher: PeerId,
    signals: Arc<Signals>,
    is_stranger: bool,
    /// Its last attempt was stopped, for want of a place in the slow lane.
    is_slow: bool,
}

impl Task {
    async fn follow(mut self) {
        let mut news = self.signals.news.subscribe();
        let mut failures = 0;
        loop {
            news.mark_unchanged();
            let (publisher, shared) = (self.publisher, self.shared.clone());
            match self.attempt(failures, &mut news).await {
                Ok(true) => {
                    failures = 0;
                    shared.activity.clear_error(publisher);
                }
                Ok(false) if self.retire(&news) => return,
                Ok(false) | Err(SyncError::Stale) => {}
                Err(error) => {
                    failures += 1;
                    self.report(&error, failures);
                    if self.is_stranger && self.is_hopeless(failures) {
                        _ = shared.writer.submit(move |txn| txn.forget_stranger(publisher)).await;
                        shared.activity.clear_error(publisher);
                        continue;
                    }
                    sleep(MIN_RETRY_DELAY).await;
                    tokio::select! {
                        () = sleep(retry_delay(failures)) => {}
                        _ = news.changed() => {}
                    }
                }
            }
        }
    }

    /// Says whether there was anything to do.
    async fn attempt(
        &mut self,
        failures: u32,
        news: &mut watch::Receiver<()>,
    ) -> Result<bool, SyncError> {
        let (shared, publisher) = (self.shared.clone(), self.publisher);
        let schedule = &shared.schedule;

        let is_polled = self.signals.poll.load(Relaxed);
        let Some((has_work, is_new)) = self.read_chain()? else { return Ok(false) };
        if !has_work && !is_polled {
            if self.is_stranger {
                shared.writer.submit(move |txn| txn.forget_stranger(publisher)).await?;
            }
            return Ok(false);
        }

        let is_healthy = has_work && failures == 0;
        let was_slow = std::mem::take(&mut self.is_slow);
        let lane = match (is_new, is_healthy) {
            _ if was_slow => &schedule.slow,
            (true, _) => &schedule.first,
            (false, true) => &schedule.healthy,
            (false, false) => &schedule.retrying,
        };
        let mut place = tokio::select! {
            biased;
            place = lane.acquire() => place.ok(),
            // An announce moves a poll to a better lane.
            _ = news.changed(), if !has_work => return Err(SyncError::Stale),
        };

        let mut frozen = shared.writer.frozen.subscribe();
        // Boxed, so that a task that only waits stays small.
        let run = Run::new(shared.clone(), publisher, failures);
        let run = Box::pin(run.run(self.signals.poll.swap(false, Relaxed)));
        tokio::select! {
            biased;
            () = self.signals.interrupt.notified() => {}
            _ = frozen.changed() => {}
            () = Box::pin(Self::overstay(&shared, publisher, &mut place)), if !was_slow => self.is_slow = true,
            result = run => return result.map(|()| true),
        }
        // The next run must not read the ledger before this one's last changes have landed.
        shared.writer.submit(|_| Ok(())).await?;
        Err(SyncError::Stale)
    }

    /// In time, swaps `place` for one in the slow lane. Ends only if there is none.
    async fn overstay<'a>(
        shared: &'a Shared,
        publisher: PeerId,
        place: &mut Option<SemaphorePermit<'a>>,
    ) {
        sleep(MAX_STAY).await;
        // Looking for an invented publisher ends by itself, and must not fill that lane.
        while !shared.store.chain(publisher).is_ok_and(|chain| chain.is_some_and(|c| c.is_proven()))
        {
            sleep(MAX_STAY).await;
        }
        *place = shared.schedule.slow.try_acquire().ok();
        if place.is_some() {
            std::future::pending().await
        }
    }

    /// Whether the chain has work, and whether it is new. A task that waits keeps no more of it.
    fn read_chain(&mut self) -> store::Result<Option<(bool, bool)>> {
        let chain = self.shared.followed_chain(self.publisher)?;
        self.count_as_stranger(chain.as_ref().is_some_and(Chain::is_stranger));
        Ok(chain.map(|chain| (chain.has_work(), !chain.is_proven())))
    }

    /// Ends the task, unless news came while it found nothing to do.
    fn retire(&mut self, news: &watch::Receiver<()>) -> bool {
        self.count_as_stranger(false);
        let mut tasks = self.shared.schedule.tasks.lock();
        !news.has_changed().unwrap_or(false) && tasks.remove(&self.publisher).is_some()
    }

    fn count_as_stranger(&mut self, is_stranger: bool) {
        let strangers = &self.shared.schedule.strangers;
        match (std::mem::replace(&mut self.is_stranger, is_stranger), is_stranger) {
            (false, true) => _ = strangers.fetch_add(1, Relaxed),
            (true, false) => _ = strangers.fetch_sub(1, Relaxed),
            _ => {}
        }
    }

    fn is_hopeless(&self, failures: u32) -> bool {
        let is_crowded = self.shared.schedule.strangers() > MAX_STRANGERS / 2;
        let chain = self.shared.store.chain(self.publisher);
        (failures >= STRANGER_ATTEMPTS || is_crowded)
            && chain.is_ok_and(|chain| chain.is_some_and(|chain| chain.is_stranger()))
    }

    /// A lasting failure is logged once, and a flood of strangers not at all.
    fn report(&self, error: &SyncError, failures: u32) {
        let (publisher, schedule) = (self.publisher, &self.shared.schedule);
        let is_repeat = !self.shared.activity.set_error(publisher, error.to_string());
        if is_repeat || (self.is_stranger && schedule.strangers() > FIRST_SYNCS) {
            debug!(%publisher, failures, "sync failed: {error}");
        } else {
            warn!(%publisher, "sync failed: {error}");
        }
    }
}

fn retry_delay(failures: u32) -> Duration {
    let seconds = match failures {
        ..=3 => 1 << failures.saturating_sub(1),
        4..=12 => 6,
        _ => 6 << (failures - 12).min(16),
    };
    Duration::from_secs(seconds).min(MAX_RETRY_DELAY).mul_f64(rand::random_range(0.8..=1.0))
}

/// Picks up the work that was in hand at the last stop, and then polls in rounds.
pub(crate) async fn poll_forever(shared: Arc<Shared>) {
    let interval = shared.options.poll_interval;
    let mut rounds = tokio::time::interval(POLL_ROUND.min(interval));
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let rounds_per_poll = interval.div_duration_f64(rounds.period()) as u64;
    for round in 0..u64::MAX {
        rounds.tick().await;
        shared.sources.forget_old_lists();
        let shared = shared.clone();
        let polled =
            tokio::task::spawn_blocking(move || poll_round(&shared, round, rounds_per_poll));
        if let Ok(Err(error)) = polled.await {
            warn!("cannot poll publishers: {error}");
        }
    }
}

/// Quiet publishers are spread over the rounds. The first round takes all, since any may have
/// announced while the indexer was down.
fn poll_round(shared: &Arc<Shared>, round: u64, rounds_per_poll: u64) -> store::Result<()> {
    let node = shared.store.node()?;
    for (chain, index) in shared.store.chains().zip(0..) {
        let chain = chain?;
        let is_handed_over = chain.frozen_since(&node).is_some()
            || chain.assignment().is_some_and(|assignment| assignment.continued.is_some());
        let is_quiet =
            now().saturating_sub(chain.head_time) >= shared.options.poll_interval.as_secs();
        let has_turn = (index + round).is_multiple_of(rounds_per_poll);
        let is_due = chain.is_proven() && (round == 0 || is_handed_over || (is_quiet && has_turn));
        if shared.follows(&chain) && (is_due || chain.has_work()) {
            // A task that exists is at work or waiting to retry, and is left to it.
            shared.signal(chain.publisher, |signals| signals.poll.store(is_due, Relaxed));
        }
    }
    Ok(())
}
