//! All that the ledger knows of the store: ordered records to read, and writes to make.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// The result of reading records.
pub type Result<T> = std::result::Result<T, Error>;

/// Keys and their values, in order.
pub type Scan<'a> = Box<dyn Iterator<Item = Result<(Vec<u8>, Vec<u8>)>> + 'a>;

/// A hash that stands for something longer in a key.
pub type Digest = [u8; 16];

/// One block's multihashes, in the form that the store indexes them by. The ledger only counts them.
pub type Keys = Arc<dyn AsRef<[u128]> + Send + Sync>;

/// Why records cannot be read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The store failed.
    #[error(transparent)]
    Store(Arc<dyn std::error::Error + Send + Sync>),
    /// A record is not what its key says.
    #[error("a record cannot be read ({0})")]
    Damaged(String),
}

/// Ordered keys and values.
pub trait Records {
    /// Hashes under the store's secret, so that nobody can aim at a collision.
    fn digest(&self, bytes: &[u8]) -> Digest;

    /// The record at `key`.
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// The records from `start` on whose keys begin with `prefix`.
    fn scan(&self, prefix: &[u8], start: &[u8]) -> Scan<'_>;
}

/// Names what a multihash leads to. IDs are never reused, so a removed value's postings stay dead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(pub u64);

/// What a transaction changes. All of it must become durable, or none.
#[derive(Default)]
pub struct Writes {
    /// `None` deletes the record.
    pub records: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    /// New postings. Adding one twice must be harmless.
    pub postings: Vec<Postings>,
    /// Whether a value that could already be looked up now gives other results.
    pub revises_results: bool,
}

/// Multihashes to post under one value.
pub struct Postings {
    /// What they lead to.
    pub value: ValueId,
    pub(crate) block: Keys,
    pub(crate) range: Range<usize>,
}

impl Writes {
    /// How many postings there are in all.
    pub fn posting_count(&self) -> usize {
        self.postings.iter().map(|postings| postings.range.len()).sum()
    }
}

impl Postings {
    /// The multihashes.
    pub fn keys(&self) -> &[u128] {
        &(*self.block).as_ref()[self.range.clone()]
    }
}

impl From<postcard::Error> for Error {
    fn from(error: postcard::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
