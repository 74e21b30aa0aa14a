//! Prometheus metrics, read afresh at each scrape.

use std::sync::atomic::AtomicU64;

use axum::extract::State;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{Node, Reply};
use crate::ledger::Ledger;

#[derive(Default)]
pub(crate) struct Requests {
    pub(super) hits: Counter,
    pub(super) misses: Counter,
    pub(crate) announces: Counter,
}

pub(super) async fn scrape(State(shared): Node) -> Reply {
    let mut registry = Registry::with_prefix("usher_indexer");
    let (requests, totals) = (&shared.requests, &shared.activity.totals);
    for (name, help, counter) in [
        ("lookup_hits", "Lookups with results", &requests.hits),
        ("lookup_misses", "Lookups with none", &requests.misses),
        ("announces", "Announces taken", &requests.announces),
        ("advertisements", "Advertisements applied or skipped", &totals.ads),
        ("skipped_advertisements", "Those that were invalid or lost", &totals.skipped_ads),
        ("downloaded_multihashes", "Multihashes downloaded", &totals.multihashes),
        ("downloaded_bytes", "Bytes of entries downloaded", &totals.downloaded_bytes),
        ("sync_failures", "Syncs that stopped at an error", &totals.failures),
    ] {
        registry.register(name, help, counter.clone());
    }

    let (node, usage) = (shared.store.node()?, shared.disk.usage(&shared.store).ok());
    for (name, help, value) in [
        ("frozen", "1 if the whole indexer is frozen", node.frozen.is_some().into()),
        ("storage_failing", "1 if a write has lately failed", shared.disk.fault().is_some().into()),
        ("multihashes", "Multihashes held", node.live),
        ("unswept_multihashes", "Multihashes removed that still take space", node.dead),
        ("store_bytes", "Size of the store", shared.store.bytes()),
        ("used_bytes", "Bytes counted towards freezing", usage.map_or(0, |usage| usage.used)),
        ("capacity_bytes", "What those are a share of", usage.map_or(0, |usage| usage.capacity)),
        ("syncs", "Publishers syncing or waiting to", shared.schedule.len() as u64),
        ("unproven_publishers", "Those yet to serve anything", shared.schedule.strangers() as u64),
    ] {
        let gauge = Gauge::<u64, AtomicU64>::default();
        gauge.set(value);
        registry.register(name, help, gauge);
    }
    Ok(usher_net::metrics::response(&registry, &[tokio::runtime::Handle::current()]))
}
