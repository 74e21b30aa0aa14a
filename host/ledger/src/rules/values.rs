//! The life of a value: advertisements are bound to it, postings added, and all removed at once.

use usher_ipni::Addr;

use super::authority::filed;
use crate::schema::keys;
use crate::state::{Ad, AdCount, Author, Chain, Gap, Provider, Purpose, Receipt, Stretch, Value};
use crate::txn::{Typed, values_of};
use crate::{Postings, Records, Result, Txn, ValueId};

impl Txn<'_> {
    /// The value that the entries of `ad` go to, which lies in `segment` of the chain.
    pub(super) fn bind(
        &mut self,
        chain: &Chain,
        ad: &Ad,
        receipt: &Receipt,
        segment: u32,
    ) -> Result<ValueId> {
        if let Some(id) = receipt.value
            && self.exists(id)?
        {
            return Ok(id);
        }
        let filed = filed(self, chain, ad)?;
        self.note_copy(ad, filed.author)?;
        let mut values = values_of(self, filed.author, &ad.context)?;
        for (id, value) in values.iter_mut().filter(|(_, value)| value.chain != chain.number) {
            // The signer's own chain now relies on it, so the one that carried it loses its say.
            self.update(keys::held(value.chain), |held| *held -= value.multihashes)?;
            self.update(keys::held(chain.number), |held| *held += value.multihashes)?;
            (value.chain, value.segment, value.ads) = (chain.number, None, AdCount::Shared);
            self.put(keys::value(*id), value);
        }
        let Some((id, mut value)) = values.into_iter().find(|(_, it)| it.segment == Some(segment))
        else {
            // Its first entries can be looked up before the advertisement has had its other effects.
            if self.get(&keys::provider(filed.author).bytes)?.is_none() {
                let provider = self.new_provider(chain, filed.author, ad.addrs.clone());
                self.put(keys::provider(filed.author), &provider);
            }
            return self.add_value(&Value {
                author: filed.author,
                context: ad.context.clone(),
                metadata: ad.metadata.clone(),
                multihashes: 0,
                chain: chain.number,
                segment: Some(segment),
                ads: AdCount::Exactly(1),
            });
        };
        if let AdCount::Exactly(count) = &mut value.ads {
            *count = count.saturating_add(1);
        }
        self.put(keys::value(id), &value);
        Ok(id)
    }

    pub(super) fn add_value(&mut self, value: &Value) -> Result<ValueId> {
        let id = self.update(keys::node(), |node| {
            node.last_value.0 += 1;
            node.last_value
        })?;
        self.update(keys::context(self, value.author, &value.context), |ids| ids.0.push(id))?;
        self.put(keys::value(id), value);
        Ok(id)
    }

    pub(super) fn post(&mut self, postings: Postings) -> Result<()> {
        let count = postings.range.len() as u64;
        let key = || keys::value(postings.value);
        let mut value = self.read(key())?.expect("postings go to a value that exists");
        value.multihashes += count;
        self.put(key(), &value);
        self.writes.postings.push(postings);
        self.update(keys::held(value.chain), |held| *held += count)?;
        self.update(keys::node(), |node| node.live += count)
    }

    /// A removal is this small whatever the size of the value: its postings lead nowhere from now
    /// on, and the store drops them later.
    pub(super) fn remove_value(
        &mut self,
        chain: &mut Chain,
        id: ValueId,
        value: &Value,
    ) -> Result<()> {
        let Value { author, ref context, multihashes, .. } = *value;
        let is_last = self.update(keys::context(self, author, context), |ids| {
            ids.0.retain(|other| *other != id);
            ids.0.is_empty()
        })?;
        if is_last {
            self.delete(keys::context(self, author, context));
            if !author.is_own() {
                self.forget_copy(author, context)?;
            }
        }
        self.delete(keys::value(id));

        chain.queue.partial.take_if(|partial| partial.value == id);
        if chain.gaps.count > 0 {
            let gaps: Result<Vec<_>> = self.read_all(keys::gaps_of(chain.number, id)).collect();
            gaps?.iter().for_each(|gap| self.close_gap(chain, gap));
        }
        if multihashes == 0 {
            return Ok(());
        }
        self.put(keys::tombstone(id), &(id, multihashes));
        self.writes.revises_results = true;
        self.update(keys::held(value.chain), |held| *held -= multihashes)?;
        self.update(keys::node(), |node| {
            node.live -= multihashes;
            node.dead += multihashes;
        })
    }

    /// Removes a value that has postings of both kinds, as they cannot be told apart. The next pass
    /// fetches those that belong.
    pub(super) fn fetch_again(
        &mut self,
        chain: &mut Chain,
        id: ValueId,
        value: &Value,
    ) -> Result<()> {
        chain.backfill.add(Stretch::whole_chain(Purpose::Read));
        self.take_out(chain, id, value)
    }

    /// Removes a value that no advertisement has removed.
    pub(super) fn take_out(&mut self, chain: &mut Chain, id: ValueId, value: &Value) -> Result<()> {
        self.put(keys::swept(id), &true);
        self.remove_value(chain, id, value)
    }

    /// Forgets removed values once the store has dropped their postings.
    pub fn forget_removed(&mut self, dropped: impl IntoIterator<Item = ValueId>) -> Result<()> {
        for id in dropped {
            let Some((_, multihashes)) = self.read(keys::tombstone(id))? else { continue };
            self.delete(keys::tombstone(id));
            self.update(keys::node(), |node| node.dead -= multihashes)?;
        }
        Ok(())
    }

    pub(super) fn new_provider(
        &mut self,
        chain: &Chain,
        author: Author,
        addrs: Vec<Addr>,
    ) -> Provider {
        self.put(keys::author(chain.number, author), &author);
        // What the provider says of itself also shows in the results of its delegates.
        self.writes.revises_results |= author.is_own();
        let (publisher, chain_wide) = (chain.publisher, Vec::new());
        Provider { author, publisher, addrs, chain_wide, has_contextual: false, last_ad: None }
    }

    pub(super) fn close_gap(&mut self, chain: &mut Chain, gap: &Gap) {
        self.delete(keys::gap(self, chain.number, gap.value, gap.ad));
        chain.gaps.count -= 1;
        chain.gaps.untried -= u64::from(gap.miss.is_none());
        chain.gaps.last_reason.take_if(|_| chain.gaps.count == 0);
    }
}
