//! Keeping up with publishers: one task for each that has work in hand.
//!
//! The ledger says what there is to do, so a task can be dropped at any moment and started again.

mod activity;
mod entries;
mod handoff;
mod pace;
mod run;
mod schedule;
mod source;
mod spool;

use usher_ipni::chain::ChainError;
use usher_net::CallError;

pub(crate) use self::activity::Activity;
pub(crate) use self::handoff::Sources;
pub(crate) use self::schedule::{Rejection, Schedule, announce, poll_forever};
pub(crate) use self::source::Transport;
use crate::ledger::Stale;
use crate::store;

/// Why a sync stopped short. Unless it is [`Stale`](Self::Stale), it is shown and tried again.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum SyncError {
    #[error("the chain changed meanwhile")]
    Stale,
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("cannot fetch {what}: {why}")]
    Fetch { what: String, why: FetchError },
    #[error("advertisement {0} is not valid: {1}")]
    InvalidTip(usher_ipni::Cid, String),
    #[error("advertisement {0} is neither signed by the publisher nor its signed head")]
    UntrustedTip(usher_ipni::Cid),
    #[error("removal {0} comes from a new address, and is not the publisher's signed head")]
    UnconfirmedRemoval(usher_ipni::Cid),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum FetchError {
    #[error("the publisher answered {0}")]
    Status(http::StatusCode),
    #[error("{0} is a private address; to dial those, pass --allow-private-publishers")]
    Private(std::net::IpAddr),
    #[error(transparent)]
    Call(CallError),
    #[error(transparent)]
    Chain(#[from] ChainError),
    #[error("it is signed by {0}, not by the publisher")]
    Impostor(usher_ipni::PeerId),
    #[error("the publisher's address, or a redirect from it, leads to no usable URL")]
    BadUrl,
    #[error("the publisher sends less than {} KiB a second", pace::MIN_BYTES_PER_SECOND >> 10)]
    TooSlow,
    #[error("cannot keep it in a temporary file: {0}")]
    Spool(String),
    #[error("there is no memory to spare for its multihashes just now")]
    NoMemory,
}

impl FetchError {
    /// The server says that it does not have the block.
    fn is_gone(&self) -> bool {
        matches!(self, Self::Status(http::StatusCode::NOT_FOUND | http::StatusCode::GONE))
    }

    /// The block is there, and will never be of use.
    fn is_unusable(&self) -> bool {
        match self {
            Self::Chain(error) => *error != ChainError::WrongBlock,
            other => matches!(other, Self::Call(CallError::TooLarge(_))),
        }
    }

    fn fetching(self, what: impl ToString) -> SyncError {
        SyncError::Fetch { what: what.to_string(), why: self }
    }
}

impl From<CallError> for FetchError {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Forbidden(ip) => Self::Private(ip),
            other => Self::Call(other),
        }
    }
}

impl From<std::io::Error> for FetchError {
    fn from(error: std::io::Error) -> Self {
        Self::Spool(error.to_string())
    }
}

impl From<Stale> for SyncError {
    fn from(Stale: Stale) -> Self {
        Self::Stale
    }
}
