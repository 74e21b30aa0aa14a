//! Scaffolds, builds and tests policies.
//!
//! [`scaffold`] writes a project, a [`Project`] builds one, [`Cases`] are run against what it built,
//! and [`Inspection`] says what a module is.

mod build;
mod cases;
mod inspect;
mod project;
mod scaffold;

use std::{env, path::PathBuf};

pub use cases::{CASES_FILE, Cases, Difference, Outcome, Statement};
pub use inspect::Inspection;
pub use project::{Language, Project, module_of, write_module};
pub use scaffold::{Kind, scaffold};
use usher_sandbox::Sandbox;

/// A sandbox that keeps compiled modules in the user's cache folder, if there is a usable one.
pub fn user_sandbox() -> anyhow::Result<Sandbox> {
    let configured = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = configured
        .filter(|dir| dir.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .map(|dir| dir.join("usher/compiled"));
    Sandbox::new(cache.as_deref())
}
