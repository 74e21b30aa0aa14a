//! Gossipsub, set up as IPNI's Go nodes have it.

use std::{io, time::Duration};

use libp2p::gossipsub::{
    self, DataTransform, IdentTopic, IdentityTransform, Message, MessageAuthenticity, MessageId,
    PeerScoreParams, PeerScoreThresholds, RawMessage, TopicHash, ValidationMode,
    WhitelistSubscriptionFilter,
};
use usher_ipni::Announce;

use crate::Options;

/// How long Go remembers a message, and so may offer it again.
const SEEN_FOR: Duration = Duration::from_secs(120);
/// Go fills a packet up to 1 MiB, and the library counts the start of the next packet too.
const MAX_PACKET_BYTES: usize = Announce::MAX_LEN + (64 << 10);
/// An announce with hundreds of addresses.
const MAX_HEARD_BYTES: usize = 64 << 10;
/// What is passed on is copied for each peer, and the copies wait for a slow one.
pub(crate) const MAX_RELAYED_BYTES: usize = 4 << 10;
/// For each peer, which can fill its queue by asking in one small packet. Go lets 32 packets wait.
const MAX_WAITING_MESSAGES: usize = 512;
/// As many as Go offers, asks for or sends at a time.
const MAX_MESSAGES_IN_A_PACKET: usize = 5_000;
/// Above the largest RSA key. No signature covers this field, so anyone can pad it.
const MAX_KEY_BYTES: usize = 2 << 10;

pub(crate) type Gossip = gossipsub::Behaviour<Sieve, WhitelistSubscriptionFilter>;

pub(crate) fn join(topic: &IdentTopic, options: &Options) -> anyhow::Result<Gossip> {
    let queue_len =
        if options.limit_connections { MAX_WAITING_MESSAGES } else { MAX_MESSAGES_IN_A_PACKET };
    let config = gossipsub::ConfigBuilder::default()
        .message_id_fn(|message| MessageId::new(&Announce::gossip_message_id(&message.data)))
        .validation_mode(ValidationMode::Strict)
        // Only what reads as an announce is forwarded.
        .validate_messages()
        .max_transmit_size(MAX_PACKET_BYTES)
        // Go lists up to 5,000 message IDs at a time, and sends those that are asked for together.
        // Either is over a default limit, which would end the stream.
        .max_control_message_size(MAX_PACKET_BYTES)
        .max_publish_messages(MAX_MESSAGES_IN_A_PACKET)
        .connection_handler_queue_len(queue_len)
        .duplicate_cache_time(SEEN_FOR)
        .heartbeat_initial_delay(Duration::from_millis(100))
        .build()?;
    let signed = MessageAuthenticity::Signed(options.keypair.clone());
    let (only_ours, sieve) =
        (WhitelistSubscriptionFilter([topic.hash()].into()), Sieve(topic.hash()));
    let mut gossip =
        Gossip::new_with_subscription_filter_and_transform(signed, config, only_ours, sieve)
            .map_err(anyhow::Error::msg)?;
    // Like Go's, this node scores nobody. But with scoring off, the library would wait for ever
    // for a message that a peer offered and never sent, and would ask no other peer for it.
    let no_penalties = PeerScoreParams {
        ip_colocation_factor_weight: 0.0,
        behaviour_penalty_weight: 0.0,
        slow_peer_weight: 0.0,
        retain_score: Duration::ZERO,
        ..PeerScoreParams::default()
    };
    gossip
        .with_peer_score(no_penalties, PeerScoreThresholds::default())
        .map_err(anyhow::Error::msg)?;
    gossip.subscribe(topic)?;
    Ok(gossip)
}

/// Drops large messages, and those of other topics, before the library caches them and counts them
/// as seen.
pub(crate) struct Sieve(TopicHash);

impl DataTransform for Sieve {
    fn inbound_transform(&self, message: RawMessage) -> io::Result<Message> {
        let is_padded = message.key.as_ref().is_some_and(|key| key.len() > MAX_KEY_BYTES);
        if message.topic != self.0 || message.data.len() > MAX_HEARD_BYTES || is_padded {
            return Err(io::Error::other("it is too large, or of another topic"));
        }
        IdentityTransform.inbound_transform(message)
    }

    fn outbound_transform(&self, _: &TopicHash, data: Vec<u8>) -> io::Result<Vec<u8>> {
        if data.len() > MAX_RELAYED_BYTES {
            return Err(io::Error::other("it is too large to pass on"));
        }
        Ok(data)
    }
}
