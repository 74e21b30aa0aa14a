//! Which policy makes each kind of decision, and how that changes.
//!
//! A version is compiled, validated and tried while the old one goes on deciding. Then it takes
//! over in one step, so each decision is made by exactly one. Every method here may block.

mod compare;
mod version;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail};
pub(crate) use compare::{Shadow, replay};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use usher_config::PolicySource;
use usher_sandbox::{Digest, Interface, Policy};
use version::Library;
pub(crate) use version::{Loaded, Module, Version};

use crate::api::PolicyStatus;
use crate::host::now_ms;
use crate::state::StateDir;

const FILE: &str = "policies.json";
/// How many steps back a rollback can go.
const MAX_PREVIOUS: usize = 10;

/// What a change of policy needs from the rest of the host.
pub(crate) trait Pool {
    /// Puts a question about the pool as it is now to a policy that is not yet in force.
    fn try_out(&self, kind: Interface, policy: &Policy) -> anyhow::Result<()>;

    /// Learns that another version, or none, is in force.
    fn policy_changed(&self, kind: Interface, version: Option<&Version>);
}

pub(crate) struct Policies {
    state: StateDir,
    library: Library,
    /// In the order of [`Interface::ALL`]. Never held while compiling or writing.
    slots: Mutex<[Slot; 3]>,
    /// Held for the whole of a change. Decisions do not take it.
    changing: Mutex<()>,
    save_error: Mutex<Option<String>>,
}

#[derive(Default)]
struct Slot {
    record: Record,
    /// `record.in_force`, once it is compiled. A default policy is compiled when first asked.
    loaded: Option<Arc<Loaded>>,
    shadow: Option<Arc<Shadow>>,
    /// Whether the config has been applied since the start. Until then nothing decides.
    ready: bool,
    load_error: Option<String>,
    call_error: Option<String>,
}

/// The part of a slot that survives a restart.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Record {
    /// The identity of the last good version that the config named. While it stays the same, so
    /// does `in_force`, which is how an override lasts.
    configured: Option<Digest>,
    in_force: Option<Version>,
    since_ms: u64,
    /// Oldest first.
    previous: Vec<Replaced>,
    shadow: Option<Version>,
}

/// What a rollback can go back to.
#[derive(Clone, Serialize, Deserialize)]
struct Replaced {
    /// `None` stands for a time without a freeze policy.
    version: Option<Version>,
    /// Orders the changes of all kinds. Those made together have the same time.
    at_ms: u64,
}

/// An operator's module, ready for the kinds of decision that it was offered for.
pub(crate) struct Candidate {
    module: Module,
    pub(crate) kinds: Vec<(Interface, Arc<Loaded>)>,
}

impl Policies {
    /// Reads what was in force before, which decides nothing until [`Self::follow`] confirms it.
    pub(crate) fn open(state: StateDir) -> anyhow::Result<Self> {
        let records: [Record; 3] = state.load(FILE)?;
        Ok(Self {
            slots: Mutex::new(records.map(|record| Slot { record, ..Slot::default() })),
            library: Library::new(state.clone()),
            state,
            changing: Mutex::default(),
            save_error: Mutex::default(),
        })
    }

    /// Whether [`Self::current`] has anything to give. Does not block.
    pub(crate) fn decides(&self, kind: Interface) -> bool {
        self.slot(kind, |slot| slot.ready && slot.record.in_force.is_some())
    }

    /// The version in force.
    pub(crate) fn current(&self, kind: Interface) -> Option<Arc<Loaded>> {
        let (loaded, version) = self.slot(kind, |slot| match slot.ready && slot.loaded.is_none() {
            true => (None, slot.record.in_force.clone()),
            false => (slot.loaded.clone(), None),
        });
        let Some(version) = version else { return loaded };
        let restored = self.library.restore(&version);
        self.slot(kind, |slot| match restored {
            _ if slot.record.in_force.as_ref() != Some(&version) => {}
            Ok(loaded) => {
                slot.record.in_force = Some(loaded.version.clone());
                slot.loaded = Some(loaded);
            }
            Err(error) => {
                tracing::error!(%kind, "{error:#}");
                (slot.record.in_force, slot.record.configured) = (None, None);
                slot.load_error = Some(format!("{error:#}"));
            }
        });
        self.current(kind)
    }

