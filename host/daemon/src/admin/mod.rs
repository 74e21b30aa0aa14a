//! The admin port: the API, its description, metrics and the dashboard.

mod commands;
mod dashboard;
mod explain;
mod guard;
mod policies;
mod publishers;
mod status;

use std::fmt::Display;
use std::sync::Arc;

use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
pub(crate) use guard::Guard;
use http::StatusCode;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use usher_engine::CommandError;
use usher_ipni::PeerId;
use usher_net::ServerLimits;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};

use crate::host::Host;
use crate::{api, metrics};

type Answer<T> = Result<Json<T>, Refusal>;
type HostState = axum::extract::State<Arc<Host>>;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "usher admin API",
        description = "Watches and steers one host. Times are milliseconds since the Unix epoch. \
            A refusal has a 4xx or 5xx status and an `Error` body. The token is needed only if \
            the host has one."
    ),
    servers((url = "/api/v1")),
    security((), ("token" = [])),
    components(schemas(api::Error, api::EventKind, api::PublisherState)),
    paths(
        status::status,
        status::indexer,
        status::trends,
        status::events,
        publishers::list,
        explain::explain,
        commands::command,
        commands::progress,
        commands::rebalance,
        policies::list,
        policies::module,
        policies::enforce,
        policies::roll_back,
        policies::start_shadow,
        policies::stop_shadow,
        policies::replay,
    )
)]
struct Description;

pub(crate) fn router(host: Arc<Host>, guard: Guard) -> Router {
    let api = Router::new()
        .route("/status", get(status::status))
        .route("/indexers/{name}", get(status::indexer))
        .route("/trends", get(status::trends))
        .route("/events", get(status::events))
        .route("/publishers", get(publishers::list))
        .route("/publishers/{id}", get(explain::explain))
        .route("/commands", post(commands::command))
        .route("/commands/progress", post(commands::progress))
        .route("/rebalance", post(commands::rebalance))
        .route("/policies", get(policies::list))
        .route("/policies/{kind}/module", get(policies::module))
        .route("/policies/use", post(policies::enforce))
        .route("/policies/rollback", post(policies::roll_back))
        .route("/policies/shadow", post(policies::start_shadow))
        .route("/policies/shadow/stop", post(policies::stop_shadow))
        .route("/policies/replay", post(policies::replay))
        .fallback(async || StatusCode::NOT_FOUND)
        .layer(middleware::from_fn(errors_as_json));
    Router::new()
        .nest("/api/v1", api)
        .route("/openapi.json", get(async || Json(description())))
        .route("/health", get(async || "ok\n"))
        .merge(metrics::router())
        .merge(dashboard::router())
        .layer(middleware::from_fn_with_state(Arc::new(guard), guard::check))
        .with_state(host)
}

/// Room for a policy of 48 MiB in base64.
pub(crate) fn limits() -> ServerLimits {
    ServerLimits { max_body: 64 << 20, max_connections: 256, ..ServerLimits::default() }
}

fn description() -> utoipa::openapi::OpenApi {
    let mut description = Description::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("token", bearer);
    description
}

/// axum words its own refusals as plain text.
async fn errors_as_json(request: Request, next: Next) -> Response {
    let response = next.run(request).await;
    let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|it| it == "application/json");
    if response.status().is_success() || is_json {
        return response;
    }
    let (mut head, body) = response.into_parts();
    head.headers.remove(CONTENT_TYPE);
    head.headers.remove(CONTENT_LENGTH);
    let refusal = match axum::body::to_bytes(body, 4096).await {
        Ok(text) if !text.is_empty() => Refusal::new(head.status, String::from_utf8_lossy(&text)),
        _ => Refusal::new(head.status, format!("{}; see /openapi.json", head.status)),
    };
    (head, refusal).into_response()
}

struct Refusal {
    status: StatusCode,
    error: String,
}

impl Refusal {
    fn new(status: StatusCode, error: impl Display) -> Self {
        Self { status, error: format!("{error:#}") }
    }

    /// The request makes sense, but cannot be met as things are.
    fn conflict(error: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, error)
    }
}

impl From<CommandError> for Refusal {
    fn from(error: CommandError) -> Self {
        match error {
            CommandError::UnknownIndexer(_) => Self::new(StatusCode::NOT_FOUND, error),
            _ => Self::conflict(error),
        }
    }
}

impl From<std::io::Error> for Refusal {
    fn from(error: std::io::Error) -> Self {
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            format!("cannot read the state folder: {error}"),
        )
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Json(api::Error { error: self.error })).into_response()
    }
}

fn peer_id(text: &str) -> Result<PeerId, Refusal> {
    text.trim().parse().map_err(|_| {
        let error = format!("{text:?} is not a peer ID, such as 12D3KooW… or Qm…");
        Refusal::new(StatusCode::BAD_REQUEST, error)
    })
}
