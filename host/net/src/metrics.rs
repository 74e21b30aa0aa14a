//! Prometheus exposition.

use std::sync::Arc;

use axum::Router;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::runtime::Handle;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Serves `registry` at `/metrics`, and at `/metrics/` as the Go indexer does.
pub fn router(registry: Arc<Registry>) -> Router {
    let scrape = get(async move || response(&registry, &[Handle::current()]));
    Router::new().route("/metrics", scrape.clone()).route("/metrics/", scrape)
}

/// The answer to one scrape: `registry`, and the tasks of the process's `runtimes`.
pub fn response(registry: &Registry, runtimes: &[Handle]) -> Response {
    let tasks: usize = runtimes.iter().map(|runtime| runtime.metrics().num_alive_tasks()).sum();
    let mut common = Registry::default();
    common.register("usher_tasks", "Asynchronous tasks alive", ConstGauge::new(tasks as i64));
    let mut text = String::new();
    match encode_registry(&mut text, &common).and_then(|()| encode(&mut text, registry)) {
        Ok(()) => ([(CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(_) => {
            (StatusCode::INTERNAL_SERVER_ERROR, "cannot encode the metrics\n").into_response()
        }
    }
}
