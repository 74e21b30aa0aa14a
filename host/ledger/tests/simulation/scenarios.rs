//! Single situations, for what random histories do not check: how long things take, how much is
//! asked for, and operators' orders.

use itertools::Itertools;
use usher_ipni::PeerId;
use usher_ipni::chain::{Advertisement, Extension};
use usher_ipni::find::{
    AdState, AddrInfo, ContextualProviders, ExtendedInfo, ExtendedProviders, ProviderInfo,
};
use usher_ledger::{Event, HandoffState, Marked, Query, Resource, SyncOrder};

use crate::publisher::{Fault, Published, Shape};
use crate::world::World;

/// The first indexer, and the only publisher.
const FIRST: (usize, usize) = (0, 0);
const HOUR: u64 = 3600;

impl World {
    fn simple() -> Self {
        Self::new(0, 1)
    }

    fn add_many(&mut self, count: usize, blocks: usize) -> Vec<Published> {
        let first = self.publishers[0].ads.len();
        (first..first + count).map(|it| self.publishers[0].add(&it.to_string(), blocks)).collect()
    }

    fn add(&mut self, context: &str) -> Published {
        self.publishers[0].add(context, 1)
    }

    fn spoil(&mut self, resource: Resource, fault: Fault) {
        self.publishers[0].faults.at.insert(resource, fault);
    }

    fn heal(&mut self) {
        self.publishers[0].faults = Default::default();
    }

    fn sync_for(&mut self, seconds: u64) {
        self.announce(0);
        self.run_seconds(seconds);
    }

    fn fetches(&self, resource: Resource) -> usize {
        self.publishers[0].fetches(resource)
    }

    fn set_aside(&self) -> usize {
        self.events.iter().filter(|event| matches!(event, Event::SetAside(..))).count()
    }

    fn live(&self, indexer: usize) -> u64 {
        self.stores[indexer].node().unwrap().live
    }

    fn rate(&self, indexer: usize) -> Option<f64> {
        let node = self.stores[indexer].node().unwrap();
        self.chain((indexer, 0)).unwrap().rate(&node, self.now.as_secs())
    }
}

#[test]
fn what_is_not_served_holds_up_nothing_for_30_seconds() {
    for (fault, failing) in
        [Fault::NotFound, Fault::Error, Fault::Hang].into_iter().cartesian_product([1, 300])
    {
        let mut world = World::simple();
        let old = world.add("old");
        world.sync_for(1);
        let ads = world.add_many(2 * failing, 1);
        let unserved = ads.into_iter().step_by(2).collect_vec();
        unserved.iter().for_each(|ad| world.spoil(ad.block(0), fault));
        let later = world.add("later");
        world.publishers[0].remove("old");
        world.max_latency /= 10;
        world.sync_for(30);
        assert!(world.holds(&later) && world.holds_none(&old), "{failing} of {fault:?}");
        assert_eq!(world.coverage(0).missing_ads, failing as u64);
        let state = if fault == Fault::NotFound { AdState::Skipped } else { AdState::Pending };
        assert_eq!(world.status(0, &unserved[0]).state, Some(state));

        world.heal();
        world.run_seconds(120);
        assert!(unserved.iter().all(|ad| world.holds(ad)) && !world.coverage(0).has_gaps());
    }
}

#[test]
fn a_chain_whose_start_is_gone_is_indexed_from_what_remains() {
    for fault in [Fault::NotFound, Fault::Hang] {
        let mut world = World::simple();
        let ads = world.add_many(6, 1);
        world.spoil(ads[2].itself(), fault);
        world.sync_for(30);
        assert!(ads[3..].iter().all(|ad| world.holds(ad)));
        assert_eq!(world.coverage(0).missing_stretches, 1);
        assert_eq!(world.status(0, &ads[2]).state, Some(AdState::Unknown));
    }
}

#[test]
fn a_hiccup_on_a_pruned_chain_does_not_have_it_all_read_again() {
    let mut world = World::simple();
    let old = world.add_many(20, 1);
    world.spoil(old[0].itself(), Fault::NotFound);
    world.sync_for(HOUR);
    let new = world.add_many(3, 1);
    world.spoil(new[1].itself(), Fault::Error);
    world.sync_for(10);
    world.publishers[0].faults.at.remove(&new[1].itself());
    world.run_seconds(10);
    assert!(new.iter().all(|ad| world.holds(ad)));
    assert_eq!((world.fetches(old[10].itself()), world.coverage(0).missing_stretches), (1, 1));
}

