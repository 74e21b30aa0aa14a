//! Write usher policies in Rust.
//!
//! A policy is a struct that holds its settings. It implements [`Policy`] and at least one of
//! [`Placement`], [`Freeze`] and [`Rebalance`], and [`export!`] hands it to the host.
//!
//! ```
//! use usher_policy::{Placement, PlacementRequest, Policy, Ranking, accept, refuse};
//!
//! #[derive(serde::Deserialize)]
//! #[serde(deny_unknown_fields)]
//! struct InZone {
//!     zone: String,
//! }
//!
//! impl Policy for InZone {}
//!
//! impl Placement for InZone {
//!     fn rank(&self, request: &PlacementRequest) -> Ranking {
//!         request.rank_by(|candidate| match candidate.indexer.label("zone") {
//!             Some(zone) if zone == self.zone => accept(candidate.indexer.assignments, "in zone"),
//!             _ => refuse(format!("not in {}", self.zone)),
//!         })
//!     }
//! }
//!
//! usher_policy::export!(InZone: Placement);
//! ```
//!
//! Requests are plain data with [`Default`], so a test builds one and calls the method.

mod answer;
mod arena;
#[doc(hidden)]
pub mod bindings;
mod facts;
#[doc(hidden)]
pub mod glue;

pub use answer::{Opinion, accept, refuse};
pub use bindings::usher::policy::types::{
    Candidate, Cause, Choice, FreezeRequest, Holder, Indexer, IndexerState, Movable, Move,
    PlacementRequest, Publisher, Ranking, RebalanceRequest, Stance, Verdict,
};

/// A policy's settings, read from the JSON in the host's config.
///
/// Add `#[serde(deny_unknown_fields)]`, so that a mistyped key is an error.
pub trait Policy: serde::de::DeserializeOwned {
    /// Checks what the types cannot. An error keeps the policy out of force.
    fn validate(&self) -> Result<(), String> {
        Ok(())
    }
}

/// Chooses where a publisher goes.
pub trait Placement: Policy {
    /// Ranks the candidates for one replica. See [`PlacementRequest::rank_by`].
    fn rank(&self, request: &PlacementRequest) -> Ranking;
}

/// Chooses when an indexer stops taking publishers, and when it stops storing.
pub trait Freeze: Policy {
    /// Judges the pool after a poll. See [`FreezeRequest::judge_each`].
    fn judge(&self, request: &FreezeRequest) -> Vec<Verdict>;
}

/// Chooses publishers to take off a busy indexer.
pub trait Rebalance: Policy {
    /// Names the replicas to move, most urgent first.
    fn plan(&self, request: &RebalanceRequest) -> Vec<Move>;
}

/// Adds a line to the record of this decision, formatted as by `println!`, which goes nowhere here.
#[macro_export]
macro_rules! log {
    ($($format:tt)+) => {
        $crate::glue::log(&::std::format!($($format)+))
    };
}

/// Exports a policy: `export!(MyPolicy: Placement)`, or `export!(MyPolicy: Placement + Freeze)`.
///
/// Its name, version and summary are those of the package in `Cargo.toml`.
#[macro_export]
macro_rules! export {
    ($policy:ty: $first:ident $(+ $more:ident)*) => {
        const _: () = {
            type Exported = $crate::glue::Exported<$policy>;

            impl $crate::glue::Package for $policy {
                const NAME: &str = env!("CARGO_PKG_NAME");
                const VERSION: &str = env!("CARGO_PKG_VERSION");
                const SUMMARY: &str = env!("CARGO_PKG_DESCRIPTION");
            }

            // Native linkers reject the names of component exports.
            #[cfg(target_family = "wasm")]
            const _: () = {
                #[global_allocator]
                static ALLOCATOR: $crate::glue::Arena = $crate::glue::Arena::empty();

                $crate::bindings::export!(Exported with_types_in $crate::bindings);
                $crate::bindings::$first::export!(Exported with_types_in $crate::bindings::$first);
                $($crate::bindings::$more::export!(Exported with_types_in $crate::bindings::$more);)*
            };

            // Checks the traits on every target, and keeps the policy from counting as dead code.
            const fn implements<P: $crate::$first $(+ $crate::$more)*>(_: Option<$crate::glue::Exported<P>>) {}
            implements(None::<Exported>);
        };
    };
}
