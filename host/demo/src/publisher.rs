//! A publisher that makes up its content, but signs and serves a real chain.

use std::{collections::HashMap, net::Ipv4Addr, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Path, State},
    http::StatusCode,
    routing::get,
};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{net::TcpListener, task::JoinHandle};
use usher_ipni::{
    Addr, Announce, Cid, Keypair, PeerId,
    chain::{self, Advertisement, Block, EntryBlock, SignedHead},
    lookup::BITSWAP,
    sha256_multihash,
};
use usher_net::{CancellationToken, ServerLimits};

use crate::{
    Flakiness, flaky,
    probe::{call, successful},
};

/// How many multihashes Go's publisher puts in a chunk.
const CHUNK_LEN: usize = 16_384;

/// A publisher that serves its chain on a free loopback port until it is dropped.
///
/// Its key and multihashes depend only on its name and on the calls made, so runs repeat.
#[derive(Debug)]
pub struct Publisher {
    name: String,
    key: Keypair,
    addr: Addr,
    served: Arc<Mutex<Served>>,
    server: JoinHandle<()>,
}

/// What one advertisement added.
#[derive(Clone, Debug)]
pub struct Content {
    /// The advertisement.
    pub ad: Cid,
    /// Its first entry chunk.
    pub entries: Option<Cid>,
    /// Its context.
    pub context: String,
    /// Its multihashes.
    pub multihashes: Vec<[u8; 34]>,
}

/// A way to answer badly.
#[derive(Clone, Debug)]
pub enum Fault {
    /// With this status, and no body.
    Status(u16),
    /// With these bytes in place of the block.
    Body(Bytes),
    /// Only after this long.
    Delay(Duration),
    /// Not until the fault is lifted.
    Hang,
}

#[derive(Debug, Default)]
struct Served {
    head: Option<Cid>,
    /// Bodies, fetch counts and faults are keyed by the last part of the path: a CID, or `head`.
    bodies: HashMap<String, Bytes>,
    fetches: HashMap<String, usize>,
    faults: HashMap<String, Fault>,
    fault_everywhere: Option<Fault>,
    multihashes_made: u64,
}

impl Publisher {
    /// Starts serving an empty chain.
    pub async fn start(name: &str) -> anyhow::Result<Self> {
        Self::start_with(name, |listener, served| {
            let route = format!("{}/{{name}}", chain::PATH);
            let router = Router::new().route(&route, get(serve)).with_state(served);
            usher_net::serve(listener, router, ServerLimits::default(), CancellationToken::new())
        })
        .await
    }

    /// The same, as if behind a proxy that fails the requests which `flakiness` chooses.
    pub async fn start_flaky(name: &str, flakiness: &Flakiness) -> anyhow::Result<Self> {
        Self::start_with(name, |listener, served| {
            flaky::serve(listener, flakiness.clone(), move |path| {
                let name = path.strip_prefix(chain::PATH).and_then(|rest| rest.strip_prefix('/'));
                serve(State(served.clone()), Path(name.unwrap_or_default().to_owned()))
            })
        })
        .await
    }

