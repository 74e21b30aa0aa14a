//! The `Policies` section: which modules decide, and with what settings.

use std::time::Duration;

use serde_json::Value;

use crate::node::Node;
use crate::{Problem, expand_home};

/// The placement policy of a file that names none.
pub const DEFAULT_PLACEMENT: &str = "builtin:least-assigned";
/// The rebalancing policy of a file that names none.
pub const DEFAULT_REBALANCE: &str = "builtin:balanced";

/// The policies that the file asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Policies {
    /// Chooses each publisher's indexer.
    pub placement: PolicySource,
    /// Cordons and freezes indexers. Without one, the host only reacts to their own freezing.
    pub freeze: Option<PolicySource>,
    /// Proposes moves, for `usher rebalance` or continuously.
    pub rebalance: PolicySource,
    /// The limits on those moves.
    pub rebalancing: Rebalancing,
}

/// A module and its settings.
#[derive(Clone, Debug, PartialEq)]
pub struct PolicySource {
    /// `builtin:NAME`, or a path relative to the config file.
    pub module: String,
    /// An object, which the policy itself checks.
    pub settings: Value,
}

/// When the rebalancing policy's moves are made. What is left out takes the engine's default.
#[derive(Clone, Debug, PartialEq)]
pub struct Rebalancing {
    /// Whether they are made unasked.
    pub continuous: bool,
    /// The most that are made unasked in an hour.
    pub max_moves_per_hour: Option<u32>,
    /// How long a publisher stays where it was put.
    pub min_stay: Option<Duration>,
}

impl Policies {
    pub(crate) fn read(node: &Node) -> Result<Self, Problem> {
        node.own_keys(&["Placement", "Freeze", "Rebalance"])?;
        let [placement, freeze, rebalance] =
            ["Placement", "Freeze", "Rebalance"].map(|key| node.get(key));
        placement.own_keys(&["Module", "Settings"])?;
        freeze.own_keys(&["Module", "Settings"])?;
        rebalance.own_keys(&["Module", "Settings", "Continuous", "MaxMovesPerHour", "MinStay"])?;
        if freeze.is_set() && freeze.get("Module").text()?.is_none() {
            return Err(freeze.get("Module").problem(
                "is missing; write \"builtin:watermark\" or a path, or leave Freeze out",
            ));
        }
        Ok(Self {
            placement: PolicySource::read(&placement, DEFAULT_PLACEMENT)?,
            freeze: freeze.is_set().then(|| PolicySource::read(&freeze, "")).transpose()?,
            rebalance: PolicySource::read(&rebalance, DEFAULT_REBALANCE)?,
            rebalancing: Rebalancing {
                continuous: rebalance.get("Continuous").flag()?.unwrap_or(false),
                max_moves_per_hour: rebalance.get("MaxMovesPerHour").count()?,
                min_stay: rebalance.get("MinStay").duration()?,
            },
        })
    }
}

impl PolicySource {
    fn read(node: &Node, default_module: &str) -> Result<Self, Problem> {
        let module = node.get("Module").text()?.unwrap_or(default_module);
        Ok(Self {
            module: expand_home(module.into()).display().to_string(),
            settings: node.get("Settings").json_object()?,
        })
    }
}
