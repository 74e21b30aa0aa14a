//! Whom a full port sends away, so that idle and slow connections cannot keep out useful ones.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use tokio_util::sync::CancellationToken;

use super::watchdog::Watchdog;

/// How many useful connections are passed over before a newcomer is refused instead.
const PATIENCE: usize = 64;

/// A port's connections, in the order in which they stand to be dismissed.
#[derive(Default)]
pub(super) struct Crowd(VecDeque<Weak<Guest>>);

/// What the accepting task shares with the task of one connection.
pub(super) struct Guest {
    pub(super) watchdog: Watchdog,
    pub(super) leave: CancellationToken,
}

impl Crowd {
    pub(super) fn admit(&mut self, watchdog: Watchdog, leave: CancellationToken) -> Arc<Guest> {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|guest| guest.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        let guest = Arc::new(Guest { watchdog, leave });
        self.0.push_back(Arc::downgrade(&guest));
        guest
    }

    /// Tells the oldest connection that has been of no use since its last turn to leave.
    pub(super) fn dismiss_one(&mut self) -> bool {
        let mut passed_over = 0;
        while passed_over < PATIENCE
            && let Some(next) = self.0.pop_front()
        {
            let Some(guest) = next.upgrade() else { continue };
            if !guest.watchdog.has_been_useful() {
                guest.leave.cancel();
                return true;
            }
            self.0.push_back(next);
            passed_over += 1;
        }
        false
    }
}
