//! A host over stub indexers.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::sync::mpsc::Receiver;
use usher_daemon::api::{Interface, PolicyStatus, Status};
use usher_demo::{Host, Lab, Port, Stub, call, eventually, get_json};
use usher_ipni::{Announce, Keypair, PeerId};
use usher_p2p::{Node, Options};

/// A policy whose settings say what it decides, or how it goes wrong.
pub(crate) const PROBE: &[u8] = include_bytes!("../../../policies/built/probe.wasm");
pub(crate) const LEAST_ASSIGNED: &[u8] =
    include_bytes!("../../../policies/built/least-assigned.wasm");

pub(crate) struct Pool {
    pub(crate) host: Host,
    pub(crate) stubs: Vec<(String, Stub)>,
    lab: Lab,
}

impl Pool {
    /// The config's folder holds `probe.wasm`.
    pub(crate) async fn start(names: &[&str], configure: impl FnOnce(&mut Value)) -> Result<Self> {
        let lab = Lab::new(crate::USHER)?;
        std::fs::create_dir(lab.path().join("host"))?;
        std::fs::write(lab.path().join("host/probe.wasm"), PROBE)?;
        let mut stubs = Vec::new();
        for &name in names {
            stubs.push((name.to_owned(), Stub::start(name).await?));
        }
        let host = lab.host("host", &[], |config| {
            let entries = stubs.iter().map(|(_, stub)| stub.pool_entry());
            config["Assignment"]["IndexerPool"] = entries.collect();
            configure(config);
        });
        Ok(Self { host: host.await?, stubs, lab })
    }

    /// A file in the config's folder.
    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.lab.path().join("host").join(name)
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("{}/api/v1/{path}", self.host.admin.url())
    }

    pub(crate) async fn announce(&self, publisher: u64) -> Result<u16> {
        let url = self.host.announce.url() + "/announce";
        Ok(call("PUT", &url, Stub::announcement(publisher).to_http()).await?.status().as_u16())
    }

    /// Announces a publisher, and returns the name of the indexer that gets it.
    pub(crate) async fn place(&self, publisher: u64) -> Result<String> {
        ensure!(self.announce(publisher).await? == 204, "the announce was refused");
        eventually("a placement", async || self.holder(publisher)).await
    }

    /// The one unfrozen indexer that lists a publisher, and has heard from it.
    pub(crate) fn holder(&self, publisher: u64) -> Result<String> {
        let id = PeerId::from_seed(publisher);
        let mut holders = self.stubs.iter().filter(|(_, stub)| {
            let state = stub.state();
            !state.frozen && state.assigned.contains_key(&id)
        });
        let (name, stub) = holders.next().context("nobody holds it")?;
        assert!(holders.next().is_none(), "publisher {publisher} was placed twice");
        ensure!(stub.state().heard.contains_key(&id), "{name} has not heard from it");
        Ok(name.clone())
    }

    pub(crate) async fn status(&self) -> Result<Status> {
        get_json(&self.url("status")).await
    }

    /// Waits until the placement policy's status meets `condition`.
    pub(crate) async fn placement(
        &self,
        condition: impl Fn(&PolicyStatus) -> bool,
    ) -> Result<PolicyStatus> {
        eventually("the placement policy", async || {
            let policy = self.status().await?.policies.remove(Interface::Placement as usize);
            ensure!(condition(&policy), "it is {policy:?}");
            Ok(policy)
        })
        .await
    }

    /// Waits until this module with these settings is in force.
    pub(crate) async fn in_force(&self, module: &[u8], settings: &Value) -> Result<PolicyStatus> {
        let digest = digest(module, settings);
        self.placement(|policy| policy.in_force.as_ref().is_some_and(|it| it.digest == digest))
            .await
    }
}

/// A gossip peer on loopback, what it hears, and its entry for `Peering.Peers`.
pub(crate) async fn gossip_peer() -> Result<(Node, Receiver<Announce>, String)> {
    let (port, keypair) = (Port::free()?, Keypair::generate_ed25519());
    let address = format!("{}/p2p/{}", port.multiaddr(), PeerId::from(&keypair));
    let options = Options {
        keypair,
        listen: port.addr().into(),
        topic: usher_config::DEFAULT_TOPIC.into(),
        bootstrap: Vec::new(),
        minimum_peers: 0,
        peering: Vec::new(),
        limit_connections: true,
        allow_private: true,
    };
    let (node, heard) = Node::start(options).await?;
    Ok((node, heard, address))
}

pub(crate) fn digest(module: &[u8], settings: &Value) -> String {
    format!("{:#}", usher_sandbox::Digest::of(module, settings))
}

/// The same policy under another digest, by way of a custom section.
pub(crate) fn revised(module: &[u8], revision: u32) -> Vec<u8> {
    [module, &[0, 6, 1, b'r'], &revision.to_le_bytes()].concat()
}

/// Has the config name `probe.wasm` for placement.
pub(crate) fn probe(settings: Value) -> impl FnOnce(&mut Value) {
    move |config| {
        config["Policies"]["Placement"] = json!({ "Module": "probe.wasm", "Settings": settings });
    }
}
