//! Writing for people at a terminal. Whatever passes through here stays text.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::ensure;
use console::{Alignment, Style, measure_text_width, pad_str};
use itertools::Itertools;
use serde::Serialize;
use usher_net::printable;

/// A piece of text that is safe to print, with any colour already applied.
pub(crate) struct Text(String);

impl<T: Display> From<T> for Text {
    fn from(text: T) -> Self {
        Self(printable(&text.to_string()).into_owned())
    }
}

impl Text {
    pub(crate) fn bold(self) -> Self {
        self.styled(Style::new().bold())
    }

    pub(crate) fn dim(self) -> Self {
        self.styled(Style::new().dim())
    }

    pub(crate) fn good(self) -> Self {
        self.styled(Style::new().green())
    }

    pub(crate) fn warning(self) -> Self {
        self.styled(Style::new().yellow())
    }

    pub(crate) fn bad(self) -> Self {
        self.styled(Style::new().red())
    }

    pub(crate) fn cool(self) -> Self {
        self.styled(Style::new().cyan())
    }

    pub(crate) fn and(self, next: impl Into<Self>) -> Self {
        Self(self.0 + &next.into().0)
    }

    fn styled(self, style: Style) -> Self {
        Self(style.apply_to(self.0).to_string())
    }
}

pub(crate) fn text(text: impl Display) -> Text {
    text.into()
}

/// Prints a line. If the reader has gone, as after `| head`, the command carries on in silence.
pub(crate) fn say(line: impl Into<Text>) {
    _ = writeln!(io::stdout(), "{}", line.into().0);
}

pub(crate) fn heading(title: impl Display) {
    say("");
    say(text(title).bold());
}

pub(crate) fn json(value: &impl Serialize) -> anyhow::Result<()> {
    serde_json::to_string_pretty(value)?.lines().for_each(say);
    Ok(())
}

/// Prints indented columns, under `header` if there is one.
pub(crate) fn table<const N: usize>(
    header: Option<[&str; N]>,
    rows: impl IntoIterator<Item = [Text; N]>,
) {
    let header = header.map(|titles| titles.map(|title| text(title.to_uppercase()).dim()));
    let rows: Vec<_> = header.into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| measure_text_width(&row[column].0)).max().unwrap_or(0)
    });
    for row in &rows {
        let cells = row.iter().zip(widths);
        let line =
            cells.map(|(cell, width)| pad_str(&cell.0, width, Alignment::Left, None)).join("  ");
        say(Text(format!("  {}", line.trim_end())));
    }
}

/// Prints labelled values, one a line.
pub(crate) fn fields(fields: impl IntoIterator<Item = (&'static str, Text)>) {
    table(None, fields.into_iter().map(|(label, value)| [text(label).dim(), value]));
}

/// Ends a table that shows only some of `total` rows.
pub(crate) fn and_more(total: u64, shown: usize) {
    if total > shown as u64 {
        say(text(format!("  and {} more", number(total - shown as u64))).dim());
    }
}

/// Asks before something that cannot be undone.
pub(crate) fn confirm(question: &str) -> anyhow::Result<()> {
    ensure!(io::stdin().is_terminal(), "nothing was done; pass --yes to go ahead");
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was done");
    Ok(())
}

/// `path` as a shell word, from the current folder if it is inside that.
pub(crate) fn quoted(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let path = path.strip_prefix(here).map_or(path.to_owned(), |rest| Path::new(".").join(rest));
    let path = path.to_string_lossy();
    shlex::try_quote(&path).map_or(path.to_string(), Into::into)
}

/// `1,234,567`
pub(crate) fn number(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 publisher`, `2 publishers`
pub(crate) fn count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// `3 hours`
pub(crate) fn span(ms: u64) -> String {
    indicatif::HumanDuration(Duration::from_millis(ms)).to_string()
}

/// Multihashes a second.
pub(crate) fn rate(rate: f64) -> String {
    if rate < 10.0 { format!("{rate:.1}/s") } else { format!("{}/s", number(rate.round() as u64)) }
}

/// `3 hours ago`, of a time since the Unix epoch.
pub(crate) fn ago(at_ms: u64) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    age((now.as_millis() as u64).saturating_sub(at_ms))
}

/// `3 hours ago`, of a length of time.
pub(crate) fn age(ms: u64) -> String {
    match ms {
        ..1000 => "just now".to_owned(),
        ms => format!("{} ago", span(ms)),
    }
}

/// A figure that may be unknown.
pub(crate) fn or_dash(figure: Option<impl Into<Text>>) -> Text {
    figure.map_or_else(|| text("-").dim(), Into::into)
}

/// `a, b, c`, or a dash.
pub(crate) fn list(items: impl IntoIterator<Item = impl Display>) -> Text {
    or_dash(Some(items.into_iter().join(", ")).filter(|list| !list.is_empty()))
}
