//! Which backends there are, from flags and from a file that may change.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::Mutex,
};
use usher_config::Config;
use usher_net::FileWatcher;

use crate::{Options, Origin, backend::Backend, metrics::Metrics};

pub(crate) struct Pool {
    members: ArcSwap<Members>,
    backends: Vec<Origin>,
    providers_backends: Vec<Origin>,
    file: Option<Mutex<FollowedFile>>,
    metrics: Arc<Metrics>,
}

/// The backends at one time. One that is in both lists is shared, health and all.
#[derive(Default)]
pub(crate) struct Members {
    pub(crate) lookups: Vec<Arc<Backend>>,
    pub(crate) providers: Vec<Arc<Backend>>,
}

struct FollowedFile {
    path: PathBuf,
    watcher: FileWatcher,
    /// indexstar reloads on SIGHUP, so deployments send it.
    hangups: Signal,
}

impl Pool {
    pub(crate) fn new(options: &Options, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        ensure!(
            options.config.is_some() || !options.backends.is_empty(),
            "no indexers to ask; give --backends URL for each, or the host's --config FILE"
        );
        let file = options.config.clone().map(FollowedFile::new).transpose()?;
        let from_file = options.config.as_deref().map(read_backends).transpose()?;
        let pool = Self {
            members: ArcSwap::default(),
            backends: options.backends.clone(),
            providers_backends: options.providers_backends.clone(),
            file: file.map(Mutex::new),
            metrics,
        };
        pool.replace(from_file.unwrap_or_default());
        Ok(pool)
    }

    pub(crate) fn members(&self) -> Arc<Members> {
        self.members.load_full()
    }

    /// Keeps the pool in step with the file. A bad version of it changes nothing.
    pub(crate) async fn follow_file(&self) {
        let Some(file) = &self.file else { return };
        let FollowedFile { path, watcher, hangups } = &mut *file.lock().await;
        loop {
            tokio::select! {
                _ = watcher.changed() => {}
                _ = hangups.recv() => {}
            }
            match read_backends(path) {
                Ok(from_file) => self.replace(from_file),
                Err(error) => tracing::error!("keeping the present backends: {error:#}"),
            }
        }
    }

    fn replace(&self, from_file: Vec<Origin>) {
        let before = self.members();
        let mut known: HashMap<_, _> =
            before.all().map(|b| (b.origin.clone(), b.clone())).collect();
        let mut backends_at = |origins: &[Origin]| {
            let mut backends = Vec::<Arc<Backend>>::new();
            for origin in origins {
                let backend = known.entry(origin.clone()).or_insert_with(|| {
                    tracing::info!(backend = %origin, "asking a backend");
                    Arc::new(Backend::new(origin.clone(), &self.metrics))
                });
                if !backends.iter().any(|listed| Arc::ptr_eq(listed, backend)) {
                    backends.push(backend.clone());
                }
            }
            backends
        };
        let lookups = backends_at(&[&self.backends[..], &from_file].concat());
        let providers = match &self.providers_backends[..] {
            [] => lookups.clone(),
            origins => backends_at(origins),
        };
        let members = Members { lookups, providers };
        members.all().for_each(|backend| _ = known.remove(&backend.origin));
        for origin in known.keys() {
            tracing::info!(backend = %origin, "no longer asking a backend");
            self.metrics.forget_backend(origin);
        }
        self.members.store(Arc::new(members));
    }
}

impl Members {
    fn all(&self) -> impl Iterator<Item = &Arc<Backend>> {
        self.lookups.iter().chain(&self.providers)
    }
}

impl FollowedFile {
    fn new(path: PathBuf) -> anyhow::Result<Self> {
        let mut watcher = FileWatcher::new();
        watcher.watch([path.clone()]);
        Ok(Self { path, watcher, hangups: signal(SignalKind::hangup())? })
    }
}

/// The find URLs in the host's config file, or in indexstar's, which is a JSON list of them.
fn read_backends(path: &Path) -> anyhow::Result<Vec<Origin>> {
    let in_file = || format!("{}", path.display());
    let urls: Vec<String> = if let Some(urls) = usher_config::url_list(path)? {
        urls
    } else {
        let members = Config::load(path)?.assignment.indexer_pool.into_iter();
        let urls = members.filter_map(|member| {
            if member.find_url.is_none() {
                tracing::warn!(indexer = member.name, "no FindURL, so its content cannot be found");
            }
            member.find_url
        });
        urls.collect()
    };
    urls.iter().map(|url| url.parse().with_context(in_file)).collect()
}
