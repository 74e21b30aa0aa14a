//! Move, cordon, drain, freeze and unfreeze.

use usher_engine::Progress;

use super::*;
use crate::{
    indexer::Kind::*,
    names::{A, B, C, Q},
    world::{Health, Mishap},
};

#[test]
fn a_plan_changes_nothing_and_only_a_costly_one_asks_first() {
    let mut world = pool_with_p_on_a(&[Usher, Go, Usher]);
    world.advertise(Q);
    world.calls();
    let now = world.now;
    let mut plan = |command| world.host().engine.plan_command(now, &command).unwrap();
    assert_eq!(plan(move_to(P, C)).costs, [""; 0]);
    assert_eq!(plan(Command::Drain(A.name())).costs, [""; 0]);
    assert_eq!(
        plan(Command::Freeze(A.name())).effects,
        ["a freezes, and hands off its 1 publisher."]
    );
    assert!(plan(move_to(Q, C)).costs[0].contains("fetched and indexed again"));
    assert!(plan(Command::Drain(B.name())).costs[0].contains("cannot unfreeze it again"));
    assert!(plan(Command::Forget(A.name())).costs[0].contains("still answers"));
    world.settle();
    assert_eq!(world.calls(), [""; 0]);
}

#[test]
fn a_move_off_an_usher_indexer_copies_nothing_and_can_be_undone() {
    let mut world = pool_with_p_on_a(&[Usher, Usher]);
    world.calls();
    world.order(move_to(P, B));
    assert_eq!(world.calls(), ["a: FreezePublisher p0", "b: Handoff p0 from a"]);
    world.advertise(P);
    world.order(move_to(P, A));
    world.advertise(P);
    assert_eq!([world.ads(A, P), world.ads(B, P)], [vec![1, 3], vec![2]]);
}

#[test]
fn a_move_off_a_go_indexer_deletes_the_old_copy_only_once_the_new_one_is_whole() {
    let mut world = pool_with_p_on_a(&[Go, Go]);
    world.script("Announce", Mishap::RequestLost);
    world.command(&move_to(P, B)).unwrap();
    world.run(5);
    assert_eq!([world.ads(A, P), world.ads(B, P)], [vec![1], vec![]]);
    let obstacle = Some("its new holder has yet to catch up".into());
    assert_eq!(
        world.engine().progress(&move_to(P, B)),
        Ok(Progress::Working { remaining: 1, obstacle })
    );
    assert!(world.engine().publisher(&P.id()).unwrap().is_moving());
    world.settle();
    assert_eq!([world.ads(A, P), world.ads(B, P)], [vec![], vec![1]]);
}

#[test]
fn a_go_indexer_gets_back_a_publisher_that_left_it_only_as_a_last_resort_and_resyncs() {
    let mut world = pool_with_p_on_a(&[Go, Go]);
    world.order(move_to(P, B));
    assert!(world.refusal(move_to(P, A)).contains("would skip what it once had"));
    world.set_health(B, Health::Destroyed);
    world.order(Command::Forget(B.name()));
    assert_eq!(world.ads(A, P), [1]);
}

#[test]
fn a_go_source_that_restarts_half_way_and_assigns_itself_is_released_again() {
    let mut world = pool_with_p_on_a(&[Go, Go]);
    world.script("Announce", Mishap::RequestLost);
    world.command(&move_to(P, B)).unwrap();
    world.run(1);
    world.set_health(A, Health::Down);
    world.run(6);
    world.set_health(A, Health::Up);
    assert_eq!(world.active(P), [A, B]);
    world.settle();
    assert_eq!((world.active(P), world.ads(A, P)), (vec![B], vec![]));
}

#[test]
fn a_command_finishes_whenever_the_host_is_killed() {
    let commands = [move_to(P, B), Command::Drain(A.name()), Command::Freeze(A.name())];
    for (kind, command) in
        [Go, Usher].into_iter().flat_map(|kind| commands.iter().map(move |it| (kind, it)))
    {
        for milliseconds in (0..300).step_by(10) {
            let mut world = pool_with_p_on_a(&[kind, kind]);
            world.command(command).unwrap();
            world.run_for(Duration::from_millis(milliseconds));
            world.restart_host(Folder::Kept);
            world.settle();
            assert_eq!(
                (world.active(P), world.engine().progress(command)),
                (vec![B], Ok(Progress::Done))
            );
            assert_eq!([world.ads(A, P), world.ads(B, P)].concat(), [1], "{kind:?} {command:?}");
        }
    }
}

