//! Indexers that are lost, and what they held.

use usher_engine::Progress;

use super::*;
use crate::{
    indexer::Kind::*,
    names::{A, B, C},
    world::{Health, Mishap},
};

/// `A` has the first advertisement, and `B`, which is active, the second.
fn handed_off(kind: Kind) -> World {
    let mut world = pool_with_p_on_a(&[kind; 3]);
    world.order(Command::Drain(A.name()));
    world.advertise(P);
    world.calls();
    world
}

#[test]
fn forgetting_the_active_holder_hands_off_again_from_its_predecessor() {
    let mut world = handed_off(Go);
    world.set_health(B, Health::Destroyed);
    world.order(Command::Forget(B.name()));
    assert_eq!((world.calls(), world.ads(C, P)), (vec!["c: Handoff p0 from a".into()], vec![2]));
}

#[test]
fn forgetting_a_former_holder_resyncs_the_active_one_even_if_it_never_told_its_id() {
    for restart in [false, true] {
        let mut world = handed_off(Go);
        world.set_health(A, Health::Destroyed);
        if restart {
            world.restart_host(Folder::Deleted);
            world.run(1);
        }
        world.order(Command::Forget(A.name()));
        assert_eq!((world.calls(), world.ads(B, P)), (vec!["b: Resync p0".into()], vec![1, 2]));
        assert_eq!(world.concerns(), ["a is forgotten"]);
    }
}

#[test]
fn a_quiet_publisher_is_indexed_again_though_the_host_restarts_half_way() {
    let mut world = pool_with_p_on_a(&[Usher, Usher]);
    world.restart_host(Folder::Deleted);
    world.run(1);
    world.set_health(A, Health::Destroyed);
    world.command(&Command::Forget(A.name())).unwrap();
    world.restart_host(Folder::Kept);
    world.settle();
    assert_eq!(world.ads(B, P), [1]);
}

#[test]
fn an_indexer_that_comes_back_empty_has_its_parts_indexed_again_unasked() {
    for (wiped, heir, ads) in [(A, B, vec![1, 2]), (B, B, vec![2])] {
        let mut world = handed_off(Usher);
        world.wipe(wiped);
        world.settle();
        assert_eq!((world.ads(heir, P), world.concerns()), (ads, vec![]));
    }
}

#[test]
fn dropping_a_former_holder_is_reported_until_it_is_forgotten() {
    let mut world = handed_off(Usher);
    world.config.pool.remove(0);
    world.reload().unwrap();
    world.run(60);
    let lost = world[A].id.to_string();
    assert_eq!(
        world.concerns(),
        [format!("{lost} no longer holds its part of the content of 1 publisher")]
    );
    world.order(Command::Forget(lost));
    assert_eq!((world.ads(B, P), world.concerns()), (vec![1, 2], vec![]));
}

#[test]
fn a_gap_that_no_holder_would_name_is_mended_at_once() {
    let mut world = handed_off(Usher);
    world.order(move_to(P, C));
    world.order(move_to(P, B));
    world.replace(A, Usher);
    world.settle();
    assert_eq!(world.ads(B, P), [1, 2]);
}

#[test]
fn a_resync_that_reaches_a_go_holder_just_after_it_froze_is_asked_of_its_successor() {
    let mut world = handed_off(Go);
    world.set_health(A, Health::Destroyed);
    world.fill_up(B);
    world.order(Command::Forget(A.name()));
    assert_eq!(world.ads(C, P), [1, 2]);
}

#[test]
fn a_forgotten_indexer_that_returns_is_ignored_until_it_is_taken_back() {
    let mut world = pool_with_p_on_a(&[Usher, Usher]);
    world.set_health(A, Health::Down);
    world.order(Command::Forget(A.name()));
    world.set_health(A, Health::Up);
    world.settle();
    assert_eq!(world.concerns(), ["a is forgotten"]);
    world.command(&Command::Uncordon(A.name())).unwrap();
    world.run(1);
    assert!(world.concerns()[0].contains("more active holders"));
}

#[test]
fn a_successor_that_was_unassigned_and_starts_a_new_line_fetches_what_it_had_skipped() {
    for kind in [Go, Usher] {
        let mut world = handed_off(kind);
        world.order(Command::Cordon(C.name()));
        world.set_health(A, Health::Destroyed);
        world.run(10);
        world.by_hand(B, Request::Unassign(P.id()));
        world.run(60);
        world.command(&Command::Forget(A.name())).unwrap();
        world.restart_host(Folder::Kept);
        world.settle();
        assert_eq!(world.ads(B, P), [1, 2], "{kind:?}");
    }
}

#[test]
fn so_does_one_that_was_unassigned_before_any_list_showed_its_handoff() {
    for (kind, source_is_lost_first) in [(Go, true), (Go, false), (Usher, true)] {
        let mut world = pool_with_p_on_a(&[kind; 2]);
        world.command(&Command::Drain(A.name())).unwrap();
        world.run_until(|world| world[B].is_active(P));
        world.by_hand(B, Request::Unassign(P.id()));
        if source_is_lost_first {
            world.set_health(B, Health::Down);
        } else {
            world.run(60);
        }
        world.wipe(A);
        world.run(60);
        world.set_health(B, Health::Up);
        world.advertise(P);
        world.settle();
        assert_eq!(world.ads(B, P), [1, 2], "{kind:?}");
    }
}

#[test]
fn a_holder_that_was_emptied_and_restored_during_a_slow_release_hears_what_it_missed() {
    let mut world = pool_with_p_on_a(&[Usher, Usher]);
    world.script("FreezePublisher", Mishap::Late);
    world.command(&move_to(P, B)).unwrap();
    world.wipe(A);
    world.advertise(P);
    world.run(5);
    world.by_hand(A, Request::Assign(P.id()));
    world.settle();
    assert_eq!(world[A].told(P), 2);
}

#[test]
fn forgetting_the_source_of_a_move_finishes_though_the_target_has_the_publisher_already() {
    let mut world = pool_with_p_on_a(&[Usher, Usher]);
    world.script("FreezePublisher", Mishap::RequestLost);
    world.command(&move_to(P, B)).unwrap();
    world.by_hand(B, Request::Assign(P.id()));
    world.run(20);
    world.set_health(A, Health::Destroyed);
    world.command(&Command::Forget(A.name())).unwrap();
    assert_eq!(world.engine().progress(&Command::Forget(A.name())), Ok(Progress::Done));
}

#[test]
fn a_gap_is_mended_when_a_former_holder_lists_the_publisher_again_unasked() {
    let mut world = handed_off(Go);
    world.order(Command::Drain(B.name()));
    world.advertise(P);
    world.by_hand(B, Request::Unassign(P.id()));
    world.restart_host(Folder::Deleted);
    world.run(1);
    // It assigns itself when it restarts, and no longer names `A`.
    world.set_health(B, Health::Down);
    world.set_health(B, Health::Up);
    world.settle();
    assert_eq!(world.ads(C, P), [1, 2, 3]);
}

#[test]
fn forgetting_the_first_holder_mends_a_line_that_came_back_past_a_go_indexer() {
    let mut world = pool_with_p_on_a(&[Usher, Usher, Go, Usher]);
    [B, C].into_iter().for_each(|site| world.order(move_to(P, site)));
    [A, B].into_iter().for_each(|site| world.order(Command::Cordon(site.name())));
    world.order(Command::Drain(C.name()));
    world.order(Command::Uncordon(B.name()));
    world.order(move_to(P, B));
    world.set_health(A, Health::Destroyed);
    world.order(Command::Forget(A.name()));
    assert_eq!(world.ads(B, P), [1]);
}
