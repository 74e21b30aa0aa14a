//! Serde adapters for the way Go writes JSON.

use std::{fmt, marker::PhantomData, str::FromStr};

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Writes padding and reads with or without it.
pub(crate) const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Hands a string to `read` without copying it.
pub(crate) fn read_str<'de, D, T, E, F>(deserializer: D, read: F) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    E: fmt::Display,
    F: FnOnce(&str) -> Result<T, E>,
{
    struct Visitor<F, T>(F, PhantomData<T>);

    impl<T, E: fmt::Display, F: FnOnce(&str) -> Result<T, E>> de::Visitor<'_> for Visitor<F, T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_str<Error: de::Error>(self, text: &str) -> Result<T, Error> {
            self.0(text).map_err(Error::custom)
        }
    }

    deserializer.deserialize_str(Visitor(read, PhantomData))
}

/// Reads a string through `FromStr`.
pub(crate) fn parsed<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: fmt::Display>,
{
    read_str(deserializer, str::parse)
}

/// Reads `null` as the default, since Go writes an empty list that way.
pub(crate) fn nullable<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Reads `null` and `""` as `None`, since Go writes an empty peer ID as `""`.
pub(crate) fn optional_text<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: fmt::Display>,
{
    let text: String = nullable(deserializer)?;
    (!text.is_empty()).then(|| text.parse()).transpose().map_err(de::Error::custom)
}

/// Reads a value that is of no use if odd as `None`, so that it cannot sink its document.
pub(crate) fn or_none<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: de::DeserializeOwned,
{
    serde_json::Value::deserialize(deserializer).map(|value| T::deserialize(value).ok())
}

/// A value as its `Display` and `FromStr` text.
pub(crate) mod text {
    pub(crate) use super::parsed as deserialize;

    pub(crate) fn serialize<S: serde::Serializer>(
        value: &impl std::fmt::Display,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_str(value)
    }
}

/// Bytes as Go writes them: base64, or `null` for none.
pub(crate) struct Base64(pub(crate) Bytes);

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        bytes_base64::serialize(&self.0, serializer)
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        bytes_base64::deserialize(deserializer).map(Self)
    }
}

/// [`Base64`], for a field of type `Bytes`.
pub(crate) mod bytes_base64 {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&base64::display::Base64Display::new(bytes, &BASE64))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Bytes, D::Error> {
        #[derive(Deserialize)]
        struct Decoded(#[serde(deserialize_with = "decode")] Vec<u8>);

        fn decode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
            read_str(deserializer, |text| BASE64.decode(text).map_err(|_| "not base64"))
        }

        Ok(Option::<Decoded>::deserialize(deserializer)?.map_or(Bytes::new(), |d| d.0.into()))
    }
}

/// An optional time in RFC 3339, written without a fraction and read as `None` if it is odd.
pub(crate) mod whole_seconds {
    pub(crate) use super::or_none as deserialize;
    use super::*;

    pub(crate) fn serialize<S: Serializer>(
        time: &Option<jiff::Timestamp>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        time.map(|time| format!("{time:.0}")).serialize(serializer)
    }
}
