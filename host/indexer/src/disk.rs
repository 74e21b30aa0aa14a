//! How full the indexer is, and what has lately gone wrong with its storage.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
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
    pub(crate) temp_files: Arc<TempFiles>,
}

/// Files in the data folder that soon pass. Strangers can cause them, so they are not usage.
pub(crate) struct TempFiles {
    folder: PathBuf,
    /// The usage of the file system at which the store stops growing.
    full_at_percent: f64,
    bytes: AtomicU64,
}

/// One of [`TempFiles`], which is deleted when this is dropped.
pub(crate) struct TempFile<'a> {
    all: &'a TempFiles,
    file: File,
    bytes: u64,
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

    fn minus(self, bytes: u64) -> Self {
        Self { used: self.used.saturating_sub(bytes), ..self }
    }
}

impl Disk {
    pub(crate) fn new(options: &Options) -> Self {
        let Options { capacity, freeze_at_percent, .. } = *options;
        let temp_files = Arc::new(TempFiles {
            folder: options.data.clone(),
            full_at_percent: freeze_at_percent.filter(|_| capacity.is_none()).unwrap_or(100.0),
            bytes: 0.into(),
        });
        Self {
            capacity,
            freeze_at_percent,
            fault: Mutex::default(),
            ran_out: false.into(),
            temp_files,
        }
    }

    /// Of the stated capacity, or else of the file system. Making room does not count as using it.
    pub(crate) fn usage(&self, store: &Store) -> io::Result<Usage> {
        let usage = self.quick_usage(store)?;
        let scratch = if self.capacity.is_some() { 0 } else { store.scratch_bytes() };
        Ok(usage.minus(scratch))
    }

    /// Never less than [`usage`](Self::usage), and cheap enough to check before every write.
    pub(crate) fn quick_usage(&self, store: &Store) -> io::Result<Usage> {
        match self.capacity {
            Some(capacity) => Ok(Usage { used: store.bytes(), capacity }),
            None => {
                let passing = self.temp_files.bytes.load(Relaxed);
                Ok(file_system(store)?.minus(passing))
            }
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
            error!(folder = %store.folder.path().display(), "{fault}");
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

impl TempFiles {
    pub(crate) fn create(&self) -> io::Result<TempFile<'_>> {
        Ok(TempFile { all: self, file: tempfile::tempfile_in(&self.folder)?, bytes: 0 })
    }

    /// Together they leave the store at least as much room as they take.
    fn have_room(&self, file_system: Usage, more: u64) -> bool {
        let taken = self.bytes.load(Relaxed) + more;
        file_system.plus(more + taken).percent() < self.full_at_percent.min(100.0)
    }
}

impl TempFile<'_> {
    pub(crate) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let len = bytes.len() as u64;
        if !self.all.have_room(file_system_of(&self.all.folder)?, len) {
            return Err(io::Error::other("the disk has too little room to spare"));
        }
        self.bytes += len;
        self.all.bytes.fetch_add(len, Relaxed);
        self.file.write_all(bytes)
    }

    pub(crate) fn read_onto(mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        self.file.rewind().and_then(|()| self.file.read_to_end(bytes)).map(drop)
    }
}

impl Drop for TempFile<'_> {
    fn drop(&mut self) {
        // The room must be free before it counts as usage again.
        _ = self.file.set_len(0);
        self.all.bytes.fetch_sub(self.bytes, Relaxed);
    }
}

pub(crate) fn file_system(store: &Store) -> io::Result<Usage> {
    file_system_of(store.folder.path())
}

/// As `df` and the Go indexer count it: the blocks kept for root are left out.
fn file_system_of(folder: &Path) -> io::Result<Usage> {
    let stat = rustix::fs::statvfs(folder)?;
    let used = (stat.f_blocks - stat.f_bfree) * stat.f_frsize;
    Ok(Usage { used, capacity: used + stat.f_bavail * stat.f_frsize })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{CHECKPOINT_BYTES, Folder};

    #[test]
    fn temporary_files_are_not_usage() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(Folder::open(folder.path()).unwrap(), CHECKPOINT_BYTES, 0).unwrap();
        let disk = Disk::new(&Options { freeze_at_percent: None, ..Options::new(folder.path()) });
        let mut file = disk.temp_files.create().unwrap();
        file.append(b"block").unwrap();
        assert_eq!(disk.temp_files.bytes.load(Relaxed), 5);
        drop(file);
        assert_eq!(disk.temp_files.bytes.load(Relaxed), 0);

        // As if they were all that the disk holds.
        disk.temp_files.bytes.store(1 << 60, Relaxed);
        assert_eq!(disk.usage(&store).unwrap().used, 0);
        assert!(disk.temp_files.create().unwrap().append(b"block").is_err());
    }

    #[test]
    fn temporary_files_take_half_of_the_room_that_is_left() {
        let most = |freeze_at_percent, capacity| {
            let disk = Disk::new(&Options { freeze_at_percent, capacity, ..Options::new("") });
            let files = disk.temp_files;
            let usage = || Usage { used: 899 + files.bytes.load(Relaxed), capacity: 1000 };
            while files.have_room(usage(), 1) {
                files.bytes.fetch_add(1, Relaxed);
            }
            files.bytes.load(Relaxed)
        };
        assert_eq!([most(Some(95.0), None), most(Some(80.0), None)], [25, 0]);
        assert_eq!([most(None, None), most(Some(95.0), Some(1 << 40))], [50, 50]);
    }
}
