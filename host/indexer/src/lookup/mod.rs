//! From a multihash to its results, quickly when the index is in memory and fairly when it is not.

mod render;
mod strain;

use std::collections::HashSet;
use std::sync::Arc;

use usher_ipni::lookup::{Answer, Lookup};

use self::{render::Renderer, strain::Strain};
use crate::Options;
use crate::database::Database;
use crate::readers::{Busy, Readers, Reading};
use crate::store::{self, Fingerprint};

/// A lookup stops at whichever of these it reaches first.
const LARGEST: Size = Size { values: 100_000, bytes: 32 << 20 };
/// A lookup beyond either of these takes long enough to hold up other requests.
const SMALL: Size = Size { values: 64, bytes: 256 << 10 };

struct Size {
    values: usize,
    bytes: usize,
}

pub(crate) struct Lookups {
    database: Arc<Database>,
    renderer: Renderer,
    strain: Strain,
}

/// The results of a lookup, as far as a [`Size`] allows.
struct Found {
    answer: Answer,
    is_cut_short: bool,
}

impl Lookups {
    pub(crate) fn new(database: Arc<Database>, options: &Options) -> Self {
        let renderer = Renderer::new(options.result_cache(), options.block.clone());
        Self { database, renderer, strain: Strain::default() }
    }

    /// Handing a lookup to another thread costs more than one that finds its blocks in memory, so
    /// it is done only for large ones, or while reads are seen to be slow.
    pub(crate) async fn find<E>(
        self: &Arc<Self>,
        readers: &Readers,
        lookup: Lookup,
    ) -> Result<Answer, E>
    where
        E: From<Busy> + From<store::Error>,
    {
        let store = &self.database.store;
        let fingerprint = store.hasher().fingerprint(lookup.multihash());
        if store.surely_lacks(fingerprint) {
            return Ok(lookup.answer());
        }
        let answer = lookup.clone().answer();
        let small =
            move |this: &Self| this.strain.timed(|| this.gather(fingerprint, answer, SMALL));
        let found = if self.strain.is_high() {
            let this = self.clone();
            readers.run(Reading::Point, move || small(&this)).await??
        } else {
            small(self)?
        };
        if !found.is_cut_short {
            return Ok(found.answer);
        }
        drop(found);
        let this = self.clone();
        let large = move || this.gather(fingerprint, lookup.answer(), LARGEST);
        Ok(readers.run(Reading::LargeLookup, large).await??.answer)
    }

    /// Damage that only lookups come across must show in the node's status too.
    fn gather(&self, of: Fingerprint, answer: Answer, most: Size) -> store::Result<Found> {
        self.read(of, answer, most).inspect_err(|error| {
            if matches!(error, store::Error::Damaged(_)) {
                self.database.disk.report(&self.database.store, error);
            }
        })
    }

    fn read(&self, of: Fingerprint, mut answer: Answer, most: Size) -> store::Result<Found> {
        let store = &self.database.store;
        let values = store.values(of, most.values + 1)?;
        let (mut seen, mut bytes) = (HashSet::new(), 0);
        for (count, &id) in values.iter().enumerate() {
            let lines = self.renderer.lines(&self.database, id)?;
            bytes += lines.len();
            if count == most.values || bytes > most.bytes {
                return Ok(Found { answer, is_cut_short: true });
            }
            for line in lines.lines().map(str::as_bytes) {
                // Two signers can say the same of one provider, and one context can have two values.
                if values.len() == 1 || seen.insert(store.hasher().digest(line)) {
                    answer.push_json(line);
                }
            }
        }
        Ok(Found { answer, is_cut_short: false })
    }
}
