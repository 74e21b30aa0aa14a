//! The parts of a multiaddr, in the dialect that the Go programs speak.
//!
//! The `multiaddr` crate reads most protocols. The rest, and those where it differs from Go, are
//! handled here: one address that Go cannot read makes a Go client reject a whole reply.

use std::{borrow::Cow, fmt};

use multiaddr::Protocol;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use unsigned_varint::{decode, encode};

use super::AddrError;
use crate::PeerId;

const P2P: u64 = 421;
const HTTP_PATH: u64 = 481;
const LEGACY_HTTP_PATH: u64 = 0x30_0200;
const PLAINTEXT: u64 = 7_367_777;

/// What Go's `url.QueryEscape` escapes.
const QUERY_ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(super) enum Component<'a> {
    Standard(Protocol<'a>),
    Peer(PeerId),
    /// Unescaped bytes, which need not be UTF-8.
    HttpPath(Cow<'a, [u8]>),
    /// `httpath`, which holds text that is still escaped.
    LegacyHttpPath(&'a str),
    Plaintext,
}

impl<'a> Component<'a> {
    /// Takes one component off the front of `bytes`.
    pub(super) fn read(bytes: &mut &'a [u8]) -> Result<Self, AddrError> {
        let (code, mut rest) = decode::u64(bytes).map_err(|_| AddrError::Malformed)?;
        let component = match code {
            P2P => Self::Peer(PeerId::from_bytes(read_value(&mut rest)?)?),
            HTTP_PATH => Self::HttpPath(read_value(&mut rest)?.into()),
            LEGACY_HTTP_PATH => Self::LegacyHttpPath(
                str::from_utf8(read_value(&mut rest)?).map_err(|_| AddrError::Malformed)?,
            ),
            PLAINTEXT => Self::Plaintext,
            _ => {
                let protocol;
                (protocol, rest) = Protocol::from_bytes(bytes)?;
                Self::Standard(protocol)
            }
        };
        *bytes = rest;
        component.checked()
    }

    /// Takes one component off the front of `text`, which starts at its name.
    pub(super) fn parse(text: &mut Option<&'a str>) -> Result<Self, AddrError> {
        let next_segment = |text: &mut Option<&'a str>| {
            let mut parts = text.take()?.splitn(2, '/');
            let segment = parts.next();
            *text = parts.next();
            segment
        };
        let name = next_segment(text).ok_or(AddrError::Malformed)?;
        let mut value = || next_segment(text).ok_or(AddrError::Malformed);
        match name {
            "p2p" | "ipfs" => Self::Peer(value()?.parse()?),
            "http-path" => {
                Self::HttpPath(percent_decode_str(&value()?.replace('+', " ")).collect())
            }
            "httpath" => Self::LegacyHttpPath(value()?),
            "plaintextv2" => Self::Plaintext,
            "unix" => {
                let path = text.take().ok_or(AddrError::Malformed)?;
                Self::Standard(Protocol::Unix(format!("/{path}").into()))
            }
            _ => {
                let segments = [name].into_iter().chain(std::iter::from_fn(|| next_segment(text)));
                Self::Standard(Protocol::from_str_parts(segments)?)
            }
        }
        .checked()
    }

    /// Refuses what Go does not know, and values that have no faithful text form.
    fn checked(self) -> Result<Self, AddrError> {
        use Protocol::*;
        let is_segment =
            |text: &str| !text.is_empty() && !text.contains(|c: char| c == '/' || c.is_control());
        let valid = match &self {
            Self::Standard(P2pWebRtcStar | P2pWebSocketStar | P2pStardust) => {
                return Err(AddrError::UnknownProtocol);
            }
            Self::Standard(Ws(path) | Wss(path)) if path != "/" => {
                return Err(AddrError::UnknownProtocol);
            }
            Self::Standard(
                Dns(name) | Dns4(name) | Dns6(name) | Dnsaddr(name) | Sni(name) | Ip6zone(name),
            ) => is_segment(name),
            Self::Standard(Unix(path)) => {
                path.strip_prefix('/').is_some_and(|path| path.split('/').all(is_segment))
            }
            Self::Standard(Onion(_, port)) => *port != 0,
            Self::Standard(Onion3(onion)) => onion.port() != 0,
            Self::Standard(Garlic32(key)) => key.len() == 32 || key.len() >= 35,
            Self::Standard(Garlic64(key)) => (387..=462).contains(&key.len()),
            Self::HttpPath(path) => !path.is_empty(),
            Self::LegacyHttpPath(path) => is_segment(path),
            Self::Standard(_) | Self::Peer(_) | Self::Plaintext => true,
        };
        if valid { Ok(self) } else { Err(AddrError::Malformed) }
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let (code, value) = match self {
            Self::Standard(protocol) => {
                return protocol.write_bytes(out).expect("writing to memory cannot fail");
            }
            Self::Peer(id) => (P2P, Some(id.as_bytes())),
            Self::HttpPath(path) => (HTTP_PATH, Some(&**path)),
            Self::LegacyHttpPath(path) => (LEGACY_HTTP_PATH, Some(path.as_bytes())),
            Self::Plaintext => (PLAINTEXT, None),
        };
        out.extend_from_slice(encode::u64(code, &mut encode::u64_buffer()));
        if let Some(value) = value {
            out.extend_from_slice(encode::usize(value.len(), &mut encode::usize_buffer()));
            out.extend_from_slice(value);
        }
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Standard(protocol) => protocol.tag(),
            Self::Peer(_) => "p2p",
            Self::HttpPath(_) => "http-path",
            Self::LegacyHttpPath(_) => "httpath",
            Self::Plaintext => "plaintextv2",
        }
    }
}

fn read_value<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], AddrError> {
    let (len, rest) = decode::usize(bytes).map_err(|_| AddrError::Malformed)?;
    let value;
    (value, *bytes) = rest.split_at_checked(len).ok_or(AddrError::Malformed)?;
    Ok(value)
}

impl fmt::Display for Component<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Standard(Protocol::Unix(path)) => write!(f, "/unix{path}"),
            Self::Standard(protocol) => write!(f, "{protocol}"),
            Self::Peer(id) => write!(f, "/p2p/{id}"),
            Self::HttpPath(path) => {
                let escaped = percent_encode(path, QUERY_ESCAPED).to_string();
                write!(f, "/http-path/{}", escaped.replace("%20", "+"))
            }
            Self::LegacyHttpPath(path) => write!(f, "/httpath/{path}"),
            Self::Plaintext => f.write_str("/plaintextv2"),
        }
    }
}

impl From<multiaddr::Error> for AddrError {
    fn from(error: multiaddr::Error) -> Self {
        match error {
            multiaddr::Error::UnknownProtocolId(_) | multiaddr::Error::UnknownProtocolString(_) => {
                Self::UnknownProtocol
            }
            _ => Self::Malformed,
        }
    }
}