#[test]
fn an_outage_sets_nothing_aside() {
    for (fault, seconds) in
        [Fault::NotFound, Fault::Error, Fault::Hang].into_iter().cartesian_product([1, 4, 300])
    {
        let mut world = World::simple();
        let ads = world.add_many(200, 2);
        world.announce(0);
        // Once while it walks, and once while it fetches entries.
        for _ in 0..2 {
            world.run_seconds(2);
            world.publishers[0].faults.everywhere = Some(fault);
            world.run_seconds(seconds);
            let set_aside = world.set_aside();
            world.heal();
            world.announce(0);
            // A request that hangs from before the outage ended is one that is not served.
            assert!(set_aside == 0 || fault == Fault::Hang && world.set_aside() == set_aside);
        }
        world.run_seconds(200);
        assert!(ads.iter().all(|ad| world.holds(ad)), "{fault:?} for {seconds} s");
    }
}

#[test]
fn a_download_goes_on_from_the_block_that_failed_even_after_a_restart() {
    let mut world = World::simple();
    let ad = world.publishers[0].add("large", 30);
    world.spoil(ad.block(20), Fault::Error);
    world.sync_for(10);
    world.restart(0);
    world.heal();
    world.run_seconds(10);
    assert_eq!((world.holds(&ad), world.live(0), world.fetches(ad.block(10))), (true, 60, 1));
}

#[test]
fn a_block_that_a_cache_has_dropped_comes_back_with_the_first() {
    let mut world = World::simple();
    let ad = world.publishers[0].add("large", 3);
    world.spoil(ad.block(2), Fault::Error);
    world.sync_for(10);
    world.heal();
    world.publishers[0].faults.cached = Some(Vec::new());
    world.run_seconds(10);
    assert!(world.holds(&ad));
}

#[test]
fn blocks_with_many_paths_to_them_are_fetched_once() {
    let mut world = World::simple();
    let draft = Advertisement { metadata: "m".into(), ..world.publishers[0].draft("hamt") };
    let ad = world.publishers[0].publish(draft, 26, Shape::Lattice);
    world.sync_for(10);
    assert_eq!((0..26).map(|block| world.fetches(ad.block(block))).collect_vec(), [1; 26]);
}

#[test]
fn nothing_is_asked_for_until_retry_after_has_passed() {
    let mut world = World::simple();
    let ads = world.add_many(10, 1);
    world.spoil(ads[4].block(0), Fault::RetryAfter(40));
    world.sync_for(1);
    let asked = world.publishers[0].requests.len();
    world.heal();
    world.add("new");
    world.sync_for(38);
    assert_eq!(world.publishers[0].requests.len(), asked);
    assert!(
        world
            .events
            .contains(&Event::Retrying("the publisher has asked for a pause of 40 s".into()))
    );
    world.run_seconds(3);
    assert!(ads.iter().all(|ad| world.holds(ad)));
}

#[test]
fn a_long_wait_for_one_block_is_kept_and_holds_up_no_other() {
    let mut world = World::simple();
    let ads = world.add_many(3, 1);
    world.spoil(ads[0].block(0), Fault::Unavailable(HOUR));
    world.sync_for(1);
    assert!(world.holds(&ads[2]));
    world.heal();
    world.sync_for(HOUR - 2);
    assert_eq!(world.fetches(ads[0].block(0)), 1);
    world.run_seconds(4);
    assert!(world.holds(&ads[0]));
}

#[test]
fn a_resync_that_cannot_read_past_a_handoff_keeps_the_gaps_that_came_with_it() {
    let mut world = World::simple();
    let ads = world.add_many(2, 1);
    world.spoil(ads[0].block(0), Fault::Error);
    world.sync_for(5);
    world.hand_off(0, 1);
    world.heal();
    world.add("after");
    world.sync_for(10);
    world.spoil(ads[1].itself(), Fault::NotFound);
    world.resync((1, 0));
    world.run_seconds(10);
    assert!(world.holds(&ads[0]) && world.coverage(0).resyncing);
}

#[test]
fn an_inherited_chain_with_no_head_goes_on_past_an_ad_marked_as_processed() {
    let mut world = World::simple();
    world.add("before");
    world.sync_for(1);
    world.spoil(Resource::Head, Fault::NotFound);
    world.hand_off(0, 1);
    let ads = world.add_many(3, 1);
    world.command((1, 0), |txn, id| txn.mark_processed(id, ads[1].cid)).unwrap();
    world.sync_for(30);
    assert!(world.holds(&ads[2]));
}

