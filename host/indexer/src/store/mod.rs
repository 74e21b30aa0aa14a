//! Durable storage for postings and records, knowing nothing of what they mean.
//!
//! A [`Batch`] is appended to the journal and kept in memory, where lookups see it at once. When
//! enough has gathered, a checkpoint writes it to the trees as sorted runs, so that the trees see
//! only large writes however small the advertisements are. Postings are spread over [`SHARDS`]
//! trees, so that rewriting one fits in the room that a frozen indexer has left.

mod batch;
mod folder;
mod journal;
mod ledger;
mod posting;
mod recent;
mod shard;
#[cfg(test)]
mod tests;
mod tree;
mod upkeep;

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use itertools::Itertools;
use lsm_tree::util::prefix_to_range;
use lsm_tree::{Cache, DescriptorTable};
use parking_lot::{Mutex, RwLock};
use usher_ledger::ValueId;

pub(crate) use self::batch::Batch;
pub(crate) use self::folder::Folder;
pub(crate) use self::posting::{Fingerprint, Hasher, Posting};
pub(crate) use self::upkeep::Upkeep;
use self::{journal::Journal, recent::Recent, shard::Shard, tree::Tree};

const SHARDS: usize = 16;
const MAX_OPEN_TABLES: usize = 512;
const SCAN_PAGE: usize = 256;

/// How much gathers in memory before a checkpoint, unless the store's capacity is small.
pub(crate) const CHECKPOINT_BYTES: u64 = 20 << 20;

/// Bytes that are cheap to clone.
pub(crate) type Blob = lsm_tree::Slice;
pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("storage failed: {0}")]
    Io(Arc<io::Error>),
    #[error("the store is damaged: {0}; restore the whole folder, or start an empty one")]
    Damaged(String),
    #[error("the indexer is shutting down")]
    Closed,
}

/// A key and its value.
type Entry = (Blob, Blob);

pub(crate) struct Store {
    journal: Mutex<Journal>,
    journal_bytes: AtomicU64,
    /// Grows with every commit, which tells upkeep how busy the store is.
    committed_bytes: AtomicU64,
    layers: RwLock<Layers>,
    records: Tree,
    shards: Vec<Shard>,
    checkpoint_bytes: u64,
    checkpointing: Mutex<()>,
    pub(crate) folder: Folder,
}

/// A checkpoint adds `sealed` to the trees before dropping it, so whoever reads these first and
/// the trees afterwards misses nothing.
struct Layers {
    active: Recent,
    sealed: Option<Arc<Recent>>,
}

impl Layers {
    fn newest_first(&self) -> impl DoubleEndedIterator<Item = &Recent> {
        [&self.active].into_iter().chain(self.sealed.as_deref())
    }
}

impl Store {
    pub(crate) fn open(folder: Folder, checkpoint_bytes: u64, cache_bytes: u64) -> Result<Self> {
        // The journal is made first, so that trees without one show that it has been lost.
        let mut active = Recent::default();
        let journal = Journal::open(&folder.path().join("journal"), |batch| active.add(batch))?;

        // Postings are read at random, and would push the much-used records out of a shared cache.
        let postings_cache_bytes = cache_bytes / 3;
        let cache = Arc::new(Cache::with_capacity_bytes(cache_bytes - postings_cache_bytes));
        let records =
            Tree::open(folder.path().join("records"), move |tree| tree.use_cache(cache.clone()))?;

        let cache = Arc::new(Cache::with_capacity_bytes(postings_cache_bytes));
        let descriptors = Arc::new(DescriptorTable::new(MAX_OPEN_TABLES));
        let postings = folder.path().join("postings");
        let shards = std::thread::scope(|scope| {
            let opening = (0..SHARDS).map(|shard| {
                let path = postings.join(format!("{shard:x}"));
                scope.spawn(|| Shard::open(path, cache.clone(), descriptors.clone()))
            });
            let opening = opening.collect_vec().into_iter();
            opening.map(|shard| shard.join().expect("opening does not panic")).try_collect()
        })?;

        folder::sync_folder(&postings).and_then(|()| folder::sync_folder(folder.path()))?;
        Ok(Self {
            journal_bytes: journal.bytes().into(),
            journal: Mutex::new(journal),
            committed_bytes: 0.into(),
            layers: RwLock::new(Layers { active, sealed: None }),
            records,
            shards,
            checkpoint_bytes,
            checkpointing: Mutex::default(),
            folder,
        })
    }

    /// Makes `batch` durable, and then visible.
    pub(crate) fn commit(&self, batch: Batch) -> Result<()> {
        let mut journal = self.journal.lock();
        journal.append(&batch)?;
        let before = self.journal_bytes.swap(journal.bytes(), Relaxed);
        self.committed_bytes.fetch_add(journal.bytes() - before, Relaxed);
        self.layers.write().active.add(batch);
        Ok(())
    }

