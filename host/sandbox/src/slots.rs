//! Makes calls wait for room in the instance pool, which would otherwise fail them.

use parking_lot::{Condvar, Mutex};

/// A blocking semaphore.
pub(crate) struct Slots {
    free: Mutex<u32>,
    freed: Condvar,
}

/// Room for one instance, until dropped.
pub(crate) struct Slot<'a>(&'a Slots);

impl Slots {
    pub(crate) fn new(count: u32) -> Self {
        Self { free: Mutex::new(count), freed: Condvar::new() }
    }

    pub(crate) fn take(&self) -> Slot<'_> {
        let mut free = self.free.lock();
        self.freed.wait_while(&mut free, |free| *free == 0);
        *free -= 1;
        Slot(self)
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        *self.0.free.lock() += 1;
        self.0.freed.notify_one();
    }
}
