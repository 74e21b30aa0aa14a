//! Downloading the entries of one advertisement, ahead of their turn to be stored.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use usher_ipni::Cid;
use usher_ipni::chain::EntryBlock;

use super::pace::Uplink;
use super::source::{Body, Resource, Route, Routes, Turn};
use super::spool::Room;
use super::{FetchError, SyncError};
use crate::ledger::Download;
use crate::node::Shared;
use crate::store::{Fingerprint, Records};

/// The specification allows 400 chunks, and Go 65,536. A HAMT has more, and smaller, blocks.
const MAX_BLOCKS: u64 = 1 << 20;
const MAX_WAITING_LINKS: usize = 1 << 16;
const MAX_DURATION: Duration = Duration::from_secs(2 * 3600);

/// A download under way, which ends when this is dropped.
pub(super) struct Entries {
    pieces: mpsc::Receiver<Piece>,
    has_turn: CancellationToken,
    task: AbortOnDropHandle<Result<Download, SyncError>>,
}

/// The multihashes of one block.
pub(super) struct Piece {
    pub(super) fingerprints: Vec<Fingerprint>,
    pub(super) block_bytes: usize,
    pub(super) latency: Duration,
    _room: Room,
}

impl Entries {
    pub(super) fn start(shared: Arc<Shared>, routes: Routes, uplink: Uplink, first: Cid) -> Self {
        let (sender, pieces) = mpsc::channel(2);
        let has_turn = CancellationToken::new();
        let turn = Turn { has_come: has_turn.clone(), uplink };
        let fetcher = Fetcher { shared, routes, turn };
        let task = AbortOnDropHandle::new(tokio::spawn(fetcher.download(first, sender)));
        Self { pieces, has_turn, task }
    }

    /// The pieces come in the same order at every attempt.
    pub(super) async fn next(&mut self) -> Option<Piece> {
        self.has_turn.cancel();
        self.pieces.recv().await
    }

    pub(super) async fn finish(self) -> Result<Download, SyncError> {
        self.task.await.unwrap_or(Err(SyncError::Stale))
    }
}

struct Fetcher {
    shared: Arc<Shared>,
    routes: Routes,
    turn: Turn,
}

impl Fetcher {
    async fn download(
        self,
        first: Cid,
        pieces: mpsc::Sender<Piece>,
    ) -> Result<Download, SyncError> {
        let mut links = vec![first];
        let (mut blocks, mut multihashes, mut spent) = (0, 0, Duration::ZERO);
        while let Some(link) = links.pop() {
            blocks += 1;
            if blocks > MAX_BLOCKS || links.len() > MAX_WAITING_LINKS || spent > MAX_DURATION {
                return Ok(Download::Lost(
                    "its entries are over the limits of size or time".into(),
                ));
            }
            // Ahead of its turn, it may be waiting for earlier advertisements.
            let started = self.turn.has_come.is_cancelled().then(Instant::now);
            let (piece, more) = match self.routes.fetch(|route| self.fetch_from(route, link)).await
            {
                Ok(fetched) => fetched,
                Err(error) if error.is_gone() || error.is_unusable() => {
                    return Ok(Download::Lost(format!("cannot use entries {link}: {error}")));
                }
                Err(error) => return Err(error.fetching(format_args!("entries {link}"))),
            };
            links.extend(more);
            spent += started.map_or(Duration::ZERO, |started| started.elapsed());
            multihashes += piece.fingerprints.len() as u64;
            pieces.send(piece).await.map_err(|_| SyncError::Stale)?;
        }
        Ok(Download::Whole(multihashes))
    }

    /// The multihashes of one block, and its links to more.
    async fn fetch_from(&self, route: &Route, link: Cid) -> Result<(Piece, Vec<Cid>), FetchError> {
        let Shared { transport, store, .. } = &*self.shared;
        let Body { bytes, mut room, latency } =
            transport.get(route, Resource::Entries(link), Some(&self.turn)).await?;
        let (block, block_bytes, hasher) =
            (EntryBlock::decode(&link, &bytes)?, bytes.len(), store.hasher());
        transport.memory.refit(&mut room, block.multihashes().len() * size_of::<Fingerprint>())?;
        let fingerprints = block.multihashes().map(|mh| hasher.fingerprint(mh)).collect();
        Ok((Piece { _room: room, fingerprints, block_bytes, latency }, block.links))
    }
}
