//! How an indexer is set up.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use usher_ipni::PeerId;
use usher_ledger::Delegates;
use usher_net::ListenAddr;
use usher_p2p::Multiaddr;

/// The settings of an [`Indexer`](crate::Indexer).
#[derive(Clone, Debug)]
pub struct Options {
    /// The folder of the store. It is made if it does not exist.
    pub data: PathBuf,
    /// Where lookups are served.
    pub listen_find: ListenAddr,
    /// Where announces are taken.
    pub listen_ingest: ListenAddr,
    /// Where the admin API and metrics are served, with no authentication.
    pub listen_admin: ListenAddr,
    /// Where libp2p listens. Without it, chains on libp2p streams are still fetched.
    pub listen_p2p: ListenAddr,
    /// The gossip topic of announces.
    pub topic: String,
    /// Gossip peers to stay connected to, each ending in `/p2p/<id>`.
    pub peers: Vec<Multiaddr>,
    /// Whether it is in a pool, and so ingests only the publishers assigned to it.
    pub use_assigner: bool,
    /// The usage at which it freezes itself, if it does.
    pub freeze_at_percent: Option<f64>,
    /// The bytes that usage is a share of, in place of the file system's.
    pub capacity: Option<u64>,
    /// The bytes of memory for caching the store's blocks and the results of lookups.
    pub cache: u64,
    /// Whether publishers may be at private, loopback and link-local addresses.
    pub allow_private_publishers: bool,
    /// The only publishers to ingest. If empty, all are.
    pub allow: HashSet<PeerId>,
    /// Publishers not to ingest, and providers to leave out of lookups.
    pub block: HashSet<PeerId>,
    /// Who may publish in another's name.
    pub delegates: Delegates,
    /// How long a publisher may be silent in the middle of a request.
    pub request_timeout: Duration,
    /// How long a publisher may be quiet before it is asked for its head.
    pub poll_interval: Duration,
}

impl Options {
    /// The default of [`freeze_at_percent`](Self::freeze_at_percent), as in Go.
    pub const FREEZE_AT_PERCENT: f64 = 95.0;
    /// The default of [`cache`](Self::cache).
    pub const CACHE: u64 = 36 << 20;
    /// The default of [`topic`](Self::topic).
    pub const TOPIC: &str = "/indexer/ingest/mainnet";

    /// A standalone indexer in `data`, with its three HTTP ports on free ports of loopback.
    pub fn new(data: impl Into<PathBuf>) -> Self {
        let any_port: ListenAddr = "127.0.0.1:0".parse().expect("this is a listen address");
        Self {
            data: data.into(),
            listen_find: any_port.clone(),
            listen_ingest: any_port.clone(),
            listen_admin: any_port,
            listen_p2p: ListenAddr::NONE,
            topic: Self::TOPIC.into(),
            peers: Vec::new(),
            use_assigner: false,
            freeze_at_percent: Some(Self::FREEZE_AT_PERCENT),
            capacity: None,
            cache: Self::CACHE,
            allow_private_publishers: false,
            allow: HashSet::new(),
            block: HashSet::new(),
            delegates: Delegates::default(),
            request_timeout: Duration::from_secs(90),
            poll_interval: Duration::from_secs(3600),
        }
    }

    pub(crate) fn result_cache(&self) -> u64 {
        self.cache / 3
    }

    pub(crate) fn block_cache(&self) -> u64 {
        self.cache - self.result_cache()
    }

    pub(crate) fn allows(&self, publisher: PeerId) -> bool {
        !self.block.contains(&publisher)
            && (self.allow.is_empty() || self.allow.contains(&publisher))
    }
}