    /// Notes how a call went, and returns the shadow that wants to see it.
    pub(crate) fn called(
        &self,
        kind: Interface,
        by: Digest,
        error: Option<&String>,
    ) -> Option<Arc<Shadow>> {
        self.slot(kind, |slot| {
            if slot.record.in_force.as_ref().is_some_and(|version| version.digest == by) {
                if let Some(error) = error.filter(|_| slot.call_error.is_none()) {
                    tracing::error!(%kind, "the policy failed: {error}");
                }
                slot.call_error = error.cloned();
            }
            slot.shadow.clone()
        })
    }

    /// Takes up what the config names, if that has changed and is good.
    pub(crate) fn follow(
        &self,
        kind: Interface,
        source: Option<&PolicySource>,
        folder: &Path,
        pool: &impl Pool,
    ) {
        let _changing = self.changing.lock();
        let was_ready = self.slot(kind, |slot| slot.ready);
        let error = self
            .adopt(kind, source, folder, pool)
            .err()
            .map(|error| format!("{}: {error:#}", source.map_or("", |source| &source.module)));
        let shadow = self.slot(kind, |slot| {
            if let Some(error) = error.as_ref().filter(|_| error != slot.load_error) {
                tracing::error!(%kind, "cannot load the policy {error}");
            }
            (slot.load_error, slot.ready) = (error, true);
            slot.record.shadow.clone()
        });
        if !was_ready && let Some(version) = shadow {
            let restored = self.library.restore(&version);
            let restored = restored.inspect_err(|error| tracing::warn!(%kind, "{error:#}"));
            self.slot(kind, |slot| slot.set_shadow(kind, restored.ok()));
        }
    }

    fn adopt(
        &self,
        kind: Interface,
        source: Option<&PolicySource>,
        folder: &Path,
        pool: &impl Pool,
    ) -> anyhow::Result<()> {
        let before = self.slot(kind, |slot| slot.record.clone());
        let Some(source) = source else {
            if self.slot(kind, |slot| slot.record.configured.take()).is_some() {
                self.switch(kind, None, None, now_ms(), pool);
                self.save(None);
            }
            return Ok(());
        };
        let module = Module::read(&source.module, folder)?;
        let version = module.with(&source.settings);
        let identity = Some(version.identity());
        let unchanged = identity == before.configured;
        if unchanged && before.in_force.as_ref().map(Version::identity) != identity {
            return Ok(());
        }
        let is_default =
            default_module(kind) == Some(&source.module) && source.settings == json!({});
        let can_wait = is_default && before.in_force.as_ref() == Some(&version);
        if unchanged && (can_wait || self.slot(kind, |slot| slot.loaded.is_some())) {
            return Ok(());
        }
        let loaded = (!is_default).then(|| {
            let loaded =
                self.library.configure(&self.library.compile(&module)?, version.clone())?;
            loaded.policy.require(kind)?;
            // With nothing to fall back on, a policy that sometimes fails is better than none.
            if !unchanged && before.in_force.is_some() {
                pool.try_out(kind, &loaded.policy)?;
            }
            anyhow::Ok(loaded)
        });
        let loaded = loaded.transpose()?;
        self.slot(kind, |slot| slot.record.configured = identity);
        self.switch(kind, Some(version.clone()), loaded, now_ms(), pool);
        self.save(Some((&module, &version)));
        Ok(())
    }

