//! The host's state folder.

#[path = "../../host/daemon/src/journal.rs"]
mod journal;
#[path = "../../host/daemon/src/state.rs"]
pub mod state;

use std::{fs, ops::ControlFlow, path::Path};

use serde_json::{Value, json};
use usher_engine::Marks;

use self::{journal::Journal, state::StateDir};
use crate::{Target, texts, wire::peer};

pub mod host {
    pub fn spawn_thread(_: &str, work: impl FnOnce() + Send + 'static) {
        std::thread::spawn(work);
    }
}

const FIRST_FILE: &str = "00000001.v1.jsonl.zst";

pub const LOG: Target = Target {
    name: "log",
    samples: || {
        let folder = tempfile::tempdir().unwrap();
        let journal = open(folder.path());
        for subject in ["first subject", "second one"] {
            (0..3).for_each(|n| journal.append(subject, &json!({ "n": n })));
            journal.flush();
        }
        vec![fs::read(folder.path().join(FIRST_FILE)).unwrap()]
    },
    check: |data| {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(FIRST_FILE), data).unwrap();
        let read = |subject| {
            let mut records = Vec::<Value>::new();
            let visit = |record| {
                records.push(record);
                ControlFlow::Continue(())
            };
            open(folder.path()).read(subject, visit).unwrap();
            records
        };
        let all = read(None);
        assert!(read(Some("second one")).iter().all(|record| all.contains(record)));
        !all.is_empty()
    },
};

pub const MARKS: Target = Target {
    name: "marks",
    samples: || {
        let id = peer().to_string();
        let marks = json!({ "holds": { &id: "drain" }, "forgotten": { "http://a": id } });
        texts([json!({ "format": 1, "content": marks })])
    },
    check: |data| {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("marks"), data).unwrap();
        let state = StateDir::new(folder.path());
        let Ok(marks) = state.load::<Marks>("marks") else { return false };
        state.save("marks", &marks).unwrap();
        assert_eq!(state.load::<Marks>("marks").unwrap(), marks);
        true
    },
};

fn open(folder: &Path) -> Journal {
    Journal::new(folder.into(), 1 << 20)
}
