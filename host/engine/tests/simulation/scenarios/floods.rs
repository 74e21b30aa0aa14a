//! More than the host can hold.

use std::{assert_matches, ops::Range, sync::Arc};

use usher_engine::{Event, Refusal};

use super::*;
use crate::{
    indexer::Kind::*,
    names::{A, B, C, D, address},
    world::Health,
};

impl World {
    /// Has each publisher announce at once, and returns the refusals.
    fn flood(&mut self, publishers: Range<u32>) -> Vec<Refusal> {
        publishers.filter_map(|number| self.publish(Pub(number)).err()).collect()
    }

    fn evicted(&mut self) -> usize {
        let count =
            |event: &Event| if let Event::Evicted { count, .. } = event { *count } else { 0 };
        self.host().events.iter().map(count).sum()
    }
}

#[test]
fn a_whole_network_announcing_at_once_gets_in() {
    let mut world =
        pool_with(&[Usher, Usher, Usher, Usher], |world| world.trace = Default::default());
    assert_eq!(world.flood(0..100_000), []);
    while !world.engine().is_drained() {
        world.run(1);
    }
    let indexed = |site: Site| world[site].publishers(|chain| chain.indexed != 0).len();
    assert_eq!([A, B, C, D].map(indexed), [25_000; 4]);
}

#[test]
fn new_publishers_put_off_the_routine_read_of_provider_records() {
    let mut world = pool_with(&[Go], |world| world.trace = Default::default());
    assert_eq!(world.flood(0..10_000), []);
    world.run(45);
    assert_eq!(world[A].provider_reads, 1);
    world.run(45);
    assert_eq!(world[A].provider_reads, 2);
}

#[test]
fn past_the_limit_new_publishers_are_refused_and_known_ones_go_on() {
    let mut world = pool_with(&[Go], |world| {
        (world.config.limits.new_publisher_burst, world.config.limits.new_publishers_per_hour) =
            (501, 60);
    });
    world.advertise(P);
    assert_eq!(world.flood(1..503), [Refusal::TooManyNewPublishers; 2]);
    world.run_for(std::time::Duration::from_millis(100));
    world.publish(P).unwrap();
    world.run_for(std::time::Duration::from_millis(50));
    assert!(world[A].told(P) == 2 && world.engine().totals().queued > 0);
    assert!(world.concerns()[0].starts_with("new publishers are being turned away"));

    world.run(60);
    assert_eq!(world.flood(501..503).len(), 1, "one more gets in each minute");
}

#[test]
fn a_full_pool_takes_no_new_publisher() {
    let mut world = pool_with(&[Go], |world| world.config.limits.max_publishers = 3);
    assert_eq!(world.flood(0..4), [Refusal::TooManyNewPublishers]);
    assert_eq!(world.flood(0..3), []);
}

#[test]
fn a_publisher_cannot_get_in_small_and_then_swell() {
    let mut world = pool_with(&[Go], |world| world.config.limits.new_publisher_burst = 1);
    world.advertise(P);
    let (now, mut large) = (world.now, P.announce(2));
    large.addrs = (0..1_000).map(address).collect();
    world.host().engine.handle_announce(now, Arc::new(large)).unwrap();
    let call = std::iter::from_fn(|| world.host().engine.poll_call()).last().unwrap();
    assert_matches!(call.request, Request::Announce(sent) if sent.addrs.len() == 1_000);
    let (_, kept) = world.engine().publisher(&P.id()).unwrap().last_announce().unwrap();
    assert_eq!(kept.addrs.len(), 11);
}

#[test]
fn a_slow_target_fills_the_queue_and_then_announces_get_a_503() {
    let mut world = pool_with(&[Relay], |world| world.config.limits.queue_bytes = 100_000);
    let refusals = world.flood(0..1_000);
    assert!(refusals.len() > 700 && refusals.iter().all(|&it| it == Refusal::QueuesFull));
    assert!(refusals[0].retry_after().is_some());
    world.settle();
    assert_eq!((world[A].chains.len() + refusals.len(), world.evicted()), (1_000, 0));
}

#[test]
fn what_is_owed_to_a_dead_target_is_evicted_and_counted_first() {
    let mut world = pool_with(&[Relay, Relay], |world| world.config.limits.queue_bytes = 100_000);
    world.set_health(A, Health::Down);
    world.advertise(P);
    world.run(11);
    for batch in 0..20 {
        assert_eq!(world.flood(1 + batch * 50..51 + batch * 50), []);
        world.run(1);
    }
    assert_eq!(world[B].chains.len(), 1_001);
    let totals = world.engine().totals();
    assert!(totals.queue_bytes <= 100_000);
    assert_eq!(world.evicted() + totals.announces_owed, 1_001);
}

#[test]
fn a_holder_that_comes_back_gets_the_heads_that_were_evicted() {
    let mut world = pool_with(&[Go], |world| world.config.limits.queue_bytes = 20_000);
    world.flood(0..200);
    world.settle();
    world.set_health(A, Health::Down);
    world.advertise(P);
    world.run(11);
    assert_eq!(world.flood(0..200), []);
    assert!(world.evicted() > 100);
    world.set_health(A, Health::Up);
    world.settle();
}
