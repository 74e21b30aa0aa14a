//! Where in its chain a new holder starts.
//!
//! Each replica has a *line* of holders, linked by `Continued`, that between them have indexed the
//! chain up to where the last one is. A frozen holder that nobody continues is the *tip* of a line
//! that needs a successor. Resuming from any frozen holder leaves no gap; resuming from the right one
//! also repeats nothing.

use usher_ipni::PeerId;

use crate::{
    Engine,
    pool::Slot,
    publishers::{FreezePoint, Holding, Key, Publisher},
};

/// A holder to carry on from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    /// The successor lists this one as `Continued`.
    pub(crate) tip: Slot,
    /// The successor reads the freeze point here: the tip, unless it has none of its own.
    pub(crate) point: Slot,
}

/// Why the source is not known yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    Offline(Slot),
    PointUnread(Slot),
}

impl Engine {
    /// `None` means from the beginning, by a plain assign.
    pub(crate) fn source(&self, publisher: &Publisher) -> Result<Option<Source>, Obstacle> {
        let tips: Vec<&Holding> = self.tips(publisher).collect();
        let mut best = None;
        for &tip in &tips {
            // With no choice to make, the successor can look for itself. An usher indexer passes on
            // the point that it inherited, so there is never a need to look behind one.
            let has_choice = tips.len() > 1
                || (!self.pool[tip.slot].is_usher() && self.predecessor(publisher, tip).is_some());
            let mut line = self.line(publisher, tip).filter(|holding| self.is_reachable(holding));
            let mut from: Option<&Holding> = None;
            while from.is_none_or(|from| from.point < FreezePoint::Unread)
                && let Some(holding) = line.next()
            {
                if has_choice && holding.point == FreezePoint::Unread {
                    self.require_online(holding.slot)?;
                    if self.can_read_providers(holding.slot) {
                        return Err(Obstacle::PointUnread(holding.slot));
                    }
                }
                from = from.filter(|from| from.point >= holding.point).or(Some(holding));
            }
            if let Some(from) = from.filter(|from| from.point > FreezePoint::NoRecord) {
                let source = Source { tip: tip.slot, point: from.slot };
                let merit = (from.point, tip.stint);
                best = best.filter(|&(best, _)| best >= merit).or(Some((merit, source)));
            }
        }
        best.map(|(_, source)| self.require_online(source.point).map(|()| source)).transpose()
    }

    /// The frozen holders that nobody continues, or is about to.
    pub(crate) fn tips<'a>(
        &'a self,
        publisher: &'a Publisher,
    ) -> impl Iterator<Item = &'a Holding> {
        // A Go indexer keeps no stint, so a line that came back past one can look like a ring.
        let is_continued = |holding| self.successor(publisher, holding).is_some();
        let is_ring = publisher.active(&self.pool).next().is_none()
            && publisher.holdings.iter().all(is_continued);
        publisher.holdings.iter().filter(move |holding| {
            let claimed = publisher.attempts.iter().any(|attempt| {
                attempt.action.source().is_some_and(|source| source.tip == holding.slot)
                    || (attempt.slot == holding.slot && attempt.action.activates())
            });
            !holding.is_active(&self.pool) && !claimed && (is_ring || !is_continued(holding))
        })
    }

    /// Whether a frozen holder may go on from its own point. With more tips than the replicas that
    /// are lacking, it may be one that a later holder has long overtaken.
    pub(crate) fn is_needed_tip(&self, key: Key, slot: Slot) -> bool {
        let publisher = &self.publishers[key];
        let lines = self.tips(publisher).count() + publisher.cover(&self.pool);
        self.tips(publisher).any(|tip| tip.slot == slot)
            && lines <= self.replicas_wanted(&self.publishers.id(key))
    }

    pub(crate) fn successor<'a>(
        &self,
        publisher: &'a Publisher,
        holding: &Holding,
    ) -> Option<&'a Holding> {
        publisher.holdings.iter().find(|later| self.continues(later, holding))
    }

    /// The last holder in the line that goes through `holding`.
    pub(crate) fn end_of_line<'a>(
        &self,
        publisher: &'a Publisher,
        holding: &'a Holding,
    ) -> &'a Holding {
        self.onward_from(publisher, holding).last().unwrap_or(holding)
    }

    /// `holding` and those after it in its line.
    pub(crate) fn onward_from<'a>(
        &self,
        publisher: &'a Publisher,
        holding: &'a Holding,
    ) -> impl Iterator<Item = &'a Holding> {
        std::iter::successors(Some(holding), |holding| self.successor(publisher, holding))
            .take(publisher.holdings.len())
    }

    /// The indexer that `holding` continues, if that is no longer a holder: what it indexed is missing.
    pub(crate) fn missing_predecessor<'a>(
        &self,
        publisher: &Publisher,
        holding: &'a Holding,
    ) -> Option<&'a PeerId> {
        let holds = |id| self.pool.find(id).is_some_and(|slot| publisher.holding(slot).is_some());
        holding.continued.as_deref().filter(|id| !holds(id))
    }

    /// Whether a holder has taken the publisher back. It then names only the holder that it had it
    /// back from, and one before its first stint may be named by nobody.
    pub(crate) fn was_taken_back(&self, publisher: &Publisher) -> bool {
        publisher.holdings.iter().any(|later| {
            let mut others = publisher.holdings.iter();
            // Past a Go indexer, which keeps no stint, it shows only as a line with no start.
            let mut line = std::iter::successors(Some(later), |it| self.predecessor(publisher, it));
            others.any(|earlier| self.names(later, earlier) && !self.continues(later, earlier))
                || line.nth(publisher.holdings.len()).is_some()
        })
    }

    /// `tip` and the frozen holders before it, newest first.
    fn line<'a>(
        &'a self,
        publisher: &'a Publisher,
        tip: &'a Holding,
    ) -> impl Iterator<Item = &'a Holding> {
        std::iter::successors(Some(tip), move |holding| self.predecessor(publisher, holding))
            .take_while(|holding| !holding.is_active(&self.pool))
            .take(publisher.holdings.len())
    }

    fn predecessor<'a>(&self, publisher: &'a Publisher, holding: &Holding) -> Option<&'a Holding> {
        publisher.holdings.iter().find(|earlier| self.continues(holding, earlier))
    }

    /// An usher indexer can take a publisher back, so `later` may continue only a past stint of
    /// `earlier`'s. A Go indexer has no stint to compare, but shows that by being continued in turn.
    fn continues(&self, later: &Holding, earlier: &Holding) -> bool {
        let taken_back =
            earlier.stint > later.stint && (later.stint > 0 || self.names(earlier, later));
        self.names(later, earlier) && !taken_back
    }

    fn names(&self, one: &Holding, other: &Holding) -> bool {
        one.slot != other.slot
            && one.continued.as_deref().is_some_and(|id| Some(*id) == self.pool[other.slot].id)
    }

    fn is_reachable(&self, holding: &Holding) -> bool {
        self.pool[holding.slot].settings.find_url.is_some()
    }

    fn require_online(&self, slot: Slot) -> Result<(), Obstacle> {
        if self.pool[slot].online { Ok(()) } else { Err(Obstacle::Offline(slot)) }
    }
}