    /// Compiles an operator's module. Without `settings`, it inherits those of its namesake.
    pub(crate) fn prepare(
        &self,
        module: Module,
        settings: Option<Value>,
        only: Option<Interface>,
    ) -> anyhow::Result<Candidate> {
        let compiled = self.library.compile(&module)?;
        let wanted = |&kind: &_| only.map_or(compiled.exports(kind), |only| only == kind);
        let prepare = |kind| {
            let inherited = || {
                let live = self.current(kind)?;
                let is_namesake = live.policy.description().name == compiled.description().name;
                is_namesake.then(|| live.version.settings.clone())
            };
            let settings = settings.clone().or_else(inherited).unwrap_or(json!({}));
            let loaded = self.library.configure(&compiled, module.with(&settings))?;
            loaded.policy.require(kind)?;
            anyhow::Ok((kind, loaded))
        };
        let kinds = Interface::ALL.into_iter().filter(wanted).map(prepare);
        Ok(Candidate { kinds: kinds.collect::<Result<_, _>>()?, module })
    }

    /// Puts a candidate in force, for all of its kinds or for none.
    pub(crate) fn enforce(&self, candidate: &Candidate, pool: &impl Pool) -> anyhow::Result<()> {
        let _changing = self.changing.lock();
        for (kind, loaded) in &candidate.kinds {
            pool.try_out(*kind, &loaded.policy)?;
        }
        let now_ms = now_ms();
        for (kind, loaded) in &candidate.kinds {
            self.switch(*kind, Some(loaded.version.clone()), Some(loaded.clone()), now_ms, pool);
            self.save(Some((&candidate.module, &loaded.version)));
        }
        Ok(())
    }

    /// Goes one version back, in `only` or else in the kinds that changed last. Returns those.
    pub(crate) fn roll_back(
        &self,
        only: Option<Interface>,
        pool: &impl Pool,
    ) -> anyhow::Result<Vec<Interface>> {
        let _changing = self.changing.lock();
        let kinds = Interface::ALL.into_iter().filter(|kind| only.is_none_or(|only| only == *kind));
        let steps = kinds.filter_map(|kind| {
            let last = self.slot(kind, |slot| slot.record.previous.last().cloned())?;
            Some((last.at_ms, kind, last.version))
        });
        let restore = |(_, kind, version): (_, _, Option<Version>)| {
            anyhow::Ok((kind, version.map(|it| self.library.restore(&it)).transpose()?))
        };
        let steps = steps.max_set_by_key(|(at_ms, ..)| *at_ms);
        let steps: Vec<_> = steps.into_iter().map(restore).collect::<Result<_, _>>()?;
        if steps.is_empty() {
            bail!("there is no earlier policy to go back to");
        }
        let now_ms = now_ms();
        for (kind, loaded) in &steps {
            let previous = self.slot(*kind, |slot| slot.record.previous.clone());
            let version = loaded.as_ref().map(|it| it.version.clone());
            self.switch(*kind, version, loaded.clone(), now_ms, pool);
            self.slot(*kind, |slot| {
                slot.record.previous = previous;
                slot.record.previous.pop();
            });
        }
        self.save(None);
        Ok(steps.into_iter().map(|(kind, _)| kind).collect())
    }

    pub(crate) fn start_shadow(&self, candidate: &Candidate) {
        let _changing = self.changing.lock();
        for (kind, loaded) in &candidate.kinds {
            self.slot(*kind, |slot| slot.set_shadow(*kind, Some(loaded.clone())));
            self.save(Some((&candidate.module, &loaded.version)));
        }
    }

    pub(crate) fn stop_shadow(&self, kind: Interface) {
        let _changing = self.changing.lock();
        self.slot(kind, |slot| slot.set_shadow(kind, None));
        self.save(None);
    }

    /// Does not block.
    pub(crate) fn status(&self, kind: Interface) -> PolicyStatus {
        self.slot(kind, |Slot { record, shadow, load_error, call_error, .. }| PolicyStatus {
            kind,
            in_force: record.in_force.as_ref().map(Version::view),
            since_ms: record.since_ms,
            overridden: record.in_force.as_ref().map(Version::identity) != record.configured,
            load_error: load_error.clone(),
            call_error: call_error.clone(),
            previous: record.previous.last().and_then(|it| it.version.as_ref()).map(Version::view),
            shadow: shadow.as_deref().map(Shadow::report),
        })
    }

