//! Small scenarios whose outcome can be worked out by hand.

use std::{slice, sync::LazyLock};

use usher_ipni::PeerId;
use usher_sandbox::{Policy, Sandbox};
use usher_simulator::{
    Comparison, Contender, LiveIndexer, LivePublisher, Outcome, Scenario, Snapshot, load_policy,
};

static SANDBOX: LazyLock<Sandbox> = LazyLock::new(|| Sandbox::new(None).unwrap());
static COUNTING: LazyLock<Contender> = LazyLock::new(|| Contender::new(policy("least-assigned")));
static BALANCED: LazyLock<Policy> = LazyLock::new(|| policy("builtin:balanced"));

const UNEVEN: &str = r#"
    duration = "20d"
    poll_interval = "2h"
    final_fill_percent = 60
    indexers = [
        { name = "small", capacity = "1TB" },
        { name = "medium", capacity = "2TB" },
        { name = "large", capacity = "7TB" },
    ]
    publishers = [{ count = 30, announce_every = "6h" }]
"#;

fn policy(spec: &str) -> Policy {
    load_policy(&SANDBOX, spec).unwrap()
}

fn balanced(may_move: bool) -> Contender {
    COUNTING.with(&BALANCED, may_move).unwrap()
}

fn scenario(text: &str) -> Scenario {
    Scenario::parse("test.toml", text).unwrap()
}

fn try_seed(scenario: &Scenario, contender: &Contender, seed: u64) -> anyhow::Result<Outcome> {
    let comparison = Comparison::run(scenario, slice::from_ref(contender), seed..=seed, &|_| ())?;
    Ok(comparison.results[0].runs[0].clone())
}

fn run(text: &str, contender: &Contender) -> Outcome {
    try_seed(&scenario(text), contender, 1).unwrap()
}

fn frozen(outcome: &Outcome) -> Vec<(&str, bool)> {
    outcome.frozen.iter().map(|it| (&*it.indexer, it.by_itself)).collect()
}

#[track_caller]
fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!((actual - expected).abs() <= tolerance, "{actual} is not {expected} ± {tolerance}");
}

#[test]
fn counting_fills_the_small_disks_first_and_every_multihash_is_stored_once() {
    let outcome = run(UNEVEN, &COUNTING);
    assert_eq!(frozen(&outcome), [("small", true), ("medium", true)]);
    // Ten publishers each, and then five more on the medium one.
    assert_eq!(outcome.figures.handoffs, 25.0);
    assert_near(outcome.figures.fill_at_first_freeze, 3.0 * 9.5, 1.0);
    assert_near(outcome.figures.final_fill, 60.0, 1e-6);
    assert_near(outcome.figures.longest_wait_seconds, 5.0, 0.2);
}

