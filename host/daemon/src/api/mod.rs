//! The bodies of the admin API, which is served under `/api/v1/` and described at `/openapi.json`.
//!
//! Times are milliseconds since the Unix epoch. An unknown figure is `null`, never zero. Names,
//! reasons and errors may come from anyone, so show them as text.

mod commands;
mod policies;
mod pool;
mod publishers;

pub use commands::*;
pub use policies::*;
pub use pool::*;
pub use publishers::*;
use serde::{Deserialize, Serialize};
pub use usher_sandbox::Interface;
use utoipa::ToSchema;

/// The body of a refusal.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Error {
    /// What is wrong, and what to do.
    pub error: String,
}

/// The word for a state, role or the like, as the API spells it.
pub fn word(variant: &impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}
