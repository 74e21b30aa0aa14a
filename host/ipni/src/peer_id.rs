//! Peer IDs, small enough to hold by the million.

use std::{fmt, hash::Hash, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    Cid, base58, binary, json,
    multihash::{IDENTITY, SHA2_256},
};

/// Keys up to this long are written into the ID; longer ones are hashed.
const MAX_DIGEST_LEN: usize = 42;
const LIBP2P_KEY_CODEC: u64 = 0x72;

/// The name of a publisher, provider or indexer: a multihash of its public key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PeerId([u8; 2 + MAX_DIGEST_LEN]);

/// The text or bytes do not name a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a peer ID (one looks like 12D3KooW… or Qm…)")]
pub struct PeerIdError;

impl PeerId {
    /// Reads the binary form: an identity or SHA2-256 multihash.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, PeerIdError> {
        let [code, len, digest @ ..] = bytes else { return Err(PeerIdError) };
        let fits = match u64::from(*code) {
            IDENTITY => (1..=MAX_DIGEST_LEN).contains(&digest.len()),
            SHA2_256 => digest.len() == 32,
            _ => false,
        };
        if !fits || digest.len() != usize::from(*len) {
            return Err(PeerIdError);
        }
        let mut padded = [0; 2 + MAX_DIGEST_LEN];
        padded[..bytes.len()].copy_from_slice(bytes);
        Ok(Self(padded))
    }

    /// The binary form.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0[..2 + usize::from(self.0[1])]
    }

    /// A well-formed ID that depends only on `seed` and belongs to no key, for simulations.
    pub fn from_seed(seed: u64) -> Self {
        const ED25519_KEY_PREFIX: [u8; 6] = [0x00, 0x24, 0x08, 0x01, 0x12, 0x20];
        let mut padded = [0; 2 + MAX_DIGEST_LEN];
        padded[..6].copy_from_slice(&ED25519_KEY_PREFIX);
        padded[6..38].copy_from_slice(blake3::hash(&seed.to_le_bytes()).as_bytes());
        Self(padded)
    }
}

impl Hash for PeerId {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write(&self.0);
    }
}

impl FromStr for PeerId {
    type Err = PeerIdError;

    /// Reads base58, or a CID with the libp2p-key codec.
    fn from_str(text: &str) -> Result<Self, PeerIdError> {
        if text.starts_with('1') || text.starts_with("Qm") {
            return Self::from_bytes(&base58::decode(text).ok_or(PeerIdError)?);
        }
        match text.parse::<Cid>() {
            Ok(cid) if cid.codec() == LIBP2P_KEY_CODEC => Self::from_bytes(&cid.multihash()),
            _ => Err(PeerIdError),
        }
    }
}

impl fmt::Display for PeerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        base58::with_encoded(self.as_bytes(), |text| f.pad(text))
    }
}

impl fmt::Debug for PeerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for PeerId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !serializer.is_human_readable() {
            return serializer.serialize_bytes(self.as_bytes());
        }
        base58::with_encoded(self.as_bytes(), |text| serializer.serialize_str(text))
    }
}

impl<'de> Deserialize<'de> for PeerId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return binary::read(deserializer, Self::from_bytes);
        }
        json::parsed(deserializer)
    }
}

impl From<libp2p_identity::PeerId> for PeerId {
    /// libp2p also admits digests of lengths that no key yields. Those are hashed, which gives
    /// them an ID that no key has either.
    fn from(id: libp2p_identity::PeerId) -> Self {
        let bytes = id.to_bytes();
        Self::from_bytes(&bytes)
            .or_else(|_| Self::from_bytes(&crate::sha256_multihash(&bytes)))
            .expect("a SHA2-256 multihash is a peer ID")
    }
}

impl From<PeerId> for libp2p_identity::PeerId {
    fn from(id: PeerId) -> Self {
        Self::from_bytes(id.as_bytes()).expect("libp2p admits every ID that we do")
    }
}

impl From<&libp2p_identity::Keypair> for PeerId {
    fn from(keypair: &libp2p_identity::Keypair) -> Self {
        keypair.public().to_peer_id().into()
    }
}
