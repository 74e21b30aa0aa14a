//! The one interface that blocks come through.

use std::time::Duration;

use usher_ledger::Resource;

use super::error::FetchError;
use super::spool::Room;

/// Somewhere that may have a block. It is not trusted: what it gives is checked afterwards.
pub(super) trait BlockSource {
    async fn get(&self, resource: Resource) -> Result<Body, FetchError>;
}

#[derive(Default)]
pub(super) struct Body {
    pub(super) bytes: Vec<u8>,
    pub(super) room: Room,
    /// How long the reply took to start.
    pub(super) latency: Duration,
}

/// The block inside an identity CID, which a publisher need not serve.
pub(super) struct Inline<'a>(&'a [u8]);

impl<'a> Inline<'a> {
    pub(super) fn of(resource: &'a Resource) -> Option<Self> {
        match resource {
            Resource::Entries(cid) => cid.inline_block().map(Self),
            Resource::Head | Resource::Ad(_) => None,
        }
    }
}

impl BlockSource for Inline<'_> {
    async fn get(&self, _: Resource) -> Result<Body, FetchError> {
        Ok(Body { bytes: self.0.into(), ..Body::default() })
    }
}
