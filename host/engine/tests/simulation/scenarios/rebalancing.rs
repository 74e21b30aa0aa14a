//! The limits on a rebalancing policy, which here wants every publisher moved all the time.

use std::time::Duration;

use super::*;
use crate::{
    indexer::Kind::*,
    names::{A, B, Q},
};

const HOUR: u64 = 3_600;

#[test]
fn moves_are_limited_by_the_hour_across_restarts() {
    let mut world = pool_with(&[Usher, Usher], |world| {
        world.config.rebalance.continuous = true;
        world.config.rebalance.max_moves_per_hour = 3;
    });
    (0..10).for_each(|number| world.advertise(Pub(number)));
    let moves =
        |world: &mut World| world.calls().iter().filter(|it| it.contains("Handoff")).count();
    world.run(HOUR / 4);
    world.restart_host(Folder::Kept);
    world.run(HOUR / 2);
    assert_eq!(moves(&mut world), 3);
    world.run(HOUR / 2);
    assert_eq!(moves(&mut world), 3);
}

#[test]
fn a_publisher_stays_put_and_for_longer_does_not_go_back() {
    let mut world = pool_with(&[Usher, Usher], |world| {
        world.config.rebalance.min_stay = Duration::from_mins(10);
    });
    world.advertise(P);
    assert_eq!(world.rebalance(), 1);
    world.settle();
    assert_eq!((world.rebalance(), world.active(P)), (0, vec![B]));
    for (minutes, holder) in [(11, B), (30, A)] {
        world.run(minutes * 60);
        world.rebalance();
        world.settle();
        assert_eq!(world.active(P), [holder]);
    }
}

#[test]
fn nothing_is_moved_off_a_go_indexer_or_onto_a_cordoned_one() {
    let mut world = pool_with(&[Go, Usher], |world| world.config.freeze_policy = true);
    world.advertise(P);
    world.advertise(Q);
    world[A].usage = 87.0;
    world.settle();
    world.calls();
    world.rebalance();
    world.settle();
    assert_eq!(world.calls(), [""; 0]);
}
