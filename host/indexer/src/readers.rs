//! The threads on which requests read the store, so that one kind cannot hold up another.

use std::sync::Arc;

use usher_net::Crew;

use crate::node::Shared;

/// Who reads.
#[derive(Clone, Copy)]
pub(crate) enum Reading {
    /// Anyone, of a few blocks that may be on disk.
    Point,
    /// Anyone, of a multihash with many results.
    LargeLookup,
    /// Anyone, of all the records of a kind.
    Scan,
    /// The host or an operator.
    Admin,
}

pub(crate) struct Readers([Crew; 4]);

impl Default for Readers {
    /// In the order of [`Reading`].
    fn default() -> Self {
        let crews = [("point-read", 128), ("large-lookup", 4), ("scan", 8), ("admin-read", 16)];
        Self(crews.map(|(name, size)| Crew::new(name, size)))
    }
}

impl Reading {
    pub(crate) async fn run<T: Send + 'static>(
        self,
        shared: &Arc<Shared>,
        read: impl FnOnce(&Shared) -> T + Send + 'static,
    ) -> T {
        let owned = shared.clone();
        shared.readers.0[self as usize].run(move || read(&owned)).await
    }
}
