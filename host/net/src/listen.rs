//! Listen addresses, as typed in flags and config files.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use anyhow::Context;
use multiaddr::{Multiaddr, Protocol};
use tokio::net::{TcpListener, TcpSocket, lookup_host};

/// Connections that may wait to be accepted; the kernel lowers it to `somaxconn`.
const BACKLOG: u32 = 4096;

/// Where to listen: a multiaddr, `host:port`, `:port` (every IPv4 interface) or `none`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenAddr(Option<Multiaddr>);

/// Text that is not a [`ListenAddr`].
#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a listen address; write host:port, :port, none, \
     or a multiaddr such as /ip4/127.0.0.1/tcp/3001"
)]
pub struct InvalidListenAddr(String);

impl ListenAddr {
    /// Do not listen.
    pub const NONE: Self = Self(None);

    /// Whether listening is turned off.
    pub fn is_none(&self) -> bool {
        self.0.is_none()
    }

    /// The address in the form that libp2p takes.
    pub fn multiaddr(&self) -> Option<&Multiaddr> {
        self.0.as_ref()
    }

    /// The host and port, if this is an address that plain HTTP can be served on.
    pub fn host_port(&self) -> Option<(String, u16)> {
        let mut parts = self.0.as_ref()?.iter();
        let host = match parts.next()? {
            Protocol::Ip4(ip) => ip.to_string(),
            Protocol::Ip6(ip) => ip.to_string(),
            Protocol::Dns(name) | Protocol::Dns4(name) | Protocol::Dns6(name) => name.into_owned(),
            _ => return None,
        };
        let Protocol::Tcp(port) = parts.next()? else { return None };
        parts.all(|part| part == Protocol::Http).then_some((host, port))
    }

    /// The URL at which a client on the same machine reaches a server listening here.
    pub fn local_url(&self) -> Option<String> {
        let (host, port) = self.host_port()?;
        let ip = match host.parse() {
            Ok(IpAddr::V4(Ipv4Addr::UNSPECIFIED)) => Ipv4Addr::LOCALHOST.into(),
            Ok(IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => Ipv6Addr::LOCALHOST.into(),
            Ok(ip) => ip,
            Err(_) => return Some(format!("http://{host}:{port}")),
        };
        Some(format!("http://{}", SocketAddr::new(ip, port)))
    }

    /// Starts listening for HTTP, unless the address is `none`.
    pub async fn bind(&self) -> anyhow::Result<Option<TcpListener>> {
        if self.is_none() {
            return Ok(None);
        }
        let listener = self.listen().await.with_context(|| format!("cannot listen on {self}"))?;
        Ok(Some(listener))
    }

    async fn listen(&self) -> anyhow::Result<TcpListener> {
        let host_port = self.host_port().context("HTTP needs a host and a TCP port")?;
        // Of a name's addresses prefer IPv4, as Go does.
        let addrs = lookup_host(host_port).await?;
        let addr = addrs.min_by_key(SocketAddr::is_ipv6).context("the name has no address")?;
        let socket = if addr.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        // Connections inherit this. Without it the kernel holds megabytes for each slow reader.
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&socket).set_tcp_notsent_lowat(128 << 10)?;
        socket.bind(addr)?;
        Ok(socket.listen(BACKLOG)?)
    }
}

impl From<SocketAddr> for ListenAddr {
    fn from(addr: SocketAddr) -> Self {
        Self(Some(Multiaddr::from(addr.ip()).with(Protocol::Tcp(addr.port()))))
    }
}

impl FromStr for ListenAddr {
    type Err = InvalidListenAddr;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let invalid = || InvalidListenAddr(text.to_owned());
        if text.eq_ignore_ascii_case("none") {
            return Ok(Self::NONE);
        }
        if text.starts_with('/') {
            return Ok(Self(Some(text.parse().map_err(|_| invalid())?)));
        }
        if let Ok(addr) = text.parse::<SocketAddr>() {
            return Ok(addr.into());
        }
        let (host, port) = text.rsplit_once(':').ok_or_else(invalid)?;
        let port = port.parse().map_err(|_| invalid())?;
        if host.is_empty() {
            return Ok(SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)).into());
        }
        if !host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
            return Err(invalid());
        }
        Ok(Self(Some(Multiaddr::from(Protocol::Dns(host.into())).with(Protocol::Tcp(port)))))
    }
}

impl fmt::Display for ListenAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.host_port(), &self.0) {
            (Some((host, port)), _) if host.contains(':') => write!(f, "[{host}]:{port}"),
            (Some((host, port)), _) => write!(f, "{host}:{port}"),
            (None, Some(multiaddr)) => multiaddr.fmt(f),
            (None, None) => f.write_str("none"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read() {
        for (text, shown, url) in [
            ("/ip4/0.0.0.0/tcp/3001", "0.0.0.0:3001", Some("http://127.0.0.1:3001")),
            ("/ip6/::/tcp/1/http", "[::]:1", Some("http://[::1]:1")),
            (":80", "0.0.0.0:80", Some("http://127.0.0.1:80")),
            ("[::1]:80", "[::1]:80", Some("http://[::1]:80")),
            (" localhost:80 ", "localhost:80", Some("http://localhost:80")),
            ("/ip4/127.0.0.1/udp/1/quic-v1", "/ip4/127.0.0.1/udp/1/quic-v1", None),
            ("None", "none", None),
        ] {
            let addr: ListenAddr = text.parse().unwrap();
            assert_eq!((addr.to_string().as_str(), addr.local_url().as_deref()), (shown, url));
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "3001", "host", "host:70000", "http://host:80", "/ip4/x/tcp/1", "::1:80"] {
            assert!(text.parse::<ListenAddr>().is_err(), "{text}");
        }
    }
}
