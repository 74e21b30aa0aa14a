//! The bodies of the find API.

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

pub use crate::ad_status::{AdState, AdStatus, AdStatusBatch, check_ad_cid};
use crate::{
    Addr, Cid, PeerId,
    json::{self, Base64, is_default, whole_seconds},
};

const MIN_RECORD_BYTES: usize = 64;

/// A peer and where to reach it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AddrInfo {
    /// The peer.
    #[serde(rename = "ID")]
    pub id: PeerId,
    /// Its addresses. Reading leaves out any that cannot be parsed.
    #[serde(rename = "Addrs", default, deserialize_with = "readable_addrs")]
    pub addrs: Vec<Addr>,
}

/// One provider of a multihash, and a line of an NDJSON reply.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ProviderResult {
    /// The provider's name for the group of content that the multihash is in.
    #[serde(rename = "ContextID", with = "json::bytes_base64")]
    #[serde(default, skip_serializing_if = "Bytes::is_empty")]
    pub context_id: Bytes,
    /// How to retrieve the content.
    #[serde(default, with = "json::bytes_base64", skip_serializing_if = "Bytes::is_empty")]
    pub metadata: Bytes,
    /// Whom to retrieve it from.
    pub provider: AddrInfo,
}

/// The JSON reply to a lookup, with results of type `R`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", bound(deserialize = "R: Deserialize<'de>"))]
pub struct FindResponse<R = ProviderResult> {
    /// One entry, for the multihash that was asked about.
    #[serde(deserialize_with = "json::nullable")]
    pub multihash_results: Vec<MultihashResult<R>>,
}

/// The providers of one multihash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", bound(deserialize = "R: Deserialize<'de>"))]
pub struct MultihashResult<R = ProviderResult> {
    /// The multihash that was asked about.
    #[serde(with = "json::bytes_base64")]
    pub multihash: Bytes,
    /// Its providers.
    #[serde(deserialize_with = "json::nullable")]
    pub provider_results: Vec<R>,
}

/// An entry of `GET /providers`, and the reply to `GET /providers/{id}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ProviderInfo {
    /// The provider.
    pub addr_info: AddrInfo,
    /// The last advertisement processed for it.
    #[serde(default)]
    pub last_advertisement: Option<Cid>,
    /// When that was processed.
    #[serde(default, with = "whole_seconds", skip_serializing_if = "Option::is_none")]
    pub last_advertisement_time: Option<Timestamp>,
    /// Advertisements known of but not yet processed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lag: u64,
    /// Whose chain it is advertised on.
    #[serde(default, deserialize_with = "json::or_none", skip_serializing_if = "Option::is_none")]
    pub publisher: Option<AddrInfo>,
    /// Others who serve its content.
    #[serde(default, deserialize_with = "json::or_none", skip_serializing_if = "Option::is_none")]
    pub extended_providers: Option<ExtendedProviders>,
    /// The last advertisement indexed before freezing, after which a successor resumes.
    #[serde(default)]
    pub frozen_at: Option<Cid>,
    /// When that was processed. It marks a frozen record even if `frozen_at` is absent.
    #[serde(default, with = "whole_seconds", skip_serializing_if = "Option::is_none")]
    pub frozen_at_time: Option<Timestamp>,
    /// Whether its publisher has been silent for so long that lookups leave it out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inactive: bool,
    /// Why the last sync failed, if it did.
    #[serde(default, deserialize_with = "json::optional_text")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// When it failed.
    #[serde(default, with = "whole_seconds", skip_serializing_if = "Option::is_none")]
    pub last_error_time: Option<Timestamp>,
}

impl ProviderInfo {
    /// A record with nothing but the provider.
    pub fn new(addr_info: AddrInfo) -> Self {
        Self {
            addr_info,
            last_advertisement: None,
            last_advertisement_time: None,
            lag: 0,
            publisher: None,
            extended_providers: None,
            frozen_at: None,
            frozen_at_time: None,
            inactive: false,
            last_error: None,
            last_error_time: None,
        }
    }

    /// Reads the reply to `GET /providers`, leaving out records that cannot be read.
    pub fn read_list(body: &[u8]) -> serde_json::Result<Vec<Self>> {
        Self::read_list_as(body, Some)
    }

    /// The same, holding only what `keep` makes of each record.
    pub fn read_list_as<T>(
        body: &[u8],
        keep: impl Fn(Self) -> Option<T>,
    ) -> serde_json::Result<Vec<T>> {
        let records = serde_json::from_slice::<Option<Vec<&RawValue>>>(body)?.unwrap_or_default();
        // Rubbish can hold far more entries than records, each of which names a peer.
        let mut kept = Vec::with_capacity(records.len().min(body.len() / MIN_RECORD_BYTES));
        kept.extend(records.into_iter().filter_map(|raw| keep(Self::deserialize(raw).ok()?)));
        Ok(kept)
    }

