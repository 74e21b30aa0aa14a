//! How far a command has come.

use usher_ipni::PeerId;

use super::{Command, CommandError};
use crate::{
    Engine, Wait,
    marks::Hold,
    pool::{Slot, Standing},
    publishers::Key,
};

/// How far a command has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The host is still at it, and carries on across restarts.
    Working {
        /// Steps left, mostly publishers.
        remaining: usize,
        /// What some of them wait for.
        obstacle: Option<String>,
    },
    /// It has had its effect.
    Done,
    /// The host has given up.
    Failed(String),
}

impl Engine {
    /// How far a command has come. It is worked out from the pool, so it holds across restarts.
    pub fn progress(&self, command: &Command) -> Result<Progress, CommandError> {
        let slot = match command {
            Command::Cordon(_) | Command::Uncordon(_) => return Ok(Progress::Done),
            Command::Move { publisher, to, .. } => {
                let to = to.as_deref().map(|to| self.entry(to)).transpose()?;
                return Ok(self.progress_of_move(publisher, to));
            }
            Command::Forget(_) => {
                let owed = self.marks.rescues.keys().chain(self.marks.resyncs.publishers());
                let owed = owed.filter(|id| self.settings.allow.admits(id));
                let keys: Vec<Key> = owed.filter_map(|id| self.publishers.find(id)).collect();
                return Ok(self.progress_of(keys.len(), keys));
            }
            Command::Drain(name) | Command::Freeze(name) | Command::Unfreeze(name) => {
                self.entry(name)?
            }
        };
        let member = &self.pool[slot];
        if member.standing() == Standing::Unread || self.ordered_switch(slot).is_some() {
            let hold = member.switching.hold.as_ref().map(ToString::to_string);
            let outage =
                member.outage.as_ref().map(|outage| format!("it is offline: {}", outage.error));
            let remaining = self.dependents(slot).max(1);
            return Ok(Progress::Working { remaining, obstacle: outage.or(hold) });
        }
        let in_effect = match command {
            Command::Unfreeze(_) => !member.frozen,
            Command::Drain(_) if member.is_usher() => self.hold(slot) == Some(Hold::Drain),
            _ => member.frozen,
        };
        Ok(match (&member.switching.refusal, command) {
            (Some((_, error)), _) if !in_effect => Progress::Failed(format!("it refused: {error}")),
            _ if !in_effect => Progress::Failed("another command took its place".into()),
            (_, Command::Unfreeze(_)) => Progress::Done,
            _ => self.progress_of(self.dependents(slot), member.listed.iter().copied()),
        })
    }

    fn progress_of_move(&self, id: &PeerId, to: Option<Slot>) -> Progress {
        let (Some(order), Some(publisher)) = (self.marks.moves.get(id), self.publisher(id)) else {
            return self.outcome_of_move(id, to);
        };
        if !publisher.is_allowed() {
            return Progress::Failed("the publisher is blocked".into());
        }
        let catching_up = order.leftovers.as_ref().is_some_and(|it| !it.unconfirmed.is_empty());
        let obstacle = publisher.waiting().map(Wait::to_string);
        let catching_up = catching_up.then(|| "its new holder has yet to catch up".into());
        Progress::Working { remaining: 1, obstacle: obstacle.or(catching_up) }
    }

    /// When its target fails it, a publisher goes where it can, even back, and the move is over.
    fn outcome_of_move(&self, id: &PeerId, to: Option<Slot>) -> Progress {
        let Some(key) = self.publishers.find(id) else { return Progress::Done };
        let is_on = |slot| self.publishers[key].is_active_on(slot, &self.pool);
        let last_move = self.marks.recent_moves.get(id).and_then(|moves| moves.last());
        let from = last_move.and_then(|last| self.pool.find(&last.from));
        let mishap = match (from, to) {
            (_, Some(to)) if is_on(to) => return Progress::Done,
            (Some(from), _) if is_on(from) => format!("is still on {}", self.pool[from].name()),
            (_, Some(to)) if self.pool.unread() == 0 => {
                format!("did not get to {}", self.pool[to].name())
            }
            _ => return Progress::Done,
        };
        Progress::Failed(format!("the publisher {mishap}; `usher status {id}` shows why"))
    }

    fn progress_of(&self, remaining: usize, keys: impl IntoIterator<Item = Key>) -> Progress {
        let waits = keys.into_iter().filter_map(|key| self.agenda.waiting.get(&key));
        // These two are routine steps, and pass by themselves.
        let mut waits =
            waits.filter(|wait| !matches!(wait, Wait::Audit | Wait::ProviderRecords(_)));
        match remaining {
            0 => Progress::Done,
            _ => Progress::Working { remaining, obstacle: waits.next().map(Wait::to_string) },
        }
    }
}
