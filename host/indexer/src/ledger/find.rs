//! Answers to questions: what is known of a provider, and what became of an ad.

use itertools::Itertools;
use jiff::Timestamp;
use usher_ipni::find::{
    AdState, AdStatus, AddrInfo, ContextualProviders, ExtendedInfo, ExtendedProviders, ProviderInfo,
};
use usher_ipni::{Cid, PeerId};

use super::records::{Outcome, Provider, Receipt};
use super::{Chain, Ledger, Member, Node, Time, keys};
use crate::store::Result;

/// Whether the records were written under the present hash key, as far as there are any.
pub(crate) fn fits_hash_key(ledger: &impl Ledger) -> Result<bool> {
    let Some(value) = ledger.read_all(keys::values()).next().transpose()? else { return Ok(true) };
    Ok(ledger.read(keys::context(ledger.hasher(), value.author, &value.context))?.is_some())
}

/// One record for each provider, of those on chains that `is_listed` admits.
pub(crate) fn provider_infos(
    ledger: &impl Ledger,
    is_listed: impl Fn(&Chain) -> bool,
) -> Result<Vec<ProviderInfo>> {
    ledger.read_all(keys::providers()).process_results(|records| {
        let by_provider = records.chunk_by(|record| record.author.provider);
        let infos = by_provider.into_iter().map(|(_, records)| best(ledger, records, &is_listed));
        infos.flatten_ok().collect()
    })?
}

pub(crate) fn provider_info(ledger: &impl Ledger, id: PeerId) -> Result<Option<ProviderInfo>> {
    let records = ledger.read_all(keys::providers_named(id));
    records.process_results(|records| best(ledger, records, |_| true))?
}

/// The provider's own record, or else the one most recently advertised.
fn best(
    ledger: &impl Ledger,
    records: impl Iterator<Item = Provider>,
    is_listed: impl Fn(&Chain) -> bool,
) -> Result<Option<ProviderInfo>> {
    // Read before any chain, since resume points move until the node is frozen.
    let node = ledger.node()?;
    let rank = |record: &Provider| (record.author.is_own(), record.last_ad.map(|(_, time)| time));
    for record in records.sorted_by_key(rank).rev() {
        if let Some(chain) = ledger.chain(record.publisher)?.filter(&is_listed) {
            return describe(ledger, &record, &chain, &node).map(Some);
        }
    }
    Ok(None)
}

pub(super) fn describe(
    ledger: &impl Ledger,
    record: &Provider,
    chain: &Chain,
    node: &Node,
) -> Result<ProviderInfo> {
    let infos = |members: &[Member]| members.iter().cloned().map(ExtendedInfo::from).collect();
    let mut extended =
        ExtendedProviders { chain_wide: infos(&record.chain_wide), contextual: Vec::new() };
    if record.has_contextual {
        for contextual in ledger.read_all(keys::contextuals(record.author)) {
            let contextual = contextual?;
            extended.contextual.push(ContextualProviders {
                context_id: contextual.context,
                overrides: contextual.extension.overrides,
                providers: infos(&contextual.extension.members),
            });
        }
    }
    let id = record.author.provider;
    let frozen_since = chain.frozen_since(node);
    let point = chain.resume.iter().find(|point| point.provider.is_none_or(|whose| whose == id));
    Ok(ProviderInfo {
        last_advertisement: record.last_ad.map(|(cid, _)| cid),
        last_advertisement_time: record.last_ad.and_then(|(_, time)| timestamp(time)),
        lag: chain.queue.len,
        publisher: Some(AddrInfo { id: chain.publisher, addrs: chain.addrs.clone() }),
        extended_providers: (extended != ExtendedProviders::default()).then_some(extended),
        frozen_at: frozen_since.and(point).and_then(|point| point.ad),
        frozen_at_time: frozen_since.and_then(timestamp),
        ..ProviderInfo::new(AddrInfo { id, addrs: record.addrs.clone() })
    })
}

/// The furthest that an advertisement has come on any chain.
pub(crate) fn ad_status(ledger: &impl Ledger, ad: Cid) -> Result<AdStatus> {
    let receipts = ledger.read_all(keys::receipts(ledger.hasher(), ad));
    let furthest = receipts.map_ok(standing).process_results(|all| all.max())?;
    let (state, reason) = furthest.unwrap_or((AdState::Unknown, None));
    Ok(AdStatus { ad, indexed: state == AdState::Indexed, state: Some(state), reason })
}

fn standing(receipt: Receipt) -> (AdState, Option<String>) {
    let skipped = |reason: &str| (AdState::Skipped, Some(reason.into()));
    match receipt.outcome {
        Some(Outcome::Indexed) => (AdState::Indexed, None),
        _ if receipt.queued_by.is_some() => (AdState::Pending, None),
        Some(Outcome::Passed) => skipped("this indexer is frozen for its publisher"),
        Some(Outcome::Covered) => skipped("its entries were left to an earlier holder"),
        Some(Outcome::Removed) => skipped("its context is removed later in the chain"),
        Some(Outcome::Skipped(reason)) => skipped(&reason),
        None => (AdState::Unknown, None),
    }
}

fn timestamp(time: Time) -> Option<Timestamp> {
    Timestamp::from_second(time.try_into().ok()?).ok()
}

impl From<ExtendedInfo> for Member {
    fn from(ExtendedInfo { provider, metadata }: ExtendedInfo) -> Self {
        Self { id: provider.id, addrs: provider.addrs, metadata }
    }
}

impl From<Member> for ExtendedInfo {
    fn from(Member { id, addrs, metadata }: Member) -> Self {
        Self { provider: AddrInfo { id, addrs }, metadata }
    }
}
