//! Machine code, kept between runs.
//!
//! wasmtime's own cache cannot be asked without compiling on a miss, and never again takes a module
//! whose write was once cut short. Here a file ends in its checksum, so one that a crash, a full
//! disk or a second writer has spoilt is a miss, and is written over. A failure only costs time.

use std::{
    cmp::Reverse,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    time::SystemTime,
};

use sha2::{Digest, Sha256};

/// About six Python policies, or hundreds of Rust ones.
const MAX_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub(crate) struct Cache(pub(crate) PathBuf);

impl Cache {
    pub(crate) fn get(&self, name: &str) -> Option<Vec<u8>> {
        let path = self.0.join(name);
        let mut code = fs::read(&path).ok()?;
        let checksum = code.split_off(code.len().checked_sub(Sha256::output_size())?);
        _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        (*checksum == *Sha256::digest(&code)).then_some(code)
    }

    pub(crate) fn put(&self, name: &str, code: &[u8]) {
        let path = self.0.join(name);
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            self.trim(MAX_BYTES.saturating_sub(code.len() as u64))?;
            let mut file = File::create(&path)?;
            file.write_all(code)?;
            file.write_all(&Sha256::digest(code))
        };
        if write().is_err() {
            _ = fs::remove_file(&path);
        }
    }

    /// Keeps the most recently used files that fit in `room`, and nothing else.
    fn trim(&self, room: u64) -> io::Result<()> {
        let entries = fs::read_dir(&self.0)?.flatten();
        let mut entries: Vec<_> =
            entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))).collect();
        entries.sort_by_key(|(_, metadata)| Reverse(metadata.modified().ok()));
        let mut total = 0;
        for (path, metadata) in entries {
            total += metadata.len();
            if metadata.is_dir() {
                _ = fs::remove_dir_all(path);
            } else if total > room {
                _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spoilt_file_is_a_miss_until_it_is_written_again() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, path) = (Cache(folder.path().into()), folder.path().join("a"));
        cache.put("a", b"code");
        let whole = fs::read(&path).unwrap();
        for spoilt in [&[][..], &whole[..whole.len() - 1], &[b"C", &whole[1..]].concat()] {
            fs::write(&path, spoilt).unwrap();
            assert_eq!(cache.get("a"), None);
            cache.put("a", b"code");
            assert_eq!(cache.get("a").unwrap(), b"code");
        }
    }

    #[test]
    fn the_least_recently_used_goes_first() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache(folder.path().into());
        for name in ["a", "b"] {
            cache.put(name, b"code");
            let file = File::open(folder.path().join(name)).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        cache.get("b");
        cache.trim(50).unwrap();
        assert_eq!(["a", "b"].map(|name| cache.get(name).is_some()), [false, true]);
    }
}
