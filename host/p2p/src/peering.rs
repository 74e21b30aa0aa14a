//! Which of the configured peers to dial, and when.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::bail;
use libp2p::{Multiaddr, PeerId, multiaddr::Protocol};

use crate::Options;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(60);

pub(crate) struct Peering {
    peers: BTreeMap<PeerId, Peer>,
    minimum_peers: usize,
}

#[derive(Default)]
struct Peer {
    addrs: Vec<Multiaddr>,
    /// Whether it is wanted even when there are enough others.
    is_permanent: bool,
    /// When it was last dialled, and how long to leave it after that.
    backoff: Option<(Instant, Duration)>,
}

impl Peering {
    pub(crate) fn new(options: &Options) -> anyhow::Result<Self> {
        let mut peers = BTreeMap::<PeerId, Peer>::new();
        for (addrs, is_permanent) in [(&options.bootstrap, false), (&options.peering, true)] {
            for addr in addrs {
                let Some(Protocol::P2p(id)) = addr.iter().last() else {
                    bail!("{addr} names no peer; end it with /p2p/<peer ID>");
                };
                let peer = peers.entry(id).or_default();
                peer.addrs.push(addr.clone());
                peer.is_permanent |= is_permanent;
            }
        }
        // A list that the whole pool shares names this node too.
        peers.remove(&options.keypair.public().to_peer_id());
        Ok(Self { peers, minimum_peers: options.minimum_peers })
    }

    pub(crate) fn peers(&self) -> impl Iterator<Item = &PeerId> {
        self.peers.keys()
    }

    /// Whether `id` is a configured peer that has not failed since it was last connected.
    pub(crate) fn is_first_attempt(&self, id: &PeerId) -> bool {
        self.peers
            .get(id)
            .and_then(|peer| peer.backoff)
            .is_some_and(|(_, wait)| wait == FIRST_RETRY)
    }

    /// The peers to dial now, given that `connected` peers of any kind are.
    pub(crate) fn due(
        &mut self,
        now: Instant,
        connected: usize,
        is_connected: impl Fn(&PeerId) -> bool,
    ) -> Vec<(PeerId, Vec<Multiaddr>)> {
        let mut missing = self.minimum_peers.saturating_sub(connected);
        let mut due = Vec::new();
        for (id, peer) in &mut self.peers {
            if is_connected(id) {
                peer.backoff = None;
                continue;
            }
            let is_rested = peer.backoff.is_none_or(|(dialled, wait)| now >= dialled + wait);
            if is_rested && (peer.is_permanent || missing > 0) {
                missing = missing.saturating_sub(usize::from(!peer.is_permanent));
                let wait = peer.backoff.map_or(FIRST_RETRY, |(_, wait)| LAST_RETRY.min(wait * 2));
                peer.backoff = Some((now, wait));
                due.push((*id, peer.addrs.clone()));
            }
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peering(bootstrap: usize, permanent: usize, minimum_peers: usize) -> Peering {
        let peer = |n| (PeerId::random(), Peer { is_permanent: n < permanent, ..Peer::default() });
        Peering { peers: (0..bootstrap + permanent).map(peer).collect(), minimum_peers }
    }

    #[test]
    fn bootstrap_peers_are_dialled_only_to_make_up_the_minimum() {
        let dials = |connected| peering(6, 1, 4).due(Instant::now(), connected, |_| false).len();
        assert_eq!([dials(0), dials(3), dials(4), dials(9)], [5, 2, 1, 1]);
    }

    #[test]
    fn a_dead_peer_is_retried_ever_more_slowly_until_it_connects() {
        let (mut peering, start) = (peering(0, 1, 0), Instant::now());
        let mut is_dialled = |second, is_connected| {
            !peering.due(start + Duration::from_secs(second), 0, |_| is_connected).is_empty()
        };
        let dials: Vec<u64> = (0..200).filter(|&second| is_dialled(second, false)).collect();
        assert_eq!(dials, [0, 1, 3, 7, 15, 31, 63, 123, 183]);
        assert!(!is_dialled(200, true) && is_dialled(201, false));
    }
}
