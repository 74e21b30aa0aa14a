//! Text that comes out of a policy: bounded, and safe to print.

use usher_net::printable;

use crate::limits;

/// How much of the end of standard error is kept to explain a crash.
const LAST_WORDS_BYTES: usize = 4 << 10;

/// Marks the lines in which Python's and JavaScript's runtimes report a crash as their own.
const RUNTIME_NOISE: [&str; 5] = [
    "panicked at runtime/src/",
    "Python function threw an unexpected exception",
    "RUST_BACKTRACE=1",
    "/sources/initializer.js:",
    "to mozalloc_abort",
];

/// Everything that one call has logged or printed.
#[derive(Default)]
pub(crate) struct Output {
    text: Vec<u8>,
    dropped: usize,
    last_words: Vec<u8>,
}

impl Output {
    pub(crate) fn write(&mut self, bytes: &[u8]) {
        let kept = bytes.len().min(limits::LOG_BYTES - self.text.len());
        self.text.extend_from_slice(&bytes[..kept]);
        self.dropped += bytes.len() - kept;
    }

    pub(crate) fn write_error(&mut self, bytes: &[u8]) {
        self.write(bytes);
        self.last_words.extend_from_slice(&bytes[bytes.len().saturating_sub(LAST_WORDS_BYTES)..]);
        self.last_words.drain(..self.last_words.len().saturating_sub(LAST_WORDS_BYTES));
    }

    /// What a crashing runtime said on standard error, if anything.
    pub(crate) fn last_words(&self) -> Option<String> {
        let text = String::from_utf8_lossy(&self.last_words);
        let said = text.lines().filter(|line| !RUNTIME_NOISE.iter().any(|it| line.contains(it)));
        let mut words = said.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
        if words.len() > limits::REASON_BYTES {
            // JavaScript puts the error before its stack, and Python after.
            let end = limits::REASON_BYTES * 2 / 5;
            let middle =
                words.floor_char_boundary(end)..words.ceil_char_boundary(words.len() - end);
            words.replace_range(middle, " … ");
        }
        (!words.is_empty()).then(|| one_line(words))
    }

    pub(crate) fn into_lines(self) -> Vec<String> {
        let text = String::from_utf8_lossy(&self.text);
        let mut lines: Vec<String> = text.lines().map(|line| printable(line).into()).collect();
        if self.dropped > 0 {
            lines.push(format!("… and {} more bytes, which were dropped", self.dropped));
        }
        lines
    }
}

/// Cuts `text` to [`limits::REASON_BYTES`], and spells out anything that a terminal would obey.
pub(crate) fn one_line(mut text: String) -> String {
    if !text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        text = printable(&text[..text.ceil_char_boundary(limits::REASON_BYTES + 1)]).into();
    }
    if text.len() > limits::REASON_BYTES {
        text = format!("{}…", &text[..text.floor_char_boundary(limits::REASON_BYTES)]);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out_and_other_text_is_kept() {
        assert_eq!(one_line("Zürich\n\x1b[2J".into()), r"Zürich\n\u001b[2J");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(one_line(format!("a{}", "é".repeat(600))), format!("a{}…", "é".repeat(249)));
        assert_eq!(one_line("a".repeat(500)), "a".repeat(500));
    }

    #[test]
    fn a_long_stack_keeps_both_of_its_ends() {
        let mut output = Output::default();
        output.write_error(
            format!("Traceback\n{}KeyError: 'x'\n", "  in f\n".repeat(200)).as_bytes(),
        );
        output.write_error(b"Python function threw an unexpected exception\n");
        let words = output.last_words().unwrap();
        assert!(
            words.starts_with("Traceback in f") && words.ends_with("in f KeyError: 'x'"),
            "{words}"
        );
    }

    #[test]
    fn a_full_log_counts_what_it_drops_but_keeps_the_last_words() {
        let mut output = Output::default();
        output.write(b"par");
        output.write(b"ts\r\n");
        output.write(&[b'x'; limits::LOG_BYTES]);
        output.write_error(b"boom\n");
        assert_eq!(output.last_words().as_deref(), Some("boom"));
        let lines = output.into_lines();
        assert_eq!([&lines[0], &lines[2]], ["parts", "… and 12 more bytes, which were dropped"]);
    }
}
