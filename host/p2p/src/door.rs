//! Which connections are let in.
//!
//! Peer IDs cost nothing, so strangers are told apart by IP address. libp2p's own limits know no
//! addresses, so one client could fill them, and they remember every peer that ever connected.

use std::{
    collections::{HashMap, HashSet},
    io,
    net::{IpAddr, Ipv6Addr},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::{FutureExt, future::BoxFuture};
use libp2p::{
    Multiaddr, PeerId, Transport, TransportError,
    core::{
        muxing::StreamMuxerBox,
        transport::{DialOpts, ListenerId, TransportEvent},
    },
    multiaddr::Protocol,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{guest::Guest, pace::Pace, transport::Stack};

/// Incoming connections from one address, whether or not their handshake is over. Go allows 8.
const MAX_FROM_ONE_ADDRESS: usize = 64;
const MAX_HANDSHAKES: usize = 512;
const MAX_INCOMING: usize = 1024;
/// Counted apart, so that incoming connections cannot crowd out those that fetch chains.
const MAX_OUTGOING: usize = 4096;

type Connecting = BoxFuture<'static, io::Result<(PeerId, StreamMuxerBox)>>;

/// A transport that counts the connections of all but `trusted` peers, and paces what they send.
pub(crate) struct Door {
    inner: Stack,
    trusted: Arc<HashSet<PeerId>>,
    /// Peers that were dialled by name share the entry for `None`.
    sources: HashMap<Option<IpAddr>, Source>,
    handshakes: Arc<Semaphore>,
    incoming: Arc<Semaphore>,
    outgoing: Arc<Semaphore>,
}

struct Source {
    incoming: Arc<Semaphore>,
    pace: Arc<Pace>,
}

impl Door {
    pub(crate) fn new(inner: Stack, trusted: HashSet<PeerId>) -> Self {
        let [handshakes, incoming, outgoing] =
            [MAX_HANDSHAKES, MAX_INCOMING, MAX_OUTGOING].map(|most| Semaphore::new(most).into());
        let (trusted, sources) = (trusted.into(), HashMap::new());
        Self { inner, trusted, sources, handshakes, incoming, outgoing }
    }

    fn source(&mut self, addr: &Multiaddr) -> &Source {
        let network = network_of(addr);
        if !self.sources.contains_key(&network) {
            // One that has spent some of its allowance is kept, or reconnecting would renew it.
            self.sources.retain(|_, it| Arc::strong_count(&it.pace) > 1 || !it.pace.is_rested());
        }
        self.sources.entry(network).or_insert_with(|| Source {
            incoming: Semaphore::new(MAX_FROM_ONE_ADDRESS).into(),
            pace: Pace::new().into(),
        })
    }

    fn admit(&mut self, from: &Multiaddr, upgrade: Connecting) -> Option<Connecting> {
        let handshake = self.handshakes.clone().try_acquire_owned().ok()?;
        let place = self.source(from).incoming.clone().try_acquire_owned().ok()?;
        let upgrade = upgrade.inspect(|_| drop(handshake)).boxed();
        Some(self.limit(from, upgrade, self.incoming.clone(), Some(place)))
    }

    fn limit(
        &mut self,
        addr: &Multiaddr,
        connecting: Connecting,
        room: Arc<Semaphore>,
        place: Option<OwnedSemaphorePermit>,
    ) -> Connecting {
        let (trusted, pace) = (self.trusted.clone(), self.source(addr).pace.clone());
        Box::pin(async move {
            let (peer, muxer) = connecting.await?;
            if trusted.contains(&peer) {
                return Ok((peer, muxer));
            }
            let seat = room.try_acquire_owned();
            let seat = seat.map_err(|_| io::Error::other("there are too many connections"))?;
            let permits = place.into_iter().chain([seat]).collect();
            Ok((peer, StreamMuxerBox::new(Guest::new(muxer, pace, permits))))
        })
    }
}

impl Transport for Door {
    type Output = (PeerId, StreamMuxerBox);
    type Error = io::Error;
    type ListenerUpgrade = Connecting;
    type Dial = Connecting;

    fn dial(
        &mut self,
        addr: Multiaddr,
        opts: DialOpts,
    ) -> Result<Connecting, TransportError<io::Error>> {
        let dial = self.inner.dial(addr.clone(), opts)?;
        Ok(self.limit(&addr, dial, self.outgoing.clone(), None))
    }

    fn listen_on(
        &mut self,
        id: ListenerId,
        addr: Multiaddr,
    ) -> Result<(), TransportError<io::Error>> {
        self.inner.listen_on(id, addr)
    }

    fn remove_listener(&mut self, id: ListenerId) -> bool {
        self.inner.remove_listener(id)
    }

    fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<TransportEvent<Connecting, io::Error>> {
        let mut event = ready!(Pin::new(&mut self.inner).poll(cx));
        if let TransportEvent::Incoming { upgrade, send_back_addr, .. } = &mut event {
            let refusal = async { Err(io::Error::other("there are too many connections")) };
            let offered = std::mem::replace(upgrade, refusal.boxed());
            if let Some(admitted) = self.admit(send_back_addr, offered) {
                *upgrade = admitted;
            }
        }
        Poll::Ready(event)
    }
}

/// An IPv4 address, or the /56 that one IPv6 subscriber usually has.
fn network_of(addr: &Multiaddr) -> Option<IpAddr> {
    match addr.iter().next()? {
        Protocol::Ip4(ip) => Some(ip.into()),
        Protocol::Ip6(ip) => Some(Ipv6Addr::from_bits(ip.to_bits() >> 72 << 72).into()),
        _ => None,
    }
}
