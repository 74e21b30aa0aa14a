//! One address for a whole pool: each lookup goes to every indexer, and the answers are merged.
//!
//! The gateway stores no index, so all that it knows of a miss is that every backend said so. A
//! backend that could not say makes the answer an error, or marks it as partial: see [`Tally`].
//!
//! [`Tally`]: tally::Tally

mod ad_status;
mod backend;
mod budget;
mod directory;
mod health;
mod lookups;
mod merge;
mod metrics;
mod pool;
mod records;
mod routes;
mod tally;

use std::{path::PathBuf, sync::Arc, time::Duration};

use http::HeaderValue;
use tokio::{net::TcpListener, task::JoinSet};
use usher_ipni::find::AdStatusBatch;
use usher_net::{CancellationToken, ServerLimits};

pub use self::backend::{InvalidOrigin, Origin};
use self::{budget::Budget, directory::Directory, metrics::Metrics, pool::Pool};

/// Whom to ask, how long to wait, and what to tell caches.
#[derive(Clone, Debug)]
pub struct Options {
    /// The find servers to ask, beside those in `config`.
    pub backends: Vec<Origin>,
    /// The servers to ask for provider records. If there are none, all backends are asked.
    pub providers_backends: Vec<Origin>,
    /// A file to follow: the host's config, or a JSON list of URLs.
    pub config: Option<PathBuf>,
    /// How long a backend may take over a JSON answer.
    pub timeout: Duration,
    /// How long a backend may take over a streamed answer, or its list of providers.
    pub stream_timeout: Duration,
    /// How often provider lists are read when nobody asks for them.
    pub providers_refresh: Duration,
    /// The `Cache-Control` of a complete answer with results.
    pub cache_hits: HeaderValue,
    /// The `Cache-Control` of a complete answer without results.
    pub cache_misses: HeaderValue,
}

/// A gateway that knows its backends, and is ready to serve.
pub struct Gateway {
    options: Options,
    pool: Pool,
    directory: Directory,
    budget: Budget,
    metrics: Arc<Metrics>,
}

impl Gateway {
    /// Reads the config file, if there is one. No backend need be up.
    pub fn new(options: Options) -> anyhow::Result<Self> {
        let metrics = Arc::new(Metrics::new());
        let pool = Pool::new(&options, metrics.clone())?;
        Ok(Self { options, pool, directory: Directory::new(), budget: Budget::new(), metrics })
    }

    /// Serves until `shutdown`, then lets the requests under way finish.
    pub async fn serve(
        self,
        find: TcpListener,
        metrics: Option<TcpListener>,
        shutdown: CancellationToken,
    ) {
        let gateway = Arc::new(self);
        let limits = ServerLimits { max_body: AdStatusBatch::MAX_LEN, ..ServerLimits::default() };
        let mut background = JoinSet::new();
        if let Some(listener) = metrics {
            let router = usher_net::metrics::router(gateway.metrics.registry.clone());
            background.spawn(usher_net::serve(listener, router, limits, shutdown.clone()));
        }
        let this = gateway.clone();
        background.spawn(async move {
            tokio::join!(
                this.pool.follow_file(),
                this.directory.refresh(&this.pool, &this.options)
            );
        });
        usher_net::serve(find, routes::router(gateway), limits, shutdown).await;
    }
}
