//! The closed WASI. The Python and JavaScript examples put real runtimes through it.

use std::assert_matches;

use usher_decision::{PlacementRequest, Ranking};
use usher_sandbox::CallError;

use crate::{among, wat_guest::WatGuest};

fn guest(rank: &'static str) -> WatGuest {
    WatGuest {
        packages: "
            package wasi:io@0.2.3 {
                interface poll { resource pollable { block: func(); } }
                interface streams {
                    resource error;
                    variant stream-error { last-operation-failed(error), closed }
                    resource output-stream {
                        write: func(contents: list<u8>) -> result<_, stream-error>;
                    }
                }
            }
            package wasi:cli@0.2.3 {
                interface stderr {
                    use wasi:io/streams@0.2.3.{output-stream};
                    get-stderr: func() -> output-stream;
                }
            }
            package wasi:clocks@0.2.3 {
                interface wall-clock {
                    record datetime { seconds: u64, nanoseconds: u32 }
                    now: func() -> datetime;
                }
                interface monotonic-clock {
                    use wasi:io/poll@0.2.3.{pollable};
                    subscribe-duration: func(when: u64) -> pollable;
                }
            }
            package wasi:random@0.2.3 { interface random { get-random-u64: func() -> u64; } }
            package wasi:sockets@0.2.3 {
                interface instance-network { resource network; instance-network: func() -> network; }
            }",
        world: "import wasi:cli/stderr@0.2.3; import wasi:random/random@0.2.3;
            import wasi:clocks/wall-clock@0.2.3; import wasi:clocks/monotonic-clock@0.2.3;
            import wasi:sockets/instance-network@0.2.3;",
        fields: r#"
            (import "wasi:cli/stderr@0.2.3" "get-stderr" (func $stderr (result i32)))
            (import "wasi:io/streams@0.2.3" "[method]output-stream.write"
                (func $write (param i32 i32 i32 i32)))
            (import "wasi:io/poll@0.2.3" "[method]pollable.block" (func $block (param i32)))
            (import "wasi:clocks/wall-clock@0.2.3" "now" (func $now (param i32)))
            (import "wasi:clocks/monotonic-clock@0.2.3" "subscribe-duration"
                (func $timer (param i64) (result i32)))
            (import "wasi:random/random@0.2.3" "get-random-u64" (func $random (result i64)))
            (import "wasi:sockets/instance-network@0.2.3" "instance-network"
                (func $network (result i32)))
            (func $print (param i32)
                (call $write (call $stderr) (i32.const 256) (local.get 0) (i32.const 128)))
            (data (i32.const 256) "one\ntwo\n")"#,
        rank,
        ..WatGuest::default()
    }
}

#[test]
fn what_is_printed_is_logged_and_explains_a_crash() {
    let call = guest("(call $print (i32.const 8)) unreachable").call();
    assert_eq!(call.log, ["one", "two"]);
    assert_eq!(call.answer, Err(CallError::Crashed("one two".into())));
}

#[test]
fn the_clock_stands_at_the_time_of_the_request_even_after_a_sleep() {
    let policy = guest(
        "(call $block (call $timer (i64.const -1)))
         (call $now (i32.const 200))
         (if (i64.ne (i64.load (i32.const 200)) (i64.const 12)) (then unreachable))
         (if (i32.ne (i32.load (i32.const 208)) (i32.const 345000000)) (then unreachable))",
    );
    let request = PlacementRequest { now_ms: 12_345, ..among(&[]) };
    assert_eq!(policy.load().unwrap().place(&request).answer, Ok(Ranking::default()));
}

#[test]
fn random_numbers_replay_but_differ_between_publishers() {
    let policy = guest(
        "(i64.store (i32.const 256) (i64.and (call $random) (i64.const 0x7f7f7f7f7f7f7f7f)))
         (call $print (i32.const 8))",
    );
    let policy = policy.load().unwrap();
    let drawn_for = |publisher: &str| {
        let mut request = among(&[]);
        request.publisher.id = publisher.into();
        policy.place(&request).log
    };
    assert_eq!(drawn_for("a"), drawn_for("a"));
    assert_ne!(drawn_for("a"), drawn_for("b"));
}

#[test]
fn there_is_no_network() {
    let name = "wasi:sockets/instance-network#instance-network";
    let call = guest("(drop (call $network))").call();
    assert_eq!(call.answer, Err(CallError::Forbidden(name.into())));
}

#[test]
fn handles_cannot_pile_up() {
    let call = guest("(loop (drop (call $stderr)) (br 0))").call();
    assert_matches!(call.answer, Err(CallError::Crashed(_)));
}
