//! The wire formats, against recorded traffic and seeded random input.

mod ad_status;
mod addr;
mod announce;
mod chain;
mod json_bodies;
mod links;
mod lookup;
mod properties;

use std::path::PathBuf;

/// A file or folder of the recorded data, or `None`, with a notice, if there is none here.
fn recorded(path: &str) -> Option<PathBuf> {
    let root = std::env::var_os("USHER_TEST_DATA");
    if root.is_none() {
        // Written past the test harness, which hides what `eprintln!` prints.
        let notice = format!("skipped: set USHER_TEST_DATA to test against {path}\n");
        _ = std::io::Write::write_all(&mut std::io::stderr(), notice.as_bytes());
    }
    Some(PathBuf::from(root?).join(path))
}

/// The cases that a folder's `index.json` lists.
fn cases(folder: &std::path::Path) -> Vec<serde_json::Value> {
    serde_json::from_slice(&std::fs::read(folder.join("index.json")).unwrap()).unwrap()
}
