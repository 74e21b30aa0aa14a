//! What is in the journal but not yet in the trees, kept searchable in memory.

use std::collections::BTreeMap;

use super::{Batch, Blob, Fingerprint, Posting, SHARDS, ValueId};

/// Enough that a bucket is scanned faster than a tree is searched, and sorted within the cache.
const BUCKETS: usize = 8192;
/// Buckets grow by pages of one size, which the allocator can hand straight to the next layer.
/// The first starts small, or a few postings in each would take megabytes.
const PAGE_LEN: usize = 32;
/// What a map entry costs besides its key and value.
const RECORD_OVERHEAD: usize = 96;

pub(super) struct Recent {
    pub(super) records: BTreeMap<Blob, Option<Blob>>,
    /// Postings by the top bits of their fingerprint, unsorted within a bucket.
    buckets: Vec<Bucket>,
    /// At least the memory in use, and at least the size of the journal behind it.
    pub(super) bytes: u64,
}

#[derive(Clone, Default)]
struct Bucket {
    full: Vec<Vec<Posting>>,
    filling: Vec<Posting>,
}

impl Bucket {
    fn push(&mut self, posting: Posting) {
        if self.filling.len() == PAGE_LEN {
            self.full.push(std::mem::replace(&mut self.filling, Vec::with_capacity(PAGE_LEN)));
        }
        self.filling.push(posting);
    }

    fn postings(&self) -> impl Iterator<Item = Posting> {
        self.full.iter().chain([&self.filling]).flatten().copied()
    }
}

impl Default for Recent {
    fn default() -> Self {
        Self { records: BTreeMap::new(), buckets: vec![Bucket::default(); BUCKETS], bytes: 0 }
    }
}

impl Recent {
    pub(super) fn add(&mut self, batch: Batch) {
        self.bytes += size_of_val(&batch.postings[..]) as u64;
        for posting in batch.postings {
            self.buckets[posting.fingerprint().part_of(BUCKETS)].push(posting);
        }
        for (key, value) in batch.records {
            let len = key.len() + value.as_ref().map_or(0, |value| value.len());
            self.bytes += (RECORD_OVERHEAD + len) as u64;
            self.records.insert(key, value);
        }
    }

    pub(super) fn values(&self, fingerprint: Fingerprint) -> impl Iterator<Item = ValueId> {
        let bucket = self.buckets[fingerprint.part_of(BUCKETS)].postings();
        bucket.filter(move |posting| posting.fingerprint() == fingerprint).map(|p| p.value())
    }

    /// One shard's postings, in order and without repeats.
    pub(super) fn sorted_postings(&self, shard: usize) -> Vec<Posting> {
        let buckets = &self.buckets[shard * BUCKETS / SHARDS..][..BUCKETS / SHARDS];
        let mut sorted =
            Vec::with_capacity(buckets.iter().map(|b| (b.full.len() + 1) * PAGE_LEN).sum());
        for bucket in buckets {
            let start = sorted.len();
            sorted.extend(bucket.postings());
            sorted[start..].sort_unstable();
        }
        sorted.dedup();
        sorted
    }
}
