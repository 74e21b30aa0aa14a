//! How long a server asks to be left alone.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use http::header::{DATE, RETRY_AFTER};

/// The wait that a reply's `Retry-After` asks for, if it has one that can be read.
///
/// A date counts from the reply's own `Date`, if any, since the server's clock may be wrong. The
/// wait is short enough to add to any time, but can be years: the caller should cap it.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |text| httpdate::parse_http_date(text).ok();
    let asked = text(RETRY_AFTER).filter(|asked| !asked.is_empty())?;
    let wait = if asked.bytes().all(|byte| byte.is_ascii_digit()) {
        Duration::from_secs(asked.parse().unwrap_or(u64::MAX))
    } else {
        let now = text(DATE).and_then(date).unwrap_or_else(SystemTime::now);
        date(asked)?.duration_since(now).unwrap_or_default()
    };
    Some(wait.min(Duration::from_secs(u32::MAX.into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: &str = "Tue, 01 Jun 2021 12:00:00 GMT";

    fn seconds(asked: &str, date: Option<&str>) -> Option<u64> {
        let mut headers = HeaderMap::from_iter([(RETRY_AFTER, asked.parse().unwrap())]);
        headers.extend(date.map(|date| (DATE, date.parse::<http::HeaderValue>().unwrap())));
        retry_after(&headers).map(|wait| wait.as_secs())
    }

    #[test]
    fn a_number_is_seconds_and_rubbish_is_nothing() {
        assert_eq!(seconds("120", Some(NOON)), Some(120));
        assert_eq!(seconds(&"9".repeat(30), None), Some(u32::MAX.into()));
        for rubbish in ["", "-1", "soon"] {
            assert_eq!(seconds(rubbish, None), None, "{rubbish}");
        }
        assert_eq!(retry_after(&HeaderMap::new()), None);
    }

    #[test]
    fn a_date_counts_by_the_servers_clock_or_else_by_ours() {
        assert_eq!(seconds("Tue, 01 Jun 2021 12:01:30 GMT", Some(NOON)), Some(90));
        assert_eq!(seconds(NOON, None), Some(0));
        let later = httpdate::fmt_http_date(SystemTime::now() + Duration::from_hours(1));
        assert!((3500..=3600).contains(&seconds(&later, Some("today")).unwrap()));
    }
}
