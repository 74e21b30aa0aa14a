//! Blocks, and the two codecs that they come in.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use blake2::Blake2b256;
use bytes::Bytes;
use minicbor::{Decoder, data::Type, decode::Error as CborError};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use serde_json::Value;
use sha2::{Digest, Sha256, Sha512};

use super::ChainError;
use crate::{
    Cid,
    json::Base64,
    multihash::{BLAKE2B_256, BLAKE3, IDENTITY, SHA2_256, SHA2_512},
};

/// What go-libipni wrote until May 2022. With less, a server could choose between blocks.
const MIN_DIGEST_LEN: usize = 16;
/// An advertisement nests five deep, and has a few values for each address.
const MAX_DEPTH: usize = 16;
const MAX_VALUES: usize = 16_384;

/// A block that was just written, with its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    /// The SHA2-256 CID of `bytes`.
    pub cid: Cid,
    /// What to serve.
    pub bytes: Bytes,
}

impl Block {
    pub(super) fn new(codec: u64, bytes: Vec<u8>) -> Self {
        Self { cid: Cid::of(codec, &bytes), bytes: bytes.into() }
    }

    /// The fields of `value` must be in the order of their names, as dag-json requires.
    pub(super) fn dag_json(value: &impl Serialize) -> Self {
        Self::new(Cid::DAG_JSON, serde_json::to_vec(value).expect("all keys are strings"))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Codec {
    Json,
    Cbor,
}

impl Codec {
    /// The codec of `block`, once it is known to be what `cid` names.
    pub(super) fn of_checked(cid: &Cid, block: &[u8]) -> Result<Self, ChainError> {
        let (code, digest) = cid.hash();
        let matches = match code {
            IDENTITY => block == digest,
            _ if digest.len() < MIN_DIGEST_LEN => return Err(ChainError::UnsupportedHash(code)),
            SHA2_256 => Sha256::digest(block).starts_with(digest),
            SHA2_512 => Sha512::digest(block).starts_with(digest),
            BLAKE2B_256 => Blake2b256::digest(block).starts_with(digest),
            BLAKE3 => blake3::hash(block).as_bytes().starts_with(digest),
            _ => return Err(ChainError::UnsupportedHash(code)),
        };
        match cid.codec() {
            _ if !matches => Err(ChainError::WrongBlock),
            Cid::DAG_JSON => Ok(Self::Json),
            Cid::DAG_CBOR => Ok(Self::Cbor),
            other => Err(ChainError::UnsupportedCodec(other)),
        }
    }

    /// Decodes a small block. dag-cbor goes by way of dag-json, so one schema serves both.
    pub(super) fn decode<T: DeserializeOwned>(self, block: &[u8]) -> Result<T, ChainError> {
        match self {
            Self::Json => serde_json::from_slice(block),
            Self::Cbor => {
                let value = to_dag_json(&mut Decoder::new(block), 0, &mut 0);
                serde_json::from_value(value.map_err(ChainError::malformed)?)
            }
        }
        .map_err(ChainError::malformed)
    }
}

fn to_dag_json(
    cbor: &mut Decoder<'_>,
    depth: usize,
    values: &mut usize,
) -> Result<Value, CborError> {
    *values += 1;
    if depth > MAX_DEPTH || *values > MAX_VALUES {
        return Err(CborError::message("too deeply nested, or too many values"));
    }
    Ok(match cbor.datatype()? {
        Type::Bool => cbor.bool()?.into(),
        Type::String => cbor.str()?.into(),
        Type::Bytes => serde_json::json!(DagBytes(cbor.bytes()?)),
        Type::Tag => serde_json::json!(Cid::decode_cbor(cbor)?),
        Type::Array => (0..definite(cbor.array()?)?)
            .map(|_| to_dag_json(cbor, depth + 1, values))
            .collect::<Result<_, _>>()?,
        Type::Map => (0..definite(cbor.map()?)?)
            .map(|_| Ok((cbor.str()?, to_dag_json(cbor, depth + 1, values)?)))
            .collect::<Result<_, CborError>>()?,
        _ => cbor.skip().map(|()| Value::Null)?,
    })
}

pub(super) fn definite(len: Option<u64>) -> Result<u64, CborError> {
    len.ok_or_else(|| CborError::message("dag-cbor has no indefinite lengths"))
}

/// Bytes as dag-json spells them: `{"/":{"bytes":"…"}}`, written unpadded and read either way.
#[derive(Clone, Debug, Default)]
pub(super) struct DagBytes<B = Bytes>(pub(super) B);

#[derive(Serialize, Deserialize)]
struct Reserved<T> {
    #[serde(rename = "/")]
    inner: BytesField<T>,
}

#[derive(Serialize, Deserialize)]
struct BytesField<T> {
    bytes: T,
}

impl<B: AsRef<[u8]>> Serialize for DagBytes<B> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes = BASE64_STANDARD_NO_PAD.encode(&self.0);
        Reserved { inner: BytesField { bytes } }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for DagBytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Reserved::<Base64>::deserialize(deserializer).map(|read| Self(read.inner.bytes.0))
    }
}
