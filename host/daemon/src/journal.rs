//! An append-only log of JSON records, in a folder of bounded size.
//!
//! A file is a series of zstd frames of JSON lines, so `zstdcat` reads it. Before each comes a
//! skippable frame with a tag for every record's subject, which lets a search pass over most
//! frames without inflating them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::host::spawn_thread;
use crate::state::{cannot_write, create_private, is_absent};

/// The suffix of a file, which carries the version of its format.
const SUFFIX: &str = ".v1.jsonl.zst";
const SKIPPABLE_FRAME: [u8; 4] = 0x184D_2A50_u32.to_le_bytes();
/// The oldest file goes when the log is full, so this is the share that goes at a time.
const FILES: u64 = 16;
/// Records are written once there are this many bytes of them, or after `GATHER`.
const BATCH_BYTES: usize = 128 << 10;
const GATHER: Duration = Duration::from_millis(200);
/// Above this backlog, those who can wait do.
const CROWDED_BYTES: usize = 384 << 10;
/// Above this backlog the disk has stalled, and records are counted instead of kept.
const MAX_BACKLOG_BYTES: usize = 64 << 20;

type Tag = [u8; 6];

/// One log. A thread of its own, started by the first record, compresses and writes.
pub(crate) struct Journal(Arc<Shared>);

struct Shared {
    folder: PathBuf,
    queue: Mutex<Queue>,
    /// Wakes the writer.
    due: Condvar,
    /// Wakes those who wait for the writer.
    progressed: Condvar,
}

#[derive(Default)]
struct Queue {
    batch: Batch,
    max_bytes: u64,
    appended: u64,
    /// How many of those have been written, or given up on.
    settled: u64,
    urgent: bool,
    closed: bool,
    lost: u64,
    error: Option<String>,
}

#[derive(Default)]
struct Batch {
    lines: Vec<u8>,
    tags: Vec<Tag>,
}

impl Journal {
    pub(crate) fn new(folder: PathBuf, max_bytes: u64) -> Self {
        let queue = Mutex::new(Queue { max_bytes, ..Queue::default() });
        Self(Arc::new(Shared { folder, queue, due: Condvar::new(), progressed: Condvar::new() }))
    }

    pub(crate) fn resize(&self, max_bytes: u64) {
        self.0.queue.lock().max_bytes = max_bytes;
    }

    /// Queues a record, which a search for `subject` will find. Never waits for the disk.
    pub(crate) fn append(&self, subject: &str, record: &impl Serialize) {
        let queue = &mut *self.0.queue.lock();
        let Batch { lines, tags } = &mut queue.batch;
        if lines.len() > MAX_BACKLOG_BYTES {
            queue.lost += 1;
            return;
        }
        serde_json::to_writer(&mut *lines, record).expect("records are plain data");
        lines.push(b'\n');
        tags.push(tag(subject));
        if queue.appended == 0 {
            let shared = self.0.clone();
            spawn_thread("journal", move || shared.write_batches());
        }
        queue.appended += 1;
        if tags.len() == 1 || lines.len() >= BATCH_BYTES {
            self.0.due.notify_one();
        }
    }

    /// Blocks while the writer is behind.
    pub(crate) fn wait_for_room(&self) {
        let mut queue = self.0.queue.lock();
        self.0.progressed.wait_while(&mut queue, |queue| queue.batch.lines.len() > CROWDED_BYTES);
    }

    /// Blocks until all that was appended is in the files.
    pub(crate) fn flush(&self) {
        let mut queue = self.0.queue.lock();
        let appended = queue.appended;
        queue.urgent = !queue.batch.tags.is_empty();
        self.0.due.notify_one();
        self.0.progressed.wait_while(&mut queue, |queue| queue.settled < appended);
    }

    /// How many records could not be written.
    pub(crate) fn lost(&self) -> u64 {
        self.0.queue.lock().lost
    }

    /// Why the last write failed, if it did.
    pub(crate) fn error(&self) -> Option<String> {
        self.0.queue.lock().error.clone()
    }

