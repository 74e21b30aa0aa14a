//! The end of a resync: taking out what the chain no longer has.

use itertools::Itertools;

use super::notes::{confirmations, context_note, provider_note};
use super::{Applied, Rejected};
use crate::schema::{decode, keys};
use crate::state::{AdCount, Author, Chain, Value};
use crate::txn::{BATCH_RECORDS, Typed};
use crate::{Records, Result, Txn, ValueId};

impl Chain {
    /// The pass has come to the start of the chain, or to its floor.
    pub(super) fn begin_sweep(&mut self) {
        let pass = self.backfill.pass.as_mut().expect("a pass is under way");
        pass.sweeping = Some(ValueId::default());
    }
}

impl Txn<'_> {
    /// Checks a batch of values against what the pass has found.
    pub(crate) fn sweep(&mut self, chain: &mut Chain) -> Applied {
        let pass = chain.backfill.pass.as_ref().ok_or(Rejected::Stale)?;
        let (start, is_whole) = (pass.sweeping.ok_or(Rejected::Stale)?, pass.at.is_none());
        let is_frozen = self.is_frozen(chain)?;
        // No index leads from a chain to its values, so those of all chains are read if any must be.
        let wanted = if chain.cursor.has_diverged { BATCH_RECORDS } else { 0 };
        let batch = self.scan(&keys::values().bytes, &keys::value(start).bytes).take(wanted);
        let batch: Vec<_> = batch.try_collect()?;
        for (key, bytes) in &batch {
            let (id, value) = (keys::id_of_value(key), decode::<Value>(bytes)?);
            if value.chain != chain.number {
                continue;
            }
            // The gaps of a handoff can lie before the floor, so the audit must get past that.
            if !is_whole && value.segment.is_none() && confirmations(self, chain, id)? == 0 {
                chain.backfill.suspend_pass();
                return Ok(());
            }
            self.sweep_value(chain, id, &value, is_frozen)?;
        }
        let Some(pass) = &mut chain.backfill.pass else { return Ok(()) };
        if let Some((last, _)) = batch.get(BATCH_RECORDS - 1) {
            pass.sweeping = Some(ValueId(keys::id_of_value(last).0 + 1));
            return Ok(());
        }
        if is_whole {
            let authors: Vec<Author> = self.read_all(keys::authors(chain.number)).try_collect()?;
            authors.into_iter().try_for_each(|author| self.sweep_provider(chain, author))?;
            // A stretch that has opened since the pass began may hide another fork.
            chain.cursor.has_diverged &= is_frozen || chain.backfill.has_unread();
        }
        chain.backfill.wants_audit = false;
        chain.backfill.suspend_pass();
        Ok(())
    }

    fn sweep_value(
        &mut self,
        chain: &mut Chain,
        id: ValueId,
        value: &Value,
        is_frozen: bool,
    ) -> Result<()> {
        let found = confirmations(self, chain, id)?;
        let has_orphan = match value.ads {
            _ if chain.queue.partial.as_ref().is_some_and(|partial| partial.value == id) => false,
            AdCount::Exactly(count) => found < count,
            AdCount::Unknown => found == 0,
            AdCount::Shared => false,
        };
        match has_orphan {
            true if found == 0 => self.take_out(chain, id, value),
            // A frozen chain could not fetch what belongs.
            true if !is_frozen => self.fetch_again(chain, id, value),
            _ => Ok(()),
        }
    }

    fn sweep_provider(&mut self, chain: &Chain, author: Author) -> Result<()> {
        let provider = self.read(keys::provider(author))?;
        // A carried advertisement is noted under its signer, and may be filed under the publisher.
        let note = provider_note(self, chain, author)?;
        let Some(mut provider) =
            provider.filter(|it| it.publisher == chain.publisher && note.has_ad)
        else {
            return Ok(());
        };
        if !note.has_addrs {
            self.revise(&mut provider.addrs, &Vec::new());
        }
        if !note.has_chain_wide {
            self.revise(&mut provider.chain_wide, &Vec::new());
        }
        self.put(keys::provider(author), &provider);
        let contexts = self.read_all(keys::contextuals(author)).map_ok(|set| set.context);
        for context in contexts.collect::<Result<Vec<_>>>()? {
            if !context_note(self, chain, author, &context)?.has_extension {
                self.delete(keys::contextual(author, &context));
                self.writes.revises_results = true;
            }
        }
        Ok(())
    }
}
