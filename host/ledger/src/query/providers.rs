//! What is known of a provider, as `/providers` gives it.

use itertools::Itertools;
use usher_ipni::PeerId;
use usher_ipni::find::{
    AddrInfo, ContextualProviders, ExtendedInfo, ExtendedProviders, ProviderInfo,
};

use super::timestamp;
use crate::schema::keys;
use crate::state::{Chain, Member, Node, Provider};
use crate::txn::Typed;
use crate::{Records, Result};

/// Some publishers give every context extended providers, and a record must not grow with them.
const MAX_SETS_IN_LIST: usize = 32;
const MAX_SETS_ALONE: usize = 1000;

type Filter<'a> = &'a dyn Fn(&Chain) -> bool;

pub(super) fn all(records: &dyn Records, is_listed: Filter<'_>) -> Result<Vec<ProviderInfo>> {
    records.read_all(keys::providers()).process_results(|all| {
        let by_provider = all.chunk_by(|record| record.author.provider);
        let groups = by_provider.into_iter();
        let infos = groups.map(|(_, group)| best(records, group, is_listed, MAX_SETS_IN_LIST));
        infos.flatten_ok().collect()
    })?
}

pub(super) fn one(records: &dyn Records, id: PeerId) -> Result<Option<ProviderInfo>> {
    let group = records.read_all(keys::providers_named(id));
    group.process_results(|group| best(records, group, &|_| true, MAX_SETS_ALONE))?
}

/// The provider's own record, or else the one most recently advertised.
fn best(
    records: &dyn Records,
    group: impl Iterator<Item = Provider>,
    is_listed: Filter<'_>,
    max_sets: usize,
) -> Result<Option<ProviderInfo>> {
    // Read before any chain, since resume points move until the node is frozen.
    let node = records.read(keys::node())?.unwrap_or_default();
    let rank = |record: &Provider| (record.author.is_own(), record.last_ad.map(|(_, time)| time));
    for record in group.sorted_by_key(rank).rev() {
        if let Some(chain) = records.read(keys::chain(record.publisher))?.filter(is_listed) {
            return describe(records, &record, &chain, &node, max_sets).map(Some);
        }
    }
    Ok(None)
}

/// The record, with the extended providers of at most `max_sets` contexts.
pub(crate) fn describe(
    records: &dyn Records,
    record: &Provider,
    chain: &Chain,
    node: &Node,
    max_sets: usize,
) -> Result<ProviderInfo> {
    let infos = |members: &[Member]| members.iter().cloned().map(ExtendedInfo::from).collect();
    let mut extended =
        ExtendedProviders { chain_wide: infos(&record.chain_wide), ..ExtendedProviders::default() };
    if record.has_contextual {
        let mut sets = records.read_all(keys::contextuals(record.author));
        for set in sets.by_ref().take(max_sets) {
            let set = set?;
            extended.contextual.push(ContextualProviders {
                context_id: set.context,
                overrides: set.extension.overrides,
                providers: infos(&set.extension.members),
            });
        }
        extended.truncated = sets.next().is_some();
    }
    let id = record.author.provider;
    let frozen_since = chain.frozen_since(node);
    let points = &chain.cursor.resume;
    let point = points.iter().find(|point| point.provider.is_none_or(|whose| whose == id));
    let addrs = chain.addresses.current.addrs.clone();
    Ok(ProviderInfo {
        last_advertisement: record.last_ad.map(|(cid, _)| cid),
        last_advertisement_time: record.last_ad.and_then(|(_, time)| timestamp(time)),
        lag: chain.lag(),
        publisher: Some(AddrInfo { id: chain.publisher, addrs }),
        extended_providers: (extended != ExtendedProviders::default()).then_some(extended),
        frozen_at: frozen_since.and(point).and_then(|point| point.ad),
        frozen_at_time: frozen_since.and_then(timestamp),
        last_error: chain.gap_reason().map(String::from),
        ..ProviderInfo::new(AddrInfo { id, addrs: record.addrs.clone() })
    })
}
