//! Gossip announces and HTTP over libp2p streams, behind one small handle.
//!
//! [`Node::start`] runs a libp2p swarm in a task of its own. The node dials only the peers in its
//! [`Options`] and those that it is asked to [`open`](Node::open) a request to: it runs no
//! DHT, and takes no addresses from other peers.

mod door;
mod driver;
mod fetch;
mod gossip;
mod guest;
mod pace;
mod peering;
mod stall;
mod streams;
mod transport;

pub use libp2p::Multiaddr;
use tokio::sync::mpsc;
use usher_ipni::{Addr, Announce, Keypair, PeerId};
use usher_net::ListenAddr;

use self::{driver::Driver, streams::StreamRequest};

/// Announces heard but not yet taken. When it is full the node stops reading from its peers.
const HEARD_QUEUE: usize = 256;
/// Announces waiting to be signed and published.
const PUBLISH_QUEUE: usize = 4096;

/// How to join the network.
#[derive(Clone, Debug)]
pub struct Options {
    /// Who the node is.
    pub keypair: Keypair,
    /// Where to take connections, by TCP, QUIC or WebSocket. With `none` it only dials.
    pub listen: ListenAddr,
    /// The gossip topic of announces.
    pub topic: String,
    /// Peers to dial while there are fewer than `minimum_peers`. Each ends in `/p2p/<id>`.
    pub bootstrap: Vec<Multiaddr>,
    /// How many connected peers are enough.
    pub minimum_peers: usize,
    /// Peers to stay connected to. Each ends in `/p2p/<id>`.
    pub peering: Vec<Multiaddr>,
    /// Whether to cap connections, and the pace of gossip on them. The peers listed here are exempt.
    pub limit_connections: bool,
    /// Whether [`Node::open`] may dial private, loopback and link-local addresses. The addresses
    /// listed here always may be.
    pub allow_private: bool,
}

/// A running libp2p node, which stops when its last clone is dropped.
#[derive(Clone, Debug)]
pub struct Node {
    id: PeerId,
    listen_addr: Option<Addr>,
    allow_private: bool,
    publish: mpsc::Sender<Vec<u8>>,
    open_stream: mpsc::Sender<StreamRequest>,
}

impl Node {
    /// Starts listening and dialling, and returns the node with the announces that it hears.
    pub async fn start(options: Options) -> anyhow::Result<(Self, mpsc::Receiver<Announce>)> {
        let mut driver = Driver::new(&options)?;
        let listen_addr = driver.listen(&options.listen).await?;
        let (heard, announces) = mpsc::channel(HEARD_QUEUE);
        let (publish, to_publish) = mpsc::channel(PUBLISH_QUEUE);
        let (open_stream, to_open) = mpsc::channel(64);
        tokio::spawn(driver.run(to_publish, to_open, heard));
        let (id, allow_private) = (PeerId::from(&options.keypair), options.allow_private);
        Ok((Self { id, listen_addr, allow_private, publish, open_stream }, announces))
    }

    /// The node's own ID.
    pub fn id(&self) -> PeerId {
        self.id
    }

    /// An address that it listens on, with the port that it was given if it asked for any.
    pub fn listen_addr(&self) -> Option<&Addr> {
        self.listen_addr.as_ref()
    }

    /// Passes `announce` on to the topic's peers without waiting. Gossip promises no delivery, and
    /// an announce that finds the queue full is dropped.
    pub fn publish(&self, announce: &Announce) {
        if self.publish.try_send(announce.to_gossip()).is_err() {
            tracing::debug!(publisher = %announce.publisher, "too busy to republish an announce");
        }
    }
}
