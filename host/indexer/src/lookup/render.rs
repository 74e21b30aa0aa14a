//! The results of a value as JSON, remembered until something changes them.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use usher_ipni::PeerId;
use usher_ledger::{Author, Profile, Query, Result, ValueId};

use crate::database::Database;

const USUAL_ENTRY_BYTES: u64 = 400;
/// What an entry costs besides its key and value.
const ENTRY_OVERHEAD: usize = 72;

/// The results of one value, each a line of JSON.
pub(super) type Lines = Arc<str>;

pub(super) struct Renderer {
    lines: Memory<ValueId, Lines>,
    profiles: Memory<Author, Arc<Profile>>,
    /// Providers to leave out.
    blocked: HashSet<PeerId>,
}

/// Each entry has the writer's revision at which it was read, and is replaced if read at another.
type Memory<K, V> = Cache<K, (u64, V), Size>;

#[derive(Clone)]
struct Size;

impl<K> Weighter<K, (u64, Lines)> for Size {
    fn weight(&self, _: &K, (_, lines): &(u64, Lines)) -> u64 {
        (ENTRY_OVERHEAD + size_of::<K>() + lines.len()) as u64
    }
}

impl<K> Weighter<K, (u64, Arc<Profile>)> for Size {
    fn weight(&self, _: &K, (_, profile): &(u64, Arc<Profile>)) -> u64 {
        (ENTRY_OVERHEAD + size_of::<K>() + profile.size()) as u64
    }
}

impl Renderer {
    pub(super) fn new(cache_bytes: u64, blocked: HashSet<PeerId>) -> Self {
        let for_profiles = cache_bytes / 6;
        Self { lines: cache(cache_bytes - for_profiles), profiles: cache(for_profiles), blocked }
    }

    pub(super) fn lines(&self, database: &Database, id: ValueId) -> Result<Lines> {
        let revision = database.writer.revision();
        let profile_of = |author| {
            remembered(&self.profiles, revision, author, || Profile::of(&database.store, author))
        };
        remembered(&self.lines, revision, id, || {
            let results = database.store.results(id, profile_of)?;
            let is_shown = |id| !self.blocked.contains(id);
            let mut lines = String::new();
            // Extended providers go with the provider that named them.
            if results.first().is_some_and(|main| is_shown(&main.provider.id)) {
                for result in results.iter().filter(|result| is_shown(&result.provider.id)) {
                    lines += &serde_json::to_string(result).expect("results are plain data");
                    lines.push('\n');
                }
            }
            Ok(lines.into())
        })
    }
}

fn cache<K: Eq + Hash, V: Clone>(bytes: u64) -> Cache<K, V, Size>
where
    Size: Weighter<K, V>,
{
    Cache::with_weighter((bytes / USUAL_ENTRY_BYTES) as usize, bytes, Size)
}

/// There is no revision while a change is under way, and then nothing is remembered.
fn remembered<K: Eq + Hash, V: Clone>(
    cache: &Memory<K, V>,
    revision: Option<u64>,
    key: K,
    read: impl FnOnce() -> Result<V>,
) -> Result<V>
where
    Size: Weighter<K, (u64, V)>,
{
    let Some(revision) = revision else { return read() };
    match cache.get(&key) {
        Some((read_at, known)) if read_at == revision => Ok(known),
        _ => read().inspect(|value| cache.insert(key, (revision, value.clone()))),
    }
}
