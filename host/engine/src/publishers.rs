//! The publishers, and what is known of each.

use std::ops::{Index, IndexMut};

use smallvec::SmallVec;
use thin_vec::ThinVec;
use usher_ipni::{Announce, PeerId};

use crate::{
    Engine, IndexMap, Time,
    attempts::{Attempt, Setback},
    kept::Kept,
    meter::Meter,
    pool::{Pool, Slot},
    time::Tick,
};

/// Names a publisher. Records are never removed, so it stays valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key(u32);

/// There may be millions, so whatever is rare sits behind a pointer.
#[derive(Default)]
pub(crate) struct Publisher {
    pub(crate) holdings: SmallVec<Holding, 1>,
    /// At most one for each indexer.
    pub(crate) attempts: ThinVec<Attempt>,
    pub(crate) setbacks: ThinVec<Setback>,
    /// Its last announce or, if it has not been `heard`, what a holder knows of its chain.
    pub(crate) latest: Option<Kept>,
    pub(crate) heard: bool,
    /// What it has taken of the allowance for new publishers beyond the first unit, to have a
    /// large announce kept.
    pub(crate) extra_units: u8,
    /// Whether it lost a holder while the host looked on.
    pub(crate) orphaned: bool,
    /// Whether a call about it is out that is not an attempt.
    pub(crate) on_errand: bool,
    pub(crate) next_errand: Time,
    pub(crate) turn: Turn,
    pub(crate) announces: Meter,
    /// Multihashes a second.
    pub(crate) rate: Option<f32>,
}

/// Where a publisher stands with the placement policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Turn {
    #[default]
    None,
    Queued,
    Asking,
}

/// One indexer's entry for one publisher.
pub(crate) struct Holding {
    pub(crate) slot: Slot,
    /// The start of the read, or the end of the call, that this comes from.
    pub(crate) as_of: Tick,
    pub(crate) continued: Option<Box<PeerId>>,
    /// Rises with each handoff of the publisher. Go indexers do not keep it, and show 0.
    pub(crate) stint: u32,
    /// For this publisher alone.
    pub(crate) frozen: bool,
    /// Whether part of the chain may be left to an earlier holder. Go indexers do not say.
    pub(crate) inherited: bool,
    pub(crate) point: FreezePoint,
    pub(crate) multihashes: Option<u64>,
    pub(crate) lag: Option<u32>,
    pub(crate) last_error: Option<Box<str>>,
}

/// What a frozen holder's `/providers` offers a successor, from least to most useful.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FreezePoint {
    /// A Go successor would answer 200 and do nothing.
    NoRecord,
    /// A successor would start from the beginning of the chain.
    Beginning,
    Unread,
    At(Time),
}

impl Holding {
    pub(crate) fn new(slot: Slot, as_of: Tick) -> Self {
        Self {
            slot,
            as_of,
            continued: None,
            stint: 0,
            frozen: false,
            inherited: true,
            point: FreezePoint::Unread,
            multihashes: None,
            lag: None,
            last_error: None,
        }
    }

    pub(crate) fn is_active(&self, pool: &Pool) -> bool {
        !self.frozen && !pool[self.slot].frozen
    }
}

impl Publisher {
    pub(crate) fn holding(&self, slot: Slot) -> Option<&Holding> {
        self.holdings.iter().find(|holding| holding.slot == slot)
    }

    pub(crate) fn holding_mut(&mut self, slot: Slot) -> Option<&mut Holding> {
        self.holdings.iter_mut().find(|holding| holding.slot == slot)
    }

    pub(crate) fn attempt(&self, slot: Slot) -> Option<&Attempt> {
        self.attempts.iter().find(|attempt| attempt.slot == slot)
    }

    pub(crate) fn attempt_mut(&mut self, slot: Slot) -> Option<&mut Attempt> {
        self.attempts.iter_mut().find(|attempt| attempt.slot == slot)
    }

    pub(crate) fn put_attempt(&mut self, attempt: Attempt) {
        // A whole network may be waiting with one each.
        self.attempts.reserve_exact(1);
        self.attempts.push(attempt);
    }

    pub(crate) fn take_attempt(&mut self, slot: Slot) -> Option<Attempt> {
        let position = self.attempts.iter().position(|attempt| attempt.slot == slot)?;
        let attempt = self.attempts.remove(position);
        self.attempts.shrink_to_fit();
        Some(attempt)
    }

    /// Whether a handoff under way carries on from this indexer.
    pub(crate) fn is_source(&self, slot: Slot) -> bool {
        let mut sources = self.attempts.iter().filter_map(|attempt| attempt.action.source());
        sources.any(|source| source.tip == slot || source.point == slot)
    }

