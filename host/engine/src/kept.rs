//! A publisher's last announce, which a future holder will need.

use usher_ipni::{Addr, Announce, PeerId, keep_usable};

use crate::announces::{addr_weight, weight};

/// Packed into about a quarter of the memory, since there is one for every publisher.
pub(crate) struct Kept(Box<[u8]>);

/// In the order that indexers can use them. Not all may dial private ones, so those come second.
pub(crate) fn best_first(addrs: &[Addr]) -> Vec<Addr> {
    let rank = |addrs, allow_private| keep_usable(addrs, allow_private, usize::MAX, usize::MAX);
    rank(rank(addrs.to_vec(), true), false)
}

impl Kept {
    /// Keeps as much as weighs `room`.
    pub(crate) fn abridged(announce: &Announce, room: usize) -> Self {
        if weight(announce) <= room {
            return Self::whole(announce);
        }
        let mut kept = Announce::new(announce.publisher, announce.head, Vec::new());
        let mut room = room - weight(&kept);
        for addr in best_first(&announce.addrs) {
            if let Some(left) = room.checked_sub(addr_weight(&addr)) {
                room = left;
                kept.addrs.push(addr);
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
