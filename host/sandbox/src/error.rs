//! Why a policy did not load or did not answer. The caller names the policy; these say what to do.

use std::{io, path::PathBuf, process::ExitStatus};

use usher_decision::InvalidAnswer;

use crate::{Interface, WIT_VERSION, builtin_names, limits};

/// Why a module and its settings did not become a [`Policy`](crate::Policy).
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// `builtin:NAME` names nothing.
    #[error(
        "there is no built-in policy {0:?}; choose one of {known}",
        known = builtin_names().collect::<Vec<_>>().join(", ")
    )]
    UnknownBuiltin(String),
    /// The file could not be read.
    #[error(
        "cannot read {path:?}: {cause}; name the .wasm file that `usher policy build` writes, \
         or builtin:NAME"
    )]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The file is over [`limits::MODULE_BYTES`].
    #[error(
        "it is over {} MiB; build it in release mode, without debug information",
        limits::MODULE_BYTES >> 20
    )]
    TooLarge,
    /// The file is something else, such as source code.
    #[error("it is not WebAssembly; use the .wasm file that `usher policy build` writes")]
    NotWasm,
    /// The file ends in the middle.
    #[error("it is cut short at {0} bytes; let the copy finish, or copy it again")]
    Truncated(usize),
    /// It is WebAssembly, but damaged or beyond what the sandbox runs.
    #[error("it cannot be compiled: {0}; build it again with `usher policy build`")]
    Invalid(String),
    /// The child process that compiled it was killed, or crashed.
    #[error(
        "its compiler died ({0}), probably for want of memory or after {minutes} minutes of CPU time; \
         make the policy smaller, or allow the host more memory and send it SIGHUP",
        minutes = limits::COMPILE_SECONDS / 60
    )]
    CompilerDied(ExitStatus),
    /// It lacks `about`, or makes no kind of decision.
    #[error(
        "it is not an usher policy, which exports `about` and one of `placement`, `freeze` or \
         `rebalance` from usher:policy; start from `usher policy new`"
    )]
    NotAPolicy,
    /// It was built for another major version of the package.
    #[error(
        "it was built for usher:policy version {found:?}, and this usher runs 1.x; build it again \
         with this usher's `usher policy build`, or upgrade usher"
    )]
    WrongVersion {
        /// The version that it names.
        found: String,
    },
    /// It needs something that a later minor version added.
    #[error(
        "it imports {0}, which is newer than this usher's usher:policy {WIT_VERSION}; upgrade usher"
    )]
    NeedsNewerHost(String),
    /// It needs something that no host offers.
    #[error("it imports {0}, but a policy may import only usher:policy and WASI 0.2; remove that")]
    UnknownImport(String),
    /// Its types are not those of the package that it names.
    #[error(
        "it does not fit usher:policy {WIT_VERSION}: {0}; build it again from an unedited copy of \
         the WIT"
    )]
    Mismatch(String),
    /// It is a policy, but not of the kind wanted.
    #[error("it makes no {0} decisions; `usher policy inspect` lists the kinds that it makes")]
    WrongKind(Interface),
    /// The policy refused its settings.
    #[error("it refuses its settings: {0}; correct the settings")]
    BadSettings(String),
    /// It failed while describing itself or checking its settings.
    #[error("it failed while loading: {0}")]
    Failed(CallError),
}

/// Why a call gave no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// It ran past [`limits::fuel`].
    #[error(
        "it used up its fuel ({limit} instructions); look for an endless loop, or for work that \
         grows with the square of the pool"
    )]
    OutOfFuel {
        /// The fuel that it had.
        limit: u64,
    },
    /// It asked for more than [`limits::MEMORY_BYTES`].
    #[error(
        "it asked for more than {} MiB of memory; look for a list or string that grows without end",
        limits::MEMORY_BYTES >> 20
    )]
    OutOfMemory,
    /// It panicked, threw, exited or trapped.
    #[error("it crashed: {0}; fix that in its source, and build it again")]
    Crashed(String),
    /// It reached for files, the network or the like.
    #[error("it called {0}, but a policy has no files or network; pass what it needs as settings")]
    Forbidden(String),
    /// The host could not make an instance of it.
    #[error("it could not be started: {0}; check that the host has memory to spare")]
    NotStarted(String),
    /// Its answer is too large, or is not laid out as its type says.
    #[error(
        "its answer cannot be read: {0}; keep it under {limit} MiB, and use generated bindings",
        limit = limits::ANSWER_BYTES >> 20
    )]
    Unreadable(String),
    /// Its answer does not fit the request.
    #[error("its answer is invalid: {0}")]
    InvalidAnswer(InvalidAnswer),
    /// It was asked for a kind of decision that it does not make.
    #[error("it makes no {0} decisions; choose a policy that does")]
    WrongKind(Interface),
}
