//! Seeded histories: publishers write, fail, limit, lag, prune and fork, while indexers restart,
//! freeze, resync and hand chains on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use bytes::Bytes;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use usher_ipni::chain::Extension;
use usher_ipni::find::{AddrInfo, ExtendedInfo};
use usher_ipni::{Addr, PeerId};
use usher_ledger::{Follower, Query, Resource};

use crate::checker::{Tally, check};
use crate::publisher::{Fault, Faults, Publisher, Shape};
use crate::world::{INDEXERS, Sabotage, World};

const CONTEXTS: [&str; 4] = ["", "a", "b", "c"];
const FAULTS: [Fault; 7] = [
    Fault::NotFound,
    Fault::Error,
    Fault::Error,
    Fault::Hang,
    Fault::Slow(40),
    Fault::RetryAfter(20),
    Fault::Unavailable(60),
];
/// The longest wait for a retry, and time for what follows from it.
const SETTLING: Duration = Duration::from_secs(27 * 3600);

/// `USHER_SEEDS` is how many to play, or `FIRST..END`. `USHER_TRACE` shows what happens.
#[test]
fn lookups_equal_the_model_once_faults_end() {
    let seeds = std::env::var("USHER_SEEDS").unwrap_or("300".into());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let mut tally = Tally::new();
    let failed: Vec<_> =
        seeds.clone().filter(|&seed| !passes(seed, None, &mut tally)).take(20).collect();
    println!("{tally:#?}");
    assert_eq!(failed, [0; 0], "these seeds fail");
    // A check that is seldom live proves little.
    let played = seeds.count() as u64;
    assert!(played < 100 || (tally.len() == 7 && tally.values().all(|live| *live > played / 2)));
}

#[test]
fn the_checker_finds_planted_bugs() {
    for sabotage in [
        // Gaps, the notes that make a late arrival obey what came after it, and the list of gaps.
        Sabotage::LoseRecords(b'G'),
        Sabotage::LoseRecords(b'N'),
        Sabotage::LoseRecords(b'I'),
        Sabotage::StripFromHandoff("Gaps"),
        Sabotage::StripFromHandoff("Stretches"),
        Sabotage::IgnoreRetryAfter,
        Sabotage::Believe404,
    ] {
        let is_found = (0..300).any(|seed| !passes(seed, Some(sabotage), &mut Tally::new()));
        assert!(is_found, "{sabotage:?} goes unnoticed");
    }
}

fn passes(seed: u64, sabotage: Option<Sabotage>, tally: &mut Tally) -> bool {
    let played = catch_unwind(AssertUnwindSafe(|| check(&play(seed, sabotage), tally)));
    played.inspect_err(|_| println!("seed {seed} fails")).is_ok()
}

fn play(seed: u64, sabotage: Option<Sabotage>) -> World {
    let mut world = World::new(seed, 2);
    world.sabotage = sabotage;
    if let Some(Sabotage::LoseRecords(kind)) = sabotage {
        world.stores.iter_mut().for_each(|store| store.loses = Some(kind));
    }
    world.max_latency = Duration::from_millis(*[2, 50, 400].choose(&mut world.rng).unwrap());
    world.settings.max_walk = *[4, 1 << 25, 1 << 25].choose(&mut world.rng).unwrap();
    // Each history leaves some kinds of event out, so that the others come close together.
    let is_allowed: [bool; 16] = std::array::from_fn(|_| world.rng.random_bool(0.6));
    world.publishers.iter_mut().for_each(|publisher| _ = publisher.add("a", 1));
    for _ in 0..world.rng.random_range(20..160) {
        let number = world.rng.random_range(0..world.publishers.len());
        match world.rng.random_range(0..48) {
            kind @ 0..16 if is_allowed[kind] => disturb(&mut world, number, kind),
            16..34 => publish(&mut world.publishers[number], &mut world.rng),
            34..39 => world.announce(number),
            39 => world.publishers[number].faults = Faults::default(),
            _ => {
                let most = *[10, 300, 3000, 30_000, 200_000].choose(&mut world.rng).unwrap();
                let time = Duration::from_millis(world.rng.random_range(0..most));
                world.run_for(time);
            }
        }
    }
    calm_down(&mut world);
    world
}

