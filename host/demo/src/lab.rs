//! Launching hosts, indexers and gateways.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Output,
    sync::atomic::{AtomicUsize, Ordering},
};

use serde_json::{Value, json};
use tempfile::TempDir;
use usher_ipni::admin::{Assignment, PublisherGaps, Status};

use crate::{Port, Process, get_json, process::command};

/// A temporary folder in which to run a given usher binary.
#[derive(Debug)]
pub struct Lab {
    usher: PathBuf,
    folder: TempDir,
    gateways: AtomicUsize,
}

/// A running `usher indexer`.
#[derive(Debug)]
pub struct Indexer {
    /// Its name in a pool, and that of its data folder.
    pub name: String,
    /// The process.
    pub process: Process,
    /// Where it answers lookups.
    pub find: Port,
    /// Where it takes announces.
    pub ingest: Port,
    /// Where a host manages it.
    pub admin: Port,
}

/// A running `usher daemon`.
#[derive(Debug)]
pub struct Host {
    /// The process.
    pub process: Process,
    /// Where it takes announces.
    pub announce: Port,
    /// Where its admin API and dashboard are.
    pub admin: Port,
    /// The config file, which has a folder to itself.
    pub config_path: PathBuf,
    config: Value,
    usher: PathBuf,
}

/// A running `usher gateway`.
#[derive(Debug)]
pub struct Gateway {
    /// The process.
    pub process: Process,
    /// Where it answers lookups.
    pub find: Port,
    /// Where it serves metrics.
    pub metrics: Port,
}

impl Lab {
    /// Makes the folder, which is deleted on drop.
    pub fn new(usher: impl Into<PathBuf>) -> anyhow::Result<Self> {
        let folder = TempDir::with_prefix("usher-")?;
        Ok(Self { usher: usher.into(), folder, gateways: AtomicUsize::new(0) })
    }

    /// The folder, which holds each process's data and log.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Starts an indexer that may fetch from loopback. One for a pool needs `--use-assigner` among
    /// its `flags`, and libp2p is off unless they have `--listen-p2p`.
    pub async fn indexer(&self, name: &str, flags: &[&str]) -> anyhow::Result<Indexer> {
        let (find, ingest, admin) = (Port::free()?, Port::free()?, Port::free()?);
        let mut args = vec![
            "indexer".to_owned(),
            format!("--data={}", self.path().join(name).display()),
            format!("--listen-find={find}"),
            format!("--listen-ingest={ingest}"),
            format!("--listen-admin={admin}"),
            "--allow-private-publishers".to_owned(),
        ];
        if !flags.iter().any(|flag| flag.starts_with("--listen-p2p")) {
            args.push("--listen-p2p=none".to_owned());
        }
        let process = self.start(name, args, flags, &find).await?;
        Ok(Indexer { name: name.to_owned(), process, find, ingest, admin })
    }

    /// Starts a host over `pool`, whose config file is in the folder `name`. It polls five times a
    /// second and has libp2p off, unless `configure` changes that.
    pub async fn host(
        &self,
        name: &str,
        pool: &[&Indexer],
        configure: impl FnOnce(&mut Value),
    ) -> anyhow::Result<Host> {
        let (announce, admin) = (Port::free()?, Port::free()?);
        let pool: Vec<_> = pool.iter().map(|indexer| indexer.pool_entry()).collect();
        let mut config = json!({
            "Version": 1,
            "Assignment": { "IndexerPool": pool, "PollInterval": "200ms" },
            "Daemon": {
                "HTTPAddr": announce.multiaddr(),
                "AdminAddr": admin.multiaddr(),
                "P2PAddr": "none",
            },
        });
        configure(&mut config);
        fs::create_dir_all(self.path().join(name))?;
        let config_path = self.path().join(name).join("config");
        write_config(&config_path, &config)?;
        let args = vec!["daemon".to_owned(), format!("--config={}", config_path.display())];
        let process = self.start(name, args, &[], &announce).await?;
        Ok(Host { process, announce, admin, config_path, config, usher: self.usher.clone() })
    }

    /// Starts a gateway whose `flags` name its backends, by `--backends` or `--config`.
    pub async fn gateway(&self, flags: &[&str]) -> anyhow::Result<Gateway> {
        let (find, metrics) = (Port::free()?, Port::free()?);
        let name = format!("gateway-{}", self.gateways.fetch_add(1, Ordering::Relaxed) + 1);
        let args =
            vec!["gateway".into(), format!("--listen={find}"), format!("--metrics={metrics}")];
        Ok(Gateway { process: self.start(&name, args, flags, &find).await?, find, metrics })
    }

    async fn start(
        &self,
        name: &str,
        mut args: Vec<String>,
        flags: &[&str],
        health: &Port,
    ) -> anyhow::Result<Process> {
        args.extend(flags.iter().map(|&flag| flag.to_owned()));
        let log_path = self.path().join(format!("{name}.log"));
        Process::start(&self.usher, args, health.url() + "/health", log_path).await
    }
}

impl Indexer {
    /// Its entry in a host's `IndexerPool`.
    pub fn pool_entry(&self) -> Value {
        json!({
            "Name": self.name,
            "AdminURL": self.admin.url(),
            "FindURL": self.find.url(),
            "IngestURL": self.ingest.url(),
        })
    }

    /// Its reply to `GET /status`.
    pub async fn status(&self) -> anyhow::Result<Status> {
        get_json(&format!("{}/status", self.admin.url())).await
    }

    /// The publishers that it lists as assigned.
    pub async fn assigned(&self) -> anyhow::Result<Vec<Assignment>> {
        get_json(&format!("{}/ingest/assigned", self.admin.url())).await
    }

    /// What it lacks of those publishers' chains.
    pub async fn gaps(&self) -> anyhow::Result<Vec<PublisherGaps>> {
        get_json(&format!("{}/ingest/gaps", self.admin.url())).await
    }
}

impl Host {
    /// Changes the config file, which the host then reloads by itself.
    pub fn edit_config(&mut self, edit: impl FnOnce(&mut Value)) -> anyhow::Result<()> {
        edit(&mut self.config);
        write_config(&self.config_path, &self.config)
    }

    /// Runs an operator's command, such as `["status", "--json"]`, against this host.
    pub async fn run(&self, args: &[&str]) -> anyhow::Result<Output> {
        let mut command = command(&self.usher);
        command.args(args).arg(format!("--admin={}", self.admin));
        Ok(tokio::process::Command::from(command).kill_on_drop(true).output().await?)
    }
}

fn write_config(path: &Path, config: &Value) -> anyhow::Result<()> {
    Ok(fs::write(path, format!("{config:#}\n"))?)
}
