use std::sync::Arc;

use serde_json::json;
use usher_decision::*;
use usher_sandbox::{CallError, Digest, Interface, builtin_names};

use crate::{PROBE, among, builtin, indexer, probe, wat_guest::WatGuest};

#[test]
fn every_builtin_loads_without_settings_under_its_own_name() {
    for name in builtin_names() {
        let policy = builtin(name).configure(&json!(null)).unwrap();
        assert_eq!(policy.description().name, name);
        assert!(!policy.description().summary.is_empty());
    }
}

#[test]
fn least_assigned_ranks_ten_thousand_candidates() {
    let mut request = among(&["x"; 10_000]);
    for (index, candidate) in (0..).zip(&mut request.candidates) {
        candidate.indexer.assignments = 20_000 - index;
    }
    request.candidates[5].has_data = true;
    let policy = builtin("least-assigned").configure(&json!({})).unwrap();
    let ranked = policy.place(&request).answer.unwrap().ranked;
    assert_eq!(ranked.len(), 10_000);
    assert_eq!(ranked[0].candidate, 5);
    assert_eq!(ranked[1], Choice { candidate: 9_999, reason: "holds 10001 publishers".into() });
}

#[test]
fn watermark_follows_its_settings() {
    let settings = json!({"cordon_at_percent": 50, "freeze_at_percent": 60.5});
    let policy = builtin("watermark").configure(&settings).unwrap();
    let at = |usage| Indexer { usage_percent: Some(usage), ..Indexer::default() };
    let indexers = [10.0, 60.0, 61.0].map(at).into();
    let verdicts = policy.freeze(&FreezeRequest { indexers, ..Default::default() }).answer.unwrap();
    let stances: Vec<_> = verdicts.0.iter().map(|verdict| verdict.stance).collect();
    assert_eq!(stances, [Stance::Open, Stance::Cordon, Stance::Freeze]);
    assert_eq!(verdicts.0[2].reason, "61.0% full, and freezes at 60.5%");
}

#[test]
fn a_rebalancing_policy_names_replicas() {
    let on = |indexer| Movable { indexer, ..Movable::default() };
    let indexers = ["a", "b"].map(indexer).into();
    let request = RebalanceRequest { indexers, movable: vec![on(0), on(1)], ..Default::default() };
    let plan = probe(json!({"pick": "a"})).rebalance(&request).answer.unwrap();
    assert_eq!(plan.0, [Move { movable: 1, reason: "not on the picked indexer".into() }]);
}

#[test]
fn every_fact_reaches_the_policy_under_its_own_name() {
    let labels = [("zone".to_owned(), "eu".to_owned())].into();
    let indexer = Indexer {
        profile: Arc::new(Profile { id: "i".into(), name: "n".into(), labels }),
        state: IndexerState::Frozen,
        assignments: 1,
        unmeasured_assignments: 2,
        usage_percent: Some(3.5),
        freeze_at_percent: Some(4.5),
        used_bytes: Some(5),
        capacity_bytes: Some(6),
        growth_percent_per_day: Some(7.5),
        ingest_rate: Some(f64::NAN),
        multihashes: Some(9),
        reading_age_ms: Some(10),
    };
    let publisher = Publisher {
        id: "p".into(),
        addresses: vec!["/dns/x".into()],
        announces_per_hour: Some(11.5),
        multihashes: Some(12),
        ingest_rate: Some(13.5),
    };
    let holders = vec![Holder { indexer, active: true }];
    let request =
        PlacementRequest { now_ms: 14, cause: Cause::Move, publisher, holders, candidates: vec![] };
    let seen = "revision 0: PlacementRequest { now-ms: 14, cause: Cause::Move, publisher: Publisher \
        { id: \"p\", addresses: [\"/dns/x\"], announces-per-hour: Some(11.5), multihashes: Some(12), \
        ingest-rate: Some(13.5) }, holders: [Holder { indexer: Indexer { id: \"i\", name: \"n\", \
        labels: [(\"zone\", \"eu\")], state: IndexerState::Frozen, assignments: 1, \
        unmeasured-assignments: 2, usage-percent: Some(3.5), freeze-at-percent: Some(4.5), \
        used-bytes: Some(5), capacity-bytes: Some(6), growth-percent-per-day: Some(7.5), \
        ingest-rate: None, multihashes: Some(9), reading-age-ms: Some(10) }, active: true }], \
        candidates: [] }";
    assert_eq!(probe(json!({"echo": true})).place(&request).log, [seen]);
}

#[test]
fn the_same_request_gets_the_same_call_from_any_number_of_threads() {
    let (policy, request) = (probe(json!({"pick": "b", "echo": true})), among(&["a", "b"]));
    let first = policy.place(&request);
    assert_eq!(first.answer.as_ref().unwrap().ranked[0].candidate, 1);
    std::thread::scope(|scope| {
        for _ in 0..64 {
            scope.spawn(|| (0..20).for_each(|_| assert_eq!(policy.place(&request), first)));
        }
    });
}

#[test]
fn nothing_is_left_over_from_the_last_call() {
    let rank = "(if (i32.load (i32.const 200)) (then unreachable))
                (i32.store (i32.const 200) (i32.const 1))";
    let policy = WatGuest { rank, ..WatGuest::default() }.load().unwrap();
    for _ in 0..3 {
        assert_eq!(policy.place(&among(&["a"])).answer, Ok(Ranking::default()));
    }
}

#[test]
fn nan_has_the_same_bits_on_every_processor() {
    // Left alone, x86 sets the sign bit here and Arm does not.
    let rank = "(f64.div (f64.load (i32.const 200)) (f64.load (i32.const 208)))
                (if (i64.ne (i64.reinterpret_f64) (i64.const 0x7ff8000000000000))
                    (then unreachable))";
    assert_eq!(WatGuest { rank, ..WatGuest::default() }.call().answer, Ok(Ranking::default()));
}

#[test]
fn a_policy_knows_its_digest_and_kinds() {
    let settings = json!({"pick": "a"});
    assert_eq!(probe(settings.clone()).digest(), Digest::of(PROBE, &settings));

    let policy = builtin("watermark").configure(&json!({})).unwrap();
    assert_eq!(Interface::ALL.map(|kind| policy.exports(kind)), [false, true, false]);
    let refusal = policy.require(Interface::Placement).unwrap_err();
    assert!(refusal.to_string().starts_with("it makes no placement decisions"));
    assert_eq!(policy.place(&among(&[])).answer, Err(CallError::WrongKind(Interface::Placement)));
}
