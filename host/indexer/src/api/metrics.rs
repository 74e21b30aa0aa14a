//! Prometheus metrics, read afresh at each scrape.

use std::sync::atomic::AtomicU64;

use axum::extract::State;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use usher_ipni::admin::Coverage;
use usher_ledger::Query;

use super::{Node, Reply};
use crate::readers::Reading;

pub(super) async fn scrape(State(api): Node) -> Reply {
    let mut registry = Registry::with_prefix("usher_indexer");
    let totals = &api.scheduler.activity.totals;
    for (name, help, counter) in [
        ("lookup_hits", "Lookups with results", &api.hits),
        ("lookup_misses", "Lookups with none", &api.misses),
        ("announces", "Announces taken", &totals.announces),
        ("advertisements", "Advertisements applied or skipped", &totals.ads),
        ("skipped_advertisements", "Those that were invalid or refused", &totals.skipped_ads),
        ("set_aside_advertisements", "Those put off to be tried again", &totals.set_aside_ads),
        ("downloaded_multihashes", "Multihashes downloaded", &totals.multihashes),
        ("downloaded_bytes", "Bytes of entries downloaded", &totals.downloaded_bytes),
        ("sync_failures", "Syncs that stopped at an error", &totals.failures),
    ] {
        registry.register(name, help, counter.clone());
    }

    let mut gaps = api.read(Reading::Admin, |api| api.store().gaps()).await??;
    // Those of a frozen chain go to its successor.
    gaps.retain(|gaps| !gaps.frozen);
    let sum = |of: fn(&Coverage) -> u64| gaps.iter().map(|gaps| of(&gaps.coverage)).sum();
    let missing_ads = sum(|coverage| coverage.missing_ads + coverage.skipped_before_upgrade);
    let (node, usage) = (api.store().node()?, api.database.disk.usage(api.store()).ok());
    for (name, help, value) in [
        ("frozen", "1 if the whole indexer is frozen", node.frozen.is_some().into()),
        (
            "storage_failing",
            "1 if a write has lately failed",
            api.database.disk.fault().is_some().into(),
        ),
        ("multihashes", "Multihashes held", node.live),
        ("unswept_multihashes", "Multihashes removed that still take space", node.dead),
        ("store_bytes", "Size of the store", api.store().bytes()),
        ("used_bytes", "Bytes counted towards freezing", usage.map_or(0, |usage| usage.used)),
        ("capacity_bytes", "What those are a share of", usage.map_or(0, |usage| usage.capacity)),
        ("publishers_with_gaps", "Unfrozen chains with something missing", gaps.len() as u64),
        ("missing_advertisements", "Their advertisements that lack entries", missing_ads),
        ("missing_stretches", "Their unread parts", sum(|it| it.missing_stretches.into())),
        ("syncs", "Publishers syncing or waiting to", api.scheduler.len() as u64),
        ("unproven_publishers", "Those yet to serve anything", api.scheduler.strangers() as u64),
    ] {
        let gauge = Gauge::<u64, AtomicU64>::default();
        gauge.set(value);
        registry.register(name, help, gauge);
    }
    Ok(usher_net::metrics::response(&registry, &[tokio::runtime::Handle::current()]))
}
