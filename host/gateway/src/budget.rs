//! Caps on the memory and the threads that large answers take together.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use usher_net::{Crew, Reply};

use crate::backend::Failure;

/// What one backend may send for one lookup: about 150,000 results.
pub(crate) const MAX_ANSWER_BYTES: usize = 32 << 20;
/// What all lookups under way may hold, received or parsed, beyond their free allowances.
const SHARED_BYTES: usize = 256 << 20;
/// What any lookup may hold, so that large ones cannot crowd out ordinary ones.
const FREE_BYTES: usize = 64 << 10;

/// Holding more than this, a lookup takes long enough to hold up others.
const LARGE_BYTES: usize = 256 << 10;

pub(crate) struct Budget(Arc<Common>);

struct Common {
    bytes: AtomicUsize,
    crew: Crew,
}

/// What one request holds. It is given back on drop.
pub(crate) struct Share {
    budget: Arc<Common>,
    held: AtomicUsize,
}

impl Budget {
    pub(crate) fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self(Arc::new(Common { bytes: AtomicUsize::new(0), crew: Crew::new("large-merge", cores) }))
    }

    pub(crate) fn share(&self) -> Share {
        Share { budget: self.0.clone(), held: AtomicUsize::new(0) }
    }
}

impl Share {
    /// The next piece of `reply`, if the budget has room for it.
    pub(crate) async fn chunk(&self, reply: &mut Reply) -> Result<Option<Bytes>, Failure> {
        let Some(chunk) = reply.chunk().await? else { return Ok(None) };
        self.charge(chunk.len()).map(|()| Some(chunk))
    }

    /// All of `reply`, if the budget has room for it.
    pub(crate) async fn body(&self, mut reply: Reply) -> Result<Vec<u8>, Failure> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk(&mut reply).await? {
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    /// Does `work` on what is held: here if that is little, and otherwise in its turn elsewhere.
    pub(crate) async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        match self.held.load(Relaxed) > LARGE_BYTES {
            true => Box::pin(self.budget.crew.run(work)).await,
            false => work(),
        }
    }

    pub(crate) fn charge(&self, bytes: usize) -> Result<(), Failure> {
        let before = self.held.fetch_add(bytes, Relaxed);
        let cost = over_allowance(before + bytes) - over_allowance(before);
        if cost > 0 && self.budget.bytes.fetch_add(cost, Relaxed) + cost > SHARED_BYTES {
            return Err(Failure::Busy);
        }
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.bytes.fetch_sub(over_allowance(*self.held.get_mut()), Relaxed);
    }
}

fn over_allowance(bytes: usize) -> usize {
    bytes.saturating_sub(FREE_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_answers_wait_their_turn_and_small_ones_never_do() {
        let budget = Budget::new();
        let hog = budget.share();
        hog.charge(FREE_BYTES + SHARED_BYTES).unwrap();
        assert!(budget.share().charge(FREE_BYTES).is_ok());
        assert!(budget.share().charge(FREE_BYTES + 1).is_err());
        drop(hog);
        assert!(budget.share().charge(FREE_BYTES + SHARED_BYTES).is_ok());
    }
}
