//! Values that check themselves as they are read, so that an error points at its line.

use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;
use toml::Value;

use crate::{DAY, Millis};

const LONGEST_SPAN: Millis = 36_525 * DAY;

/// A length of time, or a time since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Span(pub(crate) Millis);

/// A [`Span`] that is not zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Span")]
pub(crate) struct Period(pub(crate) Millis);

/// A number from 0 to `MOST`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct UpTo<const MOST: u64>(pub(crate) f64);

/// Sizes in bytes to choose among. There is at least one.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Sizes(pub(crate) Vec<u64>);

/// Whose program an indexer is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum Software {
    #[default]
    Usher,
    Go,
}

impl Software {
    /// Of a large index; see `docs/scaling.md`.
    pub(crate) fn bytes_per_multihash(self) -> f64 {
        match self {
            Self::Usher => 19.0,
            Self::Go => 42.3,
        }
    }
}

impl TryFrom<Value> for Span {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = if value == Value::Integer(0) { Some("0") } else { value.as_str() };
        // Only in `M` for months and `m` for minutes does case matter.
        let lower = |c: char| if c == 'M' { c } else { c.to_ascii_lowercase() };
        let duration = text.and_then(|text| {
            let kept: String = text.trim().chars().map(lower).collect();
            kept.parse().or_else(|_| text.trim().to_lowercase().parse()).ok()
        });
        let duration: humantime::Duration = duration.ok_or_else(|| {
            format!("{value} is not a time; write one such as \"90s\", \"12h\", \"30d\" or \"1y\"")
        })?;
        Self::try_from(*duration)
    }
}

impl TryFrom<Duration> for Span {
    type Error = String;

    fn try_from(duration: Duration) -> Result<Self, String> {
        let millis = duration.as_millis().try_into().ok().filter(|&it| it <= LONGEST_SPAN);
        millis.map(Self).ok_or_else(|| "a time can be at most 100 years".into())
    }
}

impl TryFrom<Span> for Period {
    type Error = &'static str;

    fn try_from(Span(millis): Span) -> Result<Self, Self::Error> {
        if millis == 0 { Err("this time must be more than zero") } else { Ok(Self(millis)) }
    }
}

impl<const MOST: u64> TryFrom<f64> for UpTo<MOST> {
    type Error = String;

    fn try_from(number: f64) -> Result<Self, String> {
        let fits = (0.0..=MOST as f64).contains(&number);
        fits.then_some(Self(number)).ok_or_else(|| format!("this must be from 0 to {MOST}"))
    }
}

impl TryFrom<Value> for Sizes {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        // A bare number is refused: whoever writes `capacity = 4` does not mean bytes.
        let size = |value: &Value| {
            let text = value.as_str().map(str::trim).filter(|it| it.ends_with(char::is_alphabetic));
            match text.map(str::parse) {
                Some(Ok(ByteSize(bytes @ 1..))) => Ok(bytes),
                _ => Err(format!("{value} is not a size; write one such as \"500GB\" or \"4TiB\"")),
            }
        };
        match value.as_array() {
            Some(list) if !list.is_empty() => list.iter().map(size).collect(),
            _ => size(&value).map(|bytes| vec![bytes]),
        }
        .map(Self)
    }
}

impl TryFrom<String> for Software {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.trim().to_lowercase().as_str() {
            "usher" => Ok(Self::Usher),
            "go" => Ok(Self::Go),
            _ => Err(format!("{name:?} is neither \"usher\" nor \"go\"")),
        }
    }
}
