//! From a multihash to its results, quickly when the index is in memory and fairly when it is not.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use itertools::Itertools;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::sync::Semaphore;

use crate::ledger::results_of;
use crate::node::Shared;
use crate::store::{Error, Fingerprint, Records, Result, ValueId};

/// A lookup stops at whichever of these it reaches first.
const MAX_VALUES: usize = 100_000;
const MAX_RESULT_BYTES: usize = 32 << 20;
/// A multihash with more values than this takes long enough to hold up other requests.
const MAX_INLINE_VALUES: usize = 64;
const MAX_BLOCKING_LOOKUPS: usize = 128;
const CACHE_BYTES: u64 = 12 << 20;

/// A lookup that takes this long has probably waited for the disk.
const SLOW: Duration = Duration::from_micros(200);
/// A slow lookup adds this to the strain and a quick one takes one off, so strain rises once more
/// than one in this many is slow.
const SLOW_STRAIN: u32 = 64;
/// From this strain on, lookups leave the serving threads. One very slow read gets there alone.
const STRAINED: u32 = 4 * SLOW_STRAIN;
const VERY_SLOW: Duration = Duration::from_millis(20);
const MAX_STRAIN: u32 = 4 * STRAINED;

/// The results of one value, each a line of JSON.
type Lines = Arc<[Bytes]>;

pub(crate) struct Lookups {
    /// By the writer's revision too, so that a change retires what was rendered before it.
    rendered: Cache<(u64, ValueId), Lines, Size>,
    strain: AtomicU32,
    blocking: Semaphore,
}

#[derive(Clone)]
struct Size;

impl Weighter<(u64, ValueId), Lines> for Size {
    fn weight(&self, _: &(u64, ValueId), lines: &Lines) -> u64 {
        (96 + lines.iter().map(|line| size_of::<Bytes>() + line.len()).sum::<usize>()) as u64
    }
}

impl Default for Lookups {
    fn default() -> Self {
        Self {
            rendered: Cache::with_weighter(CACHE_BYTES as usize / 400, CACHE_BYTES, Size),
            // Until lookups show otherwise, the index is taken to be on disk.
            strain: (STRAINED + SLOW_STRAIN).into(),
            blocking: Semaphore::new(MAX_BLOCKING_LOOKUPS),
        }
    }
}

impl Lookups {
    fn timed<T>(&self, read: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = read();
        let elapsed = started.elapsed();
        _ = self.strain.fetch_update(Relaxed, Relaxed, |strain| match elapsed {
            _ if elapsed < SLOW => strain.checked_sub(1),
            _ if elapsed < VERY_SLOW => Some(MAX_STRAIN.min(strain + SLOW_STRAIN)),
            _ => Some(MAX_STRAIN.min(strain + STRAINED + SLOW_STRAIN)),
        });
        result
    }
}

/// Handing a lookup to another thread costs more than one that finds its blocks in memory, so it
/// is done only while reads are seen to be slow.
pub(crate) async fn find(shared: &Arc<Shared>, multihash: &[u8]) -> Result<Vec<Bytes>> {
    let (store, lookups) = (&shared.store, &shared.lookups);
    let fingerprint = store.hasher().fingerprint(multihash);
    if store.surely_lacks(fingerprint) {
        return Ok(Vec::new());
    }
    if lookups.strain.load(Relaxed) < STRAINED
        && let Some(lines) = find_few(shared, fingerprint)?
    {
        return Ok(lines);
    }
    let _place = lookups.blocking.acquire().await;
    let shared = shared.clone();
    let found = tokio::task::spawn_blocking(move || match find_few(&shared, fingerprint)? {
        Some(lines) => Ok(lines),
        None => render_all(&shared, shared.store.values(fingerprint, MAX_VALUES)?),
    });
    found.await.unwrap_or(Err(Error::Closed))
}

fn find_few(shared: &Shared, fingerprint: Fingerprint) -> Result<Option<Vec<Bytes>>> {
    shared.lookups.timed(|| {
        let values = shared.store.values(fingerprint, MAX_INLINE_VALUES + 1)?;
        (values.len() <= MAX_INLINE_VALUES).then(|| render_all(shared, values)).transpose()
    })
}

fn render_all(shared: &Shared, values: Vec<ValueId>) -> Result<Vec<Bytes>> {
    let (mut all, mut bytes) = (Vec::new(), 0);
    for &id in &values {
        let lines = render(shared, id)?;
        bytes += lines.iter().map(Bytes::len).sum::<usize>();
        if bytes > MAX_RESULT_BYTES {
            break;
        }
        all.extend(lines.iter().cloned());
    }
    // Two signers can say the same of one provider.
    Ok(if values.len() > 1 { all.into_iter().unique().collect() } else { all })
}

fn render(shared: &Shared, id: ValueId) -> Result<Lines> {
    let read = || {
        let results = results_of(&shared.store, id)?;
        let is_shown = |id| !shared.options.block.contains(id);
        // Extended providers go with the provider that named them.
        let results = results.first().filter(|main| is_shown(&main.provider.id)).map(|_| &results);
        let shown = results.into_iter().flatten().filter(|result| is_shown(&result.provider.id));
        let lines = shown.map(|result| serde_json::to_vec(result).expect("results are plain data"));
        Ok(lines.map(|line| Bytes::from(line.into_boxed_slice())).collect())
    };
    match shared.writer.revision() {
        Some(revision) => shared.lookups.rendered.get_or_insert_with(&(revision, id), read),
        None => read(),
    }
}
