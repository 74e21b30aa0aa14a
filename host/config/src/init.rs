//! Writing a first config file.

use std::fs::{DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use serde_json::json;
use usher_ipni::Keypair;

use crate::{DEFAULT_TOPIC, Daemon, Problem};

/// The public network's bootstrap peers, as storetheindex v0.12.1 lists them.
const MAINNET_PEERS: [&str; 6] = [
    "/dns4/lotus-bootstrap.ipfsforce.com/tcp/41778/p2p/12D3KooWGhufNmZHF3sv48aQeS13ng5XVJZ9E6qy2Ms4VzqeUsHk",
    "/dns4/bootstrap-0.starpool.in/tcp/12757/p2p/12D3KooWGHpBMeZbestVEWkfdnC9u7p6uFHXL1n7m1ZBqsEmiUzz",
    "/dns4/bootstrap-1.starpool.in/tcp/12757/p2p/12D3KooWQZrGH1PxSNZPum99M1zNvjNFM33d1AAu5DcvdHptuU7u",
    "/dns4/node.glif.io/tcp/1235/p2p/12D3KooWBF8cpp65hp2u9LK5mh19x67ftAam84z9LsfaquTDSBpt",
    "/dns4/bootstrap-0.ipfsmain.cn/tcp/34721/p2p/12D3KooWQnwEGNqcM2nAcPtRR9rAX8Hrg4k9kJLCHoTR5chJfz6d",
    "/dns4/bootstrap-1.ipfsmain.cn/tcp/34723/p2p/12D3KooWMKxMkD5DMpSWsW7dBddKxKT7L2GgbNuckz9otxvkvByP",
];

/// What a first config file may differ in.
#[derive(Clone, Debug, Default)]
pub struct InitOptions {
    /// Whether to list the public network's bootstrap peers.
    pub mainnet: bool,
    /// The gossip topic, if not [`DEFAULT_TOPIC`].
    pub pubsub_topic: Option<String>,
}

/// Writes a config with a new identity and an empty pool, and returns its peer ID.
///
/// The file is plain JSON, which the Go assigner reads too. Only its owner may read it, and one
/// that exists is left alone.
pub fn init(path: &Path, options: &InitOptions) -> Result<String, Problem> {
    let keypair = Keypair::generate_ed25519();
    let peer_id = keypair.public().to_peer_id().to_string();
    let key = keypair.to_protobuf_encoding().expect("an Ed25519 key can be encoded");
    let bootstrap_peers = if options.mainnet { &MAINNET_PEERS[..] } else { &[] };
    let config = json!({
        "Version": 1,
        "Identity": { "PeerID": peer_id, "PrivKey": BASE64_STANDARD.encode(key) },
        "Assignment": {
            "IndexerPool": [],
            "Replication": 1,
            "PollInterval": "5s",
            "Policy": { "Allow": true, "Except": [] },
            "ForwardAnnounceURLs": [],
            "FilterIPs": false,
            "PubSubTopic": options.pubsub_topic.as_deref().unwrap_or(DEFAULT_TOPIC),
            "ResendHttp": true,
            "ResendPubsub": false,
        },
        "Policies": {
            "Placement": { "Module": "builtin:balanced", "Settings": {} },
            "Freeze": { "Module": "builtin:forecast", "Settings": {} },
        },
        "Daemon": {
            "HTTPAddr": "/ip4/0.0.0.0/tcp/3001",
            "P2PAddr": "/ip4/0.0.0.0/tcp/3003",
            "AdminAddr": Daemon::default_admin_addr().to_string(),
        },
        "Bootstrap": { "Peers": bootstrap_peers, "MinimumPeers": 4 },
        "Peering": { "Peers": [] },
        "Logging": { "Level": "info" },
    });
    write_private(path, &format!("{config:#}\n")).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => {
            Problem::of_file(path, "already exists; edit it, or move it away to start afresh")
        }
        _ => Problem::of_file(path, format!("cannot write the file: {error}")),
    })?;
    Ok(peer_id)
}

fn write_private(path: &Path, text: &str) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""))?;
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}
