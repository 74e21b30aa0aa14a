//! A stand-in for an indexer or a forward target, for tests of the host alone.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    routing::{get, post, put},
};
use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use usher_ipni::{Announce, Cid, PeerId, admin::ALREADY_ASSIGNED};
use usher_net::{CancellationToken, ServerLimits, serve};

/// Takes assignments and announces as a Go indexer does, all on one port, and indexes nothing.
#[derive(Debug)]
pub struct Stub {
    name: String,
    addr: SocketAddr,
    state: Shared,
    stop: CancellationToken,
}

/// What a [`Stub`] knows, for a test to read or change.
#[derive(Debug, Default)]
pub struct StubState {
    /// Its publishers, each with the indexer that it continues.
    pub assigned: HashMap<PeerId, Option<PeerId>>,
    /// The last announce of each publisher.
    pub heard: HashMap<PeerId, Announce>,
    /// Whether it is frozen.
    pub frozen: bool,
    /// How full it says that its disk is.
    pub usage: f64,
    /// How long it takes over each announce.
    pub delay: Duration,
}

type Shared = Arc<Mutex<StubState>>;

impl Stub {
    /// Starts one whose ID follows from `name`.
    pub async fn start(name: &str) -> anyhow::Result<Self> {
        let id = PeerId::from(&crate::Publisher::key_of(name));
        let state = Shared::new(Mutex::new(StubState { usage: 10.0, ..StubState::default() }));
        let status = async move |State(state): State<Shared>| {
            let state = state.lock();
            Json(json!({ "ID": id, "Frozen": state.frozen, "Usage": state.usage }))
        };
        let router = Router::new()
            .route("/status", get(status))
            .route("/ingest/assigned", get(assigned))
            .route("/ingest/preferred", get(StatusCode::NO_CONTENT))
            .route("/ingest/assign/{publisher}", post(assign))
            .route("/ingest/handoff/{publisher}", post(assign))
            .route("/freeze", put(async |State(state): State<Shared>| state.lock().frozen = true))
            .route("/providers", get(providers))
            .route("/announce", put(announce))
            .with_state(state.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (addr, stop) = (listener.local_addr()?, CancellationToken::new());
        tokio::spawn(serve(listener, router, ServerLimits::default(), stop.clone()));
        Ok(Self { name: name.to_owned(), addr, state, stop })
    }

    /// Where it serves every role.
    pub fn url(&self) -> String {
        format!("http://{}", self.addr)
    }

    /// Its entry in a host's `IndexerPool`.
    pub fn pool_entry(&self) -> Value {
        let url = self.url();
        json!({ "Name": self.name, "AdminURL": url, "FindURL": url, "IngestURL": url })
    }

    /// It answers nothing while this is held.
    pub fn state(&self) -> MutexGuard<'_, StubState> {
        self.state.lock()
    }

    /// The announce of a publisher that exists only as a number.
    pub fn announcement(publisher: u64) -> Announce {
        let addr = usher_ipni::Addr::http(([127, 0, 0, 1], 9).into());
        let head = Cid::of(Cid::DAG_JSON, &publisher.to_le_bytes());
        Announce::new(PeerId::from_seed(publisher), head, vec![addr])
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

async fn assigned(State(state): State<Shared>) -> Json<Value> {
    let entry = |(publisher, from)| json!({ "Publisher": publisher, "Continued": from });
    Json(state.lock().assigned.iter().map(entry).collect())
}

async fn providers(State(state): State<Shared>) -> Json<Value> {
    let state = state.lock();
    let record = |announce: &Announce| {
        let peer = json!({ "ID": announce.publisher, "Addrs": announce.addrs });
        let frozen_at = state.frozen.then_some(announce.head);
        json!({ "AddrInfo": peer, "Publisher": peer, "FrozenAt": frozen_at })
    };
    Json(state.heard.values().map(record).collect())
}

async fn assign(
    State(state): State<Shared>,
    Path(publisher): Path<PeerId>,
    handoff: Bytes,
) -> (StatusCode, &'static str) {
    let mut state = state.lock();
    if state.frozen {
        return (StatusCode::INTERNAL_SERVER_ERROR, "");
    }
    if state.assigned.contains_key(&publisher) {
        return (StatusCode::BAD_REQUEST, ALREADY_ASSIGNED);
    }
    let handoff = serde_json::from_slice::<usher_ipni::admin::HandoffRequest>(&handoff);
    state.assigned.insert(publisher, handoff.ok().and_then(|handoff| handoff.frozen_id));
    (StatusCode::OK, "")
}

async fn announce(State(state): State<Shared>, body: Bytes) -> StatusCode {
    let Ok(announce) = Announce::from_http(&body) else { return StatusCode::BAD_REQUEST };
    let delay = state.lock().delay;
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    state.lock().heard.insert(announce.publisher, announce);
    StatusCode::NO_CONTENT
}
