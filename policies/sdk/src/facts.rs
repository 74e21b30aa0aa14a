//! Shortcuts for reading requests, and for building them in tests.

use crate::{Candidate, Cause, Indexer, IndexerState, PlacementRequest, Stance};

impl Indexer {
    /// An open, empty indexer of which nothing else is known.
    pub fn named(name: &str) -> Self {
        Self { id: name.into(), name: name.into(), ..Self::default() }
    }

    /// The same indexer with one more label.
    pub fn with_label(mut self, key: &str, value: &str) -> Self {
        self.labels.push((key.into(), value.into()));
        self
    }

    /// The value of one of its labels.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }
}

impl PlacementRequest {
    /// A request for a new publisher that any of `indexers` may take.
    pub fn among(indexers: impl IntoIterator<Item = Indexer>) -> Self {
        let candidate = |indexer| Candidate { indexer, has_data: false };
        Self { candidates: indexers.into_iter().map(candidate).collect(), ..Self::default() }
    }

    /// The indexers that have the publisher's other replicas.
    pub fn active_holders(&self) -> impl Iterator<Item = &Indexer> {
        self.holders.iter().filter(|holder| holder.active).map(|holder| &holder.indexer)
    }
}

macro_rules! default_variant {
    ($($name:ident::$variant:ident),+) => {
        $(impl Default for $name {
            fn default() -> Self {
                Self::$variant
            }
        })+
    };
}

default_variant!(Cause::New, IndexerState::Open, Stance::Open);
