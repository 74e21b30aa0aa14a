//! What must hold for any input to usher's own parsers, for libFuzzer and the seeded tests alike.
//!
//! A parser that is private, or in a crate with wasmtime or libp2p, is borrowed as a source file.
//! The module that borrows it stands in for its crate.

#![allow(dead_code, unreachable_pub, reason = "only the parsers of a borrowed file are used")]

mod policy;
mod state_folder;
mod store;
mod typed;
mod wire;

// What borrowed files expect at the root of their crate.
use policy::{
    builtin::{self, builtin_names},
    error::LoadError,
    interface::{Interface, WIT_VERSION},
    limits, output,
};
use state_folder::{host, state};
type Millis = u64;
const SECOND: Millis = 1_000;
const DAY: Millis = 86_400 * SECOND;

/// One kind of input.
pub struct Target {
    /// What `USHER_FUZZ` calls it.
    pub name: &'static str,
    /// Valid inputs to start from.
    pub samples: fn() -> Vec<Vec<u8>>,
    /// Panics if the parser misbehaves, and otherwise says whether it accepted the input.
    pub check: fn(&[u8]) -> bool,
}

/// Every kind of input.
pub const TARGETS: &[Target] = &[
    wire::ANNOUNCE,
    wire::BLOCKS,
    wire::LOOKUP,
    wire::NAMES,
    wire::REPLIES,
    typed::CASES,
    typed::CONFIG,
    typed::FLAGS,
    typed::SCENARIO,
    policy::ANSWER,
    policy::MODULE,
    policy::OUTPUT,
    store::BATCH,
    store::JOURNAL,
    state_folder::LOG,
    state_folder::MARKS,
];

fn texts<T: ToString>(texts: impl IntoIterator<Item = T>) -> Vec<Vec<u8>> {
    texts.into_iter().map(|text| text.to_string().into_bytes()).collect()
}

/// Whether `data` is the JSON of a `T`, which must then read the same once it is written again.
fn json_round_trip<T>(data: &[u8]) -> bool
where
    T: serde::Serialize + serde::de::DeserializeOwned + PartialEq + std::fmt::Debug,
{
    let Ok(read) = serde_json::from_slice::<T>(data) else { return false };
    assert_eq!(serde_json::from_slice::<T>(&serde_json::to_vec(&read).unwrap()).unwrap(), read);
    true
}
