//! What announces, the host and operators do to chains: wanting, assigning and freezing.

use std::collections::HashSet;

use itertools::Itertools;
use usher_ipni::admin::ALREADY_ASSIGNED;
use usher_ipni::{Addr, Cid, PeerId};

use super::gaps::given_up;
use crate::schema::keys;
use crate::state::{Announced, Chain, Freeze, Outcome, Purpose, Receipt, Source, Stretch, Terms};
use crate::txn::{Typed, receipt};
use crate::{Result, Time, Txn};

/// Why a request changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    /// The publisher is assigned here, and is not frozen singly.
    #[error("{ALREADY_ASSIGNED}")]
    AlreadyAssigned,
    /// The publisher is not assigned here.
    #[error("publisher not assigned to this indexer")]
    NotAssigned,
    /// The whole indexer is frozen.
    #[error("this indexer is frozen")]
    Frozen,
}

/// An operator's request to sync from the signed head, and to try all that is missing now.
#[derive(Clone, Debug, Default)]
pub struct SyncOrder {
    /// Where to ask, if not at the stored address.
    pub addr: Option<Addr>,
    /// Give up what is older than this many advertisements, even if it is queued.
    pub depth: Option<u32>,
    /// Bring the index into line with the whole chain.
    pub resync: bool,
}

/// What marking an advertisement as processed has given up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Marked {
    /// Every gap of the chain, as it is the newest applied.
    Everything,
    /// Its missing entries.
    Entries,
    /// The stretches that it blocks.
    Stretch,
    /// It, and all that was queued before it.
    Queued,
    /// Nothing yet. A walk that comes to it will stop there.
    Unknown,
    /// Nothing, as it is applied and lacks nothing.
    Nothing,
}

pub(super) type Answer = Result<std::result::Result<(), Refusal>>;

