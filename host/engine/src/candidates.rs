//! Which indexers may safely take a publisher.

use usher_decision::Stance;
use usher_ipni::PeerId;

use crate::{
    Engine,
    attempts::Action,
    marks::Mover,
    pool::Slot,
    publishers::{Holding, Publisher},
};

/// Why the host did not offer an indexer to the policy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Exclusion {
    /// It has a replica already, or had one before it froze.
    #[error("already holds this publisher")]
    Holder,
    /// Other indexers list the publisher in `PresetPeers`.
    #[error("the publisher is preset to other indexers")]
    NotPreset,
    /// It stores nothing new.
    #[error("frozen")]
    Frozen,
    /// It does not answer.
    #[error("offline")]
    Offline,
    /// An operator cordoned it.
    #[error("cordoned by an operator")]
    Cordoned,
    /// It answers polls, but not assignments.
    #[error("not answering assignments")]
    Unresponsive,
    /// It was asked to take this publisher a moment ago, and did not.
    #[error("did not take this publisher just now: {0}")]
    Refused(String),
    /// The rebalancer may not send a publisher back so soon.
    #[error("the publisher moved away from it recently")]
    RecentlyLeft,
    /// It would have to fetch the whole chain again, so it is offered only to a publisher that has
    /// nowhere else, and never for a move.
    #[error("a Go indexer that the publisher was moved off, so it would skip what it once had")]
    Purged,
    /// Offered only if there is nothing better.
    #[error("cordoned by the freeze policy: {0}")]
    CordonedByPolicy(String),
    /// Offered only if there is nothing else.
    #[error("the publisher is being moved away from it")]
    BeingLeft,
}

/// How far the host goes to find a candidate.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Resort {
    First,
    Second,
    Last,
    Never,
}

fn resort(exclusion: Option<&Exclusion>) -> Resort {
    match exclusion {
        None => Resort::First,
        Some(Exclusion::CordonedByPolicy(_)) => Resort::Second,
        Some(Exclusion::BeingLeft | Exclusion::Purged) => Resort::Last,
        Some(_) => Resort::Never,
    }
}

/// The pool, divided for one replica of one publisher.
pub(crate) struct Offer {
    pub(crate) candidates: Vec<Slot>,
    pub(crate) excluded: Vec<(Slot, Exclusion)>,
}

/// The publisher that an offer is for.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub(crate) id: &'a PeerId,
    pub(crate) publisher: &'a Publisher,
    /// Set while a move can still be called off, so that it is never made to a poor target.
    pub(crate) optional_for: Option<Mover>,
}

impl Subject<'_> {
    fn furthest_resort(self) -> Resort {
        match self.optional_for {
            Some(Mover::Rebalancer) => Resort::First,
            Some(Mover::Operator) => Resort::Second,
            None => Resort::Last,
        }
    }
}

impl Engine {
    pub(crate) fn offer(&self, subject: Subject) -> Offer {
        let judged: Vec<_> =
            self.pool.iter().map(|(slot, _)| (slot, self.exclusion(subject, slot))).collect();
        // Among last resorts too, one that the policy has cordoned comes second.
        let rank = |slot: Slot, why: Option<&Exclusion>| {
            (resort(why), self.pool[slot].verdict.0 != Stance::Open)
        };
        let ranks = judged.iter().map(|(slot, why)| rank(*slot, why.as_ref()));
        let best = ranks.fold((subject.furthest_resort(), true), Ord::min);
        let mut offer =
            Offer { candidates: Vec::with_capacity(judged.len()), excluded: Vec::new() };
        for (slot, why) in judged {
            match why {
                Some(why) if rank(slot, Some(&why)) > best => offer.excluded.push((slot, why)),
                _ => offer.candidates.push(slot),
            }
        }
        offer
    }

    pub(crate) fn has_candidate(&self, subject: Subject) -> bool {
        self.pool.takers.iter().any(|&slot| self.is_safe(subject, slot))
    }

    pub(crate) fn is_candidate(&self, subject: Subject, slot: Slot) -> bool {
        match resort(self.exclusion(subject, slot).as_ref()) {
            Resort::First => true,
            Resort::Never => false,
            _ => self.offer(subject).candidates.contains(&slot),
        }
    }

    /// Whether nothing but preference stands against placing the publisher there.
    pub(crate) fn is_safe(&self, subject: Subject, slot: Slot) -> bool {
        resort(self.exclusion(subject, slot).as_ref()) <= subject.furthest_resort()
    }

    /// Keeps `Pool::takers` in step with a member.
    pub(crate) fn refresh_takers(&mut self, slot: Slot) {
        let member = &self.pool[slot];
        if member.online && !member.frozen && self.hold(slot).is_none() {
            self.pool.takers.insert(slot);
        } else {
            self.pool.takers.swap_remove(&slot);
        }
    }

    pub(crate) fn exclusion(&self, subject: Subject, slot: Slot) -> Option<Exclusion> {
        let (Subject { id, publisher, .. }, member) = (subject, &self.pool[slot]);
        let holding = publisher.holding(slot);
        let busy = publisher.attempt(slot).is_some_and(|attempt| attempt.action != Action::Reserve);
        // Only usher indexers freeze a single publisher, and they can take it back, though not
        // while a successor may be reading their freeze point.
        let cannot_take_back =
            |holding: &Holding| !holding.frozen || member.frozen || publisher.is_source(slot);
        if busy || holding.is_some_and(cannot_take_back) {
            return Some(Exclusion::Holder);
        }
        if !self.pool.is_within_presets(id, slot) {
            return Some(Exclusion::NotPreset);
        }
        if let Some(exclusion) = self.exclusion_for_all(slot) {
            return Some(exclusion);
        }
        let mut setbacks = publisher.setbacks.iter();
        if let Some(setback) = setbacks
            .find(|setback| setback.slot == slot && setback.is_in_force(self.now, &self.pool))
        {
            return Some(Exclusion::Refused(setback.reason.clone()));
        }
        if (publisher.on_errand || member.may_have_stragglers()) && self.was_purged(id, slot) {
            return Some(Exclusion::Refused("its old copy is still being deleted".into()));
        }
        if subject.optional_for == Some(Mover::Rebalancer) && self.recently_left(id, slot) {
            return Some(Exclusion::RecentlyLeft);
        }
        let ordered_away =
            self.marks.moves.get(id).is_some_and(|order| Some(order.from) == member.id);
        // A move that is half done shows only as a frozen holder in need of a successor.
        let half_left = holding.is_some()
            && subject.optional_for.is_none()
            && self.tips(publisher).any(|tip| tip.slot == slot);
        if ordered_away || half_left {
            return Some(Exclusion::BeingLeft);
        }
        if self.was_purged(id, slot) {
            return Some(Exclusion::Purged);
        }
        match &member.verdict {
            (Stance::Open, _) => None,
            (_, reason) => Some(Exclusion::CordonedByPolicy(reason.clone())),
        }
    }

    /// What keeps every publisher away from a member.
    pub(crate) fn exclusion_for_all(&self, slot: Slot) -> Option<Exclusion> {
        let member = &self.pool[slot];
        if member.frozen || member.switching.is_under_way() {
            Some(Exclusion::Frozen)
        } else if !member.online {
            Some(Exclusion::Offline)
        } else if self.hold(slot).is_some() {
            Some(Exclusion::Cordoned)
        } else if member.dispatch.unresponsive_until > self.now {
            Some(Exclusion::Unresponsive)
        } else {
            None
        }
    }
}
