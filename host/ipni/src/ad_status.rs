//! What became of an advertisement: the bodies of `/sync/status/ad`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Cid,
    json::{self, is_default, whole_seconds},
};

const UNAVAILABLE: &str = "its status is not available now; ask again";

/// The reply to `GET /sync/status/ad/{cid}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct AdStatus {
    /// The advertisement.
    #[serde(with = "json::text")]
    pub ad: Cid,
    /// Whether it has been indexed. A Go indexer that gives no `state` also says so of one that it
    /// skipped.
    pub indexed: bool,
    /// What became of it.
    #[serde(default, deserialize_with = "json::or_none", skip_serializing_if = "Option::is_none")]
    pub state: Option<AdState>,
    /// Why it is pending or was skipped. Only usher says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Whether it was passed over. Curio asks until this or `indexed` is true.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped: bool,
    /// Whether it reached a frozen indexer, which stored none of its entries.
    #[serde(default)]
    pub frozen: bool,
    /// When it was indexed.
    #[serde(default, with = "whole_seconds", skip_serializing_if = "Option::is_none")]
    pub indexed_time: Option<Timestamp>,
    /// Why it was passed over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skip_reason: Option<String>,
    /// When it was passed over.
    #[serde(default, with = "whole_seconds", skip_serializing_if = "Option::is_none")]
    pub skipped_time: Option<Timestamp>,
}

/// What became of an advertisement. Later variants are further along.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AdState {
    /// The indexer has not seen it.
    Unknown,
    /// It was passed over.
    Skipped,
    /// It is yet to be applied.
    #[serde(alias = "resyncing")]
    Pending,
    /// It is applied, and its multihashes are findable.
    Indexed,
}

/// The body of `POST /sync/status/ad`, which asks about several advertisements.
#[derive(Clone, Debug)]
pub struct AdStatusBatch(Vec<Result<Cid, Unanswered>>);

/// What stands in a reply in place of a status.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Unanswered {
    ad: String,
    indexed: bool,
    error: &'static str,
}

#[derive(Serialize, Deserialize)]
struct WireRequest {
    #[serde(rename = "Ads", alias = "ads", deserialize_with = "json::nullable")]
    ads: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct WireReply<T> {
    #[serde(rename = "Statuses")]
    statuses: Vec<T>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum WireEntry<'a> {
    Status(&'a AdStatus),
    Unanswered(Unanswered),
}

impl AdStatus {
    /// A status that says nothing but `state`.
    pub fn new(ad: Cid, state: AdState) -> Self {
        Self {
            ad,
            indexed: state == AdState::Indexed,
            state: Some(state),
            reason: None,
            skipped: state == AdState::Skipped,
            frozen: false,
            indexed_time: None,
            skip_reason: None,
            skipped_time: None,
        }
    }
}

impl AdStatusBatch {
    /// The most advertisements that one request may name.
    pub const MAX_ADS: usize = 128;
    /// The largest body that a server should read. It holds a full batch of the longest CIDs.
    pub const MAX_LEN: usize = 32 << 10;

    /// Reads `{"Ads":[…]}`. A bad CID is not an error here, but in its place in the reply.
    pub fn parse(body: &[u8]) -> Result<Self, String> {
        let WireRequest { ads } = serde_json::from_slice(body)
            .map_err(|_| r#"the body is not JSON of the form {"Ads":["bagu…"]}"#)?;
        if !(1..=Self::MAX_ADS).contains(&ads.len()) {
            return Err(format!("Ads must have 1 to {} CIDs, not {}", Self::MAX_ADS, ads.len()));
        }
        let read = |text: String| {
            let ad = text.parse().map_err(|_| "not a CID").and_then(check_ad_cid);
            ad.map_err(|error| Unanswered::new(text, error))
        };
        Ok(Self(ads.into_iter().map(read).collect()))
    }

    /// The CIDs that could be those of advertisements, in order.
    pub fn ads(&self) -> impl Iterator<Item = Cid> {
        self.0.iter().flatten().copied()
    }

    /// The JSON reply, given a status for each of [`ads`](Self::ads), in order.
    pub fn reply(&self, statuses: Vec<AdStatus>) -> Vec<u8> {
        self.partial_reply(statuses.into_iter().map(Some).collect())
    }

    /// The same, with an error in the place of each status that is missing.
    pub fn partial_reply(&self, statuses: Vec<Option<AdStatus>>) -> Vec<u8> {
        let mut statuses = statuses.iter();
        let entries = self.0.iter().map(|asked| match asked {
            Err(bad) => WireEntry::Unanswered(bad.clone()),
            Ok(ad) => match statuses.next() {
                Some(Some(status)) => WireEntry::Status(status),
                _ => WireEntry::Unanswered(Unanswered::new(ad.to_string(), UNAVAILABLE)),
            },
        });
        serde_json::to_vec(&WireReply { statuses: entries.collect() }).expect("keys are strings")
    }

    /// The body that asks another server about [`ads`](Self::ads).
    pub fn request(&self) -> Vec<u8> {
        let ads = self.ads().map(|ad| ad.to_string()).collect();
        serde_json::to_vec(&WireRequest { ads }).expect("keys are strings")
    }

    /// Reads the reply to [`request`](Self::request), which must have each status in its place.
    pub fn read_reply(&self, body: &[u8]) -> serde_json::Result<Vec<AdStatus>> {
        let WireReply::<AdStatus> { statuses } = serde_json::from_slice(body)?;
        if !statuses.iter().map(|status| status.ad).eq(self.ads()) {
            return Err(serde::de::Error::custom("it is about other advertisements"));
        }
        Ok(statuses)
    }
}

impl Unanswered {
    fn new(ad: String, error: &'static str) -> Self {
        Self { ad, indexed: false, error }
    }
}

/// Refuses a CID that cannot be an advertisement's, such as that of the content itself.
pub fn check_ad_cid(cid: Cid) -> Result<Cid, &'static str> {
    match cid.codec() {
        Cid::DAG_JSON | Cid::DAG_CBOR => Ok(cid),
        _ => Err("an advertisement's CID is dag-json or dag-cbor; look content up at /cid/{cid}"),
    }
}
