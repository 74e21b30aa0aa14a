//! What an advertisement does to providers and contexts, and the receipt that it leaves.

use usher_ipni::Cid;

use super::authority::{filed, for_copies, is_news};
use super::notes::{confirmations, context_note, provider_note};
use super::verdict::Verdict;
use crate::schema::keys;
use crate::state::{Ad, Chain, Contextual, Outcome, Provider, Receipt, Step};
use crate::txn::{Typed, values_of};
use crate::{Result, Txn, ValueId};

/// How an advertisement stands to those that have been applied.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    Newest,
    /// A pass has come to it, and later ones have had their effect.
    Late {
        is_first_reading: bool,
    },
}

/// One advertisement being applied.
#[derive(Clone, Copy)]
struct Application<'a> {
    step: &'a Step,
    order: Order,
    is_frozen: bool,
}

impl Txn<'_> {
    /// Gives `step` every effect but storing its entries. `bound` is their value and how far they
    /// have come, if the verdict was to index them.
    pub(super) fn apply_step(
        &mut self,
        chain: &mut Chain,
        (step, mut receipt): (&Step, Receipt),
        verdict: Verdict,
        bound: Option<(ValueId, Outcome)>,
        order: Order,
    ) -> Result<()> {
        let value = match verdict {
            Verdict::Keep(value) => Some(value),
            _ => bound.as_ref().map(|(value, _)| *value),
        };
        if let Ok(ad) = &step.ad {
            let application = Application { step, order, is_frozen: self.is_frozen(chain)? };
            let filed = filed(self, chain, ad)?;
            if !matches!(verdict, Verdict::Ignore(_)) {
                let touches_context = !matches!(verdict, Verdict::UpdateProvider(_));
                self.take_effect(chain, (ad, &filed), application, touches_context)?;
            }
            if chain.backfill.pass.is_some() {
                value.into_iter().try_for_each(|value| self.confirm(chain, value))?;
                self.take_notes(chain, ad)?;
                if filed.author != ad.author {
                    self.take_notes(chain, &filed)?;
                }
            }
        }

        let outcome = match (verdict, bound) {
            (_, Some((value, outcome))) => {
                receipt.value = Some(value);
                Some(outcome)
            }
            (Verdict::Ignore(new) | Verdict::UpdateProvider(new) | Verdict::Update(new), None) => {
                Some(new)
                    .filter(|new| receipt.outcome.as_ref().is_none_or(|old| replaces(new, old)))
            }
            (Verdict::Keep(_) | Verdict::Index(_), None) => None,
        };
        (receipt.is_applied, receipt.queued_by) =
            (true, receipt.queued_by.filter(|_| order != Order::Newest));
        self.put_receipt(chain, step.cid, receipt, outcome);
        Ok(())
    }

    /// Stores a receipt with a new outcome, if there is one, and keeps the chain's counts in step.
    pub(super) fn put_receipt(
        &mut self,
        chain: &mut Chain,
        ad: Cid,
        mut receipt: Receipt,
        outcome: Option<Outcome>,
    ) {
        if let Some(outcome) = outcome.filter(|new| receipt.outcome.as_ref() != Some(new)) {
            chain.skipped += u64::from(matches!(outcome, Outcome::Skipped(_)));
            match receipt.outcome.replace(outcome) {
                Some(Outcome::Skipped(_)) => chain.skipped -= 1,
                // The count is cleared once the whole chain has been searched.
                Some(Outcome::SkippedBeforeUpgrade(_)) => {
                    chain.skipped_before_upgrade = chain.skipped_before_upgrade.saturating_sub(1);
                }
                _ => {}
            }
            receipt.time = Some(self.now);
        }
        self.put(keys::receipt(self, ad, chain.number), &receipt);
    }

    fn take_effect(
        &mut self,
        chain: &mut Chain,
        (ad, filed): (&Ad, &Ad),
        application: Application<'_>,
        touches_context: bool,
    ) -> Result<()> {
        let is_newest =
            application.order == Order::Newest || !provider_note(self, chain, ad.author)?.has_ad;
        if is_news(self, chain, application.step, ad)? {
            self.update_provider(chain, ad, application, is_newest)?;
        }
        if filed.author != ad.author {
            self.update_provider(chain, filed, application, is_newest)?;
        }
        if touches_context {
            self.update_context(chain, filed, application)?;
            for copy in for_copies(self, chain, ad)? {
                self.update_context(chain, &copy, application)?;
            }
        }
        self.note_signature(chain, application.step, ad)
    }

    /// Sets the provider's addresses and chain-wide extended providers.
    fn update_provider(
        &mut self,
        chain: &Chain,
        ad: &Ad,
        Application { step, order, is_frozen }: Application<'_>,
        is_newest: bool,
    ) -> Result<()> {
        let mut provider = match self.read(keys::provider(ad.author))? {
            // It has moved to another chain since.
            Some(it) if it.publisher != chain.publisher && order != Order::Newest => return Ok(()),
            Some(provider) => provider,
            None if is_frozen => return Ok(()),
            None => self.new_provider(chain, ad.author, ad.addrs.clone()),
        };
        if is_newest && provider.last_ad.is_none_or(|(last, _)| last != step.cid) {
            provider.last_ad = Some((step.cid, self.now));
        }
        if provider.publisher != chain.publisher {
            provider.publisher = chain.publisher;
            self.put(keys::author(chain.number, ad.author), &ad.author);
        }
        if !step.is_covered {
            if !ad.addrs.is_empty() {
                self.revise(&mut provider.addrs, &ad.addrs);
            }
            if let Some(members) = ad.chain_wide() {
                self.revise(&mut provider.chain_wide, members);
            }
        }
        self.put(keys::provider(ad.author), &provider);
        Ok(())
    }

    /// Removes the context, or sets its metadata and extended providers.
    fn update_context(
        &mut self,
        chain: &mut Chain,
        ad: &Ad,
        application: Application<'_>,
    ) -> Result<()> {
        if ad.is_removal {
            return self.remove_context(chain, ad, application);
        }
        let values = values_of(self, ad.author, &ad.context)?;
        let is_held = !values.is_empty();
        for (id, mut value) in values {
            if !ad.metadata.is_empty() && value.metadata != ad.metadata {
                self.revise(&mut value.metadata, &ad.metadata);
                self.put(keys::value(id), &value);
            }
        }

        let key = || keys::contextual(ad.author, &ad.context);
        if let Some(extension) = ad.contextual().cloned()
            && !application.step.is_covered
            && (!application.is_frozen || is_held || self.read(key())?.is_some())
            && let Some(provider) = self.read(keys::provider(ad.author))?
        {
            self.put(keys::provider(ad.author), &Provider { has_contextual: true, ..provider });
            self.put(key(), &Contextual { context: ad.context.clone(), extension });
            self.writes.revises_results = true;
        }
        Ok(())
    }

    fn remove_context(
        &mut self,
        chain: &mut Chain,
        ad: &Ad,
        Application { step, order, .. }: Application<'_>,
    ) -> Result<()> {
        for author in ad.removes(chain.publisher) {
            let key = || keys::contextual(author, &ad.context);
            let is_overruled = order != Order::Newest
                && context_note(self, chain, author, &ad.context)?.has_extension;
            if !step.is_covered && !is_overruled && self.read(key())?.is_some() {
                self.delete(key());
                self.writes.revises_results = true;
            }
            for (id, value) in values_of(self, author, &ad.context)? {
                let is_later = match order {
                    Order::Newest => false,
                    Order::Late { is_first_reading } if value.chain != chain.number => {
                        !is_first_reading
                    }
                    Order::Late { .. } => confirmations(self, chain, id)? > 0,
                };
                if !is_later {
                    self.remove_value(chain, id, &value)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn revise<T: PartialEq + Clone>(&mut self, stored: &mut T, new: &T) {
        if stored != new {
            stored.clone_from(new);
            self.writes.revises_results = true;
        }
    }
}

/// Whether a second reading of an advertisement changes what became of it.
fn replaces(new: &Outcome, old: &Outcome) -> bool {
    match new {
        Outcome::Passed | Outcome::Covered => false,
        Outcome::Removed => !matches!(old, Outcome::Indexed | Outcome::Missing),
        _ => true,
    }
}
