//! What an advertisement does.

use bytes::Bytes;
use usher_ipni::Cid;

use super::chain::Point;
use super::records::{Contextual, Outcome, Provider, Sighting, Value};
use super::txn::receipt;
use super::{Ad, Author, Chain, Ledger, Position, Step, Time, Txn, Visit, keys};
use crate::store::{Fingerprint, Records, Result, ValueId};

/// The work was planned for a state of the chain that has passed, and must be planned again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stale;

type Applied = Result<std::result::Result<(), Stale>>;

/// How fetching an advertisement's entries ended.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Download {
    NotTried,
    /// All were handed to [`Txn::add_entries`], this many.
    Whole(u64),
    /// They cannot be had, now or later.
    Lost(String),
}

/// What to do with a step.
enum Verdict<'a> {
    /// It was queued by a walk that has been abandoned.
    Abandon,
    /// Nothing but note the outcome.
    Ignore(Outcome),
    /// Update the provider, but leave the context alone.
    SkipContext(&'a Ad, Outcome),
    /// Everything except storing entries.
    SkipEntries(&'a Ad, Outcome),
    Index(&'a Ad),
}

/// The entries to fetch for a step, if any.
pub(crate) fn wants_entries(
    ledger: &impl Ledger,
    chain: &Chain,
    position: Position,
    step: &Step,
) -> Result<Option<Cid>> {
    Ok(match judge(ledger, chain, position, step)? {
        Verdict::Index(ad) => ad.entries,
        _ => None,
    })
}

fn judge<'a>(
    ledger: &impl Ledger,
    chain: &Chain,
    position: Position,
    step: &'a Step,
) -> Result<Verdict<'a>> {
    let skipped = |reason: &str| Outcome::Skipped(reason.into());
    if position.walk < chain.queue.first_walk {
        return Ok(Verdict::Abandon);
    }
    let ad = match &step.ad {
        Ok(ad) => ad,
        Err(reason) => return Ok(Verdict::Ignore(skipped(reason))),
    };
    if let Some(sighting) = ledger.read(keys::sighting(ad))? {
        if sighting.ad != keys::ad_digest(ledger.hasher(), step.cid) {
            if ad.is_removal || ad.author.signer() != chain.publisher {
                let reason = "its signature was already seen under another CID";
                return Ok(Verdict::Ignore(skipped(reason)));
            }
        } else if sighting.chain != chain.number {
            // Applying it again, out of its time, would undo what came after it.
            let outcome = receipt(ledger, sighting.chain, step.cid)?.outcome;
            if let Some(outcome @ (Outcome::Indexed | Outcome::Removed)) = outcome {
                return Ok(Verdict::Ignore(outcome));
            }
        }
    }

    Ok(if is_removed_later(ledger, chain, position, ad)? {
        Verdict::SkipContext(ad, Outcome::Removed)
    } else if ad.entries.is_some() && ad.metadata.is_empty() {
        Verdict::SkipContext(ad, skipped("it has entries but no metadata"))
    } else if chain.frozen_since(&ledger.node()?).is_some() {
        Verdict::SkipEntries(ad, Outcome::Passed)
    } else if step.covered {
        Verdict::SkipEntries(ad, Outcome::Covered)
    } else if receipt(ledger, chain.number, step.cid)?.outcome == Some(Outcome::Indexed) {
        Verdict::SkipEntries(ad, Outcome::Indexed)
    } else {
        Verdict::Index(ad)
    })
}

/// Whether `ad` bears a signature that was already used under another CID. The signature leaves
/// out the context, so anyone can make such a copy.
pub(super) fn is_copy(ledger: &impl Ledger, cid: Cid, ad: &Ad) -> Result<bool> {
    let sighting = ledger.read(keys::sighting(ad))?;
    Ok(sighting.is_some_and(|sighting| sighting.ad != keys::ad_digest(ledger.hasher(), cid)))
}

