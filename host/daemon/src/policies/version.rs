//! One version of a policy: from its bytes to a compiled module, and into the state folder.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};

use anyhow::{Context, anyhow};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use usher_sandbox::{Compiled, Digest, Policy, Sandbox, is_builtin, read_module};

use crate::api::PolicyVersion;
use crate::state::StateDir;

const CACHE: &str = "compiled";
const MODULES: &str = "modules";

/// All that it takes to load a version again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Version {
    pub(crate) source: String,
    pub(crate) settings: Value,
    pub(crate) digest: Digest,
    /// The digest of the module alone, which names its copy in the state folder.
    module: Digest,
}

/// A module that has been read, and not yet checked.
pub(crate) struct Module {
    source: String,
    pub(crate) bytes: Cow<'static, [u8]>,
    digest: Digest,
}

/// A version that can be asked.
pub(crate) struct Loaded {
    pub(crate) version: Version,
    pub(crate) policy: Policy,
}

/// Compiles modules, and keeps copies of those that may be needed again.
pub(super) struct Library {
    state: StateDir,
    /// Started by the first compilation, which a pure relay never needs.
    sandbox: OnceLock<Result<Sandbox, String>>,
    /// Those still in use, whose code serves for other settings too.
    loaded: Mutex<Vec<Weak<Loaded>>>,
}

impl Version {
    /// What an operator means by "the same policy": a built-in one stays the same when an upgrade
    /// of usher brings new bytes.
    pub(super) fn identity(&self) -> Digest {
        match is_builtin(&self.source) {
            true => Digest::of(self.source.to_lowercase().as_bytes(), &self.settings),
            false => self.digest,
        }
    }

    pub(crate) fn view(&self) -> PolicyVersion {
        let Self { source, settings, digest, .. } = self.clone();
        PolicyVersion { source, settings, digest: format!("{digest:#}") }
    }

    fn file(&self) -> String {
        format!("{MODULES}/{:#}.wasm", self.module)
    }
}

impl Module {
    pub(crate) fn new(source: &str, bytes: Cow<'static, [u8]>) -> Self {
        Self { source: source.to_owned(), digest: Digest::of(&bytes, &Value::Null), bytes }
    }

    pub(crate) fn read(source: &str, folder: &Path) -> anyhow::Result<Self> {
        Ok(Self::new(source, read_module(source, folder)?))
    }

    pub(super) fn with(&self, settings: &Value) -> Version {
        let (source, digest) = (self.source.clone(), Digest::of(&self.bytes, settings));
        Version { source, settings: settings.clone(), digest, module: self.digest }
    }
}

impl Library {
    pub(super) fn new(state: StateDir) -> Self {
        Self { state, sandbox: OnceLock::new(), loaded: Mutex::default() }
    }

    pub(super) fn compile(&self, module: &Module) -> anyhow::Result<Compiled> {
        let in_use: Vec<_> = self.loaded.lock().iter().filter_map(Weak::upgrade).collect();
        if let Some(loaded) = in_use.iter().find(|it| it.version.module == module.digest) {
            return Ok(loaded.policy.compiled().clone());
        }
        Ok(self.sandbox()?.compile(&module.bytes)?)
    }

    pub(super) fn configure(
        &self,
        compiled: &Compiled,
        version: Version,
    ) -> anyhow::Result<Arc<Loaded>> {
        let loaded = Arc::new(Loaded { policy: compiled.configure(&version.settings)?, version });
        let mut in_use = self.loaded.lock();
        in_use.retain(|loaded| loaded.strong_count() > 0);
        in_use.push(Arc::downgrade(&loaded));
        Ok(loaded)
    }

    /// Loads a version that was good before.
    pub(super) fn restore(&self, version: &Version) -> anyhow::Result<Arc<Loaded>> {
        let restore = || {
            let module = self.read(version)?;
            self.configure(&self.compile(&module)?, module.with(&version.settings))
        };
        restore()
            .with_context(|| format!("cannot bring back {} {}", version.source, version.digest))
    }

    /// The module that [`Self::keep`] kept.
    pub(super) fn read(&self, version: &Version) -> anyhow::Result<Module> {
        let source = &version.source;
        let file = if is_builtin(source) { source.clone() } else { version.file() };
        Ok(Module::new(source, read_module(&file, &self.state.path(""))?))
    }

    pub(super) fn has(&self, version: &Version) -> bool {
        is_builtin(&version.source) || self.state.path(&version.file()).exists()
    }

    pub(super) fn keep(&self, module: &Module, version: &Version) -> anyhow::Result<()> {
        if self.has(version) {
            return Ok(());
        }
        self.state.write(&version.file(), &module.bytes)
    }

    /// Deletes the copies of all other modules.
    pub(super) fn keep_only<'a>(&self, versions: impl Iterator<Item = &'a Version>) {
        let needed: HashSet<_> = versions.map(|version| self.state.path(&version.file())).collect();
        for entry in fs::read_dir(self.state.path(MODULES)).into_iter().flatten().flatten() {
            if !needed.contains(&entry.path()) {
                _ = fs::remove_file(entry.path());
            }
        }
    }

    fn sandbox(&self) -> anyhow::Result<&Sandbox> {
        let sandbox = self.sandbox.get_or_init(|| {
            let sandbox = Sandbox::new(Some(&self.state.path(CACHE)));
            sandbox.map(Sandbox::compiling_in_child).map_err(|error| format!("{error:#}"))
        });
        sandbox.as_ref().map_err(|error| anyhow!("{error}"))
    }
}
