//! An LSM tree that is written only in sorted runs, and that cleans up after a failed write.

use std::fs;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use lsm_tree::compaction::Leveled;
use lsm_tree::config::{CompressionPolicy, PinningPolicy};
use lsm_tree::{
    AbstractTree, AnyTree, CompressionType, Config, Guard, SeqNo, SequenceNumberCounter,
};
use parking_lot::Mutex;

use super::{Blob, Result};

/// Reading and merging at this point keeps no old versions, so replaced tables go at once.
const LATEST: SeqNo = SeqNo::MAX;
/// Every merge of new runs rewrites the first level, so this bounds what one costs.
const FIRST_LEVEL_BYTES: u64 = 256 << 20;
const TABLE_TRAILER_BYTES: u64 = 2 << 10;
const REWRITTEN_TABLE_BYTES: u64 = 64 << 20;

type Tune = Box<dyn Fn(Config) -> Config + Send + Sync>;

pub(super) struct Tree {
    path: PathBuf,
    tune: Tune,
    open: ArcSwap<AnyTree>,
    /// The size of its tables, readable without waiting for a write.
    bytes: AtomicU64,
    adding: Mutex<()>,
    merging: Mutex<()>,
    /// A write failed, and left files behind.
    littered: AtomicBool,
}

impl Tree {
    pub(super) fn open(
        path: PathBuf,
        tune: impl Fn(Config) -> Config + Send + Sync + 'static,
    ) -> Result<Self> {
        let tune: Tune = Box::new(tune);
        let open = recover(&path, &tune)?;
        Ok(Self {
            path,
            tune,
            bytes: size(&open).into(),
            open: ArcSwap::from_pointee(open),
            adding: Mutex::default(),
            merging: Mutex::default(),
            littered: false.into(),
        })
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Blob>> {
        Ok(self.open.load().get(key, LATEST)?)
    }

    pub(super) fn range(
        &self,
        range: (Bound<Blob>, Bound<Blob>),
    ) -> impl Iterator<Item = Result<(Blob, Blob)>> + use<> {
        self.open.load().range(range, LATEST, None).map(|entry| Ok(entry.into_inner()?))
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// The size of the files that are not its tables, or not yet.
    pub(super) fn scratch_bytes(&self) -> u64 {
        let files = fs::read_dir(self.path.join("tables")).into_iter().flatten().flatten();
        let all: u64 = files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum();
        all.saturating_sub(self.bytes())
    }

    /// Counts a key once for each run that has it.
    pub(super) fn approximate_len(&self) -> usize {
        self.open.load().approximate_len()
    }

    pub(super) fn unmerged_runs(&self) -> usize {
        self.open.load().l0_run_count()
    }

    /// Writes entries, which must be in order, as a new run. `None` deletes a key.
    pub(super) fn add_run(
        &self,
        entries: impl ExactSizeIterator<Item = (Blob, Option<Blob>)>,
    ) -> Result<()> {
        if entries.len() == 0 {
            return Ok(());
        }
        let _adding = self.adding.lock();
        self.write(|tree| {
            let mut run = tree.ingestion()?;
            for (key, value) in entries {
                match value {
                    Some(value) => run.write(key, value)?,
                    None => run.write_tombstone(key)?,
                }
            }
            run.finish()
        })
    }

    /// Does the most pressing merge, leaving new runs until there are `patience` of them.
    /// Says whether there was one to do.
    pub(super) fn merge_step(&self, patience: u8) -> Result<bool> {
        let Some(_merging) = self.merging.try_lock() else { return Ok(false) };
        if self.littered.load(Relaxed) {
            // Only recovery deletes the files that belong to no version.
            let _adding = self.adding.lock();
            self.open.store(Arc::new(recover(&self.path, &self.tune)?));
            self.littered.store(false, Relaxed);
        }
        // The strategy takes the product of these two as the size of the first level.
        let strategy = Leveled::default()
            .with_l0_threshold(patience)
            .with_table_target_size(FIRST_LEVEL_BYTES / u64::from(patience));
        self.write(|tree| {
            let shape = || (0..).map_while(|level| tree.level_table_count(level)).collect();
            let before: Vec<usize> = shape();
            tree.compact(Arc::new(strategy), LATEST)?;
            Ok(shape() != before)
        })
    }

    /// Merges everything into one run, which needs as much free space as will remain in use.
    pub(super) fn rewrite(&self) -> Result<()> {
        let _merging = self.merging.lock();
        self.write(|tree| tree.major_compact(REWRITTEN_TABLE_BYTES, LATEST))
    }

    fn write<T>(&self, write: impl FnOnce(&AnyTree) -> lsm_tree::Result<T>) -> Result<T> {
        let tree = self.open.load_full();
        let result = write(&tree).inspect_err(|_| self.littered.store(true, Relaxed));
        self.bytes.store(size(&tree), Relaxed);
        Ok(result?)
    }
}

fn recover(path: &Path, tune: &Tune) -> Result<AnyTree> {
    let (next, visible) = (SequenceNumberCounter::default(), SequenceNumberCounter::default());
    // Unpartitioned indexes and filters are read whole, and would swamp the cache.
    let config = Config::new(path, next.clone(), visible.clone())
        .index_block_partitioning_policy(PinningPolicy::all(true))
        .filter_block_partitioning_policy(PinningPolicy::all(true))
        .data_block_compression_policy(CompressionPolicy::all(CompressionType::None));
    let tree = tune(config).open()?;
    let unused = tree.get_highest_seqno().map_or(0, |highest| highest + 1);
    next.set(unused);
    visible.set(unused);
    Ok(tree)
}

/// The tree counts only blocks of data. An index adds under 1%, and each table has a trailer.
fn size(tree: &AnyTree) -> u64 {
    tree.disk_space() * 101 / 100 + tree.table_count() as u64 * TABLE_TRAILER_BYTES
}
