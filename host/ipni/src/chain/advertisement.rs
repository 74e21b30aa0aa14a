//! Advertisements, and what their signatures cover.

use std::sync::LazyLock;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    Block, ChainError,
    block::{Codec, DagBytes},
    envelope, previous,
};
use crate::{
    Addr, Cid, Keypair, PeerId,
    find::{AddrInfo, ExtendedInfo},
    multihash::{self, SHA2_256},
    sha256_multihash,
};

const AD_PAYLOAD_TYPE: &str = "/indexer/ingest/adSignature";
const EXTENDED_PAYLOAD_TYPE: &str = "/indexer/ingest/extendedProviderSignature";

/// An advertisement with a longer context is invalid.
pub const MAX_CONTEXT_ID_LEN: usize = 64;
const MAX_METADATA_LEN: usize = 1024;
/// Room for several hundred extended providers with RSA keys.
const MAX_AD_LEN: usize = 1 << 20;

/// What `Entries` links to when there are none.
static NO_ENTRIES: LazyLock<Cid> =
    LazyLock::new(|| Cid::from_sha256(Cid::RAW, &Sha256::digest([])[..16]));

/// One change to what a provider offers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advertisement {
    /// The advertisement before this one, unless it starts the chain.
    pub previous: Option<Cid>,
    /// Who serves the content.
    pub provider: PeerId,
    /// Where it does. Addresses that cannot be parsed are left out.
    pub addrs: Vec<Addr>,
    /// The first block of multihashes, if there are any.
    pub entries: Option<Cid>,
    /// The provider's name for this group of content. The signature does not cover it.
    pub context_id: Bytes,
    /// How to retrieve the content.
    pub metadata: Bytes,
    /// Whether the whole context is withdrawn.
    pub is_removal: bool,
    /// Others who serve the content. Trust it only after [`SignedAd::verify_extension`].
    pub extension: Option<Extension>,
}

/// The extended providers of a context or, if that is empty, of the whole chain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extension {
    /// Whether these replace the chain-wide providers, rather than join them.
    pub overrides: bool,
    /// Who they are. Unless empty, this includes the advertisement's own provider.
    pub providers: Vec<ExtendedInfo>,
}

/// An advertisement as fetched, whose signatures are yet to be checked.
#[derive(Clone, Debug)]
pub struct SignedAd {
    /// What it says.
    pub ad: Advertisement,
    /// Signatures cover the literal text of IDs and addresses.
    wire: WireAd,
}

/// A valid signature on an advertisement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature {
    /// Who made it, which need not be the provider.
    pub signer: PeerId,
    /// A hash of all that it covers. A copy of the advertisement with another context, encoding
    /// or form of signature has a new CID but the same fingerprint.
    pub fingerprint: [u8; 32],
}

impl SignedAd {
    /// Checks `block` against `cid` and reads it.
    pub fn decode(cid: &Cid, block: &[u8]) -> Result<Self, ChainError> {
        let codec = Codec::of_checked(cid, block)?;
        check_len("the advertisement", block, MAX_AD_LEN)?;
        let wire: WireAd = codec.decode(block)?;
        check_len("ContextID", &wire.context_id.0, MAX_CONTEXT_ID_LEN)?;
        check_len("Metadata", &wire.metadata.0, MAX_METADATA_LEN)?;
        let own = read_provider(&wire.provider, &wire.addresses, &wire.metadata)?;
        let ad = Advertisement {
            previous: wire.previous,
            provider: own.provider.id,
            addrs: own.provider.addrs,
            entries: Some(wire.entries).filter(|entries| *entries != *NO_ENTRIES),
            context_id: wire.context_id.0.clone(),
            metadata: own.metadata,
            is_removal: wire.is_rm,
            extension: wire.extended_provider.as_ref().map(WireExtension::read).transpose()?,
        };
        Ok(Self { ad, wire })
    }

    /// Checks `block` against `cid` and reads only its link to the advertisement before it, so
    /// that a chain can be followed past one that [`decode`](Self::decode) refuses.
    pub fn previous(cid: &Cid, block: &[u8]) -> Result<Option<Cid>, ChainError> {
        previous::read(Codec::of_checked(cid, block)?, block)
    }

    /// Checks the advertisement's own signature.
    pub fn verify(&self) -> Result<Signature, ChainError> {
        let (signer, payload) = envelope::open(self.wire.signature.0.clone())?;
        let covered = self.wire.covered();
        let fingerprint: [u8; 32] = Sha256::digest(&covered).into();
        // Early publishers wrapped the covered bytes as a multihash without hashing them.
        let signed = multihash::digest(&payload).filter(|_| u64::from(payload[0]) == SHA2_256);
        let expected = if payload.len() == 34 { &fingerprint[..] } else { &covered };
        if signed != Some(expected) {
            return Err(ChainError::BadSignature);
        }
        Ok(Signature { signer, fingerprint })
    }

