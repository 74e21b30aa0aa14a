//! Answers to lookups and to status requests.

mod providers;
mod results;
mod status;

use std::sync::Arc;

use itertools::Itertools;
use usher_ipni::admin::PublisherGaps;
use usher_ipni::find::{AdStatus, ProviderInfo, ProviderResult};
use usher_ipni::{Cid, PeerId};

pub(crate) use self::providers::describe;
pub use self::results::Profile;
use crate::schema::keys;
use crate::state::{Author, Chain, Node};
use crate::txn::Typed;
use crate::{Records, Result, ValueId};

/// What can be asked of any [`Records`].
pub trait Query: Records + Sized {
    /// The state of the whole indexer.
    fn node(&self) -> Result<Node> {
        Ok(self.read(keys::node())?.unwrap_or_default())
    }

    /// One publisher's chain.
    fn chain(&self, publisher: PeerId) -> Result<Option<Chain>> {
        self.read(keys::chain(publisher))
    }

    /// Every chain.
    fn chains(&self) -> impl Iterator<Item = Result<Chain>> {
        self.read_all(keys::chains())
    }

    /// The assigned chains whose coverage has gaps. This does not read the others.
    fn gaps(&self) -> Result<Vec<PublisherGaps>> {
        let node = self.node()?;
        let chains = self.read_all(keys::incomplete_chains()).map(|id| self.chain(id?));
        let gaps = chains.flatten_ok().map_ok(|chain| PublisherGaps {
            publisher: chain.publisher,
            frozen: chain.frozen_since(&node).is_some(),
            coverage: chain.coverage(),
            reason: chain.gap_reason().map(String::from),
        });
        gaps.collect()
    }

    /// How many entries [`gaps`](Self::gaps) has.
    fn count_gaps(&self) -> Result<usize> {
        self.read_all(keys::incomplete_chains()).process_results(|all| all.count())
    }

    /// How many multihashes came from `chain` and have not been removed.
    fn held(&self, chain: &Chain) -> Result<u64> {
        Ok(self.read(keys::held(chain.number))?.unwrap_or_default())
    }

    /// Removed values whose postings the store has yet to drop.
    fn removed_values(&self) -> impl Iterator<Item = Result<ValueId>> {
        self.read_all(keys::tombstones()).map_ok(|(id, _)| id)
    }

    /// Whether the records were written under the present digest, as far as there are any.
    fn fits_digest(&self) -> Result<bool> {
        let Some(value) = self.read_all(keys::values()).next().transpose()? else {
            return Ok(true);
        };
        Ok(self.read(keys::context(self, value.author, &value.context))?.is_some())
    }

    /// One record for each provider, of those on chains that `is_listed` admits.
    fn providers(&self, is_listed: impl Fn(&Chain) -> bool) -> Result<Vec<ProviderInfo>> {
        providers::all(self, &is_listed)
    }

    /// The record of one provider.
    fn provider(&self, id: PeerId) -> Result<Option<ProviderInfo>> {
        providers::one(self, id)
    }

    /// The furthest that an advertisement has come on any chain.
    fn ad_status(&self, ad: Cid) -> Result<AdStatus> {
        status::of_ad(self, ad)
    }

    /// The provider of a value, then its extended providers. None if the value has been removed.
    fn results(
        &self,
        value: ValueId,
        profile_of: impl FnOnce(Author) -> Result<Arc<Profile>>,
    ) -> Result<Vec<ProviderResult>> {
        results::of_value(self, value, profile_of)
    }
}

impl<R: Records> Query for R {}

fn timestamp(time: crate::Time) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_second(time.try_into().ok()?).ok()
}
