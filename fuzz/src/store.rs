//! The indexer's data folder.

#[path = "../../host/indexer/src/store/batch.rs"]
mod batch;
#[path = "../../host/indexer/src/store/journal.rs"]
mod journal;
#[path = "../../host/indexer/src/store/posting.rs"]
mod posting;

use std::{fs, io, path::Path};

use lsm_tree::Slice as Blob;

use self::{batch::Batch, journal::Journal, posting::Posting};
use crate::Target;

type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
#[error("{self:?}")]
enum Error {
    Io(#[from] io::Error),
    Undecodable(#[from] postcard::Error),
    Damaged(String),
}

mod folder {
    pub fn sync_folder(_: &std::path::Path) -> std::io::Result<()> {
        Ok(())
    }
}

pub const BATCH: Target = Target {
    name: "batch",
    samples: || vec![batch().encode_after(Vec::new())],
    check: |data| {
        let Ok(batch) = Batch::decode(data) else { return false };
        assert_eq!(Batch::decode(&batch.encode_after(Vec::new())).unwrap(), batch);
        for &[a, b] in batch.postings.array_windows() {
            assert_eq!(Posting::from_key(&a.to_key()), a);
            assert_eq!(a.to_key().cmp(&b.to_key()), a.cmp(&b));
        }
        true
    },
};

pub const JOURNAL: Target = Target {
    name: "journal",
    samples: || {
        let folder = tempfile::tempdir().unwrap();
        let (mut journal, _) = open(folder.path()).unwrap();
        (0..3).for_each(|_| journal.append(&batch()).unwrap());
        vec![fs::read(folder.path().join("0")).unwrap()]
    },
    check: |data| {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("0");
        fs::write(&file, data).unwrap();
        let Ok((mut journal, mut batches)) = open(folder.path()) else {
            assert_eq!(fs::read(file).unwrap(), data, "a refused journal is left untouched");
            return false;
        };
        journal.append(&batch()).unwrap();
        batches.push(batch());
        assert_eq!(open(folder.path()).unwrap().1, batches);
        batches.len() > 1
    },
};

fn open(folder: &Path) -> Result<(Journal, Vec<Batch>)> {
    let mut batches = Vec::new();
    Ok((Journal::open(folder, |batch| batches.push(batch))?, batches))
}

fn batch() -> Batch {
    Batch {
        records: [("kept".into(), Some("value".into())), ("deleted".into(), None)].into(),
        postings: [1, 1 << 14, 1 << 39, u128::MAX].map(Posting).into(),
    }
}