    /// The version in force, with the host's own copy of its module.
    pub(crate) fn module(&self, kind: Interface) -> anyhow::Result<Option<(Version, Module)>> {
        let Some(version) = self.slot(kind, |slot| slot.record.in_force.clone()) else {
            return Ok(None);
        };
        let module = self.library.read(&version)?;
        Ok(Some((version, module)))
    }

    /// Why the policies in force would not survive a restart, if they would not.
    pub(crate) fn save_error(&self) -> Option<String> {
        self.save_error.lock().clone()
    }

    fn switch(
        &self,
        kind: Interface,
        version: Option<Version>,
        loaded: Option<Arc<Loaded>>,
        now_ms: u64,
        pool: &impl Pool,
    ) {
        let identity = version.as_ref().map(Version::identity);
        let changed = self.slot(kind, |slot| {
            slot.loaded = loaded;
            let was_ready = std::mem::replace(&mut slot.ready, true);
            let before = std::mem::replace(&mut slot.record.in_force, version.clone());
            if before.as_ref().map(Version::identity) == identity {
                return false;
            }
            // The first version that a host ever has leaves nothing to go back to.
            if before.is_some() || (kind == Interface::Freeze && was_ready) {
                slot.record.previous.push(Replaced { version: before, at_ms: now_ms });
            }
            slot.record.previous.drain(..slot.record.previous.len().saturating_sub(MAX_PREVIOUS));
            slot.record.since_ms = now_ms;
            slot.call_error = None;
            if slot.record.shadow.as_ref().map(Version::identity) == identity {
                slot.set_shadow(kind, None);
            }
            true
        });
        if changed {
            pool.policy_changed(kind, version.as_ref());
        }
    }

    /// A policy works without being saved, so a failure is reported and stops nothing.
    fn save(&self, new: Option<(&Module, &Version)>) {
        let records = Interface::ALL.map(|kind| self.slot(kind, |slot| slot.record.clone()));
        let save = || {
            new.map(|(module, version)| self.library.keep(module, version)).transpose()?;
            self.state.save(FILE, &records)?;
            let versions = records.iter().flat_map(|record| {
                let previous = record.previous.iter().map(|it| &it.version);
                previous.chain([&record.in_force, &record.shadow]).flatten()
            });
            self.library.keep_only(versions);
            // Its copy may have failed in an earlier save, or been deleted.
            let mut in_force = records.iter().filter_map(|record| record.in_force.as_ref());
            match in_force.find(|version| !self.library.has(version)) {
                Some(version) => bail!("there is no copy of {}; load it again", version.source),
                None => Ok(()),
            }
        };
        let saved = save().context("the policies in force will not survive a restart");
        let saved = saved.inspect_err(|error| tracing::error!("{error:#}"));
        *self.save_error.lock() = saved.err().map(|error| format!("{error:#}"));
    }

    fn slot<T>(&self, kind: Interface, with: impl FnOnce(&mut Slot) -> T) -> T {
        with(&mut self.slots.lock()[kind as usize])
    }
}

impl Slot {
    fn set_shadow(&mut self, kind: Interface, candidate: Option<Arc<Loaded>>) {
        self.record.shadow = candidate.as_ref().map(|loaded| loaded.version.clone());
        self.shadow = candidate.map(|loaded| Arc::new(Shadow::start(kind, loaded)));
    }
}

/// The built-in policy that is known to be good for `kind` without being compiled.
fn default_module(kind: Interface) -> Option<&'static str> {
    match kind {
        Interface::Placement => Some(usher_config::DEFAULT_PLACEMENT),
        Interface::Freeze => None,
        Interface::Rebalance => Some(usher_config::DEFAULT_REBALANCE),
    }
}
