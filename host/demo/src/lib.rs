//! Generated publishers, and a pool of real usher processes around them.
//!
//! `usher demo` is made of these parts, and so are the end-to-end tests. Everything listens on
//! loopback, and is stopped when dropped.

mod flaky;
mod lab;
mod port;
mod probe;
mod process;
mod publisher;
pub mod story;
mod stub;

pub use self::{
    flaky::{Failure, Flakiness, Tally},
    lab::{Gateway, Host, Indexer, Lab},
    port::Port,
    probe::{call, eventually, get_json, lookup},
    process::Process,
    publisher::{Content, Fault, Publisher},
    stub::{Stub, StubState},
};
pub use rustix::process::Signal;
