//! The real engine, driven through its public API against modelled indexers on a made-up clock.
//!
//! A `World` has a `Checker` looking on, so every test here also asserts the six promises at every
//! step. `chaos` makes up worlds from seeds, `scenarios` scripts them, and `sabotage` shows that
//! the checker notices when a promise is broken.

#![allow(unreachable_pub, reason = "a test binary exports nothing")]

mod chaos;
mod checker;
mod indexer;
mod names;
mod sabotage;
mod scenarios;
mod trace;
mod world;