#[test]
fn a_limited_publisher_is_followed_at_about_its_rate() {
    let mut world = World::simple();
    let ads = world.add_many(500, 1);
    world.publishers[0].faults.rate_limit = Some(50);
    world.max_latency /= 10;
    world.sync_for(25);
    assert!(ads.iter().all(|ad| world.holds(ad)));
}

#[test]
fn an_announced_ad_that_a_cache_does_not_have_yet_is_waited_for() {
    let mut world = World::simple();
    world.add("old");
    world.sync_for(1);
    let new = world.add("new");
    world.publishers[0].faults.stale_head = new.parent;
    world.spoil(new.itself(), Fault::NotFound);
    world.sync_for(300);
    world.heal();
    world.run_seconds(400);
    assert!(world.holds(&new));
}

#[test]
fn a_stale_head_does_not_take_a_successor_back_before_its_point() {
    let mut world = World::simple();
    let before = world.add_many(2000, 1);
    world.sync_for(HOUR);
    world.publishers[0].faults.stale_head = Some(1990);
    world.hand_off(0, 1);
    let after = world.add("after");
    world.sync_for(20);
    assert_eq!(
        (world.holds(&after), world.live(1), world.fetches(before[0].itself())),
        (true, 2, 1)
    );
}

#[test]
fn gaps_are_tried_at_least_daily_and_sooner_after_an_announce() {
    let mut world = World::simple();
    let ad = world.add("lost");
    world.spoil(ad.block(0), Fault::NotFound);
    world.sync_for(10 * 24 * HOUR);
    let tries = world.publishers[0].requests.iter().filter(|it| it.1 == ad.block(0));
    let times = tries.map(|(time, _)| time.as_secs()).chain([world.now.as_secs()]).collect_vec();
    assert!(
        times.array_windows().all(|[one, next]| next - one <= 24 * HOUR + 1) && times.len() < 80
    );

    let asked = world.fetches(ad.block(0));
    while world.fetches(ad.block(0)) == asked {
        world.run_seconds(HOUR);
    }
    world.heal();
    world.run_seconds(3 * HOUR);
    world.sync_for(2);
    assert!(world.holds(&ad));
}

#[test]
fn a_resync_delays_no_new_ad_and_fetches_only_what_is_not_held() {
    let mut world = World::simple();
    let before = world.add_many(500, 1);
    world.sync_for(60);
    world.hand_off(0, 1);
    let after = world.add("after");
    world.sync_for(1);
    world.resync((1, 0));
    world.run_seconds(1);
    let during = world.add("during");
    world.sync_for(1);
    assert!(world.holds(&during) && world.coverage(0).resyncing);
    world.run_seconds(60);
    assert_eq!([&before[0], &after, &during].map(|ad| world.fetches(ad.block(0))), [2, 1, 1]);
    assert_eq!((world.live(1), world.coverage(0)), (2 * 502, Default::default()));
}

#[test]
fn a_late_removal_takes_only_what_came_before_it_even_when_frozen() {
    let mut world = World::simple();
    let before = world.add("reused");
    world.sync_for(1);
    let removal = world.publishers[0].remove("reused");
    let after = world.add("reused");
    world.spoil(removal.itself(), Fault::Error);
    world.sync_for(10);
    world.freeze(0);
    world.heal();
    world.run_seconds(10);
    assert!(world.holds_none(&before) && world.holds(&after));
}

#[test]
fn a_sync_to_a_depth_reaches_work_that_is_queued() {
    let mut world = World::simple();
    let ads = world.add_many(50, 1);
    ads[..47].iter().for_each(|ad| world.spoil(ad.block(0), Fault::Slow(10)));
    world.sync_for(5);
    world.order(FIRST, SyncOrder { depth: Some(3), ..SyncOrder::default() });
    world.run_seconds(1);
    assert!(ads[47..].iter().all(|ad| world.holds(ad)) && world.coverage(0).given_up);
    world.run_seconds(HOUR);
    assert!(world.holds_none(&ads[20]));

    world.heal();
    world.resync(FIRST);
    world.run_seconds(10);
    assert!(ads.iter().all(|ad| world.holds(ad)) && !world.coverage(0).given_up);
}

