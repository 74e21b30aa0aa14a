//! Stand-ins for policies, good and bad.

use rand::{RngExt, seq::SliceRandom};
use usher_decision::{
    Choice, FreezeRequest, Move, MovePlan, PlacementRequest, Ranking, Stance, Verdict, Verdicts,
};
use usher_engine::{FreezeQuestion, PlacementQuestion, RebalanceQuestion};

use super::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Temper {
    /// Places on the fewest assignments, cordons at 85%, freezes at 90%, and moves all that it may.
    Sensible,
    /// Says anything at all, valid or not.
    Random,
    Failing,
}

pub(super) enum Question {
    Placement(Box<PlacementQuestion>),
    Freeze(FreezeQuestion),
    Rebalance(RebalanceQuestion),
}

impl World {
    pub fn swap_policy(&mut self, temper: Temper) {
        self.note(None, || format!("the policy is now {temper:?}"));
        self.temper = temper;
        for index in 0..self.hosts.len() {
            self.hosts[index].engine.handle_policy_change(self.now);
            self.drive(self.hosts[index].number);
        }
    }

    /// Does what `usher rebalance` does, and returns how many moves began.
    pub fn rebalance(&mut self) -> usize {
        let (now, number) = (self.now, self.host().number);
        let question = self.host().engine.rebalance_question(now);
        let started = self.move_all(self.hosts.len() - 1, &question);
        self.drive(number);
        started
    }

    pub(super) fn answer(&mut self, number: usize, question: Question) {
        let Some(index) = self.hosts.iter().position(|host| host.number == number) else { return };
        match question {
            Question::Placement(mut question) => {
                let ranking = self.rank(&question.request);
                let (host, answer) =
                    (&mut self.hosts[index], ranking.as_ref().ok_or("trap".into()));
                host.is_placing = false;
                host.engine.handle_placement(self.now, &mut question, answer);
            }
            Question::Freeze(question) => {
                let verdicts = self.judge(&question.request);
                let answer = verdicts.as_ref().ok_or("trap".into());
                self.hosts[index].engine.handle_verdicts(self.now, &question, answer);
            }
            Question::Rebalance(question) => _ = self.move_all(index, &question),
        }
        self.drive(number);
    }

    fn rank(&mut self, request: &PlacementRequest) -> Option<Ranking> {
        let mut order: Vec<u32> = (0..request.candidates.len() as u32).collect();
        match self.temper {
            Temper::Failing => return None,
            Temper::Sensible => {
                order.sort_by_key(|&index| request.candidates[index as usize].indexer.assignments);
            }
            Temper::Random => {
                order.extend(self.rng.random_bool(0.1).then(|| self.rng.random_range(0..9)));
                order.shuffle(&mut self.rng);
                order.truncate(self.rng.random_range(0..6));
            }
        }
        let choice = |candidate| Choice { candidate, reason: String::new() };
        Some(Ranking { ranked: order.into_iter().map(choice).collect(), refused: Vec::new() })
    }

    fn judge(&mut self, request: &FreezeRequest) -> Option<Verdicts> {
        let mut verdicts = Vec::new();
        for (indexer, facts) in (0..).zip(&request.indexers) {
            let usage = match self.temper {
                Temper::Failing => return None,
                Temper::Sensible => facts.usage_percent.unwrap_or(0.0),
                Temper::Random => self.rng.random_range(70.0..91.0),
            };
            let stance = match usage {
                90.0.. => Stance::Freeze,
                85.0.. => Stance::Cordon,
                _ => Stance::Open,
            };
            verdicts.push(Verdict { indexer, stance, reason: "nearly full".into() });
        }
        Some(Verdicts(verdicts))
    }

    fn move_all(&mut self, index: usize, question: &RebalanceQuestion) -> usize {
        // One more than there are, which the host must ignore.
        let all = 0..=question.request.movable.len() as u32;
        let plan = MovePlan(all.map(|movable| Move { movable, reason: String::new() }).collect());
        let engine = &mut self.hosts[index].engine;
        let started = engine.handle_moves(self.now, &engine.plan_moves(question, &plan));
        if started > 0 {
            self.note(None, || format!("the rebalancer starts {started} moves"));
        }
        started
    }
}
