//! Filling a chain's queue by walking back, and emptying it while entries download.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use itertools::Itertools;
use tracing::warn;

use super::{Result, Run, known_routes, read_ad};
use crate::ledger::{Ad, Chain, Download, Ledger, Next, Position, Step, Walk, wants_entries};
use crate::store;
use crate::sync::activity::Phase;
use crate::sync::entries::Entries;
use crate::sync::pace::Uplink;
use crate::sync::source::Resource;
use crate::sync::spool::AHEAD_BYTES;

/// A batch of steps, read or written, ends at whichever of these it reaches first.
const BATCH_STEPS: usize = 512;
const BATCH_BYTES: usize = 256 << 10;
const BATCH_TIME: Duration = Duration::from_secs(1);

/// Work counts as bulk from either of these sizes.
const BULK_STEPS: usize = 16;
const BULK_MULTIHASHES: usize = 1024;

/// One more advertisement is downloaded ahead for each of these in the time a reply takes.
const LATENCY_PER_DOWNLOAD: Duration = Duration::from_millis(2);
const MIN_DOWNLOADS: usize = 2;
const MAX_DOWNLOADS: usize = 32;
/// No more are downloaded ahead than finish in this time. They would only slow the one whose turn
/// it is, and be thrown away when the sync's turn ends.
const MAX_LEAD: Duration = Duration::from_secs(4);
/// How far a chain runs ahead of the disk.
const MAX_UNCOMMITTED_JOBS: usize = 256;
const MAX_UNCOMMITTED_MULTIHASHES: usize = 1 << 16;
/// Each job stores at most this many, which is how far usage can pass the threshold.
const MULTIHASHES_PER_JOB: usize = 1 << 14;

impl Run {
    /// Carries a walk on for one batch. What it fetched is kept even if it then fails.
    pub(super) async fn walk(&mut self, chain: &Chain, mut walk: Walk) -> Result<()> {
        let shared = self.shared.clone();
        let (store, routes) = (&shared.store, known_routes(chain));
        self.shared.activity.resume(self.publisher, Phase::Scan, Some(walk.tip), 0);
        let (mut steps, mut bytes, started) = (Vec::new(), 0, Instant::now());
        let (next, fetched) = loop {
            let next = walk.next(store, chain)?;
            let is_full = steps.len() >= BATCH_STEPS
                || bytes >= BATCH_BYTES
                || started.elapsed() > BATCH_TIME;
            let (Next::Fetch(cid), false) = (next, is_full) else { break (next, Ok(())) };
            let fetched = routes.fetch(|route| {
                let block = shared.transport.get(route, Resource::Ad(cid), None);
                async move {
                    let block = block.await?;
                    Ok((read_ad(store, chain.publisher, cid, &block.bytes)?, block.latency))
                }
            });
            let (ad, previous) = match fetched.await {
                Ok((fetched, latency)) => {
                    self.note_latency(latency);
                    fetched
                }
                Err(error) if error.is_unusable() => (Err(error.to_string()), None),
                Err(error) => break (next, Err(error.fetching(cid))),
            };
            bytes += ad.as_ref().map_or(0, Ad::size);
            steps.push(walk.take(chain, ad, previous));
        };
        self.shared.activity.scanned(self.publisher, &steps, next);
        let visit = chain.visit();
        self.shared.room_to_write(steps.len() >= BULK_STEPS).await?;
        self.commit(move |txn| txn.record_walk(visit, walk, steps, next)).await?;
        fetched
    }

    /// Applies the oldest queued steps in order, while the entries of later ones download.
    /// It stops after the first step that ends past `deadline`.
    pub(super) async fn apply_batch(&mut self, chain: &Chain, deadline: Instant) -> Result<()> {
        let shared = self.shared.clone();
        let mut bytes = 0;
        let steps = shared.store.queued(chain).take(BATCH_STEPS).take_while_inclusive(|queued| {
            bytes += queued.as_ref().map_or(0, |(_, step)| step.ad.as_ref().map_or(0, Ad::size));
            bytes < BATCH_BYTES
        });
        let steps: Vec<Arc<(Position, Step)>> = steps.map_ok(Arc::new).try_collect()?;
        if steps.is_empty() {
            return Err(store::Error::Damaged("a queue is shorter than its count".into()).into());
        }
        shared.room_to_write(steps.len() >= BULK_STEPS).await?;
        shared.activity.resume(self.publisher, Phase::Processing, None, chain.queue.len);
        let mut commits = Commits::default();
        let applied = self.apply_steps(chain, &steps, deadline, &mut commits).await;
        if commits.drain(0, 0).await.and(applied)? == chain.queue.len {
            shared.activity.end(self.publisher, None);
        }
        Ok(())
    }

