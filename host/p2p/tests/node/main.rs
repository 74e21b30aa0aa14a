//! Nodes talking to each other, and to a plain libp2p peer, on loopback.

mod floods;
mod gossip;
mod raw;

use std::assert_matches;
use std::time::Duration;

use futures::{AsyncReadExt, AsyncWriteExt, StreamExt};
use libp2p::{StreamProtocol, SwarmBuilder, noise, swarm::SwarmEvent, yamux};
use tokio::{net::TcpListener, sync::mpsc::Receiver, time::timeout};
use usher_ipni::{Addr, Announce, Cid, Keypair, PeerId};
use usher_net::{CallError, CallLimits};
use usher_p2p::{Multiaddr, Node, Options};

use self::raw::{RawPeer, TOPIC};

const TCP: &str = "/ip4/127.0.0.1/tcp/0";
const PATIENCE: Duration = Duration::from_secs(30);
/// Longer than the timeouts for connecting, opening a stream and writing to one.
const SILENCE: Duration = Duration::from_secs(16);
const LIMITS: CallLimits = CallLimits { timeout: PATIENCE, max_bytes: 1000 };

async fn get(
    node: &Node,
    peer: PeerId,
    addrs: &[Addr],
    path: &str,
) -> Result<bytes::Bytes, CallError> {
    node.open(peer, addrs, path, LIMITS).await?.into_body().bytes().await
}

fn options(listen: &str) -> Options {
    Options {
        keypair: Keypair::generate_ed25519(),
        listen: listen.parse().unwrap(),
        topic: TOPIC.into(),
        bootstrap: Vec::new(),
        minimum_peers: 1,
        peering: Vec::new(),
        limit_connections: true,
        allow_private: false,
    }
}

fn address_of(node: &Node) -> Vec<Multiaddr> {
    vec![format!("{}/p2p/{}", node.listen_addr().unwrap(), node.id()).parse().unwrap()]
}

async fn raw_peer_of(node: &Node) -> RawPeer {
    RawPeer::connect(node.listen_addr().unwrap().to_string()).await
}

/// Publishes until `heard` has an announce, since gossip drops what is sent before peers join.
async fn assert_reaches(sender: &Node, heard: &mut Receiver<Announce>) {
    let publisher = PeerId::from(&Keypair::generate_ed25519());
    let addrs: Vec<Addr> = vec!["/dns/example.org/https/httpath/a".parse().unwrap()];
    for attempt in 0u32..600 {
        let head = Cid::of(Cid::DAG_JSON, &attempt.to_le_bytes());
        sender.publish(&Announce::new(publisher, head, addrs.clone()));
        if let Ok(Some(announce)) = timeout(Duration::from_millis(100), heard.recv()).await {
            return assert_eq!((announce.publisher, announce.addrs), (publisher, addrs));
        }
    }
    panic!("no announce arrived");
}

#[tokio::test]
async fn announces_travel_over_each_transport() {
    for listen in [TCP, "/ip4/127.0.0.1/udp/0/quic-v1", "/ip4/127.0.0.1/tcp/0/ws"] {
        let (listener, mut heard) = Node::start(options(listen)).await.unwrap();
        let options = Options { bootstrap: address_of(&listener), ..options("none") };
        assert_reaches(&Node::start(options).await.unwrap().0, &mut heard).await;
    }
}

#[tokio::test]
async fn announces_are_passed_on_between_peers_that_never_meet() {
    let (hub, mut heard_by_hub) = Node::start(options(TCP)).await.unwrap();
    tokio::spawn(async move { while heard_by_hub.recv().await.is_some() {} });
    let spoke = || Node::start(Options { peering: address_of(&hub), ..options("none") });
    let ((sender, _), (_receiver, mut heard)) = (spoke().await.unwrap(), spoke().await.unwrap());
    assert_reaches(&sender, &mut heard).await;
}

#[tokio::test]
async fn a_peering_peer_is_dialled_again_after_it_restarts() {
    let mut first = options(TCP);
    let (listener, mut heard) = Node::start(first.clone()).await.unwrap();
    let options = Options { peering: address_of(&listener), ..options("none") };
    let (sender, _) = Node::start(options).await.unwrap();
    assert_reaches(&sender, &mut heard).await;

    first.listen = listener.listen_addr().unwrap().to_string().parse().unwrap();
    let error = Node::start(first.clone()).await.unwrap_err();
    assert!(error.to_string().starts_with("cannot listen on"), "{error}");
    drop(listener);
    while heard.recv().await.is_some() {}
    let (_listener, mut heard) = Node::start(first).await.unwrap();
    assert_reaches(&sender, &mut heard).await;
}

