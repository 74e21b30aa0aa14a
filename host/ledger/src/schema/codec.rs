//! postcard's wire format, with each layout spelt out instead of derived from a working type.

use bytes::Bytes;
use usher_ipni::{Addr, Cid, PeerId, Rate};

use crate::{Error, Result};

pub(crate) trait Stored: Sized {
    fn write(&self, out: &mut Vec<u8>);

    /// Takes it from the front of `input`.
    fn read(input: &mut &[u8]) -> Result<Self>;
}

pub(crate) fn encode(record: &impl Stored) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    record.write(&mut bytes);
    bytes
}

pub(crate) fn decode<T: Stored>(mut bytes: &[u8]) -> Result<T> {
    T::read(&mut bytes)
}

pub(super) fn unknown_tag(of: &str, tag: u8) -> Error {
    Error::Damaged(format!("no {of} has the tag {tag}"))
}

/// Stores the fields of a struct in the order given. Leaving one out does not compile.
macro_rules! structs {
    ($($name:ident { $($field:ident),* $(,)? })*) => {$(
        impl Stored for $name {
            fn write(&self, out: &mut Vec<u8>) {
                $(self.$field.write(out);)*
            }

            fn read(input: &mut &[u8]) -> Result<Self> {
                Ok(Self { $($field: Stored::read(input)?),* })
            }
        }
    )*};
}

/// Stores the variants of an enum under the tags given.
macro_rules! enums {
    ($($name:ident { $($tag:literal => $variant:ident $(($field:ident))?),* $(,)? })*) => {$(
        impl Stored for $name {
            fn write(&self, out: &mut Vec<u8>) {
                match self {$(
                    Self::$variant $(($field))? => {
                        out.push($tag);
                        $($field.write(out);)?
                    }
                )*}
            }

            fn read(input: &mut &[u8]) -> Result<Self> {
                match u8::read(input)? {
                    $($tag => {
                        $(let $field = Stored::read(input)?;)?
                        Ok(Self::$variant $(($field))?)
                    })*
                    tag => Err(unknown_tag(stringify!($name), tag)),
                }
            }
        }
    )*};
}

pub(super) use {enums, structs};

macro_rules! by_serde {
    ($($leaf:ty),*) => {$(
        impl Stored for $leaf {
            fn write(&self, out: &mut Vec<u8>) {
                let written = postcard::to_extend(self, std::mem::take(out));
                *out = written.expect("writing to memory cannot fail");
            }

            fn read(input: &mut &[u8]) -> Result<Self> {
                let leaf;
                (leaf, *input) = postcard::take_from_bytes(input)?;
                Ok(leaf)
            }
        }
    )*};
}

by_serde!(bool, u8, u32, u64, [u8; 16], [u8; 32], String, Bytes, Addr, Cid, PeerId, Rate);

impl<T: Stored> Stored for Option<T> {
    fn write(&self, out: &mut Vec<u8>) {
        self.is_some().write(out);
        self.iter().for_each(|inner| inner.write(out));
    }

    fn read(input: &mut &[u8]) -> Result<Self> {
        bool::read(input)?.then(|| T::read(input)).transpose()
    }
}

impl<T: Stored> Stored for std::result::Result<T, String> {
    fn write(&self, out: &mut Vec<u8>) {
        self.is_err().write(out);
        match self {
            Ok(inner) => inner.write(out),
            Err(reason) => reason.write(out),
        }
    }

    fn read(input: &mut &[u8]) -> Result<Self> {
        Ok(if bool::read(input)? { Err(String::read(input)?) } else { Ok(T::read(input)?) })
    }
}

impl<T: Stored> Stored for Vec<T> {
    fn write(&self, out: &mut Vec<u8>) {
        (self.len() as u64).write(out);
        self.iter().for_each(|item| item.write(out));
    }

    fn read(input: &mut &[u8]) -> Result<Self> {
        (0..u64::read(input)?).map(|_| T::read(input)).collect()
    }
}

impl<A: Stored, B: Stored> Stored for (A, B) {
    fn write(&self, out: &mut Vec<u8>) {
        self.0.write(out);
        self.1.write(out);
    }

    fn read(input: &mut &[u8]) -> Result<Self> {
        Ok((A::read(input)?, B::read(input)?))
    }
}
