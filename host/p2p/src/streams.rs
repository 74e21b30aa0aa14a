//! Opening outgoing streams, dialling first where needed.
//!
//! The `libp2p-stream` crate does this too, but cannot be told a peer's addresses, and keeps a
//! channel for every connection that there has ever been.

use std::{
    collections::{HashMap, VecDeque},
    task::{Context, Poll},
};

use libp2p::{
    Multiaddr, OutboundUpgrade, PeerId, Stream,
    core::{Endpoint, UpgradeInfo, transport::PortUse, upgrade::DeniedUpgrade},
    swarm::{
        ConnectionDenied, ConnectionId, FromSwarm, NetworkBehaviour, NotifyHandler, OneShotHandler,
        OneShotHandlerConfig, SubstreamProtocol, THandlerOutEvent, ToSwarm,
        dial_opts::{DialOpts, PeerCondition},
    },
};
use tokio::sync::oneshot;

use crate::transport;

const HTTP_PROTOCOL: &str = "/http/1.1";

/// A request for a stream that speaks HTTP. If the peer refuses, `reply` is dropped.
#[derive(Debug)]
pub(crate) struct StreamRequest {
    pub(crate) peer: PeerId,
    pub(crate) addrs: Vec<Multiaddr>,
    pub(crate) reply: oneshot::Sender<Result<Stream, String>>,
}

#[derive(Default)]
pub(crate) struct Streams {
    dials: HashMap<ConnectionId, Dial>,
    actions: VecDeque<ToSwarm<!, StreamRequest>>,
}

/// A dial under way, and the requests that wait for it. They all name the same peer and addresses,
/// so addresses that a stranger made up for a publisher cannot fail a request with the real ones.
type Dial = Vec<StreamRequest>;

impl Streams {
    /// The caller must poll the swarm next, since this wakes nobody.
    pub(crate) fn open(&mut self, request: StreamRequest, is_connected: bool) {
        if is_connected {
            return self.negotiate(request);
        }
        let is_alike =
            |dial: &&mut Dial| dial[0].peer == request.peer && dial[0].addrs == request.addrs;
        if let Some(dial) = self.dials.values_mut().find(is_alike) {
            return dial.push(request);
        }
        let opts = DialOpts::peer_id(request.peer)
            .condition(PeerCondition::Always)
            .addresses(request.addrs.clone())
            .allocate_new_port()
            .build();
        self.dials.insert(opts.connection_id(), vec![request]);
        self.actions.push_back(ToSwarm::Dial { opts });
    }

    fn negotiate(&mut self, request: StreamRequest) {
        let (peer_id, handler) = (request.peer, NotifyHandler::Any);
        self.actions.push_back(ToSwarm::NotifyHandler { peer_id, handler, event: request });
    }
}

type Handler = OneShotHandler<DeniedUpgrade, StreamRequest, Delivered>;

fn handler() -> Handler {
    // The handler never frees the slot of a failed negotiation, so it must not count them.
    let config = OneShotHandlerConfig { max_dial_negotiated: u32::MAX, ..Default::default() };
    Handler::new(SubstreamProtocol::new(DeniedUpgrade, ()), config)
}

impl NetworkBehaviour for Streams {
    type ConnectionHandler = Handler;
    type ToSwarm = !;

    fn handle_established_inbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(handler())
    }

    fn handle_established_outbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(handler())
    }

    fn on_swarm_event(&mut self, event: FromSwarm<'_>) {
        match event {
            FromSwarm::ConnectionEstablished(established) => {
                let waiting = self.dials.remove(&established.connection_id).unwrap_or_default();
                waiting.into_iter().for_each(|request| self.negotiate(request));
            }
            FromSwarm::DialFailure(failure) => {
                for request in self.dials.remove(&failure.connection_id).unwrap_or_default() {
                    _ = request.reply.send(Err(transport::describe(failure.error)));
                }
            }
            _ => {}
        }
    }

    fn on_connection_handler_event(
        &mut self,
        _: PeerId,
        _: ConnectionId,
        _: THandlerOutEvent<Self>,
    ) {
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<!, StreamRequest>> {
        self.actions.pop_front().map_or(Poll::Pending, Poll::Ready)
    }
}

/// The stream went straight to whoever asked for it, which leaves the swarm nothing to do.
#[derive(Debug)]
pub(crate) struct Delivered;

impl From<!> for Delivered {
    fn from(never: !) -> Self {
        never
    }
}

impl UpgradeInfo for StreamRequest {
    type Info = &'static str;
    type InfoIter = [&'static str; 1];

    fn protocol_info(&self) -> Self::InfoIter {
        [HTTP_PROTOCOL]
    }
}

impl OutboundUpgrade<Stream> for StreamRequest {
    type Output = Delivered;
    type Error = !;
    type Future = std::future::Ready<Result<Delivered, !>>;

    fn upgrade_outbound(self, stream: Stream, _: &'static str) -> Self::Future {
        _ = self.reply.send(Ok(stream));
        std::future::ready(Ok(Delivered))
    }
}
