//! Asking the placement policy, and acting on its answer.

use std::{sync::Arc, time::Duration};

use usher_decision::{Candidate, Cause, Holder, PlacementRequest, Profile, Ranking};
use usher_ipni::PeerId;

use crate::{
    Engine, Exclusion, Time, Wait,
    attempts::Action,
    candidates::Subject,
    lineage::Source,
    marks::Mover,
    planning::{Need, Opening, Origin},
    pool::Slot,
    publishers::{Key, Publisher, Turn},
};

/// A question for the placement policy.
#[derive(Debug)]
pub struct PlacementQuestion {
    /// Who needs a place.
    pub publisher: PeerId,
    /// The policy's input.
    pub request: PlacementRequest,
    /// The indexers that the policy is not offered, and why.
    pub excluded: Vec<(Arc<Profile>, Exclusion)>,
    candidates: Vec<Slot>,
    /// `None` in a dry run.
    ticket: Option<Ticket>,
}

#[derive(Debug)]
struct Ticket {
    key: Key,
    opening: Opening,
    changes: u64,
}

/// What came of a policy's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placement {
    /// The host is asking this candidate, the best that was still safe, to take the publisher.
    Chosen(u32),
    /// The publisher waits.
    Waiting(Wait),
    /// The pool changed too much while the policy thought. If need be, it is asked again.
    Outdated,
}

impl Engine {
    /// The next question for the placement policy. Give it back to
    /// [`handle_placement`](Self::handle_placement) exactly once.
    pub fn poll_placement(&mut self, now: Time) -> Option<PlacementQuestion> {
        self.advance(now);
        // An indexer that has just come up may be one that the freeze policy would cordon.
        if self.verdicts_are_overdue() {
            return None;
        }
        while let Some(key) = self.agenda.pop() {
            if let Need::Place(opening @ Opening { target: None, .. }) = self.need(key) {
                self.publishers[key].turn = Turn::Asking;
                self.agenda.asking += 1;
                let ticket = Some(Ticket { key, opening, changes: self.agenda.changes });
                let (id, publisher) = (self.publishers.id(key), &self.publishers[key]);
                return Some(PlacementQuestion { ticket, ..self.question(id, publisher, opening) });
            }
            self.publishers[key].turn = Turn::None;
            self.review(key);
        }
        None
    }

    /// Takes the policy's answer, or why there is none.
    pub fn handle_placement(
        &mut self,
        now: Time,
        question: &mut PlacementQuestion,
        answer: Result<&Ranking, String>,
    ) -> Placement {
        self.advance(now);
        let Some(Ticket { key, opening, changes }) = question.ticket.take() else {
            return Placement::Outdated;
        };
        self.publishers[key].turn = Turn::None;
        self.agenda.asking -= 1;
        let checked = answer.and_then(|ranking| match ranking.check(&question.request) {
            Ok(()) => Ok(ranking),
            Err(invalid) => Err(invalid.to_string()),
        });
        let current = matches!(self.need(key), Need::Place(needed) if needed == opening);
        let outcome = match checked {
            _ if !current => Placement::Outdated,
            Err(error) => Placement::Waiting(Wait::PolicyFailed(error)),
            Ok(ranking) => self.choose(key, opening, question, ranking),
        };
        match &outcome {
            Placement::Chosen(index) => {
                self.fill(key, opening, question.candidates[*index as usize])
            }
            Placement::Waiting(wait) => {
                self.wait(key, wait.clone());
                if changes != self.agenda.changes {
                    self.schedule_sweep(Duration::ZERO);
                }
            }
            Placement::Outdated => {
                self.stop_waiting(key);
                self.review(key);
            }
        }
        outcome
    }

    /// Tells the engine that a policy was swapped, so that whoever waits on it is asked again.
    pub fn handle_policy_change(&mut self, now: Time) {
        self.advance(now);
        self.verdicts.hurry();
        self.pool_changed();
    }

