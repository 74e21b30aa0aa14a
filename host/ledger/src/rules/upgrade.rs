//! Converting the chains of a store of format 1.

use std::collections::HashMap;

use itertools::Itertools;

use crate::schema::{decode, keys, v1};
use crate::state::{Announced, Chain, Outcome, Purpose, Receipt, Stretch};
use crate::txn::{BATCH_RECORDS, Typed};
use crate::{Error, Records, Result, Time, Txn, Writes};

/// Converts whatever is left of format 1, in batches that `commit` must make durable and readable.
/// It can be cut short and run again. Returns how many skipped advertisements it found.
///
/// Queues are dropped and walked again. Chains with skipped advertisements are searched for them.
pub fn upgrade<E: From<Error>>(
    records: &dyn Records,
    now: Time,
    mut commit: impl FnMut(Writes) -> std::result::Result<(), E>,
) -> std::result::Result<u64, E> {
    let mut old_chains = records.read_all(keys::v1_chains()).peekable();
    if old_chains.peek().is_none() {
        return Ok(0);
    }
    for queue in keys::v1_queues() {
        let mut rest = Some(queue.bytes.clone());
        while let Some(start) = rest {
            let mut txn = Txn::new(records, now);
            rest = txn.delete_batch(&queue, &start)?;
            commit(txn.writes)?;
        }
    }
    let skipped = count_skipped(records)?;
    while old_chains.peek().is_some() {
        let mut txn = Txn::new(records, now);
        for old in old_chains.by_ref().take(BATCH_RECORDS) {
            let old = old?;
            let skipped = skipped.get(&old.number).copied().unwrap_or_default();
            txn.convert(old, skipped as u64)?;
        }
        commit(txn.writes)?;
    }
    Ok(skipped.values().sum::<usize>() as u64)
}

/// By the number of their chain.
fn count_skipped(records: &dyn Records) -> Result<HashMap<u64, usize>> {
    let prefix = keys::all_receipts().bytes;
    let chains = records.scan(&prefix, &prefix).map(|entry| {
        let (key, bytes) = entry?;
        let is_skipped =
            matches!(decode::<Receipt>(&bytes)?.outcome, Some(Outcome::SkippedBeforeUpgrade(_)));
        Ok(is_skipped.then(|| keys::chain_of_receipt(&key)))
    });
    chains.process_results(|chains| chains.flatten().counts())
}

impl Txn<'_> {
    fn convert(&mut self, old: v1::Chain, skipped: u64) -> Result<()> {
        let mut chain = Chain {
            terms: old.terms,
            frozen_at: old.frozen_at,
            addresses: old.addresses,
            skipped_before_upgrade: skipped,
            rate: old.rate,
            ..Chain::new(old.publisher, old.number)
        };
        let cursor = &mut chain.cursor;
        (cursor.tip, cursor.head, cursor.head_time) = (old.head, old.head, old.head_time);
        (cursor.resume, cursor.is_inherited) = (old.resume, old.is_inherited);
        // Forks left no trace.
        cursor.has_diverged = true;

        let queued = old.tip.filter(|tip| Some(*tip) != old.head);
        if old.wants_head || old.is_resyncing || queued.is_some() {
            chain.news.ask_head();
        }
        let queued = queued.map(|tip| Announced { ad: Some(tip), addrs: Vec::new() });
        (chain.news.announced, chain.news.depth) = (old.announced.or(queued), old.depth);

        let is_frozen = self.is_frozen(&chain)?;
        self.resume(&mut chain, is_frozen)?;
        if old.is_resyncing {
            chain.backfill.add(Stretch::whole_chain(Purpose::Resync));
        } else if old.replay != 0 && old.head.is_some() {
            chain.backfill.add(Stretch::whole_chain(Purpose::Read));
        }
        if skipped > 0 {
            chain.backfill.add(Stretch::whole_chain(Purpose::Upgrade));
        }
        self.delete(keys::v1_chain(old.publisher));
        self.put_chain(chain);
        Ok(())
    }
}
