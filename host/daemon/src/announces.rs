//! Taking announces in, over HTTP and gossip.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use bytes::Bytes;
use http::StatusCode;
use http::header::{CACHE_CONTROL, RETRY_AFTER};
use tokio::sync::mpsc;
use usher_config::Config;
use usher_engine::{Admission, Refusal};
use usher_ipni::{Announce, Encoding, Keypair};
use usher_p2p::Node;

use crate::host::Host;

pub(crate) struct Reception {
    host: Arc<Host>,
    gossip: Option<Node>,
}

impl Reception {
    /// Joins the gossip network, unless `Daemon.P2PAddr` is `none`.
    pub(crate) async fn start(host: Arc<Host>, config: &Config) -> anyhow::Result<Self> {
        if config.daemon.p2p_addr.is_none() {
            return Ok(Self { host, gossip: None });
        }
        let keypair = config.keypair()?.unwrap_or_else(|| {
            tracing::warn!("the config has no Identity, so the peer ID is new at each start");
            Keypair::generate_ed25519()
        });
        let options = usher_p2p::Options {
            keypair,
            listen: config.daemon.p2p_addr.clone(),
            topic: config.assignment.pubsub_topic.clone(),
            bootstrap: config.network.bootstrap_peers.clone(),
            minimum_peers: config.network.minimum_peers,
            peering: config.network.peering_peers.clone(),
            limit_connections: !config.daemon.no_resource_manager,
            allow_private: false,
        };
        let (node, announces) = Node::start(options).await?;
        host.traffic.spawn(hear_gossip(host.clone(), announces));
        Ok(Self { host, gossip: Some(node) })
    }

    pub(crate) fn router(self) -> Router {
        let ready = concat!("assigner ready usher ", env!("CARGO_PKG_VERSION"), "\n");
        Router::new()
            .route("/announce", put(announce))
            .route("/ingest/announce", put(announce))
            .route("/health", get(async move || ([(CACHE_CONTROL, "no-cache")], ready)))
            .with_state(Arc::new(self))
    }
}

async fn announce(State(reception): State<Arc<Reception>>, body: Bytes) -> Response {
    let Reception { host, gossip } = &*reception;
    let encoding = Encoding::of(&body).as_str();
    let announce = match Announce::from_http(&body) {
        Ok(announce) => filtered(host, announce),
        Err(error) => {
            host.metrics.count_announce(encoding, "invalid");
            return (StatusCode::BAD_REQUEST, format!("{error}\n")).into_response();
        }
    };
    match admit(host, &announce, encoding) {
        Ok(admission) => {
            if let (Admission::Accepted, Some(node)) = (admission, gossip)
                && host.config.read().in_force.assignment.resend_pubsub
            {
                node.publish(&announce);
            }
            StatusCode::NO_CONTENT.into_response()
        }
        Err(refusal) => match refusal.retry_after() {
            Some(pause) => {
                let headers = [(RETRY_AFTER, pause.as_secs())];
                (StatusCode::SERVICE_UNAVAILABLE, headers, format!("{refusal}\n")).into_response()
            }
            None => (StatusCode::FORBIDDEN, format!("{refusal}\n")).into_response(),
        },
    }
}

async fn hear_gossip(host: Arc<Host>, mut announces: mpsc::Receiver<Announce>) {
    while let Some(announce) = announces.recv().await {
        // Gossip has nobody to answer; the metrics count what is refused.
        _ = admit(&host, &filtered(&host, announce), "gossip");
    }
}

fn filtered(host: &Host, mut announce: Announce) -> Arc<Announce> {
    if host.config.read().in_force.assignment.filter_ips {
        announce.retain_public_addrs();
    }
    Arc::new(announce)
}

fn admit(
    host: &Arc<Host>,
    announce: &Arc<Announce>,
    encoding: &'static str,
) -> Result<Admission, Refusal> {
    let outcome = host.drive(|engine, now| engine.handle_announce(now, announce.clone()));
    let result = match outcome {
        Ok(Admission::Accepted) => {
            host.metrics.accepted.inc();
            "accepted"
        }
        Ok(Admission::Repeat) => "duplicate",
        Err(Refusal::Denied) => "denied",
        Err(Refusal::QueuesFull) => "queues_full",
        Err(Refusal::TooManyNewPublishers) => "too_many_publishers",
        Err(Refusal::ShuttingDown) => "shutting_down",
    };
    host.metrics.count_announce(encoding, result);
    tracing::debug!(publisher = %announce.publisher, head = %announce.head, encoding, result, "announce");
    outcome
}
