//! The policies in force during one run.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use usher_engine::RebalanceSettings;
use usher_sandbox::{Interface, Policy, Sandbox, builtin_names, read_module};

/// One column of a comparison.
#[derive(Clone, Debug)]
pub struct Contender {
    /// What the column is called.
    pub name: String,
    /// Chooses where publishers go.
    pub placement: Policy,
    /// Without one, indexers only freeze themselves.
    pub freeze: Option<Policy>,
    /// Without one, nothing moves.
    pub rebalance: Option<Policy>,
    /// The host's limits on moves. Whatever they say, a rebalancing policy is asked continuously.
    pub move_limits: RebalanceSettings,
}

impl Contender {
    /// A placement policy alone.
    pub fn new(placement: Policy) -> Self {
        let (name, move_limits) = (placement.description().name.clone(), Default::default());
        Self { name, placement, freeze: None, rebalance: None, move_limits }
    }

    /// The same, but with `policy` making every kind of decision that it can. It moves publishers
    /// only if `may_move`.
    pub fn with(&self, policy: &Policy, may_move: bool) -> Result<Self> {
        let offered = |interface| policy.exports(interface).then(|| policy.clone());
        let rebalance = offered(Interface::Rebalance).filter(|_| may_move);
        let (placement, freeze) = (offered(Interface::Placement), offered(Interface::Freeze));
        let name = policy.description().name.clone();
        if placement.is_none() && freeze.is_none() && rebalance.is_none() {
            bail!("{name} only moves publishers, so it needs --rebalance");
        }
        Ok(Self {
            name,
            placement: placement.unwrap_or_else(|| self.placement.clone()),
            freeze: freeze.or_else(|| self.freeze.clone()),
            rebalance: rebalance.or_else(|| self.rebalance.clone()),
            move_limits: self.move_limits.clone(),
        })
    }
}

/// Loads `MODULE` or `MODULE={"setting": 1}`. A module is a file, `builtin:NAME` or just `NAME`.
pub fn load_policy(sandbox: &Sandbox, spec: &str) -> Result<Policy> {
    let (module, settings) = match spec.find("={") {
        Some(at) => {
            let settings = spec[at + 1..].parse::<Value>();
            (&spec[..at], settings.with_context(|| format!("{spec}: the settings are not JSON"))?)
        }
        None => (spec, Value::Null),
    };
    let is_bare_name = builtin_names().any(|name| name.eq_ignore_ascii_case(module))
        && !Path::new(module).is_file();
    let module = if is_bare_name { format!("builtin:{module}") } else { module.into() };
    let bytes = read_module(&module, Path::new(""))?;
    sandbox.load(&bytes, &settings).context(module)
}
