//! Why a block could not be fetched, and what the ledger is told of that.

use std::net::IpAddr;
use std::time::Duration;

use http::StatusCode;
use usher_ipni::PeerId;
use usher_ipni::chain::ChainError;
use usher_ledger::{Failure, FailureKind};
use usher_net::CallError;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum FetchError {
    /// With its `Retry-After`.
    #[error("the publisher answered {0}")]
    Status(StatusCode, Option<Duration>),
    #[error("{0} is a private address; to dial those, pass --allow-private-publishers")]
    Private(IpAddr),
    #[error(transparent)]
    Call(CallError),
    #[error(transparent)]
    Chain(#[from] ChainError),
    #[error("it is signed by {0}, not by the publisher")]
    Impostor(PeerId),
    #[error("the publisher's address, or a redirect from it, leads to no usable URL")]
    BadUrl,
    #[error("the publisher was silent for {0:?}; to wait longer, raise --request-timeout")]
    Silent(Duration),
    #[error("the publisher sends less than {0} bytes a second")]
    TooSlow(u32),
    #[error("cannot keep it in a temporary file: {0}")]
    Spool(String),
    #[error("there is no memory to spare for its multihashes just now")]
    NoMemory,
}

impl From<FetchError> for Failure {
    fn from(error: FetchError) -> Self {
        let kind = match error {
            FetchError::Status(StatusCode::TOO_MANY_REQUESTS, Some(wait)) => {
                FailureKind::RetryAfter(wait)
            }
            FetchError::Status(StatusCode::NOT_FOUND | StatusCode::GONE, _) => FailureKind::Absent,
            FetchError::Status(_, Some(wait)) => FailureKind::Unavailable(wait),
            FetchError::Chain(ChainError::WrongBlock) => FailureKind::Other,
            FetchError::Chain(_) | FetchError::Call(CallError::TooLarge(_)) => {
                FailureKind::Unusable
            }
            FetchError::Silent(_)
            | FetchError::TooSlow(_)
            | FetchError::Call(CallError::Timeout(_)) => FailureKind::Timeout,
            _ => FailureKind::Other,
        };
        Self { kind, message: error.to_string() }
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
