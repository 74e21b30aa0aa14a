//! One attempt to bring a chain up to date: find its tip, walk back, and apply what was queued.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;
use tracing::{debug, warn};
use usher_ipni::chain::{ChainError, SignedAd, SignedHead};
use usher_ipni::{Addr, Cid, PeerId};

use super::activity::Phase;
use super::entries::{Entries, Routes};
use super::source::Route;
use super::{FetchError, SyncError};
use crate::ledger::{
    Ad, Announced, Chain, Download, Ledger, Next, Position, Stale, Step, Txn, Walk, wants_entries,
};
use crate::node::Shared;
use crate::store::{self, Records};

const MAX_AD_BYTES: usize = 1 << 20;
const MAX_HEAD_BYTES: usize = 64 << 10;

/// A batch of steps, read or written, ends at whichever of these it reaches first.
const BATCH_STEPS: usize = 512;
const BATCH_BYTES: usize = 256 << 10;
const BATCH_TIME: Duration = Duration::from_secs(1);

/// One more advertisement is downloaded ahead for each of these in the time a reply takes.
const LATENCY_PER_DOWNLOAD: Duration = Duration::from_millis(2);
const MIN_DOWNLOADS: usize = 2;
const MAX_DOWNLOADS: usize = 32;
/// How far a chain runs ahead of the disk.
const MAX_UNCOMMITTED_JOBS: usize = 256;
const MAX_UNCOMMITTED_MULTIHASHES: usize = 1 << 16;
/// Each job stores at most this many, which is how far usage can pass the threshold.
const MULTIHASHES_PER_JOB: usize = 1 << 14;

/// An announce that has failed this often is dropped if the signed head gives no sign of it.
const ANNOUNCE_ATTEMPTS: u32 = 5;
/// After this long, a run gives its place to any that wait.
const TIME_SLICE: Duration = Duration::from_secs(20);

type Result<T> = std::result::Result<T, SyncError>;

/// A block fetched as an advertisement, and the link to the one before.
type Fetched = (std::result::Result<Ad, String>, Option<Cid>);

pub(super) struct Run {
    shared: Arc<Shared>,
    publisher: PeerId,
    earlier_failures: u32,
    started: Instant,
    /// The route that was stored before this run found another.
    former: Option<Arc<Route>>,
    /// The quickest that the publisher has replied.
    latency: Option<Duration>,
}

impl Run {
    pub(super) fn new(shared: Arc<Shared>, publisher: PeerId, earlier_failures: u32) -> Self {
        let started = Instant::now();
        Self { shared, publisher, earlier_failures, started, former: None, latency: None }
    }

    /// Trouble with news of the chain does not hold up the work that is already queued.
    pub(super) async fn run(mut self, mut asks_head: bool) -> Result<()> {
        let (mut tried, mut announce_error, mut head_error) = (None, None, None);
        while let Some(chain) = self.shared.followed_chain(self.publisher)? {
            if let Some(announced) = chain.announced.as_ref().filter(|a| tried.as_ref() != Some(*a))
            {
                tried = Some(announced.clone());
                announce_error = soften(self.follow_announce(&chain, announced).await)?;
                // A forged announce may have displaced a real one.
                asks_head |= announce_error.as_ref().is_some_and(|error| {
                    chain.is_proven() || matches!(error, SyncError::UntrustedTip(_))
                });
            } else if (asks_head || chain.wants_head || chain.queue.doubted) && head_error.is_none()
            {
                asks_head = false;
                head_error = soften(self.follow_head(&chain).await)?;
                if let Some(error) = &head_error {
                    let followed_announce = tried.is_some() && announce_error.is_none();
                    if self.does_without_head(&chain, error, followed_announce).await? {
                        head_error = None;
                    }
                } else if self.shared.followed_chain(self.publisher)?.is_some_and(|chain| {
                    chain.announced.is_none()
                        && !matches!(announce_error, Some(SyncError::InvalidTip(..)))
                }) {
                    announce_error = None;
                }
            } else if self.started.elapsed() > TIME_SLICE && !chain.queue.is_idle() {
                return Err(SyncError::Stale);
            } else if let Some(walk) = chain.queue.walks.last() {
                self.walk(&chain, walk.clone()).await?;
            } else if chain.queue.len > 0 && !chain.queue.doubted {
                self.apply_batch(&chain).await?;
            } else {
                break;
            }
        }
        announce_error.or(head_error).map_or(Ok(()), Err)
    }