fn is_removed_later(
    ledger: &impl Ledger,
    chain: &Chain,
    position: Position,
    ad: &Ad,
) -> Result<bool> {
    let later = |author| {
        let key = keys::removal(ledger.hasher(), chain.number, author, &ad.context);
        ledger.read(key).map(|last| last > Some(position))
    };
    let by_publisher = ad.author.signer() == chain.publisher && !ad.author.is_own();
    Ok(!ad.is_removal && (later(ad.author)? || (by_publisher && later(ad.author.own())?)))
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
        let (id, mut value) = match self.value_of(ad.author, &ad.context)? {
            Some(found) => found,
            None => self.new_value(&chain, ad, step)?,
        };
        value.multihashes += count;
        self.put(keys::value(id), &value);
        self.update(keys::held(value.chain), |held| *held += count)?;
        self.update(keys::node(), |node| node.live += count)?;
        self.batch.postings.extend(entries.iter().map(|entry| entry.under(id)));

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
            self.take_effect(&chain, ad, step, frozen, touches_context)?;
        }
        if outcome.is_some() {
            advance(&mut chain, step, frozen, self.now);
        }
        // A final outcome past the freeze point would end the walk that catches up.
        let outcome = outcome.map(|outcome| if frozen { Outcome::Passed } else { outcome });
        self.dequeue(&mut chain, *position, step, outcome)?;
        if chain.queue.is_idle() && !frozen && position.walk >= chain.queue.first_walk {
            chain.inherited &= !chain.resyncing;
            chain.resyncing = false;
            chain.rate.start(self.now);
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

    fn take_effect(
        &mut self,
        chain: &Chain,
        ad: &Ad,
        step: &Step,
        frozen: bool,
        touches_context: bool,
    ) -> Result<()> {
        let digest = keys::ad_digest(self.hasher(), step.cid);
        if self.read(keys::sighting(ad))?.is_none_or(|first| first.ad == digest && !frozen) {
            self.put(keys::sighting(ad), &Sighting { ad: digest, chain: chain.number });
        }
        if ad.is_removal && !step.backfill {
            self.remove(ad.author, &ad.context)?;
            if ad.author.is_own() && ad.author.provider != chain.publisher {
                self.remove(Author::new(ad.author.provider, chain.publisher), &ad.context)?;
            }
        }
        let mut provider = match self.read(keys::provider(ad.author))? {
            Some(provider) => provider,
            None if frozen => return Ok(()),
            None => self.new_provider(chain, ad.author, step.backfill),
        };
        if touches_context && !ad.is_removal {
            provider.has_contextual |= self.update_context(ad, step, frozen)?;
        }
        if !step.backfill || provider.backfilled {
            if provider.publisher != chain.publisher {
                provider.publisher = chain.publisher;
                self.put(keys::author(chain.number, ad.author), &ad.author);
            }
            provider.last_ad = Some((step.cid, self.now));
            provider.backfilled = step.backfill;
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

    /// Replaces a context's metadata and extended providers. Says whether it set the latter.
    fn update_context(&mut self, ad: &Ad, step: &Step, frozen: bool) -> Result<bool> {
        let value = self.value_of(ad.author, &ad.context)?;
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

        let Some(extension) = ad.extension.clone().filter(|_| !ad.context.is_empty()) else {
            return Ok(false);
        };
        let key = || keys::contextual(ad.author, &ad.context);
        let applies = match self.read(key())? {
            Some(stored) => !step.backfill || stored.backfilled,
            None => is_held || !frozen,
        };
        if applies {
            let context = ad.context.clone();
            self.put(key(), &Contextual { context, extension, backfilled: step.backfill });
            self.revises_results = true;
        }
        Ok(applies)
    }

    /// A removal is this small whatever the size of the context: its postings lead nowhere from
    /// now on, and a sweep drops them later.
    fn remove(&mut self, author: Author, context: &Bytes) -> Result<()> {
        if self.read(keys::contextual(author, context))?.is_some() {
            self.delete(keys::contextual(author, context));
            self.revises_results = true;
        }
        let Some((id, value)) = self.value_of(author, context)? else { return Ok(()) };
        self.delete(keys::context(self.hasher(), author, context));
        self.delete(keys::value(id));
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

    fn value_of(&self, author: Author, context: &[u8]) -> Result<Option<(ValueId, Value)>> {
        let Some(id) = self.read(keys::context(self.hasher(), author, context))? else {
            return Ok(None);
        };
        Ok(self.read(keys::value(id))?.map(|value| (id, value)))
    }

    fn new_value(&mut self, chain: &Chain, ad: &Ad, step: &Step) -> Result<(ValueId, Value)> {
        // Its first entries can be looked up before the advertisement has had its other effects.
        if self.read(keys::provider(ad.author))?.is_none() {
            let provider = self.new_provider(chain, ad.author, step.backfill);
            self.put(keys::provider(ad.author), &Provider { addrs: ad.addrs.clone(), ..provider });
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
        backfilled: bool,
    ) -> Provider {
        self.put(keys::author(chain.number, author), &author);
        // What the provider says of itself also shows in the results of its delegates.
        self.revises_results |= author.is_own();
        Provider {
            author,
            publisher: chain.publisher,
            addrs: Vec::new(),
            chain_wide: Vec::new(),
            has_contextual: false,
            last_ad: None,
            backfilled,
        }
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
