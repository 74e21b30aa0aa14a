//! Multiaddrs, kept as the bytes that they arrived in.

mod component;
mod public;
mod usable;

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
    sync::Arc,
};

use multiaddr::Protocol;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use self::component::Component;
pub use self::{public::is_public_ip, usable::keep_usable};
use crate::{PeerId, PeerIdError, binary, json};

/// Real addresses stay under 300 bytes, even with a relay and certificate hashes.
const MAX_LEN: usize = 2048;

const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~')
    .remove(b':')
    .remove(b'@');

/// A valid, non-empty multiaddr. Clones share its bytes, and serde writes it as text.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Addr(Arc<[u8]>);

/// Why text or bytes are not an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddrError {
    /// It may be valid to a newer program, so a list of addresses is read without it.
    #[error("unknown multiaddr protocol")]
    UnknownProtocol,
    /// It is empty or cut short, or a value does not suit its protocol.
    #[error("malformed multiaddr (one looks like /ip4/192.0.2.1/tcp/3104/http)")]
    Malformed,
    /// The value of `/p2p` is wrong.
    #[error("what follows /p2p is {0}")]
    Peer(#[from] PeerIdError),
    /// It is far longer than any real address.
    #[error("multiaddr is over {MAX_LEN} bytes long")]
    TooLong,
}

impl Addr {
    /// Checks and copies the binary form.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, AddrError> {
        if bytes.len() > MAX_LEN {
            return Err(AddrError::TooLong);
        }
        let mut rest = bytes;
        loop {
            let component = Component::read(&mut rest)?;
            if rest.is_empty() {
                return Ok(Self(bytes.into()));
            }
            // In text, a socket's path would swallow whatever follows it.
            if matches!(component, Component::Standard(Protocol::Unix(_))) {
                return Err(AddrError::Malformed);
            }
        }
    }

    /// The address of a plain HTTP server.
    pub fn http(socket: SocketAddr) -> Self {
        let mut bytes = Vec::new();
        for protocol in [socket.ip().into(), Protocol::Tcp(socket.port()), Protocol::Http] {
            Component::Standard(protocol).write(&mut bytes);
        }
        Self(bytes.into())
    }

    /// The binary form.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The name of each protocol, in order: `ip4`, `tcp`, `http`.
    pub fn protocols(&self) -> impl Iterator<Item = &'static str> {
        self.components().map(|component| component.name())
    }

    /// Takes off a final `/p2p/<id>`. What remains is `None` if there was nothing before it.
    pub fn split_peer(&self) -> (Option<Self>, Option<PeerId>) {
        let mut rest = self.as_bytes();
        loop {
            let before = &self.0[..self.0.len() - rest.len()];
            match Component::read(&mut rest) {
                Ok(Component::Peer(id)) if rest.is_empty() => {
                    return ((!before.is_empty()).then(|| Self(before.into())), Some(id));
                }
                Ok(_) => {}
                Err(_) => return (Some(self.clone()), None),
            }
        }
    }

    /// Whether the `FilterIPs` setting keeps this address. Names are not resolved.
    pub fn is_public(&self) -> bool {
        match self.host() {
            Some(Host::Ip(ip)) => public::passes_ip_filter(ip),
            Some(Host::Name(name)) => name != "localhost",
            None => true,
        }
    }

    /// The IP address and TCP port that this starts with, if it does.
    pub fn socket_addr(&self) -> Option<SocketAddr> {
        match self.host()? {
            Host::Ip(ip) => Some(SocketAddr::new(ip, self.tcp_port()?)),
            Host::Name(_) => None,
        }
    }

    /// Whether this is the address of an HTTP server, as opposed to a libp2p node.
    pub fn is_http(&self) -> bool {
        self.protocols().any(|name| matches!(name, "http" | "https"))
    }

    /// The URL of an HTTP server, with any path and no final slash: `https://host:443/pub/one`.
    ///
    /// Its host is the name that the certificate must have, which `/sni` may give. The host to
    /// connect to is then [`dial_host`](Self::dial_host).
    pub fn to_url(&self) -> Option<String> {
        if !self.is_http() {
            return None;
        }
        let is_secure = self.protocols().any(|name| matches!(name, "https" | "tls"));
        let scheme = if is_secure { "https" } else { "http" };
        let host = self.host()?.in_url()?;
        let host = self.server_name().map_or(Some(host), |name| name.in_url())?;
        let port = self.tcp_port().map(|port| format!(":{port}")).unwrap_or_default();
        let path = self.components().find_map(|component| match component {
            Component::HttpPath(path) => Some(path.into_owned()),
            Component::LegacyHttpPath(path) => Some(percent_decode_str(path).collect()),
            _ => None,
        });
        let path = percent_encode(&path.unwrap_or_default(), ESCAPED_IN_PATH).to_string();
        let url = format!("{scheme}://{host}{port}/{}", path.trim_start_matches('/'));
        Some(url.trim_end_matches('/').to_owned())
    }

    /// The host to connect to, spelt as in a URL, if it is not that of [`to_url`](Self::to_url).
    pub fn dial_host(&self) -> Option<String> {
        let name = self.server_name().filter(|_| self.is_http())?.in_url()?;
        self.host()?.in_url().filter(|host| *host != name)
    }

    /// The binary form of `addr` followed by `/p2p/<peer>`.
    pub(crate) fn bytes_with_peer(addr: Option<&Self>, peer: PeerId) -> Vec<u8> {
        let addr = addr.map_or(&[][..], Self::as_bytes);
        let mut bytes = Vec::with_capacity(addr.len() + 3 + size_of::<PeerId>());
        bytes.extend_from_slice(addr);
        Component::Peer(peer).write(&mut bytes);
        bytes
    }

    fn components(&self) -> impl Iterator<Item = Component<'_>> {
        let mut rest = self.as_bytes();
        std::iter::from_fn(move || Component::read(&mut rest).ok())
    }

    fn host(&self) -> Option<Host<'_>> {
        use Protocol::*;
        let first = self.components().find(|component| component.name() != "ip6zone")?;
        match first {
            Component::Standard(Ip4(ip)) => Some(Host::Ip(ip.into())),
            Component::Standard(Ip6(ip)) => Some(Host::Ip(ip.into())),
            Component::Standard(Dns(name) | Dns4(name) | Dns6(name) | Dnsaddr(name)) => {
                Some(Host::Name(name))
            }
            _ => None,
        }
    }

    fn server_name(&self) -> Option<Host<'_>> {
        self.components().find_map(|component| match component {
            Component::Standard(Protocol::Sni(name)) => Some(Host::Name(name)),
            _ => None,
        })
    }

    fn tcp_port(&self) -> Option<u16> {
        self.components().find_map(|component| match component {
            Component::Standard(Protocol::Tcp(port)) => Some(port),
            _ => None,
        })
    }
}

