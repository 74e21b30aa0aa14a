//! The threads that keep the store in shape. Stopping one at any moment loses nothing.

use std::time::{Duration, Instant};

use itertools::Itertools;
use roaring::RoaringTreemap;
use tokio_util::sync::CancellationToken;
use tracing::info;
use usher_ledger::{Query, ValueId};

use crate::database::Database;
use crate::disk::file_system;
use crate::store::{Result, Upkeep};

const IDLE_PAUSE: Duration = Duration::from_millis(250);
const FAULT_PAUSE: Duration = Duration::from_secs(5);

/// A sweep rewrites the whole index, so it waits for this share of it to be dead.
const DEAD_SHARE: f64 = 0.1;
/// A frozen indexer has nothing better to do, and needs the room.
const DEAD_SHARE_WHEN_FROZEN: f64 = 0.02;
const MIN_DEAD: u64 = 1000;
/// After a sweep, the next waits this many times as long as it took.
const SWEEP_REST: u32 = 4;
const VALUES_PER_COMMIT: usize = 4096;

pub(crate) fn checkpoint(database: &Database, stopping: &CancellationToken) {
    let mut upkeep = Upkeep::new();
    repeat(database, stopping, || upkeep.checkpoint_step(&database.store));
}

pub(crate) fn merge(database: &Database, stopping: &CancellationToken) {
    let mut upkeep = Upkeep::new();
    repeat(database, stopping, || upkeep.merge_step(&database.store));
}

pub(crate) fn sweep(database: &Database, stopping: &CancellationToken) {
    let mut not_before = Instant::now();
    repeat(database, stopping, || {
        let started = Instant::now();
        if started >= not_before && sweep_if_worthwhile(database, stopping)? {
            not_before = Instant::now() + SWEEP_REST * started.elapsed();
        }
        Ok(false)
    });
}

/// Runs `step` until the node stops, pausing whenever it finds nothing to do.
fn repeat(
    database: &Database,
    stopping: &CancellationToken,
    mut step: impl FnMut() -> Result<bool>,
) {
    let mut not_before = Instant::now();
    while !stopping.is_cancelled() {
        let worked = Instant::now() >= not_before
            && step().unwrap_or_else(|fault| {
                database.disk.report(&database.store, &fault);
                not_before = Instant::now() + FAULT_PAUSE;
                false
            });
        if !worked {
            std::thread::park_timeout(IDLE_PAUSE);
        }
    }
}

fn sweep_if_worthwhile(database: &Database, stopping: &CancellationToken) -> Result<bool> {
    let store = &database.store;
    let node = store.node()?;
    let dead_share = node.dead as f64 / (node.live + node.dead) as f64;
    let enough = if node.frozen.is_some() { DEAD_SHARE_WHEN_FROZEN } else { DEAD_SHARE };
    if node.dead < MIN_DEAD || dead_share < enough {
        return Ok(false);
    }
    let disk = file_system(store)?;
    if disk.capacity - disk.used < store.room_to_sweep(dead_share) {
        return Ok(false);
    }

    let before = store.bytes();
    let dead: RoaringTreemap = store.removed_values().map_ok(|id| id.0).try_collect()?;
    if !store.sweep(dead.clone(), || !stopping.is_cancelled())? {
        return Ok(false);
    }
    for swept in &dead.iter().map(ValueId).chunks(VALUES_PER_COMMIT) {
        let swept = swept.collect_vec();
        futures::executor::block_on(database.writer.submit(|txn| txn.forget_removed(swept)))?;
    }
    info!(multihashes = node.dead, before, after = store.bytes(), "swept out removed content");
    Ok(true)
}
