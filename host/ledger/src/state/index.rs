//! What lookups are answered from.

use bytes::Bytes;
use usher_ipni::{Addr, Cid, PeerId};

use super::{Author, Extension, Member};
use crate::{Time, ValueId};

/// The state of the whole indexer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// When and why it was frozen, if it is.
    pub frozen: Option<Freeze>,
    /// Multihashes held, counting one for each time that it was advertised.
    pub live: u64,
    /// Multihashes removed whose space has not been given back.
    pub dead: u64,
    pub(crate) last_value: ValueId,
    pub(crate) last_chain: u64,
}

/// The freezing of a whole indexer.
#[derive(Clone, Debug, PartialEq)]
pub struct Freeze {
    /// When.
    pub at: Time,
    /// Why.
    pub reason: String,
}

/// What multihashes of one context lead to.
///
/// A context usually has one value. It has another for each unread stretch that its
/// advertisements lie across, so that a removal found there later takes only what came before.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Value {
    pub(crate) author: Author,
    pub(crate) context: Bytes,
    pub(crate) metadata: Bytes,
    pub(crate) multihashes: u64,
    /// The chain that last added to it, whose count includes them all.
    pub(crate) chain: u64,
    /// The unbroken run of that chain whose advertisements may add to it, if any.
    pub(crate) segment: Option<u32>,
    pub(crate) ads: AdCount,
}

/// How many advertisements have added to a value. A resync that finds fewer on the chain knows
/// that the value holds something that the chain no longer has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AdCount {
    Exactly(u32),
    /// Format 1 did not count.
    Unknown,
    /// They are on several chains.
    Shared,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Provider {
    pub(crate) author: Author,
    pub(crate) publisher: PeerId,
    pub(crate) addrs: Vec<Addr>,
    pub(crate) chain_wide: Vec<Member>,
    /// Whether a context of it has ever had extended providers. If not, lookups need not look.
    pub(crate) has_contextual: bool,
    pub(crate) last_ad: Option<(Cid, Time)>,
}

/// The extended providers of one context.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Contextual {
    pub(crate) context: Bytes,
    pub(crate) extension: Extension,
}
