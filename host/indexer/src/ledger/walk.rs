//! Following a chain back from its tip, and deciding where to stop.

use serde::{Deserialize, Serialize};
use usher_ipni::{Addr, Cid};

use super::apply::{Applied, Stale};
use super::authority::proves_itself;
use super::chain::{Point, Replay};
use super::records::{Outcome, Receipt};
use super::txn::receipt;
use super::{Ad, Author, Chain, Ledger, Position, Step, Txn, Visit, keys};
use crate::store::{Records, Result};

/// The most advertisements that one walk takes, as in Go.
const MAX_DEPTH: u32 = 1 << 25;
/// With more walks than this cut short, the chain is walked afresh.
const MAX_UNFINISHED_WALKS: usize = 16;
/// For providers beyond these, addresses are simply applied in order.
const MAX_NEWEST_ADDRS: usize = 32;

/// A walk in progress. Alternate [`next`](Self::next) and [`take`](Self::take).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Walk {
    number: u64,
    pub(crate) tip: Cid,
    /// The publisher's signed head names the tip.
    pub(crate) vouched: bool,
    /// The queue stays one unbroken line, so a walk adds to it only here. Otherwise it replaces it.
    joins: Option<Cid>,
    /// `None` is past the start of the chain.
    at: Option<Cid>,
    pub(crate) depth: u32,
    max_depth: u32,
    /// It has come to advertisements that were applied before.
    seen: bool,
    /// It has passed every resume point.
    behind: bool,
    /// Which of the chain's resume points it has passed, by index.
    passed: Vec<usize>,
    /// Older advertisements take these, so that a long sync does not serve stale addresses.
    newest_addrs: Vec<(Author, Vec<Addr>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Next {
    Fetch(Cid),
    End(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    /// At an advertisement that is already queued.
    Joined,
    /// At the chain's place, or at its start if it has none.
    Anchored,
    /// Somewhere else: the publisher has rewritten its chain, or the tip is an old one.
    Adrift,
}

impl Walk {
    /// The walk that news of `tip` calls for, if any.
    pub(crate) fn begin(
        ledger: &impl Ledger,
        chain: &Chain,
        mut tip: Cid,
        vouched: bool,
    ) -> Result<Option<Self>> {
        let settles_doubt = vouched && chain.queue.doubted;
        let receipt = receipt(ledger, chain.number, tip)?;
        let is_waiting = is_queued(chain, &receipt);
        if receipt.outcome.is_some() && !is_waiting {
            if chain.queue.is_in_use() && !settles_doubt {
                return Ok(None);
            }
            // Old news can start a catch-up, which must take in every removal already applied.
            tip = chain.head.unwrap_or(tip);
        }
        let mut walk = Self {
            number: chain.queue.next_walk,
            tip,
            vouched,
            joins: if is_waiting { Some(tip) } else { chain.tip },
            at: Some(tip),
            depth: 0,
            max_depth: chain.depth.map_or(MAX_DEPTH, |depth| depth.min(MAX_DEPTH)),
            seen: false,
            behind: false,
            passed: Vec::new(),
            newest_addrs: Vec::new(),
        };
        let has_news = matches!(walk.next(ledger, chain)?, Next::Fetch(_));
        Ok((has_news || settles_doubt).then_some(walk))
    }

    /// Whether the tip shows by itself that it is the publisher's. If not, only the publisher's
    /// signed head can.
    pub(crate) fn trusts(&self, ledger: &impl Ledger, chain: &Chain, tip: &Ad) -> Result<bool> {
        Ok(self.vouched || proves_itself(ledger, chain, self.tip, tip)?)
    }

    pub(crate) fn next(&mut self, ledger: &impl Ledger, chain: &Chain) -> Result<Next> {
        let frozen = chain.frozen_since(&ledger.node()?).is_some() && chain.replay == Replay::None;
        if self.depth >= self.max_depth || (frozen && !chain.has_place() && self.depth > 0) {
            return Ok(Next::End(Ending::Anchored));
        }
        let at = self.at;
        self.pass(chain, |point| point.ad == at && (at.is_none() || !point.unsure));
        let mut at_final = false;
        if let Some(at) = at {
            let receipt = receipt(ledger, chain.number, at)?;
            // What is queued beyond our place came from an old tip, and was not planned as backfill.
            if self.joins == Some(at) && is_queued(chain, &receipt) && !self.seen && !self.behind {
                return Ok(Next::End(Ending::Joined));
            }
            self.seen |= receipt.outcome.is_some() || chain.head == Some(at);
            at_final = receipt.outcome.is_some_and(|outcome| outcome != Outcome::Passed);
        }
        let at_resume_point = !chain.resume.is_empty() && self.passed.len() == chain.resume.len();
        self.behind |= at_resume_point || at_final;
        // With nothing of the chain held, there is nothing for earlier updates to reach.
        let is_up_to_date = self.seen || (self.behind && chain.head.is_none());

        let is_far_enough = match chain.replay {
            Replay::FromLastFinal if chain.head.is_some() => at_final,
            _ => self.behind,
        };
        let arrived = is_up_to_date && (frozen || (is_far_enough && !chain.resyncing));
        let is_only_walk = chain.queue.first_walk == self.number;
        Ok(match at {
            Some(at) if !arrived => Next::Fetch(at),
            _ if at_resume_point || (frozen && self.seen) => Next::End(Ending::Anchored),
            _ if chain.resume.is_empty() && is_only_walk && (self.seen || chain.head.is_none()) => {
                Next::End(Ending::Anchored)
            }
            _ => Next::End(Ending::Adrift),
        })
    }

    /// Takes the block that [`next`](Self::next) asked for.
    pub(crate) fn take(
        &mut self,
        chain: &Chain,
        mut ad: std::result::Result<Ad, String>,
        previous: Option<Cid>,
    ) -> (Position, Step) {
        let cid = std::mem::replace(&mut self.at, previous).expect("a block was asked for");
        let provider = ad.as_ref().ok().map(|ad| ad.author.provider);
        let passed_for_provider = self.passed.iter().any(|&i| chain.resume[i].provider == provider);
        let covered =
            !chain.resyncing && (self.behind || (provider.is_some() && passed_for_provider));
        if let Ok(ad) = &mut ad {
            self.freshen_addrs(ad);
        }
        let position = Position { walk: self.number, height: u32::MAX - self.depth };
        self.depth += 1;
        self.pass(chain, |point| point.ad == Some(cid));
        (position, Step { cid, ad, backfill: self.seen, behind: self.behind, covered, previous })
    }

    fn pass(&mut self, chain: &Chain, is_here: impl Fn(&Point) -> bool) {
        for (index, point) in chain.resume.iter().enumerate() {
            if is_here(point) && !self.passed.contains(&index) {
                self.passed.push(index);
            }
        }
    }

    fn freshen_addrs(&mut self, ad: &mut Ad) {
        if let Some((_, addrs)) = self.newest_addrs.iter().find(|(by, _)| *by == ad.author) {
            ad.addrs.clone_from(addrs);
        } else if !ad.addrs.is_empty() && self.newest_addrs.len() < MAX_NEWEST_ADDRS {
            self.newest_addrs.push((ad.author, ad.addrs.clone()));
        }
    }
}

fn is_queued(chain: &Chain, receipt: &Receipt) -> bool {
    receipt.queued_by.is_some_and(|walk| walk >= chain.queue.first_walk)
}

impl Txn<'_> {
    /// Queues the steps that `walk` has taken since it was last recorded, and notes how it stands.
    pub(crate) fn record_walk(
        &mut self,
        visit: Visit,
        walk: Walk,
        steps: Vec<(Position, Step)>,
        next: Next,
    ) -> Applied {
        let Some(mut chain) = self.revisit(visit)? else { return Ok(Err(Stale)) };
        let queue = &mut chain.queue;
        if walk.number == queue.next_walk {
            queue.next_walk += 1;
            if walk.depth > 0 {
                chain.tip = Some(walk.tip);
            }
            chain.depth = None;
            if queue.walks.len() == MAX_UNFINISHED_WALKS {
                queue.first_walk = walk.number;
                queue.walks.clear();
            }
        } else {
            queue.walks.pop();
        }
        match next {
            Next::Fetch(_) => queue.walks.push(walk),
            Next::End(Ending::Joined) => queue.doubted &= !walk.vouched,
            Next::End(ending) => {
                queue.first_walk = walk.number;
                queue.walks.clear();
                queue.doubted = ending == Ending::Adrift && !walk.vouched;
            }
        }
        queue.len += steps.len() as u64;
        for (position, step) in steps {
            self.enqueue(chain.number, position, step)?;
        }
        self.put_chain(&chain);
        Ok(Ok(()))
    }

    fn enqueue(&mut self, chain: u64, position: Position, step: Step) -> Result<()> {
        let hasher = self.hasher();
        if let Ok(ad) = &step.ad
            && ad.is_removal
        {
            let key = keys::removal(hasher, chain, ad.author, &ad.context);
            self.update(key, |last| *last = position.max(*last))?;
        }
        let key = keys::receipt(hasher, step.cid, chain);
        self.update(key, |receipt| receipt.queued_by = Some(position.walk))?;
        self.put(keys::step(chain, position), &(position, step));
        Ok(())
    }
}
