//! The identity of a policy version.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;
use sha2::{Digest as _, Sha256};

/// A hash of a module and its settings. Two policies with one digest decide alike.
///
/// It displays as 12 hex digits, or all 64 with `{:#}`, which is the form that it parses from.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Digest([u8; 32]);

impl Digest {
    /// The order of keys makes no difference, and `null` settings are the same as `{}`.
    pub fn of(module: &[u8], settings: &Value) -> Self {
        Self::of_hashed(&hash_module(module), &settings_text(settings))
    }

    pub(crate) fn of_hashed(module_hash: &[u8; 32], settings: &str) -> Self {
        Self(Sha256::new().chain_update(module_hash).chain_update(settings).finalize().into())
    }
}

pub(crate) fn hash_module(module: &[u8]) -> [u8; 32] {
    Sha256::digest(module).into()
}

/// The settings as the policy gets them, so that it cannot tell apart what the digest does not.
pub(crate) fn settings_text(settings: &Value) -> String {
    if settings.is_null() {
        return "{}".to_owned();
    }
    let mut sorted = settings.clone();
    sorted.sort_all_objects();
    sorted.to_string()
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(if f.alternate() { &self.0[..] } else { &self.0[..6] }))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{self:#}"))
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_real_change_changes_the_digest() {
        let digest = Digest::of(b"module", &json!({"a": 1, "b": {"c": 2, "d": 3}}));
        assert_eq!(digest, Digest::of(b"module", &json!({"b": {"d": 3, "c": 2}, "a": 1})));
        assert_ne!(digest, Digest::of(b"module", &json!({"a": 2, "b": {"c": 2, "d": 3}})));
        assert_ne!(digest, Digest::of(b"other", &json!({"a": 1, "b": {"c": 2, "d": 3}})));
        assert_eq!(Digest::of(b"module", &json!(null)), Digest::of(b"module", &json!({})));
    }

    #[test]
    fn it_is_stored_whole_and_shown_short() {
        let digest = Digest::of(b"module", &json!({}));
        assert_eq!(serde_json::from_value::<Digest>(json!(digest)).unwrap(), digest);
        assert_eq!(digest.to_string(), json!(digest).as_str().unwrap()[..12]);
    }
}
