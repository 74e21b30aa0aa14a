//! Carrying out one of the ledger's requests: getting a block, checking it and reading it.
//!
//! Whether and when to ask again is the ledger's to decide.

mod error;
mod pace;
mod source;
mod spool;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use tracing::debug;
use usher_ipni::PeerId;
use usher_ipni::chain::{ChainError, EntryBlock, SignedHead};
use usher_ledger::{AdBlock, Content, Entries, Failure, Request, Resource, Served, Source};

use self::error::FetchError;
pub(crate) use self::pace::Uplink;
use self::source::{BlockSource, Body, Inline};
use self::spool::Room;
pub(crate) use self::transport::Call;
use self::transport::{Route, Transport};
use crate::disk::TempFiles;
use crate::store::Hasher;

pub(crate) struct Fetcher {
    transport: Transport,
    hasher: Hasher,
}

/// The multihashes of one block, and the memory that they are counted against.
struct Fingerprints {
    all: Vec<u128>,
    _room: Room,
}

impl Fetcher {
    pub(crate) fn new(
        p2p: usher_p2p::Node,
        allow_private: bool,
        files: Arc<TempFiles>,
        hasher: Hasher,
    ) -> Self {
        Self { transport: Transport::new(p2p, allow_private, files), hasher }
    }

    pub(crate) async fn fetch(&self, request: &Request, call: &Call) -> Result<Served, Failure> {
        if let Some(inline) = Inline::of(&request.resource) {
            let (content, latency) = self.read(&inline, request.resource, call.publisher).await?;
            return Ok(Served { content, source: None, latency });
        }
        let (mut first_error, mut stranger_patience) = (None, request.stranger_patience);
        for source in request.sources.iter() {
            let (fetched, started) = (self.fetch_from(source, request, call), Instant::now());
            let fetched = if request.is_search {
                // Heads and tips are small, so they get no time to trickle in.
                let patience = stranger_patience.as_mut().filter(|_| source.path.is_none());
                let limit =
                    patience.as_deref().map_or(call.silence, |left| call.silence.min(*left));
                let fetched = timeout(limit, fetched).await;
                if let Some(left) = patience {
                    *left = left.saturating_sub(started.elapsed());
                }
                fetched.unwrap_or(Err(FetchError::Silent(limit)))
            } else {
                fetched.await
            };
            match fetched {
                Ok(served) => return Ok(served),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        Err(first_error.unwrap_or(FetchError::BadUrl).into())
    }

    /// A search also tries the other paths that publishers use.
    async fn fetch_from(
        &self,
        source: &Source,
        request: &Request,
        call: &Call,
    ) -> Result<Served, FetchError> {
        let attempt = async |route: &Route<'_>| {
            let (content, latency) = self.read(route, request.resource, call.publisher).await?;
            Ok::<_, FetchError>(Served { content, source: Some(route.source()), latency })
        };
        let route = self.transport.route(source, call);
        let fetched = attempt(&route).await;
        if request.is_search
            && matches!(fetched, Err(FetchError::Status(status, None)) if status.is_client_error())
        {
            for other in Box::pin(route.other_paths()).await {
                if let Ok(served) = attempt(&other).await {
                    return Ok(served);
                }
            }
        }
        fetched
    }

    async fn read(
        &self,
        source: &impl BlockSource,
        resource: Resource,
        publisher: PeerId,
    ) -> Result<(Content, Duration), FetchError> {
        let Body { bytes, mut room, latency } = source.get(resource).await?;
        let content = match resource {
            Resource::Head => match SignedHead::verify(&bytes)? {
                SignedHead { head, signer } if signer == publisher => Content::Head(head),
                SignedHead { signer, .. } => return Err(FetchError::Impostor(signer)),
            },
            Resource::Ad(cid) => {
                let (block, ignored) = AdBlock::read(publisher, cid, &bytes)?;
                if let Some(why) = ignored {
                    debug!(ad = %cid, "ignoring its extended providers: {why}");
                }
                Content::Ad(Box::new(block))
            }
            Resource::Entries(cid) => Content::Entries(match EntryBlock::decode(&cid, &bytes) {
                Err(error @ ChainError::WrongBlock) => return Err(error.into()),
                Err(error) => Err(error.to_string()),
                Ok(block) => {
                    let needed = block.multihashes().len() * size_of::<u128>();
                    self.transport.memory.refit(&mut room, needed)?;
                    let all = block.multihashes().map(|it| self.hasher.fingerprint(it).0).collect();
                    let keys = Arc::new(Fingerprints { all, _room: room });
                    Ok(Entries { keys, links: block.links, bytes: bytes.len() })
                }
            }),
        };
        Ok((content, latency))
    }
}

impl AsRef<[u128]> for Fingerprints {
    fn as_ref(&self) -> &[u128] {
        &self.all
    }
}
