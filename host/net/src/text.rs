//! Showing text that came from outside.

use std::borrow::Cow;

/// `text` with an escape in place of each character that could start a line, steer a terminal or
/// reorder what is around it.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(steers) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => shown.extend(c.escape_default()),
            // JSON's form of escape, so that a JSON log line stays valid.
            _ if steers(c) => shown.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => shown.push(c),
        }
    }
    Cow::Owned(shown)
}

fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_steering_characters_are_escaped() {
        assert_eq!(printable("zürich \"a\" 東京"), "zürich \"a\" 東京");
        assert_eq!(printable("a\nb\x1b[2J\u{202e}\u{9b}"), r"a\nb\u001b[2J\u202e\u009b");
    }
}