fn disturb(world: &mut World, number: usize, kind: usize) {
    let (publisher, rng) = (&mut world.publishers[number], &mut world.rng);
    let (indexer, fault) = (rng.random_range(0..INDEXERS), *FAULTS.choose(rng).unwrap());
    let chain: Vec<_> = publisher.chain().into_iter().cloned().collect();
    let index = rng.random_range(chain.len().saturating_sub(8)..chain.len());
    let (recent, any) = (&chain[index], publisher.ads.choose(rng).unwrap().cid);
    let block = recent.blocks.choose(rng).map(|(cid, _)| Resource::Entries(*cid));
    if world.trace {
        println!(
            "{:?} disturbs {number} by {kind}: indexer {indexer}, {fault:?}, {}",
            world.now, recent.cid
        );
    }
    match kind {
        0 => _ = publisher.faults.at.insert(recent.itself(), fault),
        1 | 2 => publisher.faults.at.extend(block.map(|block| (block, fault))),
        3 => publisher.faults.everywhere = rng.random_bool(0.6).then_some(fault),
        4 => match rng.random_range(0..4) {
            0 => publisher.faults.failure_rate = 0.2,
            1 => publisher.faults.rate_limit = Some(5),
            2 => publisher.faults.cached = Some(Vec::new()),
            _ => _ = publisher.faults.at.insert(Resource::Head, fault),
        },
        // A cache lags.
        5 => publisher.faults.stale_head = recent.parent,
        6 => match rng.random_range(0..6) {
            0 => publisher
                .lost
                .extend(chain[..index].iter().map(|ad| (ad.itself(), Fault::NotFound))),
            1 => _ = publisher.lost.insert(recent.itself(), Fault::Error),
            _ => {
                publisher.lost.extend(block.map(|block| (block, *FAULTS[..4].choose(rng).unwrap())))
            }
        },
        7 if rng.random_bool(0.4) => {
            publisher.head = recent.parent.filter(|_| rng.random_bool(0.8));
            if publisher.head.is_none() || rng.random() {
                publish(publisher, rng);
            }
        }
        8 => world.restart(indexer),
        9 if world.stores[indexer].node().unwrap().frozen.is_some() => world.unfreeze(indexer),
        9 => world.freeze(indexer),
        10 | 11 => world.hand_off(number, indexer),
        _ if world.chain((indexer, number)).is_none() => {}
        12 => world.resync((indexer, number)),
        13 => world.announce_to((indexer, number), any),
        14 => world.poll((indexer, number)),
        15 if world.rng.random() => world.signal((indexer, number), Follower::yield_turn),
        15 => world.write_failure_rate = *[0.0, 0.05].choose(&mut world.rng).unwrap(),
        _ => {}
    }
}

fn publish(publisher: &mut Publisher, rng: &mut ChaCha8Rng) {
    let addrs = |rng: &mut ChaCha8Rng| vec![Addr::http(([10, 0, 0, 1], rng.random()).into())];
    let metadata = |rng: &mut ChaCha8Rng| Bytes::from(vec![rng.random_range(1..9)]);
    let mut ad = publisher.draft(CONTEXTS.choose(rng).unwrap());
    // Every chain speaks for this other provider too.
    ad.provider = *[publisher.id, publisher.id, PeerId::from_seed(100)].choose(rng).unwrap();
    if rng.random_bool(0.4) {
        ad.addrs = addrs(rng);
    }
    let mut blocks = 0;
    match rng.random_range(0..10) {
        0..2 => ad.is_removal = true,
        2 => ad.metadata = metadata(rng),
        3..5 => {
            let providers = (200..rng.random_range(200..203)).map(|seed| ExtendedInfo {
                provider: AddrInfo { id: PeerId::from_seed(seed), addrs: addrs(rng) },
                metadata: if rng.random() { metadata(rng) } else { Bytes::new() },
            });
            ad.extension =
                Some(Extension { providers: providers.collect(), overrides: rng.random() });
        }
        _ => (ad.metadata, blocks) = (metadata(rng), *[1, 1, 2, 5].choose(rng).unwrap()),
    }
    publisher.publish(ad, blocks, if rng.random_bool(0.2) { Shape::Lattice } else { Shape::List });
    publisher.ads.last_mut().unwrap().is_valid = rng.random_bool(0.97);
}

/// The faults end, each publisher says one thing more, and operators resync what has forked.
fn calm_down(world: &mut World) {
    world.write_failure_rate = 0.0;
    (0..INDEXERS).for_each(|indexer| world.unfreeze(indexer));
    world.publishers.iter_mut().for_each(|publisher| publisher.faults = Faults::default());
    world.run_seconds(120);
    for number in 0..world.publishers.len() {
        world.publishers[number].add("last", 1);
        world.announce(number);
        let publisher = &world.publishers[number];
        if publisher.chain().len() < publisher.ads.len() {
            world.holders(number).into_iter().for_each(|holder| world.resync((holder, number)));
        }
    }
    world.run_for(SETTLING);
    if world.trace {
        world.publishers.iter().flat_map(|it| &it.ads).for_each(|ad| println!("{ad:?}"));
    }
}