    async fn follow_announce(&mut self, chain: &Chain, announced: &Announced) -> Result<()> {
        let routes = routes(chain, &announced.addrs);
        let walk = match announced.ad {
            Some(tip) => Walk::begin(&self.shared.store, chain, tip, false)?,
            None => None,
        };
        let has_moved = !routes[0].addrs.iter().all(|addr| chain.addrs.contains(addr));
        match walk {
            Some(walk) => self.begin_walk(chain, walk, &routes, Some(announced.clone())).await,
            // With nothing new to serve, only the signed head can prove an address.
            None if has_moved || announced.ad.is_none() => {
                let (route, head) = self.fetch_head(&routes).await?;
                self.take_head(chain, route, head, Some(announced.clone())).await
            }
            None => self.note(chain, settle(Some(announced.clone()))).await,
        }
    }

    async fn follow_head(&mut self, chain: &Chain) -> Result<()> {
        let claimed = chain.announced.as_ref().filter(|_| !chain.is_proven());
        let routes = routes(chain, claimed.map_or(&[], |announced| &announced.addrs));
        let (route, head) = self.fetch_head(&routes).await?;
        let outdone = |announced: &Announced| {
            announced.ad == Some(head) || self.earlier_failures >= ANNOUNCE_ATTEMPTS
        };
        self.take_head(chain, route, head, chain.announced.clone().filter(outdone)).await
    }

    async fn fetch_head(&self, routes: &[Route]) -> Result<(Route, Cid)> {
        let read = |body: &[u8]| match SignedHead::verify(body)? {
            SignedHead { head, signer } if signer == self.publisher => Ok(head),
            SignedHead { signer, .. } => Err(FetchError::Impostor(signer)),
        };
        let located = self.shared.transport.locate(routes, "head", MAX_HEAD_BYTES, read).await;
        located.map_err(|error| error.fetching("the head"))
    }

    async fn take_head(
        &mut self,
        chain: &Chain,
        route: Route,
        head: Cid,
        announced: Option<Announced>,
    ) -> Result<()> {
        let is_stored = stored_route(chain).as_ref() == Some(&route) && chain.path.is_some();
        if !is_stored {
            let prove = self.prove(chain, route.clone());
            self.note(chain, prove).await?;
        }
        let begun = match Walk::begin(&self.shared.store, chain, head, true)? {
            Some(walk) => self.begin_walk(chain, walk, &[route], announced.clone()).await,
            None => Ok(()),
        };
        // Polling an idle chain writes nothing.
        let is_answered = matches!(begun, Ok(()) | Err(SyncError::InvalidTip(..)));
        if is_answered && (chain.wants_head || announced.is_some()) {
            let settle = settle(announced);
            self.note(chain, |chain| {
                chain.wants_head = false;
                settle(chain);
            })
            .await?;
        }
        begun
    }

    /// Some publishers serve no head. Says whether the chain can go on regardless.
    async fn does_without_head(
        &self,
        chain: &Chain,
        error: &SyncError,
        followed_announce: bool,
    ) -> Result<bool> {
        let has_none = matches!(error, SyncError::Fetch { why, .. } if why.is_gone());
        // Before an inherited point we have no receipts, so an old tip would look like a new chain.
        let settled =
            if chain.queue.doubted { has_none && !chain.inherited } else { followed_announce };
        if settled {
            self.note(chain, |chain| (chain.wants_head, chain.queue.doubted) = (false, false))
                .await?;
        }
        Ok(settled)
    }

