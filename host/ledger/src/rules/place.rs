//! Our place in a chain, and the point from which a successor would go on.
//!
//! The resume point stands still while the chain is frozen, which is all that makes a freeze point
//! final. Whatever is missing before it is a gap or a stretch, and goes with a handoff.

use usher_ipni::Cid;

use crate::schema::keys;
use crate::state::{Announced, Chain, Outcome, Point, Purpose, Stretch};
use crate::txn::{Typed, receipt};
use crate::{Records, Result, Time, Txn};

impl Chain {
    /// The segment of an advertisement that follows `previous`, if it were applied next.
    pub(super) fn segment_after(&self, previous: Option<Cid>) -> u32 {
        self.cursor.segment.wrapping_add((previous != self.cursor.head).into())
    }

    pub(super) fn move_resume_point(&mut self, is_frozen: bool) {
        if !is_frozen && !self.cursor.holds_resume {
            self.cursor.resume = self.cursor.head.map(Point::at).into_iter().collect();
        }
    }

    /// Has a pass index everything between the resume point and the head.
    pub(super) fn catch_up(&mut self) {
        self.cursor.holds_resume = true;
        self.backfill.add(Stretch::new(Purpose::CatchUp, None, self.cursor.resume.clone()));
        self.backfill.restart();
    }

    /// Draws the conclusions that any change may call for.
    pub(super) fn settle_place(&mut self, is_frozen: bool, now: Time) {
        // A walk with no steps has moved the tip.
        if self.queue.len == 0 && self.cursor.head != self.cursor.tip {
            (self.cursor.head, self.cursor.head_time) = (self.cursor.tip, now);
            self.cursor.segment = self.cursor.segment.wrapping_add(1);
            self.move_resume_point(is_frozen);
        }
        if is_frozen {
            return;
        }
        if self.cursor.holds_resume {
            let is_blocked = |it: &Stretch| it.purpose == Purpose::CatchUp && it.blocked.is_some();
            if self.backfill.stretches.iter().any(is_blocked) {
                self.repurpose(Purpose::CatchUp);
            }
            if !self.backfill.has(Purpose::CatchUp) && self.gaps.untried == 0 {
                self.cursor.holds_resume = false;
                self.move_resume_point(false);
            }
        }
        if self.queue.is_idle() && !self.news.wants_head() && !self.cursor.resume.is_empty() {
            self.rate.start(now);
        }
    }

    /// Makes stretches of this purpose ordinary ones to index.
    pub(super) fn repurpose(&mut self, purpose: Purpose) {
        for stretch in self.backfill.stretches.iter_mut().filter(|it| it.purpose == purpose) {
            (stretch.purpose, stretch.from) = (Purpose::Index, stretch.from.or(self.cursor.head));
        }
    }

    /// Notes that part of the chain will not be read, so that a resync can make up for it.
    pub(super) fn give_up(&mut self) {
        (self.cursor.is_given_up, self.cursor.has_diverged) = (true, true);
        self.repurpose(Purpose::Resync);
    }
}

/// Whether there is nothing here that an advertisement could update or remove.
pub(super) fn holds_nothing(records: &dyn Records, chain: &Chain) -> Result<bool> {
    Ok(chain.cursor.tip.is_none()
        && chain.gaps.count == 0
        && records.read(keys::held(chain.number))?.unwrap_or_default() == 0)
}

pub(super) fn has_reached_resume_point(records: &dyn Records, chain: &Chain) -> Result<bool> {
    let mut has_reached = chain.cursor.head.is_some();
    for ad in chain.cursor.resume.iter().filter_map(|point| point.ad) {
        has_reached &= receipt(records, chain.number, ad)?.is_applied;
    }
    Ok(has_reached)
}

impl Txn<'_> {
    /// Voids the work in hand, which was planned for another resume point or order, and has the
    /// chain walked again.
    pub(super) fn abandon_queue(&mut self, chain: &mut Chain) -> Result<()> {
        chain.epoch += 1;
        if let Some(partial) = chain.queue.partial.take()
            && self.exists(partial.value)?
        {
            // The next walk may not come by it.
            chain.cursor.has_diverged = true;
            self.file_gap(chain, partial)?;
        }
        if !chain.queue.is_idle() {
            let tip = chain.queue.walk.take().map(|walk| walk.tip).or(chain.cursor.tip);
            chain.news.announced.get_or_insert(Announced { ad: tip, addrs: Vec::new() });
            chain.queue.discarding = Some(chain.queue.done);
            (chain.queue.len, chain.cursor.tip) = (0, chain.cursor.head);
        }
        if !chain.is_blank() {
            chain.news.ask_head();
        }
        Ok(())
    }

    /// Sees to it that everything after the resume point gets indexed. The queue must be empty.
    pub(super) fn resume(&mut self, chain: &mut Chain, is_frozen: bool) -> Result<()> {
        assert_eq!(chain.queue.len, 0, "queued steps were planned for another resume point");
        chain.backfill.stretches.retain(|stretch| stretch.purpose != Purpose::CatchUp);
        (chain.cursor.seeks_resume, chain.cursor.holds_resume) = (false, false);
        if let [Point { provider: None, ad: Some(ad), is_unsure: false }] = chain.cursor.resume[..]
        {
            if holds_nothing(self, chain)? {
                self.start_at(chain, ad)?;
            }
            if chain.cursor.head == Some(ad) {
                return Ok(());
            }
        }
        if !has_reached_resume_point(self, chain)? {
            chain.cursor.seeks_resume = !chain.cursor.resume.is_empty();
        } else if !is_frozen {
            chain.catch_up();
        }
        Ok(())
    }

    /// Takes an earlier holder's place for ours.
    fn start_at(&mut self, chain: &mut Chain, ad: Cid) -> Result<()> {
        (chain.cursor.tip, chain.cursor.head, chain.backfill.floor) =
            (Some(ad), Some(ad), Some(ad));
        let mut receipt = receipt(self, chain.number, ad)?;
        receipt.is_applied = true;
        self.put_receipt(chain, ad, receipt, Some(Outcome::Covered));
        Ok(())
    }
}
