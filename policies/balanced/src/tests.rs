use usher_policy::{
    Cause, Holder, Indexer, IndexerState, Movable, Placement, PlacementRequest, Publisher,
    Rebalance, RebalanceRequest,
};

use super::*;

const TB: u64 = 1_000_000_000_000;

fn usher(name: &str, terabytes: u64, usage: f64, rates: &[f64]) -> Indexer {
    Indexer {
        capacity_bytes: Some(terabytes * TB),
        usage_percent: Some(usage),
        multihashes: Some(0),
        assignments: rates.len() as u32,
        ingest_rate: Some(rates.iter().sum()),
        ..Indexer::named(name)
    }
}

fn go(name: &str, usage: f64, growth: f64, assignments: u32) -> Indexer {
    Indexer {
        usage_percent: Some(usage),
        growth_percent_per_day: Some(growth),
        assignments,
        unmeasured_assignments: assignments,
        ..Indexer::named(name)
    }
}

fn order(request: &PlacementRequest) -> Vec<&str> {
    request.ranked_names(&Balanced::default().rank(request))
}

/// How many of `count` unmeasured publishers each indexer gets, if they come before any reading.
fn burst<const N: usize>(pool: [Indexer; N], count: u32) -> [u32; N] {
    let (mut request, mut taken) = (PlacementRequest::among(pool), [0; N]);
    for _ in 0..count {
        let chosen = Balanced::default().rank(&request).ranked[0].candidate as usize;
        request.candidates[chosen].indexer.assignments += 1;
        request.candidates[chosen].indexer.unmeasured_assignments += 1;
        taken[chosen] += 1;
    }
    taken
}

/// Each publisher is named for its indexer and its rate.
fn moves(pool: &[(&str, &[f64])], change: impl FnOnce(&mut RebalanceRequest)) -> Vec<String> {
    let mut request = RebalanceRequest { max_moves: 20, ..RebalanceRequest::default() };
    for (indexer, (name, rates)) in (0..).zip(pool) {
        request.indexers.push(usher(name, 10, 10.0, rates));
        request.movable.extend(rates.iter().map(|&rate| {
            let (id, ingest_rate) = (format!("{name}{rate}"), Some(rate));
            Movable { publisher: Publisher { id, ingest_rate, ..Publisher::default() }, indexer }
        }));
    }
    change(&mut request);
    let plan = Balanced::default().plan(&request);
    plan.iter().map(|step| request.movable[step.movable as usize].publisher.id.clone()).collect()
}

#[test]
fn the_longest_runway_wins_over_the_fewest_publishers_and_the_emptiest_disk() {
    let mut request = PlacementRequest::among([
        usher("few", 10, 50.0, &[9_000.0]),
        usher("empty", 1, 0.0, &[500.0, 500.0]),
        usher("slow", 10, 50.0, &[300.0, 300.0, 300.0]),
    ]);
    request.publisher.ingest_rate = Some(100.0);
    assert_eq!(order(&request), ["slow", "empty", "few"]);

    let reason = &Balanced::default().rank(&request).ranked[1].reason;
    assert_eq!(reason, "would have a runway of 467 days");
}

#[test]
fn a_heavy_publisher_goes_to_a_large_disk_and_a_light_one_to_an_idle_disk() {
    let mut request =
        PlacementRequest::among([usher("idle", 1, 0.0, &[]), usher("large", 20, 0.0, &[1_000.0])]);
    request.publisher.ingest_rate = Some(5_000.0);
    assert_eq!(order(&request), ["large", "idle"]);
    request.publisher.ingest_rate = Some(5.0);
    assert_eq!(order(&request), ["idle", "large"]);
}

#[test]
fn a_burst_is_spread_by_room_whatever_is_known() {
    let sizes = [usher("a", 1, 0.0, &[]), usher("b", 2, 0.0, &[]), usher("c", 4, 0.0, &[])];
    assert_eq!(burst(sizes, 70), [10, 20, 40]);
    assert_eq!(burst(["a", "b", "c"].map(Indexer::named), 30), [10, 10, 10]);
    let [slower, faster] = burst([go("a", 10.0, 0.10, 20), go("b", 10.0, 0.11, 20)], 100);
    assert!(slower > faster && faster > 30, "{slower} and {faster}");
}

