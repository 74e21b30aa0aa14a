//! What passes from one holder of a chain to the next.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use usher_ipni::admin::HandoffRequest;
use usher_ipni::chain::MAX_CONTEXT_ID_LEN;
use usher_ipni::find::{ContextualProviders, ExtendedInfo, ProviderInfo};
use usher_ipni::{Addr, Cid, PeerId, Rate};

use super::chain::{Point, Tenure};
use super::control::Answer;
use super::find::describe;
use super::records::{Contextual, Provider};
use super::{Author, Chain, Extension, Ledger, Member, Refusal, Time, Txn, keys};
use crate::store::Result;

/// All that a successor needs of one chain. An usher source serves it; from a Go source it is
/// pieced together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Dossier {
    addrs: Vec<Addr>,
    /// Empty if the source has no freeze point.
    points: Vec<Point>,
    /// The source had yet to fill a gap before its freeze point.
    resync: bool,
    rate: Option<Rate>,
    providers: Vec<SignedFor>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SignedFor {
    signer: PeerId,
    provider: ProviderInfo,
}

impl Dossier {
    pub(crate) fn of(ledger: &impl Ledger, publisher: PeerId) -> Result<Self> {
        // Read first, since the resume point moves until the node is frozen.
        let node = ledger.node()?;
        let Some(mut chain) = ledger.chain(publisher)? else { return Ok(Self::default()) };
        let mut providers = Vec::new();
        for author in ledger.read_all(keys::authors(chain.number)) {
            if let Some(record) = ledger.read(keys::provider(author?))? {
                let provider = describe(ledger, &record, &chain, &node)?;
                providers.push(SignedFor { signer: record.author.signer(), provider });
            }
        }
        let Some(frozen_at) = chain.frozen_since(&node) else {
            return Ok(Self { addrs: chain.addrs, providers, ..Self::default() });
        };
        chain.rate.stop(frozen_at);
        Ok(Self {
            addrs: chain.addrs,
            points: chain.resume,
            resync: chain.resyncing && chain.inherited,
            rate: Some(chain.rate),
            providers,
        })
    }

    /// From a Go indexer's records of the providers on one publisher's chain.
    ///
    /// Go freezes each provider at its own place, and may not have indexed the advertisement
    /// there if the record shows an error or lag.
    pub(crate) fn from_records(publisher: PeerId, records: Vec<ProviderInfo>) -> Self {
        let mut points = Vec::new();
        if records.iter().any(|record| record.frozen_at.is_some()) {
            points.extend(records.iter().map(|record| Point {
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

    pub(crate) fn has_freeze_point(&self) -> bool {
        !self.points.is_empty()
    }
}

impl Refusal {
    /// Why a handoff of `publisher` would be refused, if it would.
    pub(crate) fn of_handoff(ledger: &impl Ledger, publisher: PeerId) -> Result<Option<Self>> {
        let assignment = ledger.chain(publisher)?.and_then(|chain| chain.assignment());
        Ok(if ledger.node()?.frozen.is_some() {
            Some(Self::Frozen)
        } else {
            assignment.filter(|assignment| !assignment.frozen).map(|_| Self::AlreadyAssigned)
        })
    }
}

impl Txn<'_> {
    /// Takes a chain over, or takes back one that is frozen singly. With no dossier the source is
    /// this indexer itself.
    pub(crate) fn take_over(
        &mut self,
        publisher: PeerId,
        request: &HandoffRequest,
        dossier: Option<Dossier>,
    ) -> Answer {
        if let Some(refusal) = Refusal::of_handoff(self, publisher)? {
            return Ok(Err(refusal));
        }
        let mut chain = self.chain(publisher)?.map_or_else(|| self.new_chain(publisher), Ok)?;
        let continued = match dossier {
            Some(_) => request.frozen_id,
            None => chain.tenure.and_then(|tenure| tenure.continued),
        };
        chain.tenure = Some(Tenure { continued, turn: request.turn });
        let announced = chain.announced.clone();
        chain.thaw(chain.frozen_at.unwrap_or(self.now));

        let dossier = dossier.unwrap_or_default();
        let moves_point = dossier.has_freeze_point();
        if moves_point {
            // Our own tip may lie before the new point, so the publisher must say where to start.
            chain.announced = announced;
            (chain.resume, chain.inherited) = (dossier.points, true);
            chain.resyncing |= dossier.resync;
        }
        chain.rate = dossier.rate.unwrap_or(chain.rate);
        if !dossier.addrs.is_empty() && (chain.addrs.is_empty() || chain.head.is_none()) {
            (chain.addrs, chain.path) = (dossier.addrs, None);
        }
        chain.wants_head = !chain.is_blank();
        for SignedFor { signer, provider } in dossier.providers {
            let author = Author::new(provider.addr_info.id, signer);
            let stored = self.read(keys::provider(author))?;
            // Ours are as new as our old resume point, or are kept up from another chain.
            if stored.as_ref().is_none_or(|ours| moves_point && ours.publisher == publisher) {
                self.import(&chain, author, provider, stored.and_then(|ours| ours.last_ad))?;
            }
        }
        self.put_chain(&chain);
        Ok(Ok(()))
    }

    fn import(
        &mut self,
        chain: &Chain,
        author: Author,
        info: ProviderInfo,
        last_ad: Option<(Cid, Time)>,
    ) -> Result<()> {
        let outdated: Vec<_> = self.read_all(keys::contextuals(author)).try_collect()?;
        for Contextual { context, .. } in outdated {
            self.delete(keys::contextual(author, &context));
        }
        let mut extended = info.extended_providers.unwrap_or_default();
        // No advertisement has such a context, and the store panics at a key over 64 KiB.
        extended.contextual.retain(|set| set.context_id.len() <= MAX_CONTEXT_ID_LEN);
        let members = |infos: Vec<ExtendedInfo>| infos.into_iter().map(Member::from).collect();
        let provider = Provider {
            chain_wide: members(extended.chain_wide),
            has_contextual: !extended.contextual.is_empty(),
            last_ad,
            ..self.new_provider(chain, author, &info.addr_info.addrs)
        };
        self.put(keys::provider(author), &provider);
        for ContextualProviders { context_id: context, overrides, providers } in extended.contextual
        {
            let extension = Extension { members: members(providers), overrides };
            self.put(keys::contextual(author, &context), &Contextual { context, extension });
        }
        self.revises_results = true;
        Ok(())
    }
}
