//! Loads, checks and calls WebAssembly policies.
//!
//! A [`Sandbox`] turns a module and its settings into a [`Policy`]. Each decision then runs in a
//! fresh instance, within the [`limits`], and sees nothing but its request, so the same request
//! always gets the same [`Call`].
//!
//! ```
//! use usher_decision::PlacementRequest;
//! use usher_sandbox::{Sandbox, read_module};
//!
//! let module = read_module("builtin:least-assigned", ".".as_ref())?;
//! let policy = Sandbox::new(None)?.load(&module, &serde_json::json!({}))?;
//! let request = PlacementRequest { candidates: vec![Default::default()], ..Default::default() };
//! assert_eq!(policy.place(&request).answer?.ranked[0].reason, "holds 0 publishers");
//! # anyhow::Ok(())
//! ```

mod abi;
mod builtin;
mod cache;
mod child;
mod digest;
mod error;
mod guest;
mod imports;
mod interface;
pub mod limits;
mod module;
mod output;
mod policy;
mod program;
mod sandbox;
mod slots;
mod wasi;

pub use builtin::builtin_names;
pub use child::{COMPILE_COMMAND, compile_stdin};
pub use digest::Digest;
pub use error::{CallError, LoadError};
pub use interface::{Interface, WIT, WIT_VERSION};
pub use module::{componentize, is_builtin, read_module};
pub use policy::{Call, Compiled, Description, Policy};
pub use sandbox::Sandbox;
