//! The real ledger and followers, in a simulated pool with badly behaved publishers.

mod chaos;
mod checker;
mod model;
mod publisher;
mod scenarios;
mod store;
mod world;
