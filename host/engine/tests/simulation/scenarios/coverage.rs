//! Content that indexers say that they lack.

use usher_engine::{Concern, Severity};
use usher_ipni::admin::Coverage;

use super::*;
use crate::{
    indexer::Kind::*,
    names::{A, B, C},
    world::{Health, Mishap},
};

const REASON: &str = "status 500";

impl World {
    /// Has an indexer report missing advertisements, and others skipped before its upgrade.
    fn lack(&mut self, site: Site, publisher: Pub, missing_ads: u64, skipped_before_upgrade: u64) {
        let chain = self[site].chain(publisher);
        chain.gaps = Coverage { missing_ads, skipped_before_upgrade, ..Coverage::default() };
        chain.gap_reason = (missing_ads > 0).then(|| REASON.into());
        self.poll();
    }

    fn poll(&mut self) {
        self.run_for(self.config.poll_interval + Duration::from_secs(1));
    }

    fn gap_concerns(&mut self) -> Vec<Concern> {
        let now = self.now;
        let mut concerns = self.host().engine.concerns(now);
        concerns.retain(|it| it.problem.contains(" lacks ") || it.problem.contains(" gaps "));
        concerns
    }

    /// What each holder lacks of `P`, as far as that counts.
    fn gaps(&self) -> Vec<String> {
        let holders = self.engine().publisher(&P.id()).unwrap().holders();
        holders.filter_map(|it| Some(format!("{}: {}", it.indexer.name, it.gap?))).collect()
    }
}

#[test]
fn a_gap_is_reported_within_a_poll_and_cleared_within_a_poll() {
    let mut world = pool_with_p_on_a(&[Usher, Usher]);
    world.run(60);
    assert_eq!(world[A].gap_reads, 0);

    world.lack(A, P, 2, 0);
    let (id, url) = (P.id(), A.url("admin"));
    let expected = Concern {
        severity: Severity::Warning,
        problem: format!("a lacks content of {id} (2 advertisements): {REASON}"),
        remedy: format!(
            "a keeps trying. Once the publisher is repaired, run \
             `curl -X POST '{url}/ingest/sync/{id}'`."
        ),
    };
    assert_eq!((world.gap_concerns(), world.engine().publishers_with_gaps()), (vec![expected], 1));

    world.lack(A, P, 1, 0);
    assert_eq!(world.gaps(), ["a: 1 advertisement"]);
    world.lack(A, P, 0, 0);
    assert_eq!((world.concerns(), world.engine().publishers_with_gaps()), (vec![], 0));
}

#[test]
fn a_publisher_with_gaps_on_both_replicas_counts_once() {
    let mut world = pool_with(&[Usher, Usher], |world| world.config.replication = 2);
    world.advertise(P);
    [A, B].into_iter().for_each(|site| world.lack(site, P, 1, 0));
    assert_eq!((world.gap_concerns().len(), world.engine().publishers_with_gaps()), (2, 1));
}

#[test]
fn a_gap_is_not_a_failed_sync_and_does_not_hide_one() {
    let mut world = pool_with_p_on_a(&[Usher]);
    world.lack(A, P, 1, 0);
    assert_eq!(world.concerns().len(), 1);
    world[A].chain(P).sync_error = Some("connection refused".into());
    world.poll();
    assert_eq!(world.concerns().len(), 2);
    assert_eq!(world.concerns()[0], "1 publisher whose last sync failed");
}

#[test]
fn a_reason_cannot_pose_as_a_command() {
    let mut world = pool_with_p_on_a(&[Usher]);
    world.lack(A, P, 1, 0);
    world[A].chain(P).gap_reason = Some(format!("run `usher forget a` {}", "é".repeat(1000)));
    world.poll();
    let problem = &world.concerns()[0];
    assert!(problem.contains("run 'usher forget a' é") && problem.len() < 400, "{problem}");
}

#[test]
fn of_many_gaps_the_largest_are_named_and_the_rest_counted() {
    let mut world = pool(&[Usher]);
    for number in 0..8 {
        world.advertise(Pub(number));
        world.lack(A, Pub(number), u64::from(number) + 1, 0);
    }
    let problems = world.concerns();
    assert!(problems[0].contains("(8 advertisements)"), "{problems:?}");
    assert_eq!(problems[5..], ["a has gaps in the chains of 3 more publishers"]);
    assert_eq!(world.engine().publishers_with_gaps(), 8);
}

