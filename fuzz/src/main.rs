//! Runs libFuzzer on the target that `USHER_FUZZ` names.

#![no_main]

use std::{env, fs, path::Path, sync::LazyLock};

use itertools::Itertools;
use usher_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("USHER_FUZZ").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        panic!("set USHER_FUZZ to one of {}", TARGETS.iter().map(|it| it.name).join(", "))
    })
});

libfuzzer_sys::fuzz_target!(init: start(), |data: &[u8]| {
    (TARGET.check)(data);
});

fn start() {
    // libFuzzer's hook would also end the run at a panic that the parser catches.
    drop(std::panic::take_hook());
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(TARGET.name);
    fs::create_dir_all(&corpus).unwrap();
    for (number, sample) in (TARGET.samples)().iter().enumerate() {
        fs::write(corpus.join(format!("sample-{number}")), sample).unwrap();
    }
}
