//! Finding what a command names, and refusing it if it is not safe.

use usher_ipni::PeerId;

use super::{Command, Order};
use crate::{
    Engine, Exclusion, FreezeHold,
    candidates::Subject,
    marks::{Hold, Mover, Switch},
    pool::{Member, Slot, Standing},
    recovery::Lost,
};

/// Why a command is refused.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it all")]
pub enum CommandError {
    #[error("no indexer is called {0}; `usher status` lists them")]
    UnknownIndexer(String),
    #[error("no indexer holds {0}, so there is nothing to move; `usher explain {0}` says why")]
    NotHeld(PeerId),
    #[error("{0} is not allowed to announce, so it is not placed anywhere new")]
    Blocked(PeerId),
    #[error(
        "{0} has not answered yet; bring it up, or run `usher forget {0}` if it is gone for good"
    )]
    NeverAnswered(String),
    #[error("{0} is not part of the pool: it was forgotten, or repeats another entry")]
    NotInPool(String),
    #[error("it is active on {0}; say which to leave with --from")]
    SeveralHolders(String),
    #[error("it is not active on {0}")]
    NotActiveThere(String),
    #[error("it is still being moved off {0}; try again when that is done")]
    AlreadyMoving(String),
    #[error("{0} has no FindURL, so nothing can be handed off from it; add one to the config")]
    NoFindUrl(String),
    #[error("{0} cannot take it: {1}")]
    UnsafeTarget(String, Exclusion),
    #[error("no other indexer can take it ({0})")]
    NoTarget(String),
    #[error("{0} cannot be frozen: {1}")]
    UnsafeFreeze(String, FreezeHold),
    #[error(
        "{0} is a Go indexer. It unfreezes only by a restart, and would then ingest again every \
         publisher that it has handed off, beside their new holders"
    )]
    GoCannotUnfreeze(String),
    #[error("{0} is {1:.1}% full and would freeze itself again at {2}%; give it more space first")]
    StillFull(String, f64, f64),
    #[error(
        "{0} has not been read yet, so it is not known what depends on it; bring it up or forget it first"
    )]
    OtherUnread(String),
}

impl Engine {
    /// Any entry of the config. Of two that share an ID, the one that counts.
    pub(crate) fn entry(&self, name: &str) -> Result<Slot, CommandError> {
        let find = |matches: &dyn Fn(&Member) -> bool| {
            self.pool.entries().iter().copied().find(|&slot| matches(&self.pool[slot]))
        };
        let (id, url) = (name.parse::<PeerId>().ok(), name.trim_end_matches('/'));
        let is_url = |admin: &str| admin == url || admin.strip_prefix("http://") == Some(url);
        find(&|member| member.name() == name)
            .or_else(|| find(&|member| is_url(&member.settings.admin_url)))
            .or_else(|| find(&|member| id.is_some() && member.id == id))
            .or_else(|| find(&|member| member.name().eq_ignore_ascii_case(name)))
            .ok_or_else(|| CommandError::UnknownIndexer(name.into()))
    }

    fn member(&self, name: &str) -> Result<Slot, CommandError> {
        let slot = self.entry(name)?;
        match self.pool[slot].standing() {
            Standing::Read => Ok(slot),
            Standing::Unread => Err(CommandError::NeverAnswered(name.into())),
            _ => Err(CommandError::NotInPool(name.into())),
        }
    }

    pub(super) fn check(&self, command: &Command) -> Result<Order, CommandError> {
        Ok(match command {
            Command::Move { publisher, from, to } => {
                self.check_move(*publisher, from.as_deref(), to.as_deref())?
            }
            Command::Cordon(name) => Order::Hold(self.member(name)?, Hold::Cordon),
            Command::Uncordon(name) => match self.entry(name)? {
                slot if self.pool[slot].standing() == Standing::Forgotten => Order::Readmit(slot),
                _ => Order::Lift(self.member(name)?),
            },
            Command::Drain(name) => match self.member(name)? {
                slot if self.pool[slot].is_usher() => {
                    Order::Hold(self.with_find_url(slot)?, Hold::Drain)
                }
                slot => Order::FreezeForGood(self.freezable(slot)?),
            },
            Command::Freeze(name) => {
                Order::Switch(self.freezable(self.member(name)?)?, Switch::Freeze)
            }
            Command::Unfreeze(name) => {
                Order::Switch(self.unfreezable(self.member(name)?)?, Switch::Unfreeze)
            }
            Command::Forget(name) => Order::Forget(self.check_forget(name)?),
        })
    }

