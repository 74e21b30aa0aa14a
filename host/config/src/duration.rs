//! Lengths of time, as the config and the flags take them.

use std::time::Duration;

/// Reads text such as `500ms` or `1h30m`, in any letter case.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    if text.split(|it: char| !it.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!(
            "M in {text:?} could be minutes or months; write m for minutes, or use d for days"
        ));
    }
    humantime::parse_duration(&text.to_lowercase())
        .map_err(|_| format!("{text:?} is not {EXPECTED}"))
}

pub(crate) const EXPECTED: &str = r#"a duration, such as "5s" or "1h30m""#;
