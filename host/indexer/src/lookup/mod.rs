//! From a multihash to its results, quickly when the index is in memory and fairly when it is not.

mod render;
mod strain;

use std::collections::HashSet;
use std::sync::Arc;

use usher_ipni::lookup::{Answer, Lookup};

use self::{render::Renderer, strain::Strain};
use crate::node::Shared;
use crate::readers::{Busy, Reading};
use crate::store::{self, Fingerprint, Records};

/// A lookup stops at whichever of these it reaches first.
const LARGEST: Size = Size { values: 100_000, bytes: 32 << 20 };
/// A lookup beyond either of these takes long enough to hold up other requests.
const SMALL: Size = Size { values: 64, bytes: 256 << 10 };

struct Size {
    values: usize,
    bytes: usize,
}

pub(crate) struct Lookups {
    renderer: Renderer,
    strain: Strain,
}

impl Lookups {
    pub(crate) fn new(cache_bytes: u64) -> Self {
        Self { renderer: Renderer::new(cache_bytes), strain: Strain::default() }
    }
}

/// The results of a lookup, as far as a [`Size`] allows.
struct Found {
    answer: Answer,
    is_cut_short: bool,
}

/// Handing a lookup to another thread costs more than one that finds its blocks in memory, so it
/// is done only for large ones, or while reads are seen to be slow.
pub(crate) async fn find<E>(shared: &Arc<Shared>, lookup: Lookup) -> Result<Answer, E>
where
    E: From<Busy> + From<store::Error>,
{
    let (store, lookups) = (&shared.store, &shared.lookups);
    let fingerprint = store.hasher().fingerprint(lookup.multihash());
    if store.surely_lacks(fingerprint) {
        return Ok(lookup.answer());
    }
    let answer = lookup.clone().answer();
    let small = move |shared: &Shared| {
        shared.lookups.strain.timed(|| gather(shared, fingerprint, answer, SMALL))
    };
    let found = match lookups.strain.is_high() {
        true => Reading::Point.run(shared, small).await??,
        false => small(shared)?,
    };
    if !found.is_cut_short {
        return Ok(found.answer);
    }
    drop(found);
    let large = move |shared: &Shared| gather(shared, fingerprint, lookup.answer(), LARGEST);
    Ok(Reading::LargeLookup.run(shared, large).await??.answer)
}

/// Damage that only lookups come across must show in the node's status too.
fn gather(shared: &Shared, of: Fingerprint, answer: Answer, most: Size) -> store::Result<Found> {
    read(shared, of, answer, most).inspect_err(|error| {
        if matches!(error, store::Error::Damaged(_)) {
            shared.disk.report(&shared.store, error);
        }
    })
}

fn read(shared: &Shared, of: Fingerprint, mut answer: Answer, most: Size) -> store::Result<Found> {
    let values = shared.store.values(of, most.values + 1)?;
    let (mut seen, mut bytes) = (HashSet::new(), 0);
    for (count, &id) in values.iter().enumerate() {
        let lines = shared.lookups.renderer.lines(shared, id)?;
        bytes += lines.len();
        if count == most.values || bytes > most.bytes {
            return Ok(Found { answer, is_cut_short: true });
        }
        for line in lines.lines().map(str::as_bytes) {
            // Two signers can say the same of one provider.
            if values.len() == 1 || seen.insert(shared.store.hasher().digest(line)) {
                answer.push_json(line);
            }
        }
    }
    Ok(Found { answer, is_cut_short: false })
}
