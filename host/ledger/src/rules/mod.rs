//! The changes to records. Each is a method on [`Txn`], and checks its own preconditions.

mod audit;
mod authority;
mod control;
mod effects;
mod gaps;
mod handoff;
mod notes;
mod pass;
mod place;
mod queue;
mod upgrade;
mod values;
mod verdict;
mod walk;

use usher_ipni::PeerId;

pub use self::{
    control::{Marked, Refusal, SyncOrder},
    handoff::HandoffState,
    upgrade::upgrade,
};
pub(crate) use self::{
    gaps::{Delivery, End},
    queue::{resumable, wanted_entries},
    walk::Next,
};
use crate::schema::keys;
use crate::state::Chain;
use crate::txn::Typed;
use crate::{Error, Result, Txn};

/// Something that a [`Follower`](crate::Follower) wants recorded.
pub struct Change {
    publisher: PeerId,
    /// The chain's number and epoch. One that is deleted and made again has a new number.
    planned_for: (u64, u64),
    make: Box<Make>,
}

type Make = dyn FnOnce(&mut Txn<'_>, &mut Chain) -> Applied + Send + Sync;

/// The change was planned for a state of the chain that has passed, and has changed nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stale;

pub(crate) type Applied = std::result::Result<(), Rejected>;

pub(crate) enum Rejected {
    Stale,
    Failed(Error),
}

impl Change {
    pub(crate) fn new(
        chain: &Chain,
        make: impl FnOnce(&mut Txn<'_>, &mut Chain) -> Applied + Send + Sync + 'static,
    ) -> Self {
        Self {
            publisher: chain.publisher,
            planned_for: (chain.number, chain.epoch),
            make: Box::new(make),
        }
    }
}

impl Txn<'_> {
    /// Makes a change, unless it has become stale.
    pub fn apply(&mut self, change: Change) -> Result<std::result::Result<(), Stale>> {
        let chain = self.read(keys::chain(change.publisher))?;
        let Some(mut chain) =
            chain.filter(|chain| (chain.number, chain.epoch) == change.planned_for)
        else {
            return Ok(Err(Stale));
        };
        match (change.make)(self, &mut chain) {
            Ok(()) => {}
            Err(Rejected::Stale) => return Ok(Err(Stale)),
            Err(Rejected::Failed(error)) => return Err(error),
        }
        let is_frozen = self.is_frozen(&chain)?;
        chain.settle_place(is_frozen, self.now);
        self.put_chain(chain);
        Ok(Ok(()))
    }
}

/// A precondition of a change. All must be checked before anything is written.
fn require(holds: bool) -> Applied {
    if holds { Ok(()) } else { Err(Rejected::Stale) }
}

impl From<Error> for Rejected {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
