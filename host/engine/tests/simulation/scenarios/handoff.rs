//! Where a successor starts.

use usher_engine::Phase;

use super::*;
use crate::{
    indexer::Kind::*,
    names::{A, B, C, D, Q},
    world::{Health, Mishap},
};

impl World {
    fn freeze_and_settle(&mut self, site: Site) {
        self.fill_up(site);
        self.settle();
    }
}

#[test]
fn a_chain_is_split_at_each_freeze_between_any_kinds_of_indexer() {
    for kinds in [[Go, Go, Go], [Usher, Usher, Usher], [Go, Usher, Go], [Usher, Go, Usher]] {
        let mut world = pool_with_p_on_a(&kinds);
        for site in [A, B] {
            world.freeze_and_settle(site);
            world.advertise(P);
        }
        assert_eq!([A, B, C].map(|site| world.ads(site, P)), [[1], [2], [3]]);
        assert_eq!(world[A].told(P), 3, "a frozen holder still needs the removals");
    }
}

#[test]
fn a_go_source_with_no_freeze_point_lends_its_name_to_an_earlier_one() {
    let mut world = pool_with_p_on_a(&[Go, Go, Go]);
    world.freeze_and_settle(A);
    world.calls();
    world.freeze_and_settle(B);
    world.advertise(P);
    assert_eq!(world.calls(), ["c: Handoff p0 from b at a's point"]);
    assert_eq!(world.ads(C, P), [2]);
}

#[test]
fn a_go_handoff_that_answers_200_and_does_nothing_is_followed_by_an_assign() {
    let mut world = pool_with(&[Go, Go], |world| world.by_hand(A, Request::Assign(P.id())));
    world.fill_up(A);
    world.advertise(P);
    world.settle();
    assert_eq!(world.calls(), ["b: Handoff p0 from a", "b: Assign p0"]);
    assert_eq!(world.ads(B, P), [1]);
}

#[test]
fn a_handoff_that_a_frozen_go_indexer_accepts_is_handed_on() {
    let mut world = pool_with_p_on_a(&[Go, Go, Go]);
    world.script("Handoff", Mishap::Slow);
    world.fill_up(A);
    while world.engine().totals().in_progress == 0 {
        world.run_for(std::time::Duration::from_millis(1));
    }
    world.freeze_and_settle(B);
    world.advertise(P);
    assert!(world[B].assignment(P).is_some());
    assert_eq!((world.active(P), world.ads(C, P)), (vec![C], vec![2]));
}

#[test]
fn replicas_that_freeze_together_each_continue_their_own_line() {
    let mut world = pool_with(&[Go, Go, Go, Go], |world| world.config.replication = 2);
    world.advertise(P);
    world.fill_up(A);
    world.freeze_and_settle(B);
    let mut continued = [C, D].map(|site| world[site].assignment(P).unwrap().continued.unwrap());
    continued.sort();
    assert_eq!(continued, [world[A].id, world[B].id]);
}

#[test]
fn a_handoff_waits_for_its_source_rather_than_start_again() {
    let mut world = pool_with_p_on_a(&[Go, Go]);
    world.command(&Command::Cordon(B.name())).unwrap();
    world.freeze_and_settle(A);
    world.set_health(A, Health::Down);
    world.run(6);
    world.command(&Command::Uncordon(B.name())).unwrap();
    world.run(600);
    assert_eq!(world.waiting(P), Some(&Wait::SourceOffline(A.name())));
    world.set_health(A, Health::Up);
    world.advertise(P);
    world.settle();
    assert_eq!(world.ads(B, P), [2]);
}

#[test]
fn a_quiet_publisher_is_handed_off_by_a_host_that_never_heard_from_it() {
    let mut world = pool_with_p_on_a(&[Go, Go]);
    world.fill_up(A);
    world.restart_host(Folder::Deleted);
    world.settle();
    assert_eq!(world.active(P), [B]);
}

