//! What passes from one holder of a chain to the next.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use usher_ipni::admin::HandoffRequest;
use usher_ipni::chain::MAX_CONTEXT_ID_LEN;
use usher_ipni::find::{AddrInfo, ContextualProviders, ExtendedInfo, ProviderInfo, ProviderResult};
use usher_ipni::{Addr, Cid, PeerId, Rate};

use super::Refusal;
use super::control::Answer;
use super::place::has_reached_resume_point;
use crate::query::describe;
use crate::schema::keys;
use crate::state::{
    AdCount, Author, Chain, Contextual, Extension, Gap, Member, Point, Provider, Purpose, Source,
    Stretch, Terms, Value,
};
use crate::txn::{Typed, receipt};
use crate::{Records, Result, Txn};

/// With more gaps than this, the successor indexes the whole chain instead.
const MAX_GAPS: u64 = 50_000;
/// With more contexts that have extended providers, it reads them from the chain.
const MAX_CONTEXTUAL_SETS: usize = 10_000;

/// All that a successor needs of one chain. An usher source serves it; from a Go source it is
/// pieced together. Its size does not grow with the chain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct HandoffState {
    addrs: Vec<Addr>,
    /// Empty if the source has no freeze point.
    points: Vec<WirePoint>,
    /// The whole chain is to be indexed.
    resync: bool,
    rate: Option<Rate>,
    providers: Vec<SignedFor>,
    /// What is missing before the freeze point. Each entry is one value.
    #[serde(default)]
    gaps: Vec<WireGaps>,
    #[serde(default)]
    stretches: Vec<WireStretch>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct WirePoint {
    provider: Option<PeerId>,
    ad: Option<Cid>,
    unsure: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SignedFor {
    signer: PeerId,
    provider: ProviderInfo,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct WireGaps {
    signer: PeerId,
    value: ProviderResult,
    /// Each advertisement, and the first block of its entries. The successor fetches them all, so
    /// that it holds the advertisement whole if the source is lost.
    ads: Vec<(Cid, Cid)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct WireStretch {
    from: Option<Cid>,
    until: Vec<WirePoint>,
    /// Otherwise it is only to be read.
    index: bool,
}

impl HandoffState {
    /// The state of `publisher`'s chain, which is final once that is frozen.
    pub fn of(records: &dyn Records, publisher: PeerId) -> Result<Self> {
        // Read first, since the resume point moves until the node is frozen.
        let node = records.read(keys::node())?.unwrap_or_default();
        let Some(mut chain) = records.read(keys::chain(publisher))? else {
            return Ok(Self::default());
        };
        let mut state = Self { addrs: chain.addresses.current.addrs.clone(), ..Self::default() };
        let mut room = MAX_CONTEXTUAL_SETS;
        for author in records.read_all(keys::authors(chain.number)) {
            if let Some(record) = records.read(keys::provider(author?))? {
                let provider = describe(records, &record, &chain, &node, room)?;
                room -= provider.extended_providers.as_ref().map_or(0, |it| it.contextual.len());
                state.providers.push(SignedFor { signer: record.author.signer(), provider });
            }
        }
        if let Some(frozen_at) = chain.frozen_since(&node) {
            chain.rate.stop(frozen_at);
            (state.points, state.rate) = (to_wire(&chain.cursor.resume), Some(chain.rate));
            state.add_missing(records, &chain)?;
        }
        Ok(state)
    }

    fn add_missing(&mut self, records: &dyn Records, chain: &Chain) -> Result<()> {
        let lacks_part = chain.cursor.is_inherited || chain.cursor.is_given_up;
        for stretch in &chain.backfill.stretches {
            match stretch.purpose {
                // The resume point stands for the first, and the others concern only this holder.
                Purpose::CatchUp | Purpose::Upgrade => {}
                Purpose::Resync if !lacks_part => {}
                _ if stretch.depth.is_some() => {}
                Purpose::Resync if stretch.from.is_none() => self.resync = true,
                _ => self.stretches.push(WireStretch {
                    from: stretch.from,
                    until: to_wire(&stretch.until),
                    index: stretch.is_to_index(),
                }),
            }
        }
        if chain.gaps.count > MAX_GAPS {
            self.resync = true;
            return Ok(());
        }
        // Its gaps have yet to meet the advertisements between its head and a point that it took over.
        if chain.gaps.count > 0 && !has_reached_resume_point(records, chain)? {
            let until = to_wire(chain.cursor.head.map(Point::at).as_slice());
            self.stretches.push(WireStretch { from: None, until, index: false });
        }
        let gaps = records.read_all(keys::gaps(chain.number));
        let gaps: Vec<_> = gaps.map_ok(|gap| (gap.value, (gap.ad, gap.first))).try_collect()?;
        for gaps in gaps.chunk_by(|one, next| one.0 == next.0) {
            let Some(value) = records.read(keys::value(gaps[0].0))? else { continue };
            let provider = AddrInfo { id: value.author.provider, addrs: Vec::new() };
            self.gaps.push(WireGaps {
                signer: value.author.signer(),
                value: ProviderResult {
                    context_id: value.context,
                    metadata: value.metadata,
                    provider,
                },
                ads: gaps.iter().map(|(_, ad)| *ad).collect(),
            });
        }
        Ok(())
    }

    /// From a Go indexer's records of the providers on one publisher's chain.
    ///
    /// Go freezes each provider at its own place, and may not have indexed the advertisement
    /// there if the record shows an error or lag.
    pub fn from_records(publisher: PeerId, records: Vec<ProviderInfo>) -> Self {
        let mut points = Vec::new();
        if records.iter().any(|record| record.frozen_at.is_some()) {
            points.extend(records.iter().map(|record| WirePoint {
                provider: Some(record.addr_info.id),
                ad: record.frozen_at,
                unsure: record.last_error.is_some() || record.lag > 0,
            }));
        }
        let publishers = records.iter().filter_map(|record| record.publisher.as_ref());
        let addrs = publishers.flat_map(|info| info.addrs.clone()).unique().collect();
        let providers =
            records.into_iter().map(|provider| SignedFor { signer: publisher, provider });
        Self { addrs, points, providers: providers.collect(), ..Self::default() }
    }

    /// Whether the source had indexed any of the chain when it froze.
    pub fn has_freeze_point(&self) -> bool {
        !self.points.is_empty()
    }
}

fn to_wire(points: &[Point]) -> Vec<WirePoint> {
    let to_wire =
        |&Point { provider, ad, is_unsure }| WirePoint { provider, ad, unsure: is_unsure };
    points.iter().map(to_wire).collect()
}

fn from_wire(points: Vec<WirePoint>) -> Vec<Point> {
    let from_wire = |WirePoint { provider, ad, unsure }| Point { provider, ad, is_unsure: unsure };
    points.into_iter().map(from_wire).collect()
}

impl Refusal {
    /// Why a handoff of `publisher` would be refused, if it would.
    pub fn of_handoff(records: &dyn Records, publisher: PeerId) -> Result<Option<Self>> {
        let chain = records.read(keys::chain(publisher))?;
        Ok(if records.read(keys::node())?.is_some_and(|node| node.frozen.is_some()) {
            Some(Self::Frozen)
        } else {
            chain
                .filter(|it| it.is_assigned() && it.frozen_at.is_none())
                .map(|_| Self::AlreadyAssigned)
        })
    }
}

impl Txn<'_> {
    /// Takes a chain over, or takes back one that is frozen singly. With no state the source is
    /// this indexer itself.
    pub fn take_over(
        &mut self,
        publisher: PeerId,
        request: &HandoffRequest,
        state: Option<HandoffState>,
    ) -> Answer {
        if let Some(refusal) = Refusal::of_handoff(self, publisher)? {
            return Ok(Err(refusal));
        }
        let mut chain = self.chain_or_new(publisher)?;
        let continued = match state {
            Some(_) => request.frozen_id,
            None => chain.terms.and_then(|terms| terms.continued),
        };
        chain.terms = Some(Terms { continued, turn: request.turn });

        let state = state.unwrap_or_default();
        let moves_point = state.has_freeze_point();
        if !state.addrs.is_empty() && (!chain.is_proven() || chain.cursor.head.is_none()) {
            chain.addresses.current = Source { addrs: state.addrs, path: None };
        }
        if moves_point {
            (chain.cursor.resume, chain.cursor.is_inherited) = (from_wire(state.points), true);
            chain.repurpose(Purpose::Resync);
        }
        let frozen_at = chain.frozen_at.unwrap_or(self.now);
        self.thaw(&mut chain, frozen_at)?;
        chain.rate = state.rate.unwrap_or(chain.rate);

        for SignedFor { signer, provider } in state.providers {
            let author = Author::new(provider.addr_info.id, signer);
            let stored = self.read(keys::provider(author))?;
            // Ours are as new as our old resume point, or are kept up from another chain.
            if stored.as_ref().is_none_or(|ours| moves_point && ours.publisher == publisher) {
                self.import_provider(&mut chain, author, provider, stored)?;
            }
        }
        if moves_point {
            state.gaps.into_iter().try_for_each(|gaps| self.import_gaps(&mut chain, gaps))?;
            for WireStretch { from, until, index } in state.stretches {
                let purpose = if index { Purpose::Index } else { Purpose::Read };
                chain.backfill.add(Stretch::new(purpose, from, from_wire(until)));
            }
            if state.resync {
                chain.backfill.add(Stretch::whole_chain(Purpose::Resync));
            }
        }
        self.put_chain(chain);
        Ok(Ok(()))
    }

    fn import_provider(
        &mut self,
        chain: &mut Chain,
        author: Author,
        info: ProviderInfo,
        ours: Option<Provider>,
    ) -> Result<()> {
        let mut extended = info.extended_providers.unwrap_or_default();
        if extended.truncated {
            chain.backfill.add(Stretch::whole_chain(Purpose::Read));
        } else {
            let outdated: Vec<_> = self.read_all(keys::contextuals(author)).try_collect()?;
            outdated.iter().for_each(|set| self.delete(keys::contextual(author, &set.context)));
        }
        // No advertisement has such a context, and a store may refuse a long key.
        extended.contextual.retain(|set| set.context_id.len() <= MAX_CONTEXT_ID_LEN);
        let members = |infos: Vec<ExtendedInfo>| infos.into_iter().map(Member::from).collect();
        let provider = Provider {
            chain_wide: members(extended.chain_wide),
            has_contextual: extended.truncated || !extended.contextual.is_empty(),
            last_ad: ours.and_then(|ours| ours.last_ad),
            ..self.new_provider(chain, author, info.addr_info.addrs)
        };
        self.put(keys::provider(author), &provider);
        for ContextualProviders { context_id: context, overrides, providers } in extended.contextual
        {
            let extension = Extension { members: members(providers), overrides };
            self.put(keys::contextual(author, &context), &Contextual { context, extension });
        }
        self.writes.revises_results = true;
        Ok(())
    }

    fn import_gaps(&mut self, chain: &mut Chain, gaps: WireGaps) -> Result<()> {
        let mut ads = Vec::new();
        for (ad, first) in gaps.ads.into_iter().unique_by(|(ad, _)| *ad) {
            match receipt(self, chain.number, ad)?.value {
                Some(value) if self.exists(value)? => {}
                _ => ads.push((ad, first)),
            }
        }
        if ads.is_empty() {
            return Ok(());
        }
        // They may be of a branch that the chain has left.
        chain.cursor.has_diverged = true;
        let ProviderResult { context_id: context, metadata, provider } = gaps.value;
        let value = self.add_value(&Value {
            author: Author::new(provider.id, gaps.signer),
            context,
            metadata,
            multihashes: 0,
            chain: chain.number,
            segment: None,
            ads: AdCount::Exactly(ads.len() as u32),
        })?;
        ads.into_iter().try_for_each(|(ad, first)| self.file_gap(chain, Gap::new(ad, value, first)))
    }
}
