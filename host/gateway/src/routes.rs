//! The find port's routes.

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    response::Response,
};
use bytes::Bytes;
use http::{Method, StatusCode, request::Parts};
use usher_ipni::lookup::{Lookup, Refusal, json_response, other_method_response, text_response};

use crate::{Gateway, ad_status, lookups, records};

const INDEX: &str = "This is an IPNI gateway, run by usher. It answers:

  /cid/{cid}
  /multihash/{multihash}
  /routing/v1/providers/{cid}
  /providers
  /providers/{peer ID}
  /sync/status/ad/{cid}
  /sync/status/ad (POST)";

/// One handler takes every path, since indexstar's clients may add a final slash to any of them.
pub(crate) fn router(gateway: Arc<Gateway>) -> Router {
    Router::new().fallback(handle).with_state(gateway)
}

async fn handle(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let (request, body) = request.into_parts();
    if request.method == Method::POST && request.uri.path().trim_matches('/') == "sync/status/ad" {
        return Box::pin(ad_status::batch(&gateway, body)).await.map(Body::from);
    }
    if !matches!(request.method, Method::GET | Method::HEAD) {
        return other_method_response(&request.method, &request.uri).map(Body::from);
    }
    match Lookup::from_request(&request.uri, &request.headers) {
        Ok(lookup) => lookups::respond(&gateway, lookup).await,
        // Boxed, so that lookups do not carry the state of every other route.
        Err(Refusal::UnknownPath) => Box::pin(other_path(&gateway, &request)).await.map(Body::from),
        Err(refusal) => refusal.response().map(Body::from),
    }
}

async fn other_path(gateway: &Gateway, request: &Parts) -> http::Response<Bytes> {
    let segments: Vec<_> = request.uri.path().trim_matches('/').splitn(5, '/').collect();
    match segments[..] {
        ["providers"] => gateway.directory.list(&gateway.options).await,
        ["providers", id] => records::provider(gateway, id).await,
        ["sync", "status", "ad", ad] => ad_status::single(gateway, ad).await,
        ["health"] => json_response(r#"{"status":"ready"}"#),
        [""] => text_response(StatusCode::OK, INDEX),
        // A 404 would tell these clients that the content does not exist.
        ["encrypted" | "metadata", ..] => {
            text_response(StatusCode::NOT_IMPLEMENTED, "encrypted lookups are not supported")
        }
        _ => Refusal::UnknownPath.response(),
    }
}
