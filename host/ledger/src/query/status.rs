//! What became of an advertisement.

use usher_ipni::Cid;
use usher_ipni::find::{AdState, AdStatus};

use super::timestamp;
use crate::schema::{decode, keys};
use crate::state::{Miss, Outcome, Receipt};
use crate::txn::Typed;
use crate::{Records, Result};

const REMOVED: &str = "its context is removed later in the chain";

pub(super) fn of_ad(records: &dyn Records, ad: Cid) -> Result<AdStatus> {
    let mut furthest = AdStatus::new(ad, AdState::Unknown);
    let prefix = keys::receipts(records, ad).bytes;
    for entry in records.scan(&prefix, &prefix) {
        let (key, bytes) = entry?;
        let status = on_chain(records, keys::chain_of_receipt(&key), ad, decode(&bytes)?)?;
        if status.state > furthest.state {
            furthest = status;
        }
    }
    Ok(furthest)
}

fn on_chain(records: &dyn Records, chain: u64, ad: Cid, receipt: Receipt) -> Result<AdStatus> {
    let frozen = receipt.outcome == Some(Outcome::Passed);
    let skipped = |reason: &str| (AdState::Skipped, Some(reason.to_owned()));
    let is_swept = receipt.value.map(|value| records.read(keys::swept(value))).transpose()?;
    let (state, reason) = match receipt.outcome {
        Some(Outcome::Indexed | Outcome::Missing) if is_swept.flatten().is_some() => {
            skipped("a resync has taken its entries out")
        }
        Some(Outcome::Indexed) => (AdState::Indexed, None),
        _ if receipt.queued_by.is_some() => (AdState::Pending, None),
        Some(Outcome::Missing) => {
            let value = receipt.value.unwrap_or_default();
            match records.read(keys::gap(records, chain, value, ad))?.map(|gap| gap.miss) {
                Some(Some(Miss { reason, is_refusal: true })) => skipped(&reason),
                Some(miss) => (AdState::Pending, miss.map(|miss| miss.reason)),
                None => skipped(REMOVED),
            }
        }
        Some(Outcome::Passed) => skipped("this indexer is frozen for its publisher"),
        Some(Outcome::Covered) => skipped("its entries were left to an earlier holder"),
        Some(Outcome::Removed) => skipped(REMOVED),
        Some(Outcome::Skipped(reason) | Outcome::SkippedBeforeUpgrade(reason)) => skipped(&reason),
        None => (AdState::Unknown, None),
    };
    let time_if = |wanted| receipt.time.and_then(timestamp).filter(|_| state == wanted);
    Ok(AdStatus {
        frozen,
        indexed_time: time_if(AdState::Indexed),
        skipped_time: time_if(AdState::Skipped),
        skip_reason: reason.clone().filter(|_| state == AdState::Skipped),
        reason,
        ..AdStatus::new(ad, state)
    })
}