#[test]
fn go_indexers_are_judged_by_growth() {
    let pool = [go("fast", 20.0, 2.0, 5), go("full", 85.0, 0.5, 5), go("slow", 40.0, 0.2, 9)];
    assert_eq!(order(&PlacementRequest::among(pool)), ["slow", "fast", "full"]);
}

#[test]
fn a_disk_that_is_past_full_or_of_no_size_ranks_last_but_is_not_refused() {
    let pool =
        [usher("over", 9, 100.0, &[]), usher("none", 0, 0.0, &[]), usher("ok", 1, 80.0, &[9.0])];
    assert_eq!(order(&PlacementRequest::among(pool)), ["ok", "over", "none"]);
}

#[test]
fn replicas_are_kept_apart_before_all_else() {
    let zoned = |name, terabytes, zone| usher(name, terabytes, 0.0, &[]).with_label("zone", zone);
    let mut request = PlacementRequest::among([zoned("eu", 9, "eu"), zoned("us", 1, "us")]);
    request.holders.push(Holder { indexer: zoned("holder", 1, "eu"), active: true });
    assert_eq!(order(&request), ["us", "eu"]);
    request.holders[0].active = false;
    assert_eq!(order(&request), ["eu", "us"]);
}

#[test]
fn existing_data_counts_only_for_a_replica_that_would_start_from_the_beginning() {
    let mut request = PlacementRequest::among([usher("a", 9, 0.0, &[]), usher("b", 1, 0.0, &[])]);
    request.candidates[1].has_data = true;
    assert_eq!(order(&request), ["b", "a"]);
    request.cause = Cause::Move;
    assert_eq!(order(&request), ["a", "b"]);
}

#[test]
fn the_best_of_a_large_pool_comes_first() {
    let pool = (0..1_000).map(|it| usher(&it.to_string(), 1 + it * 37 % 1_000, 0.0, &[]));
    assert_eq!(order(&PlacementRequest::among(pool))[..2], ["27", "54"]);
}

#[test]
fn an_idle_indexer_gets_its_share_in_few_moves() {
    let pool: &[(_, &[_])] = &[("a", &[50.0, 40.0, 2.0, 1.0]), ("b", &[60.0, 30.0]), ("new", &[])];
    assert_eq!(moves(pool, |_| ()), ["a50"]);
    assert_eq!(moves(pool, |it| it.max_moves = 0), [""; 0]);
    assert_eq!(moves(pool, |it| it.indexers[2].state = IndexerState::Cordoned), [""; 0]);
}

#[test]
fn nothing_moves_in_a_pool_that_is_nearly_even_or_that_no_move_would_help() {
    assert_eq!(moves(&[("a", &[50.0, 40.0, 10.0]), ("b", &[70.0])], |_| ()), [""; 0]);
    assert_eq!(moves(&[("a", &[900.0, 3.0, 2.0]), ("b", &[5.0])], |_| ()), [""; 0]);
    assert_eq!(moves(&[("a", &[0.0, 0.0]), ("b", &[])], |_| ()), [""; 0]);
}

#[test]
fn a_replica_is_not_sent_to_where_the_other_is() {
    let pool: &[(_, &[_])] = &[("a", &[10.0, 11.0, 1.0]), ("b", &[1.0])];
    let same_publisher = |it: &mut RebalanceRequest| {
        it.movable.drain(1..3);
        it.movable[1].publisher.id = "a10".into();
    };
    assert_eq!(moves(pool, same_publisher), [""; 0]);
}

#[test]
fn a_setting_out_of_range_is_named() {
    let problem = Balanced { tolerance: 0.5, ..Balanced::default() }.validate();
    assert_eq!(problem.unwrap_err(), "tolerance is 0.5, but must be from 1 to 1000");
}
