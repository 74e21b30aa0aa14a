//! What is remembered of each advertisement.

use crate::{Digest, Time, ValueId};

/// What one chain has made of an advertisement.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Receipt {
    pub(crate) outcome: Option<Outcome>,
    /// When it came to that outcome. Format 1 did not say.
    pub(crate) time: Option<Time>,
    /// Where its entries go. Format 1 did not say.
    pub(crate) value: Option<ValueId>,
    /// It lies at or before our place. A handoff can bring the gap of one that is still to come.
    pub(crate) is_applied: bool,
    /// The walk that queued it, until it is applied.
    pub(crate) queued_by: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    Indexed,
    /// Its entries are a gap, unless their value has been removed since.
    Missing,
    /// Applied while frozen.
    Passed,
    /// Applied but for its entries, which an earlier holder has.
    Covered,
    /// Its context is removed later in the chain.
    Removed,
    Skipped(String),
    /// Skipped by a release that took one bad answer as final.
    SkippedBeforeUpgrade(String),
}

/// Where a signature was put to use: on its signer's own chain, or else first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SeenSignature {
    pub(crate) ad: Digest,
    pub(crate) chain: u64,
}

impl Receipt {
    /// Whether a walk that comes to it has found all that is new.
    pub(crate) fn is_known(&self) -> bool {
        self.is_applied || self.queued_by.is_some()
    }
}
