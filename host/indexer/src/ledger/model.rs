//! Seeded random histories, played on a pool of ledgers in memory and on a simple model.
//!
//! The publisher writes, indexers sync a few steps at a time from old and new announces, and the
//! chain is frozen, handed on, taken back and resynced at any moment in between.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use bytes::Bytes;
use itertools::Itertools;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use usher_ipni::admin::HandoffRequest;
use usher_ipni::{Addr, Cid, PeerId};

use super::*;
use crate::store::{Batch, Blob, Hasher, Posting, Records, Result, Scan};

const MULTIHASHES: u8 = 24;
const CONTEXTS: [&str; 4] = ["", "a", "b", "c"];

/// What a lookup gives: provider, addresses, context and metadata.
type Results = BTreeSet<(PeerId, Vec<Addr>, Bytes, Bytes)>;

#[derive(Default)]
pub(super) struct Memory {
    pub(super) records: BTreeMap<Blob, Blob>,
    postings: BTreeSet<Posting>,
    pub(super) now: Time,
}

impl Records for Memory {
    fn hasher(&self) -> Hasher {
        Hasher::new(&[0; 16])
    }

    fn get(&self, key: &[u8]) -> Result<Option<Blob>> {
        Ok(self.records.get(key).cloned())
    }

    fn scan(&self, prefix: &[u8], start: &[u8]) -> Scan<'_> {
        let (prefix, from) = (prefix.to_vec(), self.records.range(Blob::from(start)..));
        let records = from.take_while(move |(key, _)| key.starts_with(&prefix));
        Box::new(records.map(|(key, value)| Ok((key.clone(), value.clone()))))
    }
}

/// A publisher's chain, oldest first, with each advertisement's one-byte multihashes.
#[derive(Default)]
pub(super) struct History {
    ads: Vec<(Cid, Ad, Vec<u8>)>,
}

pub(super) fn publisher() -> PeerId {
    PeerId::from_seed(0)
}

impl History {
    pub(super) fn draft(&self, provider: PeerId, context: &'static str) -> Ad {
        Ad {
            author: Author::new(provider, publisher()),
            addrs: Vec::new(),
            context: context.into(),
            metadata: Bytes::new(),
            entries: None,
            is_removal: false,
            extension: None,
            signed: (self.ads.len() as u128).to_le_bytes(),
        }
    }

    pub(super) fn publish(&mut self, mut ad: Ad, multihashes: Vec<u8>) -> Cid {
        let cid = Cid::of(Cid::DAG_JSON, &self.ads.len().to_le_bytes());
        ad.entries = (!multihashes.is_empty()).then_some(cid);
        self.ads.push((cid, ad, multihashes));
        cid
    }

    fn publish_random(&mut self, rng: &mut ChaCha8Rng) {
        let addrs = |rng: &mut ChaCha8Rng| vec![Addr::http(([10, 0, 0, 1], rng.random()).into())];
        let metadata = |rng: &mut ChaCha8Rng| Bytes::from(vec![rng.random_range(1..4)]);
        let provider = PeerId::from_seed(rng.random_range(0..3));
        let mut ad = self.draft(provider, CONTEXTS.choose(rng).unwrap());
        let mut multihashes = Vec::new();
        if rng.random_bool(0.4) {
            ad.addrs = addrs(rng);
        }
        match rng.random_range(0..10) {
            0..2 => ad.is_removal = true,
            2 => ad.metadata = metadata(rng),
            3..5 => {
                let members = (10..rng.random_range(10..13)).map(|seed| Member {
                    id: PeerId::from_seed(seed),
                    addrs: addrs(rng),
                    metadata: if rng.random() { metadata(rng) } else { Bytes::new() },
                });
                ad.extension =
                    Some(Extension { members: members.collect(), overrides: rng.random() });
            }
            _ => {
                ad.metadata = metadata(rng);
                multihashes = (0..3).map(|_| rng.random_range(0..MULTIHASHES)).unique().collect();
            }
        }
        self.publish(ad, multihashes);
    }

    fn head(&self) -> Cid {
        self.ads.last().expect("something is published").0
    }

    fn index_of(&self, cid: Cid) -> usize {
        self.ads.iter().position(|(known, ..)| *known == cid).expect("the ad is on the chain")
    }