    /// Fetches the tip, which is all that can prove a route or refute an announce.
    async fn begin_walk(
        &mut self,
        chain: &Chain,
        mut walk: Walk,
        routes: &[Route],
        announced: Option<Announced>,
    ) -> Result<()> {
        let shared = self.shared.clone();
        let store = &shared.store;
        let (mut steps, mut prove) = (Vec::new(), None);
        if let Next::Fetch(tip) = walk.next(store, chain)? {
            if let Some((_, reason)) = chain.refused.clone().filter(|(refused, _)| *refused == tip)
            {
                self.note(chain, settle(announced)).await?;
                return Err(SyncError::InvalidTip(tip, reason));
            }
            let (name, read) = (tip.to_string(), |block: &[u8]| read_ad(store, tip, block));
            let located = self.shared.transport.locate(routes, &name, MAX_AD_BYTES, read).await;
            let (route, (ad, previous)) = located.map_err(|error| error.fetching(tip))?;
            let ad = match ad {
                Ok(ad) if walk.trusts(store, self.publisher, &ad)? => ad,
                Ok(_) => return Err(SyncError::UntrustedTip(tip)),
                Err(reason) => {
                    let (refused, settle) = (Some((tip, reason.clone())), settle(announced));
                    self.note(chain, |chain| {
                        chain.refused = refused;
                        settle(chain);
                    })
                    .await?;
                    return Err(SyncError::InvalidTip(tip, reason));
                }
            };
            steps.push(walk.take(chain, Ok(ad), previous));
            prove = Some(self.prove(chain, route));
            self.shared.activity.resume(self.publisher, Phase::Scan, Some(tip), 0);
        }
        let (visit, next) = (chain.visit(), walk.next(store, chain)?);
        self.shared.activity.scanned(self.publisher, &steps, next);
        self.commit(move |txn| {
            txn.note(visit, |chain| {
                prove.into_iter().for_each(|prove| prove(chain));
                settle(announced)(chain);
            })?;
            txn.record_walk(visit, walk, steps, next)
        })
        .await
    }

    fn prove(&mut self, chain: &Chain, route: Route) -> impl FnOnce(&mut Chain) + use<> {
        if let Some(stored) = stored_route(chain).filter(|stored| stored.addrs != route.addrs) {
            self.former.get_or_insert(Arc::new(stored));
        }
        let pooled = self.shared.options.use_assigner;
        move |chain| chain.prove(route.addrs, route.path, pooled)
    }

    /// Carries a walk on for one batch. What it fetched is kept even if it then fails.
    async fn walk(&mut self, chain: &Chain, mut walk: Walk) -> Result<()> {
        let (store, route) = (&self.shared.store, self.routes(chain).current);
        self.shared.activity.resume(self.publisher, Phase::Scan, Some(walk.tip), 0);
        let (mut steps, mut bytes, started) = (Vec::new(), 0, Instant::now());
        let (next, fetched) = loop {
            let next = walk.next(store, chain)?;
            let is_full = steps.len() >= BATCH_STEPS
                || bytes >= BATCH_BYTES
                || started.elapsed() > BATCH_TIME;
            let (Next::Fetch(cid), false) = (next, is_full) else { break (next, Ok(())) };
            let block =
                self.shared.transport.get_small(&route, &cid.to_string(), MAX_AD_BYTES).await;
            let (ad, previous) = match block.and_then(|block| read_ad(store, cid, &block)) {
                Ok(fetched) => fetched,
                Err(error) if error.is_unusable() => (Err(error.to_string()), None),
                Err(error) => break (next, Err(error.fetching(cid))),
            };
            bytes += ad.as_ref().map_or(0, Ad::size);
            steps.push(walk.take(chain, ad, previous));
        };
        self.shared.activity.scanned(self.publisher, &steps, next);
        let visit = chain.visit();
        self.shared.room_to_write().await?;
        self.commit(move |txn| txn.record_walk(visit, walk, steps, next)).await?;
        fetched
    }

    /// Applies the oldest queued steps in order, while the entries of later ones download.
    async fn apply_batch(&mut self, chain: &Chain) -> Result<()> {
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
        shared.activity.resume(self.publisher, Phase::Processing, None, chain.queue.len);
        let mut commits = Commits::default();
        let applied = self.apply_steps(chain, &steps, &mut commits).await;
        commits.drain(0, 0).await.and(applied)?;
        if steps.len() as u64 == chain.queue.len {
            shared.activity.end(self.publisher, None);
        }
        Ok(())
    }

