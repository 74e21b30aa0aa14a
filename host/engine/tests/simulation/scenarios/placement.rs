//! Exact replication, and the options that a policy gets.

use usher_engine::Exclusion;

use super::*;
use crate::{
    indexer::Kind::*,
    names::{A, B, C, Q},
    world::{Health, Mishap, Temper},
};

#[test]
fn a_burst_is_spread_because_assignments_in_flight_count() {
    let mut world = pool_with(&[Go, Usher, Go], |world| world.config.replication = 2);
    (0..30).for_each(|number| _ = world.publish(Pub(number)));
    world.settle();
    assert_eq!([A, B, C].map(|site| world[site].chains.len()), [20, 20, 20]);
}

#[test]
fn an_unclear_reply_is_settled_from_the_list_and_never_by_trying_elsewhere() {
    for mishap in [Mishap::ReplyLost, Mishap::RequestLost, Mishap::Straggles, Mishap::ProxyGivesUp]
    {
        let mut world = pool(&[Go, Go]);
        world.script("Assign", mishap);
        world.advertise(P);
        world.settle();
        assert_eq!(world.active(P), [A], "{mishap:?}");
    }
}

#[test]
fn an_indexer_that_cannot_be_reached_or_has_just_frozen_is_passed_over() {
    let mut world = pool(&[Go, Go, Go]);
    world.set_health(A, Health::Down);
    world.fill_up(B);
    world.advertise(P);
    assert_eq!(world.active(P), [C]);
}

#[test]
fn an_assignment_that_a_hung_indexer_sits_on_outlasts_the_host() {
    let mut world = pool(&[Go, Go]);
    world.set_health(A, Health::Hung);
    world.advertise(P);
    world.restart_host(Folder::Deleted);
    world.advertise(P);
    world.run(600);
    assert_eq!(world.waiting(P), Some(&Wait::UnreadIndexers));
    world.set_health(A, Health::Up);
    world.settle();
    assert_eq!(world.active(P), [A]);
}

#[test]
fn one_replica_is_held_back_for_each_unread_indexer() {
    let mut world = pool_with(&[Go, Go, Go], |world| {
        world.config.replication = 2;
        world.set_health(A, Health::Down);
    });
    world.advertise(P);
    assert_eq!(world.active(P), [B]);
    assert_eq!(world.concerns()[0], "a has not been read yet: connection refused");
    world.set_health(A, Health::Up);
    world.settle();
    assert_eq!(world.active(P), [A, B]);
}

#[test]
fn an_offline_holder_is_not_replaced() {
    let mut world = pool_with_p_on_a(&[Go, Go]);
    world.set_health(A, Health::Down);
    world.advertise(P);
    world.run(3_600);
    assert_eq!(world.active(P), [A]);
    assert_eq!(world.concerns(), ["a is offline: connection refused"]);
}

#[test]
fn a_surplus_made_by_hand_is_served_and_reported_but_not_trimmed() {
    let mut world = pool_with_p_on_a(&[Usher, Usher]);
    world.by_hand(B, Request::Assign(P.id()));
    world.settle();
    assert_eq!((world.active(P), world.ads(B, P)), (vec![A, B], vec![1]));
    assert_eq!(
        world.concerns(),
        ["1 publisher with more active holders than Replication asks for"]
    );

    world.order(Command::Move { publisher: P.id(), from: Some(B.name()), to: None });
    assert_eq!((world.active(P), world.concerns()), (vec![A], vec![]));
}

#[test]
fn a_refused_forward_has_every_list_read_so_a_move_by_hand_is_followed() {
    let mut world = pool_with_p_on_a(&[Go, Go, Go]);
    world.by_hand(A, Request::Unassign(P.id()));
    world.by_hand(C, Request::Assign(P.id()));
    world.advertise(P);
    assert_eq!((world.active(P), world.ads(C, P)), (vec![C], vec![1, 2]));
}

#[test]
fn a_restart_without_the_folder_changes_nothing() {
    let mut world = pool_with_p_on_a(&[Usher, Usher, Go]);
    world.order(move_to(P, B));
    world.calls();
    world.restart_host(Folder::Deleted);
    world.advertise(P);
    world.settle();
    assert_eq!((world.calls(), world.ads(B, P)), (vec![], vec![2]));
}

#[test]
fn presets_bound_placement_and_have_their_own_replication() {
    let mut world = pool_with(&[Go, Go, Go], |world| {
        [B, C].into_iter().for_each(|site| world.preset(P, site));
        world.config.preset_replication = 2;
    });
    world.advertise(P);
    world.advertise(Q);
    assert_eq!([world.active(P), world.active(Q)], [vec![B, C], vec![A]]);
    world.fill_up(B);
    world.settle();
    assert_eq!(world.waiting(P), Some(&Wait::NoCandidates));
}

#[test]
fn a_publisher_waits_while_the_policy_fails_and_is_placed_when_it_is_swapped() {
    let mut world = pool_with(&[Go], |world| world.temper = Temper::Failing);
    world.advertise(P);
    world.run(600);
    assert_eq!(world.concerns(), ["1 publisher waiting: the policy failed: trap"]);
    world.swap_policy(Temper::Sensible);
    world.run(1);
    assert_eq!((world.active(P), world.concerns()), (vec![A], vec![]));
}

#[test]
fn a_slow_answer_is_checked_against_the_pool_as_it_is_by_then() {
    let mut world = pool(&[Go, Go]);
    world.publish(P).unwrap();
    world.order(Command::Cordon(A.name()));
    assert_eq!(world.calls(), ["b: Assign p0"]);
}

#[test]
fn a_question_says_why_each_indexer_is_left_out() {
    let mut world = pool_with_p_on_a(&[Go, Go, Go, Go, Go]);
    world.fill_up(B);
    world.set_health(C, Health::Down);
    world.command(&Command::Cordon("d".into())).unwrap();
    world.run(6);
    let now = world.now;
    let question = world.host().engine.rehearse_placement(now, P.id());
    let reasons: Vec<Exclusion> = question.excluded.into_iter().map(|(_, why)| why).collect();
    use Exclusion::*;
    assert_eq!(reasons, [Holder, Frozen, Offline, Cordoned]);
    assert_eq!(question.request.candidates.len(), 1);
}

#[test]
fn a_holder_that_lost_a_publisher_is_read_again_while_a_late_call_could_give_it_back() {
    // The seed decides when the first call lands.
    for seed in 0..20 {
        let mut world = World::new(seed, &[Go, Go]);
        world.start_host(Folder::Deleted);
        world.run(1);
        world.script("Assign", Mishap::Straggles);
        world.publish(P).unwrap();
        world.run_until(|world| world[A].told(P) == 1);
        world.command(&Command::Cordon(A.name())).unwrap();
        world.wipe(A);
        world.publish(P).unwrap();
        world.settle();
        assert_eq!(world.active(P).len(), 1);
    }
}
