//! Any text is a config, or a problem that names the file.

#![no_main]

use usher_config::Config;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Err(problem) = Config::parse(text, "fuzzed.json".as_ref()) {
        assert!(problem.to_string().contains("fuzzed.json"));
    }
});
