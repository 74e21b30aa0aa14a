//! What an operator can ask for: each command is checked, described, and then left as a mark.

mod check;
mod describe;
mod progress;

use usher_ipni::PeerId;

pub use self::{check::CommandError, progress::Progress};
use crate::{
    Engine, PlacementQuestion, Time,
    marks::{Hold, Mover, Switch},
    pool::Slot,
    publishers::Key,
    recovery::Lost,
};

/// An operator's command. An indexer is given by its name, its ID or its admin URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// Moves one replica of a publisher. With too many holders, it only releases one.
    Move {
        /// Who moves.
        publisher: PeerId,
        /// Needed only if it has several active holders.
        from: Option<String>,
        /// Left out, the placement policy picks.
        to: Option<String>,
    },
    /// Keeps new publishers away from an indexer.
    Cordon(String),
    /// Undoes a cordon, stops a drain or a pending freeze, or takes a forgotten indexer back.
    Uncordon(String),
    /// Hands off all of an indexer's publishers.
    Drain(String),
    /// Freezes an indexer, if that is safe.
    Freeze(String),
    /// Unfreezes an usher indexer. Publishers that were handed off stay frozen on it.
    Unfreeze(String),
    /// Gives up on an indexer, which may have left the config, and has its content indexed again.
    Forget(String),
}

/// What a command will do.
#[derive(Debug, Default)]
pub struct Plan {
    /// One sentence for each effect.
    pub effects: Vec<String>,
    /// What is expensive or cannot be undone. If there is any, ask first.
    pub costs: Vec<String>,
    /// For a move with no target given: for showing where it would go.
    pub rehearsal: Option<PlacementQuestion>,
}

/// A command that has been checked.
enum Order {
    Move {
        key: Key,
        from: Slot,
        to: Option<Slot>,
    },
    Stay(PeerId),
    Hold(Slot, Hold),
    Lift(Slot),
    Readmit(Slot),
    Switch(Slot, Switch),
    /// Draining a Go indexer.
    FreezeForGood(Slot),
    Forget(Lost),
}

impl Engine {
    /// What a command would do. It changes nothing.
    pub fn plan_command(&mut self, now: Time, command: &Command) -> Result<Plan, CommandError> {
        self.advance(now);
        Ok(self.describe(&self.check(command)?))
    }

    /// Starts a command. Giving the same one again does no harm.
    pub fn handle_command(&mut self, now: Time, command: &Command) -> Result<Plan, CommandError> {
        self.advance(now);
        let order = self.check(command)?;
        let plan = self.describe(&order);
        self.carry_out(order);
        Ok(plan)
    }

    fn carry_out(&mut self, order: Order) {
        match order {
            Order::Move { key, from, to } => self.order_move(key, from, to, Mover::Operator),
            Order::Stay(id) => {
                self.marks.edit().moves.remove(&id);
                self.review_all(self.publishers.find(&id));
            }
            Order::Hold(slot, hold) => self.mark(slot, Some(hold), self.ordered_switch(slot)),
            Order::Lift(slot) => {
                self.mark(slot, None, self.ordered_switch(slot).filter(|&to| to != Switch::Freeze));
            }
            Order::Readmit(slot) => self.readmit(slot),
            Order::Switch(slot, switch) => self.mark(slot, self.hold(slot), Some(switch)),
            Order::FreezeForGood(slot) => self.mark(slot, Some(Hold::Cordon), Some(Switch::Freeze)),
            Order::Forget(lost) => self.forget(lost),
        }
    }

    fn mark(&mut self, slot: Slot, hold: Option<Hold>, switch: Option<Switch>) {
        let Some(id) = self.pool[slot].id else { return };
        let marks = self.marks.edit();
        marks.holds.remove(&id);
        marks.holds.extend(hold.map(|hold| (id, hold)));
        marks.switches.remove(&id);
        marks.switches.extend(switch.map(|switch| (id, switch)));
        let switching = &mut self.pool[slot].switching;
        (switching.hold, switching.refusal) = (None, None);
        self.advance_switch(slot);
        self.member_changed(slot);
        self.review_listed(slot);
    }
}
