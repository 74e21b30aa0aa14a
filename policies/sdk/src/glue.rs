//! Joins the generated exports to the traits that policies implement. Only the macros use it.

use std::marker::PhantomData;

pub use crate::arena::Arena;
use crate::{
    Freeze, FreezeRequest, Move, Placement, PlacementRequest, Policy, Ranking, Rebalance,
    RebalanceRequest, Verdict,
    bindings::{
        self,
        usher::policy::{host, types::Description},
    },
};

/// The policy `P`, as the host calls it.
pub struct Exported<P>(PhantomData<P>);

/// What the policy's `Cargo.toml` says of it.
pub trait Package {
    /// The package's name.
    const NAME: &str;
    /// The package's version.
    const VERSION: &str;
    /// The package's description.
    const SUMMARY: &str;
}

impl<P: Policy + Package> bindings::exports::usher::policy::about::Guest for Exported<P> {
    fn describe() -> Description {
        Description { name: P::NAME.into(), version: P::VERSION.into(), summary: P::SUMMARY.into() }
    }

    fn validate(settings: String) -> Result<(), String> {
        start::<P>(&settings)?.validate()
    }
}

impl<P: Placement> bindings::Placement::exports::usher::policy::placement::Guest for Exported<P> {
    fn rank(settings: String, request: PlacementRequest) -> Ranking {
        decide(&settings, request, P::rank)
    }
}

impl<P: Freeze> bindings::Freeze::exports::usher::policy::freeze::Guest for Exported<P> {
    fn judge(settings: String, request: FreezeRequest) -> Vec<Verdict> {
        decide(&settings, request, P::judge)
    }
}

impl<P: Rebalance> bindings::Rebalance::exports::usher::policy::rebalance::Guest for Exported<P> {
    fn plan(settings: String, request: RebalanceRequest) -> Vec<Move> {
        decide(&settings, request, P::plan)
    }
}

/// Sends a line to the host, or under `cargo test` to the test's output.
pub fn log(line: &str) {
    if cfg!(target_family = "wasm") { host::log(line) } else { println!("{line}") }
}

fn decide<P: Policy, R, A>(settings: &str, request: R, method: fn(&P, &R) -> A) -> A {
    let policy = start(settings).expect("the host passes only validated settings");
    let answer = method(&policy, &request);
    // The instance ends with this call, so freeing each string would only cost time.
    std::mem::forget(request);
    answer
}

fn start<P: Policy>(settings: &str) -> Result<P, String> {
    // Without a hook, all that the host sees of a panic is an `unreachable` instruction.
    std::panic::set_hook(Box::new(|panic| host::fail(&panic.to_string().replacen('\n', " ", 1))));
    let mut json = serde_json::Deserializer::from_str(settings);
    serde_path_to_error::deserialize(&mut json).map_err(|error| {
        // The position is in the host's copy of the settings, not in the operator's file.
        let message = error.to_string();
        message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem).to_owned()
    })
}
