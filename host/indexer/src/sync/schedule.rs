//! Deciding who syncs when: announces, the publishers' tasks, and polls.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::MissedTickBehavior;
use tracing::{debug, info, warn};
use usher_ipni::{Announce, PeerId, keep_usable};
use usher_ledger::{Chain, Event, Follower, Query, Refusal, Settings, Txn};

use super::activity::Activity;
use super::driver::{Evicted, Signals, Turn};
use super::slots::{Class, Slots};
use crate::database::Database;
use crate::fetch::Fetcher;
use crate::{Options, now, store};

/// Announced names that have yet to serve anything. Each takes about two kilobytes.
const MAX_STRANGERS: usize = 1 << 17;
/// With more than this many, their failures are not worth a warning each.
const MAX_LOGGED_STRANGERS: usize = 256;
const MAX_ANNOUNCED_ADDRS: usize = 16;
const MAX_ANNOUNCED_ADDR_BYTES: usize = 512;
const POLL_ROUND: Duration = Duration::from_secs(60);

pub(crate) struct Scheduler {
    options: Arc<Options>,
    settings: Arc<Settings>,
    database: Arc<Database>,
    fetcher: Arc<Fetcher>,
    runtime: Handle,
    tasks: Mutex<HashMap<PeerId, Arc<Signals>>>,
    strangers: AtomicUsize,
    slots: Slots,
    pub(crate) activity: Activity,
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

impl Scheduler {
    pub(crate) fn new(
        options: Arc<Options>,
        database: Arc<Database>,
        fetcher: Fetcher,
        runtime: Handle,
    ) -> Self {
        let (is_pooled, delegates) = (options.use_assigner, options.delegates.clone());
        Self {
            options,
            settings: Arc::new(Settings { is_pooled, delegates, ..Settings::default() }),
            database,
            fetcher: Arc::new(fetcher),
            runtime,
            tasks: Mutex::default(),
            strangers: 0.into(),
            slots: Slots::default(),
            activity: Activity::default(),
        }
    }

    /// How many publishers are syncing or waiting to.
    pub(crate) fn len(&self) -> usize {
        self.tasks.lock().len()
    }

    pub(crate) fn strangers(&self) -> usize {
        self.strangers.load(SeqCst)
    }

    /// Takes an announce. Once this returns `Ok`, the sync happens even if the process is killed.
    pub(crate) async fn announce(self: &Arc<Self>, announce: Announce) -> Result<(), Rejection> {
        let Announce { publisher, head, addrs, .. } = announce;
        let Options { use_assigner, allow_private_publishers, .. } = *self.options;
        if !self.options.allows(publisher) {
            return Err(Rejection::Blocked);
        }
        match self.followed_chain(publisher)? {
            None if use_assigner => return Err(Refusal::NotAssigned.into()),
            None if self.strangers() >= MAX_STRANGERS => return Err(Rejection::Busy),
            chain => self.database.room_to_write(chain.is_none()).await?,
        }
        let addrs = keep_usable(
            addrs,
            allow_private_publishers,
            MAX_ANNOUNCED_ADDRS,
            MAX_ANNOUNCED_ADDR_BYTES,
        );
        self.change(publisher, move |txn| txn.announce(publisher, head, addrs, use_assigner))
            .await??;
        self.activity.totals.announces.inc();
        Ok(())
    }

    /// Commits a change to a chain, and then tells its follower even if the caller is gone.
    pub(crate) async fn change<R: Send + 'static>(
        self: &Arc<Self>,
        publisher: PeerId,
        change: impl FnOnce(&mut Txn<'_>) -> usher_ledger::Result<R> + Send + 'static,
    ) -> store::Result<R> {
        let (scheduler, committed) = (self.clone(), self.database.writer.submit(change));
        let told =
            tokio::spawn(async move { committed.await.inspect(|_| scheduler.wake(publisher)) });
        told.await.unwrap_or(Err(store::Error::Closed))
    }

    /// Has the publisher's follower look at the ledger again.
    pub(crate) fn wake(self: &Arc<Self>, publisher: PeerId) {
        self.signal(publisher, |signals| Some(&signals.has_news));
    }

