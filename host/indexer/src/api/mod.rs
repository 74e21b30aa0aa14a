//! The three HTTP ports: find, ingest and admin.

mod ad_status;
mod admin;
mod find;
mod ingest;
mod metrics;
mod state;

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequestParts, Path, State};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use serde::Serialize;
use usher_ipni::lookup::{json_response, text_response};
use usher_ledger::Refusal;

pub(crate) use self::state::Api;
pub(crate) use self::{admin::router as admin, find::router as find, ingest::router as ingest};
use crate::readers::Busy;
use crate::store;
use crate::sync::Rejection;

type Router = axum::Router<Arc<Api>>;
type Node = State<Arc<Api>>;
type Reply = Result<Response, Failure>;

/// A reply that says in plain text why a request was not carried out.
#[derive(Debug)]
struct Failure(StatusCode, String);

/// The one parameter of a path, parsed.
struct Param<T>(T);

impl<T: FromStr<Err: Display>, S: Send + Sync> FromRequestParts<S> for Param<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let Path(text) =
            Path::<String>::from_request_parts(parts, state).await.map_err(bad_request)?;
        text.parse().map(Self).map_err(bad_request)
    }
}

fn bad_request(why: impl Display) -> Failure {
    Failure(StatusCode::BAD_REQUEST, why.to_string())
}

fn respond(response: http::Response<Bytes>) -> Response {
    response.map(Body::from)
}

fn json(body: &impl Serialize) -> Response {
    respond(json_response(serde_json::to_vec(body).expect("replies are plain data")))
}

/// Go answers 204 where there is nothing to list.
fn json_unless_empty(body: &impl Serialize, is_empty: bool) -> Response {
    if is_empty { StatusCode::NO_CONTENT.into_response() } else { json(body) }
}

async fn health() -> Response {
    respond(text_response(StatusCode::OK, concat!("ready usher ", env!("CARGO_PKG_VERSION"))))
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = respond(text_response(self.0, self.1));
        if self.0 == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("5"));
        }
        response
    }
}

impl From<store::Error> for Failure {
    fn from(error: store::Error) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl From<usher_ledger::Error> for Failure {
    fn from(error: usher_ledger::Error) -> Self {
        store::Error::from(error).into()
    }
}

impl From<Busy> for Failure {
    fn from(busy: Busy) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, busy.to_string())
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal {
            Refusal::AlreadyAssigned => StatusCode::BAD_REQUEST,
            Refusal::NotAssigned => StatusCode::NOT_FOUND,
            // What Go answers.
            Refusal::Frozen => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, refusal.to_string())
    }
}

impl From<Rejection> for Failure {
    fn from(rejection: Rejection) -> Self {
        let status = match rejection {
            Rejection::Blocked | Rejection::Refused(_) => StatusCode::FORBIDDEN,
            Rejection::Busy | Rejection::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, rejection.to_string())
    }
}
