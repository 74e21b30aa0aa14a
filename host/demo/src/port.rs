//! Loopback ports that stay free for a child process, across its restarts.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    ops::Range,
};

use anyhow::Context;
use tokio::net::TcpSocket;

/// Below the range from which systems take the ports of outgoing connections.
const PORTS: Range<u16> = 10_000..20_000;

/// A free TCP port on loopback. It displays as `127.0.0.1:<port>`.
#[derive(Debug)]
pub struct Port {
    addr: SocketAddr,
    /// Holding the UDP port of the same number keeps other `Port`s away, in any process.
    _claim: UdpSocket,
}

impl Port {
    /// Claims a port that nothing listens on.
    pub fn free() -> anyhow::Result<Self> {
        let first = RandomState::new().hash_one(()) as usize % PORTS.len();
        let claim = |port| {
            let addr = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
            let claim = UdpSocket::bind(addr).ok()?;
            // It never listens, since a child that another thread is starting may hold it for a moment.
            let probe = TcpSocket::new_v4().ok()?;
            probe.set_reuseaddr(true).and_then(|()| probe.bind(addr)).ok()?;
            Some(Self { addr, _claim: claim })
        };
        PORTS.cycle().skip(first).take(PORTS.len()).find_map(claim).context("no free port")
    }

    /// The socket address.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// `http://127.0.0.1:<port>`.
    pub fn url(&self) -> String {
        format!("http://{self}")
    }

    /// `/ip4/127.0.0.1/tcp/<port>`.
    pub fn multiaddr(&self) -> String {
        format!("/ip4/{}/tcp/{}", self.addr.ip(), self.addr.port())
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.addr.fmt(f)
    }
}
