//! Typed reads, and the transaction that gathers writes.

use std::ops::Bound::{Included, Unbounded};

use itertools::{EitherOrBoth, Itertools};
use serde::Serialize;
use serde::de::DeserializeOwned;
use usher_ipni::{Cid, PeerId};

use super::keys::{self, Key};
use super::records::Receipt;
use super::{Chain, Node, Position, Step, Time, Visit};
use crate::store::{Batch, Blob, Hasher, Records, Result, Scan, ValueId};

/// Reads records as what they are.
pub(crate) trait Ledger: Records {
    fn read<T: DeserializeOwned>(&self, key: Key<T>) -> Result<Option<T>> {
        Ok(self.get(&key.bytes)?.map(|bytes| postcard::from_bytes(&bytes)).transpose()?)
    }

    fn read_from<T: DeserializeOwned>(
        &self,
        prefix: Key<T>,
        start: &[u8],
    ) -> Box<dyn Iterator<Item = Result<T>> + '_> {
        Box::new(self.scan(&prefix.bytes, start).map(|entry| Ok(postcard::from_bytes(&entry?.1)?)))
    }

    fn read_all<T: DeserializeOwned>(
        &self,
        prefix: Key<T>,
    ) -> Box<dyn Iterator<Item = Result<T>> + '_> {
        let start = prefix.bytes.clone();
        self.read_from(prefix, &start)
    }

    fn node(&self) -> Result<Node> {
        Ok(self.read(keys::node())?.unwrap_or_default())
    }

    fn chain(&self, publisher: PeerId) -> Result<Option<Chain>> {
        self.read(keys::chain(publisher))
    }

    fn chains(&self) -> impl Iterator<Item = Result<Chain>> {
        self.read_all(keys::chains())
    }

    /// How many multihashes came from `chain` and have not been removed.
    fn held(&self, chain: &Chain) -> Result<u64> {
        Ok(self.read(keys::held(chain.number))?.unwrap_or_default())
    }

    /// The steps that wait in a chain's queue, oldest first.
    fn queued(&self, chain: &Chain) -> impl Iterator<Item = Result<(Position, Step)>> {
        self.read_from(keys::steps(chain.number), &keys::step(chain.number, chain.queue.done).bytes)
    }

    /// Removed values whose postings await a sweep.
    fn graves(&self) -> impl Iterator<Item = Result<ValueId>> {
        self.read_all(keys::graves()).map_ok(|(id, _)| id)
    }
}

impl<R: Records> Ledger for R {}

pub(super) fn receipt(ledger: &impl Ledger, chain: u64, ad: Cid) -> Result<Receipt> {
    Ok(ledger.read(keys::receipt(ledger.hasher(), ad, chain))?.unwrap_or_default())
}

/// Changes on their way to the store. Its own reads see them.
pub(crate) struct Txn<'a> {
    base: &'a dyn Records,
    pub(super) now: Time,
    pub(crate) batch: Batch,
    /// Whether a value that could already be looked up now gives other results.
    pub(crate) revises_results: bool,
}

impl<'a> Txn<'a> {
    pub(crate) fn new(base: &'a dyn Records, now: Time) -> Self {
        Self { base, now, batch: Batch::default(), revises_results: false }
    }

    pub(super) fn put<T: Serialize>(&mut self, key: Key<T>, record: &T) {
        let bytes = postcard::to_allocvec(record).expect("every record can be written");
        self.batch.records.insert(key.bytes[..].into(), Some(bytes.into()));
    }

    pub(super) fn delete<T>(&mut self, key: Key<T>) {
        self.batch.records.insert(key.bytes[..].into(), None);
    }

    /// Changes a record, starting from its default if there is none.
    pub(super) fn update<T, R>(
        &mut self,
        key: Key<T>,
        change: impl FnOnce(&mut T) -> R,
    ) -> Result<R>
    where
        T: Serialize + DeserializeOwned + Default,
    {
        let stored = self.get(&key.bytes)?.map(|bytes| postcard::from_bytes(&bytes)).transpose()?;
        let mut record = stored.unwrap_or_default();
        let result = change(&mut record);
        self.put(key, &record);
        Ok(result)
    }

    pub(super) fn put_chain(&mut self, chain: &Chain) {
        self.put(keys::chain(chain.publisher), chain);
    }

    /// The chain, unless work planned at `visit` has been made void.
    pub(super) fn revisit(&self, visit: Visit) -> Result<Option<Chain>> {
        Ok(self.chain(visit.publisher)?.filter(|chain| chain.visit() == visit))
    }

    pub(super) fn new_chain(&mut self, publisher: PeerId) -> Result<Chain> {
        self.update(keys::node(), |node| {
            node.next_chain += 1;
            Chain::new(publisher, node.next_chain)
        })
    }
}

impl Records for Txn<'_> {
    fn hasher(&self) -> Hasher {
        self.base.hasher()
    }

    fn get(&self, key: &[u8]) -> Result<Option<Blob>> {
        self.batch.records.get(key).cloned().map_or_else(|| self.base.get(key), Ok)
    }

    fn scan(&self, prefix: &[u8], start: &[u8]) -> Scan<'_> {
        let stored = self.base.scan(prefix, start);
        let prefix = Blob::from(prefix);
        let changed = self.batch.records.range::<[u8], _>((Included(start), Unbounded));
        let changed = changed.take_while(move |(key, _)| key.starts_with(&prefix));
        let merged = stored.merge_join_by(changed, |stored, (key, _)| match stored {
            Ok((stored_key, _)) => stored_key.cmp(key),
            Err(_) => std::cmp::Ordering::Less,
        });
        Box::new(merged.filter_map(|entry| match entry {
            EitherOrBoth::Left(stored) => Some(stored),
            EitherOrBoth::Right((key, value)) | EitherOrBoth::Both(_, (key, value)) => {
                Some(Ok((key.clone(), value.clone()?)))
            }
        }))
    }
}
