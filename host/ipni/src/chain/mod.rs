//! The blocks of an advertisement chain: heads, advertisements and their entries.
//!
//! Every decoder takes the CID that a block was fetched by, and checks the block against it.

mod advertisement;
mod block;
mod entries;
mod envelope;
mod head;
mod previous;

pub use self::{
    advertisement::{Advertisement, Extension, MAX_CONTEXT_ID_LEN, Signature, SignedAd},
    block::Block,
    entries::EntryBlock,
    head::SignedHead,
};
use crate::PeerId;

/// Where a publisher serves its chain: `/head` or `/<cid>` follows.
pub const PATH: &str = "/ipni/v1/ad";

/// Why a block cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChainError {
    /// The server sent something else. Unlike the other errors, fetching again may cure this.
    #[error("the block does not match its CID")]
    WrongBlock,
    /// The CID's hash function is unknown, or its digest too short to trust.
    #[error("the CID's hash (code {0:#x}) cannot be checked; use SHA2-256")]
    UnsupportedHash(u64),
    /// The CID's codec is not one that chains are written in.
    #[error("the CID's codec {0:#x} is neither dag-json nor dag-cbor")]
    UnsupportedCodec(u64),
    /// The block does not have the right shape.
    #[error("malformed block: {0}")]
    Malformed(String),
    /// A field is over the limit that the specification sets.
    #[error("{field} is over the limit of {limit} bytes")]
    TooLong {
        /// Its name in the block.
        field: &'static str,
        /// The most that it may hold.
        limit: usize,
    },
    /// The signature is unreadable, forged, or over something else.
    #[error("invalid signature")]
    BadSignature,
    /// An extended provider did not agree to be listed.
    #[error("extended provider {0} is not signed by its own key")]
    ExtendedNotSigned(PeerId),
}

impl ChainError {
    fn malformed(why: impl ToString) -> Self {
        // Decoders quote the input, which can be megabytes long.
        Self::Malformed(why.to_string().chars().take(200).collect())
    }
}
