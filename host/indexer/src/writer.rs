//! The one thread that changes the ledger.
//!
//! Changes run one after another, so the rules need no locks and a freeze falls at one exact
//! place among them. Those that wait together share one write to the disk.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};
use tracing::warn;
use usher_ledger::{Query, Txn};

use crate::disk::Disk;
use crate::now;
use crate::store::{Error, Posting, Result, Store};

/// Flushing more often than this would cost more than it gains anyone.
const MIN_COMMIT_INTERVAL: Duration = Duration::from_millis(2);
/// How often usage is checked when nothing is written.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(500);
const MAX_GROUP_POSTINGS: usize = 1 << 16;
const MAX_GROUP_RECORDS: usize = 1 << 13;

/// Makes a change, and returns how to tell its sender whether the change became durable.
type Job = Box<dyn FnOnce(&mut Txn<'_>) -> (Result<()>, Reply) + Send>;
type Reply = Box<dyn FnOnce(Result<()>)>;

pub(crate) struct Writer {
    jobs: mpsc::Sender<Job>,
    /// Odd while a commit that changes the results of existing values is under way.
    revision: AtomicU64,
    /// Whether the whole node is frozen.
    pub(crate) frozen: watch::Sender<bool>,
}

/// The jobs that wait for [`Writer::run`].
pub(crate) struct Inbox(mpsc::Receiver<Job>);

impl Writer {
    pub(crate) fn new() -> (Self, Inbox) {
        let (jobs, inbox) = mpsc::channel();
        (Self { jobs, revision: 0.into(), frozen: watch::Sender::new(false) }, Inbox(inbox))
    }

    /// Queues `change` at once. The future gives its result when that is durable.
    pub(crate) fn submit<R: Send + 'static, F>(
        &self,
        change: F,
    ) -> impl Future<Output = Result<R>> + Send + use<R, F>
    where
        F: FnOnce(&mut Txn<'_>) -> usher_ledger::Result<R> + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        _ = self.jobs.send(Box::new(move |txn| {
            let result = change(txn).map_err(Error::from);
            let status = result.as_ref().map(|_| ()).map_err(Error::clone);
            (status, Box::new(move |committed| _ = sender.send(committed.and(result))))
        }));
        async { receiver.await.unwrap_or(Err(Error::Closed)) }
    }

    /// Results of values read at one revision hold for as long as it does.
    pub(crate) fn revision(&self) -> Option<u64> {
        Some(self.revision.load(SeqCst)).filter(|revision| revision.is_multiple_of(2))
    }

    /// Commits jobs until `carry_on`, which is asked after each group, says to stop.
    pub(crate) fn run(
        &self,
        inbox: Inbox,
        store: &Store,
        disk: &Disk,
        carry_on: impl Fn() -> bool,
    ) {
        while carry_on() {
            let first = match inbox.0.recv_timeout(IDLE_CHECK_INTERVAL) {
                Ok(job) => Some(job),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            let started = Instant::now();
            self.commit_group(store, disk, first.into_iter().chain(inbox.0.try_iter()));
            std::thread::sleep(MIN_COMMIT_INTERVAL.saturating_sub(started.elapsed()));
        }
    }

    /// Freezes the node if it is full. With no jobs, that is all it does.
    pub(crate) fn commit_group(&self, store: &Store, disk: &Disk, jobs: impl Iterator<Item = Job>) {
        let mut replies = Vec::new();
        let mut txn = Txn::new(store, now().as_secs());
        let committed = gather(&mut txn, store, disk, jobs, &mut replies);
        let committed = committed.and_then(|()| self.commit(store, txn));
        if let Err(fault) = &committed {
            disk.report(store, fault);
        }
        if disk.take_ran_out() {
            store.folder.spend_reserve();
            let mut txn = Txn::new(store, now().as_secs());
            let reason = format!("the disk of {} is full", store.folder.path().display());
            _ = txn.freeze(reason).map(|()| self.commit(store, txn));
        }
        if let Ok(node) = store.node() {
            let was_frozen = *self.frozen.borrow();
            if was_frozen != node.frozen.is_some() {
                node.frozen.inspect(|freeze| warn!("frozen, because {}", freeze.reason));
                self.frozen.send_replace(!was_frozen);
            }
        }
        replies.into_iter().for_each(|reply| reply(committed.clone()));
    }

    fn commit(&self, store: &Store, txn: Txn<'_>) -> Result<()> {
        if txn.writes.records.is_empty() {
            return Ok(());
        }
        let step = u64::from(txn.writes.revises_results);
        let batch = txn.writes.into();
        self.revision.fetch_add(step, SeqCst);
        let committed = store.commit(batch);
        self.revision.fetch_add(step, SeqCst);
        committed
    }
}

/// Usage is checked between any two jobs, so ingest overshoots the threshold by one job at most.
fn gather(
    txn: &mut Txn<'_>,
    store: &Store,
    disk: &Disk,
    mut jobs: impl Iterator<Item = Job>,
    replies: &mut Vec<Reply>,
) -> Result<()> {
    let usage = disk.quick_usage(store).ok();
    let mut ran = Ok(());
    loop {
        let postings = txn.writes.posting_count();
        let pending = (postings * size_of::<Posting>()) as u64;
        if usage.is_some_and(|usage| disk.is_full(usage.plus(pending)))
            && txn.node().is_ok_and(|node| node.frozen.is_none())
            && let Some(reason) = disk.fullness(store, pending)
        {
            ran = ran.and(txn.freeze(reason).map_err(Error::from));
        }
        let has_room =
            postings < MAX_GROUP_POSTINGS && txn.writes.records.len() < MAX_GROUP_RECORDS;
        // A job that fails may have made half of its changes, so the whole group fails with it.
        let Some(job) = (ran.is_ok() && has_room).then(|| jobs.next()).flatten() else {
            return ran;
        };
        let (status, reply) = job(txn);
        replies.push(reply);
        ran = status;
    }
}