    /// Checks that each extended provider signed its own entry, and kept it within the limits. The
    /// advertisement's `signer` may sign for the advertisement's provider.
    ///
    /// An error voids only the extension, which the advertisement's signature does not cover.
    pub fn verify_extension(&self, signer: PeerId) -> Result<(), ChainError> {
        let (Some(extension), Some(wire)) = (&self.ad.extension, &self.wire.extended_provider)
        else {
            return Ok(());
        };
        let ids = extension.providers.iter().map(|info| info.provider.id);
        if ids.len() > 0 && (self.ad.is_removal || ids.clone().all(|id| id != self.ad.provider)) {
            return Err(ChainError::malformed(
                "extended providers must include the provider, and cannot be on a removal",
            ));
        }
        for (id, entry) in ids.zip(&wire.providers) {
            check_len("an extended provider's Metadata", &entry.metadata.0, MAX_METADATA_LEN)?;
            let expected = sha256_multihash(&self.wire.covered_for(entry, wire.r#override));
            let is_signed = envelope::open(entry.signature.0.clone()).is_ok_and(|(by, payload)| {
                payload == expected[..] && (by == id || by == signer && id == self.ad.provider)
            });
            if !is_signed {
                return Err(ChainError::ExtendedNotSigned(id));
            }
        }
        Ok(())
    }
}

impl Advertisement {
    /// Signs with `key` and writes dag-json. Each extended provider signs with its own key if that
    /// is among `extended_keys`, and otherwise `key` signs for it.
    pub fn sign(&self, key: &Keypair, extended_keys: &[Keypair]) -> Block {
        let texts = |addrs: &[Addr]| addrs.iter().map(Addr::to_string).collect();
        let mut wire = WireAd {
            addresses: texts(&self.addrs),
            context_id: DagBytes(self.context_id.clone()),
            entries: self.entries.unwrap_or(*NO_ENTRIES),
            extended_provider: None,
            is_rm: self.is_removal,
            metadata: DagBytes(self.metadata.clone()),
            previous: self.previous,
            provider: self.provider.to_string(),
            signature: DagBytes::default(),
        };
        wire.signature.0 = envelope::seal(key, AD_PAYLOAD_TYPE, &sha256_multihash(&wire.covered()));
        wire.extended_provider = self.extension.as_ref().map(|extension| {
            let signed = extension.providers.iter().map(|ExtendedInfo { provider, metadata }| {
                let mut entry = WireProvider {
                    addresses: texts(&provider.addrs),
                    id: provider.id.to_string(),
                    metadata: DagBytes(metadata.clone()),
                    signature: DagBytes::default(),
                };
                let own = extended_keys.iter().find(|key| PeerId::from(*key) == provider.id);
                let payload = sha256_multihash(&wire.covered_for(&entry, extension.overrides));
                entry.signature.0 =
                    envelope::seal(own.unwrap_or(key), EXTENDED_PAYLOAD_TYPE, &payload);
                entry
            });
            WireExtension { r#override: extension.overrides, providers: signed.collect() }
        });
        Block::dag_json(&wire)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct WireAd {
    addresses: Vec<String>,
    #[serde(rename = "ContextID")]
    context_id: DagBytes,
    entries: Cid,
    #[serde(skip_serializing_if = "Option::is_none")]
    extended_provider: Option<WireExtension>,
    is_rm: bool,
    metadata: DagBytes,
    #[serde(rename = "PreviousID", skip_serializing_if = "Option::is_none")]
    previous: Option<Cid>,
    provider: String,
    signature: DagBytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct WireExtension {
    r#override: bool,
    providers: Vec<WireProvider>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct WireProvider {
    #[serde(default)]
    addresses: Vec<String>,
    #[serde(rename = "ID")]
    id: String,
    #[serde(default)]
    metadata: DagBytes,
    signature: DagBytes,
}

impl WireAd {
    /// What the advertisement's own signature covers.
    fn covered(&self) -> Vec<u8> {
        self.covered_with(&[], &self.addresses, &self.metadata, self.is_rm)
    }

    /// What the signature of an extended provider covers.
    fn covered_for(&self, entry: &WireProvider, overrides: bool) -> Vec<u8> {
        let names = [&self.context_id.0, entry.id.as_bytes()];
        self.covered_with(&names, &entry.addresses, &entry.metadata, overrides)
    }

    fn covered_with(
        &self,
        names: &[&[u8]],
        addresses: &[String],
        metadata: &DagBytes,
        flag: bool,
    ) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(256);
        self.previous.iter().chain([&self.entries]).for_each(|link| link.append_to(&mut bytes));
        bytes.extend_from_slice(self.provider.as_bytes());
        names.iter().for_each(|name| bytes.extend_from_slice(name));
        addresses.iter().for_each(|address| bytes.extend_from_slice(address.as_bytes()));
        bytes.extend_from_slice(&metadata.0);
        bytes.push(flag.into());
        bytes
    }
}

impl WireExtension {
    fn read(&self) -> Result<Extension, ChainError> {
        let providers = self.providers.iter();
        let providers = providers.map(|p| read_provider(&p.id, &p.addresses, &p.metadata));
        Ok(Extension {
            overrides: self.r#override,
            providers: providers.collect::<Result<_, _>>()?,
        })
    }
}

fn read_provider(
    id: &str,
    addresses: &[String],
    metadata: &DagBytes,
) -> Result<ExtendedInfo, ChainError> {
    let id = id.parse().map_err(|error| ChainError::malformed(format!("a provider is {error}")))?;
    let addrs = addresses.iter().filter_map(|text| text.parse().ok()).collect();
    Ok(ExtendedInfo { provider: AddrInfo { id, addrs }, metadata: metadata.0.clone() })
}

fn check_len(field: &'static str, bytes: &[u8], limit: usize) -> Result<(), ChainError> {
    if bytes.len() > limit { Err(ChainError::TooLong { field, limit }) } else { Ok(()) }
}
