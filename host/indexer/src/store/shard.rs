//! One range of fingerprints: a tree of postings, behind a filter that answers most misses.

use std::ops::Bound::{Included, Unbounded};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use lsm_tree::compaction::filter::{CompactionFilter, Context, Factory, ItemAccessor, Verdict};
use lsm_tree::config::FilterPolicy;
use lsm_tree::{Cache, DescriptorTable};
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use super::tree::Tree;
use super::{Blob, Fingerprint, Posting, Result, ValueId};

/// 3 MiB a shard.
const MAX_FILTER_WORDS: usize = 3 << 17;
const MIN_FILTER_WORDS: usize = 1 << 10;
/// Keys to a word in a new filter, which lets through one miss in 200.
const ROOMY: usize = 4;
/// Keys to a word at which it lets through a third of them, and is not worth its memory.
const SATURATED: usize = 24;

pub(super) struct Shard {
    pub(super) tree: Tree,
    /// Covers every key in the tree. It is never stored, and lookups do without until it is built.
    filter: ArcSwapOption<Filter>,
    /// Keeps keys from reaching the tree unseen by a filter that is being built.
    filling: Mutex<()>,
    sweep: Arc<Sweep>,
}

impl Shard {
    pub(super) fn open(
        path: PathBuf,
        cache: Arc<Cache>,
        descriptors: Arc<DescriptorTable>,
    ) -> Result<Self> {
        let sweep = Arc::new(Sweep::default());
        let factory: Arc<dyn Factory> = sweep.clone();
        let tree = Tree::open(path, move |config| {
            config
                .use_cache(cache.clone())
                .use_descriptor_table(Some(descriptors.clone()))
                // The tree's own filters know whole keys, and lookups know only a prefix.
                .filter_policy(FilterPolicy::disabled())
                .with_compaction_filter_factory(Some(factory.clone()))
        })?;
        Ok(Self { tree, filter: ArcSwapOption::empty(), filling: Mutex::default(), sweep })
    }

    pub(super) fn may_have(&self, fingerprint: Fingerprint) -> bool {
        self.filter.load().as_ref().is_none_or(|filter| filter.may_have(fingerprint))
    }

    pub(super) fn values(&self, fingerprint: Fingerprint) -> impl Iterator<Item = Result<ValueId>> {
        self.postings_from(&fingerprint.key_prefix())
            .take_while(move |p| p.as_ref().map_or(true, |p| p.fingerprint() == fingerprint))
            .map(|posting| Ok(posting?.value()))
    }

    fn postings_from(&self, start: &[u8]) -> impl Iterator<Item = Result<Posting>> + use<> {
        self.tree
            .range((Included(start.into()), Unbounded))
            .map(|entry| Ok(Posting::from_key(&entry?.0)))
    }

    pub(super) fn add(&self, sorted: &[Posting]) -> Result<()> {
        let _filling = self.filling.lock();
        if let Some(filter) = self.filter.load_full() {
            sorted.iter().for_each(|posting| filter.insert(posting.fingerprint()));
        }
        self.tree.add_run(sorted.iter().map(|posting| (posting.to_key(), Some(Blob::empty()))))
    }

    /// Builds the filter if there is none or it is outgrown. Says whether it did.
    pub(super) fn refresh_filter(&self) -> Result<bool> {
        let keys = self.tree.approximate_len();
        if keys > MAX_FILTER_WORDS * SATURATED {
            self.filter.store(None);
            return Ok(false);
        }
        let words = (keys / ROOMY).clamp(MIN_FILTER_WORDS, MAX_FILTER_WORDS);
        if self.filter.load().as_ref().is_some_and(|filter| filter.0.len() * 3 / 2 > words) {
            return Ok(false);
        }
        let _filling = self.filling.lock();
        let filter = Filter((0..words).map(|_| AtomicU64::new(0)).collect());
        for posting in self.postings_from(&[]) {
            filter.insert(posting?.fingerprint());
        }
        self.filter.store(Some(Arc::new(filter)));
        Ok(true)
    }

    /// Rewrites the tree without the postings of `dead` values.
    pub(super) fn sweep(&self, dead: Arc<RoaringTreemap>) -> Result<()> {
        self.sweep.0.store(Some(dead));
        let rewritten = self.tree.rewrite();
        self.sweep.0.store(None);
        rewritten
    }

    pub(super) fn is_sweeping(&self) -> bool {
        self.sweep.0.load().is_some()
    }
}

/// A Bloom filter that keeps each key's four bits in one word, so a test reads one cache line.
struct Filter(Box<[AtomicU64]>);

impl Filter {
    fn insert(&self, fingerprint: Fingerprint) {
        let (word, bits) = self.locate(fingerprint);
        word.fetch_or(bits, Relaxed);
    }

    fn may_have(&self, fingerprint: Fingerprint) -> bool {
        let (word, bits) = self.locate(fingerprint);
        word.load(Relaxed) & bits == bits
    }

    fn locate(&self, fingerprint: Fingerprint) -> (&AtomicU64, u64) {
        // Words follow the order of keys, so that filling the filter is sequential.
        let word = fingerprint.part_of(super::SHARDS * self.0.len()) % self.0.len();
        let bits = (0..4).fold(0, |bits, i| bits | 1 << (fingerprint.low_bits() >> (6 * i) & 63));
        (&self.0[word], bits)
    }
}

/// The values whose postings merges drop.
#[derive(Default)]
struct Sweep(ArcSwapOption<RoaringTreemap>);

struct Sweeper(Option<Arc<RoaringTreemap>>);

impl Factory for Sweep {
    fn name(&self) -> &str {
        "sweep"
    }

    fn make_filter(&self, _: &Context) -> Box<dyn CompactionFilter> {
        Box::new(Sweeper(self.0.load_full()))
    }
}

impl CompactionFilter for Sweeper {
    fn filter_item(&mut self, item: ItemAccessor<'_>, _: &Context) -> lsm_tree::Result<Verdict> {
        let value = || Posting::from_key(item.key()).value().0;
        let is_dead = self.0.as_ref().is_some_and(|dead| dead.contains(value()));
        Ok(if is_dead { Verdict::Destroy } else { Verdict::Keep })
    }
}
