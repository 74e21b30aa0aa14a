//! Peers that send too much, or open too much.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use futures::{
    AsyncWriteExt, StreamExt,
    future::{poll_fn, try_join_all},
    io::{copy, sink},
    stream::FuturesUnordered,
};
use libp2p::{
    Transport,
    core::{
        Endpoint,
        muxing::StreamMuxerExt,
        transport::{DialOpts, PortUse},
        upgrade::Version,
    },
    tcp, tls, yamux,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt as _},
    net::{TcpSocket, TcpStream},
    time::{sleep, timeout},
};
use usher_ipni::Keypair;
use usher_p2p::{Node, Options};

use crate::{
    PATIENCE, TCP, address_of, assert_reaches, options,
    raw::{announce, asking_for, field},
    raw_peer_of,
};

/// Less than any handshake may take, so what happens within it is not a timeout.
const QUICKLY: Duration = Duration::from_secs(9);

#[tokio::test]
async fn a_flooding_peer_is_slowed_while_another_at_its_address_is_heard() {
    let (node, mut heard) = Node::start(options(TCP)).await.unwrap();
    let (mut flooder, start) = (raw_peer_of(&node).await, Instant::now());
    let (quarter_mebibyte, sent) = (field(15, &vec![0; 256 << 10]), Cell::new(0.0));
    let flood = async {
        loop {
            flooder.send(&quarter_mebibyte).await;
            sent.set(sent.get() + 0.25);
        }
    };
    let meanwhile = async {
        while sent.get() < 64.0 {
            sleep(Duration::from_millis(10)).await;
        }
        let (other, _) =
            Node::start(Options { peering: address_of(&node), ..options("none") }).await.unwrap();
        assert_reaches(&other, &mut heard).await;
        sleep(Duration::from_secs(2)).await;
    };
    tokio::select! {
        () = flood => {}
        () = meanwhile => {}
    }
    let (in_flight, allowed) = (16.0, 64.0 + 0.5 * start.elapsed().as_secs_f64());
    assert!(sent.get() < allowed + in_flight, "{} MiB were taken", sent.get());
}

#[tokio::test]
async fn a_peer_that_never_reads_what_it_asked_for_is_cut_off_and_an_idle_one_is_not() {
    let (node, mut heard) = Node::start(options(TCP)).await.unwrap();
    let (mut sender, mut hoarder) = (raw_peer_of(&node).await, raw_peer_of(&node).await);
    let announces = Vec::from_iter((0..200).map(|publisher| announce(publisher, 100)));
    let packet = Vec::from_iter(announces.iter().flat_map(|it| sender.announcing(it)));
    sender.send(&packet).await;
    for _ in &announces {
        heard.recv().await.unwrap();
    }
    hoarder.send(&asking_for(&announces)).await;
    timeout(PATIENCE, hoarder.hung_up_on()).await.unwrap();

    sender.send(&sender.announcing(&announce(0, 1))).await;
    assert_eq!(timeout(PATIENCE, heard.recv()).await.unwrap(), Some(announce(0, 1)));
}

#[tokio::test]
async fn an_endless_packet_ends_its_stream() {
    let (node, _heard) = Node::start(options(TCP)).await.unwrap();
    let (reading, mut writing) = futures::AsyncReadExt::split(raw_peer_of(&node).await.to_node);
    let start_of_packet = [&[0xff, 0xff, 0xff, 0x7f][..], &vec![0; 2 << 20]].concat();
    tokio::spawn(async move { writing.write_all(&start_of_packet).await });
    timeout(PATIENCE, copy(reading, &mut sink())).await.unwrap().unwrap();
}

#[tokio::test]
async fn streams_beyond_a_few_are_reset() {
    let (node, _heard) = Node::start(options(TCP)).await.unwrap();
    let key = Keypair::generate_ed25519();
    let mut transport = tcp::tokio::Transport::default()
        .upgrade(Version::V1)
        .authenticate(tls::Config::new(&key).unwrap())
        .multiplex(yamux::Config::default());
    let opts = DialOpts { role: Endpoint::Dialer, port_use: PortUse::New };
    let (_, mut muxer) = transport.dial(address_of(&node).remove(0), opts).unwrap().await.unwrap();
    let mut streams = Vec::new();
    for _ in 0..100 {
        let mut stream = poll_fn(|cx| muxer.poll_outbound_unpin(cx)).await.unwrap();
        // The length of a protocol's name, which never comes.
        stream.write_all(&[20]).await.unwrap();
        streams.push(stream);
    }
    tokio::spawn(poll_fn(move |cx| muxer.poll_unpin(cx)));
    let ended = streams.into_iter().map(async |stream| copy(stream, &mut sink()).await);
    let ended = FuturesUnordered::from_iter(ended).take(100 - 16).count();
    timeout(QUICKLY, ended).await.unwrap();
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "it needs a second loopback address")]
async fn silent_connections_from_one_address_keep_nobody_else_out() {
    let (node, mut heard) = Node::start(options(TCP)).await.unwrap();
    let listener = node.listen_addr().unwrap().socket_addr().unwrap();
    let connect = async |_| {
        let socket = TcpSocket::new_v4()?;
        socket.bind("127.0.0.2:0".parse().unwrap())?;
        socket.connect(listener).await
    };
    let _silent = try_join_all((0..130).map(connect)).await.unwrap();
    assert!(timeout(QUICKLY, connect(0).await.unwrap().read_u8()).await.unwrap().is_err());
    let (other, _) =
        Node::start(Options { peering: address_of(&node), ..options("none") }).await.unwrap();
    timeout(QUICKLY, assert_reaches(&other, &mut heard)).await.unwrap();
}

#[tokio::test]
async fn a_huge_websocket_frame_is_refused_unread() {
    let (node, _heard) = Node::start(options("/ip4/127.0.0.1/tcp/0/ws")).await.unwrap();
    let addr = node.listen_addr().unwrap().to_string();
    let port = addr.split('/').nth(4).unwrap();
    let mut stream = TcpStream::connect(format!("127.0.0.1:{port}")).await.unwrap();
    let upgrade = "GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
        Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n";
    stream.write_all(upgrade.as_bytes()).await.unwrap();
    stream.read_u8().await.unwrap();
    let frame_head = [&[0x82, 0xff][..], &(200u64 << 20).to_be_bytes(), &[0; 4]].concat();
    stream.write_all(&frame_head).await.unwrap();
    _ = timeout(QUICKLY, stream.read_to_end(&mut Vec::new())).await.unwrap();
}
