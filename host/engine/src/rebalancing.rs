//! Asking the rebalancing policy, within limits that it cannot override.

use std::{sync::Arc, time::Duration};

use usher_decision::{Movable, MovePlan, Profile, RebalanceRequest};
use usher_ipni::PeerId;

use crate::{
    Engine, PlacementQuestion, Time,
    marks::{Mover, RecentMove},
    pool::Slot,
    publishers::Key,
    time::Timer,
};

/// Moving the lightest publishers would change nothing, and showing them all would cost too much.
const MOVABLE_PER_INDEXER: usize = 32;
const ASK_EVERY: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);
/// A publisher may not go back to where it was for this many times its shortest stay.
const STAYS_BEFORE_RETURN: u32 = 4;

/// A question for the rebalancing policy.
#[derive(Debug)]
pub struct RebalanceQuestion {
    /// The policy's input.
    pub request: RebalanceRequest,
    movable: Vec<(Key, Slot)>,
}

/// A move that the policy wants and the host allows.
#[derive(Debug)]
pub struct PlannedMove {
    /// Who moves.
    pub publisher: PeerId,
    /// From where.
    pub from: Arc<Profile>,
    /// The policy's reason.
    pub reason: String,
    /// For showing where it would go. The real choice is made when its turn comes.
    pub rehearsal: PlacementQuestion,
    replica: (Key, Slot),
}

impl Engine {
    /// The next question for the rebalancing policy, if rebalancing is continuous. Pass its answer
    /// through [`plan_moves`](Self::plan_moves) to [`handle_moves`](Self::handle_moves); after a
    /// failed call there is nothing to report.
    pub fn poll_rebalance(&mut self, now: Time) -> Option<RebalanceQuestion> {
        self.advance(now);
        if !self.settings.rebalance.continuous {
            return None;
        }
        let due = self.now >= self.rebalance_due;
        if due {
            self.rebalance_due = self.now + ASK_EVERY.max(self.settings.poll_interval);
        }
        self.timers.set(Timer::Rebalance, self.rebalance_due);
        // Until the last moves have a target, the loads do not show them.
        let settled = self.marks.moves.values().all(|order| order.by != Mover::Rebalancer);
        let question =
            (due && settled && self.moves_left() > 0).then(|| self.rebalance_question(now));
        question.filter(|question| !question.movable.is_empty())
    }

    /// What the rebalancing policy would be asked now.
    pub fn rebalance_question(&mut self, now: Time) -> RebalanceQuestion {
        self.advance(now);
        let mut request = RebalanceRequest {
            now_ms: self.now.0,
            max_moves: self.moves_left() as u32,
            ..RebalanceRequest::default()
        };
        let mut movable = Vec::new();
        for (slot, member) in self.pool.iter() {
            let rate = |key: Key| self.publishers[key].rate.unwrap_or(0.0);
            let mut keys: Vec<Key> = member.listed.iter().copied().collect();
            keys.sort_by(|&one, &other| rate(other).total_cmp(&rate(one)));
            let keys = keys.into_iter().filter(|&key| self.may_rebalance(key, slot));
            for key in keys.take(MOVABLE_PER_INDEXER) {
                let publisher =
                    self.publisher_facts(self.publishers.id(key), &self.publishers[key]);
                request.movable.push(Movable { publisher, indexer: request.indexers.len() as u32 });
                movable.push((key, slot));
            }
            request.indexers.push(self.indexer_facts(slot));
        }
        RebalanceQuestion { request, movable }
    }

    /// The moves of a policy's answer that the host allows. It changes nothing.
    pub fn plan_moves(&self, question: &RebalanceQuestion, answer: &MovePlan) -> Vec<PlannedMove> {
        let mut planned: Vec<PlannedMove> = Vec::new();
        let moves_left = self.moves_left();
        for step in &answer.0 {
            if let Some(&(key, slot)) = question.movable.get(step.movable as usize)
                && planned.len() < moves_left
                && planned.iter().all(|earlier| earlier.replica.0 != key)
                && self.may_rebalance(key, slot)
            {
                planned.push(PlannedMove {
                    publisher: self.publishers.id(key),
                    from: self.pool[slot].profile.clone(),
                    reason: step.reason.clone(),
                    rehearsal: self.rehearse_move(key, slot, Mover::Rebalancer),
                    replica: (key, slot),
                });
            }
        }
        planned
    }

    /// Starts the planned moves that are still allowed, and returns how many those are.
    pub fn handle_moves(&mut self, now: Time, moves: &[PlannedMove]) -> usize {
        self.advance(now);
        let (moves_left, mut started) = (self.moves_left(), 0);
        for &PlannedMove { replica: (key, slot), .. } in moves {
            if started < moves_left && self.may_rebalance(key, slot) {
                self.order_move(key, slot, None, Mover::Rebalancer);
                started += 1;
            }
        }
        started
    }

    fn may_rebalance(&self, key: Key, slot: Slot) -> bool {
        let (id, publisher, member) =
            (self.publishers.id(key), &self.publishers[key], &self.pool[slot]);
        let is_recent =
            |recent: &RecentMove| self.now - recent.at < self.settings.rebalance.min_stay;
        member.online
            && member.is_usher()
            && member.settings.find_url.is_some()
            && self.pool.unread() == 0
            && self.settings.allow.admits(&id)
            && publisher.is_active_on(slot, &self.pool)
            && publisher.attempts.is_empty()
            && publisher.active(&self.pool).count() == self.replicas_wanted(&id)
            && !self.marks.moves.contains_key(&id)
            && !self.recent_moves(&id).any(is_recent)
    }

    fn moves_left(&self) -> usize {
        let recent = self.marks.recent_moves.values().flatten();
        let made = recent.filter(|made| made.by == Mover::Rebalancer && self.now - made.at < HOUR);
        (self.settings.rebalance.max_moves_per_hour as usize).saturating_sub(made.count())
    }

    pub(crate) fn recently_left(&self, publisher: &PeerId, slot: Slot) -> bool {
        self.recent_moves(publisher).any(|recent| {
            Some(recent.from) == self.pool[slot].id && self.now - recent.at < self.no_return_for()
        })
    }

    pub(crate) fn prune_recent_moves(&mut self) {
        let (now, memory) = (self.now, self.no_return_for().max(HOUR));
        self.marks.edit().recent_moves.retain(|_, moves| {
            moves.retain(|recent| now - recent.at < memory);
            !moves.is_empty()
        });
    }

    fn recent_moves(&self, publisher: &PeerId) -> impl Iterator<Item = &RecentMove> {
        self.marks.recent_moves.get(publisher).into_iter().flatten()
    }

    fn no_return_for(&self) -> Duration {
        self.settings.rebalance.min_stay.saturating_mul(STAYS_BEFORE_RETURN)
    }
}