    /// The question that the policy would get if `publisher` needed one more replica now. It may be
    /// one that the host has never heard of.
    pub fn rehearse_placement(&mut self, now: Time, publisher: PeerId) -> PlacementQuestion {
        self.advance(now);
        let (key, stranger) = (self.publishers.find(&publisher), Publisher::default());
        let opening = match key.map(|key| self.need(key)) {
            Some(Need::Place(opening)) => opening,
            _ => Opening { cause: Cause::New, origin: Origin::Beginning, target: None },
        };
        self.question(publisher, key.map_or(&stranger, |key| &self.publishers[key]), opening)
    }

    pub(crate) fn rehearse_move(&self, key: Key, from: Slot, by: Mover) -> PlacementQuestion {
        let opening =
            Opening { cause: Cause::Move, origin: Origin::Active(from, by), target: None };
        self.question(self.publishers.id(key), &self.publishers[key], opening)
    }

    fn question(&self, id: PeerId, publisher: &Publisher, opening: Opening) -> PlacementQuestion {
        let optional_for = opening.origin.optional_for();
        let offer = self.offer(Subject { id: &id, publisher, optional_for });
        let candidate = |&slot: &Slot| Candidate {
            indexer: self.indexer_facts(slot),
            has_data: publisher.holding(slot).is_some() || self.pool[slot].preferred.contains(&id),
        };
        let arriving = publisher.attempts.iter().filter(|attempt| attempt.action.activates());
        let arriving = arriving.map(|attempt| attempt.slot);
        let listed = publisher.holdings.iter().map(|holding| holding.slot);
        let holder = |slot: Slot| {
            let ingests = publisher.is_active_on(slot, &self.pool)
                || publisher.attempt(slot).is_some_and(|attempt| attempt.action.activates());
            let leaving = matches!(opening.origin, Origin::Active(from, _) if from == slot);
            Holder { indexer: self.indexer_facts(slot), active: ingests && !leaving }
        };
        let holders = listed.chain(arriving.filter(|&slot| publisher.holding(slot).is_none()));
        let excluded = offer.excluded.into_iter();
        PlacementQuestion {
            publisher: id,
            request: PlacementRequest {
                now_ms: self.now.0,
                cause: opening.cause,
                publisher: self.publisher_facts(id, publisher),
                holders: holders.map(holder).collect(),
                candidates: offer.candidates.iter().map(candidate).collect(),
            },
            excluded: excluded.map(|(slot, why)| (self.pool[slot].profile.clone(), why)).collect(),
            candidates: offer.candidates,
            ticket: None,
        }
    }

    fn choose(
        &self,
        key: Key,
        opening: Opening,
        question: &PlacementQuestion,
        ranking: &Ranking,
    ) -> Placement {
        if ranking.ranked.is_empty() {
            let reason = ranking.refused.first().map(|choice| choice.reason.clone());
            return Placement::Waiting(Wait::PolicyDeclined(reason.unwrap_or_default()));
        }
        let subject = Subject {
            id: &question.publisher,
            publisher: &self.publishers[key],
            optional_for: opening.origin.optional_for(),
        };
        let mut ranked = ranking.ranked.iter().map(|choice| choice.candidate);
        ranked
            .find(|&index| self.is_candidate(subject, question.candidates[index as usize]))
            .map_or(Placement::Outdated, Placement::Chosen)
    }

    /// Starts on an opening, now that its target is known.
    pub(crate) fn fill(&mut self, key: Key, opening: Opening, target: Slot) {
        self.stop_waiting(key);
        let publisher = &self.publishers[key];
        let own_line = Action::Handoff(Source { tip: target, point: target });
        let action = match opening.origin {
            Origin::Active(..) => Action::Reserve,
            _ if self.is_needed_tip(key, target) => own_line,
            Origin::Frozen(source) => Action::Handoff(source),
            Origin::Beginning if publisher.holding(target).is_some() => own_line,
            Origin::Beginning => Action::Assign,
        };
        if action.activates() {
            self.mend_on_return(key, target);
        }
        self.begin_attempt(key, target, action, opening.cause);
        match opening.origin {
            Origin::Active(from, _) => self.release(key, from),
            // It may need another replica.
            _ => self.review(key),
        }
    }
}
