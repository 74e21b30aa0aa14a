use std::sync::LazyLock;

use serde_json::{Value, json};
use usher_sandbox::Sandbox;

use super::*;

fn run(text: &str) -> Outcome {
    static PROBE: LazyLock<Compiled> = LazyLock::new(|| {
        let module = include_bytes!("../../../../policies/built/probe.wasm");
        Sandbox::new(None).unwrap().compile(module).unwrap()
    });
    Cases::parse(text).unwrap().run(&PROBE).next().unwrap()
}

/// A case on the pool a, b, c.
fn case(rest: &str) -> String {
    format!("[[case]]\nname = 'x'\npool = [{{name = 'a'}}, {{name = 'b'}}, {{name = 'c'}}]\n{rest}")
}

fn differences(rest: &str) -> Value {
    let outcome = run(&case(rest));
    assert_eq!(outcome.passed, outcome.differences.is_empty(), "{outcome:?}");
    outcome.differences.iter().map(|it| json!([it.key, it.expected, it.actual])).collect()
}

fn problem(text: &str) -> String {
    format!("{:#}", Cases::parse(text).err().unwrap())
}

#[test]
fn met_expectations_pass() {
    for rest in [
        "settings.pick = 'b'\nexpect = { choice = 'b', ranked = ['b'], refused = ['c', 'a'] }",
        "settings.pick = 'z'\nexpect = { ranked = [], reasons.a = 'not pick' }",
        "settings = { freeze = ['a'] }\nexpect = { freeze = ['a'], cordon = [] }",
        "settings.colour = 1\nexpect.settings_error = 'unknown field `colour`'",
    ] {
        assert_eq!(differences(rest), json!([]), "{rest}");
    }
}

#[test]
fn each_unmet_expectation_is_a_difference() {
    assert_eq!(
        differences("expect = { choice = 'b', ranked = ['b', 'a', 'c'], reasons.a = 'full' }"),
        json!([
            ["choice", "b", "a"],
            ["ranked", ["b", "a", "c"], ["a", "b", "c"]],
            ["reasons.a", "full", "picked"]
        ])
    );
    assert_eq!(differences("expect.refused = ['a']"), json!([["refused", ["a"], []]]));
    assert_eq!(
        differences("settings.cordon = ['a']\nexpect = { freeze = ['a'], cordon = [] }"),
        json!([["cordon", [], ["a"]], ["freeze", ["a"], []]])
    );
    assert_eq!(differences("expect.settings_error = ''"), json!([["settings_error", "", null]]));
}

#[test]
fn a_crash_or_refused_settings_fail_the_case() {
    for (settings, error) in [("fault = 'panic'", "it crashed"), ("x = 1", "it refuses")] {
        let outcome = run(&case(&format!("settings.{settings}\nexpect.ranked = []")));
        assert!(!outcome.passed && outcome.error.unwrap().starts_with(error));
    }
}

#[test]
fn holders_and_closed_indexers_are_not_candidates() {
    let outcome = run("
        settings.echo = true
        [[case]]
        name = 'x'
        now = 1970-01-01T01:00:02+01:00
        pool = [
          { name = 'a', holder = 'active' },
          { name = 'b', state = 'frozen' },
          { name = 'c', state = 'cordoned' },
          { name = 'd', usage_percent = 40 },
        ]
        expect.ranked = ['d']");
    assert!(outcome.passed);
    for fact in ["now-ms: 2000,", "active: true", "usage-percent: Some(40.0)"] {
        assert!(outcome.log[0].contains(fact), "{fact}");
    }
}

#[test]
fn moves_name_publishers() {
    let outcome = run("
        [[case]]
        name = 'x'
        settings.pick = 'a'
        pool = [{ name = 'a', movable = [{ id = 'p' }] }, { name = 'b', movable = [{ id = 'q' }] }]
        expect.moves = ['q']");
    assert!(outcome.passed, "{outcome:?}");
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = format!("# Cases\n\n{}", case("expect.choice = 'a'"));
    let outcome = run(&format!("\u{feff}{}", text.replace('\n', "\r\n")));
    assert_eq!((outcome.passed, outcome.line), (true, 3));
}

#[test]
fn mistakes_in_a_case_are_named() {
    for (text, expected) in [
        (String::new(), "there are no cases"),
        (case("expect.choise = 'a'"), "unknown field `choise`, expected one of `choice`"),
        (case("expect.choice = 'z'"), "line 1, case \"x\": `expect` names \"z\""),
        (case("expect = {}"), "exactly one of"),
        (case("expect = { choice = 'a', freeze = [] }"), "exactly one of"),
        (case("now = 2027-01-02T03:00:00\nexpect.freeze = []"), "needs a date, time and zone"),
        (case("settings.x = nan\nexpect.freeze = []"), "which JSON cannot"),
        (case("expect.freeze = []").replace("'b'", "'a'"), "two indexers named \"a\""),
    ] {
        assert!(problem(&text).contains(expected), "{}", problem(&text));
    }
}
