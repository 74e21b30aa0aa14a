//! Where the library's gossipsub has to be told to behave as Go's does.

use std::time::Duration;

use futures::AsyncWriteExt;
use tokio::time::timeout;
use usher_p2p::Node;

use crate::{
    PATIENCE, TCP, TOPIC, options,
    raw::{announce, field, subscription, with_length},
    raw_peer_of,
};

#[tokio::test]
async fn a_relay_sends_a_whole_network_in_packets_as_full_as_gos() {
    let publishers = std::env::var("USHER_GOSSIP_PUBLISHERS").map_or(1_200, |n| n.parse().unwrap());
    let (node, mut heard) = Node::start(options(TCP)).await.unwrap();
    let mut relay = raw_peer_of(&node).await;
    let messages = Vec::from_iter((0..publishers).map(|n| relay.announcing(&announce(n, 1))));
    let mut packets = vec![field(15, &vec![0; (1 << 20) - 4])];
    packets.extend(messages.chunks(3_000).map(<[_]>::concat));
    let bytes: Vec<u8> = packets.iter().flat_map(|packet| with_length(packet)).collect();
    let hearing = async {
        for publisher in 0..publishers {
            assert_eq!(
                timeout(PATIENCE, heard.recv()).await.unwrap(),
                Some(announce(publisher, 1))
            );
        }
    };
    tokio::join!(relay.to_node.write_all(&bytes), hearing).0.unwrap();
}

#[tokio::test]
async fn a_message_that_was_offered_but_never_sent_is_asked_for_again() {
    let (node, _heard) = Node::start(options(TCP)).await.unwrap();
    let id = b"the ID of a message";
    let offer = field(3, &field(1, &[field(1, TOPIC.as_bytes()), field(2, id)].concat()));
    let (mut first, mut second) = (raw_peer_of(&node).await, raw_peer_of(&node).await);
    first.send(&offer).await;
    first.read_until(id).await;
    for _ in 0..60 {
        second.send(&offer).await;
        if timeout(Duration::from_millis(500), second.read_until(id)).await.is_ok() {
            return;
        }
    }
    panic!("the node still waits for the first peer");
}

#[tokio::test]
async fn other_topics_and_huge_messages_are_dropped_and_large_ones_are_not_passed_on() {
    let (node, mut heard) = Node::start(options(TCP)).await.unwrap();
    let (mut sender, mut onlooker) = (raw_peer_of(&node).await, raw_peer_of(&node).await);
    onlooker.send(&subscription()).await;
    let graft = field(3, &field(1, TOPIC.as_bytes()));
    onlooker.read_until(&graft).await;

    let [huge, padded, large, usual] =
        [(0, 3_000), (1, 1), (2, 200), (3, 1)].map(|(n, addrs)| announce(n, addrs));
    for packet in [
        // The same bytes, and so the same message ID, as the last.
        sender.publishing("another topic", &usual.to_gossip(), &[]),
        sender.announcing(&huge),
        sender.publishing(TOPIC, &padded.to_gossip(), &[0; 10_000]),
        sender.announcing(&large),
        sender.announcing(&usual),
    ] {
        sender.send(&packet).await;
    }
    for expected in [&large, &usual] {
        assert_eq!(timeout(PATIENCE, heard.recv()).await.unwrap().as_ref(), Some(expected));
    }
    let passed_on = timeout(PATIENCE, onlooker.read_until(&usual.to_gossip())).await.unwrap();
    assert!(passed_on.len() < 1_000);
}
