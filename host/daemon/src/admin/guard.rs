//! Who may use the admin port.
//!
//! With a token, whoever presents it may: a browser never sends one unasked. Without one the port
//! is on loopback, where the threat is a web page in the operator's browser. Such a page either
//! calls across sites, which its headers show, or points its own name at loopback, which shows in
//! `Host`.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, StatusCode};
use subtle::ConstantTimeEq;
use usher_config::Secret;
use usher_net::ListenAddr;

use super::Refusal;

/// Keep other sites from framing or embedding what the port serves, and a page from loading
/// anything from elsewhere. A handler may set its own.
const PROTECTIVE_HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(crate) struct Guard {
    token: Option<Secret>,
    on_loopback: bool,
}

impl Guard {
    /// Refuses an address that others could reach, unless there is a token.
    pub(crate) fn new(addr: &ListenAddr, token: Option<Secret>) -> anyhow::Result<Self> {
        let on_loopback = addr.host_port().is_none_or(|(host, _)| {
            host.eq_ignore_ascii_case("localhost")
                || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
        });
        anyhow::ensure!(
            on_loopback || token.is_some(),
            "the admin API on {addr} would let anyone on the network steer the pool; set \
             Daemon.AdminToken or USHER_ADMIN_TOKEN to a long random text, or listen on 127.0.0.1"
        );
        Ok(Self { token, on_loopback })
    }

    fn admit(&self, path: &str, headers: &HeaderMap) -> Result<(), Refusal> {
        let is_metrics = path.starts_with("/metrics");
        // The rest is the dashboard's files and the API's description, which tell nothing.
        if !is_metrics && !path.starts_with("/api/") {
            return Ok(());
        }
        let header = |name: &str| headers.get(name).map(|it| it.to_str().unwrap_or_default());
        if let Some(token) = &self.token {
            let offered = header(AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
            if offered.is_some_and(|(scheme, offered)| {
                scheme.eq_ignore_ascii_case("bearer")
                    && offered.trim().as_bytes().ct_eq(token.expose().as_bytes()).into()
            }) {
                return Ok(());
            }
            if !(is_metrics && self.on_loopback) {
                let why = "this needs the host's admin token, as `Authorization: Bearer TOKEN`";
                return Err(Refusal::new(StatusCode::UNAUTHORIZED, why));
            }
        }
        let host = header(HOST.as_str());
        if !host.is_none_or(is_beyond_dns) {
            let why = "without a token, call the admin port localhost or by its IP address";
            return Err(Refusal::new(StatusCode::FORBIDDEN, why));
        }
        let is_own =
            |origin: &str| origin.split_once("://").is_some_and(|(_, it)| host == Some(it));
        let site = header("sec-fetch-site").unwrap_or("none");
        if !header(ORIGIN.as_str()).is_none_or(is_own) || !matches!(site, "none" | "same-origin") {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "other sites may not use the admin API",
            ));
        }
        Ok(())
    }
}

pub(super) async fn check(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match guard.admit(request.uri().path(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    for (name, value) in PROTECTIVE_HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Whether nobody else's DNS can have led a browser to `host`.
fn is_beyond_dns(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(ip: &str, token: Option<&str>, path: &str, header: (&'static str, &str)) -> u16 {
        let addr = format!("{ip}:3010").parse().unwrap();
        let guard = Guard::new(&addr, token.and_then(Secret::new)).unwrap();
        let mut headers = HeaderMap::new();
        headers.insert(HOST, "localhost:3010".parse().unwrap());
        headers.insert(header.0, header.1.parse().unwrap());
        guard.admit(path, &headers).map_or_else(|it| it.into_response().status().as_u16(), |()| 200)
    }

    #[test]
    fn without_a_token_only_the_ports_own_pages_and_programs_get_in() {
        for (header, expected) in [
            (("host", "127.0.0.1:3010"), 200),
            (("host", "[::1]:3010"), 200),
            (("host", "rebound.example:3010"), 403),
            (("host", "localhost.example"), 403),
            (("origin", "http://localhost:3010"), 200),
            (("origin", "http://localhost:8080"), 403),
            (("origin", "null"), 403),
            (("sec-fetch-site", "same-origin"), 200),
            (("sec-fetch-site", "same-site"), 403),
            (("sec-fetch-site", "cross-site"), 403),
        ] {
            for path in ["/api/v1/status", "/metrics"] {
                assert_eq!(status("127.0.0.1", None, path, header), expected, "{header:?}");
            }
        }
    }

    #[test]
    fn a_token_guards_all_but_metrics_on_loopback() {
        for (ip, path, offered, expected) in [
            ("127.0.0.1", "/api/v1/status", "bearer secret", 200),
            ("127.0.0.1", "/api/v1/status", "Bearer secre", 401),
            ("127.0.0.1", "/metrics", "", 200),
            ("0.0.0.0", "/metrics", "", 401),
            ("0.0.0.0", "/metrics", "Bearer secret", 200),
        ] {
            assert_eq!(status(ip, Some("secret"), path, ("authorization", offered)), expected);
        }
        assert!(Guard::new(&":3010".parse().unwrap(), None).is_err());
    }
}
