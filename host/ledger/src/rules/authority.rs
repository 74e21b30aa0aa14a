//! What an advertisement may change when its signer does not publish the chain that *carries* it.
//!
//! That is how a delegate, a successor or a mirror publishes. It is also how a stranger replays,
//! under any context and however late, and nothing in the protocol tells them apart. So a chain
//! that carries an advertisement can add content, but cannot hide or undo another chain's.

use std::borrow::Cow;

use usher_ipni::Cid;

use crate::schema::keys;
use crate::state::{Ad, Author, Chain, Outcome, SeenSignature, Step};
use crate::txn::{Typed, receipt, values_of};
use crate::{Records, Result, Txn};

/// Anyone can add a copy. Someone who makes this many can also keep the content by signing it.
const MAX_COPIES: usize = 64;

/// Whether `tip` shows that it is on the publisher's own chain, with no signed head to say so.
pub(super) fn proves_itself(
    records: &dyn Records,
    chain: &Chain,
    cid: Cid,
    tip: &Ad,
) -> Result<bool> {
    let digest = keys::cid_digest(records, cid);
    let is_copy = seen(records, tip)?.is_some_and(|seen| seen.ad != digest);
    // A provider that only signs must not be made a publisher by announcing in its name.
    let record = records.read(keys::provider(tip.author))?.filter(|_| !chain.has_place());
    let has_delegate = record.is_some_and(|record| record.publisher != chain.publisher);
    Ok(tip.author.signer() == chain.publisher && !is_copy && !has_delegate)
}

/// The outcome of a carried advertisement that its signer's own chain has dealt with.
pub(super) fn settled_by_signer(
    records: &dyn Records,
    chain: &Chain,
    cid: Cid,
    ad: &Ad,
) -> Result<Option<Outcome>> {
    let Some(own) = signers_chain(records, chain, ad)? else { return Ok(None) };
    let digest = keys::cid_digest(records, cid);
    if seen(records, ad)?.is_some_and(|seen| seen.chain == own.number && seen.ad != digest) {
        return Ok(Some(Outcome::Skipped(
            "its signature was already seen under another CID".into(),
        )));
    }
    let own = receipt(records, own.number, cid)?;
    Ok(match (own.outcome, own.value) {
        (Some(outcome @ (Outcome::Indexed | Outcome::Removed)), _) => Some(outcome),
        (Some(Outcome::Missing), Some(value)) if !records.exists(value)? => Some(Outcome::Removed),
        _ => None,
    })
}

/// Whether a carried advertisement could be an old one of its signer's own chain, whose entries
/// this indexer did not store. A removal of it may then have passed, here or at another holder.
pub(super) fn may_be_replayed(
    records: &dyn Records,
    chain: &Chain,
    step: &Step,
    ad: &Ad,
) -> Result<bool> {
    let Some(own) = signers_chain(records, chain, ad)? else { return Ok(false) };
    let on_own = receipt(records, own.number, step.cid)?;
    if on_own.is_applied {
        return on_own.value.map_or(Ok(true), |value| Ok(!records.exists(value)?));
    }
    // A signature covers the link back, so a new one shows itself by what it follows.
    let follows_known = match step.previous {
        Some(previous) => {
            let here = receipt(records, chain.number, previous)?.outcome;
            receipt(records, own.number, previous)?.is_applied
                || matches!(here, Some(Outcome::Indexed | Outcome::Missing | Outcome::Removed))
        }
        None => false,
    };
    Ok(own.has_unread_parts() && !follows_known)
}

