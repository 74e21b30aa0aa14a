//! A built policy keeps loading on later hosts.

use std::assert_matches;

use serde_json::json;
use usher_decision::{FreezeRequest, Movable, RebalanceRequest, Stance};
use usher_sandbox::{LoadError, WIT, WIT_VERSION};

use crate::{SANDBOX, among, indexer, wat_guest::WatGuest};

/// The probe as it was built for 1.0.0. Never rebuild it: a change that it fails is a breaking one.
const BUILT_FOR_1_0: &[u8] = include_bytes!("probe-1.0.0.wasm");

#[test]
fn a_policy_built_for_the_first_version_makes_every_kind_of_decision() {
    let settings = json!({"pick": "b", "freeze": ["a"], "echo": true});
    let policy = SANDBOX.load(BUILT_FOR_1_0, &settings).unwrap();
    assert_eq!(policy.compiled().wit_version(), "1.0.0");
    assert_eq!(policy.place(&among(&["a", "b"])).answer.unwrap().ranked[0].candidate, 1);

    let indexers = vec![indexer("a")];
    let request = FreezeRequest { indexers: indexers.clone(), ..Default::default() };
    assert_eq!(policy.freeze(&request).answer.unwrap().0[0].stance, Stance::Freeze);
    let movable = vec![Movable::default()];
    let request = RebalanceRequest { indexers, movable, ..Default::default() };
    assert_eq!(policy.rebalance(&request).answer.unwrap().0.len(), 1);
}

#[test]
fn the_version_constant_is_that_of_the_package() {
    assert!(WIT.contains(&format!("\npackage usher:policy@{WIT_VERSION};")));
}

#[test]
fn a_later_minor_version_loads_unless_it_uses_what_is_new() {
    let later = || WatGuest {
        wit: WIT.replace("interface host {", "interface host { weather: func() -> u32;"),
        version: "1.7.0",
        ..WatGuest::default()
    };
    assert_eq!(later().load().unwrap().compiled().wit_version(), "1.7.0");

    let fields = r#"(import "usher:policy/host@1.7.0" "weather" (func (result i32)))"#;
    let error = WatGuest { fields, ..later() }.load().unwrap_err();
    assert_matches!(&error, LoadError::NeedsNewerHost(name) if name.ends_with("#weather"));
}

#[test]
fn another_major_version_is_named() {
    for version in ["2.0.0", "0.9.0", "10.0.0"] {
        let loaded = WatGuest { version, ..WatGuest::default() }.load();
        assert_matches!(loaded, Err(LoadError::WrongVersion { found }) if found == version);
    }
}

#[test]
fn an_edited_record_is_refused_at_load() {
    let wit = WIT.replace("has-data: bool,", "has-data: bool, colour: u8,");
    let error = WatGuest { wit, ..WatGuest::default() }.load().unwrap_err();
    assert_matches!(&error, LoadError::Mismatch(cause) if cause.contains("`rank`"));
}
