//! What an advertisement does to providers, contexts and values.

use usher_ipni::Addr;

use super::records::{Contextual, Provider, Value};
use super::{Ad, Author, Chain, Ledger, Step, Txn, keys};
use crate::store::{Fingerprint, Records, Result, ValueId};

impl Txn<'_> {
    /// Puts multihashes under the advertisement's context.
    pub(super) fn post(
        &mut self,
        chain: &Chain,
        ad: &Ad,
        step: &Step,
        entries: &[Fingerprint],
    ) -> Result<()> {
        let (id, mut value) = match value_of(self, ad.author, &ad.context)? {
            Some(found) => found,
            None => self.new_value(chain, ad, step)?,
        };
        if value.chain != chain.number {
            // The signer's own chain now relies on it, so the one that carried it loses its say.
            self.update(keys::held(value.chain), |held| *held -= value.multihashes)?;
            self.update(keys::held(chain.number), |held| *held += value.multihashes)?;
            value.chain = chain.number;
        }
        let count = entries.len() as u64;
        value.multihashes += count;
        self.put(keys::value(id), &value);
        self.batch.postings.extend(entries.iter().map(|entry| entry.under(id)));
        self.update(keys::held(value.chain), |held| *held += count)?;
        self.update(keys::node(), |node| node.live += count)
    }

    /// Sets the provider's addresses and chain-wide extended providers.
    pub(super) fn update_provider(
        &mut self,
        chain: &Chain,
        ad: &Ad,
        step: &Step,
        frozen: bool,
    ) -> Result<()> {
        let mut provider = match self.read(keys::provider(ad.author))? {
            Some(provider) => provider,
            None if frozen => return Ok(()),
            None => self.new_provider(chain, ad.author, &ad.addrs),
        };
        if !step.backfill || provider.last_ad.is_none() {
            provider.last_ad = Some((step.cid, self.now));
            if provider.publisher != chain.publisher {
                provider.publisher = chain.publisher;
                self.put(keys::author(chain.number, ad.author), &ad.author);
            }
        }
        if step.is_past_resume_point() {
            if !ad.addrs.is_empty() {
                self.revise(&mut provider.addrs, &ad.addrs);
            }
            // An override makes sense only for a context, and the spec voids it without one.
            if let Some(extension) = &ad.extension
                && ad.context.is_empty()
                && !extension.overrides
            {
                self.revise(&mut provider.chain_wide, &extension.members);
            }
        }
        self.put(keys::provider(ad.author), &provider);
        Ok(())
    }

    /// Removes the context, or sets its metadata and extended providers.
    pub(super) fn update_context(
        &mut self,
        chain: &Chain,
        ad: &Ad,
        step: &Step,
        frozen: bool,
    ) -> Result<()> {
        if ad.is_removal {
            // A provider can also take back what its publisher advertised for it.
            if ad.author.is_own() && ad.author.provider != chain.publisher {
                self.remove(Author::new(ad.author.provider, chain.publisher), &ad.context, step)?;
            }
            return self.remove(ad.author, &ad.context, step);
        }

        let value = value_of(self, ad.author, &ad.context)?;
        let is_held = value.is_some();
        if let Some((id, mut value)) = value
            && !ad.metadata.is_empty()
            && (!step.backfill || value.backfilled)
            && (value.metadata != ad.metadata || value.backfilled != step.backfill)
        {
            self.revise(&mut value.metadata, &ad.metadata);
            value.backfilled = step.backfill;
            self.put(keys::value(id), &value);
        }

        let key = || keys::contextual(ad.author, &ad.context);
        if let Some(extension) = ad.extension.clone()
            && !ad.context.is_empty()
            && step.is_past_resume_point()
            && (!frozen || is_held || self.read(key())?.is_some())
            && let Some(provider) = self.read(keys::provider(ad.author))?
        {
            self.put(keys::provider(ad.author), &Provider { has_contextual: true, ..provider });
            self.put(key(), &Contextual { context: ad.context.clone(), extension });
            self.revises_results = true;
        }
        Ok(())
    }

    /// A removal is this small whatever the size of the context: its postings lead nowhere from
    /// now on, and a sweep drops them later.
    fn remove(&mut self, author: Author, context: &[u8], step: &Step) -> Result<()> {
        if step.is_past_resume_point() && self.read(keys::contextual(author, context))?.is_some() {
            self.delete(keys::contextual(author, context));
            self.revises_results = true;
        }
        let Some((id, value)) = value_of(self, author, context)?.filter(|_| !step.backfill) else {
            return Ok(());
        };
        self.delete(keys::context(self.hasher(), author, context));
        self.delete(keys::value(id));
        if !author.is_own() {
            self.forget_copy(author, context)?;
        }
        self.put(keys::grave(id), &(id, value.multihashes));
        self.revises_results = true;
        self.update(keys::held(value.chain), |held| *held -= value.multihashes)?;
        self.update(keys::node(), |node| {
            node.live -= value.multihashes;
            node.dead += value.multihashes;
        })
    }

    /// Forgets removed values once a sweep has dropped their postings.
    pub(crate) fn forget_swept(&mut self, swept: impl IntoIterator<Item = ValueId>) -> Result<()> {
        for id in swept {
            let Some((_, multihashes)) = self.read(keys::grave(id))? else { continue };
            self.delete(keys::grave(id));
            self.update(keys::node(), |node| node.dead -= multihashes)?;
        }
        Ok(())
    }

    fn revise<T: PartialEq + Clone>(&mut self, stored: &mut T, new: &T) {
        if stored != new {
            stored.clone_from(new);
            self.revises_results = true;
        }
    }

    fn new_value(&mut self, chain: &Chain, ad: &Ad, step: &Step) -> Result<(ValueId, Value)> {
        // Its first entries can be looked up before the advertisement has had its other effects.
        if self.get(&keys::provider(ad.author).bytes)?.is_none() {
            let provider = self.new_provider(chain, ad.author, &ad.addrs);
            self.put(keys::provider(ad.author), &provider);
        }
        let id = self.update(keys::node(), |node| {
            node.next_value.0 += 1;
            node.next_value
        })?;
        self.put(keys::context(self.hasher(), ad.author, &ad.context), &id);
        let value = Value {
            author: ad.author,
            context: ad.context.clone(),
            metadata: ad.metadata.clone(),
            multihashes: 0,
            chain: chain.number,
            backfilled: step.backfill,
        };
        Ok((id, value))
    }

    pub(super) fn new_provider(
        &mut self,
        chain: &Chain,
        author: Author,
        addrs: &[Addr],
    ) -> Provider {
        self.put(keys::author(chain.number, author), &author);
        // What the provider says of itself also shows in the results of its delegates.
        self.revises_results |= author.is_own();
        Provider {
            author,
            publisher: chain.publisher,
            addrs: addrs.to_vec(),
            chain_wide: Vec::new(),
            has_contextual: false,
            last_ad: None,
        }
    }
}

pub(super) fn value_of(
    ledger: &impl Ledger,
    author: Author,
    context: &[u8],
) -> Result<Option<(ValueId, Value)>> {
    let Some(id) = ledger.read(keys::context(ledger.hasher(), author, context))? else {
        return Ok(None);
    };
    Ok(ledger.read(keys::value(id))?.map(|value| (id, value)))
}
