//! The chain, as one poll of a follower sees it.

use std::sync::Arc;
use std::time::Duration;

use usher_ipni::PeerId;

use crate::schema::keys;
use crate::state::{Chain, Source};
use crate::txn::Typed;
use crate::{Records, Result, Settings};

pub(super) struct View {
    pub(super) chain: Chain,
    pub(super) is_frozen: bool,
    /// Where its blocks are fetched from.
    pub(super) sources: Arc<[Source]>,
}

impl View {
    /// `None` if the publisher is not this indexer's to follow.
    pub(super) fn read(
        records: &dyn Records,
        settings: &Settings,
        publisher: PeerId,
        now: Duration,
    ) -> Result<Option<Box<Self>>> {
        let chain = records.read(keys::chain(publisher))?;
        let Some(chain) = chain.filter(|chain| !settings.is_pooled || chain.is_assigned()) else {
            return Ok(None);
        };
        let (is_frozen, sources) =
            (records.is_frozen(&chain)?, chain.addresses.known(now.as_secs()));
        Ok(Some(Box::new(Self { chain, is_frozen, sources: sources.into() })))
    }
}