    /// The model: the whole chain applied in order, as the specification describes it.
    fn expected(&self, multihash: u8) -> Results {
        let mut addrs = HashMap::new();
        let mut extensions = HashMap::new();
        let mut contexts: HashMap<_, (Bytes, HashSet<u8>)> = HashMap::new();
        for (_, ad, multihashes) in &self.ads {
            let key = (ad.author.provider, ad.context.clone());
            if !ad.addrs.is_empty() {
                addrs.insert(ad.author.provider, ad.addrs.clone());
            }
            if ad.is_removal {
                contexts.remove(&key);
                extensions.retain(|(provider, context), _| {
                    (*provider, context) != (key.0, &key.1) || key.1.is_empty()
                });
            } else if !ad.metadata.is_empty() {
                let (metadata, held) = contexts.entry(key).or_default();
                metadata.clone_from(&ad.metadata);
                held.extend(multihashes);
            } else if let Some(extension) = &ad.extension
                && !(ad.context.is_empty() && extension.overrides)
            {
                extensions.insert(key, extension.clone());
            }
        }

        let mut results = Results::new();
        for ((provider, context), (metadata, held)) in contexts {
            if !held.contains(&multihash) {
                continue;
            }
            let of = |context| extensions.get(&(provider, context)).cloned().unwrap_or_default();
            let Extension { mut members, overrides } = of(context.clone());
            if !overrides {
                members.extend(of(Bytes::new()).members);
            }
            let addrs = addrs.get(&provider).cloned().unwrap_or_default();
            results.insert((provider, addrs, context.clone(), metadata.clone()));
            let inherited = |own: &Bytes| if own.is_empty() { &metadata } else { own }.clone();
            let members =
                members.iter().unique_by(|member| (member.id, inherited(&member.metadata)));
            results.extend(
                members.map(|m| (m.id, m.addrs.clone(), context.clone(), inherited(&m.metadata))),
            );
        }
        results
    }
}

