//! libp2p signed envelopes, in the domain that IPNI uses.

use bytes::Bytes;
use libp2p_identity::{Keypair, PublicKey};
use prost::Message;

use super::ChainError;
use crate::PeerId;

const DOMAIN: &[u8] = b"indexer";

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "bytes", tag = "1")]
    public_key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    payload_type: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    payload: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    signature: Bytes,
}

impl Envelope {
    fn signed_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(128);
        for part in [DOMAIN, &self.payload_type, &self.payload] {
            prost::encoding::encode_varint(part.len() as u64, &mut bytes);
            bytes.extend_from_slice(part);
        }
        bytes
    }
}

pub(super) fn seal(key: &Keypair, payload_type: &'static str, payload: &[u8]) -> Bytes {
    let mut envelope = Envelope {
        public_key: key.public().encode_protobuf().into(),
        payload_type: payload_type.into(),
        payload: Bytes::copy_from_slice(payload),
        signature: Bytes::new(),
    };
    envelope.signature = sign(key, &envelope.signed_bytes());
    envelope.encode_to_vec().into()
}

/// Who signed the envelope, and its payload. Like Go, this accepts any payload type.
pub(super) fn open(sealed: Bytes) -> Result<(PeerId, Bytes), ChainError> {
    let envelope = Envelope::decode(sealed).map_err(|_| ChainError::BadSignature)?;
    let signer = verify(&envelope.public_key, &envelope.signed_bytes(), &envelope.signature)?;
    Ok((signer, envelope.payload))
}

pub(super) fn sign(key: &Keypair, message: &[u8]) -> Bytes {
    key.sign(message).expect("a loaded key can sign").into()
}

pub(super) fn verify(key: &[u8], message: &[u8], signature: &[u8]) -> Result<PeerId, ChainError> {
    match PublicKey::try_decode_protobuf(key) {
        Ok(key) if key.verify(message, signature) => Ok(key.to_peer_id().into()),
        _ => Err(ChainError::BadSignature),
    }
}
