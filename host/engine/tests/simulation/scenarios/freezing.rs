//! What the host makes of a freeze policy, which here cordons at 85% and freezes at 90%.

use super::*;
use crate::{
    indexer::Kind::*,
    names::{A, B, C, Q},
    world::{Health, Temper},
};

fn watched(usages: &[f64], prepare: impl FnOnce(&mut World)) -> World {
    pool_with(&vec![Go; usages.len()], |world| {
        world.config.freeze_policy = true;
        world.sites().zip(usages).for_each(|(site, &usage)| world[site].usage = usage);
        prepare(world);
    })
}

#[test]
fn the_fullest_goes_first_and_enough_are_left_unfrozen() {
    let mut world = watched(&[91.0, 93.0, 92.0], |_| {});
    world.settle();
    assert_eq!(world.calls(), ["b: Freeze", "c: Freeze"]);
    assert!(world.concerns()[0].starts_with("a should be frozen, but fewer than 1 unfrozen"));
}

#[test]
fn a_cordon_by_policy_is_passed_over_unless_all_have_one_and_lifts_by_itself() {
    let mut world = watched(&[87.0, 10.0], |_| {});
    world.advertise(P);
    world[B].usage = 87.0;
    world.run(6);
    world.advertise(Q);
    assert_eq!([world.active(P), world.active(Q)], [[B], [A]]);
    world[B].usage = 10.0;
    world.run(6);
    world.advertise(Pub(2));
    assert_eq!(world.active(Pub(2)), [B]);
}

#[test]
fn an_indexer_whose_publishers_would_be_stranded_is_not_frozen() {
    let mut world = watched(&[10.0, 10.0], |world| world.preset(P, A));
    world.advertise(P);
    world[A].usage = 92.0;
    world.settle();
    assert!(!world[A].frozen);
    assert!(
        world.concerns().iter().any(|it| it.contains("1 of its publishers would have nowhere"))
    );
}

#[test]
fn an_indexer_without_a_find_url_is_never_frozen_and_status_says_so() {
    let mut world = watched(&[92.0, 10.0], |world| world.config.pool[0].find_url = None);
    world.settle();
    assert!(!world[A].frozen);
    assert!(world.concerns()[0].contains("no FindURL"));
}

#[test]
fn nothing_is_frozen_on_an_old_reading_or_towards_an_offline_indexer() {
    let mut world = watched(&[92.0, 92.0, 10.0], |world| world.temper = Temper::Failing);
    assert!(world.concerns()[0].starts_with("the freeze policy failed"));
    [A, C].into_iter().for_each(|site| world.set_health(site, Health::Hung));
    world.run(30);
    world.swap_policy(Temper::Sensible);
    world.run(60);
    world[A].usage = 10.0;
    assert_eq!(world.calls(), [""; 0]);
    world.set_health(A, Health::Up);
    world.run(10);
    assert_eq!(world.calls(), ["b: Freeze"]);
}

#[test]
fn growth_is_unknown_until_a_burst_cannot_pass_for_a_trend() {
    let mut world = watched(&[10.0], |_| {});
    let growth = |world: &World| world.engine().indexers().next()?.facts.growth_percent_per_day;
    world[A].usage = 11.0;
    world.run(30);
    assert_eq!(growth(&world), None);
    world.run(834);
    assert_eq!(growth(&world).map(|growth| (growth / 10.0).round()), Some(10.0));
}

#[test]
fn an_assignment_in_doubt_on_an_offline_indexer_is_not_somewhere_to_go() {
    let mut world = pool_with(&[Go, Go, Go], |world| {
        [A, B].into_iter().for_each(|site| world.preset(P, site));
    });
    world.set_health(A, Health::Hung);
    world.advertise(P);
    world.by_hand(B, Request::Assign(P.id()));
    world.run(30);
    assert!(world.refusal(Command::Freeze(B.name())).contains("nowhere to go"));
}