    /// Whether the indexer that wrote this record no longer indexes the provider's new content.
    pub fn is_frozen(&self) -> bool {
        self.frozen_at.is_some() || self.frozen_at_time.is_some()
    }
}

/// Others who serve a provider's content.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "WireExtended", into = "WireExtended")]
pub struct ExtendedProviders {
    /// Those who serve all of it.
    pub chain_wide: Vec<ExtendedInfo>,
    /// Those who serve one context.
    pub contextual: Vec<ContextualProviders>,
    /// Whether `contextual` lists only some of the contexts. Only usher says.
    pub truncated: bool,
}

/// Those who serve one context of a provider's content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "WireContextual", into = "WireContextual")]
pub struct ContextualProviders {
    /// The context.
    pub context_id: Bytes,
    /// Whether these replace the chain-wide providers, rather than join them.
    pub overrides: bool,
    /// Who they are.
    pub providers: Vec<ExtendedInfo>,
}

/// One extended provider.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtendedInfo {
    /// Who it is.
    pub provider: AddrInfo,
    /// How to retrieve from it. If empty, the advertised metadata applies.
    pub metadata: Bytes,
}

/// The reply to `GET /stats`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Stats {
    /// Multihashes held, judging by the size of the store.
    pub entries_estimate: u64,
    /// Multihashes held, as counted.
    pub entries_count: u64,
}

/// Go keeps providers and their metadata in parallel lists.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct WireExtended {
    #[serde(deserialize_with = "json::nullable", skip_serializing_if = "Vec::is_empty")]
    providers: Vec<AddrInfo>,
    #[serde(deserialize_with = "json::nullable", skip_serializing_if = "Vec::is_empty")]
    contextual: Vec<ContextualProviders>,
    #[serde(deserialize_with = "json::nullable", skip_serializing_if = "Vec::is_empty")]
    metadatas: Vec<Base64>,
    #[serde(skip_serializing_if = "is_default")]
    truncated: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct WireContextual {
    r#override: bool,
    /// Go writes the ID as text, which corrupts a binary one.
    #[serde(rename = "ContextID")]
    context_text: String,
    /// So usher adds the exact bytes of such an ID.
    #[serde(rename = "ContextIDBytes", skip_serializing_if = "Option::is_none")]
    context_bytes: Option<Base64>,
    #[serde(deserialize_with = "json::nullable")]
    providers: Vec<AddrInfo>,
    #[serde(deserialize_with = "json::nullable", skip_serializing_if = "Vec::is_empty")]
    metadatas: Vec<Base64>,
}

fn zip(providers: Vec<AddrInfo>, metadatas: Vec<Base64>) -> Vec<ExtendedInfo> {
    let metadatas = metadatas.into_iter().map(|m| m.0).chain(std::iter::repeat(Bytes::new()));
    let pairs = providers.into_iter().zip(metadatas);
    pairs.map(|(provider, metadata)| ExtendedInfo { provider, metadata }).collect()
}

fn unzip(infos: Vec<ExtendedInfo>) -> (Vec<AddrInfo>, Vec<Base64>) {
    infos.into_iter().map(|info| (info.provider, Base64(info.metadata))).unzip()
}

impl From<WireExtended> for ExtendedProviders {
    fn from(wire: WireExtended) -> Self {
        Self {
            chain_wide: zip(wire.providers, wire.metadatas),
            contextual: wire.contextual,
            truncated: wire.truncated,
        }
    }
}

impl From<ExtendedProviders> for WireExtended {
    fn from(extended: ExtendedProviders) -> Self {
        let (providers, metadatas) = unzip(extended.chain_wide);
        Self {
            providers,
            contextual: extended.contextual,
            metadatas,
            truncated: extended.truncated,
        }
    }
}

impl From<WireContextual> for ContextualProviders {
    fn from(wire: WireContextual) -> Self {
        Self {
            context_id: wire.context_bytes.map_or_else(|| wire.context_text.into(), |id| id.0),
            overrides: wire.r#override,
            providers: zip(wire.providers, wire.metadatas),
        }
    }
}

impl From<ContextualProviders> for WireContextual {
    fn from(contextual: ContextualProviders) -> Self {
        let id = contextual.context_id;
        let (providers, metadatas) = unzip(contextual.providers);
        Self {
            r#override: contextual.overrides,
            context_text: String::from_utf8_lossy(&id).into_owned(),
            context_bytes: str::from_utf8(&id).is_err().then_some(Base64(id)),
            providers,
            metadatas,
        }
    }
}

fn readable_addrs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Addr>, D::Error> {
    let texts: Vec<Option<String>> = json::nullable(deserializer)?;
    Ok(texts.iter().flatten().filter_map(|text| text.parse().ok()).collect())
}
