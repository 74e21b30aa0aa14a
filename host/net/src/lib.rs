//! The plumbing that every usher process shares.
//!
//! A server binds a [`ListenAddr`] and passes the listener to [`serve`], which enforces
//! [`ServerLimits`] and ends at the [`shutdown_signal`]. Outgoing requests go through a
//! [`Client`], each with its [`CallLimits`].

mod client;
mod connector;
mod listen;
pub mod logs;
pub mod metrics;
mod pool;
mod retry_after;
mod server;
mod signal;
mod text;
mod threads;
mod watch;

pub use client::{CallError, CallLimits, Client, DialHost, Reply};
pub use listen::{InvalidListenAddr, ListenAddr};
pub use retry_after::retry_after;
pub use server::{ServerLimits, raise_descriptor_limit, serve};
pub use signal::shutdown_signal;
pub use text::printable;
pub use threads::{Crew, runtime, unblock};
pub use tokio_util::sync::CancellationToken;
pub use watch::FileWatcher;
