//! What a module is, and whether this host can run it.

use serde::Serialize;
use serde_json::Value;
use usher_sandbox::{Description, Digest, Interface, LoadError, Sandbox};

/// What could be learnt of a module with some settings.
#[derive(Debug, Serialize)]
pub struct Inspection {
    /// The size of the file.
    pub bytes: usize,
    /// Of the module with these settings, as `usher status` and the decision log show it.
    pub digest: Digest,
    /// What it calls itself, if it is a policy that this host can run.
    #[serde(flatten)]
    pub description: Option<Description>,
    /// The version of `usher:policy` that it was built for.
    pub wit_version: Option<String>,
    /// The kinds of decision that it makes.
    pub exports: Vec<Interface>,
    /// Whether this host can run it, given settings that it accepts.
    pub runs_here: bool,
    /// Why it cannot run, or else why it refuses these settings.
    pub problem: Option<String>,
}

impl Inspection {
    /// Loads the module as a host would.
    pub fn of(sandbox: &Sandbox, module: &[u8], settings: &Value) -> Self {
        let compiled = sandbox.compile(module);
        let problem = match &compiled {
            Ok(compiled) => compiled.configure(settings).err().as_ref().map(LoadError::to_string),
            Err(error) => Some(error.to_string()),
        };
        let compiled = compiled.as_ref().ok();
        let is_exported = |kind: &Interface| compiled.is_some_and(|it| it.exports(*kind));
        Self {
            bytes: module.len(),
            digest: Digest::of(module, settings),
            description: compiled.map(|it| it.description().clone()),
            wit_version: compiled.map(|it| it.wit_version().to_owned()),
            exports: Interface::ALL.into_iter().filter(is_exported).collect(),
            runs_here: compiled.is_some(),
            problem,
        }
    }
}