    async fn start_with<F: Future<Output = ()> + Send + 'static>(
        name: &str,
        server: impl FnOnce(TcpListener, Arc<Mutex<Served>>) -> F,
    ) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let addr = Addr::http(listener.local_addr()?);
        let served = Arc::default();
        let server = tokio::spawn(server(listener, Arc::clone(&served)));
        Ok(Self { name: name.to_owned(), key: Self::key_of(name), addr, served, server })
    }

    /// The key that a publisher or provider of this name has. Anyone can work it out.
    pub fn key_of(name: &str) -> Keypair {
        Keypair::ed25519_from_bytes(&mut sha256_multihash(name.as_bytes())[2..])
            .expect("any 32 bytes are a key")
    }

    /// The name that it was started with.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its ID, as publisher and as provider.
    pub fn id(&self) -> PeerId {
        PeerId::from(&self.key)
    }

    /// Where it serves its chain, which is also the provider address that it advertises.
    pub fn addr(&self) -> &Addr {
        &self.addr
    }

    /// The newest advertisement.
    pub fn head(&self) -> Option<Cid> {
        self.served.lock().head
    }

    /// Advertises `count` multihashes that have not been used before, under `context`.
    pub fn add(&self, context: &str, count: usize) -> Content {
        let numbers = {
            let made = &mut self.served.lock().multihashes_made;
            *made += count as u64;
            *made - count as u64..*made
        };
        let texts = numbers.map(|number| format!("{}/{number}", self.name));
        self.add_multihashes(context, texts.map(|text| sha256_multihash(text.as_bytes())).collect())
    }

    /// Advertises the given multihashes under `context`.
    pub fn add_multihashes(&self, context: &str, multihashes: Vec<[u8; 34]>) -> Content {
        let store_chunk = |next, chunk| Some(self.store(EntryBlock::chunk_json(chunk, next)));
        let entries = multihashes.chunks(CHUNK_LEN).rev().fold(None, store_chunk);
        let ad = self.publish(&Advertisement { entries, ..self.draft(context) }, &[]);
        Content { ad, entries, context: context.to_owned(), multihashes }
    }

    /// Withdraws all that was advertised under `context`.
    pub fn remove(&self, context: &str) -> Cid {
        let ad = Advertisement { is_removal: true, metadata: Bytes::new(), ..self.draft(context) };
        self.publish(&ad, &[])
    }

    /// The next advertisement, with Bitswap metadata and no entries, to change and [`publish`].
    ///
    /// [`publish`]: Self::publish
    pub fn draft(&self, context: &str) -> Advertisement {
        Advertisement {
            previous: self.head(),
            provider: self.id(),
            addrs: vec![self.addr.clone()],
            entries: None,
            context_id: context.to_owned().into(),
            metadata: BITSWAP.into(),
            is_removal: false,
            extension: None,
        }
    }

    /// Signs `ad`, with the keys of any extended providers too, and makes it the head.
    pub fn publish(&self, ad: &Advertisement, extended_keys: &[Keypair]) -> Cid {
        self.publish_block(ad.sign(&self.key, extended_keys))
    }

    /// Makes any block the head, such as an advertisement that someone else signed.
    pub fn publish_block(&self, block: Block) -> Cid {
        let head = self.store(block);
        let signed = SignedHead::sign(head, &self.key);
        let mut served = self.served.lock();
        served.head = Some(head);
        served.bodies.insert("head".to_owned(), signed);
        head
    }

    /// Serves `block` from now on.
    pub fn store(&self, block: Block) -> Cid {
        self.served.lock().bodies.insert(block.cid.to_string(), block.bytes);
        block.cid
    }

    /// The announce of the present head.
    ///
    /// # Panics
    ///
    /// If nothing has been published.
    pub fn announcement(&self) -> Announce {
        let head = self.head().expect("something was published");
        Announce::new(self.id(), head, vec![self.addr.clone()])
    }

    /// Announces the present head to the host or indexer at `url`, and fails if that refuses.
    pub async fn announce(&self, url: &str) -> anyhow::Result<()> {
        let url = format!("{url}/announce");
        successful(call("PUT", &url, self.announcement().to_http()).await?, &url).map(drop)
    }

    /// How often `block` has been asked for.
    pub fn fetches(&self, block: Cid) -> usize {
        self.served.lock().fetches.get(&block.to_string()).copied().unwrap_or(0)
    }

    /// Answers requests for `block` badly, until [`heal`](Self::heal).
    pub fn break_block(&self, block: Cid, fault: Fault) {
        self.served.lock().faults.insert(block.to_string(), fault);
    }

    /// Answers every request badly, until [`heal`](Self::heal).
    pub fn break_all(&self, fault: Fault) {
        self.served.lock().fault_everywhere = Some(fault);
    }

    /// Lifts every fault.
    pub fn heal(&self) {
        let mut served = self.served.lock();
        served.faults.clear();
        served.fault_everywhere = None;
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Served {
    fn fault(&self, name: &str) -> Option<Fault> {
        self.faults.get(name).or(self.fault_everywhere.as_ref()).cloned()
    }
}

async fn serve(
    State(served): State<Arc<Mutex<Served>>>,
    Path(name): Path<String>,
) -> Result<Bytes, StatusCode> {
    *served.lock().fetches.entry(name.clone()).or_default() += 1;
    loop {
        let fault = served.lock().fault(&name);
        match fault {
            Some(Fault::Status(status)) => {
                return Err(status.try_into().unwrap_or(StatusCode::INTERNAL_SERVER_ERROR));
            }
            Some(Fault::Body(body)) => return Ok(body),
            Some(Fault::Hang) => tokio::time::sleep(Duration::from_millis(20)).await,
            Some(Fault::Delay(delay)) => break tokio::time::sleep(delay).await,
            None => break,
        }
    }
    served.lock().bodies.get(&name).cloned().ok_or(StatusCode::NOT_FOUND)
}