    /// Starts the publisher's task if it has none, and raises one of its flags.
    fn signal(
        self: &Arc<Self>,
        publisher: PeerId,
        flag: impl FnOnce(&Signals) -> Option<&AtomicBool>,
    ) {
        let raise = |signals: &Signals| {
            if let Some(flag) = flag(signals) {
                flag.store(true, SeqCst);
                signals.changed.notify_one();
            }
        };
        match self.tasks.lock().entry(publisher) {
            Entry::Occupied(task) => raise(task.get()),
            Entry::Vacant(vacancy) => {
                let signals = vacancy.insert(Arc::default()).clone();
                raise(&signals);
                let task = Task { scheduler: self.clone(), publisher, signals, is_stranger: false };
                self.runtime.spawn(task.follow());
            }
        }
    }

    /// The publisher's chain, if this indexer is to keep up with it.
    fn followed_chain(&self, publisher: PeerId) -> store::Result<Option<Chain>> {
        Ok(self.database.store.chain(publisher)?.filter(|chain| self.follows(chain)))
    }

    fn follows(&self, chain: &Chain) -> bool {
        self.options.allows(chain.publisher())
            && (!self.options.use_assigner || chain.is_assigned())
    }

    /// Picks up the work that was in hand at the last stop, and then polls in rounds.
    pub(crate) async fn poll_forever(self: Arc<Self>) {
        let interval = self.options.poll_interval;
        let mut rounds = tokio::time::interval(POLL_ROUND.min(interval));
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let rounds_per_poll = interval.div_duration_f64(rounds.period()) as u64;
        for round in 0..u64::MAX {
            rounds.tick().await;
            let scheduler = self.clone();
            let polled =
                tokio::task::spawn_blocking(move || scheduler.poll(round, rounds_per_poll));
            if let Ok(Err(error)) = polled.await {
                warn!("cannot poll publishers: {error}");
            }
        }
    }

    /// Quiet publishers are spread over the rounds. The first round takes all, since any may have
    /// announced while the indexer was down.
    fn poll(self: &Arc<Self>, round: u64, rounds_per_poll: u64) -> store::Result<()> {
        let (store, now) = (&self.database.store, now());
        let (node, next_round) = (store.node()?, (now + POLL_ROUND).as_secs());
        for (chain, index) in store.chains().zip(0..) {
            let chain = chain?;
            let is_frequent = chain.needs_frequent_polls(&node);
            let is_quiet = chain.quiet_for(now.as_secs()) >= self.options.poll_interval.as_secs();
            let has_turn = (index + round).is_multiple_of(rounds_per_poll);
            let is_due = chain.is_proven() && (round == 0 || is_frequent || (is_quiet && has_turn));
            let has_work = chain.has_new_work()
                || chain.background_due(&node).is_some_and(|due| due <= next_round);
            if self.follows(&chain) && (is_due || has_work) {
                self.signal(chain.publisher(), |signals| is_due.then_some(&signals.is_polled));
            }
        }
        Ok(())
    }
}

/// Lasts while a publisher has work in hand, or some that is due before the next poll round.
struct Task {
    scheduler: Arc<Scheduler>,
    publisher: PeerId,
    signals: Arc<Signals>,
    is_stranger: bool,
}

impl Task {
    async fn follow(mut self) {
        let scheduler = self.scheduler.clone();
        let new_follower = |publisher| Follower::new(publisher, scheduler.settings.clone());
        let (mut follower, mut is_slow) = (new_follower(self.publisher), false);
        loop {
            let mut wait = None;
            if let Some(class) = self.class(&follower) {
                let class = if is_slow { Class::Slow } else { class };
                let slot = tokio::select! {
                    biased;
                    slot = scheduler.slots.acquire(class) => slot,
                    // An announce may move it to a better class.
                    () = self.signals.changed.notified(), if class == Class::Background => continue,
                };
                let turn = Turn {
                    publisher: self.publisher,
                    follower: &mut follower,
                    signals: &self.signals,
                    database: &scheduler.database,
                    fetcher: &scheduler.fetcher,
                    silence: scheduler.options.request_timeout,
                    report: &|event| self.report(event),
                };
                // Boxed, so that a task that only waits stays small.
                is_slow = matches!(Box::pin(turn.run(slot)).await, Err(Evicted));
                if is_slow {
                    follower = new_follower(self.publisher);
                    continue;
                }
                wait = follower.wake_at().map(|at| at.saturating_sub(now()));
                if Box::pin(self.forget_if_hopeless(&follower)).await {
                    (follower, wait) = (new_follower(self.publisher), None);
                }
            }
            match wait.filter(|wait| *wait <= 2 * POLL_ROUND || !follower.is_at_rest()) {
                Some(wait) => _ = tokio::time::timeout(wait, self.signals.changed.notified()).await,
                None if self.retire() => return,
                None => {}
            }
        }
    }