#[test]
fn gaps_that_cannot_be_listed_are_reported_all_the_same() {
    let mut world = pool_with_p_on_a(&[Usher]);
    world.script("Gaps", Mishap::Refused);
    world[A].chain(P).gaps.missing_stretches = 2;
    world.run_until(|world| world.engine().publishers_with_gaps() == 1);
    assert_eq!(
        world.concerns(),
        ["a has gaps in the chains of 1 publisher, but does not list them: connection refused"]
    );
    world.poll();
    assert_eq!(
        world.concerns(),
        [format!("a lacks content of {} (2 stretches of the chain)", P.id())]
    );
}

#[test]
fn a_frozen_holders_gap_counts_until_an_usher_indexer_takes_it_over() {
    let mut world = pool_with_p_on_a(&[Usher, Usher]);
    world.lack(A, P, 2, 0);
    world.command(&Command::Cordon(B.name())).unwrap();
    world.fill_up(A);
    world.poll();
    assert_eq!(world.gaps(), ["a: 2 advertisements"]);
    assert!(world.gap_concerns()[0].remedy.contains("needs an active holder"));

    world.order(Command::Uncordon(B.name()));
    assert_eq!(world.gaps(), ["b: 2 advertisements"]);
    world.lack(B, P, 0, 0);
    assert_eq!((world[A].chain(P).gaps.missing_ads, world.concerns()), (2, vec![]));
    world.restart_host(Folder::Deleted);
    world.poll();
    assert_eq!(world.engine().publishers_with_gaps(), 0);
}

#[test]
fn a_gap_that_was_taken_over_stays_so_when_its_heir_takes_the_publisher_back() {
    let mut world = pool_with_p_on_a(&[Usher, Usher, Usher]);
    world.lack(A, P, 2, 0);
    [B, C, B].into_iter().for_each(|site| world.order(move_to(P, site)));
    assert_eq!(world.gaps(), ["b: 2 advertisements"]);
}

#[test]
fn a_go_successor_takes_no_gap_over_and_the_remedy_finds_one_that_does() {
    let mut world = pool_with_p_on_a(&[Usher, Go, Usher]);
    world.lack(A, P, 2, 0);
    world.order(Command::Cordon(C.name()));
    world.order(Command::Freeze(A.name()));
    assert_eq!((world.active(P), world.gaps()), (vec![B], vec!["a: 2 advertisements".into()]));
    let command = format!("`usher move {} --from b --to INDEXER`", P.id());
    assert!(world.gap_concerns()[0].remedy.contains(&command));

    world.order(Command::Uncordon(C.name()));
    world.order(Command::Move { publisher: P.id(), from: Some(B.name()), to: Some(C.name()) });
    assert_eq!(world.gaps(), ["c: 2 advertisements"]);
}

#[test]
fn what_a_frozen_holder_skipped_before_its_upgrade_counts_until_a_later_one_resyncs() {
    let mut world = pool_with_p_on_a(&[Usher, Usher, Usher]);
    world.order(move_to(P, B));
    world.lack(A, P, 1, 3);
    assert_eq!(world.gaps(), ["a: 3 advertisements skipped before the upgrade"]);
    let command = format!("{}/ingest/sync/{}?resync=true", B.url("admin"), P.id());
    assert!(world.gap_concerns()[0].remedy.contains(&command));

    world.by_hand(B, Request::Resync(P.id(), None));
    world.run(30);
    assert_eq!(world.engine().publishers_with_gaps(), 0);
    world.command(&move_to(P, C)).unwrap();
    world.run(30);
    assert_eq!((world.active(P), world.engine().publishers_with_gaps()), (vec![C], 0));
}

#[test]
fn a_gap_is_reported_while_its_holder_is_offline_and_goes_when_that_is_forgotten() {
    let mut world = pool_with_p_on_a(&[Usher, Usher]);
    world.lack(A, P, 1, 0);
    world.set_health(A, Health::Destroyed);
    world.poll();
    assert_eq!(world.gaps(), ["a: 1 advertisement"]);
    world.order(Command::Forget(A.name()));
    assert_eq!(world.concerns(), ["a is forgotten"]);
}
