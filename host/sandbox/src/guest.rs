//! The host's side of one instance.

use rand_chacha::{ChaCha8Rng, rand_core::SeedableRng};
use sha2::{Digest, Sha256};
use wasmtime::{ResourceLimiter, StoreContextMut, Trap};

use crate::{CallError, limits, output::Output};

/// What a call into the host costs beyond its bytes, so that a loop of them ends as soon as any other.
const HOST_CALL_FUEL: u64 = 500;

/// All that an instance can see or change outside its own memory.
pub(crate) struct Guest {
    pub(crate) now_ms: u64,
    pub(crate) random: ChaCha8Rng,
    pub(crate) output: Output,
    memory_bytes: usize,
}

impl Guest {
    /// Random numbers follow from the time and `subject`: they vary between decisions, yet replay.
    pub(crate) fn new(now_ms: u64, subject: &str) -> Self {
        let seed = Sha256::new().chain_update(now_ms.to_le_bytes()).chain_update(subject);
        let random = ChaCha8Rng::from_seed(seed.finalize().into());
        Self { now_ms, random, output: Output::default(), memory_bytes: 0 }
    }

    /// Counts the growth of a memory or table, whose sizes are in units of `unit` bytes.
    fn grow(
        &mut self,
        unit: usize,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let total = (desired - current).saturating_mul(unit).saturating_add(self.memory_bytes);
        if total > limits::MEMORY_BYTES {
            // A plain refusal would surface as whatever the guest's allocator makes of it.
            return Err(CallError::OutOfMemory.into());
        }
        let allowed = maximum.is_none_or(|maximum| desired <= maximum);
        if allowed {
            self.memory_bytes = total;
        }
        Ok(allowed)
    }
}

impl ResourceLimiter for Guest {
    fn memory_growing(
        &mut self,
        from: usize,
        to: usize,
        most: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(1, from, to, most)
    }

    fn table_growing(
        &mut self,
        from: usize,
        to: usize,
        most: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(size_of::<u64>(), from, to, most)
    }
}

/// Takes the fuel for a call into the host that handles `bytes`.
pub(crate) fn charge(store: &mut StoreContextMut<'_, Guest>, bytes: usize) -> wasmtime::Result<()> {
    let left = store.get_fuel()?.checked_sub(HOST_CALL_FUEL.saturating_add(bytes as u64));
    store.set_fuel(left.unwrap_or(0))?;
    left.map(drop).ok_or_else(|| Trap::OutOfFuel.into())
}
