//! The store, the one writer that changes it, and the disk that it fills.

use std::time::Duration;

use tracing::{info, warn};
use usher_ledger::Query;

use crate::disk::Disk;
use crate::store::{self, CHECKPOINT_BYTES, Folder, Store};
use crate::writer::{Inbox, Writer};
use crate::{Options, now};

/// A checkpoint briefly stores its data twice, which a small capacity must have room for.
const CHECKPOINTS_PER_CAPACITY: u64 = 64;
const MIN_CHECKPOINT_BYTES: u64 = 256 << 10;

pub(crate) struct Database {
    pub(crate) store: Store,
    pub(crate) writer: Writer,
    pub(crate) disk: Disk,
}

impl Database {
    /// Opens the store, and upgrades it if an earlier release wrote it.
    pub(crate) fn open(options: &Options) -> anyhow::Result<(Self, Inbox)> {
        let folder = Folder::open(&options.data)?;
        if let Err(error) = folder.keep_reserve() {
            warn!("cannot set aside room to record a freeze: {error}");
        }
        let share = options.capacity.map_or(u64::MAX, |bytes| bytes / CHECKPOINTS_PER_CAPACITY);
        let checkpoint_bytes = share.clamp(MIN_CHECKPOINT_BYTES, CHECKPOINT_BYTES);
        let store = Store::open(folder, checkpoint_bytes, options.block_cache())?;
        // Under another key, every lookup would miss and no removal would find its context.
        anyhow::ensure!(store.fits_digest()?, "hash.key is that of another store");
        upgrade(&store)?;
        let (writer, inbox) = Writer::new();
        Ok((Self { store, writer, disk: Disk::new(options) }, inbox))
    }

    /// Waits while checkpoints are behind, which is what bounds the store's memory. Bulk waits
    /// first, so that it does not hold up a lone small advertisement.
    pub(crate) async fn room_to_write(&self, is_bulk: bool) -> store::Result<()> {
        while self.store.backlog() >= if is_bulk { 1.0 } else { 1.25 } {
            self.disk.fault().map_or(Ok(()), Err)?;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }
}

fn upgrade(store: &Store) -> store::Result<()> {
    // First, so that an earlier release refuses a store that is half converted.
    store.folder.mark_upgraded()?;
    let skipped = usher_ledger::upgrade(store, now().as_secs(), |writes| {
        store.commit(writes.into())?;
        if store.needs_checkpoint() { store.checkpoint() } else { Ok(()) }
    })?;
    if skipped > 0 {
        info!(skipped, "trying advertisements again that an earlier release skipped");
    }
    Ok(())
}
