//! The providers of the whole pool, merged in the background.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream::FuturesUnordered};
use http::{Response, StatusCode, uri::PathAndQuery};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout, timeout_at},
};
use usher_ipni::{
    Addr, PeerId,
    find::{AddrInfo, ProviderInfo},
    lookup::json_response,
};
use usher_net::{CallLimits, Reply};

use crate::{
    Options, Origin,
    backend::{Backend, Failure},
    pool::Pool,
    tally::Tally,
};

/// A list of half a million providers.
const MAX_LIST_BYTES: usize = 256 << 20;
/// How long a list counts as fresh, and so the least time between two reads of a backend's.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// How long the quick backends' lists wait for the slow ones before they are served.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Directory {
    snapshot: watch::Sender<Arc<Snapshot>>,
    wanted: Notify,
}

/// The pool's providers at one time.
pub(crate) struct Snapshot {
    /// From when a client should wait for the next one. `None` if reading takes too long for that.
    stale_at: Option<Instant>,
    list: Bytes,
    is_empty: bool,
    tally: Tally,
    /// The providers on whose addresses the backends disagree.
    moved: HashMap<PeerId, Moved>,
}

struct Moved {
    old: Vec<Vec<Addr>>,
    new: Vec<Addr>,
}

/// The last list that each backend gave. It is kept while the backend is down.
type Lists = HashMap<Origin, Arc<Vec<ProviderInfo>>>;

impl Directory {
    pub(crate) fn new() -> Self {
        let nothing = Snapshot::merge(&[], Tally::new(1), Some(Instant::now()));
        Self { snapshot: watch::Sender::new(Arc::new(nothing)), wanted: Notify::new() }
    }

    pub(crate) fn latest(&self) -> Arc<Snapshot> {
        self.snapshot.borrow().clone()
    }

    /// `GET /providers`
    pub(crate) async fn list(&self, options: &Options) -> Response<Bytes> {
        let mut snapshots = self.snapshot.subscribe();
        let stale_at = snapshots.borrow_and_update().stale_at;
        let is_stale = stale_at.map(|at| at <= Instant::now());
        if is_stale != Some(false) {
            self.wanted.notify_one();
        }
        if is_stale == Some(true) {
            _ = timeout(2 * PATIENCE, snapshots.changed()).await;
        }
        let snapshot = self.latest();
        if snapshot.is_empty && !snapshot.tally.is_complete() {
            return snapshot.tally.outage();
        }
        let mut response = json_response(snapshot.list.clone());
        snapshot.tally.label(response.headers_mut(), &options.cache_misses);
        response
    }

    /// Reads the backends' lists every so often, and sooner when a client wants them.
    pub(crate) async fn refresh(&self, pool: &Pool, options: &Options) {
        let mut lists = Lists::new();
        let limits = CallLimits { timeout: options.stream_timeout, max_bytes: MAX_LIST_BYTES };
        loop {
            let backends = &pool.members().providers;
            lists.retain(|origin, _| backends.iter().any(|backend| backend.origin == *origin));
            let mut reads: FuturesUnordered<_> =
                backends.iter().map(|backend| read_list(backend, limits)).collect();
            let mut tally = Tally::new(backends.len());
            let started = Instant::now();
            let mut interim_at = started + PATIENCE;
            loop {
                match timeout_at(interim_at, reads.next()).await {
                    Ok(Some((origin, outcome))) => {
                        tally.add(&outcome);
                        lists.extend(outcome.ok().map(|list| (origin.clone(), Arc::new(list))));
                    }
                    Ok(None) => break,
                    Err(_) => {
                        self.publish(backends, &lists, tally, started).await;
                        interim_at += limits.timeout;
                    }
                }
            }
            self.publish(backends, &lists, tally, started).await;
            // However much clients ask, reading takes a small share of the time.
            let rest = (4 * started.elapsed()).min(options.providers_refresh).max(FRESH_FOR);
            sleep(rest).await;
            _ = timeout(options.providers_refresh.saturating_sub(rest), self.wanted.notified())
                .await;
        }
    }

    async fn publish(
        &self,
        backends: &[Arc<Backend>],
        lists: &Lists,
        tally: Tally,
        started: Instant,
    ) {
        let stale_at = (4 * started.elapsed() < FRESH_FOR).then(|| Instant::now() + FRESH_FOR);
        let lists: Vec<_> = backends.iter().filter_map(|b| lists.get(&b.origin).cloned()).collect();
        if let Ok(snapshot) =
            tokio::task::spawn_blocking(move || Snapshot::merge(&lists, tally, stale_at)).await
        {
            self.snapshot.send_replace(Arc::new(snapshot));
        }
    }
}

