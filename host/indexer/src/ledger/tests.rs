//! Rules that random histories do not reach.

use itertools::Itertools;
use usher_ipni::admin::HandoffRequest;
use usher_ipni::find::{AddrInfo, ContextualProviders, ExtendedProviders, ProviderInfo};
use usher_ipni::{Cid, PeerId};

use super::model::{History, Memory, publisher};
use super::*;
use crate::store::Records;

const HOUR: Time = 3600;

fn add(history: &mut History, provider: PeerId, multihashes: &[u8]) -> Cid {
    let ad = Ad { metadata: "m".into(), ..history.draft(provider, "deal") };
    history.publish(ad, multihashes.into())
}

fn take_over(dossier: Dossier, now: Time) -> Memory {
    let mut target = Memory::default();
    target.now = now;
    let request = HandoffRequest { frozen_id: None, frozen_url: String::new(), turn: 0 };
    target.change(|txn| txn.take_over(publisher(), &request, Some(dossier))).unwrap();
    target
}

fn go_record(provider: PeerId, frozen_at: Option<Cid>) -> ProviderInfo {
    ProviderInfo { frozen_at, ..ProviderInfo::new(AddrInfo { id: provider, addrs: Vec::new() }) }
}

fn rate(indexer: &Memory) -> Option<f64> {
    indexer.the_chain().rate(&indexer.node().unwrap(), indexer.now)
}

#[test]
fn each_provider_of_a_go_source_resumes_from_its_own_point() {
    let [early, late, failed, unstarted] = [1, 2, 3, 4].map(PeerId::from_seed);
    let mut history = History::default();
    let order = [unstarted, failed, early, failed, early, late, early, late];
    let ads = order.map(|provider| add(&mut history, provider, &[1]));
    let records = vec![
        go_record(early, Some(ads[2])),
        go_record(late, Some(ads[5])),
        ProviderInfo { last_error: Some("503".into()), ..go_record(failed, Some(ads[3])) },
        go_record(unstarted, None),
    ];
    let fetched = take_over(Dossier::from_records(publisher(), records), 0).sync(&history);
    assert_eq!(fetched, [0, 3, 4, 6, 7].map(|index| ads[index]));
}

#[test]
fn a_source_cannot_hand_over_a_key_too_long_for_the_store() {
    let set = |len| ContextualProviders {
        context_id: vec![0; len].into(),
        overrides: true,
        providers: Vec::new(),
    };
    let extended =
        ExtendedProviders { chain_wide: Vec::new(), contextual: vec![set(64), set(1 << 16)] };
    let record =
        ProviderInfo { extended_providers: Some(extended), ..go_record(publisher(), None) };
    let indexer = take_over(Dossier::from_records(publisher(), vec![record]), 0);
    let kept = provider_info(&indexer, publisher()).unwrap().unwrap().extended_providers;
    assert_eq!(kept.unwrap().contextual, [set(64)]);
}

#[test]
fn a_resync_fetches_only_what_is_not_held() {
    let mut history = History::default();
    let ads = (0..4).map(|multihash| add(&mut history, publisher(), &[multihash])).collect_vec();
    let records = vec![go_record(publisher(), Some(ads[1]))];
    let mut indexer = take_over(Dossier::from_records(publisher(), records), 0);
    assert_eq!(indexer.sync(&history), ads[2..]);
    indexer.change(|txn| txn.want_sync(publisher(), None, None, true, true)).unwrap();
    assert_eq!(indexer.sync(&history), ads[..2]);
    assert_eq!(indexer.node().unwrap().live, 4);
}

