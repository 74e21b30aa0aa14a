//! Lookups over HTTP, from request to response, the same for an indexer and a gateway.
//!
//! [`Lookup::from_request`] reads any of the [`ROUTES`], and an [`Answer`] writes results in the
//! form that was asked for.

mod answer;
mod metadata;
mod routing;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, Uri, header};
use percent_encoding::percent_decode_str;

use self::routing::Filter;
pub use self::{
    answer::Answer,
    metadata::{BITSWAP, HTTP_GATEWAY},
};
use crate::{base58, cid, multihash};

/// The paths of lookups, as router patterns.
pub const ROUTES: [&str; 4] = ["/multihash/{key}", "/cid/{key}", ROUTING, "/routing/v1/{*rest}"];
/// How the paths of IPFS delegated routing start.
const ROUTING: &str = "/routing/v1/";

/// The media type of JSON replies.
pub const JSON: &str = "application/json; charset=utf-8";
/// The media type of streamed replies.
pub const NDJSON: &str = "application/x-ndjson";
const METHODS: &str = "GET, OPTIONS";
/// The usual `Cache-Control` of an answer with results.
pub const CACHE_HITS: &str = "public, max-age=300, stale-while-revalidate=60, stale-if-error=120";
/// The usual `Cache-Control` of an answer without.
pub const CACHE_MISSES: &str = "public, max-age=15";
const TEXT: &str = "text/plain; charset=utf-8";

/// A request for the providers of one multihash.
#[derive(Clone, Debug)]
pub struct Lookup {
    multihash: base58::Buffer,
    format: Format,
    /// Present if the request is for IPFS delegated routing.
    routing: Option<Filter>,
}

/// How results are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// One document.
    Json,
    /// One result a line.
    Ndjson,
}

/// Why a request is not a lookup that can be answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The path is none of the [`ROUTES`].
    #[error("not found")]
    UnknownPath,
    /// The path is not one of delegated routing, whose clients would take a 404 for a miss.
    #[error("no such route; use /routing/v1/providers/{{cid}}")]
    UnknownRoutingPath,
    /// It is for a part of delegated routing that an index of content has no answers to.
    #[error("only GET /routing/v1/providers/{{cid}} is supported")]
    UnsupportedRouting,
    /// The key of `/multihash` is wrong.
    #[error("the key is not a multihash in base58 or hex")]
    BadMultihash,
    /// The key of `/cid` is wrong.
    #[error("the key is not a CID")]
    BadCid,
    /// The key of a delegated routing request is wrong, for which that has its own status.
    #[error("the key is not a CID")]
    BadRoutingCid,
    /// `Accept` lists neither format.
    #[error("accept application/json or application/x-ndjson")]
    NotAcceptable,
}

impl Lookup {
    /// Reads the key from the path, filters from the query, and the format from `Accept`.
    pub fn from_request(uri: &Uri, headers: &HeaderMap) -> Result<Self, Refusal> {
        let (route, key) =
            uri.path().trim_end_matches('/').rsplit_once('/').ok_or(Refusal::UnknownPath)?;
        let key = percent_decode_str(key).decode_utf8_lossy();
        let format = Format::negotiate(headers);
        let (multihash, routing) = match route {
            "/multihash" => (parse_multihash(&key).ok_or(Refusal::BadMultihash)?, None),
            "/cid" => (parse_cid(&key).ok_or(Refusal::BadCid)?, None),
            "/routing/v1/providers" => {
                let filter = Filter::from_query(uri.query().unwrap_or_default());
                (parse_cid(&key).ok_or(Refusal::BadRoutingCid)?, Some(filter))
            }
            _ => return Err(Refusal::of_path(uri.path())),
        };
        // Delegated routing answers in JSON whatever else is asked for.
        let format = format.or(routing.as_ref().map(|_| Format::Json));
        Ok(Self { multihash, format: format.ok_or(Refusal::NotAcceptable)?, routing })
    }

    /// The multihash to look up.
    pub fn multihash(&self) -> &[u8] {
        &self.multihash
    }

    /// The format to answer in.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Starts the answer.
    pub fn answer(self) -> Answer {
        Answer::new(self)
    }
}