enum Host<'a> {
    Ip(IpAddr),
    Name(std::borrow::Cow<'a, str>),
}

impl Host<'_> {
    fn in_url(&self) -> Option<String> {
        Some(match self {
            Self::Ip(IpAddr::V4(ip)) => ip.to_string(),
            Self::Ip(IpAddr::V6(ip)) => format!("[{ip}]"),
            // Parsing refuses names that would smuggle in a user, port or query.
            Self::Name(name) => url::Host::parse(name).ok()?.to_string(),
        })
    }
}

impl FromStr for Addr {
    type Err = AddrError;

    fn from_str(text: &str) -> Result<Self, AddrError> {
        if text.len() > 4 * MAX_LEN {
            return Err(AddrError::TooLong);
        }
        let mut rest = text.trim_end_matches('/').strip_prefix('/');
        let mut bytes = Vec::with_capacity(text.len());
        while rest.is_some() {
            Component::parse(&mut rest)?.write(&mut bytes);
        }
        Self::from_bytes(&bytes)
    }
}

impl fmt::Display for Addr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.components().try_for_each(|component| component.fmt(f))
    }
}

impl fmt::Debug for Addr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Addr {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !serializer.is_human_readable() {
            return serializer.serialize_bytes(self.as_bytes());
        }
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Addr {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return binary::read(deserializer, Self::from_bytes);
        }
        json::parsed(deserializer)
    }
}