#[test]
fn a_move_waits_rather_than_leave_for_a_target_that_has_gone_down() {
    let mut world = pool_with_p_on_a(&[Usher, Usher, Usher]);
    world.command(&move_to(P, B)).unwrap();
    world.set_health(B, Health::Down);
    world.restart_host(Folder::Kept);
    world.run(60);
    assert_eq!(world.active(P), [A]);
    world.set_health(B, Health::Up);
    world.settle();
    assert_eq!(world.active(P), [B]);
}

#[test]
fn a_cordon_outlasts_the_host_and_a_drain_stands_until_it_is_lifted() {
    let mut world = pool_with_p_on_a(&[Usher, Usher]);
    world.order(Command::Cordon(A.name()));
    world.restart_host(Folder::Kept);
    (1..3).for_each(|number| world.advertise(Pub(number)));
    assert_eq!([0, 1, 2].map(|number| world.active(Pub(number))), [[A], [B], [B]]);
    world.order(Command::Drain(A.name()));
    assert_eq!((world.active(P), world[A].frozen), (vec![B], false));
    world.order(Command::Uncordon(A.name()));
    world.advertise(Pub(3));
    assert_eq!(world.active(Pub(3)), [A]);
}

#[test]
fn an_unfreeze_resumes_only_the_publishers_that_were_not_handed_off() {
    let mut world = pool_with(&[Usher, Usher], |world| world.preset(Q, A));
    world.advertise(P);
    world.advertise(Q);
    world.fill_up(A);
    world.settle();
    world.calls();
    world.order(Command::Unfreeze(A.name()));
    assert_eq!(world.calls(), ["a: Unfreeze p1"]);
    assert_eq!([world.active(P), world.active(Q)], [[B], [A]]);
}

#[test]
fn a_refusal_says_why() {
    let mut world = pool_with_p_on_a(&[Usher, Go, Usher]);
    world[C].usage = 96.0;
    [B, C].into_iter().for_each(|site| world.fill_up(site));
    world.settle();
    let anywhere = Command::Move { publisher: P.id(), from: None, to: None };
    for (command, why) in [
        (Command::Cordon("zeus".into()), "no indexer is called zeus"),
        (move_to(Q, A), "nothing to move"),
        (move_to(P, B), "b cannot take it: frozen"),
        (anywhere, "no other indexer can take it (b: frozen; c: frozen)"),
        (Command::Freeze(A.name()), "fewer than 1 unfrozen indexers would be left"),
        (Command::Unfreeze(B.name()), "b is a Go indexer"),
        (Command::Unfreeze(C.name()), "c is 96.0% full and would freeze itself again"),
    ] {
        let refusal = world.refusal(command);
        assert!(refusal.contains(why), "{refusal}");
    }
}

#[test]
fn a_plan_says_what_stands_in_its_way() {
    let mut world = pool_with_p_on_a(&[Usher, Usher]);
    let caveat = |world: &mut World, command| {
        let now = world.now;
        world.host().engine.plan_command(now, &command).unwrap().effects[1..].concat()
    };
    assert_eq!(caveat(&mut world, Command::Drain(A.name())), "");
    world.order(Command::Cordon(B.name()));
    assert!(caveat(&mut world, Command::Drain(A.name())).starts_with("1 of them must stay"));
    world.order(Command::Freeze(B.name()));
    assert!(caveat(&mut world, Command::Uncordon(B.name())).contains("`usher unfreeze b`"));
    assert!(caveat(&mut world, Command::Unfreeze(B.name())).contains("`usher uncordon b`"));
    world.order(Command::Cordon(A.name()));
    assert_eq!(world.concerns(), ["no indexer takes new publishers, so the next one will wait"]);
    world.set_health(A, Health::Down);
    world.run(10);
    assert!(caveat(&mut world, Command::Drain(A.name())).starts_with("a is offline"));
    assert_eq!(world.engine().indexer("a").unwrap().time_until_full, None);
}

#[test]
fn an_unfreeze_does_not_resume_from_a_point_that_later_holders_have_passed() {
    let mut world = pool_with_p_on_a(&[Usher, Usher, Usher]);
    for to in [B, C, B] {
        world.order(move_to(P, to));
        world.advertise(P);
    }
    [A, B, C].into_iter().for_each(|site| world.fill_up(site));
    world.run(10);
    world.order(Command::Unfreeze(A.name()));
    world.advertise(P);
    assert_eq!(world.ads(A, P), [1, 5]);
}

