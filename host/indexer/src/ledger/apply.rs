//! Taking steps off a chain's queue, and moving its place past them.

use super::authority::{filed, for_copies, is_news};
use super::chain::{Point, Replay};
use super::records::Outcome;
use super::txn::receipt;
use super::verdict::{Verdict, judge};
use super::{Chain, Ledger, Position, Step, Time, Txn, Visit, keys};
use crate::store::{Fingerprint, Records, Result};

/// The work was planned for a state of the chain that has passed, and must be planned again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stale;

pub(super) type Applied = Result<std::result::Result<(), Stale>>;

/// How fetching an advertisement's entries ended.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Download {
    NotTried,
    /// All were handed to [`Txn::add_entries`], this many.
    Whole(u64),
    /// They cannot be had, now or later.
    Lost(String),
}

impl Txn<'_> {
    /// Stores some of the entries of the step that follows `after`. `offset` is how many came
    /// before them, so that a second attempt stores none twice.
    pub(crate) fn add_entries(
        &mut self,
        visit: Visit,
        after: Position,
        (position, step): &(Position, Step),
        offset: u64,
        entries: &[Fingerprint],
    ) -> Applied {
        let Some(mut chain) = self.chain_at(visit, after)? else { return Ok(Err(Stale)) };
        let Verdict::Index(ad) = judge(self, &chain, *position, step)? else {
            return Ok(Err(Stale));
        };
        let Some(repeated) = stored_of(&chain, step).checked_sub(offset) else {
            return Ok(Err(Stale));
        };
        let entries = entries.get(repeated as usize..).unwrap_or_default();
        if entries.is_empty() {
            return Ok(Ok(()));
        }
        let count = entries.len() as u64;
        let filed = filed(self, &chain, ad)?;
        self.post(&chain, &filed, step, entries)?;
        self.note_copy(ad, filed.author)?;

        // Something is held now, which every later update must reach.
        chain.head.get_or_insert(step.cid);
        chain.queue.partial = Some((step.cid, offset + repeated + count));
        if !step.backfill {
            chain.rate.count(count, self.now);
        }
        self.put_chain(&chain);
        Ok(Ok(()))
    }

    /// Applies the step that follows `after`, and takes it off the queue.
    pub(crate) fn apply(
        &mut self,
        visit: Visit,
        after: Position,
        (position, step): &(Position, Step),
        download: Download,
    ) -> Applied {
        let Some(mut chain) = self.chain_at(visit, after)? else { return Ok(Err(Stale)) };
        let frozen = chain.frozen_since(&self.node()?).is_some();
        let (ad, touches_context, outcome) = match judge(self, &chain, *position, step)? {
            Verdict::Abandon => (None, false, None),
            Verdict::Ignore(outcome) => (None, false, Some(outcome)),
            Verdict::SkipContext(ad, outcome) => (Some(ad), false, Some(outcome)),
            Verdict::SkipEntries(ad, outcome) => (Some(ad), true, Some(outcome)),
            Verdict::Index(ad) => match download {
                Download::Lost(reason) => (Some(ad), true, Some(Outcome::Skipped(reason))),
                Download::NotTried if ad.entries.is_some() => return Ok(Err(Stale)),
                Download::Whole(count) if count > stored_of(&chain, step) => return Ok(Err(Stale)),
                _ => (Some(ad), true, Some(Outcome::Indexed)),
            },
        };
        if let Some(ad) = ad {
            let filed = filed(self, &chain, ad)?;
            if is_news(self, &chain, step, ad)? {
                self.update_provider(&chain, ad, step, frozen)?;
            }
            if filed.author != ad.author {
                self.update_provider(&chain, &filed, step, frozen)?;
            }
            if touches_context {
                self.update_context(&chain, &filed, step, frozen)?;
                for ad in for_copies(self, &chain, ad)? {
                    self.update_context(&chain, &ad, step, frozen)?;
                }
            }
            self.note_signature(&chain, step, ad)?;
        }
        if outcome.is_some() {
            advance(&mut chain, step, frozen, self.now);
        }
        // A final outcome past the freeze point would end the walk that catches up.
        let outcome = outcome.map(|outcome| if frozen { Outcome::Passed } else { outcome });
        self.dequeue(&mut chain, *position, step, outcome)?;
        if chain.queue.is_idle() && position.walk >= chain.queue.first_walk {
            chain.replay = Replay::None;
            if !frozen {
                chain.inherited &= !chain.resyncing;
                chain.resyncing = false;
                chain.rate.start(self.now);
            }
        }
        self.put_chain(&chain);
        Ok(Ok(()))
    }

    fn chain_at(&self, visit: Visit, after: Position) -> Result<Option<Chain>> {
        Ok(self.revisit(visit)?.filter(|chain| chain.queue.done == after))
    }

    fn dequeue(
        &mut self,
        chain: &mut Chain,
        position: Position,
        step: &Step,
        outcome: Option<Outcome>,
    ) -> Result<()> {
        let hasher = self.hasher();
        chain.queue.done = position;
        chain.queue.len -= 1;
        self.delete(keys::step(chain.number, position));
        if let Ok(ad) = &step.ad {
            let key = || keys::removal(hasher, chain.number, ad.author, &ad.context);
            if ad.is_removal && self.read(key())? == Some(position) {
                self.delete(key());
            }
        }

        let mut receipt = receipt(self, chain.number, step.cid)?;
        receipt.queued_by.take_if(|walk| *walk == position.walk);
        receipt.outcome = match (receipt.outcome, outcome) {
            (Some(Outcome::Indexed), _) => Some(Outcome::Indexed),
            (Some(earlier), None | Some(Outcome::Passed)) => Some(earlier),
            (_, outcome) => outcome,
        };
        let key = keys::receipt(hasher, step.cid, chain.number);
        if receipt == Default::default() {
            self.delete(key)
        } else {
            self.put(key, &receipt)
        }
        Ok(())
    }
}

/// How many of a step's multihashes are already stored.
fn stored_of(chain: &Chain, step: &Step) -> u64 {
    chain.queue.partial.filter(|(cid, _)| *cid == step.cid).map_or(0, |(_, count)| count)
}

/// Moves the chain's place past a step. The resume point stands still while the chain is frozen,
/// which is all that makes a freeze point final.
fn advance(chain: &mut Chain, step: &Step, frozen: bool, now: Time) {
    if !step.backfill {
        (chain.head, chain.head_time) = (Some(step.cid), now);
    }
    if !frozen && !step.behind {
        chain.resume = vec![Point { provider: None, ad: Some(step.cid), unsure: false }];
    }
    if !frozen {
        chain.queue.partial = None;
    }
}
