//! The `Bootstrap` and `Peering` sections: whom to dial for gossip.

use multiaddr::{Multiaddr, Protocol};

use crate::Problem;
use crate::node::Node;

/// Whom to dial for gossip. Each address ends in `/p2p/<peer ID>`. A change needs a restart.
#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    /// Peers to dial while there are too few connections. There are none unless the file says so.
    pub bootstrap_peers: Vec<Multiaddr>,
    /// How many connections are enough.
    pub minimum_peers: usize,
    /// Peers to stay connected to.
    pub peering_peers: Vec<Multiaddr>,
}

impl Network {
    pub(crate) fn read(bootstrap: &Node, peering: &Node) -> Result<Self, Problem> {
        bootstrap.shared_keys(&["Peers", "MinimumPeers"])?;
        peering.shared_keys(&["Peers"])?;
        let minimum = bootstrap.get("MinimumPeers").integer(i64::MIN..=u16::MAX.into())?;
        Ok(Self {
            bootstrap_peers: bootstrap.get("Peers").list(peer_addr)?,
            minimum_peers: minimum.unwrap_or(4).max(0) as usize,
            peering_peers: peering.get("Peers").list(peer_addr)?,
        })
    }
}

fn peer_addr(node: &Node) -> Result<Option<Multiaddr>, Problem> {
    match node.parse::<Multiaddr>("a multiaddr, such as /dns4/host/tcp/3003/p2p/12D3KooW…")? {
        Some(addr) if !matches!(addr.iter().last(), Some(Protocol::P2p(_))) => {
            Err(node.problem(format!("{addr} names no peer; end it with /p2p/<peer ID>")))
        }
        addr => Ok(addr),
    }
}
