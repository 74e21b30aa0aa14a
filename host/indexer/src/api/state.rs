//! What the handlers of all three ports work with.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use usher_ipni::PeerId;

use crate::Options;
use crate::database::Database;
use crate::lookup::Lookups;
use crate::readers::{Busy, Readers, Reading};
use crate::store::Store;
use crate::sync::{Scheduler, Sources};

pub(crate) struct Api {
    pub(crate) id: PeerId,
    pub(crate) sources: Arc<Sources>,
    pub(super) options: Arc<Options>,
    pub(super) database: Arc<Database>,
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) lookups: Arc<Lookups>,
    pub(super) readers: Readers,
    pub(super) hits: Counter,
    pub(super) misses: Counter,
}

impl Api {
    pub(crate) fn new(
        options: Arc<Options>,
        database: Arc<Database>,
        scheduler: Arc<Scheduler>,
    ) -> Self {
        Self {
            id: PeerId::from(&database.store.folder.identity),
            sources: Arc::default(),
            lookups: Arc::new(Lookups::new(database.clone(), &options)),
            options,
            database,
            scheduler,
            readers: Readers::default(),
            hits: Counter::default(),
            misses: Counter::default(),
        }
    }

    pub(super) fn store(&self) -> &Store {
        &self.database.store
    }

    /// Runs `read` on a thread that may wait for the disk.
    pub(super) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        reading: Reading,
        read: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, Busy> {
        let api = self.clone();
        self.readers.run(reading, move || read(&api)).await
    }
}
