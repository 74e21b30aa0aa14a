//! The `Identity` section: the key that signs gossip.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use usher_ipni::{Keypair, PeerId};

use crate::node::Node;
use crate::{Config, Problem};

/// Names a file that holds the key as raw protobuf, for a config without one.
const KEY_FILE_VARIABLE: &str = "STORETHEINDEX_PRIV_KEY_PATH";

/// The host's libp2p identity, unchecked until [`Config::keypair`] needs it.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    peer_id: Option<String>,
    priv_key: Option<Secret>,
}

/// Text that is never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Identity {
    pub(crate) fn read(node: &Node) -> Result<Self, Problem> {
        node.shared_keys(&["PeerID", "PrivKey"])?;
        Ok(Self {
            peer_id: node.get("PeerID").text()?.map(str::to_owned),
            priv_key: node.get("PrivKey").text()?.and_then(Secret::new),
        })
    }
}

impl Config {
    /// The key in `Identity.PrivKey` or, failing that, in the file that
    /// `STORETHEINDEX_PRIV_KEY_PATH` names. `None` if the config has no identity at all.
    pub fn keypair(&self) -> Result<Option<Keypair>, Problem> {
        let problem = |message: String| Problem::of_file(&self.path, message);
        let key_file = std::env::var(KEY_FILE_VARIABLE).ok().filter(|path| !path.is_empty());
        let (origin, encoded) = match (&self.identity.priv_key, key_file) {
            (Some(key), _) => ("Identity.PrivKey", BASE64_STANDARD.decode(key.expose()).ok()),
            (None, Some(path)) => match std::fs::read(&path) {
                Ok(bytes) => (KEY_FILE_VARIABLE, Some(bytes)),
                Err(error) => {
                    return Err(problem(format!(
                        "{KEY_FILE_VARIABLE}: cannot read {path}: {error}"
                    )));
                }
            },
            (None, None) if self.identity.peer_id.is_none() => return Ok(None),
            (None, None) => {
                return Err(problem(format!(
                    "Identity.PrivKey: is missing; add the key of PeerID, or set {KEY_FILE_VARIABLE}"
                )));
            }
        };
        let keypair = encoded.and_then(|bytes| Keypair::from_protobuf_encoding(&bytes).ok());
        let keypair = keypair.ok_or_else(|| {
            problem(format!("{origin}: is not a libp2p private key; `usher init` makes a new one"))
        })?;
        let actual = PeerId::from(&keypair);
        let is_actual = |text: &String| text.parse().ok() == Some(actual);
        if !self.identity.peer_id.iter().all(is_actual) {
            return Err(problem(format!(
                "Identity.PeerID: does not match {origin}; write {actual}, or leave it out"
            )));
        }
        Ok(Some(keypair))
    }
}

impl Secret {
    /// `None` if `text` is blank, which protects nothing.
    pub fn new(text: &str) -> Option<Self> {
        Some(Self(text.trim().to_owned())).filter(|secret| !secret.0.is_empty())
    }

    /// The text itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
