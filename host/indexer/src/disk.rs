//! How full the indexer is, and what has lately gone wrong with its storage.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::error;

use crate::Options;
use crate::store::{Error, Store};

/// Failed work is retried well within this time, so a fault that lasts keeps showing.
const FAULT_SHOWN_FOR: Duration = Duration::from_secs(30);

pub(crate) struct Disk {
    capacity: Option<u64>,
    pub(crate) freeze_at_percent: Option<f64>,
    fault: Mutex<Option<(Instant, Error)>>,
    ran_out: AtomicBool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    pub(crate) used: u64,
    pub(crate) capacity: u64,
}

impl Usage {
    pub(crate) fn percent(self) -> f64 {
        100.0 * self.used as f64 / self.capacity.max(1) as f64
    }

    pub(crate) fn plus(self, bytes: u64) -> Self {
        Self { used: self.used + bytes, ..self }
    }
}

impl Disk {
    pub(crate) fn new(options: &Options) -> Self {
        let Options { capacity, freeze_at_percent, .. } = *options;
        Self { capacity, freeze_at_percent, fault: Mutex::default(), ran_out: false.into() }
    }

    /// Of the stated capacity, or else of the file system. Making room does not count as using it.
    pub(crate) fn usage(&self, store: &Store) -> io::Result<Usage> {
        let usage = self.quick_usage(store)?;
        let scratch = if self.capacity.is_some() { 0 } else { store.scratch_bytes() };
        Ok(Usage { used: usage.used.saturating_sub(scratch), ..usage })
    }

    /// Never less than [`usage`](Self::usage), and cheap enough to check before every write.
    pub(crate) fn quick_usage(&self, store: &Store) -> io::Result<Usage> {
        match self.capacity {
            Some(capacity) => Ok(Usage { used: store.bytes(), capacity }),
            None => file_system(store),
        }
    }

    pub(crate) fn is_full(&self, usage: Usage) -> bool {
        self.freeze_at_percent.is_some_and(|threshold| usage.percent() >= threshold)
    }

    /// Says so if the store, with `pending` more bytes, is at the threshold for freezing.
    pub(crate) fn fullness(&self, store: &Store, pending: u64) -> Option<String> {
        let usage = self.usage(store).ok()?.plus(pending);
        let threshold = self.freeze_at_percent.filter(|_| self.is_full(usage))?;
        let of = if self.capacity.is_some() { "--capacity" } else { "its file system" };
        Some(format!(
            "{} is at {:.1}% of {of}, and --freeze-at-percent is {threshold}",
            store.folder.path().display(),
            usage.percent(),
        ))
    }

    pub(crate) fn report(&self, store: &Store, fault: &Error) {
        if self.fault().is_none() {
            error!(folder = %store.folder.path().display(), "{fault}; lookups carry on");
        }
        *self.fault.lock() = Some((Instant::now(), fault.clone()));
        self.ran_out.fetch_or(fault.is_disk_full(), Relaxed);
    }

    /// Whether a write has found the disk full since this was last asked, and that is to freeze.
    pub(crate) fn take_ran_out(&self) -> bool {
        self.ran_out.swap(false, Relaxed) && self.freeze_at_percent.is_some()
    }

    pub(crate) fn fault(&self) -> Option<Error> {
        let fault = self.fault.lock();
        fault.as_ref().filter(|(at, _)| at.elapsed() < FAULT_SHOWN_FOR).map(|(_, f)| f.clone())
    }
}

/// As `df` and the Go indexer count it: the blocks kept for root are left out.
pub(crate) fn file_system(store: &Store) -> io::Result<Usage> {
    let stat = rustix::fs::statvfs(store.folder.path())?;
    let used = (stat.f_blocks - stat.f_bfree) * stat.f_frsize;
    Ok(Usage { used, capacity: used + stat.f_bavail * stat.f_frsize })
}
