//! Edits to the config, and indexers that are not who they were.

use usher_engine::{Event, Refusal, WouldDropHolder};

use super::*;
use crate::{
    indexer::Kind::*,
    names::{A, B, C, Q},
    world::Health,
};

#[test]
fn an_added_indexer_takes_work_at_once() {
    let mut world = pool_with_p_on_a(&[Go]);
    world.fill_up(A);
    world.settle();
    world.add(Usher);
    world.reload().unwrap();
    world.run(1);
    assert_eq!(world.active(P), [B]);
}

#[test]
fn a_reload_that_drops_an_active_holder_is_refused_until_it_is_drained() {
    let mut world = pool_with_p_on_a(&[Usher, Usher]);
    world.config.pool.remove(0);
    assert_eq!(world.reload(), Err(WouldDropHolder { name: A.name(), publishers: 1 }));
    world.order(Command::Drain(A.name()));
    world.config.pool.remove(0);
    assert_eq!(world.reload(), Ok(()));
}

#[test]
fn an_indexer_is_known_by_its_id_and_not_its_url() {
    let mut world = pool_with_p_on_a(&[Go, Go]);
    world.calls();
    world.config.pool[0].admin_url = A.url("elsewhere");
    world.reload().unwrap();
    world.advertise(P);
    world.settle();
    assert_eq!((world.calls(), world.ads(A, P)), (vec![], vec![1, 2]));
}

#[test]
fn an_indexer_is_gone_when_another_id_takes_over_its_url() {
    let mut world = pool_with_p_on_a(&[Go, Go]);
    world.order(Command::Cordon(A.name()));
    world.replace(A, Usher);
    world.settle();
    assert!(world.host().events.iter().any(|it| matches!(it, Event::IndexerReplaced { .. })));
    assert_eq!(world.ads(A, P), [1], "the cordon went with the old one");
}

#[test]
fn an_indexer_listed_twice_counts_once() {
    let mut world = pool_with(&[Go], |world| {
        let mut twin = world.config.pool[0].clone();
        (twin.name, twin.admin_url) = ("twin-a".into(), A.url("twin"));
        world.config.pool.push(twin);
        world.config.replication = 2;
    });
    world.advertise(Q);
    world.run(60);
    assert_eq!(world.calls(), ["a: Assign p1"]);
    assert!(world.concerns()[0].contains("is ignored, as it has the same ID as"));
}

#[test]
fn a_block_takes_effect_at_once_and_its_lifting_too() {
    let mut world = pool_with_p_on_a(&[Go, Go]);
    world.config.allow.except.insert(P.id());
    world.reload().unwrap();
    assert_eq!(world.announce(P, 0), Err(Refusal::Denied));
    world.fill_up(A);
    world.settle();
    assert_eq!(world.active(P), []);
    world.config.allow.except.clear();
    world.reload().unwrap();
    world.run(1);
    assert_eq!(world.active(P), [B]);
}

#[test]
fn a_wrong_find_url_is_reported_before_any_handoff_and_until_it_is_corrected() {
    for (wrong, fault) in [
        (B, "lists another indexer's publishers"),
        (C, "gives the host no provider records: connection refused"),
    ] {
        let mut world = pool_with(&[Usher, Usher, Usher], |world| {
            world.config.pool[0].find_url = Some(wrong.url("find"));
            world.config.pool.pop();
            world.set_health(C, Health::Down);
        });
        [P, Q].into_iter().for_each(|publisher| world.advertise(publisher));
        world.run(60);
        assert_eq!(world.concerns(), [format!("the FindURL of a, http://find.{wrong}, {fault}")]);
        world.config.pool[0].find_url = Some(A.url("find"));
        world.reload().unwrap();
        world.run(60);
        assert_eq!(world.concerns(), [""; 0]);
    }
}
