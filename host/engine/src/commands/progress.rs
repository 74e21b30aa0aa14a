//! How far a command has come.

use usher_ipni::PeerId;

use super::{Command, CommandError};
use crate::{Engine, Wait, marks::Hold, pool::Standing, publishers::Key};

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
            Command::Move { publisher, .. } => return Ok(self.progress_of_move(publisher)),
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

    fn progress_of_move(&self, id: &PeerId) -> Progress {
        let (Some(order), Some(publisher)) = (self.marks.moves.get(id), self.publisher(id)) else {
            return Progress::Done;
        };
        if !publisher.is_allowed() {
            return Progress::Failed("the publisher is blocked".into());
        }
        let catching_up = order.leftovers.as_ref().is_some_and(|it| !it.unconfirmed.is_empty());
        let obstacle = publisher.waiting().map(Wait::to_string);
        let catching_up = catching_up.then(|| "its new holder has yet to catch up".into());
        Progress::Working { remaining: 1, obstacle: obstacle.or(catching_up) }
    }

    fn progress_of(&self, remaining: usize, keys: impl IntoIterator<Item = Key>) -> Progress {
        let mut waits = keys.into_iter().filter_map(|key| self.agenda.waiting.get(&key));
        match remaining {
            0 => Progress::Done,
            _ => Progress::Working { remaining, obstacle: waits.next().map(Wait::to_string) },
        }
    }
}
