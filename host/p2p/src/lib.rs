//! Gossip announces and HTTP over libp2p streams.
