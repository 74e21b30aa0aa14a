//! One attempt to bring a chain up to date: find its tip, walk back, and apply what was queued.

mod news;
mod queue;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use tracing::debug;
use usher_ipni::chain::{ChainError, SignedAd};
use usher_ipni::{Addr, Cid, PeerId};

use self::news::News;
use super::source::{Route, Routes};
use super::{FetchError, SyncError};
use crate::ledger::{Ad, Chain, Stale, Txn};
use crate::node::Shared;
use crate::now;
use crate::store::{self, Records};

/// A full chunk from Go's publisher.
const USUAL_BLOCK_BYTES: usize = 1 << 20;
/// After this long on its queue, a run gives its place to any that wait.
pub(super) const TIME_SLICE: Duration = Duration::from_secs(20);

type Result<T> = std::result::Result<T, SyncError>;

/// A block fetched as an advertisement, and the link to the one before.
type Fetched = (std::result::Result<Ad, String>, Option<Cid>);

pub(super) struct Run {
    shared: Arc<Shared>,
    publisher: PeerId,
    earlier_failures: u32,
    /// The quickest that the publisher has replied.
    latency: Option<Duration>,
    /// How large its blocks of entries have lately been.
    block_bytes: usize,
}

impl Run {
    pub(super) fn new(shared: Arc<Shared>, publisher: PeerId, earlier_failures: u32) -> Self {
        Self { shared, publisher, earlier_failures, latency: None, block_bytes: USUAL_BLOCK_BYTES }
    }

    /// Trouble with news of the chain does not hold up the work that is already queued.
    pub(super) async fn run(mut self, is_polled: bool) -> Result<()> {
        let (mut news, mut worked) = (News::new(is_polled), Duration::ZERO);
        while let Some(chain) = self.shared.followed_chain(self.publisher)? {
            // A walk that is getting on is finished first, or a stream of old tips could keep it from ending.
            let takes_news = chain.queue.walks.is_empty() || self.earlier_failures > 0;
            if takes_news && self.follow_news(&chain, &mut news).await? {
                continue;
            }
            let started = Instant::now();
            if worked >= TIME_SLICE && !chain.queue.is_idle() {
                return Err(SyncError::Stale);
            } else if let Some(walk) = chain.queue.walks.last() {
                self.walk(&chain, walk.clone()).await?;
            } else if chain.queue.len > 0 && !chain.queue.doubted {
                self.apply_batch(&chain, started + (TIME_SLICE - worked)).await?;
            } else {
                break;
            }
            worked += started.elapsed();
            news.has_had_turn = false;
        }
        news.error().map_or(Ok(()), Err)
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

fn known_routes(chain: &Chain) -> Routes {
    let former = chain.former(now()).filter(|former| former.addrs != chain.addrs);
    let former = former.map(|former| routes_at(chain, &former.addrs, &former.path).swap_remove(0));
    Routes { current: Arc::new(routes(chain, &[]).swap_remove(0)), former: former.collect() }
}

fn routes_at(chain: &Chain, addrs: &[Addr], path: &Option<String>) -> Vec<Route> {
    let mut routes = Route::all(chain.publisher, addrs);
    if let Some(path) = path {
        routes[0] = routes[0].under(path);
    }
    routes
}

/// Where to look for a chain, best first and never none. A publisher that still lists its stored
/// address is asked there, and one that does not is asked at its new ones first.
fn routes(chain: &Chain, claimed: &[Addr]) -> Vec<Route> {
    let stored = routes_at(chain, &chain.addrs, &chain.path);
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
    publisher: PeerId,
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
    // An empty list bears no signature, so whoever carries the advertisement could have added it.
    if signature.signer != publisher
        && ad.extension.take_if(|list| list.providers.is_empty()).is_some()
    {
        debug!(ad = %cid, "ignoring its extended providers: an empty list counts only on its signer's own chain");
    }
    Ok((Ok(Ad::new(ad, signature, store.hasher())), previous))
}
