//! Content identifiers.

use std::{fmt, str::FromStr};

use minicbor::data::Tag;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};

use crate::{
    base58, binary, json,
    multihash::{IDENTITY, SHA2_256},
};

const CBOR_LINK_TAG: Tag = Tag::new(42);
const MAX_DIGEST_LEN: usize = 64;
/// The largest block that go-libipni reads out of an identity CID.
const MAX_INLINE_LEN: usize = 128;

type Inner = cid::CidGeneric<MAX_INLINE_LEN>;

/// The name of a block: its codec and the hash of its bytes.
///
/// Serde writes it as an IPLD link, `{"/":"bagu…"}`, as Go does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cid(Inner);

/// The text or bytes are not a CID with a digest of at most 64 bytes, or an inline block of 128.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a CID")]
pub struct CidError;

impl Cid {
    /// The codec of a block of plain bytes.
    pub const RAW: u64 = 0x55;
    /// The codec of a dag-cbor block.
    pub const DAG_CBOR: u64 = 0x71;
    /// The codec of a dag-json block.
    pub const DAG_JSON: u64 = 0x0129;

    /// Names `block` by its SHA2-256 hash.
    pub fn of(codec: u64, block: &[u8]) -> Self {
        Self::from_sha256(codec, &Sha256::digest(block))
    }

    pub(crate) fn from_sha256(codec: u64, digest: &[u8]) -> Self {
        let hash = cid::multihash::Multihash::wrap(SHA2_256, digest).expect("32 bytes fit");
        Self(Inner::new_v1(codec, hash))
    }

    /// Reads the binary form, which must fill `bytes`.
    pub fn from_bytes(mut bytes: &[u8]) -> Result<Self, CidError> {
        let cid = Self(Inner::read_bytes(&mut bytes).map_err(|_| CidError)?);
        let (code, digest) = cid.hash();
        let fits = code == IDENTITY || digest.len() <= MAX_DIGEST_LEN;
        if fits && bytes.is_empty() { Ok(cid) } else { Err(CidError) }
    }

    /// The binary form.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.0.encoded_len());
        self.append_to(&mut bytes);
        bytes
    }

    /// Appends the binary form to `out`.
    pub fn append_to(&self, out: &mut Vec<u8>) {
        self.0.write_bytes(out).expect("writing to memory cannot fail");
    }

    /// The multicodec code of the block's format.
    pub fn codec(&self) -> u64 {
        self.0.codec()
    }

    /// The binary multihash.
    pub fn multihash(&self) -> Vec<u8> {
        self.0.hash().to_bytes()
    }

    /// The block itself, if this is an identity CID. A publisher need not serve such a block.
    pub fn inline_block(&self) -> Option<&[u8]> {
        let (code, digest) = self.hash();
        (code == IDENTITY).then_some(digest)
    }

    /// The code of the hash function, and the digest.
    pub(crate) fn hash(&self) -> (u64, &[u8]) {
        (self.0.hash().code(), self.0.hash().digest())
    }

    pub(crate) fn decode_cbor(
        cbor: &mut minicbor::Decoder<'_>,
    ) -> Result<Self, minicbor::decode::Error> {
        let tag = cbor.tag()?;
        match cbor.bytes()? {
            [0, bytes @ ..] if tag == CBOR_LINK_TAG => Self::from_bytes(bytes),
            _ => Err(CidError),
        }
        .map_err(minicbor::decode::Error::message)
    }

    pub(crate) fn encode_cbor<W: minicbor::encode::Write>(
        &self,
        cbor: &mut minicbor::Encoder<W>,
    ) -> Result<(), minicbor::encode::Error<W::Error>> {
        let mut bytes = Vec::with_capacity(1 + self.0.encoded_len());
        bytes.push(0);
        self.append_to(&mut bytes);
        cbor.tag(CBOR_LINK_TAG)?.bytes(&bytes)?.ok()
    }
}

/// The binary CID that `text` spells, in any multibase or as a version 0 CID.
pub(crate) fn decode_text(text: &str) -> Option<Vec<u8>> {
    if text.len() > base58::MAX_TEXT_LEN {
        return None;
    }
    if text.len() == 46 && text.starts_with("Qm") {
        return base58::decode(text).map(|bytes| bytes.into_vec());
    }
    cid::multibase::decode(text).ok().map(|(_, bytes)| bytes)
}

impl FromStr for Cid {
    type Err = CidError;

    fn from_str(text: &str) -> Result<Self, CidError> {
        Self::from_bytes(&decode_text(text).ok_or(CidError)?)
    }
}

impl fmt::Display for Cid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for Cid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = r#"a link, like {"/":"bagu…"}"#)]
struct Link {
    #[serde(rename = "/", with = "json::text")]
    cid: Cid,
}

impl Serialize for Cid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !serializer.is_human_readable() {
            return serializer.serialize_bytes(&self.to_bytes());
        }
        Link { cid: *self }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Cid {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return binary::read(deserializer, Self::from_bytes);
        }
        Link::deserialize(deserializer).map(|link| link.cid)
    }
}
