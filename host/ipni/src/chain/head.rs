//! A publisher's signed statement of its newest advertisement.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Block, ChainError,
    block::{Codec, DagBytes},
    envelope,
};
use crate::{Cid, Keypair, PeerId};

/// The reply to `GET /ipni/v1/ad/head`, with its signature checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SignedHead {
    /// The newest advertisement.
    pub head: Cid,
    /// Who says so. The caller must check that this is the publisher.
    pub signer: PeerId,
}

#[derive(Serialize, Deserialize)]
struct WireHead {
    head: Cid,
    pubkey: DagBytes,
    sig: DagBytes,
    #[serde(skip_serializing_if = "Option::is_none")]
    topic: Option<String>,
}

impl SignedHead {
    /// Reads a head and checks its signature.
    pub fn verify(body: &[u8]) -> Result<Self, ChainError> {
        let wire: WireHead = Codec::Json.decode(body)?;
        let mut message = wire.head.to_bytes();
        message.extend_from_slice(wire.topic.unwrap_or_default().as_bytes());
        let signer = envelope::verify(&wire.pubkey.0, &message, &wire.sig.0)?;
        Ok(Self { head: wire.head, signer })
    }

    /// The body by which the owner of `key` states that `head` is its newest advertisement.
    pub fn sign(head: Cid, key: &Keypair) -> Bytes {
        let pubkey = DagBytes(key.public().encode_protobuf().into());
        let sig = DagBytes(envelope::sign(key, &head.to_bytes()));
        Block::dag_json(&WireHead { head, pubkey, sig, topic: None }).bytes
    }
}
