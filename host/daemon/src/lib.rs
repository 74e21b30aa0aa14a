//! The host: drives the engine against real indexers and policies.
//!
//! All knowledge of the pool is in one [`usher_engine::Engine`] behind one lock (`host`). Announces
//! (`announces`), replies (`calls`), policies' answers (`deciding`), config changes (`reload`) and
//! operators' commands (`admin`) go in; whatever the engine then asks for is set going before the
//! caller moves on. Nothing waits for the network, the disk or a policy while holding the lock.

mod admin;
mod announces;
pub mod api;
mod calls;
mod deciding;
mod decisions;
mod history;
mod host;
mod journal;
mod metrics;
mod policies;
mod question;
mod reload;
mod state;
mod trends;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use usher_config::{Config, Problem, Secret};
use usher_net::{CancellationToken, FileWatcher, ListenAddr, ServerLimits, serve};

use crate::announces::Reception;
use crate::host::Host;
use crate::reload::Reloader;
use crate::state::StateDir;

/// Tells commands where the admin API is, whatever flags the host was started with.
const ADMIN_URL_FILE: &str = "admin-url";
/// The policies get this long to load before announces are taken in, to wait for them.
const POLICY_HEAD_START: Duration = Duration::from_secs(1);
/// Within the 30 s that Kubernetes allows by default.
const DRAIN_LIMIT: Duration = Duration::from_secs(25);

/// The config file, and what overrides it.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The file.
    pub config: PathBuf,
    /// In place of `Daemon.HTTPAddr`.
    pub listen_http: Option<ListenAddr>,
    /// In place of `Daemon.P2PAddr`.
    pub listen_p2p: Option<ListenAddr>,
    /// In place of `Daemon.AdminAddr`.
    pub listen_admin: Option<ListenAddr>,
    /// In place of `Daemon.AdminToken`.
    pub admin_token: Option<Secret>,
    /// In place of `Daemon.StateDir`.
    pub state_dir: Option<PathBuf>,
}

/// A running host. Its threads last as long as the process, so a process runs one. The program
/// must also answer to [`usher_sandbox::COMPILE_COMMAND`].
pub struct Daemon {
    host: Arc<Host>,
    announce_addr: Option<SocketAddr>,
    admin_addr: Option<SocketAddr>,
    shutdown: CancellationToken,
    tasks: JoinSet<()>,
}

impl Options {
    fn load_config(&self) -> Result<Config, Problem> {
        let mut config = Config::load(&self.config)?;
        let (options, daemon) = (self.clone(), config.daemon);
        config.daemon = usher_config::Daemon {
            http_addr: options.listen_http.unwrap_or(daemon.http_addr),
            p2p_addr: options.listen_p2p.unwrap_or(daemon.p2p_addr),
            admin_addr: options.listen_admin.unwrap_or(daemon.admin_addr),
            admin_token: options.admin_token.or(daemon.admin_token),
            state_dir: options.state_dir.unwrap_or(daemon.state_dir),
            ..daemon
        };
        Ok(config)
    }

    /// Checks the config and loads its policies, without opening a port or writing a file.
    pub fn check(&self) -> anyhow::Result<Config> {
        let config = self.load_config()?;
        admin::Guard::new(&config.daemon.admin_addr, config.daemon.admin_token.clone())?;
        if !config.daemon.p2p_addr.is_none() {
            config.keypair()?;
        }
        let sandbox = usher_sandbox::Sandbox::new(None)?;
        for (kind, source) in reload::sources(&config) {
            let Some(source) = source else { continue };
            usher_sandbox::read_module(&source.module, config.folder())
                .and_then(|module| sandbox.load(&module, &source.settings)?.require(kind))
                .with_context(|| format!("the {kind} policy {}", source.module))?;
        }
        Ok(config)
    }
}