    /// Returns how many it applied.
    async fn apply_steps(
        &mut self,
        chain: &Chain,
        steps: &[Arc<(Position, Step)>],
        deadline: Instant,
        commits: &mut Commits,
    ) -> Result<u64> {
        let (shared, routes, visit) = (self.shared.clone(), known_routes(chain), chain.visit());
        let mut after = chain.queue.done;
        let mut unplanned = steps.iter();
        let mut downloads: VecDeque<(Position, Entries)> = VecDeque::new();
        let (uplink, started) = (Uplink::default(), Instant::now());
        let (mut applied, mut downloaded) = (0, 0);
        for queued in steps {
            while downloads.len() < self.download_window(downloaded, started.elapsed())
                && let Some((position, step)) = unplanned.next().map(|queued| &**queued)
            {
                if let Some(first) = wants_entries(&shared.store, chain, *position, step)? {
                    let entries =
                        Entries::start(shared.clone(), routes.clone(), uplink.clone(), first);
                    downloads.push_back((*position, entries));
                }
            }
            let (position, step) = &**queued;
            let download = match downloads.pop_front_if(|(of, _)| of == position) {
                Some((_, entries)) => {
                    downloaded += 1;
                    self.store_entries(chain, after, queued, entries, commits).await?
                }
                None => Download::NotTried,
            };
            let lost = if let Download::Lost(reason) = &download { Some(reason) } else { None };
            let skipped = lost.or(step.ad.as_ref().err());
            if let Some(reason) = skipped {
                warn!(publisher = %self.publisher, ad = %step.cid, "skipped: {reason}");
            }
            shared.activity.applied(self.publisher, step.cid, skipped.is_some());
            let queued = queued.clone();
            commits
                .push(0, self.commit(move |txn| txn.apply(visit, after, &queued, download)))
                .await?;
            (after, applied) = (*position, applied + 1);
            if Instant::now() >= deadline {
                break;
            }
        }
        Ok(applied)
    }

    async fn store_entries(
        &mut self,
        chain: &Chain,
        after: Position,
        queued: &Arc<(Position, Step)>,
        mut entries: Entries,
        commits: &mut Commits,
    ) -> Result<Download> {
        let (visit, started, mut offset) = (chain.visit(), Instant::now(), 0);
        while let Some(piece) = entries.next().await {
            self.note_latency(piece.latency);
            self.block_bytes = piece.block_bytes.max(self.block_bytes / 2);
            let len = piece.fingerprints.len();
            self.shared.activity.downloaded(self.publisher, piece.block_bytes, len);
            let piece = Arc::new(piece);
            for start in (0..len).step_by(MULTIHASHES_PER_JOB) {
                self.shared
                    .room_to_write(len >= BULK_MULTIHASHES || chain.queue.len >= BULK_STEPS as u64)
                    .await?;
                let part = start..len.min(start + MULTIHASHES_PER_JOB);
                let (piece, queued, count) = (piece.clone(), queued.clone(), part.len());
                let commit = self.commit(move |txn| {
                    txn.add_entries(visit, after, &queued, offset, &piece.fingerprints[part])
                });
                commits.push(count, commit).await?;
                offset += count as u64;
            }
        }
        let download = entries.finish().await?;
        if let (Ok(ad), Download::Whole(count)) = (&queued.1.ad, &download) {
            self.shared.activity.sample(ad.author.provider, *count, started.elapsed());
        }
        Ok(download)
    }

    /// Enough downloads to cover the wait for replies, and so few for a near publisher that they
    /// take little memory.
    pub(super) fn download_window(&self, downloaded: u32, spent: Duration) -> usize {
        let extra = self.latency.unwrap_or_default().div_duration_f64(LATENCY_PER_DOWNLOAD);
        // More large blocks than there is memory for would all stop half-way.
        let room = AHEAD_BYTES / 2 / self.block_bytes.max(1);
        let lead = (MAX_LEAD * downloaded).div_duration_f64(spent);
        (MIN_DOWNLOADS + room.min(extra as usize).min(lead as usize)).min(MAX_DOWNLOADS)
    }

    fn note_latency(&mut self, latency: Duration) {
        self.latency = Some(self.latency.map_or(latency, |least| least.min(latency)));
    }
}

/// Changes that are sent but not known to be durable, with how many multihashes each stores.
/// If one fails, the ledger refuses those after it.
#[derive(Default)]
struct Commits {
    waiting: VecDeque<(usize, BoxFuture<'static, Result<()>>)>,
    multihashes: usize,
}

impl Commits {
    async fn push(
        &mut self,
        multihashes: usize,
        commit: BoxFuture<'static, Result<()>>,
    ) -> Result<()> {
        self.multihashes += multihashes;
        self.waiting.push_back((multihashes, commit));
        self.drain(MAX_UNCOMMITTED_JOBS, MAX_UNCOMMITTED_MULTIHASHES).await
    }

    /// After a failure this waits for all the rest, and reports the first.
    async fn drain(&mut self, jobs: usize, multihashes: usize) -> Result<()> {
        let mut result = Ok(());
        while (result.is_err() || self.waiting.len() > jobs || self.multihashes > multihashes)
            && let Some((count, commit)) = self.waiting.pop_front()
        {
            self.multihashes -= count;
            result = result.and(commit.await);
        }
        result
    }
}
