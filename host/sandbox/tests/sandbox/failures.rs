use std::assert_matches;

use serde_json::json;
use usher_decision::{FreezeRequest, InvalidAnswer, Ranking};
use usher_sandbox::{CallError, limits};

use crate::{among, indexer, probe, wat_guest::WatGuest};

fn fault(name: &str) -> CallError {
    probe(json!({"fault": name})).place(&among(&["a"])).answer.unwrap_err()
}

fn failure(rank: &'static str) -> CallError {
    WatGuest { rank, ..WatGuest::default() }.call().answer.unwrap_err()
}

#[test]
fn an_endless_loop_runs_out_of_fuel() {
    let error = fault("loop");
    assert_eq!(error, CallError::OutOfFuel { limit: limits::fuel(1, r#"{"fault":"loop"}"#.len()) });
    assert!(error.to_string().contains("look for an endless loop"));
}

#[test]
fn filling_memory_costs_fuel_by_the_byte() {
    let rank = "(drop (memory.grow (i32.const 16)))
                (loop (memory.fill (i32.const 0) (i32.const 1) (i32.const 1000000)) (br 0))";
    assert_matches!(failure(rank), CallError::OutOfFuel { .. });
}

#[test]
fn a_panic_shows_its_message_and_line_and_keeps_the_log() {
    let call = probe(json!({"fault": "panic", "echo": true})).place(&among(&["a"]));
    let Err(CallError::Crashed(message)) = call.answer else { panic!("{call:?}") };
    let source = include_str!("../../../../policies/probe/src/lib.rs");
    let line = source.lines().position(|line| line.contains("panic!(")).unwrap() + 1;
    assert!(message.starts_with(&format!("panicked at probe/src/lib.rs:{line}:")), "{message}");
    assert!(message.ends_with(": the probe was told to panic"), "{message}");
    assert_eq!(call.log.len(), 1);
}

#[test]
fn traps_are_named() {
    for (rank, name) in [
        ("unreachable", "unreachable"),
        ("(drop (i32.load (i32.const -4)))", "out of bounds"),
        ("(drop (call $rank (i32.const 0)))", "stack exhausted"),
    ] {
        let error = failure(rank);
        assert_matches!(&error, CallError::Crashed(cause) if cause.contains(name));
    }
}

#[test]
fn a_memory_hog_is_stopped() {
    assert_eq!(fault("hog"), CallError::OutOfMemory);
    assert_eq!(failure("(drop (memory.grow (i32.const 65535)))"), CallError::OutOfMemory);
    let rank = "(drop (table.grow (ref.null func) (i32.const 100000000)))";
    let guest = WatGuest { fields: "(table 1 funcref)", rank, ..WatGuest::default() };
    assert_eq!(guest.call().answer, Err(CallError::OutOfMemory));
}

#[test]
fn an_answer_must_name_what_was_offered() {
    let out_of_range = |what| InvalidAnswer::OutOfRange { what, index: 1_000_000, count: 1 };
    assert_eq!(fault("nonsense"), CallError::InvalidAnswer(out_of_range("candidate")));
    let request = FreezeRequest { indexers: vec![indexer("a")], ..Default::default() };
    let call = probe(json!({"fault": "nonsense"})).freeze(&request);
    assert_eq!(call.answer, Err(CallError::InvalidAnswer(out_of_range("indexer"))));
}

#[test]
fn an_answer_outside_memory_or_over_the_limit_is_unreadable() {
    let outside = "(i32.store (i32.const 68) (i32.const 100000))";
    assert_matches!(failure(outside), CallError::Unreadable(_));
    let huge = "(drop (memory.grow (i32.const 1000)))
                (i32.store (i32.const 64) (i32.const 65536))
                (i32.store (i32.const 68) (i32.const 1000000))";
    assert_matches!(failure(huge), CallError::Unreadable(cause) if cause.contains("too much"));
}

#[test]
fn a_reason_is_cut_and_cannot_steer_a_terminal() {
    let guest = WatGuest {
        // One choice at 128, whose reason is the 2,000 bytes at 256.
        fields: r#"(data (i32.const 64) "\80\00\00\00\01")
                   (data (i32.const 132) "\00\01\00\00\d0\07")
                   (data (i32.const 256) "\1b[2J")"#,
        ..WatGuest::default()
    };
    let reason = &guest.call().answer.unwrap().ranked[0].reason;
    assert!(reason.starts_with(r"\u001b[2J") && reason.ends_with('…'), "{reason}");
    assert_eq!(reason.len(), limits::REASON_BYTES + '…'.len_utf8());
}

#[test]
fn endless_logging_is_bounded_in_size_and_time() {
    let guest = WatGuest {
        fields: r#"(import "usher:policy/host@1.0.0" "log" (func $log (param i32 i32)))"#,
        rank: "(loop (call $log (i32.const 0) (i32.const 60000)) (br 0))",
        ..WatGuest::default()
    };
    let call = guest.call();
    assert_matches!(call.answer, Err(CallError::OutOfFuel { .. }));
    assert_eq!(call.log.len(), 2);
    assert!(call.log[1].ends_with("more bytes, which were dropped"));
}

#[test]
fn failures_do_not_use_up_the_pool() {
    (0..100).for_each(|_| assert_matches!(fault("panic"), CallError::Crashed(_)));
    assert_eq!(probe(json!({})).place(&among(&[])).answer, Ok(Ranking::default()));
}