#[test]
fn a_line_that_came_back_past_a_go_indexer_still_finds_its_end() {
    let mut world = pool_with_p_on_a(&[Usher, Go, Usher, Usher]);
    world.order(move_to(P, B));
    world.advertise(P);
    world.order(Command::Cordon(A.name()));
    world.freeze_and_settle(B);
    world.order(Command::Uncordon(A.name()));
    world.order(move_to(P, A));
    world.advertise(P);
    world.order(Command::Cordon(C.name()));
    world.freeze_and_settle(A);
    world.advertise(P);
    assert_eq!([A, B, D].map(|site| world.ads(site, P)), [vec![1, 3], vec![2], vec![4]]);
}

#[test]
fn an_usher_successor_that_is_unassigned_at_once_is_followed_by_another_handoff() {
    let mut world = pool_with_p_on_a(&[Usher, Usher]);
    world.calls();
    world.fill_up(A);
    world.run_until(|world| world[B].is_active(P));
    world.by_hand(B, Request::Unassign(P.id()));
    world.settle();
    assert_eq!(world.calls(), ["b: Handoff p0 from a"; 2]);
}

#[test]
fn an_indexer_that_took_a_publisher_after_it_was_seen_frozen_is_read_again_before_a_handoff() {
    let mut world = pool(&[Go, Go]);
    world.script("Assign", Mishap::Slow);
    world.publish(P).unwrap();
    world.run_until(|world| world.engine().totals().in_progress == 1);
    world.fill_up(A);
    world.reload().unwrap();
    world.run_until(|world| world.engine().indexers().any(|it| it.phase == Phase::Frozen));
    world.wipe(A);
    world.settle();
    assert_eq!(world.active(P), [A]);
}

/// `B` has `Q`, and has just taken `P` at the second try. The first try may still be on its way.
fn moved_with_a_straggler(seed: u64) -> World {
    let mut world = pool_with_p_on_a(&[Usher; 3]);
    world.advertise(Q);
    world.rng = rand::SeedableRng::seed_from_u64(seed);
    world.script("Handoff", Mishap::Straggles);
    world.command(&move_to(P, B)).unwrap();
    world.run_until(|world| world[B].is_active(P) && world.engine().totals().in_progress == 0);
    world
}

#[test]
fn a_stalled_holder_is_not_released_while_a_late_handoff_could_undo_that() {
    for seed in 0..20 {
        let mut world = moved_with_a_straggler(seed);
        world.set_health(B, Health::Hung);
        world.run(3);
        world.command(&move_to(P, C)).unwrap();
        world.run(1);
        world.set_health(B, Health::Up);
        world.run(2);
        assert_eq!(world.active(P), [C]);
    }
}

#[test]
fn a_holder_frozen_by_hand_is_not_replaced_while_a_late_handoff_could_thaw_it() {
    for seed in 0..20 {
        let mut world = moved_with_a_straggler(seed);
        world.by_hand(B, Request::FreezePublisher(P.id()));
        // A refused announce has the list read at once.
        world.by_hand(B, Request::Unassign(Q.id()));
        world.advertise(Q);
        world.settle();
        assert_eq!(world.active(P).len(), 1);
    }
}

#[test]
fn an_indexer_is_not_unfrozen_while_a_late_handoff_could_revive_a_replaced_holder() {
    for seed in 0..20 {
        let mut world = moved_with_a_straggler(seed);
        world.fill_up(B);
        world.reload().unwrap();
        world.run_until(|world| !world.active(P).is_empty());
        world.order(Command::Unfreeze(B.name()));
        assert_eq!((world.active(P).len(), world[B].frozen), (1, false));
    }
}

#[test]
fn a_frozen_holder_is_not_replaced_while_a_late_handoff_could_reach_it_emptied() {
    for seed in 0..20 {
        let mut world = moved_with_a_straggler(seed);
        world.fill_up(B);
        world.reload().unwrap();
        world.run_for(Duration::from_millis(200));
        world.wipe(B);
        world.run(30);
        let is_reported = world.concerns().iter().any(|it| it.contains("no longer holds its part"));
        assert!(is_reported || world.sites().any(|site| world.ads(site, Q) == [1]));
        assert_eq!(world.active(P).len(), 1);
    }
}
