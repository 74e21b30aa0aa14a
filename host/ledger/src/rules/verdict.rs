//! Whether an advertisement is indexed, applied in part, or passed over.

use usher_ipni::Cid;

use super::authority::{filed, may_be_replayed, settled_by_signer};
use crate::schema::keys;
use crate::state::{Ad, AdCount, Chain, Outcome, Receipt, Step};
use crate::txn::{Typed, values_of};
use crate::{Records, Result, ValueId};

/// What to do with an advertisement.
#[derive(Clone, Debug)]
pub(super) enum Verdict {
    /// Nothing but note the outcome.
    Ignore(Outcome),
    /// Update the provider, but leave the context alone.
    UpdateProvider(Outcome),
    /// Update both. There are no entries to store.
    Update(Outcome),
    /// The same, as its entries are in this value already, or are one of its gaps.
    Keep(ValueId),
    /// Update both, and fetch the entries that start at this block.
    Index(Cid),
}

/// What a verdict depends on, besides the records.
#[derive(Clone, Copy)]
pub(super) struct Circumstances {
    pub(super) is_frozen: bool,
    /// It lies where this holder is to index, and not where an earlier one did.
    pub(super) is_owed: bool,
    pub(super) is_removed_later: bool,
}

/// What has become of entries that a chain took on before.
enum Holding {
    Never,
    Held(ValueId),
    /// A removal with the provider's signature may have taken them, on this chain or another.
    Withdrawn,
    /// They fell to a removal that this chain does not have after all.
    Lost,
}

pub(super) fn judge(
    records: &dyn Records,
    chain: &Chain,
    step: &Step,
    receipt: &Receipt,
    Circumstances { is_frozen, is_owed, is_removed_later }: Circumstances,
) -> Result<Verdict> {
    let skipped = |reason: &str| Outcome::Skipped(reason.into());
    let ad = match &step.ad {
        Ok(ad) => ad,
        Err(reason) => return Ok(Verdict::Ignore(skipped(reason))),
    };
    let holding = holding(records, chain, ad, receipt)?;
    if let Some(outcome) = settled_by_signer(records, chain, step.cid, ad)? {
        // A mirror that was once ahead has a copy of its own to keep in step.
        let follows = !matches!(outcome, Outcome::Skipped(_))
            && !is_removed_later
            && !values_of(records, filed(records, chain, ad)?.author, &ad.context)?.is_empty();
        return Ok(match holding {
            _ if !follows => Verdict::Ignore(outcome),
            Holding::Held(value) => Verdict::Keep(value),
            _ => Verdict::Update(outcome),
        });
    }

    let is_owed = is_owed || matches!(receipt.outcome, Some(Outcome::SkippedBeforeUpgrade(_)));
    let left_out = if is_frozen {
        Some(Outcome::Passed)
    } else if !is_owed {
        Some(Outcome::Covered)
    } else if may_be_replayed(records, chain, step, ad)? {
        // Even one with no entries is skipped, or it would vouch for those that follow it.
        let reason =
            "it may be a replay from a part of its signer's chain that is not indexed here";
        Some(skipped(reason))
    } else {
        None
    };
    if is_removed_later {
        return Ok(Verdict::UpdateProvider(left_out.unwrap_or(Outcome::Removed)));
    }
    if ad.lacks_metadata() {
        return Ok(Verdict::UpdateProvider(skipped("it has entries but no metadata")));
    }
    let Some(first) = ad.entries else {
        return Ok(Verdict::Update(left_out.unwrap_or(Outcome::Indexed)));
    };
    let is_tried_again = left_out.is_none() && matches!(receipt.outcome, Some(Outcome::Skipped(_)));
    Ok(match (holding, left_out) {
        (Holding::Held(value), _) if !is_tried_again => Verdict::Keep(value),
        (Holding::Withdrawn, _) => Verdict::UpdateProvider(Outcome::Removed),
        // A frozen chain cannot fetch them again, but the loss must show in its coverage.
        (Holding::Lost, _) if !is_frozen || receipt.is_applied => Verdict::Index(first),
        (_, Some(outcome)) => Verdict::Update(outcome),
        (_, None) => Verdict::Index(first),
    })
}

fn holding(records: &dyn Records, chain: &Chain, ad: &Ad, receipt: &Receipt) -> Result<Holding> {
    let is_carried = ad.author.signer() != chain.publisher;
    // The gap of a handoff can fall to an older removal, before its own advertisement is applied.
    let gone = if is_carried && receipt.is_applied { Holding::Withdrawn } else { Holding::Lost };
    Ok(match (receipt.value, &receipt.outcome) {
        (Some(value), _) if records.exists(value)? => Holding::Held(value),
        (Some(value), _) if records.read(keys::swept(value))?.is_some() => Holding::Lost,
        (Some(_), _) | (None, Some(Outcome::Removed)) => gone,
        // Format 1 had one value to a context, and did not name it in receipts.
        (None, Some(Outcome::Indexed)) if ad.entries.is_some() => {
            let values = values_of(records, filed(records, chain, ad)?.author, &ad.context)?;
            let uncounted = values.iter().find(|(_, it)| !matches!(it.ads, AdCount::Exactly(_)));
            uncounted.map_or(gone, |(value, _)| Holding::Held(*value))
        }
        (None, _) => Holding::Never,
    })
}
