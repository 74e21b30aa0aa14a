//! Following the config file and the policy files that it names.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::signal::unix::Signal;
use usher_config::{Config, Member, PolicySource};
use usher_engine::{
    AllowList, IndexerSettings, Limits, RebalanceSettings, Settings, WouldDropHolder,
};
use usher_ipni::PeerId;
use usher_net::FileWatcher;
use usher_sandbox::{Interface, is_builtin};

use crate::Options;
use crate::api::EventKind;
use crate::host::Host;

/// How often a config that would drop a holder is tried again, as a drain may have made it safe.
const RETRY_REFUSED: Duration = Duration::from_secs(2);

pub(crate) struct ConfigState {
    pub(crate) in_force: Arc<Config>,
    /// What the ports, the key and the gossip network still go by.
    at_start: Arc<Config>,
    /// Why the file is not what is in force.
    pub(crate) error: Option<String>,
}

impl ConfigState {
    pub(crate) fn new(config: Config) -> Self {
        let config = Arc::new(config);
        Self { in_force: config.clone(), at_start: config, error: None }
    }

    /// The parts of the config that have changed, and take a restart.
    pub(crate) fn awaiting_restart(&self) -> Vec<&'static str> {
        let (now, then) = (&self.in_force, &self.at_start);
        let parts = [
            ("Daemon", now.daemon != then.daemon),
            ("Identity", now.identity != then.identity),
            ("Bootstrap or Peering", now.network != then.network),
            ("PubSubTopic", now.assignment.pubsub_topic != then.assignment.pubsub_topic),
        ];
        parts.into_iter().filter_map(|(name, changed)| changed.then_some(name)).collect()
    }
}

pub(crate) struct Reloader {
    pub(crate) host: Arc<Host>,
    pub(crate) options: Options,
    pub(crate) watcher: FileWatcher,
    pub(crate) hangup: Signal,
}

impl Reloader {
    /// Runs for ever.
    pub(crate) async fn run(mut self) {
        let mut refused = None;
        loop {
            let reread = tokio::select! {
                changed = self.watcher.changed() => changed.contains(&self.options.config),
                _ = self.hangup.recv() => true,
                () = tokio::time::sleep(RETRY_REFUSED), if refused.is_some() => {
                    refused = self.apply(refused).await;
                    if refused.is_some() {
                        continue;
                    }
                    false
                }
            };
            if reread {
                let options = self.options.clone();
                let loaded = usher_net::unblock(move || options.load_config()).await;
                refused = self.apply(loaded.inspect_err(|error| self.refuse(error)).ok()).await;
            }
            self.follow_policies().await;
        }
    }

    /// Takes up the policies that the config in force names.
    pub(crate) async fn follow_policies(&mut self) {
        let config = self.host.config.read().in_force.clone();
        let files =
            sources(&config).into_iter().filter_map(|(_, source)| module_path(&config, source?));
        self.watcher.watch(files.chain([config.path.clone()]));
        let follow = move |host: &Arc<Host>| {
            for (kind, source) in sources(&config) {
                host.policies.follow(kind, source, config.folder(), host);
            }
            if !config.assignment.indexer_pool.is_empty() {
                // Compile it now, rather than when the first publisher is waiting.
                host.policies.current(Interface::Placement);
            }
        };
        self.host.blocking(follow).await;
    }

    /// Puts `config` in force, or gives it back.
    async fn apply(&self, config: Option<Config>) -> Option<Config> {
        let config = config?;
        let mut outcome = self.offer(&config, &HashMap::new());
        if outcome.is_err() {
            outcome = self.offer(&config, &self.identify_newcomers(&config).await);
        }
        if let Err(refusal) = outcome {
            self.refuse(&format!("{}: {refusal}", config.path.display()));
            return Some(config);
        }
        announce_config(&config);
        self.host.decisions.resize(config.limits.decision_log_bytes);
        let mut state = self.host.config.write();
        (state.in_force, state.error) = (Arc::new(config), None);
        drop(state);
        self.host.history.record(EventKind::Config, None, "the config was reloaded".into());
        None
    }

