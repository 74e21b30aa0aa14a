//! The `Daemon` and `Logging` sections: ports, the state folder and log levels.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use tracing::Level;
use usher_net::{ListenAddr, logs};

use crate::node::Node;
use crate::{Problem, Secret, expand_home};

/// Where the host listens and keeps its state. A change needs a restart.
#[derive(Clone, Debug, PartialEq)]
pub struct Daemon {
    /// Announces over HTTP.
    pub http_addr: ListenAddr,
    /// Announces over gossip.
    pub p2p_addr: ListenAddr,
    /// Prometheus metrics alone.
    pub metrics_addr: ListenAddr,
    /// The admin API, the dashboard and metrics.
    pub admin_addr: ListenAddr,
    /// What callers of the admin API must present. It is required off loopback.
    pub admin_token: Option<Secret>,
    /// The folder for last good policies, the decision log, history and operators' marks.
    pub state_dir: PathBuf,
    /// Whether libp2p takes any number of connections.
    pub no_resource_manager: bool,
}

/// What is logged.
#[derive(Clone, Debug, PartialEq)]
pub struct Logging {
    /// The level of modules that have none of their own.
    pub level: Level,
    /// Levels by module, such as `usher_p2p`. The Go assigner's names match nothing.
    pub loggers: BTreeMap<String, Level>,
}

impl Daemon {
    /// Where the admin API is, unless something says otherwise.
    pub fn default_admin_addr() -> ListenAddr {
        SocketAddr::from((Ipv4Addr::LOCALHOST, 3010)).into()
    }

    pub(crate) fn read(node: &Node, file: &Path) -> Result<Self, Problem> {
        node.shared_keys(&[
            "HTTPAddr",
            "P2PAddr",
            "MetricsAddr",
            "AdminAddr",
            "AdminToken",
            "StateDir",
            "NoResourceManager",
        ])?;
        let public = |port: u16| SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)).into();
        let state_dir = match node.get("StateDir").text()? {
            Some(folder) => file.with_file_name("").join(expand_home(folder.into())),
            None => file.with_added_extension("state"),
        };
        Ok(Self {
            http_addr: http_addr(&node.get("HTTPAddr"))?.unwrap_or(public(3001)),
            p2p_addr: addr(&node.get("P2PAddr"))?.unwrap_or(public(3003)),
            metrics_addr: http_addr(&node.get("MetricsAddr"))?.unwrap_or(ListenAddr::NONE),
            admin_addr: http_addr(&node.get("AdminAddr"))?.unwrap_or(Self::default_admin_addr()),
            admin_token: node.get("AdminToken").text()?.and_then(Secret::new),
            state_dir,
            no_resource_manager: node.get("NoResourceManager").flag()?.unwrap_or(false),
        })
    }
}

impl Logging {
    /// These levels, in the form that [`logs::configure`] takes.
    pub fn filter(&self) -> logs::Filter {
        logs::at_level(self.level).with_targets(self.loggers.clone())
    }

    pub(crate) fn read(node: &Node) -> Result<Self, Problem> {
        node.shared_keys(&["Level", "Loggers"])?;
        Ok(Self { level: level(&node.get("Level"))?, loggers: node.get("Loggers").map(level)? })
    }
}

fn addr(node: &Node) -> Result<Option<ListenAddr>, Problem> {
    node.text()?.map(|text| text.parse().map_err(|error| node.problem(error))).transpose()
}

fn http_addr(node: &Node) -> Result<Option<ListenAddr>, Problem> {
    match addr(node)? {
        Some(addr) if !addr.is_none() && addr.host_port().is_none() => Err(node.problem(format!(
            "cannot serve HTTP on {addr}; give a host and a TCP port, as in /ip4/127.0.0.1/tcp/3001"
        ))),
        addr => Ok(addr),
    }
}

fn level(node: &Node) -> Result<Level, Problem> {
    match node.text()?.unwrap_or("info").to_lowercase().as_str() {
        "dpanic" | "panic" | "fatal" => Ok(Level::ERROR),
        "warning" => Ok(Level::WARN),
        _ => Ok(node.parse("one of error, warn, info, debug and trace")?.unwrap_or(Level::INFO)),
    }
}
