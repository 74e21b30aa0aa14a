//! Indexers run in this process, and are driven over HTTP as publishers and hosts drive them.

mod carried;
mod find;
mod freeze;
mod gaps;
mod handoff;
mod ingest;
mod recorded;
mod safety;
mod slow;
mod stored;
mod transport;
mod upgraded;

use std::time::Duration;

use anyhow::{Result, ensure};
use axum::Router;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tokio::net::TcpListener;
use usher_demo::{Content, Publisher, call, eventually, get_json, lookup};
use usher_indexer::{Indexer, Options};
use usher_ipni::admin::{Coverage, PublisherStats, Status};
use usher_ipni::find::{AdState, AdStatus, ProviderInfo, ProviderResult};
use usher_ipni::{Addr, Announce, Cid, PeerId};
use usher_net::{CancellationToken, ServerLimits};

/// An indexer that may fetch from loopback, and does not freeze at the test machine's usage.
struct Node {
    indexer: Indexer,
    options: Options,
    folder: TempDir,
}

impl Node {
    async fn start() -> Result<Self> {
        Self::start_with(|_| {}).await
    }

    async fn start_with(configure: impl FnOnce(&mut Options)) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut options = Options::new(folder.path());
        (options.allow_private_publishers, options.freeze_at_percent) = (true, None);
        configure(&mut options);
        Ok(Self { indexer: Indexer::start(options.clone()).await?, options, folder })
    }

    async fn pooled(assigned: &[&Publisher]) -> Result<Self> {
        let node = Self::start_with(|options| options.use_assigner = true).await?;
        for publisher in assigned {
            node.command("POST", &format!("/ingest/assign/{}", publisher.id()), "").await?;
        }
        Ok(node)
    }

    async fn restart(self) -> Result<Self> {
        self.indexer.stop().await;
        Ok(Self { indexer: Indexer::start(self.options.clone()).await?, ..self })
    }

    fn find(&self, path: &str) -> String {
        format!("http://{}{path}", self.indexer.find_addr().unwrap())
    }

    fn ingest(&self, path: &str) -> String {
        format!("http://{}{path}", self.indexer.ingest_addr().unwrap())
    }

    fn admin(&self, path: &str) -> String {
        format!("http://{}{path}", self.indexer.admin_addr().unwrap())
    }

    /// The status and text of the reply to an admin call.
    async fn ask(&self, method: &str, path: &str, body: impl Into<Bytes>) -> Result<(u16, String)> {
        let reply = call(method, &self.admin(path), body).await?;
        Ok((reply.status().as_u16(), String::from_utf8_lossy(reply.body()).into()))
    }

    async fn command(&self, method: &str, path: &str, body: impl Into<Bytes>) -> Result<()> {
        let (status, text) = self.ask(method, path, body).await?;
        ensure!(matches!(status, 200 | 202), "{method} {path}: {status} {text}");
        Ok(())
    }

    async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        get_json(&self.admin(path)).await
    }

    async fn status(&self) -> Result<Status> {
        self.read("/status").await
    }

    async fn stats(&self, publisher: PeerId) -> Result<PublisherStats> {
        self.read(&format!("/ingest/publishers/{publisher}")).await
    }

    async fn provider(&self, id: PeerId) -> Result<ProviderInfo> {
        get_json(&self.find(&format!("/providers/{id}"))).await
    }

    async fn ad_status(&self, ad: Cid) -> Result<AdStatus> {
        get_json(&self.find(&format!("/sync/status/ad/{ad}"))).await
    }

    async fn announce(&self, announce: &Announce) -> Result<u16> {
        Ok(call("PUT", &self.ingest("/announce"), announce.to_http()).await?.status().as_u16())
    }

    /// Announces the publisher's head, and waits until that has been dealt with.
    async fn sync(&self, publisher: &Publisher) -> Result<()> {
        publisher.announce(&self.ingest("")).await?;
        self.await_ad(publisher.head().unwrap(), &[AdState::Indexed, AdState::Skipped]).await
    }

    async fn await_ad(&self, ad: Cid, states: &[AdState]) -> Result<()> {
        eventually("an advertisement", async || {
            let status = self.ad_status(ad).await?;
            ensure!(states.contains(&status.state.unwrap()), "{status:?}");
            Ok(())
        })
        .await
    }

    async fn await_indexed(&self, content: &Content) -> Result<()> {
        self.await_ad(content.ad, &[AdState::Indexed]).await?;
        ensure!(self.holds(content).await?, "{} is indexed but not found", content.context);
        Ok(())
    }

    async fn await_coverage(&self, publisher: PeerId, expected: Coverage) -> Result<()> {
        eventually("a coverage", async || {
            let coverage = self.stats(publisher).await?.coverage;
            ensure!(coverage == expected, "{coverage:?}");
            Ok(())
        })
        .await
    }

    async fn await_error(&self, publisher: PeerId) -> Result<String> {
        let error = async || self.stats(publisher).await?.last_error.ok_or(anyhow::anyhow!("none"));
        eventually("an error", error).await
    }

    /// What the last multihash of `content` leads to.
    async fn results(&self, content: &Content) -> Result<Vec<ProviderResult>> {
        lookup(&self.find(""), content.multihashes.last().unwrap()).await
    }

    async fn holds(&self, content: &Content) -> Result<bool> {
        Ok(self.results(content).await?.iter().any(|result| result.context_id == content.context))
    }
}

/// Serves `router` on loopback until the test ends.
async fn serve(router: Router) -> Result<Addr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let addr = Addr::http(listener.local_addr()?);
    let forever = CancellationToken::new();
    tokio::spawn(usher_net::serve(listener, router, ServerLimits::default(), forever));
    Ok(addr)
}

/// Serves `publisher`'s chain at another address, under `path`.
fn mirror(publisher: &Publisher, path: &str) -> Router {
    let origin = publisher.addr().to_url().unwrap();
    let relay = async move |axum::extract::Path(name): axum::extract::Path<String>| {
        let url = format!("{origin}/ipni/v1/ad/{name}");
        call("GET", &url, "").await.unwrap().map(axum::body::Body::from)
    };
    Router::new().route(&format!("{path}/{{name}}"), axum::routing::get(relay))
}

async fn endless_body() -> axum::body::Body {
    let spaces = Bytes::from(vec![b' '; 1 << 16]);
    axum::body::Body::from_stream(futures::stream::repeat(Ok::<_, String>(spaces)))
}

async fn await_fetch(publisher: &Publisher, block: Cid) -> Result<()> {
    eventually("a fetch", async || {
        ensure!(publisher.fetches(block) > 0);
        Ok(())
    })
    .await
}

/// Gives an indexer time to do something that it must not.
async fn pause() {
    tokio::time::sleep(Duration::from_millis(300)).await;
}
