//! What the engine reports as it goes.

use std::sync::Arc;

use usher_decision::{Cause, Profile};
use usher_ipni::PeerId;

use crate::{CallError, Phase};

/// Something that an operator may want to see in a log or a history.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// An indexer went from one phase to another.
    IndexerChanged {
        /// Which one.
        indexer: Arc<Profile>,
        /// Its new phase.
        phase: Phase,
        /// Why, where the phase does not say.
        reason: Option<String>,
    },
    /// Another ID answers at an indexer's URL, so the indexer is gone.
    IndexerReplaced {
        /// The one that is gone.
        indexer: Arc<Profile>,
        /// The ID that answers now.
        by: PeerId,
    },
    /// An indexer did not freeze or unfreeze when asked.
    SwitchFailed {
        /// Which one.
        indexer: Arc<Profile>,
        /// What it said.
        error: CallError,
    },
    /// An indexer took on a publisher at the host's request.
    Placed {
        /// Who was placed.
        publisher: PeerId,
        /// Where.
        indexer: Arc<Profile>,
        /// Why it needed a place.
        cause: Cause,
        /// The holder that it carries on from.
        from: Option<Arc<Profile>>,
    },
    /// An indexer did not take on or let go of a publisher. The engine tries again.
    AttemptFailed {
        /// Who was to be placed or moved.
        publisher: PeerId,
        /// The indexer that was asked.
        indexer: Arc<Profile>,
        /// What went wrong.
        reason: String,
    },
    /// An indexer no longer lists a publisher, and the host did not ask for that.
    HolderLost {
        /// Who went missing.
        publisher: PeerId,
        /// From where.
        indexer: Arc<Profile>,
    },
    /// The queues were full, and announces owed to a dead target made room.
    Evicted {
        /// The target's URL.
        target: Arc<str>,
        /// How many it will not get.
        count: usize,
    },
}