    fn offer(&self, config: &Config, ids: &HashMap<String, PeerId>) -> Result<(), WouldDropHolder> {
        let settings = engine_settings(config, false);
        self.host.drive(|engine, now| {
            let settings = Settings { freeze_policy: engine.settings().freeze_policy, ..settings };
            engine.handle_settings(now, settings, |url| ids.get(url).copied())
        })
    }

    /// Who answers at each new admin URL: it may be a known indexer that has moved.
    async fn identify_newcomers(&self, config: &Config) -> HashMap<String, PeerId> {
        let in_force = self.host.config.read().in_force.clone();
        let known: HashSet<_> =
            in_force.assignment.indexer_pool.iter().map(|it| &it.admin_url).collect();
        let urls = config.assignment.indexer_pool.iter().map(|member| &member.admin_url);
        let mut asks = Vec::new();
        for url in urls.filter(|url| !known.contains(url)) {
            asks.push(async { Some((url.clone(), self.host.caller.identify(url).await?)) });
        }
        join_all(asks).await.into_iter().flatten().collect()
    }

    fn refuse(&self, error: &impl ToString) {
        let error = error.to_string();
        if self.host.config.write().error.replace(error.clone()).as_ref() != Some(&error) {
            tracing::error!("the config was not reloaded: {error}");
        }
    }
}

/// Applies the log levels of a config that has come into force, and logs what is odd about it.
pub(crate) fn announce_config(config: &Config) {
    usher_net::logs::configure(config.logging.filter());
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
}

pub(crate) fn sources(config: &Config) -> [(Interface, Option<&PolicySource>); 3] {
    let policies = &config.policies;
    [
        (Interface::Placement, Some(&policies.placement)),
        (Interface::Freeze, policies.freeze.as_ref()),
        (Interface::Rebalance, Some(&policies.rebalance)),
    ]
}

fn module_path(config: &Config, source: &PolicySource) -> Option<PathBuf> {
    (!is_builtin(&source.module)).then(|| config.folder().join(&source.module))
}

pub(crate) fn engine_settings(config: &Config, freeze_policy: bool) -> Settings {
    let (assignment, limits) = (&config.assignment, &config.limits);
    let (rebalancing, defaults) = (&config.policies.rebalancing, Settings::default());
    Settings {
        pool: assignment.indexer_pool.iter().map(indexer_settings).collect(),
        replication: assignment.replication as usize,
        preset_replication: assignment.preset_replication as usize,
        allow: AllowList {
            allow: assignment.policy.allow,
            except: assignment.policy.except.iter().copied().collect(),
        },
        forward_urls: assignment
            .forward_announce_urls
            .iter()
            .map(|url| url.as_str().into())
            .collect(),
        resend_http: assignment.resend_http,
        poll_interval: assignment.poll_interval,
        freeze_policy,
        rebalance: RebalanceSettings {
            continuous: rebalancing.continuous,
            max_moves_per_hour: (rebalancing.max_moves_per_hour)
                .unwrap_or(defaults.rebalance.max_moves_per_hour),
            min_stay: rebalancing.min_stay.unwrap_or(defaults.rebalance.min_stay),
        },
        limits: Limits {
            new_publisher_burst: (limits.new_publisher_burst)
                .unwrap_or(defaults.limits.new_publisher_burst),
            new_publishers_per_hour: (limits.new_publishers_per_hour)
                .unwrap_or(defaults.limits.new_publishers_per_hour),
            max_publishers: limits.max_publishers.unwrap_or(defaults.limits.max_publishers),
            queue_bytes: limits.queue_bytes.unwrap_or(defaults.limits.queue_bytes),
        },
    }
}

fn indexer_settings(member: &Member) -> IndexerSettings {
    IndexerSettings {
        name: member.name.clone(),
        admin_url: member.admin_url.as_str().into(),
        ingest_url: member.ingest_url.as_str().into(),
        find_url: member.find_url.as_deref().map(Arc::from),
        labels: member.labels.clone(),
        capacity: member.capacity,
        presets: member.preset_peers.iter().copied().collect(),
    }
}
