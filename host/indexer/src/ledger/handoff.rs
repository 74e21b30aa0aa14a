//! What passes from one holder of a chain to the next.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use usher_ipni::admin::HandoffRequest;
use usher_ipni::find::ProviderInfo;
use usher_ipni::{Addr, PeerId};

use super::chain::{Point, Rate, Tenure};
use super::control::Answer;
use super::find::describe;
use super::records::Contextual;
use super::{Author, Chain, Extension, Ledger, Member, Refusal, Txn, keys};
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
        if dossier.has_freeze_point() {
            // Our own tip may lie before the new point, so only the publisher can say where to start.
            chain.announced = announced;
            (chain.resume, chain.inherited) = (dossier.points, true);
            chain.resyncing |= dossier.resync;
        }
        chain.rate = dossier.rate.unwrap_or(chain.rate);
        if !dossier.addrs.is_empty() && (chain.addrs.is_empty() || chain.head.is_none()) {
            (chain.addrs, chain.path) = (dossier.addrs, None);
        }
        for SignedFor { signer, provider } in dossier.providers {
            self.import(&chain, signer, provider)?;
        }
        self.put_chain(&chain);
        Ok(Ok(()))
    }

    /// A record that we have kept up from the chain itself is better than the source's copy.
    fn import(&mut self, chain: &Chain, signer: PeerId, info: ProviderInfo) -> Result<()> {
        let author = Author::new(info.addr_info.id, signer);
        let extended = info.extended_providers.unwrap_or_default();
        let stored = self.read(keys::provider(author))?;
        let stored = stored.filter(|p| p.publisher != chain.publisher || chain.head.is_some());
        let is_ours = stored.is_some();
        let mut provider = stored.unwrap_or_else(|| self.new_provider(chain, author, false));
        if !is_ours {
            provider.addrs = info.addr_info.addrs;
            provider.chain_wide = extended.chain_wide.into_iter().map(Member::from).collect();
        }
        for contextual in extended.contextual {
            let key = || keys::contextual(author, &contextual.context_id);
            if !is_ours || self.read(key())?.is_none() {
                let members = contextual.providers.into_iter().map(Member::from).collect();
                let extension = Extension { members, overrides: contextual.overrides };
                let context = contextual.context_id.clone();
                self.put(key(), &Contextual { context, extension, backfilled: false });
                provider.has_contextual = true;
            }
        }
        self.put(keys::author(chain.number, author), &author);
        self.put(keys::provider(author), &provider);
        self.revises_results = true;
        Ok(())
    }
}