/// `ad` as this chain files it. A carried one counts as the publisher's own word, unless no other
/// chain has a claim on its context.
pub(super) fn filed<'a>(records: &dyn Records, chain: &Chain, ad: &'a Ad) -> Result<Cow<'a, Ad>> {
    let author = Author::new(ad.author.provider, chain.publisher);
    if author == ad.author {
        return Ok(Cow::Borrowed(ad));
    }
    let values = values_of(records, ad.author, &ad.context)?;
    let is_unclaimed = if values.is_empty() {
        ad.author.is_own()
            && values_of(records, author, &ad.context)?.is_empty()
            && signers_chain(records, chain, ad)?.is_none()
    } else {
        values.iter().all(|(_, value)| value.chain == chain.number)
    };
    Ok(if is_unclaimed { Cow::Borrowed(ad) } else { Cow::Owned(Ad { author, ..ad.clone() }) })
}

/// What a provider says on its own chain, as it applies to each copy of the context.
pub(super) fn for_copies(records: &dyn Records, chain: &Chain, ad: &Ad) -> Result<Vec<Ad>> {
    if !ad.author.is_own() || ad.author.provider != chain.publisher {
        return Ok(Vec::new());
    }
    let authors = records.read(keys::copies(records, ad.author, &ad.context))?;
    Ok(authors.into_iter().flatten().map(|author| Ad { author, ..ad.clone() }).collect())
}

/// Whether `ad` may change its signer's record of the provider, which all chains share.
pub(super) fn is_news(records: &dyn Records, chain: &Chain, step: &Step, ad: &Ad) -> Result<bool> {
    if ad.author.signer() == chain.publisher {
        return Ok(true);
    }
    let here = seen_here(records, chain, step);
    if seen(records, ad)?.is_some_and(|first| first != here) {
        return Ok(false);
    }
    // What has not been read is unseen but may be old. A signature does cover the link back, so a
    // successor shows itself by going on from where the signer's own chain stands.
    let Some(own) = signers_chain(records, chain, ad)?.filter(Chain::has_unread_parts) else {
        return Ok(true);
    };
    let place = own.cursor.head.or_else(|| own.cursor.resume.first()?.ad);
    let record = records.read(keys::provider(ad.author))?;
    Ok((place.is_some() && step.previous == place)
        || record.is_some_and(|record| record.publisher == chain.publisher))
}

impl Txn<'_> {
    /// Notes that what a provider signed is stored under `filer`, so that it can take it back.
    pub(super) fn note_copy(&mut self, ad: &Ad, filer: Author) -> Result<()> {
        if !ad.author.is_own() || filer == ad.author {
            return Ok(());
        }
        self.update(keys::copies(self, ad.author, &ad.context), |authors| {
            if !authors.contains(&filer) && authors.len() < MAX_COPIES {
                authors.push(filer);
            }
        })
    }

    pub(super) fn forget_copy(&mut self, filer: Author, context: &[u8]) -> Result<()> {
        let Some(mut authors) = self.read(keys::copies(self, filer.own(), context))? else {
            return Ok(());
        };
        authors.retain(|&author| author != filer);
        let key = keys::copies(self, filer.own(), context);
        if authors.is_empty() {
            self.delete(key)
        } else {
            self.put(key, &authors)
        }
        Ok(())
    }

    pub(super) fn note_signature(&mut self, chain: &Chain, step: &Step, ad: &Ad) -> Result<()> {
        if ad.author.signer() == chain.publisher || seen(self, ad)?.is_none() {
            self.put(keys::signature(self, ad), &seen_here(self, chain, step));
        }
        Ok(())
    }
}

fn seen(records: &dyn Records, ad: &Ad) -> Result<Option<SeenSignature>> {
    records.read(keys::signature(records, ad))
}

fn seen_here(records: &dyn Records, chain: &Chain, step: &Step) -> SeenSignature {
    SeenSignature { ad: keys::cid_digest(records, step.cid), chain: chain.number }
}

/// The chain that the signer of a carried advertisement publishes, if it is held here.
fn signers_chain(records: &dyn Records, chain: &Chain, ad: &Ad) -> Result<Option<Chain>> {
    let signer = ad.author.signer();
    if signer == chain.publisher {
        return Ok(None);
    }
    Ok(records.read(keys::chain(signer))?.filter(Chain::has_place))
}