#[test]
fn the_rate_leaves_out_catching_up_and_time_spent_frozen() {
    let (mut history, mut indexer) = (History::default(), Memory::default());
    add(&mut history, publisher(), &[0; 200]);
    indexer.change(|txn| txn.assign(publisher())).unwrap();
    indexer.sync(&history);
    indexer.now = HOUR;
    assert_eq!(rate(&indexer), None);

    add(&mut history, publisher(), &[1; 36]);
    indexer.sync(&history);
    assert_eq!(rate(&indexer), Some(0.01));

    indexer.change(|txn| txn.freeze("a test".into()));
    indexer.now = 10 * HOUR;
    assert_eq!(rate(&indexer), Some(0.01));

    add(&mut history, publisher(), &[2; 200]);
    let mut successor = take_over(Dossier::of(&indexer, publisher()).unwrap(), indexer.now);
    successor.sync(&history);
    assert_eq!(rate(&successor), Some(0.01));
    successor.now += HOUR;
    assert_eq!(rate(&successor), Some(0.005));
}

#[test]
fn the_rate_runs_on_after_a_handoff_with_nothing_to_catch_up() {
    let (mut history, mut indexer) = (History::default(), Memory::default());
    add(&mut history, publisher(), &[0]);
    indexer.sync(&history);
    indexer.change(|txn| txn.freeze("a test".into()));
    let mut successor = take_over(Dossier::of(&indexer, publisher()).unwrap(), 0);
    successor.sync(&history);
    successor.now = HOUR;
    add(&mut history, publisher(), &[1; 36]);
    successor.sync(&history);
    assert_eq!(rate(&successor), Some(0.01));
}

#[test]
fn work_planned_before_a_freeze_stores_nothing_after_it() {
    let (mut history, mut indexer) = (History::default(), Memory::default());
    let first = add(&mut history, publisher(), &[0]);
    indexer.sync(&history);
    indexer.announce(add(&mut history, publisher(), &[1]));
    indexer.step(&history, &mut Vec::new(), false);
    let chain = indexer.the_chain();
    let queued = indexer.queued(&chain).next().unwrap().unwrap();
    let entries = [indexer.hasher().fingerprint(&[1])];

    indexer.change(|txn| txn.freeze("a test".into()));
    let (visit, after) = (chain.visit(), chain.queue.done);
    assert_eq!(
        indexer.change(|txn| txn.add_entries(visit, after, &queued, 0, &entries)),
        Err(Stale)
    );
    indexer.change(|txn| txn.apply(visit, after, &queued, Download::Whole(1))).unwrap();
    assert!(indexer.look_up(1).is_empty());
    assert_eq!(provider_info(&indexer, publisher()).unwrap().unwrap().frozen_at, Some(first));
}

/// If this fails, the stored format has changed, and older stores need a way to be read.
#[test]
fn records_keep_their_keys_and_encoding() {
    let (mut history, provider) = (History::default(), PeerId::from_seed(1));
    let addrs = vec!["/ip4/192.0.2.1/tcp/80/http".parse().unwrap()];
    let point = add(&mut history, provider, &[0]);
    let dossier = Dossier::from_records(publisher(), vec![go_record(provider, Some(point))]);
    let mut indexer = take_over(dossier, 1);
    let members = vec![Member { id: provider, addrs: addrs.clone(), metadata: "n".into() }];
    let extension = Some(Extension { members, overrides: true });
    let removal = Ad { is_removal: true, ..history.draft(provider, "deal") };
    add(&mut history, provider, &[1]);
    indexer.sync(&history);
    history.publish(Ad { signed: [1; 16], ..removal.clone() }, Vec::new());
    add(&mut history, provider, &[2]);
    history.publish(Ad { addrs, extension, ..history.draft(provider, "deal") }, Vec::new());
    indexer.sync(&history);
    add(&mut history, provider, &[3]);
    indexer.announce(history.publish(Ad { signed: [2; 16], ..removal }, Vec::new()));
    indexer.step(&history, &mut Vec::new(), false);
    indexer.change(|txn| txn.freeze("a test".into()));

    let kinds: String = indexer.records.keys().map(|key| char::from(key[0])).dedup().collect();
    assert_eq!(kinds, "acdehmnpqrsvx");
    let bytes = indexer.records.iter().flat_map(|(key, value)| [&key[..], value]).flatten();
    assert_eq!(
        xxhash_rust::xxh3::xxh3_64(&bytes.copied().collect_vec()),
        2_967_692_708_322_595_681
    );
}
