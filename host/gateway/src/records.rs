//! Questions about one provider, to which the best backend's answer is given.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use http::{Response, StatusCode};
use usher_ipni::{
    PeerId,
    find::ProviderInfo,
    lookup::{json_response, text_response},
};
use usher_net::{CallLimits, Reply};

use crate::{
    Gateway,
    backend::{Backend, Failure},
    budget::MAX_ANSWER_BYTES,
    directory::best_record,
    tally::Tally,
};

/// `GET /providers/{id}`
pub(crate) async fn provider(gateway: &Gateway, id: &str) -> Response<Bytes> {
    let id: PeerId = match id.parse() {
        Ok(id) => id,
        Err(error) => return text_response(StatusCode::BAD_REQUEST, error),
    };
    let members = gateway.pool.members();
    let (records, tally) = ask_all(gateway, &members.providers, id).await;
    let mut response = match best_record(records.iter().flatten()) {
        Some(record) => json_response(serde_json::json!(record).to_string()),
        None if tally.is_complete() => text_response(StatusCode::NOT_FOUND, "provider not found"),
        None => return tally.outage(),
    };
    tally.label(response.headers_mut(), &gateway.options.cache_misses);
    response
}

/// Each backend's record, in the order of the pool, or `None` where it has none or failed.
async fn ask_all(
    gateway: &Gateway,
    backends: &[Arc<Backend>],
    id: PeerId,
) -> (Vec<Option<ProviderInfo>>, Tally) {
    let path = format!("/providers/{id}").try_into().expect("an ID is fit for a path");
    let limits = CallLimits { timeout: gateway.options.timeout, max_bytes: MAX_ANSWER_BYTES };
    let share = &gateway.budget.share();
    let is_about = |record: &ProviderInfo| record.addr_info.id == id;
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
