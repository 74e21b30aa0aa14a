//! What a pass remembers of the advertisements that are newer than it has come to.
//!
//! They are those that it has read, and those that the queue has applied since it began.

use super::authority::filed;
use crate::schema::keys;
use crate::state::{Ad, Author, Chain, ContextNote, ProviderNote};
use crate::txn::Typed;
use crate::{Records, Result, Txn, ValueId};

pub(super) fn context_note(
    records: &dyn Records,
    chain: &Chain,
    author: Author,
    context: &[u8],
) -> Result<ContextNote> {
    Ok(records
        .read(keys::context_note(records, chain.number, author, context))?
        .unwrap_or_default())
}

pub(super) fn provider_note(
    records: &dyn Records,
    chain: &Chain,
    author: Author,
) -> Result<ProviderNote> {
    Ok(records.read(keys::provider_note(chain.number, author))?.unwrap_or_default())
}

/// How many of the advertisements that added to a value have been found.
pub(super) fn confirmations(records: &dyn Records, chain: &Chain, value: ValueId) -> Result<u32> {
    Ok(records.read(keys::value_note(chain.number, value))?.unwrap_or_default())
}

/// `ad`, less all that a later advertisement has overruled, and with the latest metadata. It also
/// says whether its context is removed later.
pub(super) fn remainder(records: &dyn Records, chain: &Chain, mut ad: Ad) -> Result<(Ad, bool)> {
    let filer = filed(records, chain, &ad)?.author;
    let context = context_note(records, chain, filer, &ad.context)?;
    let is_removed = context.is_removed && !ad.is_removal;
    let mut is_overruled = !ad.context.is_empty() && (context.has_extension || is_removed);
    for author in [ad.author, filer] {
        let provider = provider_note(records, chain, author)?;
        is_overruled |= ad.context.is_empty() && provider.has_chain_wide;
        if provider.has_addrs {
            ad.addrs.clear();
        }
    }
    ad.extension.take_if(|_| is_overruled);
    if let Some(metadata) = context.metadata.filter(|_| !ad.metadata.is_empty()) {
        ad.metadata = metadata;
    }
    Ok((ad, is_removed))
}

impl Txn<'_> {
    /// Notes that the pass has found one more of the advertisements that added to `value`.
    pub(super) fn confirm(&mut self, chain: &Chain, value: ValueId) -> Result<()> {
        self.update(keys::value_note(chain.number, value), |count| *count += 1)
    }

    /// Notes what `ad` has decided for its author.
    pub(super) fn take_notes(&mut self, chain: &Chain, ad: &Ad) -> Result<()> {
        self.update(keys::provider_note(chain.number, ad.author), |note| {
            note.has_ad = true;
            note.has_addrs |= !ad.addrs.is_empty();
            note.has_chain_wide |= ad.chain_wide().is_some();
        })?;
        for author in ad.removes(chain.publisher) {
            self.update(keys::context_note(self, chain.number, author, &ad.context), |note| {
                note.is_removed = true;
            })?;
        }
        if ad.is_removal || ad.lacks_metadata() {
            return Ok(());
        }
        self.update(keys::context_note(self, chain.number, ad.author, &ad.context), |note| {
            if !ad.metadata.is_empty() {
                note.metadata = Some(ad.metadata.clone());
            }
            note.has_extension |= ad.contextual().is_some();
        })
    }

    /// Deletes a batch of the notes that a pass has left.
    pub(crate) fn clear_notes(&mut self, chain: &mut Chain) -> Result<()> {
        if let (None, Some(start)) = (&chain.backfill.pass, &chain.backfill.notes_from) {
            chain.backfill.notes_from =
                self.delete_batch(&keys::notes::<()>(chain.number), start)?;
        }
        Ok(())
    }
}