    /// Whether there is certainly no such posting. It never waits for the disk.
    pub(crate) fn surely_lacks(&self, fingerprint: Fingerprint) -> bool {
        self.recent_values(fingerprint).is_empty() && !self.shard(fingerprint).may_have(fingerprint)
    }

    /// The oldest `limit` values, and any recent ones, that a fingerprint is posted under.
    /// Some may have been removed since.
    pub(crate) fn values(&self, fingerprint: Fingerprint, limit: usize) -> Result<Vec<ValueId>> {
        let mut values = self.recent_values(fingerprint);
        let shard = self.shard(fingerprint);
        if shard.may_have(fingerprint) {
            shard.values(fingerprint).take(limit).process_results(|ids| values.extend(ids))?;
        }
        values.sort_unstable();
        values.dedup();
        Ok(values)
    }

    fn recent_values(&self, fingerprint: Fingerprint) -> Vec<ValueId> {
        self.layers.read().newest_first().flat_map(|layer| layer.values(fingerprint)).collect()
    }

    fn shard(&self, fingerprint: Fingerprint) -> &Shard {
        &self.shards[fingerprint.part_of(SHARDS)]
    }

    fn trees(&self) -> impl Iterator<Item = &Tree> {
        self.shards.iter().map(|shard| &shard.tree).chain([&self.records])
    }

    /// The size of the journal and the trees.
    pub(crate) fn bytes(&self) -> u64 {
        self.journal_bytes.load(Relaxed) + self.trees().map(Tree::bytes).sum::<u64>()
    }

    /// How many checkpoints' worth has gathered since the last one began.
    pub(crate) fn backlog(&self) -> f64 {
        self.layers.read().active.bytes as f64 / self.checkpoint_bytes as f64
    }

    pub(crate) fn needs_checkpoint(&self) -> bool {
        self.backlog() >= 1.0
    }

    /// Up to a page of records from `start` on, and where the next page starts if there is one.
    fn page(&self, prefix: &[u8], start: &[u8]) -> Result<(Vec<Entry>, Option<Blob>)> {
        let mut sources: Vec<Vec<(Blob, Option<Blob>)>> = Vec::new();
        for layer in self.layers.read().newest_first() {
            let entries = layer.records.range::<[u8], _>((Included(start), Unbounded));
            let entries = entries.take_while(|(key, _)| key.starts_with(prefix)).take(SCAN_PAGE);
            sources.push(entries.map(|(key, value)| (key.clone(), value.clone())).collect());
        }
        // With no end, the tree would wade through the deleted records of other prefixes.
        let range = (Included(Blob::from(start)), prefix_to_range(prefix).1);
        let stored = self.records.range(range).take(SCAN_PAGE);
        sources.push(stored.map_ok(|(key, value)| (key, Some(value))).try_collect()?);

        // Past the end of a full source, it may know better than the others.
        let end = sources.iter().filter_map(|source| source.get(SCAN_PAGE - 1)).min();
        let end = end.map(|(key, _)| key.clone());
        let mut merged = BTreeMap::new();
        merged.extend(sources.into_iter().rev().flatten());
        let page = merged.into_iter().take_while(|(key, _)| Some(key) != end.as_ref());
        Ok((page.filter_map(|(key, value)| Some((key, value?))).collect(), end))
    }

    pub(crate) fn hasher(&self) -> Hasher {
        self.folder.hasher
    }

    fn record(&self, key: &[u8]) -> Result<Option<Blob>> {
        let recent = self.layers.read().newest_first().find_map(|l| l.records.get(key).cloned());
        recent.map_or_else(|| self.records.get(key), Ok)
    }

    /// The records from `start` on whose keys begin with `prefix`, in order.
    fn records_from(
        &self,
        prefix: &[u8],
        start: &[u8],
    ) -> impl Iterator<Item = Result<Entry>> + use<'_> {
        let (prefix, mut start) = (Blob::from(prefix), Some(Blob::from(start)));
        let pages = std::iter::from_fn(move || {
            Some(self.page(&prefix, &start.take()?).map(|(page, next)| {
                start = next;
                page
            }))
        });
        pages.flatten_ok()
    }
}

impl Error {
    pub(crate) fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io(error) if matches!(error.kind(), StorageFull | QuotaExceeded))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}

impl From<lsm_tree::Error> for Error {
    fn from(error: lsm_tree::Error) -> Self {
        match error {
            lsm_tree::Error::Io(error) => error.into(),
            lsm_tree::Error::ChecksumMismatch { .. } => {
                Self::Damaged("a table fails its checksum".into())
            }
            lsm_tree::Error::Unrecoverable => Self::Damaged("a table is missing".into()),
            other => Self::Damaged(other.to_string()),
        }
    }
}

impl From<postcard::Error> for Error {
    fn from(error: postcard::Error) -> Self {
        Self::Damaged(format!("a record cannot be read ({error})"))
    }
}
