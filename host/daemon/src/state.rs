//! The state folder. Nothing in it is needed to keep publishers where they are.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

/// The version of the JSON files.
const FORMAT: u32 = 1;

/// The folder that holds last good policies, the decision log, history and operators' marks.
/// It is made when something is first written, and again if it is deleted.
#[derive(Clone, Debug)]
pub(crate) struct StateDir(PathBuf);

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    content: T,
}

impl StateDir {
    pub(crate) fn new(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// What [`Self::save`] stored, or the default if there is no such file.
    pub(crate) fn load<T: DeserializeOwned + Default>(&self, name: &str) -> anyhow::Result<T> {
        let path = self.path(name);
        let read = || {
            let bytes = match fs::read(&path) {
                Err(error) if is_absent(&error) => return Ok(T::default()),
                bytes => bytes?,
            };
            let file: Versioned<serde_json::Value> = serde_json::from_slice(&bytes)?;
            ensure!(file.format <= FORMAT, "a newer usher wrote it");
            Ok(serde_json::from_value(file.content)?)
        };
        read().with_context(|| {
            format!("cannot read {}; delete it to start without what it held", path.display())
        })
    }

    pub(crate) fn save(&self, name: &str, content: &impl Serialize) -> anyhow::Result<()> {
        self.write(name, &serde_json::to_vec_pretty(&Versioned { format: FORMAT, content })?)
    }

    /// Replaces a file durably, and in one step.
    pub(crate) fn write(&self, name: &str, bytes: &[u8]) -> anyhow::Result<()> {
        let path = self.path(name);
        let write = || {
            let folder = path.with_file_name("");
            create_private(&folder)?;
            let mut file = NamedTempFile::new_in(&folder)?;
            file.write_all(bytes)?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            fs::File::open(&folder)?.sync_all()
        };
        write().with_context(|| cannot_write(&path))
    }
}

/// Only the owner may enter, because compiled policies in the folder are run as they are.
pub(crate) fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

pub(crate) fn cannot_write(path: &Path) -> String {
    format!("cannot write {}; free some space, or set Daemon.StateDir", path.display())
}

pub(crate) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}
