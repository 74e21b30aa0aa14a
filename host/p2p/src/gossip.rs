//! Gossipsub, set up as IPNI's Go nodes have it.

use std::time::Duration;

use libp2p::gossipsub::{
    self, IdentTopic, IdentityTransform, MessageAuthenticity, MessageId, ValidationMode,
    WhitelistSubscriptionFilter,
};
use usher_ipni::{Announce, Keypair};

/// How long Go remembers a message, and so may offer it again.
const SEEN_FOR: Duration = Duration::from_secs(120);

pub(crate) type Gossip = gossipsub::Behaviour<IdentityTransform, WhitelistSubscriptionFilter>;

pub(crate) fn join(topic: &IdentTopic, keypair: &Keypair) -> anyhow::Result<Gossip> {
    let config = gossipsub::ConfigBuilder::default()
        .message_id_fn(|message| MessageId::new(&Announce::gossip_message_id(&message.data)))
        .validation_mode(ValidationMode::Strict)
        // Only what reads as an announce is forwarded.
        .validate_messages()
        .max_transmit_size(Announce::MAX_LEN)
        // Go lists up to 5,000 message IDs at a time, which is over the default limit.
        .max_control_message_size(Announce::MAX_LEN)
        .duplicate_cache_time(SEEN_FOR)
        .heartbeat_initial_delay(Duration::from_millis(100))
        .support_floodsub()
        .build()?;
    let signed = MessageAuthenticity::Signed(keypair.clone());
    let only_our_topic = WhitelistSubscriptionFilter([topic.hash()].into());
    let mut gossip = Gossip::new_with_subscription_filter(signed, config, only_our_topic)
        .map_err(anyhow::Error::msg)?;
    gossip.subscribe(topic)?;
    Ok(gossip)
}
