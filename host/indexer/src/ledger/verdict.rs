//! Whether a queued advertisement is indexed, applied in part, or passed over.

use usher_ipni::Cid;

use super::authority::{holds_context, settled_by_signer};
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
    if let Some(outcome) = settled_by_signer(ledger, chain, step.cid, ad)? {
        // A mirror that was once ahead has a copy of its own to keep in step.
        let follows = !matches!(outcome, Outcome::Skipped(_)) && holds_context(ledger, chain, ad)?;
        return Ok(if follows {
            Verdict::SkipEntries(ad, outcome)
        } else {
            Verdict::Ignore(outcome)
        });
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
