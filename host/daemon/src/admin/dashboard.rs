//! The dashboard's files, built into the binary. They hold no data: the page reads the admin API.

use axum::Router;
use axum::routing::get;
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};

/// Nothing from elsewhere, nothing inline, and no way for a script to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($media_type:literal: [$($name:literal),+ $(,)?],)+) => {
        [$($(($name, $media_type, include_str!(concat!("../../dashboard/", $name)))),+),+]
    };
}

pub(super) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = files! {
        "text/html; charset=utf-8": ["index.html"],
        "text/css; charset=utf-8": ["style.css"],
        "image/svg+xml": ["icon.svg"],
        "text/javascript; charset=utf-8": [
            "api.js",
            "app.js",
            "charts.js",
            "dom.js",
            "format.js",
            "route.js",
            "widgets.js",
            "pages/activity.js",
            "pages/indexers.js",
            "pages/overview.js",
            "pages/policies.js",
            "pages/publishers.js",
        ],
    };
    files.into_iter().fold(Router::new(), |router, (name, media_type, text)| {
        let headers = [(CONTENT_TYPE, media_type), (CONTENT_SECURITY_POLICY, POLICY)];
        let path = format!("/{}", name.trim_end_matches("index.html"));
        router.route(&path, get(async move || (headers, text)))
    })
}