    /// The class of slot for its next turn, unless it is not to be followed.
    fn class(&mut self, follower: &Follower) -> Option<Class> {
        // Lowered before the chain is read, so that news of an assignment cannot be missed.
        let has_news = self.signals.has_news.swap(false, SeqCst);
        let chain = self.scheduler.followed_chain(self.publisher);
        let is_stranger =
            chain.as_ref().is_ok_and(|it| it.as_ref().is_some_and(Chain::is_stranger));
        self.count_as_stranger(is_stranger);
        let class = match chain {
            Ok(None) => {
                self.signals.is_polled.store(false, SeqCst);
                return None;
            }
            Ok(Some(chain)) if !chain.is_proven() => Class::Unproven,
            Ok(Some(chain)) if chain.has_new_work() && !follower.is_failing() => Class::Healthy,
            _ => Class::Background,
        };
        self.signals.has_news.fetch_or(has_news, SeqCst);
        Some(class)
    }

    async fn forget_if_hopeless(&self, follower: &Follower) -> bool {
        let Self { scheduler, publisher, .. } = self;
        let is_crowded = scheduler.strangers() > MAX_STRANGERS / 2;
        let is_over = follower.gives_up_on_stranger(is_crowded) || follower.wake_at().is_none();
        let is_stranger = || {
            let chain = scheduler.database.store.chain(*publisher);
            chain.is_ok_and(|chain| chain.is_some_and(|chain| chain.is_stranger()))
        };
        if !(self.is_stranger && is_over && is_stranger()) || self.signals.is_raised() {
            return false;
        }
        let publisher = *publisher;
        _ = scheduler.database.writer.submit(move |txn| txn.forget_stranger(publisher)).await;
        scheduler.activity.clear_error(publisher);
        true
    }

    /// Ends the task, unless news came while it found nothing to do.
    fn retire(&mut self) -> bool {
        self.count_as_stranger(false);
        let mut tasks = self.scheduler.tasks.lock();
        !self.signals.is_raised() && tasks.remove(&self.publisher).is_some()
    }

    fn count_as_stranger(&mut self, is_stranger: bool) {
        let strangers = &self.scheduler.strangers;
        match (std::mem::replace(&mut self.is_stranger, is_stranger), is_stranger) {
            (false, true) => _ = strangers.fetch_add(1, SeqCst),
            (true, false) => _ = strangers.fetch_sub(1, SeqCst),
            _ => {}
        }
    }

    /// A lasting failure is logged once, and a flood of strangers not at all.
    fn report(&self, event: Event) {
        let Self { scheduler, publisher, .. } = self;
        match &event {
            Event::Failed(error) => {
                let is_repeat =
                    scheduler.activity.error(*publisher).is_some_and(|it| it.0 == *error);
                if is_repeat || (self.is_stranger && scheduler.strangers() > MAX_LOGGED_STRANGERS) {
                    debug!(%publisher, "sync failed: {error}");
                } else {
                    warn!(%publisher, "sync failed: {error}");
                }
            }
            Event::Retrying(reason) if !self.is_stranger => info!(%publisher, "waiting: {reason}"),
            Event::Skipped(ad, reason) => warn!(%publisher, %ad, "skipped: {reason}"),
            Event::SetAside(ad, reason) => {
                warn!(%publisher, %ad, "set aside to try again: {reason}")
            }
            _ => {}
        }
        scheduler.activity.record(*publisher, event);
    }
}
