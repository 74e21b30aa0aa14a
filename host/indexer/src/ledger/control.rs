//! What announces, the host and operators do to chains: wanting, assigning and freezing.

use std::collections::HashSet;

use itertools::Itertools;
use usher_ipni::admin::ALREADY_ASSIGNED;
use usher_ipni::{Addr, PeerId};

use super::chain::{Former, Replay, Tenure};
use super::records::Freeze;
use super::txn::receipt;
use super::{Announced, Chain, Ledger, Time, Txn, Visit, keys};
use crate::store::Result;

/// Further moves are not remembered, so that a run of them cannot push out the real address.
const MAX_FORMER: usize = 4;

/// Why a request changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{ALREADY_ASSIGNED}")]
    AlreadyAssigned,
    #[error("publisher not assigned to this indexer")]
    NotAssigned,
    #[error("this indexer is frozen")]
    Frozen,
}

pub(super) type Answer = Result<std::result::Result<(), Refusal>>;

impl Txn<'_> {
    /// Notes an announce, in place of any that is waiting. In a pool the publisher must be assigned.
    pub(crate) fn want(&mut self, publisher: PeerId, announced: Announced, pooled: bool) -> Answer {
        let Some(mut chain) = self.followed_chain(publisher, pooled)? else {
            return Ok(Err(Refusal::NotAssigned));
        };
        // Old news, late or replayed, must not hide the announce that it displaces.
        if let (Some(waiting), Some(ad)) = (&chain.announced, announced.ad)
            && waiting.ad != Some(ad)
        {
            chain.wants_head |= receipt(self, chain.number, ad)? != Default::default();
        }
        chain.announced = Some(announced);
        self.put_chain(&chain);
        Ok(Ok(()))
    }

    /// An operator's request to sync from the signed head, and with `resync` to take in
    /// everything on the chain that is not held.
    pub(crate) fn want_sync(
        &mut self,
        publisher: PeerId,
        addr: Option<Addr>,
        depth: Option<u32>,
        resync: bool,
        pooled: bool,
    ) -> Answer {
        let Some(mut chain) = self.followed_chain(publisher, pooled)? else {
            return Ok(Err(Refusal::NotAssigned));
        };
        if let Some(addr) = addr {
            chain.announced = Some(Announced { ad: None, addrs: vec![addr] });
        }

        // Asking again must not start a long resync over.
        if resync && !chain.resyncing {
            chain.resyncing = true;
            chain.catch_up();
        }
        (chain.wants_head, chain.depth, chain.refused) = (true, depth, None);
        self.put_chain(&chain);
        Ok(Ok(()))
    }

    fn followed_chain(&mut self, publisher: PeerId, pooled: bool) -> Result<Option<Chain>> {
        match self.chain(publisher)? {
            None if !pooled => self.new_chain(publisher).map(Some),
            chain => Ok(chain.filter(|chain| !pooled || chain.tenure.is_some())),
        }
    }

    /// Changes what a chain wants or knows of its publisher, unless `visit` has been made void.
    pub(crate) fn note(&mut self, visit: Visit, change: impl FnOnce(&mut Chain)) -> Result<()> {
        if let Some(mut chain) = self.revisit(visit)? {
            change(&mut chain);
            let has_caught_up = !chain.has_work() && !chain.resume.is_empty();
            if has_caught_up && chain.frozen_since(&self.node()?).is_none() {
                chain.replay = Replay::None;
                chain.rate.start(self.now);
            }
            self.put_chain(&chain);
        }
        Ok(())
    }

    /// Drops an unassigned name that never led to a chain.
    pub(crate) fn forget_stranger(&mut self, publisher: PeerId) -> Result<()> {
        if self.chain(publisher)?.is_some_and(|chain| chain.is_stranger()) {
            self.delete(keys::chain(publisher));
        }
        Ok(())
    }

    pub(crate) fn assign(&mut self, publisher: PeerId) -> Answer {
        let chain = self.chain(publisher)?;
        if chain.as_ref().is_some_and(|chain| chain.tenure.is_some()) {
            return Ok(Err(Refusal::AlreadyAssigned));
        }
        if self.node()?.frozen.is_some() {
            return Ok(Err(Refusal::Frozen));
        }
        let mut chain = chain.map_or_else(|| self.new_chain(publisher), Ok)?;
        chain.tenure = Some(Tenure::default());
        if let Some(frozen_at) = chain.frozen_at {
            chain.thaw(frozen_at);
        }
        self.put_chain(&chain);
        Ok(Ok(()))
    }

    /// What is held stays findable, and a later assignment carries on from here.
    pub(crate) fn unassign(&mut self, publisher: PeerId) -> Answer {
        let Some(mut chain) = self.assigned_chain(publisher)? else {
            return Ok(Err(Refusal::NotAssigned));
        };
        chain.tenure = None;
        chain.frozen_at = chain.frozen_since(&self.node()?).or(Some(self.now));
        self.put_chain(&chain);
        self.forget_stranger(publisher).map(Ok)
    }

    pub(crate) fn freeze_publisher(&mut self, publisher: PeerId) -> Answer {
        let Some(mut chain) = self.assigned_chain(publisher)? else {
            return Ok(Err(Refusal::NotAssigned));
        };
        if chain.frozen_at.is_none() {
            chain.frozen_at = chain.frozen_since(&self.node()?).or(Some(self.now));
            self.put_chain(&chain);
        }
        Ok(Ok(()))
    }

    fn assigned_chain(&self, publisher: PeerId) -> Result<Option<Chain>> {
        Ok(self.chain(publisher)?.filter(|chain| chain.tenure.is_some()))
    }

    /// Freezes the whole node with one small write, which a nearly full disk has room for.
    /// Says whether it was unfrozen.
    pub(crate) fn freeze(&mut self, reason: String) -> Result<bool> {
        let mut node = self.node()?;
        if node.frozen.is_some() {
            return Ok(false);
        }
        node.frozen = Some(Freeze { at: self.now, reason });
        self.put(keys::node(), &node);
        Ok(true)
    }

    /// Unfreezes the node and the publishers in `resume`, or all if that is `None`. Any other that
    /// was frozen stays so, singly. Returns those that now have catching up to do.
    pub(crate) fn unfreeze(&mut self, resume: Option<&HashSet<PeerId>>) -> Result<Vec<PeerId>> {
        let node = self.node()?;
        let publishers: Vec<PeerId> =
            self.chains().map_ok(|chain| chain.publisher).try_collect()?;
        let mut resumed = Vec::new();
        for publisher in publishers {
            let Some(mut chain) = self.chain(publisher)? else { continue };
            let Some(frozen_at) = chain.frozen_since(&node) else { continue };
            if resume.is_none_or(|resume| resume.contains(&publisher) && chain.tenure.is_some()) {
                chain.thaw(frozen_at);
                resumed.push(publisher);
            } else {
                chain.frozen_at = Some(frozen_at);
            }
            self.put_chain(&chain);
        }
        self.update(keys::node(), |node| node.frozen = None)?;
        Ok(resumed)
    }
}

impl Chain {
    /// Records that `addrs` served something that only the publisher could have signed.
    pub(crate) fn prove(&mut self, addrs: Vec<Addr>, path: String, pooled: bool, now: Time) {
        self.former = self.former(now).cloned().collect();
        if self.is_proven() && self.addrs != addrs {
            let left = Former { addrs: self.addrs.clone(), path: self.path.take(), left_at: now };
            self.former.retain(|former| former.addrs != left.addrs);
            if self.former.len() < MAX_FORMER {
                self.former.push(left);
            }
        }
        (self.addrs, self.path) = (addrs, Some(path));
        if !pooled {
            self.tenure.get_or_insert_default();
        }
    }

    /// Whether there is nothing to it but somebody's word.
    pub(crate) fn is_stranger(&self) -> bool {
        self.tenure.is_none() && self.is_blank()
    }

    pub(super) fn thaw(&mut self, frozen_at: Time) {
        self.frozen_at = None;
        self.rate.stop(frozen_at);
        self.catch_up();
    }
}