#[test]
fn marking_an_ad_as_processed_gives_up_it_or_all_before_it() {
    let mut world = World::simple();
    let ads = world.add_many(6, 1);
    world.spoil(ads[0].itself(), Fault::NotFound);
    (1..4).for_each(|index| world.spoil(ads[index].block(0), Fault::Error));
    world.sync_for(10);
    let mut mark = |ad: &Published| {
        world.command(FIRST, |txn, id| txn.mark_processed(id, ad.cid)).unwrap();
        world.run_seconds(10);
        let coverage = world.coverage(0);
        (coverage.missing_ads, coverage.missing_stretches, coverage.skipped_ads)
    };
    assert_eq!([1, 0, 5].map(|index| mark(&ads[index])), [(2, 1, 1), (2, 0, 2), (0, 0, 4)]);

    let ads = world.add_many(3, 1);
    world.command(FIRST, |txn, id| txn.mark_processed(id, ads[1].cid)).unwrap();
    world.sync_for(10);
    assert!(world.holds(&ads[2]) && world.fetches(ads[0].itself()) == 0);
}

#[test]
fn marking_a_cid_that_is_not_on_the_chain_changes_nothing() {
    let mut world = World::simple();
    let ads = world.add_many(200, 1);
    world.sync_for(1);
    let marked = world.command(FIRST, |txn, id| txn.mark_processed(id, ads[0].blocks[0].0));
    world.run_seconds(10);
    assert_eq!((marked, world.coverage(0)), (Ok(Marked::Unknown), Default::default()));
    assert_eq!(world.live(0), 400);
}

#[test]
fn a_resync_takes_out_what_the_chain_no_longer_has_and_its_status_says_so() {
    let mut world = World::simple();
    let ads = world.add_many(2, 1);
    world.sync_for(1);
    world.publishers[0].head = ads[1].parent;
    world.resync(FIRST);
    world.run_seconds(1);
    assert!(world.holds(&ads[0]) && world.holds_none(&ads[1]));
    assert_eq!(world.status(0, &ads[1]).state, Some(AdState::Skipped));
}

#[test]
fn a_publisher_that_may_not_publish_for_a_provider_is_not_indexed_for_it() {
    let mut world = World::simple();
    let provider = PeerId::from_seed(9);
    let draft = Advertisement { provider, metadata: "m".into(), ..world.publishers[0].draft("") };
    let earlier = world.publishers[0].publish(draft.clone(), 1, Shape::List);
    world.sync_for(1);
    world.settings.delegates.by_provider.insert(provider, Default::default());
    world.restart(0);
    let (own, later) = (world.add("own"), world.publishers[0].publish(draft, 1, Shape::List));
    world.sync_for(1);
    assert!(world.holds(&earlier) && world.holds(&own) && world.holds_none(&later));
    assert!(world.status(0, &later).skip_reason.unwrap().contains("may not publish"));
    world.resync(FIRST);
    world.run_seconds(1);
    assert!(world.holds_none(&earlier) && world.holds(&own));
}

#[test]
fn extended_providers_on_every_ad_make_no_record_grow_and_still_reach_a_successor() {
    let mut world = World::simple();
    let addrs = vec![world.publishers[0].addr.clone()];
    let member = ExtendedInfo {
        provider: AddrInfo { id: PeerId::from_seed(9), addrs },
        metadata: "x".into(),
    };
    let extension = Some(Extension { overrides: false, providers: vec![member] });
    for context in 0..10_100 {
        let draft = world.publishers[0].draft(&format!("{context:05}"));
        world.publishers[0].publish(
            Advertisement { extension: extension.clone(), ..draft },
            0,
            Shape::List,
        );
    }
    world.sync_for(HOUR);
    let listed = world.stores[0].providers(|_| true).unwrap().remove(0).extended_providers.unwrap();
    assert_eq!((listed.contextual.len(), listed.truncated), (32, true));

    world.hand_off(0, 1);
    let ad = world.add("10099");
    world.sync_for(HOUR);
    assert_eq!(world.stores[1].look_up(ad.keys().next().unwrap()).len(), 2);
    assert_eq!(world.coverage(0).missing_stretches, 0);
}

fn go_record(world: &World, provider: PeerId, frozen_at: Option<&Published>) -> ProviderInfo {
    let publisher = &world.publishers[0];
    ProviderInfo {
        frozen_at: frozen_at.map(|ad| ad.cid),
        publisher: Some(AddrInfo { id: publisher.id, addrs: vec![publisher.addr.clone()] }),
        ..ProviderInfo::new(AddrInfo { id: provider, addrs: Vec::new() })
    }
}

