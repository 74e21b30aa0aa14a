//! What a 204 means.

use std::sync::Arc;

use usher_engine::{Admission, Refusal};

use super::*;
use crate::{
    indexer::Kind::*,
    names::{A, B, C, Q, address},
    world::{Health, Mishap},
};

#[test]
fn a_target_that_comes_back_gets_only_the_latest_head() {
    let mut world = pool_with(&[Relay], |world| world.set_health(A, Health::Down));
    (0..50).for_each(|_| world.advertise(P));
    assert_eq!(world.concerns(), ["1 announce owed to http://forward.a: connection refused"]);
    world.set_health(A, Health::Up);
    world.settle();
    assert_eq!((world[A].told(P), world.served.len()), (50, 1));
}

#[test]
fn a_hung_peer_delays_no_other() {
    let mut world = pool(&[Go, Relay, Relay]);
    [A, B].into_iter().for_each(|site| world.set_health(site, Health::Hung));
    (0..500).for_each(|number| _ = world.publish(Pub(number)));
    world.run(1);
    assert_eq!(world[C].chains.len(), 500);
}

#[test]
fn a_repeat_is_dropped_only_if_its_addresses_match_too_and_not_for_long() {
    let mut world = pool_with_p_on_a(&[Go]);
    assert_eq!(world.announce(P, 0), Ok(Admission::Repeat));
    world.run(61);
    assert_eq!(world.announce(P, 0), Ok(Admission::Accepted));

    let (now, mut moved) = (world.now, P.announce(1));
    moved.addrs = vec![address(80)];
    assert_eq!(world.host().engine.handle_announce(now, Arc::new(moved)), Ok(Admission::Accepted));
}

#[test]
fn without_resend_a_holder_gets_only_the_announce_that_follows_its_assignment() {
    let mut world = pool_with(&[Go, Relay], |world| world.config.resend_http = false);
    (0..3).for_each(|_| world.advertise(P));
    assert_eq!([world[A].told(P), world[B].told(P)], [1, 3]);
}

#[test]
fn a_shutdown_places_and_delivers_what_was_accepted_and_refuses_the_rest() {
    let mut world = pool(&[Go, Relay]);
    world.script("Assign", Mishap::ReplyLost);
    world.publish(P).unwrap();
    world.host().engine.handle_shutdown();
    assert_eq!(world.publish(P), Err(Refusal::ShuttingDown));
    assert!(world.stop_oldest_host());
    assert_eq!([world[A].told(P), world[B].told(P)], [1, 1]);
}

#[test]
fn a_shutdown_does_not_wait_for_a_dead_target() {
    let mut world = pool_with(&[Relay], |world| world.set_health(A, Health::Down));
    world.advertise(P);
    assert!(world.stop_oldest_host());
}

#[test]
fn a_holder_that_refused_gets_the_announce_if_its_list_still_has_the_publisher() {
    let mut world = pool_with_p_on_a(&[Go]);
    world.by_hand(A, Request::Unassign(P.id()));
    world.script("Status", Mishap::RequestLost);
    world.publish(P).unwrap();
    world.run(3);
    world.by_hand(A, Request::Assign(P.id()));
    world.settle();
    assert_eq!(world[A].told(P), 2);
}

#[test]
fn a_holder_that_has_blocked_a_publisher_is_not_pestered() {
    let mut world = pool_with_p_on_a(&[Go]);
    world.served.clear();
    world[A].chain(P).blocked = true;
    world.publish(P).unwrap();
    world.run(600);
    assert_eq!((world.served.len(), world.engine().is_drained()), (3, true));
}

#[test]
fn a_holder_that_is_listed_but_cannot_be_read_again_gets_the_announce() {
    let mut world = pool_with(&[Go], |it| it.config.poll_interval = Duration::from_millis(200));
    world.script("Assign", Mishap::ReplyLost);
    world.advertise(P);
    world.run(2);
    (0..1000).for_each(|_| world.script("Status", Mishap::Refused));
    world.run(20);
    assert_eq!(world[A].told(P), 1);
}

#[test]
fn a_holder_that_is_back_gets_the_latest_head_rather_than_a_retry_from_before() {
    let mut world = pool_with_p_on_a(&[Usher]);
    world.advertise(Q);
    (0..4).for_each(|_| world.script("Announce p0", Mishap::Refused));
    world.script("Announce p0", Mishap::RequestLost);
    world.script("Assign p0", Mishap::ReplyLost);
    world.publish(P).unwrap();
    world.run(8);
    // Each refusal of `Q` has the list read: first without `P`, and then with it.
    world.wipe(A);
    world.advertise(Q);
    world.publish(P).unwrap();
    world.by_hand(A, Request::Unassign(Q.id()));
    world.advertise(Q);
    world.settle();
    assert_eq!(world[A].told(P), 3);
}
