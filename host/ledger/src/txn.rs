//! Typed reads, and the transaction that gathers writes.

use std::ops::Bound::{Included, Unbounded};

use itertools::{EitherOrBoth, Itertools};
use usher_ipni::{Cid, PeerId};

use crate::schema::keys::{self, Key};
use crate::schema::{Stored, decode, encode};
use crate::state::{Author, Chain, Receipt, Value};
use crate::{Digest, Records, Result, Scan, Time, ValueId, Writes};

/// Long jobs take this many records at a time, since every other change waits for each.
pub(crate) const BATCH_RECORDS: usize = 2048;

/// Changes on their way to the store. Its own reads see them.
pub struct Txn<'a> {
    base: &'a dyn Records,
    pub(crate) now: Time,
    /// What it has changed so far. After an error, this may hold half of a change.
    pub writes: Writes,
}

pub(crate) struct Page {
    pub(crate) entries: Vec<(Vec<u8>, Vec<u8>)>,
    /// The key that the next page starts at, if there is one.
    pub(crate) rest: Option<Vec<u8>>,
}

/// Reads records as what they are.
pub(crate) trait Typed: Records {
    fn read<T: Stored>(&self, key: Key<T>) -> Result<Option<T>> {
        self.get(&key.bytes)?.map(|bytes| decode(&bytes)).transpose()
    }

    fn read_from<T: Stored>(
        &self,
        prefix: Key<T>,
        start: Key<T>,
    ) -> impl Iterator<Item = Result<T>> {
        self.scan(&prefix.bytes, &start.bytes).map(|entry| decode(&entry?.1))
    }

    fn read_all<T: Stored>(&self, prefix: Key<T>) -> impl Iterator<Item = Result<T>> {
        self.scan(&prefix.bytes, &prefix.bytes).map(|entry| decode(&entry?.1))
    }

    /// At most `len` entries under `prefix` from `start` on.
    fn page<T>(&self, prefix: &Key<T>, start: &[u8], len: usize) -> Result<Page> {
        let mut found = self.scan(&prefix.bytes, start);
        let entries = found.by_ref().take(len).try_collect()?;
        Ok(Page { entries, rest: found.next().transpose()?.map(|(key, _)| key) })
    }

    fn is_frozen(&self, chain: &Chain) -> Result<bool> {
        Ok(chain.frozen_since(&self.read(keys::node())?.unwrap_or_default()).is_some())
    }

    fn exists(&self, value: ValueId) -> Result<bool> {
        Ok(self.get(&keys::value(value).bytes)?.is_some())
    }
}

impl<R: Records + ?Sized> Typed for R {}

pub(crate) fn receipt(records: &dyn Records, chain: u64, ad: Cid) -> Result<Receipt> {
    Ok(records.read(keys::receipt(records, ad, chain))?.unwrap_or_default())
}

/// The values of a context, oldest first.
pub(crate) fn values_of(
    records: &dyn Records,
    author: Author,
    context: &[u8],
) -> Result<Vec<(ValueId, Value)>> {
    let ids = records.read(keys::context(records, author, context))?.unwrap_or_default();
    let read = |id| Ok(records.read(keys::value(id))?.map(|value| (id, value)));
    ids.0.into_iter().map(read).flatten_ok().collect()
}

impl<'a> Txn<'a> {
    /// A transaction that has changed nothing yet. Only one may be open on `base` at a time.
    pub fn new(base: &'a dyn Records, now: Time) -> Self {
        Self { base, now, writes: Writes::default() }
    }

    pub(crate) fn put<T: Stored>(&mut self, key: Key<T>, record: &T) {
        self.writes.records.insert(key.bytes, Some(encode(record)));
    }

    pub(crate) fn delete<T>(&mut self, key: Key<T>) {
        self.writes.records.insert(key.bytes, None);
    }

    /// Deletes a batch of the records under `prefix` from `start` on, and says where the rest begin.
    pub(crate) fn delete_batch<T>(
        &mut self,
        prefix: &Key<T>,
        start: &[u8],
    ) -> Result<Option<Vec<u8>>> {
        let Page { entries, rest } = self.page(prefix, start, BATCH_RECORDS)?;
        self.writes.records.extend(entries.into_iter().map(|(key, _)| (key, None)));
        Ok(rest)
    }

    /// Changes a record, starting from its default if there is none.
    pub(crate) fn update<T: Stored + Default, R>(
        &mut self,
        key: Key<T>,
        change: impl FnOnce(&mut T) -> R,
    ) -> Result<R> {
        let stored = self.get(&key.bytes)?.map(|bytes| decode(&bytes)).transpose()?;
        let mut record = stored.unwrap_or_default();
        let result = change(&mut record);
        self.put(key, &record);
        Ok(result)
    }

    pub(crate) fn put_chain(&mut self, mut chain: Chain) {
        chain.assert_invariants();
        let publisher = chain.publisher;
        let is_incomplete = chain.is_assigned() && chain.coverage().has_gaps();
        match (chain.is_listed, is_incomplete) {
            (false, true) => self.put(keys::incomplete_chain(publisher), &publisher),
            (true, false) => self.delete(keys::incomplete_chain(publisher)),
            _ => {}
        }
        chain.is_listed = is_incomplete;
        self.put(keys::chain(publisher), &chain);
    }

    pub(crate) fn chain_or_new(&mut self, publisher: PeerId) -> Result<Chain> {
        if let Some(chain) = self.read(keys::chain(publisher))? {
            return Ok(chain);
        }
        self.update(keys::node(), |node| {
            node.last_chain += 1;
            Chain::new(publisher, node.last_chain)
        })
    }
}

impl Records for Txn<'_> {
    fn digest(&self, bytes: &[u8]) -> Digest {
        self.base.digest(bytes)
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.writes.records.get(key).cloned().map_or_else(|| self.base.get(key), Ok)
    }

    fn scan(&self, prefix: &[u8], start: &[u8]) -> Scan<'_> {
        let stored = self.base.scan(prefix, start);
        let prefix = prefix.to_vec();
        let changed = self.writes.records.range::<[u8], _>((Included(start), Unbounded));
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
