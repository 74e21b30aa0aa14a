//! A peer that writes gossipsub's packets by hand, so that it can send what the library would not.

use futures::{AsyncReadExt, AsyncWriteExt, StreamExt};
use libp2p::swarm::SwarmEvent::ConnectionEstablished;
use libp2p::{Multiaddr, Stream, StreamProtocol, SwarmBuilder, tls, yamux};
use libp2p_stream::IncomingStreams;
use unsigned_varint::encode;
use usher_ipni::{Announce, Cid, Keypair, PeerId};

pub(crate) const TOPIC: &str = "/indexer/ingest/test";
const GOSSIP: StreamProtocol = StreamProtocol::new("/meshsub/1.1.0");

pub(crate) struct RawPeer {
    key: Keypair,
    pub(crate) to_node: Stream,
    from_node: Stream,
    _streams: IncomingStreams,
}

impl RawPeer {
    pub(crate) async fn connect(addr: String) -> Self {
        let key = Keypair::generate_ed25519();
        let mut swarm = SwarmBuilder::with_existing_identity(key.clone())
            .with_tokio()
            .with_tcp(Default::default(), tls::Config::new, yamux::Config::default)
            .unwrap()
            .with_behaviour(|_| libp2p_stream::Behaviour::new())
            .unwrap()
            .build();
        let mut control = swarm.behaviour().new_control();
        let mut streams = control.accept(GOSSIP).unwrap();
        swarm.dial(addr.parse::<Multiaddr>().unwrap()).unwrap();
        let node = loop {
            if let ConnectionEstablished { peer_id, .. } = swarm.select_next_some().await {
                break peer_id;
            }
        };
        tokio::spawn(swarm.count());
        let (_, from_node) = streams.next().await.unwrap();
        let to_node = control.open_stream(node, GOSSIP).await.unwrap();
        Self { key, to_node, from_node, _streams: streams }
    }

    pub(crate) async fn send(&mut self, packet: &[u8]) {
        self.to_node.write_all(&with_length(packet)).await.unwrap();
        self.to_node.flush().await.unwrap();
    }

    /// Reads what the node sends until `wanted` is among it, and returns all of that.
    pub(crate) async fn read_until(&mut self, wanted: &[u8]) -> Vec<u8> {
        let mut read = Vec::new();
        while !read.ends_with(wanted) {
            let mut byte = [0];
            self.from_node.read_exact(&mut byte).await.unwrap();
            read.extend(byte);
        }
        read
    }

    /// Waits for the node to end the stream that this peer writes to.
    pub(crate) async fn hung_up_on(&mut self) {
        _ = self.to_node.read_to_end(&mut Vec::new()).await;
    }

    /// The part of a packet that publishes `data`, with `key` beside the signature.
    pub(crate) fn publishing(&self, topic: &str, data: &[u8], key: &[u8]) -> Vec<u8> {
        let from = self.key.public().to_peer_id().to_bytes();
        let signed =
            [field(1, &from), field(2, data), field(3, &[0; 8]), field(4, topic.as_bytes())];
        let signed = signed.concat();
        let signature = self.key.sign(&[b"libp2p-pubsub:", &signed[..]].concat()).unwrap();
        field(2, &[signed, field(5, &signature), field(6, key)].concat())
    }

    pub(crate) fn announcing(&self, announce: &Announce) -> Vec<u8> {
        self.publishing(TOPIC, &announce.to_gossip(), &[])
    }
}

pub(crate) fn announce(publisher: u64, addrs: usize) -> Announce {
    let addrs = vec!["/dns/publisher.example.org/tcp/443/https".parse().unwrap(); addrs];
    Announce::new(PeerId::from_seed(publisher), Cid::of(Cid::DAG_JSON, b"head"), addrs)
}

pub(crate) fn subscription() -> Vec<u8> {
    field(1, &[&[8, 1][..], &field(2, TOPIC.as_bytes())].concat())
}

/// The part of a packet that asks for messages, which gossipsub calls IWANT.
pub(crate) fn asking_for(announces: &[Announce]) -> Vec<u8> {
    let id = |announce: &Announce| field(1, &Announce::gossip_message_id(&announce.to_gossip()));
    field(3, &field(2, &Vec::from_iter(announces.iter().flat_map(id))))
}

/// A protobuf field that holds bytes.
pub(crate) fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [vec![number << 3 | 2], with_length(bytes)].concat()
}

pub(crate) fn with_length(bytes: &[u8]) -> Vec<u8> {
    [encode::usize(bytes.len(), &mut encode::usize_buffer()), bytes].concat()
}