    fn check_move(
        &self,
        id: PeerId,
        from: Option<&str>,
        to: Option<&str>,
    ) -> Result<Order, CommandError> {
        let name = |slot: Slot| self.pool[slot].name().to_owned();
        let key = self.publishers.find(&id).ok_or(CommandError::NotHeld(id))?;
        let publisher = &self.publishers[key];
        if !self.settings.allow.admits(&id) {
            return Err(CommandError::Blocked(id));
        }
        let (from, to) = (from.map(|from| self.member(from)), to.map(|to| self.member(to)));
        let (from, to) = (from.transpose()?, to.transpose()?);
        let active: Vec<Slot> = publisher.active(&self.pool).map(|holding| holding.slot).collect();
        let earlier = self.marks.moves.get(&id).and_then(|order| self.pool.find(&order.from));
        if let Some(earlier) = earlier.filter(|earlier| !active.contains(earlier)) {
            return Err(CommandError::AlreadyMoving(name(earlier)));
        }
        let from = match (from, &active[..]) {
            (Some(from), _) if active.contains(&from) => from,
            (Some(from), _) => return Err(CommandError::NotActiveThere(name(from))),
            (None, []) => return Err(CommandError::NotHeld(id)),
            (None, &[only]) => only,
            (None, several) => {
                let names: Vec<String> = several.iter().copied().map(name).collect();
                return Err(CommandError::SeveralHolders(names.join(" and ")));
            }
        };
        if to == Some(from) {
            return Ok(Order::Stay(id));
        }
        self.with_find_url(from)?;
        let subject = Subject { id: &id, publisher, optional_for: Some(Mover::Operator) };
        match to.map(|to| (to, self.exclusion(subject, to))) {
            _ if active.len() > self.replicas_wanted(&id) => {
                Ok(Order::Move { key, from, to: None })
            }
            Some((to, Some(why))) if !self.is_safe(subject, to) => {
                Err(CommandError::UnsafeTarget(name(to), why))
            }
            None if !self.has_candidate(subject) => {
                let others = self.offer(subject).excluded.into_iter().filter(|it| it.0 != from);
                let reasons: Vec<_> =
                    others.map(|(slot, why)| format!("{}: {why}", name(slot))).collect();
                Err(CommandError::NoTarget(match reasons.is_empty() {
                    true => "the pool has no other".into(),
                    false => reasons.join("; "),
                }))
            }
            _ => Ok(Order::Move { key, from, to }),
        }
    }

    fn check_forget(&self, name: &str) -> Result<Lost, CommandError> {
        let lost = match (self.entry(name), name.parse::<PeerId>()) {
            (Ok(slot), _) => {
                let member = &self.pool[slot];
                let marked =
                    self.marks.forgotten.get(&*member.settings.admin_url).copied().flatten();
                Lost { slot: Some(slot), id: member.id.or(marked) }
            }
            (Err(unknown), id) => {
                let lost = Lost { slot: None, id: Some(id.map_err(|_| unknown.clone())?) };
                if self.losses(lost).gaps.is_empty() {
                    return Err(unknown);
                }
                lost
            }
        };
        // Several dead indexers can be forgotten in turn, but a live one's list has to be waited for.
        let awaited = self.pool.iter().find(|&(slot, member)| {
            Some(slot) != lost.slot
                && member.standing() == Standing::Unread
                && member.outage.is_none()
        });
        awaited.map_or(Ok(lost), |(_, other)| Err(CommandError::OtherUnread(other.name().into())))
    }

    fn with_find_url(&self, slot: Slot) -> Result<Slot, CommandError> {
        match self.pool[slot].settings.find_url {
            Some(_) => Ok(slot),
            None => Err(CommandError::NoFindUrl(self.pool[slot].name().into())),
        }
    }

    fn freezable(&self, slot: Slot) -> Result<Slot, CommandError> {
        match self.freeze_hold(slot).filter(|_| !self.pool[slot].frozen) {
            None | Some(FreezeHold::OneAtATime) => Ok(slot),
            Some(hold) => Err(CommandError::UnsafeFreeze(self.pool[slot].name().into(), hold)),
        }
    }

    fn unfreezable(&self, slot: Slot) -> Result<Slot, CommandError> {
        let member = &self.pool[slot];
        let name = member.name().to_owned();
        match (member.usher().map(|usher| usher.freeze_at_percent), member.usage()) {
            _ if !member.frozen => Ok(slot),
            (None, _) => Err(CommandError::GoCannotUnfreeze(name)),
            (Some(Some(limit)), Some(usage)) if usage >= limit => {
                Err(CommandError::StillFull(name, usage, limit))
            }
            _ => Ok(slot),
        }
    }
}
