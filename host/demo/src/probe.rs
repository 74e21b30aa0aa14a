//! Asking running processes questions, as a client would.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use axum::http::{Request, Response, StatusCode};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
use usher_ipni::{
    base58,
    find::{FindResponse, ProviderResult},
};
use usher_net::{CallLimits, Client};

/// Long enough for a debug build on a loaded machine.
const PATIENCE: Duration = Duration::from_secs(60);
const LIMITS: CallLimits = CallLimits { timeout: Duration::from_secs(30), max_bytes: 64 << 20 };

thread_local! {
    /// Connections belong to the runtime that opened them, and each test thread has its own.
    static CLIENT: Client = Client::new();
}

/// Sends one request. A reply with any status is not an error.
pub async fn call(
    method: &str,
    url: &str,
    body: impl Into<Bytes>,
) -> anyhow::Result<Response<Bytes>> {
    let request = Request::builder().method(method).uri(url).body(body.into())?;
    let client = CLIENT.with(Client::clone);
    client.send(request, LIMITS).await.with_context(|| format!("{method} {url}"))
}

/// Gets `url` and reads the reply as JSON. A 204, which stands for an empty list, reads as `[]`.
pub async fn get_json<T: DeserializeOwned>(url: &str) -> anyhow::Result<T> {
    let response = successful(call("GET", url, "").await?, url)?;
    let body =
        if response.status() == StatusCode::NO_CONTENT { &b"[]"[..] } else { response.body() };
    serde_json::from_slice(body).with_context(|| format!("GET {url}"))
}

/// What the indexer or gateway at `url` has for `multihash`, which is nothing after a 404.
pub async fn lookup(url: &str, multihash: &[u8]) -> anyhow::Result<Vec<ProviderResult>> {
    let url = format!("{url}/multihash/{}", base58::encode(multihash));
    let response = call("GET", &url, "").await?;
    if response.status() == StatusCode::NOT_FOUND {
        return Ok(Vec::new());
    }
    let found: FindResponse = serde_json::from_slice(successful(response, &url)?.body())?;
    Ok(found.multihash_results.into_iter().flat_map(|result| result.provider_results).collect())
}

/// Repeats `attempt` until it succeeds. After a minute it gives up, with the last error.
pub async fn eventually<T>(
    what: &str,
    mut attempt: impl AsyncFnMut() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) if Instant::now() > deadline => {
                bail!("gave up waiting for {what}: {error:#}")
            }
            Err(_) => sleep(Duration::from_millis(25)).await,
        }
    }
}

pub(crate) fn successful(response: Response<Bytes>, url: &str) -> anyhow::Result<Response<Bytes>> {
    let (status, body) = (response.status(), response.body());
    ensure!(status.is_success(), "{url}: {status}: {}", String::from_utf8_lossy(body).trim());
    Ok(response)
}
