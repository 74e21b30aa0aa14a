//! Every target's check, on its samples and on seeded damage to them.

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::{RngSeed, TestRunner},
};
use usher_fuzz::TARGETS;

/// Where to cut, how much, and what to put there.
fn edit() -> impl Strategy<Value = (Index, usize, Vec<u8>)> {
    let awkward = ["0", "-1", "1e999", "18446744073709551615", "null", "\"", "é", "\n", "[", "%"];
    let filling = prop_oneof![vec(any::<u8>(), 0..3), select(awkward.to_vec()).prop_map(Vec::from)];
    (any::<Index>(), prop_oneof![9 => 0..3usize, 1 => 0..200usize], filling)
}

#[test]
fn every_parser_accepts_its_samples_and_survives_damage_to_them() {
    for target in TARGETS {
        let samples = (target.samples)();
        for (number, sample) in samples.iter().enumerate() {
            assert!((target.check)(sample), "{} refuses sample {number}", target.name);
        }
        let damaged = (select(samples), vec(edit(), 1..4)).prop_map(|(mut bytes, edits)| {
            for (at, cut, filling) in edits {
                let at = at.index(bytes.len() + 1);
                bytes.splice(at..bytes.len().min(at + cut), filling);
            }
            bytes
        });
        let mut runner = TestRunner::new(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        });
        let outcome = runner.run(&damaged, |bytes| {
            (target.check)(&bytes);
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("{}: {failure}", target.name));
    }
}
