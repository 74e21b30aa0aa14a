//! The threads that keep the store in shape. Stopping one at any moment loses nothing.

use std::time::{Duration, Instant};

use itertools::Itertools;
use roaring::RoaringTreemap;
use tracing::info;

use crate::disk::file_system;
use crate::ledger::Ledger;
use crate::node::Shared;
use crate::store::{Result, Upkeep, ValueId};

const IDLE_PAUSE: Duration = Duration::from_millis(250);
const FAULT_PAUSE: Duration = Duration::from_secs(5);

/// A sweep rewrites the whole index, so it waits for this share of it to be dead.
const DEAD_SHARE: f64 = 0.1;
/// A frozen indexer has nothing better to do, and needs the room.
const DEAD_SHARE_WHEN_FROZEN: f64 = 0.02;
const MIN_DEAD: u64 = 1000;
/// After a sweep, the next waits this many times as long as it took.
const SWEEP_REST: u32 = 4;
const GRAVES_PER_COMMIT: usize = 4096;

pub(crate) fn checkpoint(shared: &Shared) {
    let mut upkeep = Upkeep::new();
    repeat(shared, || upkeep.checkpoint_step(&shared.store));
}

pub(crate) fn merge(shared: &Shared) {
    let mut upkeep = Upkeep::new();
    repeat(shared, || upkeep.merge_step(&shared.store));
}

pub(crate) fn sweep(shared: &Shared) {
    let mut not_before = Instant::now();
    repeat(shared, || {
        let started = Instant::now();
        if started >= not_before && sweep_if_worthwhile(shared)? {
            not_before = Instant::now() + SWEEP_REST * started.elapsed();
        }
        Ok(false)
    });
}

/// Runs `step` until the node stops, pausing whenever it finds nothing to do.
fn repeat(shared: &Shared, mut step: impl FnMut() -> Result<bool>) {
    let mut not_before = Instant::now();
    while !shared.stopping.is_cancelled() {
        let worked = Instant::now() >= not_before
            && step().unwrap_or_else(|fault| {
                shared.disk.report(&shared.store, &fault);
                not_before = Instant::now() + FAULT_PAUSE;
                false
            });
        if !worked {
            std::thread::park_timeout(IDLE_PAUSE);
        }
    }
}

fn sweep_if_worthwhile(shared: &Shared) -> Result<bool> {
    let store = &shared.store;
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
    let dead: RoaringTreemap = store.graves().map_ok(|id| id.0).try_collect()?;
    if !store.sweep(dead.clone(), || !shared.stopping.is_cancelled())? {
        return Ok(false);
    }
    for swept in &dead.iter().map(ValueId).chunks(GRAVES_PER_COMMIT) {
        let swept = swept.collect_vec();
        futures::executor::block_on(shared.writer.submit(|txn| txn.forget_swept(swept)))?;
    }
    info!(multihashes = node.dead, before, after = store.bytes(), "swept out removed content");
    Ok(true)
}
