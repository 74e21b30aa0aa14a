//! How many publishers sync at once.
//!
//! Slots are in classes, so that neither invented publishers nor failing or slow ones can take
//! those of publishers that work.

use tokio::sync::{Semaphore, SemaphorePermit};

/// In the order of [`Class`].
const COUNTS: [usize; 4] = [512, 256, 128, 512];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    Healthy,
    /// It has served nothing yet.
    Unproven,
    /// Retries, polls and gaps.
    Background,
    /// It has kept a slot of another class for too long.
    Slow,
}

pub(super) struct Slots([Semaphore; 4]);

/// A right to sync, which is given back when this is dropped.
pub(super) struct Slot<'a> {
    pub(super) class: Class,
    slots: &'a Slots,
    _permit: SemaphorePermit<'a>,
}

impl Default for Slots {
    fn default() -> Self {
        Self(COUNTS.map(Semaphore::new))
    }
}

impl Slots {
    pub(super) async fn acquire(&self, class: Class) -> Slot<'_> {
        let permit = self.0[class as usize].acquire().await.expect("slots are never closed");
        Slot { class, slots: self, _permit: permit }
    }
}

impl Slot<'_> {
    /// Whether others may be waiting for one like it.
    pub(super) fn is_contended(&self) -> bool {
        self.slots.0[self.class as usize].available_permits() == 0
    }

    /// Swaps it for a slow one, and says whether there was any.
    pub(super) fn make_slow(&mut self) -> bool {
        let Ok(permit) = self.slots.0[Class::Slow as usize].try_acquire() else { return false };
        (self.class, self._permit) = (Class::Slow, permit);
        true
    }
}
