//! Questions about one provider or one advertisement, to which the best backend's answer is given.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use http::{Response, StatusCode, header};
use serde::de::DeserializeOwned;
use usher_ipni::{
    Cid, PeerId,
    find::{AdStatus, ProviderInfo},
    lookup::{json_response, text_response},
};
use usher_net::{CallLimits, Reply};

use crate::{
    Gateway,
    backend::{Backend, Failure},
    budget::MAX_ANSWER_BYTES,
    directory::best_record,
    tally::{NO_STORE, Tally},
};

/// `GET /providers/{id}`
pub(crate) async fn provider(gateway: &Gateway, id: &str) -> Response<Bytes> {
    let id: PeerId = match id.parse() {
        Ok(id) => id,
        Err(error) => return text_response(StatusCode::BAD_REQUEST, error),
    };
    let (members, path) = (gateway.pool.members(), format!("/providers/{id}"));
    let is_about = |record: &ProviderInfo| record.addr_info.id == id;
    let (records, tally) = ask_all(gateway, &members.providers, path, is_about).await;
    let mut response = match best_record(records.iter().flatten()) {
        Some(record) => json_response(serde_json::json!(record).to_string()),
        None if tally.is_complete() => text_response(StatusCode::NOT_FOUND, "provider not found"),
        None => return tally.outage(),
    };
    tally.label(response.headers_mut(), &gateway.options.cache_misses);
    response
}

/// `GET /sync/status/ad/{cid}`
pub(crate) async fn ad_status(gateway: &Gateway, ad: &str) -> Response<Bytes> {
    let ad: Cid = match ad.parse() {
        Ok(ad) => ad,
        Err(error) => return text_response(StatusCode::BAD_REQUEST, error),
    };
    let (members, path) = (gateway.pool.members(), format!("/sync/status/ad/{ad}"));
    let is_about = |status: &AdStatus| status.ad == ad;
    let (statuses, asked) = ask_all(gateway, &members.lookups, path, is_about).await;
    // A Go indexer has this route on its ingest port only, so its 404 says nothing.
    let mut informed = Tally::new(statuses.len());
    statuses.iter().for_each(|status| informed.add(&status.as_ref().ok_or(Failure::Skipped)));

    let furthest = statuses.iter().flatten().max_by_key(|status| (status.indexed, status.state));
    let mut response = match furthest {
        Some(status) if status.indexed || asked.is_complete() => {
            json_response(serde_json::json!(status).to_string())
        }
        None if asked.is_complete() => {
            let why = "no indexer in the pool reports on advertisements at its find port";
            text_response(StatusCode::NOT_IMPLEMENTED, why)
        }
        _ => return asked.outage(),
    };
    response.headers_mut().insert(header::CACHE_CONTROL, NO_STORE);
    if !furthest.is_some_and(|status| status.indexed) {
        informed.label(response.headers_mut(), &NO_STORE);
    }
    response
}

/// Each backend's record, in the order of the pool, or `None` where it has none or failed.
async fn ask_all<T: DeserializeOwned>(
    gateway: &Gateway,
    backends: &[Arc<Backend>],
    path: String,
    is_about: impl Fn(&T) -> bool,
) -> (Vec<Option<T>>, Tally) {
    let path = path.try_into().expect("IDs and CIDs are fit for a path");
    let limits = CallLimits { timeout: gateway.options.timeout, max_bytes: MAX_ANSWER_BYTES };
    let (share, is_about) = (&gateway.budget.share(), &is_about);
    let read = |response: Response<Reply>| async move {
        let body = share.body(response.into_body()).await?;
        let record = serde_json::from_slice(&body).map_err(Failure::invalid)?;
        Some(record).filter(is_about).ok_or_else(|| Failure::invalid("it is about something else"))
    };
    let calls = backends.iter().map(|backend| backend.ask(&path, "application/json", limits, read));
    let outcomes = join_all(calls).await;
    let mut tally = Tally::new(backends.len());
    outcomes.iter().for_each(|outcome| tally.add(outcome));
    (outcomes.into_iter().map(|outcome| outcome.ok().flatten()).collect(), tally)
}