#[test]
fn each_provider_of_a_go_source_resumes_from_its_own_point() {
    let mut world = World::simple();
    let [early, late, failed, unstarted] = [2, 3, 4, 5].map(PeerId::from_seed);
    let ads = [unstarted, failed, early, failed, early, late, early, late].map(|provider| {
        let draft =
            Advertisement { provider, metadata: "m".into(), ..world.publishers[0].draft("") };
        world.publishers[0].publish(draft, 1, Shape::List)
    });
    let records = vec![
        go_record(&world, early, Some(&ads[2])),
        go_record(&world, late, Some(&ads[5])),
        ProviderInfo { last_error: Some("503".into()), ..go_record(&world, failed, Some(&ads[3])) },
        go_record(&world, unstarted, None),
    ];
    world.take_over((1, 0), Some(HandoffState::from_records(world.publishers[0].id, records)));
    world.run_seconds(10);
    assert_eq!(ads.iter().positions(|ad| world.holds(ad)).collect_vec(), [0, 3, 4, 6, 7]);
}

#[test]
fn a_source_cannot_hand_over_a_key_too_long_for_the_store() {
    let mut world = World::simple();
    let id = world.publishers[0].id;
    let set = |len| ContextualProviders {
        context_id: vec![0; len].into(),
        overrides: true,
        providers: Vec::new(),
    };
    let extended =
        ExtendedProviders { contextual: vec![set(64), set(1 << 16)], ..Default::default() };
    let record = ProviderInfo { extended_providers: Some(extended), ..go_record(&world, id, None) };
    world.take_over((1, 0), Some(HandoffState::from_records(id, vec![record])));
    let kept = world.stores[1].provider(id).unwrap().unwrap().extended_providers;
    assert_eq!(kept.unwrap().contextual, [set(64)]);
}

#[test]
fn the_rate_leaves_out_catching_up_and_time_spent_frozen() {
    let mut world = World::simple();
    world.add_many(100, 1);
    world.sync_for(HOUR);
    assert_eq!(world.rate(0), None);
    let is_near = |rate: Option<f64>, expected: f64| (rate.unwrap() / expected - 1.0).abs() < 0.01;

    world.add_many(18, 1);
    world.sync_for(2);
    assert!(is_near(world.rate(0), 0.01));
    world.freeze(0);
    world.add_many(100, 1);
    world.sync_for(10 * HOUR);
    assert!(is_near(world.rate(0), 0.01));

    world.hand_off(0, 1);
    world.run_seconds(HOUR);
    assert!(is_near(world.rate(1), 0.005));
}

#[test]
fn nothing_is_stored_after_a_freeze_and_the_freeze_point_stands() {
    let mut world = World::simple();
    let ads = world.add_many(200, 3);
    world.sync_for(4);
    world.freeze(0);
    let frozen = |world: &World| {
        (
            world.live(0),
            world.stores[0].provider(world.publishers[0].id).unwrap().unwrap().frozen_at,
        )
    };
    let at_first = frozen(&world);
    world.run_seconds(60);
    assert!(frozen(&world) == at_first && world.holds(&ads[0]) && world.holds_none(&ads[199]));
}

/// If this fails, the stored format has changed, and older stores need a way to be read.
#[test]
fn records_keep_their_keys_and_encoding() {
    let mut world = World::simple();
    world.max_latency = std::time::Duration::ZERO;
    let ads = world.add_many(5, 2);
    world.spoil(ads[0].itself(), Fault::NotFound);
    world.spoil(ads[2].block(1), Fault::Error);
    world.sync_for(30);
    world.publishers[0].remove("3");
    world.resync(FIRST);
    world.spoil(ads[1].itself(), Fault::Error);
    world.run_seconds(30);
    let stuck = world.publishers[0].add("stuck", 2);
    world.publishers[0].remove("4");
    world.spoil(stuck.block(1), Fault::Hang);
    world.sync_for(3);

    let records = &world.stores[0].records;
    assert_eq!(records.keys().map(|key| char::from(key[0])).dedup().join(""), "CGINQRadhmnpsvx");
    let bytes =
        records.iter().flat_map(|(key, value)| [key, value]).flatten().copied().collect_vec();
    assert_eq!(xxhash_rust::xxh3::xxh3_64(&bytes), 7_465_112_415_198_931_658);
}
