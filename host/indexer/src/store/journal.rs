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

        let mut sealed = VecDeque::new();
        for number in numbers {
            let path = folder.join(number.to_string());
            let bytes = fs::read(&path)?;
            let mut rest = &bytes[..];
            while let Some((Some(batch), after)) = split_frame(rest) {
                replay(Batch::decode(batch)?);
                rest = after;
            }
            // A crash tears only the last batch, so a bad one before a good one is damage.
            if let Some((Some(_), _)) = split_frame(rest).and_then(|(_, after)| split_frame(after))
            {
                return Err(Error::Damaged(format!("{} fails its checksum", path.display())));
            }
            sealed.push_back((number, (bytes.len() - rest.len()) as u64));
        }

        let (number, len) = sealed.pop_back().unwrap_or_default();
        let file = open_file(folder, number)?;
        // A killed process may not have flushed the last batch, which is about to be served.
        file.set_len(len).and_then(|()| file.sync_data())?;
        Ok(Self { folder: folder.into(), sealed, number, file, len })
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
            Err(_) => _ = self.file.set_len(self.len),
        }
        Ok(written?)
    }

    /// Starts a new file, so that the ones before it can be retired.
    pub(super) fn seal(&mut self) -> Result<()> {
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

/// The first frame's batch, if its checksum holds, and what follows. `None` if it is cut short.
fn split_frame(bytes: &[u8]) -> Option<(Option<&[u8]>, &[u8])> {
    let (checksum, rest) = bytes.split_first_chunk()?;
    let len = usize::try_from(u64::from_le_bytes(*rest.first_chunk()?)).ok()?;
    let (checked, after) = rest.split_at_checked(len.checked_add(8)?)?;
    Some(((xxh3_64(checked) == u64::from_le_bytes(*checksum)).then(|| &checked[8..]), after))
}
