//! A store in memory.

use std::collections::{BTreeMap, BTreeSet};

use usher_ipni::find::ProviderResult;
use usher_ledger::{Digest, Profile, Query, Records, Result, Scan, Txn, ValueId, Writes};

#[derive(Clone, Default)]
pub(crate) struct Store {
    pub(crate) records: BTreeMap<Vec<u8>, Vec<u8>>,
    postings: BTreeSet<(u128, ValueId)>,
    /// A planted bug: records of this kind are not kept.
    pub(crate) loses: Option<u8>,
}

impl Store {
    pub(crate) fn change<R>(
        &mut self,
        now: u64,
        change: impl FnOnce(&mut Txn<'_>) -> Result<R>,
    ) -> R {
        let mut txn = Txn::new(self, now);
        let result = change(&mut txn).unwrap();
        let writes = txn.writes;
        self.commit(writes);
        result
    }

    pub(crate) fn commit(&mut self, Writes { records, postings, .. }: Writes) {
        for new in postings {
            self.postings.extend(new.keys().iter().map(|&key| (key, new.value)));
        }
        for (key, value) in records {
            match value.filter(|_| self.loses != Some(key[0])) {
                Some(value) => self.records.insert(key, value),
                None => self.records.remove(&key),
            };
        }
    }

    pub(crate) fn look_up(&self, key: u128) -> Vec<ProviderResult> {
        let postings = self.postings.range((key, ValueId(0))..=(key, ValueId(u64::MAX)));
        let results =
            |&(_, value)| self.results(value, |author| Profile::of(self, author)).unwrap();
        postings.flat_map(results).collect()
    }
}

impl Records for Store {
    fn digest(&self, bytes: &[u8]) -> Digest {
        xxhash_rust::xxh3::xxh3_128(bytes).to_be_bytes()
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.records.get(key).cloned())
    }

    fn scan(&self, prefix: &[u8], start: &[u8]) -> Scan<'_> {
        let (prefix, from) = (prefix.to_vec(), self.records.range(start.to_vec()..));
        let records = from.take_while(move |(key, _)| key.starts_with(&prefix));
        Box::new(records.map(|(key, value)| Ok((key.clone(), value.clone()))))
    }
}
