//! One modelled indexer: its disk, its assignments, and what it measures of them.

use usher_ipni::{
    PeerId, Rate,
    admin::{Status, UsherStatus},
};

use crate::{Millis, scenario::values::Software, unix_seconds, world::IndexerPlan};

/// The default of both programs.
const FREEZE_AT_PERCENT: f64 = 95.0;

pub(crate) struct Indexer<'a> {
    pub(crate) plan: &'a IndexerPlan<'a>,
    pub(crate) used_bytes: f64,
    pub(crate) frozen: bool,
    /// By publisher.
    pub(crate) holdings: indexmap::IndexMap<usize, Holding, foldhash::fast::RandomState>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Holding {
    pub(crate) continued: Option<usize>,
    pub(crate) turn: u32,
    /// For this publisher alone.
    pub(crate) frozen: bool,
    /// How many multihashes into the chain it has got.
    pub(crate) position: f64,
    /// When it last applied an advertisement, or inherited a record of one.
    pub(crate) synced_at: Option<Millis>,
    pub(crate) stored: f64,
    pub(crate) rate: Rate,
}

impl<'a> Indexer<'a> {
    pub(crate) fn new(plan: &'a IndexerPlan) -> Self {
        Self {
            plan,
            used_bytes: plan.capacity as f64 * plan.group.used_percent.0 / 100.0,
            frozen: plan.group.frozen,
            holdings: Default::default(),
        }
    }

    pub(crate) fn is_usher(&self) -> bool {
        self.plan.group.software == Software::Usher
    }

    pub(crate) fn id(&self) -> PeerId {
        self.plan.id
    }

    pub(crate) fn usage_percent(&self) -> f64 {
        100.0 * self.used_bytes / self.plan.capacity as f64
    }

    /// The publishers that it ingests.
    pub(crate) fn active(&self) -> impl Iterator<Item = usize> {
        let active = self.holdings.iter().filter(|(_, holding)| !holding.frozen && !self.frozen);
        active.map(|(&publisher, _)| publisher)
    }

    pub(crate) fn status(&self) -> Status {
        let usher = self.is_usher().then(|| UsherStatus {
            capacity_bytes: self.plan.capacity,
            used_bytes: self.used_bytes as u64,
            freeze_at_percent: Some(self.freeze_at_percent()),
            multihashes: (self.used_bytes / self.plan.group.software.bytes_per_multihash()) as u64,
            ..UsherStatus::default()
        });
        Status { frozen: self.frozen, id: self.id(), usage: self.usage_percent(), usher }
    }

    /// Catches up with a chain as far as the disk allows, and returns whether that filled it.
    pub(crate) fn sync(&mut self, publisher: usize, head: f64, now: Millis) -> bool {
        let cost = self.plan.group.software.bytes_per_multihash();
        let limit = self.plan.capacity as f64 * self.freeze_at_percent() / 100.0;
        let room = (limit - self.used_bytes).max(0.0) / cost;
        let Some(holding) = self.holdings.get_mut(&publisher) else { return false };
        if self.frozen || holding.frozen {
            return false;
        }
        let taken = (head - holding.position).clamp(0.0, room);
        let whole = (holding.position + taken) as u64 - holding.position as u64;
        holding.rate.count(whole, unix_seconds(now));
        holding.rate.start(unix_seconds(now));
        holding.position += taken;
        holding.stored += taken;
        holding.synced_at = Some(now);
        self.used_bytes += taken * cost;
        taken == room
    }

    fn freeze_at_percent(&self) -> f64 {
        self.plan.group.freeze_at_percent.map_or(FREEZE_AT_PERCENT, |it| it.0)
    }
}
