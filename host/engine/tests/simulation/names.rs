//! Short names for publishers, advertisements and machines, and their forms on the wire.

use std::{fmt, net::SocketAddr, sync::Arc};

use usher_ipni::{Addr, Announce, Cid, PeerId};

/// A publisher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pub(pub u32);

/// A machine's address. Over time, different indexers may answer there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site(pub usize);

/// An advertisement's place in its chain, from 1. Zero is none.
pub type Ad = u32;

pub const P: Pub = Pub(0);
pub const Q: Pub = Pub(1);
pub const A: Site = Site(0);
pub const B: Site = Site(1);
pub const C: Site = Site(2);
pub const D: Site = Site(3);

impl Pub {
    pub fn id(self) -> PeerId {
        peer_id(b'p', self.0)
    }

    pub fn of(id: &PeerId) -> Self {
        Self(last_number(id.as_bytes()))
    }

    pub fn cid(self, ad: Ad) -> Cid {
        let identity_cid = [[1, 0x55, 0, 8], self.0.to_be_bytes(), ad.to_be_bytes()];
        Cid::from_bytes(identity_cid.as_flattened()).unwrap()
    }

    pub fn announce(self, ad: Ad) -> Announce {
        Announce::new(self.id(), self.cid(ad), vec![address(3104)])
    }
}

/// The publisher and place of a [`Pub::cid`].
pub fn ad_of(cid: &Cid) -> (Pub, Ad) {
    let bytes = cid.to_bytes();
    (Pub(last_number(&bytes[..8])), last_number(&bytes))
}

pub fn address(port: u16) -> Addr {
    Addr::http(SocketAddr::from(([192, 0, 2, 1], port)))
}

pub fn indexer_id(site: Site, generation: u32) -> PeerId {
    peer_id(b'a' + site.0 as u8, generation)
}

impl Site {
    pub fn name(self) -> String {
        self.to_string()
    }

    pub fn url(self, port: &str) -> Arc<str> {
        format!("http://{port}.{self}").into()
    }

    /// From a name or a URL.
    pub fn of(text: &str) -> Self {
        Self(usize::from(text.bytes().last().unwrap() - b'a'))
    }

    pub fn of_id(id: &PeerId) -> Self {
        Self(usize::from(id.as_bytes()[2] - b'a'))
    }
}

impl fmt::Display for Pub {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "p{}", self.0)
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", char::from(b'a' + self.0 as u8))
    }
}

fn peer_id(kind: u8, number: u32) -> PeerId {
    let [one, two, three, four] = number.to_be_bytes();
    PeerId::from_bytes(&[0, 5, kind, one, two, three, four]).unwrap()
}

fn last_number(bytes: &[u8]) -> u32 {
    u32::from_be_bytes(*bytes.last_chunk().unwrap())
}