impl Daemon {
    /// Opens the ports and starts serving. Announces are taken in until `shutdown`.
    pub async fn start(options: Options, shutdown: CancellationToken) -> anyhow::Result<Self> {
        let hangup = signal(SignalKind::hangup())?;
        let mut watcher = FileWatcher::new();
        watcher.watch([options.config.clone()]);
        let config = options.load_config()?;
        reload::announce_config(&config);

        let ports = &config.daemon;
        let guard = admin::Guard::new(&ports.admin_addr, ports.admin_token.clone())?;
        let announces = ports.http_addr.bind().await.context("announces (Daemon.HTTPAddr)")?;
        let admin = ports.admin_addr.bind().await.context("the admin API (Daemon.AdminAddr)")?;
        let metrics = ports.metrics_addr.bind().await.context("metrics (Daemon.MetricsAddr)")?;
        let announce_addr = announces.as_ref().map(|it| it.local_addr()).transpose()?;
        let admin_addr = admin.as_ref().map(|it| it.local_addr()).transpose()?;

        let (host, questions) = Host::open(config.clone())?;
        let reception = Reception::start(host.clone(), &config).await?;
        let mut tasks = JoinSet::new();
        tasks.spawn_on(host.clone().keep_time(), &host.traffic);
        tasks.spawn(host.clone().keep_marks());
        tasks.spawn(host.clone().keep_trends());
        let loaded = CancellationToken::new();
        let mut reloader = Reloader { host: host.clone(), options, watcher, hangup };
        let on_loaded = loaded.clone();
        tasks.spawn(async move {
            reloader.follow_policies().await;
            reloader.host.policies_changed();
            questions.answer_for_ever(&reloader.host);
            on_loaded.cancel();
            reloader.run().await;
        });
        _ = timeout(POLICY_HEAD_START, loaded.cancelled()).await;

        let daemon = Self { host: host.clone(), announce_addr, admin_addr, shutdown, tasks };
        daemon.publish_admin_url();
        // These two go on serving during the drain.
        if let Some(listener) = admin {
            let router = admin::router(host.clone(), guard);
            tokio::spawn(serve(listener, router, admin::limits(), CancellationToken::new()));
        }
        if let Some(listener) = metrics {
            let router = metrics::router().with_state(host);
            tokio::spawn(serve(
                listener,
                router,
                ServerLimits::default(),
                CancellationToken::new(),
            ));
        }
        let (router, shutdown) = (reception.router(), daemon.shutdown.clone());
        let announces = announces.map(|it| move_to(&daemon.host.traffic, it)).transpose()?;
        daemon.host.traffic.spawn(async move {
            match announces {
                Some(listener) => serve(listener, router, ServerLimits::default(), shutdown).await,
                // The router holds the gossip node, which must live on.
                None => shutdown.cancelled().await,
            }
        });
        Ok(daemon)
    }

    /// Where announces are taken in over HTTP.
    pub fn announce_addr(&self) -> Option<SocketAddr> {
        self.announce_addr
    }

    /// Where a client on this machine reaches the admin API and the dashboard.
    pub fn admin_url(&self) -> Option<String> {
        ListenAddr::from(self.admin_addr?).local_url()
    }

    /// Runs until the shutdown, and then delivers and stores what it still can.
    pub async fn run(mut self) -> anyhow::Result<()> {
        tokio::select! {
            () = self.shutdown.cancelled() => {}
            Some(ended) = self.tasks.join_next() => ended.context("a task of the host failed")?,
        }
        self.host.drive(|engine, _| engine.handle_shutdown());
        let drained = async {
            while !self.host.drive(|engine, now| {
                engine.handle_timeout(now);
                engine.is_drained()
            }) {
                sleep(Duration::from_millis(10)).await;
            }
        };
        _ = timeout(DRAIN_LIMIT, drained).await;
        let totals = self.host.view(|engine| engine.totals());
        let unplaced = totals.waiting + totals.queued + totals.in_progress;
        if totals.announces_owed + unplaced > 0 {
            tracing::warn!(
                undelivered = totals.announces_owed,
                unplaced,
                "stopping with work left"
            );
        }
        let store = |host: &Arc<Host>| {
            host.journals().for_each(|journal| journal.flush());
            host.save_marks()
        };
        let stored = self.host.blocking(store).await;
        if read_admin_url(&self.host.state) == self.admin_url() {
            _ = std::fs::remove_file(self.host.state.path(ADMIN_URL_FILE));
        }
        stored.map_err(anyhow::Error::msg)
    }

    fn publish_admin_url(&self) {
        let url = self.admin_url().unwrap_or_default();
        if let Err(error) = self.host.state.write(ADMIN_URL_FILE, url.as_bytes()) {
            tracing::warn!("{error:#}");
        }
    }
}

/// A socket is woken by the runtime that it was registered with, wherever it is used.
fn move_to(runtime: &Handle, listener: TcpListener) -> std::io::Result<TcpListener> {
    let _entered = runtime.enter();
    TcpListener::from_std(listener.into_std()?)
}

/// The admin URL that a host with this config noted when it started, unless it has stopped.
pub fn running_admin_url(config: &usher_config::Daemon) -> Option<String> {
    read_admin_url(&StateDir::new(&config.state_dir))
}

fn read_admin_url(state: &StateDir) -> Option<String> {
    std::fs::read_to_string(state.path(ADMIN_URL_FILE)).ok().filter(|url| !url.is_empty())
}
