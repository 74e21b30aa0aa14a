//! The story's publishers, with a record of all that they published.

use crate::{Content, Host, Publisher};

pub(super) struct Actor {
    pub(super) publisher: Publisher,
    /// What should be found, oldest first.
    pub(super) live: Vec<Content>,
    /// What should not be any more.
    pub(super) removed: Vec<Content>,
    multihashes_per_ad: usize,
}

impl Actor {
    pub(super) fn new(publisher: Publisher, multihashes_per_ad: usize) -> Self {
        Self { publisher, live: Vec::new(), removed: Vec::new(), multihashes_per_ad }
    }

    /// Adds a batch of content to the chain, and tells nobody.
    pub(super) fn add_batch(&mut self) {
        let context = format!("batch-{}", self.live.len() + self.removed.len() + 1);
        self.live.push(self.publisher.add(&context, self.multihashes_per_ad));
    }

    /// Advertises a new batch of content.
    pub(super) async fn publish(&mut self, host: &Host) -> anyhow::Result<()> {
        self.add_batch();
        self.publisher.announce(&host.announce.url()).await
    }

    /// Withdraws the oldest batch. There must be one.
    pub(super) async fn remove_oldest(&mut self, host: &Host) -> anyhow::Result<()> {
        let oldest = self.live.remove(0);
        self.publisher.remove(&oldest.context);
        self.removed.push(oldest);
        self.publisher.announce(&host.announce.url()).await
    }
}
