//! Applying a chain's queue, oldest first.

use usher_ipni::Cid;

use super::effects::Order;
use super::verdict::{Circumstances, Verdict, judge};
use super::{Applied, Delivery, Rejected, require};
use crate::schema::keys;
use crate::state::{Chain, Gap, Position, Receipt, Step};
use crate::txn::{Typed, receipt};
use crate::{Records, Result, Txn};

/// The first block of the entries to fetch for a queued step, if any.
pub(crate) fn wanted_entries(
    records: &dyn Records,
    chain: &Chain,
    step: &Step,
) -> Result<Option<Cid>> {
    Ok(match judge_queued(records, chain, step)? {
        (Verdict::Index(first), _) => Some(first),
        _ => None,
    })
}

/// The download of a queued step that an earlier attempt left unfinished.
pub(crate) fn resumable<'a>(
    records: &dyn Records,
    chain: &'a Chain,
    step: &Step,
) -> Result<Option<&'a Gap>> {
    Ok(match &chain.queue.partial {
        Some(partial) if partial.ad == step.cid && records.exists(partial.value)? => Some(partial),
        _ => None,
    })
}

fn judge_queued(records: &dyn Records, chain: &Chain, step: &Step) -> Result<(Verdict, Receipt)> {
    let mut is_removed_later = false;
    if let Ok(ad) = &step.ad
        && !ad.is_removal
        && let Some(last) =
            records.read(keys::removal(records, chain.number, ad.author, &ad.context))?
    {
        is_removed_later = last > step.position && last.walk <= chain.queue.accepted;
    }
    let is_frozen = records.is_frozen(chain)?;
    let circumstances = Circumstances { is_frozen, is_owed: !step.is_covered, is_removed_later };
    let receipt = receipt(records, chain.number, step.cid)?;
    Ok((judge(records, chain, step, &receipt, circumstances)?, receipt))
}

impl Txn<'_> {
    /// Takes part of the entries of the step that follows `after`. If that ends their download, or
    /// none is needed, it applies the step and takes it off the queue.
    pub(crate) fn advance_queue(
        &mut self,
        chain: &mut Chain,
        after: Position,
        step: &Step,
        delivery: Option<Delivery>,
    ) -> Applied {
        require(chain.queue.done == after && chain.queue.len > 0)?;
        let (verdict, receipt) = judge_queued(self, chain, step)?;
        let partial = resumable(self, chain, step)?.cloned();
        let is_frozen = self.is_frozen(chain)?;
        let segment = chain.segment_after(step.previous);

        let bound = if let (Verdict::Index(first), Ok(ad)) = (&verdict, &step.ad) {
            let delivery = delivery.ok_or(Rejected::Stale)?;
            require(delivery.stored == partial.as_ref().map_or(0, |partial| partial.stored))?;
            let mut gap = match partial {
                Some(partial) => partial,
                None => Gap::new(step.cid, self.bind(chain, ad, &receipt, segment)?, *first),
            };
            chain.rate.count(delivery.len() as u64, self.now);
            let Some(end) = self.store(&mut gap, delivery)? else {
                chain.queue.partial = Some(gap);
                return Ok(());
            };
            Some((gap.value, self.end_download(chain, gap, end)))
        } else {
            require(delivery.is_none_or(|delivery| delivery.end.is_some()))?;
            // A freeze or a later removal has cut its download short.
            partial.map(|partial| (partial.value, self.open_gap(chain, partial)))
        };

        (chain.queue.done, chain.queue.partial) = (step.position, None);
        chain.queue.len -= 1;
        self.dequeue(chain, step)?;
        self.apply_step(chain, (step, receipt), verdict, bound, Order::Newest)?;
        (chain.cursor.head, chain.cursor.head_time) = (Some(step.cid), self.now);
        chain.cursor.segment = segment;
        if !step.is_covered {
            chain.move_resume_point(is_frozen);
        }
        Ok(())
    }
}
