//! The data folder: its format version, its lock and its secrets.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use usher_ipni::Keypair;

use super::{Hasher, SHARDS};

const FORMAT_NAME: &str = "usher indexer store ";
const FORMAT_VERSION: u32 = 2;
const RESERVE_BYTES: usize = 256 << 10;
/// What a new folder may hold besides hidden files: a file system's own, and a set-up's.
const HARMLESS_NAMES: [&str; 4] = ["lost+found", "hash.key", "identity.key", "FORMAT.new"];

/// A data folder that this process alone has open.
pub(crate) struct Folder {
    path: PathBuf,
    /// The format that it had when it was opened.
    version: u32,
    pub(crate) hasher: Hasher,
    pub(crate) identity: Keypair,
    _lock: File,
}

impl Folder {
    /// Opens the folder, or sets it up if it is new. One that cannot be used is left untouched.
    pub(crate) fn open(path: &Path) -> anyhow::Result<Self> {
        fs::create_dir_all(path)?;
        let lock = File::open(path)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another indexer has it open"),
            locked => locked?,
        }
        let version = match fs::read_to_string(path.join("FORMAT")) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                set_up(path).map(|()| FORMAT_VERSION)?
            }
            text => check_format(&text?)?,
        };
        check_parts(path)?;
        let read = |name| fs::read(path.join(name)).with_context(|| format!("cannot read {name}"));
        let secret = read("hash.key")?.try_into().ok().context("hash.key is not 16 bytes long")?;
        let identity = Keypair::from_protobuf_encoding(&read("identity.key")?)
            .context("identity.key is not a libp2p private key")?;
        let path = std::path::absolute(path)?;
        Ok(Self { path, version, hasher: Hasher::new(&secret), identity, _lock: lock })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Gives the folder this release's format, which earlier ones refuse.
    pub(crate) fn mark_upgraded(&self) -> io::Result<()> {
        if self.version < FORMAT_VERSION { write_format(&self.path) } else { Ok(()) }
    }

    /// Sets aside enough room to record a freeze on a disk that is otherwise full.
    pub(crate) fn keep_reserve(&self) -> io::Result<()> {
        // Random, so that a compressing file system really sets it aside.
        let filler: Vec<u8> = rand::random_iter().take(RESERVE_BYTES).collect();
        let reserve = self.path.join("reserve");
        if reserve.metadata().is_ok_and(|file| file.len() == RESERVE_BYTES as u64) {
            return Ok(());
        }
        fs::write(reserve, filler).inspect_err(|_| self.spend_reserve())
    }

    pub(crate) fn spend_reserve(&self) {
        _ = fs::remove_file(self.path.join("reserve"));
    }
}

/// `FORMAT` comes last, so that a set-up that was cut short starts again.
fn set_up(path: &Path) -> anyhow::Result<()> {
    ensure!(!path.join("records").exists(), "it holds a store, but its FORMAT file is missing");
    for entry in fs::read_dir(path)? {
        let name = entry?.file_name();
        ensure!(
            name.as_encoded_bytes().starts_with(b".") || HARMLESS_NAMES.iter().any(|n| name == *n),
            "it is not an usher store, and holds other files such as {name:?}; \
             give --data a new or empty folder"
        );
    }
    let write = |name: &str, bytes: &[u8]| write_private(&path.join(name), bytes);
    write("hash.key", &rand::random::<[u8; 16]>())?;
    if !path.join("identity.key").metadata().is_ok_and(|key| key.len() > 0) {
        write("identity.key", &Keypair::generate_ed25519().to_protobuf_encoding()?)?;
    }
    // The keys must be there, and the folder too, whenever `FORMAT` is.
    sync_folder(path)?;
    // Those above it may be new too, but need not be readable.
    path.canonicalize()?.ancestors().skip(1).for_each(|parent| _ = sync_folder(parent));
    Ok(write_format(path)?)
}

fn write_format(path: &Path) -> io::Result<()> {
    write_private(&path.join("FORMAT.new"), format!("{FORMAT_NAME}{FORMAT_VERSION}\n").as_bytes())?;
    fs::rename(path.join("FORMAT.new"), path.join("FORMAT"))?;
    sync_folder(path)
}

fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(bytes).and_then(|()| file.sync_all())
}

/// A tree or journal that is missing would be made anew, and what it held taken as never stored.
fn check_parts(path: &Path) -> anyhow::Result<()> {
    let files = |folder| fs::read_dir(path.join(folder)).into_iter().flatten().flatten();
    let has_data = |folder| files(folder).any(|file| file.metadata().is_ok_and(|it| it.len() > 0));
    let missing =
        |part: &str| format!("{part} is missing; restore the whole folder, or start an empty one");
    ensure!(
        files("journal").next().is_some() || !path.join("records").exists(),
        missing("journal")
    );
    if has_data("journal") || has_data("records/tables") {
        let shards = (0..SHARDS).map(|shard| format!("postings/{shard:x}/current"));
        for part in shards.chain(["records/current".into()]) {
            ensure!(path.join(&part).try_exists()?, missing(&part));
        }
    }
    Ok(())
}

fn check_format(text: &str) -> anyhow::Result<u32> {
    let version = text.trim().strip_prefix(FORMAT_NAME).and_then(|n| n.parse::<u32>().ok());
    let version = version.context("its FORMAT file is not that of an usher indexer")?;
    ensure!(
        (1..=FORMAT_VERSION).contains(&version),
        "it has format {version}, and this release reads up to format {FORMAT_VERSION}; \
         run a newer usher"
    );
    Ok(version)
}

/// Makes the creation and deletion of files in `folder` durable.
pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
