//! Structured logs on standard error, one line per event.

use std::io::{self, Write};
use std::str::FromStr;
use std::sync::OnceLock;

use tracing::Level;
pub use tracing_subscriber::filter::Targets as Filter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

use crate::printable;

/// Set only if the command line chose no filter.
static CONFIGURABLE: OnceLock<reload::Handle<Filter, Registry>> = OnceLock::new();

/// How log lines are written.
#[derive(Clone, Copy, Debug)]
pub enum Format {
    /// For people.
    Text,
    /// One JSON object a line.
    Json,
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err("the formats are text and json"),
        }
    }
}

/// A filter that logs usher's own events at `level`, and libraries' warnings at most. libp2p's are
/// left out, since any peer can cause one with each message.
pub fn at_level(level: Level) -> Filter {
    let own = Filter::new().with_default(level.min(Level::WARN)).with_target("usher", level);
    own.with_target("libp2p", Level::ERROR)
}

/// Reads a level, then any number of `,module=level`.
pub fn parse_filter(text: &str) -> anyhow::Result<Filter> {
    let mut filter = at_level(Level::INFO);
    for part in text.split(',').map(str::trim) {
        filter = match part.split_once('=') {
            Some((module, level)) => filter.with_target(module, level.parse::<Level>()?),
            None => filter.with_targets(at_level(part.parse()?)),
        };
    }
    Ok(filter)
}

/// Starts logging. Without a `filter` the level is `info`, until [`configure`] changes it.
pub fn init(format: Format, filter: Option<Filter>) {
    let configurable = filter.is_none();
    let (filter, handle) = reload::Layer::new(filter.unwrap_or_else(|| at_level(Level::INFO)));
    let lines = fmt::layer().with_ansi(false).with_writer(|| OneLine);
    let lines = match format {
        Format::Text => lines.with_target(false).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    if tracing_subscriber::registry().with(filter).with(lines).try_init().is_ok() && configurable {
        _ = CONFIGURABLE.set(handle);
    }
}

/// Applies a config file's filter, unless [`init`] was given one.
pub fn configure(filter: Filter) {
    if let Some(handle) = CONFIGURABLE.get() {
        _ = handle.reload(filter);
    }
}

/// Keeps each event on one line, whatever its fields hold. The formatter writes an event whole.
struct OneLine;

impl Write for OneLine {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = printable(String::from_utf8_lossy(event).trim_end()).into_owned() + "\n";
        // A closed log is no reason to stop serving.
        _ = io::stderr().write_all(line.as_bytes());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_peers_can_cause_is_logged_only_on_request() {
        let logs =
            |text| parse_filter(text).unwrap().would_enable("libp2p_gossipsub", &Level::WARN);
        assert_eq!(
            ["debug", "libp2p=warn", "libp2p_gossipsub=debug"].map(logs),
            [false, true, true]
        );
    }
}