impl Txn<'_> {
    /// Notes an announce, in place of any that is waiting. In a pool the publisher must be assigned.
    pub fn announce(
        &mut self,
        publisher: PeerId,
        ad: Cid,
        addrs: Vec<Addr>,
        is_pooled: bool,
    ) -> Answer {
        let Some(mut chain) = self.followed_chain(publisher, is_pooled)? else {
            return Ok(Err(Refusal::NotAssigned));
        };
        // Old news, late or replayed, must not hide the announce that it displaces.
        if chain.news.announced.as_ref().is_some_and(|waiting| waiting.ad != Some(ad))
            && (receipt(self, chain.number, ad)?.is_known() || chain.has_unread_parts())
        {
            chain.news.ask_head();
        }
        chain.news.announced = Some(Announced { ad: Some(ad), addrs });
        chain.news.announced_at = self.now;
        self.put_chain(chain);
        Ok(Ok(()))
    }

    /// Takes an operator's order. In a pool the publisher must be assigned.
    pub fn order_sync(&mut self, publisher: PeerId, order: SyncOrder, is_pooled: bool) -> Answer {
        let Some(mut chain) = self.followed_chain(publisher, is_pooled)? else {
            return Ok(Err(Refusal::NotAssigned));
        };
        let is_frozen = self.is_frozen(&chain)?;
        if order.depth.is_some() {
            self.abandon_queue(&mut chain)?;
            self.resume(&mut chain, is_frozen)?;
        }
        if let Some(addr) = order.addr {
            chain.news.announced = Some(Announced { ad: None, addrs: vec![addr] });
        }
        chain.news.ask_head();
        (chain.news.depth, chain.news.refused) = (order.depth, None);
        chain.gaps.retry_all();
        chain.backfill.retry_now();
        if order.resync && (chain.has_place() || chain.cursor.tip.is_some()) {
            chain.resync(order.depth, is_frozen);
        }
        self.put_chain(chain);
        Ok(Ok(()))
    }

    /// Gives `ad` up, and whatever can be reached only through it. If it is the newest
    /// advertisement applied, this gives up all that is missing.
    pub fn mark_processed(
        &mut self,
        publisher: PeerId,
        ad: Cid,
    ) -> Result<std::result::Result<Marked, Refusal>> {
        let Some(mut chain) = self.read(keys::chain(publisher))? else {
            return Ok(Err(Refusal::NotAssigned));
        };
        let is_frozen = self.is_frozen(&chain)?;
        let mut known = receipt(self, chain.number, ad)?;
        let marked = if chain.cursor.head == Some(ad) {
            chain.give_up_stretches(None);
            self.give_up_gaps(&mut chain, None)?;
            Marked::Everything
        } else if chain.backfill.obstacles().any(|obstacle| obstacle.ad == ad) {
            chain.give_up_stretches(Some(ad));
            let outcome = known.outcome.is_none().then(given_up);
            self.put_receipt(&mut chain, ad, known, outcome);
            Marked::Stretch
        } else if known.queued_by.is_some() {
            self.abandon_queue(&mut chain)?;
            self.give_up_gaps(&mut chain, Some(ad))?;
            // A walk stops at what has been applied.
            known = Receipt { is_applied: true, ..receipt(self, chain.number, ad)? };
            self.put_receipt(&mut chain, ad, known, Some(given_up()));
            chain.give_up();
            self.resume(&mut chain, is_frozen)?;
            Marked::Queued
        } else if known.outcome == Some(Outcome::Missing) {
            self.give_up_gaps(&mut chain, Some(ad))?;
            Marked::Entries
        } else if known.outcome.is_none() {
            self.put_receipt(&mut chain, ad, Receipt { is_applied: true, ..known }, None);
            Marked::Unknown
        } else {
            Marked::Nothing
        };
        chain.settle_place(is_frozen, self.now);
        self.put_chain(chain);
        Ok(Ok(marked))
    }

    fn followed_chain(&mut self, publisher: PeerId, is_pooled: bool) -> Result<Option<Chain>> {
        if is_pooled {
            self.assigned_chain(publisher)
        } else {
            self.chain_or_new(publisher).map(Some)
        }
    }

    fn assigned_chain(&self, publisher: PeerId) -> Result<Option<Chain>> {
        Ok(self.read(keys::chain(publisher))?.filter(Chain::is_assigned))
    }

    /// Drops an unassigned name that never led to a chain.
    pub fn forget_stranger(&mut self, publisher: PeerId) -> Result<()> {
        if self.read(keys::chain(publisher))?.is_some_and(|chain| chain.is_stranger()) {
            self.delete(keys::chain(publisher));
        }
        Ok(())
    }

    /// Makes the publisher this indexer's to follow.
    pub fn assign(&mut self, publisher: PeerId) -> Answer {
        if self.assigned_chain(publisher)?.is_some() {
            return Ok(Err(Refusal::AlreadyAssigned));
        }
        if self.read(keys::node())?.is_some_and(|node| node.frozen.is_some()) {
            return Ok(Err(Refusal::Frozen));
        }
        let mut chain = self.chain_or_new(publisher)?;
        chain.terms = Some(Terms::default());
        if let Some(frozen_at) = chain.frozen_at {
            self.thaw(&mut chain, frozen_at)?;
        }
        self.put_chain(chain);
        Ok(Ok(()))
    }

    /// What is held stays findable, and a later assignment carries on from here.
    pub fn unassign(&mut self, publisher: PeerId) -> Answer {
        let answer = self.stop_indexing(publisher, |chain| chain.terms = None)?;
        self.forget_stranger(publisher)?;
        Ok(answer)
    }

    /// Freezes one publisher.
    pub fn freeze_publisher(&mut self, publisher: PeerId) -> Answer {
        self.stop_indexing(publisher, |_| {})
    }

    fn stop_indexing(&mut self, publisher: PeerId, also: impl FnOnce(&mut Chain)) -> Answer {
        let Some(mut chain) = self.assigned_chain(publisher)? else {
            return Ok(Err(Refusal::NotAssigned));
        };
        let node = self.read(keys::node())?.unwrap_or_default();
        chain.frozen_at = chain.frozen_since(&node).or(Some(self.now));
        also(&mut chain);
        self.put_chain(chain);
        Ok(Ok(()))
    }

    /// Freezes the whole node with one small write, which a nearly full disk has room for.
    pub fn freeze(&mut self, reason: String) -> Result<()> {
        let mut node = self.read(keys::node())?.unwrap_or_default();
        if node.frozen.is_none() {
            node.frozen = Some(Freeze { at: self.now, reason });
            self.put(keys::node(), &node);
        }
        Ok(())
    }

    /// Unfreezes the node and the publishers in `resume`, or all if that is `None`. Any other that
    /// was frozen stays so, singly. Returns those that now have catching up to do.
    pub fn unfreeze(&mut self, resume: Option<&HashSet<PeerId>>) -> Result<Vec<PeerId>> {
        let node = self.read(keys::node())?.unwrap_or_default();
        let publishers: Vec<PeerId> =
            self.read_all(keys::chains()).map_ok(|chain| chain.publisher).try_collect()?;
        let mut resumed = Vec::new();
        for publisher in publishers {
            let Some(mut chain) = self.read(keys::chain(publisher))? else { continue };
            let Some(frozen_at) = chain.frozen_since(&node) else { continue };
            if resume.is_none_or(|resume| resume.contains(&publisher) && chain.is_assigned()) {
                self.thaw(&mut chain, frozen_at)?;
                resumed.push(publisher);
            } else {
                chain.frozen_at = Some(frozen_at);
            }
            self.put_chain(chain);
        }
        self.update(keys::node(), |node| node.frozen = None)?;
        Ok(resumed)
    }

    pub(super) fn thaw(&mut self, chain: &mut Chain, frozen_at: Time) -> Result<()> {
        chain.frozen_at = None;
        chain.rate.stop(frozen_at);
        chain.gaps.retry_all();
        chain.backfill.restart();
        self.abandon_queue(chain)?;
        self.resume(chain, false)
    }
}