impl Memory {
    pub(super) fn change<R>(&mut self, change: impl FnOnce(&mut Txn<'_>) -> Result<R>) -> R {
        let mut txn = Txn::new(self, self.now);
        let result = change(&mut txn).unwrap();
        let Batch { records, postings } = txn.batch;
        self.postings.extend(postings);
        for (key, value) in records {
            match value {
                Some(value) => self.records.insert(key, value),
                None => self.records.remove(&key),
            };
        }
        result
    }

    pub(super) fn the_chain(&self) -> Chain {
        self.chain(publisher()).unwrap().expect("the publisher is assigned")
    }

    pub(super) fn announce(&mut self, ad: Cid) {
        let announced = Announced { ad: Some(ad), addrs: Vec::new() };
        self.change(|txn| txn.want(publisher(), announced, false)).unwrap();
    }

    /// Syncs to the head, and returns the advertisements whose entries were fetched.
    pub(super) fn sync(&mut self, history: &History) -> Vec<Cid> {
        let mut fetched = Vec::new();
        self.announce(history.head());
        while self.step(history, &mut fetched, false) {}
        fetched
    }

    /// Does the next small piece of a sync, if there is one. A cut download stores one multihash.
    pub(super) fn step(&mut self, history: &History, fetched: &mut Vec<Cid>, is_cut: bool) -> bool {
        let Some(chain) = self.chain(publisher()).unwrap() else { return false };
        let visit = chain.visit();
        let walk = if let Some(Announced { ad: Some(tip), .. }) = chain.announced {
            Walk::begin(self, &chain, tip, false).unwrap()
        } else if chain.wants_head || chain.queue.doubted {
            Walk::begin(self, &chain, history.head(), true).unwrap()
        } else if let Some(walk) = chain.queue.walks.last() {
            Some(walk.clone())
        } else {
            let Some(queued) = self.queued(&chain).next().transpose().unwrap() else {
                return false;
            };
            let (after, mut download) = (chain.queue.done, Download::NotTried);
            if let Some(ad) = wants_entries(self, &chain, queued.0, &queued.1).unwrap() {
                let entries = history.ads[history.index_of(ad)].2.iter();
                let entries = entries.map(|&multihash| self.hasher().fingerprint(&[multihash]));
                let entries = entries.take(if is_cut { 1 } else { usize::MAX }).collect_vec();
                self.change(|txn| txn.add_entries(visit, after, &queued, 0, &entries)).unwrap();
                if is_cut {
                    return true;
                }
                fetched.push(ad);
                download = Download::Whole(entries.len() as u64);
            }
            self.change(|txn| txn.apply(visit, after, &queued, download)).unwrap();
            return true;
        };

        if let Some(walk) = walk {
            self.walk_one(history, &chain, walk);
        }
        let settle = |chain: &mut Chain| chain.wants_head &= chain.announced.take().is_some();
        self.change(|txn| txn.note(visit, settle));
        true
    }

    fn walk_one(&mut self, history: &History, chain: &Chain, mut walk: Walk) {
        let mut steps = Vec::new();
        if let Next::Fetch(cid) = walk.next(self, chain).unwrap() {
            let index = history.index_of(cid);
            let previous = index.checked_sub(1).map(|index| history.ads[index].0);
            steps.push(walk.take(chain, Ok(history.ads[index].1.clone()), previous));
        }
        let next = walk.next(self, chain).unwrap();
        self.change(|txn| txn.record_walk(chain.visit(), walk, steps, next)).unwrap();
    }

    pub(super) fn look_up(&self, multihash: u8) -> Results {
        let fingerprint = self.hasher().fingerprint(&[multihash]);
        let postings = self.postings.iter().filter(|posting| posting.fingerprint() == fingerprint);
        let profile_of = |author| Profile::of(self, author);
        let results = postings.flat_map(|p| results_of(self, p.value(), profile_of).unwrap());
        results.map(|r| (r.provider.id, r.provider.addrs, r.context_id, r.metadata)).collect()
    }
}

fn play(seed: u64) {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut history = History::default();
    let mut pool: [Memory; 3] = Default::default();
    let (mut active, mut fetched, mut may_repeat) = (0, Vec::new(), false);
    history.publish_random(&mut rng);
    pool[0].change(|txn| txn.assign(publisher())).unwrap();

    for _ in 0..rng.random_range(10..120) {
        let any = rng.random_range(0..pool.len());
        match rng.random_range(0..100) {
            0..35 => history.publish_random(&mut rng),
            35..55 if pool[any].chain(publisher()).unwrap().is_some() => {
                let old = history.ads.choose(&mut rng).unwrap().0;
                pool[any].announce(if rng.random_bool(0.8) { history.head() } else { old });
            }
            35..88 => {
                for _ in 0..rng.random_range(1..20) {
                    pool[any].step(&history, &mut fetched, rng.random_bool(0.1));
                }
            }
            88..92 => {
                // The whole node, for a while.
                pool[active].change(|txn| txn.freeze("a test".into()));
                pool[active].announce(history.head());
                for _ in 0..rng.random_range(0..20) {
                    pool[active].step(&history, &mut fetched, false);
                }
                pool[active].change(|txn| txn.unfreeze(Some(&[publisher()].into())));
            }
            92..99 => {
                pool[active].change(|txn| txn.freeze_publisher(publisher())).unwrap();
                let dossier =
                    (any != active).then(|| Dossier::of(&pool[active], publisher()).unwrap());
                let request =
                    HandoffRequest { frozen_id: None, frozen_url: String::new(), turn: 0 };
                pool[any].change(|txn| txn.take_over(publisher(), &request, dossier)).unwrap();
                active = any;
            }
            _ => {
                may_repeat = true;
                pool[active]
                    .change(|txn| txn.want_sync(publisher(), None, None, true, true))
                    .unwrap();
            }
        }
    }

    let mut holders =
        pool.iter_mut().filter(|x| x.chain(publisher()).unwrap().is_some()).collect_vec();
    fetched.extend(holders.iter_mut().flat_map(|holder| holder.sync(&history)));
    assert!(may_repeat || fetched.iter().all_unique(), "seed {seed}: an ad was indexed twice");
    for multihash in 0..MULTIHASHES {
        let found: Results = holders.iter().flat_map(|holder| holder.look_up(multihash)).collect();
        assert_eq!(found, history.expected(multihash), "seed {seed}, multihash {multihash}");
    }
    for holder in holders {
        let (chain, node) = (holder.the_chain(), holder.node().unwrap());
        assert!(!chain.has_work(), "seed {seed}");
        assert_eq!(holder.held(&chain).unwrap(), node.live, "seed {seed}");
        let is_scratch = |key: &&Blob| matches!(key[0], b'q' | b'r');
        assert_eq!(holder.records.keys().find(is_scratch), None, "seed {seed}");
    }
}

/// `USHER_SEEDS` sets how many histories to play.
#[test]
fn random_histories_give_the_lookups_of_the_model() {
    let seeds = std::env::var("USHER_SEEDS").map_or(200, |seeds| seeds.parse().unwrap());
    (0..seeds).for_each(play);
}
