//! End-to-end tests of the real binary, with a module per feature.

mod authoring;
mod chaos;
mod completions;
mod crashes;
mod demo;
mod floods;
mod gateway;
mod host;
mod indexer;
mod operate;
mod p2p_ports;
mod simulate;

/// The binary under test.
const USHER: &str = env!("CARGO_BIN_EXE_usher");
