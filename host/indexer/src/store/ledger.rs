//! The store as the ledger sees it.

use std::sync::Arc;

use usher_ledger::{Digest, Records, Scan, Writes};

use super::{Batch, Blob, Error, Fingerprint, Store};

impl Records for Store {
    fn digest(&self, bytes: &[u8]) -> Digest {
        self.hasher().digest(bytes)
    }

    fn get(&self, key: &[u8]) -> usher_ledger::Result<Option<Vec<u8>>> {
        Ok(self.record(key)?.map(|value| value.to_vec()))
    }

    fn scan(&self, prefix: &[u8], start: &[u8]) -> Scan<'_> {
        let records = self.records_from(prefix, start);
        Box::new(records.map(|entry| Ok(entry.map(|(key, value)| (key.to_vec(), value.to_vec()))?)))
    }
}

impl From<Writes> for Batch {
    fn from(writes: Writes) -> Self {
        let mut postings = Vec::with_capacity(writes.posting_count());
        for new in &writes.postings {
            postings.extend(new.keys().iter().map(|&key| Fingerprint(key).under(new.value)));
        }
        let records = writes.records.iter();
        let records =
            records.map(|(key, value)| (key[..].into(), value.as_deref().map(Blob::from)));
        Self { records: records.collect(), postings }
    }
}

impl From<Error> for usher_ledger::Error {
    fn from(error: Error) -> Self {
        Self::Store(Arc::new(error))
    }
}

impl From<usher_ledger::Error> for Error {
    fn from(error: usher_ledger::Error) -> Self {
        let ours = match &error {
            usher_ledger::Error::Store(error) => error.downcast_ref::<Self>(),
            usher_ledger::Error::Damaged(_) => None,
        };
        ours.cloned().unwrap_or_else(|| Self::Damaged(error.to_string()))
    }
}