/// A peer that secures with Noise alone, and answers `GET /<n>` with `n` bytes. It resets the
/// stream of `/reset`, and of `/cut` once the reply has begun, and is long silent at `/slow`.
async fn http_peer() -> (PeerId, Addr) {
    let mut swarm = SwarmBuilder::with_new_identity()
        .with_tokio()
        .with_tcp(Default::default(), noise::Config::new, yamux::Config::default)
        .unwrap()
        .with_behaviour(|_| libp2p_stream::Behaviour::new())
        .unwrap()
        .build();
    let streams = swarm.behaviour().new_control().accept(StreamProtocol::new("/http/1.1")).unwrap();
    tokio::spawn(streams.for_each_concurrent(None, async |(_, mut stream)| {
        let mut request = [0; 1024];
        let len = stream.read(&mut request).await.unwrap();
        let size = str::from_utf8(&request[5..len]).unwrap().split(' ').next().unwrap();
        let size = match size {
            "reset" => return,
            "cut" => {
                let start = b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nx";
                return stream.write_all(start).await.unwrap();
            }
            "slow" => {
                tokio::time::sleep(SILENCE).await;
                1
            }
            size => size.parse().unwrap(),
        };
        let reply = format!("HTTP/1.1 200 OK\r\n\r\n{}", "x".repeat(size));
        _ = stream.write_all(reply.as_bytes()).await;
        _ = stream.close().await;
    }));
    swarm.listen_on(TCP.parse().unwrap()).unwrap();
    let SwarmEvent::NewListenAddr { address, .. } = swarm.select_next_some().await else {
        panic!()
    };
    let id = (*swarm.local_peer_id()).into();
    tokio::spawn(swarm.count());
    (id, Addr::from_bytes(address.as_ref()).unwrap())
}

#[tokio::test]
async fn http_runs_over_streams_within_its_limits() {
    let (peer, addr) = http_peer().await;
    let (node, _) = Node::start(Options { allow_private: true, ..options("none") }).await.unwrap();
    let addrs = [addr];
    let impostor = get(&node, PeerId::from_seed(1), &addrs, "/1").await;
    assert_matches!(impostor, Err(CallError::Connect(_)));
    assert_eq!(get(&node, peer, &addrs, "/3").await.unwrap(), "xxx");
    assert_eq!(get(&node, peer, &[], "/1000").await.unwrap().len(), 1000);
    assert_eq!(get(&node, peer, &[], "/1001").await.unwrap_err(), CallError::TooLarge(1000));
}

#[tokio::test]
async fn only_the_calls_own_limit_ends_a_silence() {
    let (peer, addr) = http_peer().await;
    let (node, _) = Node::start(Options { allow_private: true, ..options("none") }).await.unwrap();
    let (addrs, brief) = ([addr], Duration::from_secs(1));
    let within = async |timeout| {
        let reply = node.open(peer, &addrs, "/slow", CallLimits { timeout, ..LIMITS }).await?;
        reply.into_body().bytes().await
    };
    assert_eq!(within(brief).await, Err(CallError::Timeout(brief)));
    assert_eq!(within(SILENCE + PATIENCE).await.unwrap(), "x");
}

#[tokio::test]
async fn a_reset_stream_fails_without_a_timeout_and_spares_the_next() {
    let (peer, addr) = http_peer().await;
    let (node, _) = Node::start(Options { allow_private: true, ..options("none") }).await.unwrap();
    let addrs = [addr];
    for path in ["/reset", "/cut"].repeat(20) {
        assert_matches!(get(&node, peer, &addrs, path).await, Err(CallError::Broken(_)), "{path}");
        assert_eq!(get(&node, peer, &[], "/2").await.unwrap(), "xx");
    }
}

#[tokio::test]
async fn the_one_usable_address_is_dialled_though_it_comes_last() {
    let (peer, addr) = http_peer().await;
    let (node, _) = Node::start(Options { allow_private: true, ..options("none") }).await.unwrap();
    let unsupported = ["http", "tls/sni/a/http", "utp"]
        .iter()
        .flat_map(|end| (0..40).map(move |port| format!("/ip4/127.0.0.1/udp/{port}/{end}")));
    let addrs: Vec<Addr> = unsupported.map(|text| text.parse().unwrap()).chain([addr]).collect();
    assert_eq!(get(&node, peer, &addrs, "/2").await.unwrap(), "xx");
}

#[tokio::test]
async fn private_addresses_are_not_dialled_even_by_name() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let (node, _) = Node::start(options("none")).await.unwrap();
    for addr in [
        format!("/ip4/127.0.0.1/tcp/{port}"),
        format!("/ip6/::ffff:127.0.0.1/tcp/{port}"),
        format!("/dns4/localhost/tcp/{port}"),
        format!("/dns4/localhost/tcp/{port}/ws"),
    ] {
        let outcome = get(&node, PeerId::from_seed(1), &[addr.parse().unwrap()], "/").await;
        assert_matches!(outcome, Err(CallError::Forbidden(_)), "{addr}");
    }
    assert!(timeout(Duration::from_millis(50), listener.accept()).await.is_err());
}
