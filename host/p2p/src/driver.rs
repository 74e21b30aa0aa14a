//! The task that owns the swarm.

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use futures::StreamExt;
use libp2p::{
    Swarm, Transport,
    gossipsub::{self, IdentTopic, MessageAcceptance},
    identify, ping,
    swarm::{self, NetworkBehaviour, SwarmEvent, dial_opts::DialOpts},
};
use tokio::{sync::mpsc, time::MissedTickBehavior};
use usher_ipni::{Addr, Announce};
use usher_net::ListenAddr;

use crate::{
    Options,
    door::Door,
    gossip::{self, Gossip, MAX_RELAYED_BYTES},
    peering::Peering,
    streams::{StreamRequest, Streams},
    transport,
};

/// How long a connection with no streams is kept for the next sync.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// `Ping` is a parameter because its handler takes `!`, for which the derive writes a dead call.
#[derive(NetworkBehaviour)]
struct Behaviour<Ping> {
    gossip: Gossip,
    streams: Streams,
    /// Go's gossipsub learns from this which peers speak it.
    identify: identify::Behaviour,
    ping: Ping,
}

pub(crate) struct Driver {
    swarm: Swarm<Behaviour<ping::Behaviour>>,
    topic: IdentTopic,
    peering: Peering,
}

impl Driver {
    pub(crate) fn new(options: &Options) -> anyhow::Result<Self> {
        let (topic, peering) = (IdentTopic::new(&options.topic), Peering::new(options)?);
        let mut transport = transport::build(options)?;
        if options.limit_connections {
            transport = Door::new(transport, peering.peers().copied().collect()).boxed();
        }
        let identify = identify::Config::new("ipfs/0.1.0".into(), options.keypair.public())
            .with_agent_version(concat!("usher/", env!("CARGO_PKG_VERSION")).into())
            .with_cache_size(0);
        let behaviour = Behaviour {
            gossip: gossip::join(&topic, options)?,
            streams: Streams::default(),
            identify: identify::Behaviour::new(identify),
            ping: ping::Behaviour::default(),
        };
        let config =
            swarm::Config::with_tokio_executor().with_idle_connection_timeout(IDLE_TIMEOUT);
        let id = options.keypair.public().to_peer_id();
        let swarm = Swarm::new(transport, behaviour, id, config);
        Ok(Self { swarm, topic, peering })
    }

    pub(crate) async fn listen(&mut self, listen: &ListenAddr) -> anyhow::Result<Option<Addr>> {
        let Some(mut addr) = listen.multiaddr().cloned() else { return Ok(None) };
        // libp2p would share a TCP port with whoever has it, and takes no host names. Binding it
        // once in the ordinary way settles both.
        if listen.host_port().is_some()
            && let Some(trial) = listen.bind().await?
        {
            let socket = trial.local_addr()?;
            addr = libp2p::Multiaddr::from(socket.ip())
                .with(libp2p::multiaddr::Protocol::Tcp(socket.port()));
        }
        let context = || format!("cannot listen for libp2p on {listen}");
        self.swarm.listen_on(addr).with_context(context)?;
        loop {
            match self.swarm.select_next_some().await {
                SwarmEvent::NewListenAddr { address, .. } => {
                    return Ok(Some(Addr::from_bytes(address.as_ref())?));
                }
                SwarmEvent::ListenerError { error, .. } => return Err(error).with_context(context),
                SwarmEvent::ListenerClosed { .. } => bail!(context()),
                _ => {}
            }
        }
    }

    pub(crate) async fn run(
        mut self,
        mut to_publish: mpsc::Receiver<Vec<u8>>,
        mut to_open: mpsc::Receiver<StreamRequest>,
        heard: mpsc::Sender<Announce>,
    ) {
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                event = self.swarm.select_next_some() => {
                    if let Some(announce) = self.handle(event) {
                        _ = heard.send(announce).await;
                    }
                }
                Some(data) = to_publish.recv() => self.publish(data),
                request = to_open.recv() => {
                    let Some(request) = request else { return };
                    let is_connected = self.swarm.is_connected(&request.peer);
                    self.swarm.behaviour_mut().streams.open(request, is_connected);
                }
                _ = ticks.tick() => self.dial_configured_peers(),
            }
        }
    }

    fn handle(&mut self, event: SwarmEvent<BehaviourEvent<ping::Behaviour>>) -> Option<Announce> {
        match event {
            SwarmEvent::Behaviour(BehaviourEvent::Gossip(gossipsub::Event::Message {
                propagation_source: neighbour,
                message_id,
                message,
            })) => {
                let announce = Announce::from_gossip(&message.data, message.source?.into())
                    .inspect_err(
                        |error| tracing::debug!(%neighbour, %error, "bad gossip announce"),
                    );
                let verdict = match announce {
                    Ok(_) if message.data.len() <= MAX_RELAYED_BYTES => MessageAcceptance::Accept,
                    _ => MessageAcceptance::Ignore,
                };
                let gossip = &mut self.swarm.behaviour_mut().gossip;
                gossip.report_message_validation_result(&message_id, &neighbour, verdict);
                return announce.ok();
            }
            // A peer that vanished without closing would otherwise never be dialled again.
            SwarmEvent::Behaviour(BehaviourEvent::Ping(ping::Event {
                connection,
                result: Err(ping::Failure::Timeout),
                ..
            })) => _ = self.swarm.close_connection(connection),
            SwarmEvent::OutgoingConnectionError { peer_id: Some(peer), error, .. }
                if self.peering.is_first_attempt(&peer) =>
            {
                let error = transport::describe(&error);
                tracing::warn!(%peer, %error, "cannot reach a configured peer; retrying");
            }
            SwarmEvent::ListenerClosed { reason: Err(error), .. } => {
                tracing::error!(%error, "no longer listening for libp2p");
            }
            _ => {}
        }
        None
    }

    fn publish(&mut self, data: Vec<u8>) {
        if let Err(error) = self.swarm.behaviour_mut().gossip.publish(self.topic.hash(), data) {
            tracing::debug!(%error, "an announce was not republished");
        }
    }

    fn dial_configured_peers(&mut self) {
        let connected = self.swarm.network_info().num_peers();
        let due = self.peering.due(Instant::now(), connected, |peer| self.swarm.is_connected(peer));
        for (peer, addrs) in due {
            // This fails only if the peer is being dialled already.
            _ = self
                .swarm
                .dial(DialOpts::peer_id(peer).addresses(addrs).allocate_new_port().build());
        }
    }
}
