//! Serde for formats that are not text, in which names take their binary form.

use std::fmt;

use serde::{Deserializer, de};

/// Hands a byte string to `read` without copying it.
pub(crate) fn read<'de, D: Deserializer<'de>, T, E: fmt::Display>(
    deserializer: D,
    read: fn(&[u8]) -> Result<T, E>,
) -> Result<T, D::Error> {
    struct Visitor<T, E>(fn(&[u8]) -> Result<T, E>);

    impl<T, E: fmt::Display> de::Visitor<'_> for Visitor<T, E> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("bytes")
        }

        fn visit_bytes<Error: de::Error>(self, bytes: &[u8]) -> Result<T, Error> {
            self.0(bytes).map_err(Error::custom)
        }
    }

    deserializer.deserialize_bytes(Visitor(read))
}