    /// Visits records from the newest back. With a `subject` it skips nearly all, but not quite
    /// all, of those about others. What a crash or a bad disk has damaged is passed over.
    pub(crate) fn read<T: DeserializeOwned>(
        &self,
        subject: Option<&str>,
        mut visit: impl FnMut(T) -> ControlFlow<()>,
    ) -> io::Result<()> {
        self.flush();
        let wanted = |candidate: &Tag| subject.is_none_or(|subject| tag(subject) == *candidate);
        for (_, path) in files(&self.0.folder)?.into_iter().rev() {
            let bytes = match fs::read(path) {
                Err(error) if is_absent(&error) => continue,
                bytes => bytes?,
            };
            let mut rest = bytes.as_slice();
            let frames = std::iter::from_fn(|| next_frame(&mut rest));
            let frames: Vec<_> = frames.filter(|(tags, _)| tags.iter().any(wanted)).collect();
            for (tags, frame) in frames.into_iter().rev() {
                let Ok(text) = zstd::decode_all(frame) else { continue };
                let lines = text.trim_ascii_end().rsplit(|&byte| byte == b'\n');
                for (line, _) in lines.zip(tags.iter().rev()).filter(|(_, tag)| wanted(tag)) {
                    if serde_json::from_slice(line).is_ok_and(|record| visit(record).is_break()) {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.0.queue.lock().closed = true;
        self.0.due.notify_one();
    }
}

impl Shared {
    fn write_batches(&self) {
        let mut writer = Writer::new(&self.folder);
        let mut batch = Batch::default();
        loop {
            let mut queue = self.queue.lock();
            self.due.wait_while(&mut queue, |queue| queue.batch.tags.is_empty() && !queue.closed);
            if queue.batch.tags.is_empty() {
                return;
            }
            let can_wait =
                |queue: &mut Queue| !queue.urgent && queue.batch.lines.len() < BATCH_BYTES;
            self.due.wait_while_for(&mut queue, can_wait, GATHER);
            std::mem::swap(&mut batch, &mut queue.batch);
            queue.urgent = false;
            let max_bytes = queue.max_bytes;
            drop(queue);

            let error = writer.write(&batch, max_bytes).err();
            let error = error.map(|error| format!("{}: {error}", cannot_write(&self.folder)));
            let mut queue = self.queue.lock();
            if let Some(error) = &error {
                queue.lost += batch.tags.len() as u64;
                if queue.error.is_none() {
                    tracing::error!("{error}");
                }
            }
            queue.error = error;
            queue.settled += batch.tags.len() as u64;
            self.progressed.notify_all();
            batch.lines.clear();
            batch.tags.clear();
        }
    }
}

struct Writer<'a> {
    folder: &'a Path,
    compressor: zstd::bulk::Compressor<'static>,
    /// Dropped if a failed write cannot be undone, so that nothing is appended to a torn frame.
    file: Option<File>,
}

impl<'a> Writer<'a> {
    fn new(folder: &'a Path) -> Self {
        let mut compressor = zstd::bulk::Compressor::new(1).expect("1 is a level");
        compressor.include_checksum(true).expect("checksums are always available");
        Self { folder, compressor, file: None }
    }

    fn write(&mut self, batch: &Batch, max_bytes: u64) -> io::Result<()> {
        let tags = batch.tags.as_flattened();
        let frame = self.compressor.compress(&batch.lines)?;
        let bytes = [&SKIPPABLE_FRAME, &(tags.len() as u32).to_le_bytes(), tags, &frame].concat();
        let size = bytes.len() as u64;
        let fits = |len: u64| len == 0 || len + size <= max_bytes / FILES;
        let has_room =
            |file: &File| file.metadata().is_ok_and(|it| it.nlink() > 0 && fits(it.len()));
        let mut file = match self.file.take().filter(has_room) {
            Some(file) => file,
            None => self.next_file(max_bytes.saturating_sub(size.max(max_bytes / FILES)))?,
        };
        let whole = file.metadata()?.len();
        let written = file.write_all(&bytes);
        // On a full disk, a new file for each try would in time push out the whole log.
        if written.is_ok() || file.set_len(whole).is_ok() {
            self.file = Some(file);
        }
        written
    }

    /// Starts a file, after deleting the oldest until the others take `keep_bytes` at most.
    fn next_file(&self, keep_bytes: u64) -> io::Result<File> {
        create_private(self.folder)?;
        let files = files(self.folder)?;
        let mut total = 0;
        for (_, path) in files.iter().rev() {
            total += path.metadata().map_or(0, |it| it.len().max(1).next_multiple_of(4096));
            if total > keep_bytes {
                _ = fs::remove_file(path);
            }
        }
        let number = files.last().map_or(1, |(number, _)| number + 1);
        let path = self.folder.join(format!("{number:08}{SUFFIX}"));
        File::options().append(true).create_new(true).open(path)
    }
}

/// The log's files with their numbers, oldest first.
fn files(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if is_absent(&error) => return Ok(Vec::new()),
        entries => entries?,
    };
    let numbered = |entry: fs::DirEntry| {
        Some((entry.file_name().to_str()?.strip_suffix(SUFFIX)?.parse().ok()?, entry.path()))
    };
    let mut files: Vec<_> = entries.flatten().filter_map(numbered).collect();
    files.sort();
    Ok(files)
}

/// Takes one frame and its tags off the front of `bytes`, if they are whole.
fn next_frame<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [Tag], &'a [u8])> {
    let (size, rest) = bytes.strip_prefix(&SKIPPABLE_FRAME)?.split_first_chunk()?;
    let (tags, rest) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
    let (frame, rest) = rest.split_at(zstd::zstd_safe::find_frame_compressed_size(rest).ok()?);
    *bytes = rest;
    Some((tags.as_chunks().0, frame))
}

/// Subjects are peer IDs, whose ends are as good as a hash.
fn tag(subject: &str) -> Tag {
    subject.as_bytes().last_chunk().copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use usher_ipni::PeerId;

    use super::*;

    fn subject(number: u64) -> String {
        PeerId::from_seed(number).to_string()
    }

    fn numbers(journal: &Journal, subject: Option<&str>) -> Vec<u64> {
        let mut numbers = Vec::new();
        let visit = |(number, _): (u64, String)| {
            numbers.push(number);
            ControlFlow::Continue(())
        };
        journal.read(subject, visit).unwrap();
        numbers
    }

    #[test]
    fn records_come_back_newest_first_and_by_subject() {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::new(folder.path().into(), 1 << 30);
        (0..5000).for_each(|n| journal.append(&subject(n % 2000), &(n, "line\n".repeat(50))));
        assert_eq!(numbers(&journal, None), Vec::from_iter((0..5000).rev()));
        assert_eq!(numbers(&journal, Some(&subject(7))), [4007, 2007, 7]);

        let (_, file) = &files(folder.path()).unwrap()[0];
        let text = zstd::decode_all(File::open(file).unwrap()).unwrap();
        assert_eq!(String::from_utf8(text).unwrap().lines().count(), 5000);
    }

    #[test]
    fn a_full_log_drops_its_oldest_records() {
        let (folder, max_bytes) = (tempfile::tempdir().unwrap(), 64 << 10);
        let journal = Journal::new(folder.path().into(), max_bytes);
        for n in 0..2000 {
            journal.append("", &(n, subject(n)));
            journal.flush();
        }
        let sizes =
            files(folder.path()).unwrap().into_iter().map(|(_, f)| f.metadata().unwrap().len());
        assert!((max_bytes / 2..=max_bytes).contains(&sizes.sum()));
        let kept = numbers(&journal, None);
        assert_eq!(kept, Vec::from_iter((0..2000).rev().take(kept.len())));
    }

    #[test]
    fn a_torn_write_or_a_deleted_folder_costs_only_what_was_there() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Journal::new(folder.path().join("log"), 1 << 20);
        let first = open();
        for n in 0..2 {
            first.append("", &(n, ""));
            first.flush();
        }
        let (_, file) = &files(&first.0.folder).unwrap()[0];
        let bytes = fs::read(file).unwrap();
        fs::write(file, &bytes[..bytes.len() - 3]).unwrap();

        let second = open();
        second.append("", &(2, ""));
        assert_eq!(numbers(&second, None), [2, 0]);
        fs::remove_dir_all(&second.0.folder).unwrap();
        second.append("", &(3, ""));
        assert_eq!(numbers(&second, None), [3]);
    }

    #[test]
    fn what_cannot_be_written_is_counted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let journal = Journal::new(file.path().join("log"), 1 << 20);
        journal.append("", &0);
        journal.flush();
        assert_eq!(journal.lost(), 1);
        assert!(journal.error().unwrap().contains("Daemon.StateDir"));
    }
}
