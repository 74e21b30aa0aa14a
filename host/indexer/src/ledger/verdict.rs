//! Whether a queued advertisement is indexed, applied in part, or passed over.

use usher_ipni::Cid;

use super::effects::value_of;
use super::records::Outcome;
use super::txn::receipt;
use super::{Ad, Chain, Ledger, Position, Step, keys};
use crate::store::Result;

/// What to do with a step.
pub(super) enum Verdict<'a> {
    /// It was queued by a walk that has been abandoned.
    Abandon,
    /// Nothing but note the outcome.
    Ignore(Outcome),
    /// Update the provider, but leave the context alone.
    SkipContext(&'a Ad, Outcome),
    /// Everything except storing entries.
    SkipEntries(&'a Ad, Outcome),
    Index(&'a Ad),
}

/// The entries to fetch for a step, if any.
pub(crate) fn wants_entries(
    ledger: &impl Ledger,
    chain: &Chain,
    position: Position,
    step: &Step,
) -> Result<Option<Cid>> {
    Ok(match judge(ledger, chain, position, step)? {
        Verdict::Index(ad) => ad.entries,
        _ => None,
    })
}

pub(super) fn judge<'a>(
    ledger: &impl Ledger,
    chain: &Chain,
    position: Position,
    step: &'a Step,
) -> Result<Verdict<'a>> {
    let skipped = |reason: &str| Outcome::Skipped(reason.into());
    if position.walk < chain.queue.first_walk {
        return Ok(Verdict::Abandon);
    }
    let ad = match &step.ad {
        Ok(ad) => ad,
        Err(reason) => return Ok(Verdict::Ignore(skipped(reason))),
    };
    if let Some(sighting) = ledger.read(keys::sighting(ad))? {
        if sighting.ad != keys::ad_digest(ledger.hasher(), step.cid) {
            if ad.is_removal || ad.author.signer() != chain.publisher {
                let reason = "its signature was already seen under another CID";
                return Ok(Verdict::Ignore(skipped(reason)));
            }
        } else if sighting.chain != chain.number {
            // Applying it again, out of its time, would undo what came after it.
            let outcome = receipt(ledger, sighting.chain, step.cid)?.outcome;
            if let Some(outcome @ (Outcome::Indexed | Outcome::Removed)) = outcome {
                return Ok(Verdict::Ignore(outcome));
            }
        }
    }

    if is_trespass(ledger, chain, ad)? {
        let reason =
            "its signer does not publish this chain, and it alters another chain's context";
        return Ok(Verdict::Ignore(skipped(reason)));
    }

    Ok(if is_removed_later(ledger, chain, position, ad)? {
        Verdict::SkipContext(ad, Outcome::Removed)
    } else if ad.entries.is_some() && ad.metadata.is_empty() {
        Verdict::SkipContext(ad, skipped("it has entries but no metadata"))
    } else if chain.frozen_since(&ledger.node()?).is_some() {
        Verdict::SkipEntries(ad, Outcome::Passed)
    } else if step.covered {
        Verdict::SkipEntries(ad, Outcome::Covered)
    } else if receipt(ledger, chain.number, step.cid)?.outcome == Some(Outcome::Indexed) {
        Verdict::SkipEntries(ad, Outcome::Indexed)
    } else {
        Verdict::Index(ad)
    })
}

/// Whether `ad` bears a signature that was already used under another CID. The signature leaves
/// out the context, so anyone can make such a copy.
pub(super) fn is_copy(ledger: &impl Ledger, cid: Cid, ad: &Ad) -> Result<bool> {
    let sighting = ledger.read(keys::sighting(ad))?;
    Ok(sighting.is_some_and(|sighting| sighting.ad != keys::ad_digest(ledger.hasher(), cid)))
}

/// Anyone can copy a signed advertisement onto their own chain, however old, and name any context
/// in it. So one that its signer does not publish may not undo what came from elsewhere.
fn is_trespass(ledger: &impl Ledger, chain: &Chain, ad: &Ad) -> Result<bool> {
    let signer = ad.author.signer();
    if signer == chain.publisher {
        return Ok(false);
    }
    let Some((_, value)) = value_of(ledger, ad.author, &ad.context)? else { return Ok(false) };
    let alters = ad.is_removal || (!ad.metadata.is_empty() && ad.metadata != value.metadata);
    let publishes_itself = ledger.chain(signer)?.is_some_and(|own| own.head.is_some());
    Ok(alters && (value.chain != chain.number || publishes_itself))
}

fn is_removed_later(
    ledger: &impl Ledger,
    chain: &Chain,
    position: Position,
    ad: &Ad,
) -> Result<bool> {
    let later = |author| {
        let key = keys::removal(ledger.hasher(), chain.number, author, &ad.context);
        ledger.read(key).map(|last| last > Some(position))
    };
    let by_publisher = ad.author.signer() == chain.publisher && !ad.author.is_own();
    Ok(!ad.is_removal && (later(ad.author)? || (by_publisher && later(ad.author.own())?)))
}
