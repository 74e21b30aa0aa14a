//! The blocks that hold an advertisement's multihashes: entry chunks and HAMT nodes.
//!
//! This is the indexer's hottest loop, so nothing is built but the result. [`Place`] is the grammar
//! of both kinds of block, and a short driver for each codec walks it. The grammar is not
//! recursive, which bounds nesting.

use std::fmt;

use base64::Engine;
use minicbor::{Decoder, data::Type, decode::Error as CborError};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess},
};

use super::{
    Block, ChainError,
    block::{Codec, DagBytes, definite},
};
use crate::{
    Cid,
    json::{self, BASE64},
    multihash,
};

/// A HAMT node has 256 children at the usual width, and this many at the widest in use.
const MAX_LINKS: usize = 65_536;

/// The multihashes in one entry chunk or HAMT node, and the blocks that hold more.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EntryBlock {
    /// The next chunk, or the children of a HAMT node. All decode as an `EntryBlock`.
    pub links: Vec<Cid>,
    /// How many entries were left out for not being multihashes.
    pub invalid: usize,
    packed: Vec<u8>,
    lengths: Vec<u32>,
    has_entries_field: bool,
}

impl EntryBlock {
    /// Checks `block` against `cid` and reads it.
    pub fn decode(cid: &Cid, block: &[u8]) -> Result<Self, ChainError> {
        let codec = Codec::of_checked(cid, block)?;
        let mut entries = Self { packed: Vec::with_capacity(block.len()), ..Self::default() };
        match codec {
            Codec::Json => {
                let text = str::from_utf8(block).map_err(ChainError::malformed)?;
                let mut json = serde_json::Deserializer::from_str(text);
                let walk = JsonWalk { place: Place::Root, entries: &mut entries };
                walk.deserialize(&mut json).and_then(|()| json.end()).map_err(ChainError::malformed)
            }
            Codec::Cbor => walk_cbor(&mut Decoder::new(block), Place::Root, &mut entries)
                .map_err(ChainError::malformed),
        }?;
        if !entries.has_entries_field {
            return Err(ChainError::malformed("neither an entry chunk nor a HAMT node"));
        }
        Ok(entries)
    }

    /// Each multihash, in the order of the block.
    pub fn multihashes(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let mut rest = &self.packed[..];
        self.lengths.iter().map(move |&len| {
            let multihash;
            (multihash, rest) = rest.split_at(len as usize);
            multihash
        })
    }

    /// Writes an entry chunk as dag-json.
    pub fn chunk_json(multihashes: &[impl AsRef<[u8]>], next: Option<Cid>) -> Block {
        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct Chunk<'a> {
            entries: Vec<DagBytes<&'a [u8]>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            next: Option<Cid>,
        }
        let entries = multihashes.iter().map(|multihash| DagBytes(multihash.as_ref())).collect();
        Block::dag_json(&Chunk { entries, next })
    }

    /// Writes an entry chunk as dag-cbor.
    pub fn chunk_cbor(multihashes: &[impl AsRef<[u8]>], next: Option<Cid>) -> Block {
        let mut cbor = minicbor::Encoder::new(Vec::new());
        let mut write = || -> Result<(), minicbor::encode::Error<!>> {
            cbor.map(1 + u64::from(next.is_some()))?;
            if let Some(next) = next {
                next.encode_cbor(cbor.str("Next")?)?;
            }
            cbor.str("Entries")?.array(multihashes.len() as u64)?;
            multihashes.iter().try_for_each(|multihash| cbor.bytes(multihash.as_ref())?.ok())
        };
        write().expect("writing to memory cannot fail");
        Block::new(Cid::DAG_CBOR, cbor.into_writer())
    }

    /// Keeps what was appended to `packed` since `start`, if it is a multihash.
    fn keep_from(&mut self, start: usize) {
        let entry = &self.packed[start..];
        match (multihash::digest(entry), u32::try_from(entry.len())) {
            (Some(_), Ok(len)) => self.lengths.push(len),
            _ => {
                self.packed.truncate(start);
                self.invalid += 1;
            }
        }
    }

    fn push_link(&mut self, link: Cid) -> Result<(), &'static str> {
        self.links.push(link);
        if self.links.len() > MAX_LINKS { Err("too many links") } else { Ok(()) }
    }

    fn enter_list(&mut self, place: Place) {
        self.has_entries_field |= matches!(place, Place::Entries | Place::Elements);
    }
}

/// Where in a block a value stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Root,
    Entries,
    Multihash,
    Link,
    /// A HAMT node. It and its parts are spelt as lists, or in Go's root block as maps.
    Node,
    Elements,
    Element,
    Bucket,
    Pair,
    /// What dag-json puts under the `/` key of a link and of bytes.
    LinkText,
    BytesWrapper,
    Base64,
    Ignored,
}