    async fn apply_steps(
        &mut self,
        chain: &Chain,
        steps: &[Arc<(Position, Step)>],
        commits: &mut Commits,
    ) -> Result<()> {
        let (shared, routes, visit) = (self.shared.clone(), self.routes(chain), chain.visit());
        let mut after = chain.queue.done;
        let mut unplanned = steps.iter();
        let mut downloads: VecDeque<(Position, Entries)> = VecDeque::new();
        for queued in steps {
            while downloads.len() < self.download_window()
                && let Some((position, step)) = unplanned.next().map(|queued| &**queued)
            {
                if let Some(first) = wants_entries(&shared.store, chain, *position, step)? {
                    let entries = Entries::start(shared.clone(), routes.clone(), first);
                    downloads.push_back((*position, entries));
                }
            }
            let (position, step) = &**queued;
            let download = match downloads.pop_front_if(|(of, _)| of == position) {
                Some((_, entries)) => {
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
            after = *position;
        }
        Ok(())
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
            self.latency =
                Some(self.latency.map_or(piece.latency, |least| least.min(piece.latency)));
            let len = piece.fingerprints.len();
            self.shared.activity.downloaded(self.publisher, piece.block_bytes, len);
            let piece = Arc::new(piece);
            for start in (0..len).step_by(MULTIHASHES_PER_JOB) {
                self.shared.room_to_write().await?;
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
    fn download_window(&self) -> usize {
        let extra = self.latency.unwrap_or_default().div_duration_f64(LATENCY_PER_DOWNLOAD);
        (MIN_DOWNLOADS + extra as usize).min(MAX_DOWNLOADS)
    }

    fn routes(&self, chain: &Chain) -> Routes {
        Routes { current: Arc::new(routes(chain, &[]).swap_remove(0)), former: self.former.clone() }
    }

    async fn note(
        &self,
        chain: &Chain,
        change: impl FnOnce(&mut Chain) + Send + 'static,
    ) -> Result<()> {
        let visit = chain.visit();
        Ok(self.shared.writer.submit(move |txn| txn.note(visit, change)).await?)
    }

    fn commit<F>(&self, change: F) -> BoxFuture<'static, Result<()>>
    where
        F: FnOnce(&mut Txn<'_>) -> store::Result<std::result::Result<(), Stale>> + Send + 'static,
    {
        self.shared.writer.submit(change).map(|committed| Ok(committed??)).boxed()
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

/// Sets aside an error that is the publisher's, and passes on one that is ours.
fn soften(result: Result<()>) -> Result<Option<SyncError>> {
    match result {
        Err(error @ (SyncError::Stale | SyncError::Store(_))) => Err(error),
        other => Ok(other.err()),
    }
}

/// Marks an announce as dealt with, unless a newer one has taken its place.
fn settle(announced: Option<Announced>) -> impl FnOnce(&mut Chain) + Send + 'static {
    move |chain| _ = chain.announced.take_if(|waiting| Some(&*waiting) == announced.as_ref())
}

fn stored_route(chain: &Chain) -> Option<Route> {
    chain.is_proven().then(|| routes(chain, &[]).swap_remove(0))
}

/// Where to look for a chain, best first and never none. A publisher that still lists its stored
/// address is asked there, and one that does not is asked at its new ones first.
fn routes(chain: &Chain, claimed: &[Addr]) -> Vec<Route> {
    let mut stored = Route::all(chain.publisher, &chain.addrs);
    if let Some(path) = &chain.path {
        stored[0] = stored[0].under(path);
    }
    if claimed.is_empty() {
        return stored;
    }
    let mut new = Route::all(chain.publisher, claimed);
    let still_listed = new.extract_if(.., |route| route.addrs == stored[0].addrs).count() > 0;
    match (chain.is_proven(), still_listed) {
        (false, _) => new,
        (true, true) => [stored, new].concat(),
        (true, false) => [new, stored].concat(),
    }
}

/// Fails only if the server sent the wrong bytes. An invalid advertisement is a fact of the chain.
fn read_ad(
    store: &impl Records,
    cid: Cid,
    block: &[u8],
) -> std::result::Result<Fetched, FetchError> {
    let signed = match SignedAd::decode(&cid, block) {
        Ok(signed) => signed,
        Err(error @ ChainError::WrongBlock) => return Err(error.into()),
        Err(error) => return Ok((Err(error.to_string()), None)),
    };
    let previous = signed.ad.previous;
    let signature = match signed.verify() {
        Ok(signature) => signature,
        Err(error) => return Ok((Err(error.to_string()), previous)),
    };
    let extension = signed.verify_extension(signature.signer);
    let mut ad = signed.ad;
    if let Err(error) = extension {
        debug!(ad = %cid, "ignoring its extended providers: {error}");
        ad.extension = None;
    }
    Ok((Ok(Ad::new(ad, signature, store.hasher())), previous))
}
