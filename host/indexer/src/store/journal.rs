//! The write-ahead log: one append and one flush make a batch durable.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

use super::folder::sync_folder;
use super::{Batch, Error, Result};

/// A checksum, then the length of the batch that follows.
const HEADER_LEN: usize = 16;
/// No batch is this long, and nearly any eight bytes of garbage say more.
const IMPLAUSIBLE_LEN: u64 = 1 << 40;

/// Numbered files of batches. The last is written to; the others await their checkpoint.
pub(super) struct Journal {
    folder: PathBuf,
    /// The number and length of each earlier file.
    sealed: VecDeque<(u64, u64)>,
    number: u64,
    file: File,
    len: u64,
}

impl Journal {
    /// Hands every whole batch to `replay`, oldest first, and drops a half-written last one.
    pub(super) fn open(folder: &Path, mut replay: impl FnMut(Batch)) -> Result<Self> {
        fs::create_dir_all(folder)?;
        let mut numbers = Vec::new();
        for entry in fs::read_dir(folder)? {
            numbers.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u64>().ok()));
        }
        numbers.sort_unstable();

        // A crash tears only the last batch, so a bad one before a good one is damage.
        let damage = |number| {
            Error::Damaged(format!(
                "{} fails its checksum",
                folder.join(format!("{number}")).display()
            ))
        };
        let (mut sealed, mut torn) = (VecDeque::new(), None);
        for number in numbers {
            let bytes = fs::read(folder.join(number.to_string()))?;
            match torn {
                // A file that could not be taken into use.
                Some(_) if bytes.is_empty() => continue,
                Some(torn) => return Err(damage(torn)),
                None => {}
            }
            let mut rest = &bytes[..];
            while let Some((batch, after)) = split_frame(rest) {
                replay(Batch::decode(batch)?);
                rest = after;
            }
            if precedes_good_frame(rest) {
                return Err(damage(number));
            }
            torn = (!rest.is_empty()).then_some(number);
            sealed.push_back((number, (bytes.len() - rest.len()) as u64));
        }

        let (number, len) = sealed.pop_back().unwrap_or_default();
        let file = open_file(folder, number)?;
        let journal = Self { folder: folder.into(), sealed, number, file, len };
        // A killed process may not have flushed the last batch, which is about to be served.
        journal.trim().map(|()| journal)
    }

    pub(super) fn append(&mut self, batch: &Batch) -> Result<()> {
        let mut frame = batch.encode_after(vec![0; HEADER_LEN]);
        let batch_len = (frame.len() - HEADER_LEN) as u64;
        frame[8..HEADER_LEN].copy_from_slice(&batch_len.to_le_bytes());
        let checksum = xxh3_64(&frame[8..]);
        frame[..8].copy_from_slice(&checksum.to_le_bytes());

        let written = self.file.write_all_at(&frame, self.len).and_then(|()| self.file.sync_data());
        match written {
            Ok(()) => self.len += frame.len() as u64,
            // Should this fail too, the next batch overwrites the remains.
            Err(_) => _ = self.trim(),
        }
        Ok(written?)
    }

    /// Starts a new file, so that the ones before it can be retired.
    pub(super) fn seal(&mut self) -> Result<()> {
        // The remains of a failed batch must not be replayed before the batches that replaced it.
        self.trim()?;
        self.file = open_file(&self.folder, self.number + 1)?;
        self.sealed.push_back((self.number, self.len));
        (self.number, self.len) = (self.number + 1, 0);
        Ok(())
    }

    /// Deletes the sealed files, oldest first: replaying an old one alone would undo later writes.
    pub(super) fn retire_sealed(&mut self) -> Result<()> {
        while let Some((number, _)) = self.sealed.front() {
            match fs::remove_file(self.folder.join(number.to_string())) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
                _ => sync_folder(&self.folder)?,
            }
            self.sealed.pop_front();
        }
        Ok(())
    }

    fn trim(&self) -> Result<()> {
        Ok(self.file.set_len(self.len).and_then(|()| self.file.sync_data())?)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.len + self.sealed.iter().map(|(_, len)| len).sum::<u64>()
    }
}

fn open_file(folder: &Path, number: u64) -> Result<File> {
    let path = folder.join(number.to_string());
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    sync_folder(folder)?;
    Ok(file)
}

/// The first frame's batch and what follows it, unless it is cut short or fails its checksum.
fn split_frame(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (checksum, rest) = bytes.split_first_chunk()?;
    let (checked, after) = rest.split_at_checked(declared_len(bytes)?.checked_add(8)?)?;
    (xxh3_64(checked) == u64::from_le_bytes(*checksum)).then(|| (&checked[8..], after))
}

/// Whether a good frame comes after the bad one that `bytes` start with.
///
/// Its length may be what is damaged, so every offset is tried, except inside its records: those
/// hold publishers' bytes, which can be made to look like frames.
fn precedes_good_frame(bytes: &[u8]) -> bool {
    let Some(len) = declared_len(bytes) else { return false };
    let body = &bytes[HEADER_LEN..];
    let first = match len {
        _ if len == body.len() => return false,
        _ if len as u64 >= IMPLAUSIBLE_LEN => 0,
        _ => Batch::records_len(body).map_or(len, |records| records.min(len)),
    };
    (first..body.len()).any(|start| split_frame(&body[start..]).is_some())
}

fn declared_len(frame: &[u8]) -> Option<usize> {
    u64::from_le_bytes(*frame.get(8..)?.first_chunk()?).try_into().ok()
}
