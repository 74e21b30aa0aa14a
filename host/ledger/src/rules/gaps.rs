//! Storing entries as they arrive, and keeping track of those that have not.

use std::ops::Range;

use itertools::Itertools;
use usher_ipni::Cid;

use super::{Applied, Rejected, require};
use crate::schema::keys;
use crate::state::{Chain, Frontier, Gap, Miss, Outcome, Retry};
use crate::txn::{Typed, receipt};
use crate::{Keys, Postings, Result, Time, Txn, ValueId};

/// The next part of a download.
pub(crate) struct Delivery {
    /// How many multihashes came before.
    pub(crate) stored: u64,
    pub(crate) keys: Option<(Keys, Range<usize>)>,
    /// Where to go on from after this, if that is worth recording.
    pub(crate) frontier: Option<Frontier>,
    pub(crate) end: Option<End>,
}

#[derive(Clone, Debug)]
pub(crate) enum End {
    Whole,
    /// A block is what its CID names, and will never be of use.
    Malformed(String),
    /// With the seconds for which the publisher asks not to be asked for it.
    SetAside(Miss, Time),
}

impl Delivery {
    pub(crate) fn len(&self) -> usize {
        self.keys.as_ref().map_or(0, |(_, range)| range.len())
    }
}

impl Txn<'_> {
    /// Takes part of the entries of a gap.
    pub(crate) fn fill_gap(
        &mut self,
        chain: &mut Chain,
        (value, ad): (ValueId, Cid),
        delivery: Delivery,
    ) -> Applied {
        let gap = self.read(keys::gap(self, chain.number, value, ad))?;
        let mut gap = gap.filter(|gap| gap.stored == delivery.stored).ok_or(Rejected::Stale)?;
        require(self.exists(value)? && !self.is_frozen(chain)?)?;
        let Some(end) = self.store(&mut gap, delivery)? else {
            self.put(keys::gap(self, chain.number, value, ad), &gap);
            return Ok(());
        };
        self.close_gap(chain, &gap);
        let outcome = self.end_download(chain, gap, end);
        let receipt = receipt(self, chain.number, ad)?;
        self.put_receipt(chain, ad, receipt, Some(outcome));
        Ok(())
    }

    /// Drops a gap whose value another chain has removed.
    pub(crate) fn drop_gap(&mut self, chain: &mut Chain, (value, ad): (ValueId, Cid)) -> Applied {
        let gap = self.read(keys::gap(self, chain.number, value, ad))?.ok_or(Rejected::Stale)?;
        require(!self.exists(value)?)?;
        self.close_gap(chain, &gap);
        Ok(())
    }

    /// Stores a delivery, and returns how the download ended if it did.
    pub(super) fn store(&mut self, gap: &mut Gap, delivery: Delivery) -> Result<Option<End>> {
        gap.stored += delivery.len() as u64;
        if let Some((block, range)) = delivery.keys {
            gap.retry = Retry::default();
            if !range.is_empty() {
                self.post(Postings { value: gap.value, block, range })?;
            }
        }
        if let Some(frontier) = delivery.frontier {
            gap.frontier = frontier;
        }
        Ok(delivery.end)
    }

    pub(super) fn end_download(&mut self, chain: &mut Chain, mut gap: Gap, end: End) -> Outcome {
        match end {
            End::Whole => Outcome::Indexed,
            End::Malformed(reason) => Outcome::Skipped(reason),
            End::SetAside(miss, wait) => {
                chain.gaps.last_reason = Some(format!("advertisement {}: {}", gap.ad, miss.reason));
                (gap.retry, gap.miss) = (gap.retry.after_failure(self.now + wait), Some(miss));
                self.open_gap(chain, gap)
            }
        }
    }

    pub(super) fn open_gap(&mut self, chain: &mut Chain, mut gap: Gap) -> Outcome {
        gap.generation = chain.gaps.generation;
        chain.gaps.count += 1;
        chain.gaps.untried += u64::from(gap.miss.is_none());
        chain.gaps.expect(gap.retry);
        self.put(keys::gap(self, chain.number, gap.value, gap.ad), &gap);
        Outcome::Missing
    }

    /// Opens a gap that no step is being applied for.
    pub(super) fn file_gap(&mut self, chain: &mut Chain, gap: Gap) -> Result<()> {
        let (ad, mut receipt) = (gap.ad, receipt(self, chain.number, gap.ad)?);
        receipt.value = Some(gap.value);
        let outcome = self.open_gap(chain, gap);
        self.put_receipt(chain, ad, receipt, Some(outcome));
        Ok(())
    }

    /// Stops trying the gap of `ad`, or every gap.
    pub(super) fn give_up_gaps(&mut self, chain: &mut Chain, ad: Option<Cid>) -> Result<()> {
        let key = match ad {
            None => keys::gaps(chain.number),
            Some(ad) => {
                let value = receipt(self, chain.number, ad)?.value.unwrap_or_default();
                keys::gap(self, chain.number, value, ad)
            }
        };
        let gaps: Vec<Gap> = self.read_all(key).try_collect()?;
        for gap in gaps {
            self.close_gap(chain, &gap);
            let receipt = receipt(self, chain.number, gap.ad)?;
            self.put_receipt(chain, gap.ad, receipt, Some(given_up()));
        }
        Ok(())
    }
}

pub(super) fn given_up() -> Outcome {
    Outcome::Skipped("an operator marked it as processed".into())
}
