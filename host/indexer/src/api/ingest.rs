//! The ingest port: announces, and how syncs are going.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::response::Response;
use axum::routing::{get, post, put};
use bytes::Bytes;
use http::StatusCode;
use usher_ipni::{Announce, PeerId};

use super::{Failure, Node, Param, Reply, Router};
use super::{ad_status, bad_request, health, json_unless_empty};
use crate::readers::Reading;

pub(crate) fn router() -> Router {
    let announce = put(announce).options(async || StatusCode::OK);
    Router::new()
        .route("/announce", announce.clone())
        .route("/ingest/announce", announce)
        .route("/sync/status", get(statuses))
        .route("/sync/status/{publisher}", get(status))
        .route("/sync/status/ad/{cid}", get(ad_status::one))
        .route("/sync/status/ad", post(ad_status::batch))
        .route("/health", get(health))
}

async fn announce(State(api): Node, body: Bytes) -> Result<StatusCode, Failure> {
    api.scheduler.announce(Announce::from_http(&body).map_err(bad_request)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn statuses(State(api): Node) -> Reply {
    api.read(Reading::Scan, |api| {
        let statuses = BTreeMap::from_iter(api.scheduler.activity.statuses(None));
        Ok(json_unless_empty(&statuses, statuses.is_empty()))
    })
    .await?
}

async fn status(State(api): Node, Param(publisher): Param<PeerId>) -> Response {
    let status = api.scheduler.activity.statuses(Some(publisher)).pop().map(|(_, status)| status);
    json_unless_empty(&status, status.is_none())
}
