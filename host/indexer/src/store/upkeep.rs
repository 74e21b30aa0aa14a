//! Background work: checkpoints, merges, filters, and sweeping out removed postings.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use roaring::RoaringTreemap;

use super::tree::Tree;
use super::{Result, Store};

/// Under load, new runs wait for this many, which keeps rewriting low.
const BUSY_PATIENCE: u8 = 16;
/// At rest they are merged sooner, since each costs a lookup some microseconds: one run is
/// tolerated for this many bytes that merging it would rewrite.
const BYTES_PER_IDLE_RUN: u64 = 32 << 20;
const MAX_IDLE_PATIENCE: u64 = 4;
/// With this many unmerged runs, checkpoints wait for merges, and so ingest slows down.
const MAX_UNMERGED_RUNS: usize = 32;
/// The store is at rest once it takes this long to commit `BUSY_BYTES`.
const REST: Duration = Duration::from_millis(400);
const BUSY_BYTES: u64 = 128 << 10;
/// At rest, a journal is checkpointed early if it is this large and a good part of the store.
const MIN_IDLE_CHECKPOINT_BYTES: u64 = 1 << 20;

/// Picks the store's next piece of background work. Each `*_step` says whether it found any.
pub(crate) struct Upkeep {
    committed_bytes: u64,
    busy_at: Instant,
}

impl Upkeep {
    pub(crate) fn new() -> Self {
        Self { committed_bytes: 0, busy_at: Instant::now() - REST }
    }

    pub(crate) fn checkpoint_step(&mut self, store: &Store) -> Result<bool> {
        let journal = store.journal_bytes.load(Relaxed);
        let worth_tidying = journal >= MIN_IDLE_CHECKPOINT_BYTES.max(store.bytes() / 16);
        let unfinished = store.layers.read().sealed.is_some();
        let due = (self.is_at_rest(store) && worth_tidying) || store.needs_checkpoint();
        let mut merging = store.shards.iter().filter(|shard| !shard.is_sweeping());
        if !(unfinished || due) || merging.any(|s| s.tree.unmerged_runs() >= MAX_UNMERGED_RUNS) {
            return Ok(false);
        }
        store.checkpoint().map(|()| true)
    }

    /// A tree that fails does not keep the others from their turn.
    pub(crate) fn merge_step(&mut self, store: &Store) -> Result<bool> {
        let steps = store.trees().map(|tree| tree.merge_step(self.patience(store, tree)));
        let steps: Vec<Result<bool>> = steps.collect();
        if steps.into_iter().try_fold(false, |any, step| step.map(|merged| any | merged))? {
            return Ok(true);
        }
        for shard in &store.shards {
            if self.is_at_rest(store) && shard.refresh_filter()? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn patience(&mut self, store: &Store, tree: &Tree) -> u8 {
        if self.is_at_rest(store) {
            tree.bytes().div_ceil(BYTES_PER_IDLE_RUN).clamp(1, MAX_IDLE_PATIENCE) as u8
        } else {
            BUSY_PATIENCE
        }
    }

    fn is_at_rest(&mut self, store: &Store) -> bool {
        let committed_bytes = store.committed_bytes.load(Relaxed);
        let elapsed = self.busy_at.elapsed();
        let allowance = BUSY_BYTES as f64 * elapsed.div_duration_f64(REST).max(1.0);
        if (committed_bytes - self.committed_bytes) as f64 > allowance || store.is_checkpointing() {
            (self.committed_bytes, self.busy_at) = (committed_bytes, Instant::now());
            return false;
        }
        if elapsed > 2 * REST {
            // A long rest must not hide the start of the next burst.
            (self.committed_bytes, self.busy_at) = (committed_bytes, Instant::now() - REST);
        }
        elapsed >= REST
    }
}

impl Store {
    /// Moves everything committed so far from the journal into the trees.
    pub(crate) fn checkpoint(&self) -> Result<()> {
        let _checkpointing = self.checkpointing.lock();
        self.write_sealed()?;
        {
            let mut journal = self.journal.lock();
            journal.seal()?;
            let mut layers = self.layers.write();
            layers.sealed = Some(Arc::new(std::mem::take(&mut layers.active)));
        }
        self.write_sealed()
    }

    /// Repeating this after a failure or a crash is harmless: a key written twice is one key.
    fn write_sealed(&self) -> Result<()> {
        let Some(sealed) = self.layers.read().sealed.clone() else { return Ok(()) };
        for (index, shard) in self.shards.iter().enumerate() {
            shard.add(&sealed.sorted_postings(index))?;
        }
        let records = sealed.records.iter();
        self.records.add_run(records.map(|(key, value)| (key.clone(), value.clone())))?;

        let mut journal = self.journal.lock();
        journal.retire_sealed()?;
        self.journal_bytes.store(journal.bytes(), Relaxed);
        self.layers.write().sealed = None;
        Ok(())
    }

    /// What a sweep has written so far beside the tables that it will replace.
    pub(crate) fn scratch_bytes(&self) -> u64 {
        self.shards.iter().filter(|shard| shard.is_sweeping()).map(|s| s.tree.scratch_bytes()).sum()
    }

    /// The most that sweeping out `dead_share` of the postings writes before it frees anything.
    pub(crate) fn room_to_sweep(&self, dead_share: f64) -> u64 {
        let largest = self.trees().map(Tree::bytes).max().unwrap_or_default();
        (largest as f64 * (1.0 - dead_share)) as u64
    }

    fn is_checkpointing(&self) -> bool {
        self.checkpointing.is_locked()
    }

    /// Gives back the space of the postings of `dead` values, one shard at a time. Gives up, and
    /// says so, if `carry_on` turns false.
    pub(crate) fn sweep(&self, dead: RoaringTreemap, carry_on: impl Fn() -> bool) -> Result<bool> {
        let dead = Arc::new(dead);
        self.checkpoint()?;
        for shard in &self.shards {
            if !carry_on() {
                return Ok(false);
            }
            shard.sweep(dead.clone())?;
        }
        self.records.rewrite().map(|()| true)
    }
}
