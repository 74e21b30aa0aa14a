//! What an advertisement may change when its signer does not publish the chain that *carries* it.
//!
//! That is how a delegate, a successor or a mirror publishes. It is also how a stranger replays,
//! under any context and however late, and nothing in the protocol tells them apart. So a chain
//! that carries an advertisement can add content, but cannot hide or undo another chain's.

use std::borrow::Cow;

use usher_ipni::Cid;

use super::effects::value_of;
use super::records::{Outcome, Sighting};
use super::txn::receipt;
use super::{Ad, Author, Chain, Ledger, Step, Txn, keys};
use crate::store::{Records, Result};

/// Anyone can add a copy. Someone who makes this many can also keep the content by signing it.
const MAX_COPIES: usize = 64;

/// Whether `tip` shows that it is on the publisher's own chain, with no signed head to say so.
pub(super) fn proves_itself(
    ledger: &impl Ledger,
    chain: &Chain,
    cid: Cid,
    tip: &Ad,
) -> Result<bool> {
    let digest = keys::ad_digest(ledger.hasher(), cid);
    let is_copy = ledger.read(keys::sighting(tip))?.is_some_and(|seen| seen.ad != digest);
    // A provider that only signs must not be made a publisher by announcing in its name.
    let record = ledger.read(keys::provider(tip.author))?.filter(|_| !chain.has_place());
    let has_delegate = record.is_some_and(|record| record.publisher != chain.publisher);
    Ok(tip.author.signer() == chain.publisher && !is_copy && !has_delegate)
}

/// The outcome of a carried advertisement that its signer's own chain has dealt with.
pub(super) fn settled_by_signer(
    ledger: &impl Ledger,
    chain: &Chain,
    cid: Cid,
    ad: &Ad,
) -> Result<Option<Outcome>> {
    let Some(own) = signers_chain(ledger, chain, ad)? else { return Ok(None) };
    Ok(match ledger.read(keys::sighting(ad))? {
        Some(seen)
            if seen.chain == own.number && seen.ad != keys::ad_digest(ledger.hasher(), cid) =>
        {
            Some(Outcome::Skipped("its signature was already seen under another CID".into()))
        }
        _ => receipt(ledger, own.number, cid)?
            .outcome
            .filter(|outcome| matches!(outcome, Outcome::Indexed | Outcome::Removed)),
    })
}

/// `ad` as this chain files it. A carried one counts as the publisher's own word, unless no other
/// chain has a claim on its context.
pub(super) fn filed<'a>(ledger: &impl Ledger, chain: &Chain, ad: &'a Ad) -> Result<Cow<'a, Ad>> {
    let author = Author::new(ad.author.provider, chain.publisher);
    if author == ad.author {
        return Ok(Cow::Borrowed(ad));
    }
    let is_unclaimed = match value_of(ledger, ad.author, &ad.context)? {
        Some((_, value)) => value.chain == chain.number,
        None => {
            ad.author.is_own()
                && value_of(ledger, author, &ad.context)?.is_none()
                && signers_chain(ledger, chain, ad)?.is_none()
        }
    };
    Ok(if is_unclaimed { Cow::Borrowed(ad) } else { Cow::Owned(Ad { author, ..ad.clone() }) })
}

/// Whether this chain has itself stored something under the context of `ad`.
pub(super) fn holds_context(ledger: &impl Ledger, chain: &Chain, ad: &Ad) -> Result<bool> {
    let author = filed(ledger, chain, ad)?.author;
    Ok(value_of(ledger, author, &ad.context)?.is_some())
}

/// What a provider says on its own chain, as it applies to each copy of the context.
pub(super) fn for_copies(ledger: &impl Ledger, chain: &Chain, ad: &Ad) -> Result<Vec<Ad>> {
    if !ad.author.is_own() || ad.author.provider != chain.publisher {
        return Ok(Vec::new());
    }
    let authors = ledger.read(keys::copies(ledger.hasher(), ad.author, &ad.context))?;
    Ok(authors.into_iter().flatten().map(|author| Ad { author, ..ad.clone() }).collect())
}

/// Whether `ad` may change its signer's record of the provider, which all chains share.
pub(super) fn is_news(ledger: &impl Ledger, chain: &Chain, step: &Step, ad: &Ad) -> Result<bool> {
    if ad.author.signer() == chain.publisher {
        return Ok(true);
    }
    let here = sighting(ledger, chain, step);
    if ledger.read(keys::sighting(ad))?.is_some_and(|first| first != here) {
        return Ok(false);
    }
    // What came before a handoff is unseen but old. A signature does cover the link back, so a
    // successor shows itself by going on from where the signer's own chain stands.
    let Some(own) = signers_chain(ledger, chain, ad)?.filter(|own| own.inherited) else {
        return Ok(true);
    };
    let place = own.head.or_else(|| own.resume.first()?.ad);
    let record = ledger.read(keys::provider(ad.author))?;
    Ok((place.is_some() && step.previous == place)
        || record.is_some_and(|record| record.publisher == chain.publisher))
}

impl Txn<'_> {
    /// Notes that what a provider signed is stored under `filer`, so that it can take it back.
    pub(super) fn note_copy(&mut self, ad: &Ad, filer: Author) -> Result<()> {
        if !ad.author.is_own() || filer == ad.author {
            return Ok(());
        }
        self.update(keys::copies(self.hasher(), ad.author, &ad.context), |authors| {
            if !authors.contains(&filer) && authors.len() < MAX_COPIES {
                authors.push(filer);
            }
        })
    }

    pub(super) fn forget_copy(&mut self, filer: Author, context: &[u8]) -> Result<()> {
        let hasher = self.hasher();
        let key = || keys::copies(hasher, filer.own(), context);
        let Some(mut authors) = self.read(key())? else { return Ok(()) };
        authors.retain(|&author| author != filer);
        if authors.is_empty() {
            self.delete(key())
        } else {
            self.put(key(), &authors)
        }
        Ok(())
    }

    pub(super) fn note_signature(&mut self, chain: &Chain, step: &Step, ad: &Ad) -> Result<()> {
        if ad.author.signer() == chain.publisher || self.read(keys::sighting(ad))?.is_none() {
            self.put(keys::sighting(ad), &sighting(self, chain, step));
        }
        Ok(())
    }
}

fn sighting(records: &impl Records, chain: &Chain, step: &Step) -> Sighting {
    Sighting { ad: keys::ad_digest(records.hasher(), step.cid), chain: chain.number }
}

/// The chain that the signer of a carried advertisement publishes, if it is held here.
fn signers_chain(ledger: &impl Ledger, chain: &Chain, ad: &Ad) -> Result<Option<Chain>> {
    let signer = ad.author.signer();
    if signer == chain.publisher {
        return Ok(None);
    }
    Ok(ledger.chain(signer)?.filter(Chain::has_place))
}