impl Format {
    /// The media type of a reply in this format.
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Json => JSON,
            Self::Ndjson => NDJSON,
        }
    }

    /// NDJSON wins wherever it is listed, as in Go. Of quality values only zero counts.
    fn negotiate(headers: &HeaderMap) -> Option<Self> {
        let values = headers.get_all(header::ACCEPT).iter().filter_map(|value| value.to_str().ok());
        let mut ranges = values.flat_map(|value| value.split(',')).map(str::trim).peekable();
        let mut format = ranges.peek().is_none_or(|range| range.is_empty()).then_some(Self::Json);
        for range in ranges {
            let mut parts = range.split(';').map(str::trim);
            let name = parts.next().unwrap_or_default();
            let is = |wanted: &str| name.eq_ignore_ascii_case(wanted);
            if parts
                .filter_map(|part| part.strip_prefix(['q', 'Q'])?.strip_prefix('='))
                .any(|q| q.parse() == Ok(0.0))
            {
                continue;
            } else if is(NDJSON) {
                return Some(Self::Ndjson);
            } else if is("application/json") || is("*/*") || is("application/*") {
                format = Some(Self::Json);
            }
        }
        format
    }
}

impl Refusal {
    fn of_path(path: &str) -> Self {
        match path.strip_prefix(ROUTING).and_then(|rest| rest.split('/').next()) {
            Some("peers" | "ipns" | "dht" | "encrypted") => Self::UnsupportedRouting,
            Some(_) => Self::UnknownRoutingPath,
            None => Self::UnknownPath,
        }
    }

    /// The response that says so.
    pub fn response(self) -> Response<Bytes> {
        let status = match self {
            Self::UnknownPath => StatusCode::NOT_FOUND,
            Self::BadMultihash | Self::BadCid | Self::UnknownRoutingPath => StatusCode::BAD_REQUEST,
            Self::UnsupportedRouting => StatusCode::NOT_IMPLEMENTED,
            Self::BadRoutingCid => StatusCode::UNPROCESSABLE_ENTITY,
            Self::NotAcceptable => StatusCode::NOT_ACCEPTABLE,
        };
        text_response(status, self)
    }
}

/// A JSON response of the find API, which any web page may read.
pub fn json_response(body: impl Into<Bytes>) -> Response<Bytes> {
    response(StatusCode::OK, JSON, body.into())
}

/// A plain text response of the find API, which any web page may read.
pub fn text_response(status: StatusCode, text: impl std::fmt::Display) -> Response<Bytes> {
    response(status, TEXT, format!("{text}\n").into())
}

/// The response to any method but `GET` and `HEAD`, on any route of the find API.
pub fn other_method_response(method: &Method, uri: &Uri) -> Response<Bytes> {
    if method == Method::OPTIONS {
        return preflight_response();
    } else if uri.path().starts_with(ROUTING) {
        return Refusal::UnsupportedRouting.response();
    }
    let mut response = text_response(StatusCode::METHOD_NOT_ALLOWED, "use GET");
    response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD, OPTIONS"));
    response
}

fn preflight_response() -> Response<Bytes> {
    let mut response = response(StatusCode::OK, TEXT, Bytes::new());
    response.headers_mut().extend(
        [
            (header::ACCESS_CONTROL_ALLOW_METHODS, METHODS),
            (header::ACCESS_CONTROL_ALLOW_HEADERS, "*"),
            (header::ACCESS_CONTROL_MAX_AGE, "86400"),
        ]
        .map(|(name, value)| (name, HeaderValue::from_static(value))),
    );
    response
}

fn response<B>(status: StatusCode, media_type: &'static str, body: B) -> Response<B> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    response
}

fn parse_multihash(text: &str) -> Option<base58::Buffer> {
    // Hex without a zero is base58 too, so the choice is by which one gives a multihash.
    let from_hex = || hex::decode(text).ok().filter(|_| text.len() <= base58::MAX_TEXT_LEN);
    let is_key = |bytes: &base58::Buffer| multihash::digest(bytes).is_some();
    base58::decode(text).filter(is_key).or_else(|| from_hex().map(Into::into).filter(is_key))
}

/// Unlike [`Cid`](crate::Cid) this takes a digest of any length, as inline content has.
fn parse_cid(text: &str) -> Option<base58::Buffer> {
    let bytes = cid::decode_text(text)?;
    let hash = match &bytes[..] {
        [0x12, 0x20, ..] => &bytes,
        [1, rest @ ..] => unsigned_varint::decode::u64(rest).ok()?.1,
        _ => return None,
    };
    multihash::digest(hash).map(|_| hash.into())
}
