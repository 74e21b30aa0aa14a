//! What became of advertisements, which the find and ingest ports both tell.

use axum::extract::State;
use axum::response::Response;
use bytes::Bytes;
use http::HeaderValue;
use http::header::CACHE_CONTROL;
use itertools::Itertools;
use usher_ipni::Cid;
use usher_ipni::find::{AdStatusBatch, check_ad_cid};
use usher_ipni::lookup::json_response;
use usher_ledger::Query;

use super::{Node, Param, Reply, bad_request, json, respond};
use crate::readers::Reading;

pub(super) async fn one(State(api): Node, Param(ad): Param<Cid>) -> Reply {
    let ad = check_ad_cid(ad).map_err(bad_request)?;
    let status = api.read(Reading::Point, move |api| api.store().ad_status(ad)).await??;
    Ok(uncached(json(&status)))
}

pub(super) async fn batch(State(api): Node, body: Bytes) -> Reply {
    let batch = AdStatusBatch::parse(&body).map_err(bad_request)?;
    api.read(Reading::Scan, move |api| {
        let statuses = batch.ads().map(|ad| api.store().ad_status(ad)).try_collect()?;
        Ok(uncached(respond(json_response(batch.reply(statuses)))))
    })
    .await?
}

fn uncached(mut response: Response) -> Response {
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
