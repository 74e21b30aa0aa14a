//! How records are stored. Nothing outside this module decides a byte of it.
//!
//! This is version 2. The records that grow with the index are read as version 1 left them, and
//! rewritten only when they change. Chains and their queues are few, and
//! [`upgrade`](crate::upgrade) converts them.

mod codec;
pub(crate) mod keys;
pub(crate) mod v1;
mod v2;

pub(crate) use self::codec::{Stored, decode, encode};
pub(crate) use self::v2::ValueIds;
