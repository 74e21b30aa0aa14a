//! What operators have asked for: the only state that the indexers cannot tell a restarted host.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
};

use serde::{Deserialize, Serialize};
use usher_ipni::{Addr, Cid, PeerId};

use crate::{Engine, Time};

/// Standing orders and unfinished commands, to be stored and given back to [`Engine::new`].
///
/// Losing them leaves commands unfinished, but places no publisher twice and drops none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Marks {
    pub(crate) revision: u64,
    /// By indexer.
    pub(crate) holds: BTreeMap<PeerId, Hold>,
    /// By indexer, until it has switched.
    pub(crate) switches: BTreeMap<PeerId, Switch>,
    /// By admin URL, since an indexer that is dead when the host starts never tells its ID.
    pub(crate) forgotten: BTreeMap<String, Option<PeerId>>,
    /// By publisher.
    pub(crate) moves: BTreeMap<PeerId, MoveOrder>,
    /// By publisher: its moves, for as long as they restrain the rebalancer.
    pub(crate) recent_moves: BTreeMap<PeerId, Vec<RecentMove>>,
    /// By publisher: the announce that a new holder needs, in case the publisher never sends another.
    pub(crate) rescues: BTreeMap<PeerId, Rescue>,
    /// By publisher: the holders whose line has a gap, which a resync will fill.
    pub(crate) resyncs: Roster,
    /// By publisher: the holders that have had that resync, so that nothing before them is missed.
    pub(crate) mended: Roster,
    /// By publisher: the Go indexers from which its content was deleted, or that left part of it to
    /// a holder since lost. They count those advertisements as done, and would skip them if they got
    /// it back.
    pub(crate) purged: Roster,
    /// By publisher: the indexers that took it over from a freeze point, and have since stopped
    /// saying so. They would go on from where they were, and yet pass for the start of a line.
    #[serde(skip_serializing_if = "Roster::is_empty")]
    pub(crate) partial: Roster,
}

impl Marks {
    /// Counts changes. Pass it to [`Engine::handle_marks_saved`].
    pub fn revision(&self) -> u64 {
        self.revision
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Hold {
    Cordon,
    /// A cordon, and a standing order to move every publisher away.
    Drain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Switch {
    Freeze,
    Unfreeze,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MoveOrder {
    pub(crate) from: PeerId,
    pub(crate) to: Option<PeerId>,
    pub(crate) by: Mover,
    /// Only for a move off a Go indexer, once the host has seen what that holds.
    pub(crate) leftovers: Option<Leftovers>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mover {
    Operator,
    Rebalancer,
}

/// What a Go indexer keeps of a publisher that it no longer follows. It would go on serving content
/// that is removed later, so it is deleted once the new holder has caught up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Leftovers {
    pub(crate) providers: BTreeSet<PeerId>,
    /// The last advertisement of each provider, until it is seen indexed elsewhere.
    pub(crate) unconfirmed: Vec<Cid>,
    /// The revision to be saved before the move's next step, which could not be retraced without it.
    pub(crate) revision: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RecentMove {
    pub(crate) from: PeerId,
    pub(crate) at: Time,
    pub(crate) by: Mover,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rescue {
    pub(crate) head: Cid,
    pub(crate) addrs: Vec<Addr>,
}

/// Some indexers for each of some publishers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Roster(BTreeMap<PeerId, BTreeSet<PeerId>>);

impl Roster {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn publishers(&self) -> impl Iterator<Item = &PeerId> {
        self.0.keys()
    }

    pub(crate) fn of(&self, publisher: &PeerId) -> impl Iterator<Item = &PeerId> {
        self.0.get(publisher).into_iter().flatten()
    }

    pub(crate) fn first(&self, publisher: &PeerId) -> Option<PeerId> {
        self.of(publisher).next().copied()
    }

    pub(crate) fn contains(&self, publisher: &PeerId, indexer: Option<PeerId>) -> bool {
        self.0.get(publisher).zip(indexer).is_some_and(|(set, indexer)| set.contains(&indexer))
    }

    pub(crate) fn add(&mut self, publisher: PeerId, indexer: Option<PeerId>) {
        indexer.map(|indexer| self.0.entry(publisher).or_default().insert(indexer));
    }

    pub(crate) fn strike(&mut self, publisher: PeerId, indexer: Option<PeerId>) {
        let mut set = self.0.remove(&publisher).unwrap_or_default();
        set.retain(|&other| Some(other) != indexer);
        self.0.extend((!set.is_empty()).then_some((publisher, set)));
    }
}

/// The marks, changed only in a way that the driver hears of.
pub(crate) struct Ledger {
    marks: Marks,
    saved: u64,
}

impl Ledger {
    pub(crate) fn new(marks: Marks) -> Self {
        Self { saved: marks.revision, marks }
    }

    pub(crate) fn edit(&mut self) -> &mut Marks {
        self.marks.revision += 1;
        &mut self.marks
    }

    pub(crate) fn has_saved(&self, revision: u64) -> bool {
        self.saved >= revision
    }
}

impl Deref for Ledger {
    type Target = Marks;

    fn deref(&self) -> &Marks {
        &self.marks
    }
}

impl Engine {
    /// The marks, if they have changed since they were last saved. Store them before telling an
    /// operator that a command was accepted.
    pub fn unsaved_marks(&self) -> Option<&Marks> {
        (!self.marks.has_saved(self.marks.revision)).then_some(&self.marks)
    }

    /// Notes that the marks of this [revision](Marks::revision) are stored durably.
    pub fn handle_marks_saved(&mut self, revision: u64) {
        self.marks.saved = self.marks.saved.max(revision);
        let held_up = self.marks.moves.iter().filter(|(_, order)| order.leftovers.is_some());
        let keys: Vec<_> = held_up.filter_map(|(id, _)| self.publishers.find(id)).collect();
        self.review_all(keys);
    }
}
