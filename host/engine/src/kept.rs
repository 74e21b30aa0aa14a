//! A publisher's last announce, which a future holder will need.

use usher_ipni::{Addr, Announce, PeerId};

use crate::announces::{addr_weight, weight};

/// Packed into about a quarter of the memory, since there is one for every publisher.
pub(crate) struct Kept(Box<[u8]>);

impl Kept {
    /// Keeps as much as weighs `room`. Indexers use only the HTTP addresses if there are any.
    pub(crate) fn abridged(announce: &Announce, room: usize) -> Self {
        if weight(announce) <= room {
            return Self::whole(announce);
        }
        let mut kept = Announce::new(announce.publisher, announce.head, Vec::new());
        let (http, other): (Vec<&Addr>, _) = announce.addrs.iter().partition(|addr| addr.is_http());
        let mut room = room - weight(&kept);
        for addr in http.into_iter().chain(other) {
            if let Some(left) = room.checked_sub(addr_weight(addr)) {
                room = left;
                kept.addrs.push(addr.clone());
            }
        }
        Self::whole(&kept)
    }

    pub(crate) fn whole(Announce { head, addrs, extra_data, .. }: &Announce) -> Self {
        let packed = postcard::to_allocvec(&(head, addrs, extra_data)).expect("it is plain data");
        Self(packed.as_slice().into())
    }

    pub(crate) fn unpack(&self, publisher: PeerId) -> Option<Announce> {
        let (head, addrs, extra_data) = postcard::from_bytes(&self.0).ok()?;
        Some(Announce { publisher, head, addrs, extra_data })
    }
}

#[cfg(test)]
mod tests {
    use usher_ipni::Cid;

    use super::*;

    #[test]
    fn an_announce_comes_back_whole_or_with_its_http_address_first() {
        let addrs = ["/ip4/192.0.2.1/udp/9/quic-v1", "/dns/example.org/https/httpath/a%2Fb"];
        let addrs = addrs.map(|text| text.parse::<Addr>().unwrap());
        let (id, head) = (PeerId::from_seed(1), Cid::of(Cid::DAG_JSON, b"{}"));
        let short = Announce::new(id, head, vec![addrs[1].clone()]);
        let long = Announce { addrs: addrs.into(), extra_data: b"f01234".into(), ..short.clone() };
        assert_eq!(Kept::abridged(&long, weight(&short)).unpack(id), Some(short));
        assert_eq!(Kept::abridged(&long, weight(&long)).unpack(id), Some(long));
    }
}