async fn read_list(
    backend: &Arc<Backend>,
    limits: CallLimits,
) -> (&Origin, Result<Vec<ProviderInfo>, Failure>) {
    let read = async |response: Response<Reply>| {
        let body = response.into_body().bytes().await?;
        let list = tokio::task::spawn_blocking(move || ProviderInfo::read_list(&body)).await;
        list.map_err(Failure::invalid)?.map_err(Failure::invalid)
    };
    let path = PathAndQuery::from_static("/providers");
    let list = backend.ask(&path, "application/json", limits, read).await;
    (&backend.origin, list.and_then(|list| list.ok_or(Failure::Status(StatusCode::NOT_FOUND))))
}

impl Snapshot {
    fn merge(lists: &[Arc<Vec<ProviderInfo>>], tally: Tally, stale_at: Option<Instant>) -> Self {
        let mut by_provider = BTreeMap::<PeerId, Vec<&ProviderInfo>>::new();
        for record in lists.iter().flat_map(|list| list.iter()) {
            by_provider.entry(record.addr_info.id).or_default().push(record);
        }
        let (mut merged, mut moved) = (Vec::new(), HashMap::new());
        for (id, records) in by_provider {
            let Some(best) = best_record(records.iter().copied()) else { continue };
            let new = &best.addr_info.addrs;
            // Anyone can advertise in any provider's name, so a chain outdates only its own word.
            let addrs_on = |is_its_chain: bool| {
                let best = publisher(&best);
                let records =
                    records.iter().filter(move |r| (publisher(r) == best) == is_its_chain);
                records.map(|record| &record.addr_info.addrs)
            };
            let old =
                addrs_on(true).filter(|old| *old != new && addrs_on(false).all(|a| a != *old));
            let old: Vec<_> = old.cloned().collect();
            if !old.is_empty() && !new.is_empty() {
                moved.insert(id, Moved { old, new: new.clone() });
            }
            merged.push(best);
        }
        let list = serde_json::to_vec(&merged).expect("all keys are strings").into();
        Self { stale_at, list, is_empty: merged.is_empty(), tally, moved }
    }

    /// Replaces addresses that are known to be out of date. Any others may be newer than this
    /// snapshot, so they stay.
    pub(crate) fn update_addrs(&self, provider: &mut AddrInfo) {
        if let Some(moved) = self.moved.get(&provider.id)
            && moved.old.contains(&provider.addrs)
        {
            provider.addrs.clone_from(&moved.new);
        }
    }
}

/// The record of the indexer that follows the provider now. A frozen indexer's times go on
/// advancing, and anyone can advertise in its name, so time decides only between equals.
pub(crate) fn best_record<'a>(
    records: impl Iterator<Item = &'a ProviderInfo> + Clone,
) -> Option<ProviderInfo> {
    let best = records.clone().max_by_key(|record| {
        let is_its_own = publisher(record) == Some(record.addr_info.id);
        let standing = (!record.inactive, !record.is_frozen(), is_its_own);
        (standing, record.last_advertisement_time, record.last_error.is_none(), Reverse(record.lag))
    });
    let mut best = best?.clone();
    // A successor has no advertisement of its own until the publisher's next.
    if best.last_advertisement.is_none() {
        let same_chain = records.filter(|record| publisher(record) == publisher(&best));
        let latest = same_chain.max_by_key(|record| record.last_advertisement_time)?;
        best.last_advertisement = latest.last_advertisement;
        best.last_advertisement_time = latest.last_advertisement_time;
    }
    Some(best)
}

fn publisher(record: &ProviderInfo) -> Option<PeerId> {
    record.publisher.as_ref().map(|publisher| publisher.id)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(port: u16) -> AddrInfo {
        let addr = format!("/ip4/192.0.2.1/tcp/{port}").parse().unwrap();
        AddrInfo { id: PeerId::from_seed(1), addrs: vec![addr] }
    }

    /// The provider at `port`, as the chain of `publisher` said at `second`.
    fn record(publisher: u8, port: u16, second: u8) -> ProviderInfo {
        ProviderInfo {
            publisher: Some(AddrInfo {
                id: PeerId::from_seed(publisher.into()),
                addrs: Vec::new(),
            }),
            last_advertisement_time: format!("2027-01-01T00:00:0{second}Z").parse().ok(),
            ..ProviderInfo::new(at(port))
        }
    }

    #[test]
    fn a_strangers_chain_cannot_replace_a_providers_addresses() {
        let shown = |records: &[ProviderInfo]| {
            let mut provider = at(1);
            let snapshot = Snapshot::merge(&[records.to_vec().into()], Tally::new(1), None);
            snapshot.update_addrs(&mut provider);
            provider
        };
        let (own, delegate, stranger) = (1, 2, 3);
        for real in [own, delegate] {
            assert_eq!(shown(&[record(real, 1, 0), record(real, 2, 1)]), at(2));
            let claims = [record(real, 1, 0), record(stranger, 1, 1), record(stranger, 666, 2)];
            assert_eq!(shown(&claims), at(1));
        }
        let claims = [record(own, 1, 0), record(stranger, 666, 1)];
        assert_eq!(best_record(claims.iter()).unwrap().addr_info, at(1));
    }
}