    pub(crate) fn active<'a>(&'a self, pool: &'a Pool) -> impl Iterator<Item = &'a Holding> {
        self.holdings.iter().filter(|holding| holding.is_active(pool))
    }

    pub(crate) fn is_active_on(&self, slot: Slot, pool: &Pool) -> bool {
        self.holding(slot).is_some_and(|holding| holding.is_active(pool))
    }

    /// The indexers that are active holders, or may be for all that the host knows.
    pub(crate) fn cover(&self, pool: &Pool) -> usize {
        let pending = self.attempts.iter().filter(|attempt| attempt.action.activates());
        self.active(pool).count()
            + pending.filter(|attempt| !self.is_active_on(attempt.slot, pool)).count()
    }

    /// The members whose load includes it. A move counts on its target from the moment it is chosen.
    fn burdened(&self) -> impl Iterator<Item = Slot> {
        let held =
            self.holdings.iter().filter(|holding| !holding.frozen).map(|holding| holding.slot);
        let attempted = self.attempts.iter().filter(|attempt| !attempt.action.releases());
        held.filter(|&slot| self.attempt(slot).is_none())
            .chain(attempted.map(|attempt| attempt.slot))
    }
}

#[derive(Default)]
pub(crate) struct Publishers(IndexMap<PeerId, Publisher>);

impl Publishers {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn keys(&self) -> impl DoubleEndedIterator<Item = Key> + ExactSizeIterator + use<> {
        (0..self.0.len() as u32).map(Key)
    }

    pub(crate) fn find(&self, id: &PeerId) -> Option<Key> {
        self.0.get_index_of(id).map(|index| Key(index as u32))
    }

    pub(crate) fn find_or_add(&mut self, id: PeerId) -> Key {
        let entry = self.0.entry(id);
        let key = Key(entry.index() as u32);
        entry.or_default();
        key
    }

    pub(crate) fn id(&self, key: Key) -> PeerId {
        self.0.keys()[key.0 as usize]
    }
}

impl Index<Key> for Publishers {
    type Output = Publisher;

    fn index(&self, key: Key) -> &Publisher {
        &self.0[key.0 as usize]
    }
}

impl IndexMut<Key> for Publishers {
    fn index_mut(&mut self, key: Key) -> &mut Publisher {
        &mut self.0[key.0 as usize]
    }
}

impl Engine {
    /// Changes a publisher's holdings, attempts or rate, keeping each member's load in step.
    pub(crate) fn edit<T>(&mut self, key: Key, change: impl FnOnce(&mut Publisher) -> T) -> T {
        let publisher = &mut self.publishers[key];
        publisher.burdened().for_each(|slot| self.pool[slot].load.subtract(publisher.rate));
        let result = change(publisher);
        publisher.burdened().for_each(|slot| self.pool[slot].load.add(publisher.rate));
        result
    }

    /// Records what an indexer now says of a publisher, whether or not it listed it before.
    pub(crate) fn put_holding(&mut self, key: Key, slot: Slot, update: impl FnOnce(&mut Holding)) {
        if self.pool[slot].listed.insert(key) {
            self.pool[slot].survey.last_gain = self.ticks.next();
        }
        self.edit(key, |publisher| match publisher.holding_mut(slot) {
            Some(holding) => update(holding),
            None => {
                let mut holding = Holding::new(slot, Tick::default());
                update(&mut holding);
                publisher.holdings.push(holding);
            }
        });
    }

    pub(crate) fn remove_holding(&mut self, key: Key, slot: Slot) {
        self.pool[slot].listed.swap_remove(&key);
        self.edit(key, |publisher| publisher.holdings.retain(|holding| holding.slot != slot));
        self.settle_unseen_handoff(key, slot);
        self.distrust_partial(key, slot);
        let (id, holder) = (self.publishers.id(key), self.pool[slot].id);
        self.outboxes.cancel(slot.into(), &id);
        if self.marks.mended.contains(&id, holder) {
            self.marks.edit().mended.strike(id, holder);
        }
    }

    pub(crate) fn latest(&self, key: Key) -> Option<Announce> {
        self.publishers[key].latest.as_ref()?.unpack(self.publishers.id(key))
    }

    /// The active holders that a publisher should have.
    pub(crate) fn replicas_wanted(&self, publisher: &PeerId) -> usize {
        let (wanted, possible) = match self.pool.preset_homes(publisher) {
            Some(homes) => (self.settings.preset_replication, homes),
            None => (self.settings.replication, self.pool.size()),
        };
        wanted.min(possible).max(1)
    }
}