impl Chain {
    /// Records that `source` served something that only the publisher could have signed.
    pub(crate) fn prove(&mut self, source: Source, is_pooled: bool, now: Time) {
        if self.addresses.current.addrs != source.addrs {
            // It may serve what the last one did not.
            self.gaps.retry_all();
            self.backfill.retry_now();
        }
        self.addresses.move_to(source, now);
        if !is_pooled {
            self.terms.get_or_insert_default();
        }
    }

    /// Gives up those that `obstacle` blocks, or all.
    fn give_up_stretches(&mut self, obstacle: Option<Cid>) {
        let backfill = &mut self.backfill;
        backfill.suspend_pass();
        let is_given_up = |it: &mut Stretch| {
            obstacle.is_none() || it.blocked.as_ref().map(|it| it.ad) == obstacle
        };
        let given_up: Vec<_> = backfill.stretches.extract_if(.., is_given_up).collect();
        if given_up.iter().any(|stretch| stretch.purpose == Purpose::Upgrade) {
            self.skipped += std::mem::take(&mut self.skipped_before_upgrade);
        }
        if !given_up.is_empty() {
            backfill.wants_audit = false;
            self.give_up();
        }
    }

    pub(super) fn resync(&mut self, depth: Option<u32>, is_frozen: bool) {
        let lacks_nothing = !self.cursor.is_inherited && !self.cursor.is_given_up;
        let purpose = match depth {
            Some(_) => Purpose::Index,
            None if is_frozen && lacks_nothing => Purpose::Read,
            None => Purpose::Resync,
        };
        let backfill = &mut self.backfill;
        // Asking again must not start a long resync over.
        if depth.is_none() && backfill.wants_audit && backfill.has(purpose) {
            return;
        }
        backfill.restart();
        backfill.stretches.retain(|stretch| stretch.purpose != Purpose::Resync || depth.is_some());
        backfill.add(Stretch { depth, ..Stretch::whole_chain(purpose) });
        if depth.is_none() {
            backfill.wants_audit = true;
            self.news.resync_asked = self.news.head_asked;
        }
    }
}
