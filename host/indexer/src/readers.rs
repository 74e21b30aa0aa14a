//! The threads on which requests read the store, so that one kind cannot hold up another.

use tokio::sync::Semaphore;
use usher_net::Crew;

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

/// Too many requests of one kind are waiting.
#[derive(Debug, thiserror::Error)]
#[error("too many such requests at once; try again shortly")]
pub(crate) struct Busy;

/// In the order of [`Reading`].
pub(crate) struct Readers([Line; 4]);

struct Line {
    crew: Crew,
    places: Semaphore,
}

impl Default for Readers {
    fn default() -> Self {
        let line = |name, threads, places| Line {
            crew: Crew::new(name, threads),
            places: Semaphore::new(places),
        };
        // A request that waits keeps its connection, so slow kinds must not be able to fill a port.
        Self([
            line("point-read", 128, Semaphore::MAX_PERMITS),
            line("large-lookup", 4, 512),
            line("scan", 8, 512),
            line("admin-read", 16, Semaphore::MAX_PERMITS),
        ])
    }
}

impl Readers {
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        reading: Reading,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Busy> {
        let line = &self.0[reading as usize];
        let _place = line.places.try_acquire().map_err(|_| Busy)?;
        Ok(line.crew.run(read).await)
    }
}
