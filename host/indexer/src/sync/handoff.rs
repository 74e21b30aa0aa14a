//! Asking the source of a handoff what it knows of a chain.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use http::{Response, StatusCode, Uri};
use itertools::Itertools;
use lru::LruCache;
use tokio::sync::Mutex;
use usher_ipni::PeerId;
use usher_ipni::find::ProviderInfo;
use usher_ledger::HandoffState;
use usher_net::{CallLimits, Client};

/// Under the 30 s that callers allow for the whole handoff.
const LIMITS: CallLimits = CallLimits { timeout: Duration::from_secs(20), max_bytes: 256 << 20 };
/// Freeze points do not move, so a list that shows one stays good unless its source is unfrozen.
const LIST_LIFETIME: Duration = Duration::from_secs(10);
const MAX_SOURCES: NonZeroUsize = NonZeroUsize::new(8).unwrap();

/// The indexers that hand off to this one. They are the pool's own, so any address is dialled.
pub(crate) struct Sources {
    client: Client,
    lists: parking_lot::Mutex<LruCache<String, Arc<Mutex<Option<List>>>>>,
}

/// A Go indexer's `/providers`, by publisher, which handoffs that come together share.
struct List {
    asked_at: Instant,
    records: Result<HashMap<PeerId, Vec<ProviderInfo>>, String>,
}

impl Default for Sources {
    fn default() -> Self {
        Self { client: Client::new(), lists: LruCache::new(MAX_SOURCES).into() }
    }
}

impl Sources {
    /// `origin` is the scheme, host and port of the source's find server.
    pub(crate) async fn state(
        &self,
        origin: &str,
        publisher: PeerId,
    ) -> anyhow::Result<HandoffState> {
        let arrived_at = Instant::now();
        let list = self.lists.lock().get_or_insert_ref(origin, Arc::default).clone();
        let from_list = |list: &Option<List>| list.as_ref()?.state(publisher, arrived_at);
        if let Some(state) = from_list(&*list.lock().await) {
            return state;
        }

        let reply = self.get(&format!("{origin}/handoff/{publisher}")).await?;
        ensure!(!reply.status().is_server_error(), "it answered {}", reply.status());
        if let (StatusCode::OK, Ok(state)) = (reply.status(), serde_json::from_slice(reply.body()))
        {
            return Ok(state);
        }

        let mut list = list.lock().await;
        if let Some(state) = from_list(&list) {
            return state;
        }
        let asked_at = Instant::now();
        let records = self.list(origin).await.map_err(|error| format!("{error:#}"));
        *list = Some(List { asked_at, records });
        from_list(&list).expect("this list was asked for after the handoff arrived")
    }

    /// Lets go of lists that no handoff can use any more.
    pub(crate) async fn forget_old_lists(self: Arc<Self>) {
        loop {
            tokio::time::sleep(LIST_LIFETIME).await;
            for (_, list) in self.lists.lock().iter() {
                if let Ok(mut list) = list.try_lock() {
                    list.take_if(|list| list.asked_at.elapsed() > LIST_LIFETIME);
                }
            }
        }
    }

    async fn list(&self, origin: &str) -> anyhow::Result<HashMap<PeerId, Vec<ProviderInfo>>> {
        let reply = self.get(&format!("{origin}/providers")).await?;
        ensure!(reply.status() == StatusCode::OK, "/providers answered {}", reply.status());
        let records = ProviderInfo::read_list(reply.body()).context("/providers is not a list")?;
        let by_publisher = records.into_iter().filter_map(|r| Some((r.publisher.as_ref()?.id, r)));
        Ok(by_publisher.into_group_map())
    }

    async fn get(&self, url: &str) -> anyhow::Result<Response<bytes::Bytes>> {
        Ok(self.client.get(url.parse::<Uri>()?, LIMITS).await?)
    }
}

impl List {
    /// `None` if the list may be older than the freeze that this handoff follows.
    fn state(
        &self,
        publisher: PeerId,
        arrived_at: Instant,
    ) -> Option<anyhow::Result<HandoffState>> {
        let is_current = self.asked_at >= arrived_at;
        let state = match &self.records {
            Ok(all) => HandoffState::from_records(
                publisher,
                all.get(&publisher).cloned().unwrap_or_default(),
            ),
            Err(error) => return is_current.then(|| Err(anyhow::Error::msg(error.clone()))),
        };
        let is_final = state.has_freeze_point() && self.asked_at.elapsed() < LIST_LIFETIME;
        (is_current || is_final).then_some(Ok(state))
    }
}