#[test]
fn a_freeze_policy_acts_before_the_indexers_do_so_that_nobody_waits_for_a_poll() {
    let contender = COUNTING.with(&policy(r#"watermark={"freeze_at_percent": 80}"#), false);
    let outcome = run(UNEVEN, &contender.unwrap());
    assert_eq!(frozen(&outcome), [("small", false), ("medium", false)]);
    assert_near(outcome.frozen[0].usage_percent, 81.0, 1.0);
    assert!(outcome.figures.longest_wait_seconds < 0.1);
}

#[test]
fn indexers_that_pass_the_mark_together_do_not_wait_a_poll_each() {
    let text = r#"
        duration = "1d"
        poll_interval = "6h"
        indexers = [{ count = 5, capacity = "1TB", used_percent = 91 }, { capacity = "1TB" }]
        publishers = [{ count = 6, placed = true }]
    "#;
    let outcome = run(text, &COUNTING.with(&policy("watermark"), false).unwrap());
    assert_eq!(outcome.frozen.len(), 5);
    assert!(outcome.frozen[4].at_seconds < 30.0, "{:?}", outcome.frozen);
}

#[test]
fn balanced_fills_unequal_disks_together() {
    let figures = run(UNEVEN, &balanced(false)).figures;
    assert_eq!((figures.freezes, figures.handoffs), (0.0, 0.0));
    assert_eq!(figures.fill_at_first_freeze, figures.final_fill);
}

#[test]
fn go_indexers_tell_a_policy_no_capacity_and_allow_no_moves() {
    let mut scenario = scenario(UNEVEN);
    scenario.use_go_indexers();
    let outcome = try_seed(&scenario, &balanced(true), 1).unwrap();
    assert_eq!((frozen(&outcome)[0], outcome.figures.moves), (("small", true), 0.0));
    assert_near(outcome.figures.final_fill, 60.0, 1e-6);
}

#[test]
fn a_seed_repeats_exactly_and_another_differs() {
    let text = UNEVEN.replace("count = 30", "count = 30, sigma = 2, arrive_until = \"9d\"");
    let (scenario, contender) = (scenario(&text), balanced(true));
    let [one, again, other] = [7, 7, 8].map(|seed| try_seed(&scenario, &contender, seed).unwrap());
    assert_eq!(one, again);
    assert_ne!(one.figures, other.figures);
}

#[test]
fn an_added_indexer_gets_load_only_by_moves_and_they_copy_nothing() {
    let text = r#"
        duration = "8d"
        poll_interval = "2h"
        final_fill_percent = 30
        indexers = [{ count = 2, capacity = "1TB" }, { capacity = "1TB", joins = "4d" }]
        publishers = [{ count = 30, sigma = 1, placed = true }]
    "#;
    assert_eq!(run(text, &balanced(false)).figures.added_indexer_share, Some(0.0));
    let figures = run(text, &balanced(true)).figures;
    assert!(figures.added_indexer_share > Some(50.0), "{figures:?}");
    assert!(figures.moves == figures.handoffs && figures.moves < 8.0, "{figures:?}");
    assert_near(figures.final_fill, 30.0, 1e-6);
}

#[test]
fn a_publisher_waits_out_an_outage_of_the_only_indexer_and_its_bursts_are_not_lost() {
    let text = r#"
        duration = "4d"
        poll_interval = "1h"
        final_fill_percent = 50
        indexers = [{ name = "only", capacity = "1TB" }]
        outages = [{ indexer = "only", at = "1d", lasting = "3h" }]
        [[publishers]]
        arrive_from = "25h"
        bursts = { every = "1d", lasting = "2h", times = 20 }
    "#;
    let figures = run(text, &COUNTING).figures;
    assert_near(figures.waited_seconds, 7_200.0, 10.0);
    assert_near(figures.final_fill, 50.0, 1e-6);
}

#[test]
fn a_failing_policy_is_reported_and_places_nobody() {
    let probe = concat!(env!("CARGO_MANIFEST_DIR"), "/../../policies/built/probe.wasm");
    let contender = Contender::new(policy(&format!(r#"{probe}={{"fault": "panic"}}"#)));
    let outcome = run(&UNEVEN.replace("20d", "1d").replace("30", "2"), &contender);
    assert!(outcome.first_policy_error.unwrap().starts_with("probe: "));
    assert_eq!((outcome.figures.final_fill, outcome.figures.waited_seconds), (0.0, 172_800.0));
}

#[test]
fn a_live_pool_carries_on_at_its_measured_rates_or_else_its_growth() {
    let indexer = |name: &str, is_usher, growth_percent_per_day| LiveIndexer {
        name: name.into(),
        is_usher,
        usage_percent: Some(45.0),
        freeze_at_percent: Some(95.0),
        capacity_bytes: Some(19 * 86_400 * 10_000),
        growth_percent_per_day,
        ..LiveIndexer::default()
    };
    let publisher = |seed, ingest_rate, holder: &str| LivePublisher {
        id: PeerId::from_seed(seed),
        ingest_rate,
        multihashes: None,
        holders: vec![holder.into()],
    };
    let snapshot = Snapshot {
        replication: 1,
        indexers: vec![indexer("a", true, None), indexer("go", false, Some(25.0))],
        publishers: vec![publisher(1, Some(1e3), "a"), publisher(2, None, "go")],
    };
    let additions = r#"
        duration = "3d"
        poll_interval = "5m"
        indexers = [{ name = "new", capacity = "1PB" }]
    "#;
    let scenario = Scenario::from_live(&snapshot, Some(scenario(additions))).unwrap();
    let outcome = try_seed(&scenario, &COUNTING, 1).unwrap();
    assert_eq!(frozen(&outcome), [("go", true)]);
    assert_near(outcome.frozen[0].at_seconds / 86_400.0, 2.0, 0.1);
}

#[test]
fn the_page_keeps_outside_text_as_text_and_fetches_nothing() {
    let text = format!("description = '<b id=x>'\n{}", UNEVEN.replace("small", "<script>"));
    let scenario = Scenario::parse("</title><img>", &text).unwrap();
    let contender = Contender { name: "<iframe>".into(), ..COUNTING.clone() };
    let page = Comparison::run(&scenario, &[contender], 1..=1, &|_| ()).unwrap().page();
    assert!(page.contains("<b>&lt;script&gt;</b> froze itself"));
    for forbidden in ["<script", "<img", "<iframe", "<b id", "://", "NaN"] {
        assert!(!page.contains(forbidden), "{forbidden}");
    }
}

#[test]
fn every_built_in_scenario_and_example_reads() {
    let example = ("million", include_str!("../../../examples/scenarios/million.toml"));
    for (name, text) in Scenario::builtins().chain([example]) {
        assert!(!Scenario::parse(name, text).unwrap().description().is_empty());
    }
}

#[test]
fn a_scenario_as_windows_saves_it_or_people_type_it_is_the_same() {
    let typed = UNEVEN.replace("20d", " 20 Days").replace("2h", "2H").replace("1TB", "1 tb");
    let saved = format!("\u{feff}{}", typed.replace('\n', "\r\n"));
    assert_eq!(scenario(&saved), scenario(UNEVEN));
}

#[test]
fn a_mistake_in_a_scenario_is_named() {
    let mistakes = [
        ("duration =", "length =", "unknown field `length`, expected one of"),
        ("\"20d\"", "20", "20 is not a time; write one such as"),
        ("\"20d\"", "\"0s\"", "line 2"),
        ("\"20d\"", "\"1h\"", "make 0 polls"),
        ("\"2h\"", "\"1ms\"", "make 1728000000 polls"),
        ("\"1TB\"", "\"4\"", "\"4\" is not a size"),
        ("\"1TB\"", "[]", "[] is not a size"),
        ("\"1TB\"", "\"1TB\", joins = \"1y\"", "indexer small: joins is 1year"),
        ("\"1TB\"", "\"1TB\", used_percent = nan", "must be from 0 to 100"),
        ("\"7TB\"", "\"7TB\", used_percent = 99", "past final_fill_percent at the start"),
        ("medium", "small", "two indexers are named \"small\""),
        ("final_fill_percent = 60", "replication = 4", "replication is 4"),
        ("count = 30", "count = 0", "there are no publishers"),
        ("count = 30", "count = 9_000_000_000", "the most is 5000000"),
        ("count = 30", "rate = 0", "nothing is published"),
        ("count = 30", "on = [\"tiny\"]", "number 1: no indexer is named \"tiny\""),
        ("count = 30", "placed = true, arrive_from = \"1d\"", "cannot arrive later"),
        ("\"6h\"", "\"1ms\"", "make them rarer"),
    ];
    for (right, wrong, expected) in mistakes {
        let scenario = Scenario::parse("test.toml", &UNEVEN.replace(right, wrong));
        let error =
            format!("{:#}", scenario.and_then(|it| try_seed(&it, &COUNTING, 1)).unwrap_err());
        assert!(error.starts_with("test.toml: ") && error.contains(expected), "{error}");
    }
}
