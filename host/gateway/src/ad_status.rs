//! What became of advertisements, according to the backend that got furthest with each.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use http::{Response, StatusCode, header, uri::PathAndQuery};
use tokio::time::timeout;
use usher_ipni::{
    Cid,
    find::{AdState, AdStatus, AdStatusBatch, check_ad_cid},
    lookup::{JSON, json_response, text_response},
};
use usher_net::{CallError, CallLimits, Reply};

use crate::{
    Gateway,
    backend::{Backend, Failure},
    budget::Share,
    tally::{NO_STORE, Tally},
};

const PATH: &str = "/sync/status/ad";
/// Room for a full batch with a long reason in each status.
const MAX_REPLY_BYTES: usize = 1 << 20;
/// How many requests one batch may have under way at a backend that lacks the batch route.
const SINGLES_AT_ONCE: usize = 8;

/// A backend's status for each advertisement asked about, or `None` if it does not report on any.
type Report = Result<Option<Vec<AdStatus>>, Failure>;

/// `GET /sync/status/ad/{cid}`
pub(crate) async fn single(gateway: &Gateway, ad: &str) -> Response<Bytes> {
    let ad = match ad.parse().map_err(|_| "not a CID").and_then(check_ad_cid) {
        Ok(ad) => ad,
        Err(why) => return text_response(StatusCode::BAD_REQUEST, why),
    };
    let (members, asker) = (gateway.pool.members(), Asker::new(gateway));
    let reports = join_all(members.lookups.iter().map(|backend| asker.singly(backend, vec![ad])));
    respond(&reports.await, 1, |statuses| serde_json::json!(statuses[0]).to_string().into())
}

/// `POST /sync/status/ad`
pub(crate) async fn batch(gateway: &Gateway, body: Body) -> Response<Bytes> {
    let body = to_bytes(body, AdStatusBatch::MAX_LEN).await.map_err(|error| error.to_string());
    let batch = match body.and_then(|body| AdStatusBatch::parse(&body)) {
        Ok(batch) => batch,
        Err(why) => return text_response(StatusCode::BAD_REQUEST, why),
    };
    let count = batch.ads().count();
    if count == 0 {
        return json_response(batch.reply(Vec::new()));
    }
    let (members, asker) = (gateway.pool.members(), Asker::new(gateway));
    let request = batch.request().into();
    let reports = members.lookups.iter().map(|backend| asker.together(backend, &batch, &request));
    respond(&join_all(reports).await, count, |statuses| batch.partial_reply(statuses))
}

/// Has `write` make a body of the statuses of `count` advertisements, if any of them is certain.
fn respond(
    reports: &[Report],
    count: usize,
    write: impl FnOnce(Vec<Option<AdStatus>>) -> Vec<u8>,
) -> Response<Bytes> {
    let (mut asked, mut informed) = (Tally::new(reports.len()), Tally::new(reports.len()));
    for report in reports {
        asked.add(report);
        // A Go indexer has these routes on its ingest port only, so its 404 says nothing.
        informed.add(&report.iter().flatten().next().ok_or(Failure::Skipped));
    }
    // A backend that failed might be further along with any that is not indexed.
    let certain = |index| {
        furthest(reports.iter().flatten().flatten().map(|statuses: &Vec<_>| &statuses[index]))
            .filter(|status| status.indexed || asked.is_complete())
    };
    let statuses: Vec<_> = (0..count).map(certain).collect();
    let are_indexed = statuses.iter().all(|it| it.as_ref().is_some_and(|status| status.indexed));
    let mut response = if statuses.iter().any(Option::is_some) {
        json_response(write(statuses))
    } else if asked.is_complete() {
        let why = "no indexer in the pool reports on advertisements at its find port";
        text_response(StatusCode::NOT_IMPLEMENTED, why)
    } else {
        return asked.outage();
    };
    response.headers_mut().insert(header::CACHE_CONTROL, NO_STORE);
    if !are_indexed {
        informed.label(response.headers_mut(), &NO_STORE);
    }
    response
}

fn furthest<'a>(statuses: impl Iterator<Item = &'a AdStatus>) -> Option<AdStatus> {
    let best = statuses.max_by_key(|status| {
        // A frozen indexer has left the advertisement to its successor.
        let is_responsible = !status.frozen && status.state > Some(AdState::Unknown);
        (status.indexed, is_responsible, status.state)
    });
    let mut best = best?.clone();
    // Older backends say this only in `State` and `Reason`.
    if best.state == Some(AdState::Skipped) {
        best.skipped = true;
        best.skip_reason = best.skip_reason.or_else(|| best.reason.clone());
    }
    Some(best)
}

/// Asks backends on behalf of one request.
struct Asker {
    limits: CallLimits,
    share: Share,
}

impl Asker {
    fn new(gateway: &Gateway) -> Self {
        let limits = CallLimits { timeout: gateway.options.timeout, max_bytes: MAX_REPLY_BYTES };
        Self { limits, share: gateway.budget.share() }
    }

    async fn together(
        &self,
        backend: &Arc<Backend>,
        batch: &AdStatusBatch,
        request: &Bytes,
    ) -> Report {
        let read = |response: Response<Reply>| async move {
            let body = self.share.body(response.into_body()).await?;
            batch.read_reply(&body).map_err(Failure::invalid)
        };
        let path = PathAndQuery::from_static(PATH);
        if let Some(statuses) = backend.post(&path, request, self.limits, read).await? {
            return Ok(Some(statuses));
        }
        let report = timeout(self.limits.timeout, self.singly(backend, batch.ads().collect()));
        report.await.map_err(|_| CallError::Timeout(self.limits.timeout))?
    }

    async fn singly(&self, backend: &Arc<Backend>, ads: Vec<Cid>) -> Report {
        // The first answer shows whether the others are worth asking for.
        let Some(first) = self.one(backend, ads[0]).await? else { return Ok(None) };
        let rest = stream::iter(ads).skip(1).map(|ad| self.one(backend, ad));
        let rest: Vec<_> = rest.buffered(SINGLES_AT_ONCE).try_collect().await?;
        Ok([Some(first)].into_iter().chain(rest).collect())
    }

    async fn one(&self, backend: &Arc<Backend>, ad: Cid) -> Result<Option<AdStatus>, Failure> {
        let read = |response: Response<Reply>| async move {
            let body = self.share.body(response.into_body()).await?;
            let status: AdStatus = serde_json::from_slice(&body).map_err(Failure::invalid)?;
            let other = || Failure::invalid("it is about another advertisement");
            (status.ad == ad).then_some(status).ok_or_else(other)
        };
        let path = format!("{PATH}/{ad}").try_into().expect("a CID is fit for a path");
        backend.ask(&path, JSON, self.limits, read).await
    }
}