#[test]
fn a_new_holder_that_does_not_catch_up_is_announced_to_again() {
    let mut world = pool_with_p_on_a(&[Go, Go]);
    world[B].chain(P).blocked = true;
    world.command(&move_to(P, B)).unwrap();
    world.run(30);
    world[B].chain(P).blocked = false;
    world.settle();
    assert_eq!([world.ads(A, P), world.ads(B, P)], [vec![], vec![1]]);
}

#[test]
fn a_move_off_a_go_indexer_spares_a_provider_that_another_of_its_publishers_has_taken_up() {
    let mut world = pool_with(&[Go, Go], |world| world.preset(Q, A));
    [P, Q].into_iter().for_each(|publisher| world.advertise(publisher));
    world.script("Announce", Mishap::RequestLost);
    world.command(&move_to(P, B)).unwrap();
    world.run(5);
    world[A].chain(Q).provider = Some(P);
    world.settle();
    assert_eq!([world.ads(A, Q), world.ads(B, P)], [[1], [1]]);
}

#[test]
fn a_publisher_whose_move_was_called_off_gets_the_replica_that_it_lacks() {
    let mut world = pool_with(&[Go, Go, Go, Go], |world| world.config.replication = 2);
    world.advertise(P);
    world.set_health(B, Health::Destroyed);
    let from_a = |to| Command::Move { publisher: P.id(), from: Some(A.name()), to };
    world.command(&from_a(None)).unwrap();
    world.restart_host(Folder::Kept);
    world.run(1);
    world.command(&from_a(Some(A.name()))).unwrap();
    world.order(Command::Forget(B.name()));
    assert_eq!(world.active(P), [A, B, C]);
}

#[test]
fn a_new_holder_is_told_of_the_advertisement_that_the_old_one_found_for_itself() {
    let mut world = pool_with_p_on_a(&[Go, Go]);
    world.heads.insert(P, 2);
    world.gossip();
    world.order(move_to(P, B));
    assert_eq!([world.ads(A, P), world.ads(B, P)], [vec![], vec![1, 2]]);
}

#[test]
fn a_successor_is_not_told_of_an_advertisement_from_before_its_freeze_point() {
    let mut world = pool_with_p_on_a(&[Go, Go, Go]);
    world.script("AdStatus", Mishap::RequestLost);
    world.command(&move_to(P, B)).unwrap();
    world.run(1);
    world.advertise(P);
    world.fill_up(B);
    world.run_until(|world| world[C].is_active(P));
    world.set_health(B, Health::Down);
    world.run(30);
    assert_eq!(world.ads(C, P), [0; 0]);
}

/// `P` has moved from `A` to `B`, and the call that deletes its old copy is about to meet a mishap.
fn deleting_late(seed: u64, mishap: Mishap) -> World {
    let mut world = pool_with_p_on_a(&[Go, Go]);
    world.rng = rand::SeedableRng::seed_from_u64(seed);
    world.script("RemoveProvider", mishap);
    world.command(&move_to(P, B)).unwrap();
    world.run_until(|world| {
        let mut calls = world.hosts[0].witness.out.values();
        calls.any(|it| matches!(it.call.request, Request::RemoveProvider(_)))
    });
    world
}

#[test]
fn a_late_deletion_does_not_hit_what_the_next_indexer_at_that_url_has_indexed() {
    for (seed, forget) in (0..10).flat_map(|seed| [(seed, false), (seed, true)]) {
        let mut world = deleting_late(seed, Mishap::Slow);
        if forget {
            world.command(&Command::Forget(A.name())).unwrap();
            world.command(&Command::Uncordon(A.name())).unwrap();
        }
        world.replace(A, Go);
        world.fill_up(B);
        world.advertise(P);
        world.run(70);
        world.settle();
        assert!(world.ads(A, P).contains(&2));
    }
}

#[test]
fn a_publisher_returns_to_a_go_indexer_only_after_a_late_deletion() {
    for seed in 0..10 {
        let mut world = deleting_late(seed, Mishap::Straggles);
        world.config.poll_interval = Duration::from_millis(200);
        world.reload().unwrap();
        world.set_health(B, Health::Destroyed);
        world.order(Command::Forget(B.name()));
        assert_eq!(world.ads(A, P), [1]);
    }
}