impl Place {
    /// The place of the value under `key`, or `None` if this is no place for a map.
    #[inline]
    fn field(self, key: &str) -> Option<Self> {
        use Place::*;
        Some(match (self, key) {
            (Multihash, "/") => BytesWrapper,
            (BytesWrapper, "bytes") => Base64,
            (Link | Element, "/") => LinkText,
            (Root, "Entries") => Entries,
            (Root, "Next") | (Element, "Link__HashMapNode") => Link,
            (Root, "hamt") => Node,
            (Node, "data") => Elements,
            (Element, "Bucket") => Bucket,
            (Pair, "key") => Multihash,
            (Root | Node | Pair, _) => Ignored,
            _ => return None,
        })
    }

    /// The place of the item at `index`, or `None` if this is no place for a list.
    #[inline]
    fn item(self, index: u64) -> Option<Self> {
        use Place::*;
        Some(match (self, index) {
            (Entries, _) | (Pair, 0) => Multihash,
            (Root | Node, 1) => Elements,
            (Elements, _) => Element,
            (Element | Bucket, _) => Pair,
            (Root | Node | Pair, _) => Ignored,
            _ => return None,
        })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Root => "an entry chunk or HAMT node",
            Self::Entries => "a list of entries",
            Self::Multihash | Self::BytesWrapper | Self::Base64 => "bytes",
            Self::Link | Self::LinkText => "a link",
            _ => "part of a HAMT node",
        })
    }
}

fn walk_cbor(
    cbor: &mut Decoder<'_>,
    place: Place,
    entries: &mut EntryBlock,
) -> Result<(), CborError> {
    let misplaced = || CborError::message(format_args!("expected {place}"));
    match (place, cbor.datatype()?) {
        (Place::Multihash, _) => {
            let start = entries.packed.len();
            entries.packed.extend_from_slice(cbor.bytes()?);
            entries.keep_from(start);
        }
        (Place::Ignored, _) | (Place::Link, Type::Null) => cbor.skip()?,
        (Place::Link, _) | (Place::Element, Type::Tag) => {
            entries.push_link(Cid::decode_cbor(cbor)?).map_err(CborError::message)?;
        }
        (_, Type::Array) => {
            entries.enter_list(place);
            for index in 0..definite(cbor.array()?)? {
                walk_cbor(cbor, place.item(index).ok_or_else(misplaced)?, entries)?;
            }
        }
        (_, Type::Map) => {
            for _ in 0..definite(cbor.map()?)? {
                let field = place.field(cbor.str()?).ok_or_else(misplaced)?;
                walk_cbor(cbor, field, entries)?;
            }
        }
        _ => return Err(misplaced()),
    }
    Ok(())
}

struct JsonWalk<'a> {
    place: Place,
    entries: &'a mut EntryBlock,
}

impl<'de> DeserializeSeed<'de> for JsonWalk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        match self.place {
            Place::Ignored => IgnoredAny::deserialize(json).map(drop),
            _ => json.deserialize_any(self),
        }
    }
}

impl<'de> de::Visitor<'de> for JsonWalk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.place, f)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(field) = map.next_key_seed(JsonKey(self.place))? {
            let place = field.ok_or_else(|| de::Error::invalid_type(de::Unexpected::Map, &self))?;
            map.next_value_seed(JsonWalk { place, entries: self.entries })?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        self.entries.enter_list(self.place);
        for index in 0.. {
            let misplaced = || de::Error::invalid_type(de::Unexpected::Seq, &self);
            let place = self.place.item(index).ok_or_else(misplaced)?;
            if list.next_element_seed(JsonWalk { place, entries: self.entries })?.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        match self.place {
            Place::Base64 => {
                let start = self.entries.packed.len();
                BASE64.decode_vec(text, &mut self.entries.packed).map_err(E::custom)?;
                self.entries.keep_from(start);
                Ok(())
            }
            Place::LinkText => {
                self.entries.push_link(text.parse().map_err(E::custom)?).map_err(E::custom)
            }
            _ => Err(E::invalid_type(de::Unexpected::Other("string"), &self)),
        }
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        match self.place {
            Place::Link => Ok(()),
            _ => Err(E::invalid_type(de::Unexpected::Other("null"), &self)),
        }
    }
}

/// Reads a key in a map at this place, escaped or not, as the place of its value.
struct JsonKey(Place);

impl<'de> DeserializeSeed<'de> for JsonKey {
    type Value = Option<Place>;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Option<Place>, D::Error> {
        json::read_str(json, |key| Ok::<_, !>(self.0.field(key)))
    }
}
