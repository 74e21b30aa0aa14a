//! The sandbox against real modules: the built-ins, the probe, and guests written in WAT.

mod deciding;
mod evolution;
mod failures;
mod loading;
mod wasi;
mod wat_guest;

use std::sync::{Arc, LazyLock};

use serde_json::Value;
use usher_decision::{Candidate, Indexer, PlacementRequest, Profile};
use usher_sandbox::{Compiled, Policy, Sandbox, read_module};

const PROBE: &[u8] = include_bytes!("../../../../policies/built/probe.wasm");

static SANDBOX: LazyLock<Sandbox> = LazyLock::new(|| Sandbox::new(None).unwrap());

fn probe(settings: Value) -> Policy {
    static COMPILED: LazyLock<Compiled> = LazyLock::new(|| SANDBOX.compile(PROBE).unwrap());
    COMPILED.configure(&settings).unwrap()
}

fn builtin(name: &str) -> Compiled {
    SANDBOX.compile(&read_module(&format!("builtin:{name}"), ".".as_ref()).unwrap()).unwrap()
}

fn indexer(name: &str) -> Indexer {
    let profile = Arc::new(Profile { name: name.into(), ..Profile::default() });
    Indexer { profile, ..Indexer::default() }
}

fn among(names: &[&str]) -> PlacementRequest {
    let candidate = |name: &&str| Candidate { indexer: indexer(name), has_data: false };
    PlacementRequest { candidates: names.iter().map(candidate).collect(), ..Default::default() }
}
