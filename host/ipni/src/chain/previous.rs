//! Finding an advertisement's `PreviousID`, whatever its other fields hold.

use std::fmt;

use minicbor::{Decoder, data::Type, decode::Error as CborError};
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

use super::{
    ChainError,
    block::{Codec, definite},
};
use crate::Cid;

const KEY: &str = "PreviousID";

/// The field's value, once it has been read.
type Found = Option<Option<Cid>>;

pub(super) fn read(codec: Codec, block: &[u8]) -> Result<Option<Cid>, ChainError> {
    let mut found = None;
    let walked = match codec {
        Codec::Json => serde_json::Deserializer::from_slice(block)
            .deserialize_map(JsonWalk(&mut found))
            .map_err(ChainError::malformed),
        Codec::Cbor => {
            walk_cbor(&mut Decoder::new(block), &mut found).map_err(ChainError::malformed)
        }
    };
    // Damage after the link does not matter, but only a whole block can show that there is none.
    found.map_or(walked.map(|()| None), Ok)
}

struct JsonWalk<'a>(&'a mut Found);

impl<'de> Visitor<'de> for JsonWalk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an advertisement")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == KEY {
                *self.0 = Some(map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

fn walk_cbor(cbor: &mut Decoder<'_>, found: &mut Found) -> Result<(), CborError> {
    for _ in 0..definite(cbor.map()?)? {
        let is_link = cbor.probe().str().is_ok_and(|key| key == KEY);
        skip(cbor)?;
        if is_link {
            let is_null = cbor.datatype()? == Type::Null;
            *found = Some(if is_null { None } else { Some(Cid::decode_cbor(&mut cbor.clone())?) });
        }
        skip(cbor)?;
    }
    Ok(())
}

/// Passes over one value. Unlike [`Decoder::skip`], it does not mind text that is not UTF-8.
fn skip(cbor: &mut Decoder<'_>) -> Result<(), CborError> {
    let mut left = 1u64;
    while left > 0 {
        let children = match cbor.datatype()? {
            Type::Array => definite(cbor.array()?)?,
            Type::Map => definite(cbor.map()?)?.saturating_mul(2),
            Type::Tag => cbor.tag().map(|_| 1)?,
            Type::String => match cbor.str() {
                Err(error) if error.is_end_of_input() => return Err(error),
                _ => 0,
            },
            _ => cbor.skip().map(|()| 0)?,
        };
        left = (left - 1).saturating_add(children);
    }
    Ok(())
}
