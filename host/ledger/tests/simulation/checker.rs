//! Once faults have ended, lookups equal the model of what is served, and all else is in the coverage.

use std::collections::BTreeMap;

use itertools::Itertools;
use usher_ipni::find::{AdState, ProviderResult};
use usher_ledger::Query;

use crate::model::Model;
use crate::publisher::{Published, Publisher};
use crate::world::World;

/// How often each check had something to check.
pub(crate) type Tally = BTreeMap<&'static str, u64>;

struct Checker<'a> {
    world: &'a World,
    number: usize,
    publisher: &'a Publisher,
    chain: Vec<&'a Published>,
    /// The chain from this advertisement on can be walked from the head.
    reachable: usize,
    tally: &'a mut Tally,
}

pub(crate) fn check(world: &World, tally: &mut Tally) {
    for (number, publisher) in world.publishers.iter().enumerate() {
        let chain = publisher.chain();
        let last_lost = chain.iter().rposition(|ad| publisher.lost.contains_key(&ad.itself()));
        let reachable = last_lost.map_or(0, |index| index + 1);
        let mut checker = Checker { world, number, publisher, chain, reachable, tally };
        checker.check_content();
        checker.check_orphans();
        checker.check_holders();
    }
    for store in &world.stores {
        let held: u64 = store.chains().map(|chain| store.held(&chain.unwrap()).unwrap()).sum();
        assert_eq!(held, store.node().unwrap().live, "the counts of multihashes disagree");
        let scratch = store.records.keys().find(|key| b"QRN".contains(&key[0]));
        assert_eq!(scratch, None, "a record of finished work is left");
    }
}

impl Checker<'_> {
    fn count(&mut self, check: &'static str) {
        *self.tally.entry(check).or_default() += 1;
    }

    /// The results of each indexer that has any, which may repeat themselves.
    fn found(&self, key: u128) -> Vec<(usize, Vec<ProviderResult>)> {
        let results = self
            .world
            .stores
            .iter()
            .map(|store| store.look_up(key).into_iter().unique().collect_vec());
        results.enumerate().filter(|(_, results)| !results.is_empty()).collect()
    }

    fn check_content(&mut self) {
        let (whole, served) = (Model::of(&self.chain), Model::of(&self.chain[self.reachable..]));
        for (index, ad) in self.chain.clone().into_iter().enumerate() {
            let is_reachable = index >= self.reachable;
            let has_lost_block =
                (0..ad.blocks.len()).any(|it| self.publisher.lost.contains_key(&ad.block(it)));
            let is_removed_in_sight =
                served.removed.contains(&(ad.ad.provider, ad.ad.context_id.clone()));
            for key in ad.keys() {
                let (found, what) = (self.found(key), format!("multihash {key:x} of {}", ad.cid));
                match (whole.is_live(key), found.is_empty()) {
                    (false, _) if is_reachable || is_removed_in_sight || !ad.is_valid => {
                        self.count("removed content is gone");
                        assert_eq!(found, [], "{what} is removed");
                    }
                    (false, _) => {
                        for (indexer, _) in found {
                            self.assert_stretch(indexer, &what);
                        }
                    }
                    (true, true) if is_reachable => {
                        assert!(has_lost_block, "{what} is served, and not found");
                        self.assert_gap(ad);
                    }
                    (true, true) => {
                        let active = self.world.active[self.number];
                        match self.world.status(active, ad).reason {
                            Some(reason) if reason.contains("cannot fetch") => self.assert_gap(ad),
                            _ => self.assert_stretch(active, &what),
                        }
                    }
                    (true, false) if self.reachable == 0 => {
                        self.count("results equal the model");
                        for (indexer, results) in found {
                            assert_eq!(results, whole.results(key), "{what} on indexer {indexer}");
                        }
                    }
                    // What else its record has may have been said in the part that is lost.
                    (true, false) if is_reachable => {
                        self.count("metadata is the latest, on a chain with a part lost");
                        for (indexer, results) in found {
                            assert_eq!(
                                results[0].metadata,
                                served.results(key)[0].metadata,
                                "{what} on indexer {indexer}"
                            );
                        }
                    }
                    (true, false) => {}
                }
            }
        }
    }

    fn assert_gap(&mut self, ad: &Published) {
        self.count("unserved entries are in the coverage");
        let status = self.world.status(self.world.active[self.number], ad);
        let is_gap = status.reason.as_ref().is_some_and(|reason| reason.contains("cannot fetch"));
        assert!(is_gap && status.state != Some(AdState::Indexed), "{status:?} should be a gap");
        assert!(
            self.world.coverage(self.number).missing_ads > 0,
            "{} is not in the coverage",
            ad.cid
        );
    }

    fn assert_stretch(&mut self, indexer: usize, what: &str) {
        self.count("an unserved stretch is in the coverage");
        let coverage = self.world.chain((indexer, self.number)).unwrap().coverage();
        assert!(coverage.missing_stretches > 0, "{what} is wrong on indexer {indexer}, in silence");
    }

    /// Every holder of a chain that has forked has been told to resync.
    fn check_orphans(&mut self) {
        let (model, active) = (Model::of(&self.chain), self.world.active[self.number]);
        let orphans =
            self.publisher.ads.iter().filter(|ad| self.chain.iter().all(|it| it.cid != ad.cid));
        for orphan in orphans.collect_vec() {
            let is_of_context = |ad: &&Published| {
                (ad.ad.provider, &ad.ad.context_id) == (orphan.ad.provider, &orphan.ad.context_id)
            };
            let is_shared = self
                .chain
                .iter()
                .copied()
                .filter(is_of_context)
                .flat_map(Published::keys)
                .any(|key| model.is_live(key));
            for key in orphan.keys() {
                self.count("what the chain no longer has is gone");
                for (indexer, _) in self.found(key) {
                    // A frozen holder keeps a value that it could not fetch the rest of again.
                    let is_kept = indexer != active && (is_shared || self.reachable > 0);
                    let is_resyncing =
                        self.world.chain((indexer, self.number)).unwrap().coverage().resyncing;
                    assert!(
                        is_kept || is_resyncing,
                        "orphan {} is still on indexer {indexer}",
                        orphan.cid
                    );
                }
            }
        }
    }

    fn check_holders(&mut self) {
        let (world, active) = (self.world, self.world.active[self.number]);
        for indexer in world.holders(self.number) {
            let chain = world.chain((indexer, self.number)).unwrap();
            assert!(!chain.has_new_work(), "indexer {indexer} has work left");
            let mut listed =
                world.stores[indexer].gaps().unwrap().into_iter().map(|it| it.publisher);
            assert_eq!(
                listed.contains(&self.publisher.id),
                chain.coverage().has_gaps(),
                "the list of gaps is wrong"
            );
            assert!(self.reachable > 0 || !chain.coverage().resyncing, "a resync never ends");
        }
        let coverage = world.coverage(self.number);
        if self.reachable == 0 {
            self.count("the coverage has nothing but what is lost");
            let model = Model::of(&self.chain);
            let is_lost = |ad: &&&Published| {
                (0..ad.blocks.len()).any(|it| self.publisher.lost.contains_key(&ad.block(it)))
            };
            let lost = self
                .chain
                .iter()
                .filter(is_lost)
                .filter(|ad| ad.keys().any(|key| model.is_live(key)))
                .count();
            assert!(
                coverage.missing_stretches == 0 && coverage.missing_ads <= lost as u64,
                "indexer {active} has {coverage:?}"
            );
        }
    }
}
