//! What is stored. The order of fields and variants is part of the storage format.

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize};
use usher_ipni::chain::{Advertisement, Signature};
use usher_ipni::{Addr, Cid, PeerId};

use super::Time;
use crate::store::{Hasher, ValueId};

/// The state of the whole indexer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Node {
    pub(crate) frozen: Option<Freeze>,
    /// Multihashes held, counting one for each time that it was advertised.
    pub(crate) live: u64,
    /// Multihashes removed whose space has not been given back.
    pub(crate) dead: u64,
    pub(super) next_value: ValueId,
    pub(super) next_chain: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Freeze {
    pub(crate) at: Time,
    pub(crate) reason: String,
}

/// A provider, as one signer speaks of it. Each author has records and contexts of its own, so
/// nobody can alter what another has signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Author {
    pub(crate) provider: PeerId,
    /// Who signed, unless the provider did.
    delegate: Option<PeerId>,
}

impl Author {
    pub(crate) fn new(provider: PeerId, signer: PeerId) -> Self {
        Self { provider, delegate: (signer != provider).then_some(signer) }
    }

    pub(crate) fn signer(self) -> PeerId {
        self.delegate.unwrap_or(self.provider)
    }

    /// The provider speaking for itself.
    pub(super) fn own(self) -> Self {
        Self::new(self.provider, self.provider)
    }

    pub(super) fn is_own(self) -> bool {
        self.delegate.is_none()
    }
}

/// An advertisement whose signatures have been checked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ad {
    pub(crate) author: Author,
    pub(crate) addrs: Vec<Addr>,
    pub(crate) context: Bytes,
    pub(crate) metadata: Bytes,
    pub(crate) entries: Option<Cid>,
    pub(crate) is_removal: bool,
    pub(crate) extension: Option<Extension>,
    /// A digest of the signer and of what it signed, which leaves out the context and extension.
    pub(crate) signed: [u8; 16],
}

impl Ad {
    /// Any extension in `ad` must have been verified, as well as `signature`.
    pub(crate) fn new(ad: Advertisement, signature: Signature, hasher: Hasher) -> Self {
        let extension = ad.extension.map(|extension| {
            let members = extension.providers.into_iter().map(Member::from).map(|mut member| {
                // The provider may leave its own addresses out. Others are of no use without.
                if member.id == ad.provider && member.addrs.is_empty() {
                    member.addrs.clone_from(&ad.addrs);
                }
                member
            });
            let members = members.filter(|member| !member.addrs.is_empty()).collect();
            Extension { members, overrides: extension.overrides }
        });
        Self {
            author: Author::new(ad.provider, signature.signer),
            addrs: ad.addrs,
            context: ad.context_id,
            metadata: ad.metadata,
            entries: ad.entries.filter(|_| !ad.is_removal),
            is_removal: ad.is_removal,
            extension,
            signed: hasher.digest(&[signature.signer.as_bytes(), &signature.fingerprint].concat()),
        }
    }

    /// The bytes in its parts of no fixed size.
    pub(crate) fn size(&self) -> usize {
        let size = |addrs: &[Addr], metadata: &Bytes| {
            metadata.len() + addrs.iter().map(|addr| addr.as_bytes().len()).sum::<usize>()
        };
        let members = self.extension.iter().flat_map(|extension| &extension.members);
        size(&self.addrs, &self.metadata)
            + members.map(|m| size_of::<Member>() + size(&m.addrs, &m.metadata)).sum::<usize>()
    }
}

/// Extended providers, for one context or for all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extension {
    pub(crate) members: Vec<Member>,
    pub(crate) overrides: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) id: PeerId,
    pub(crate) addrs: Vec<Addr>,
    pub(crate) metadata: Bytes,
}

/// An advertisement in a chain's queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Step {
    pub(crate) cid: Cid,
    /// Or why the block is not a valid advertisement.
    pub(crate) ad: Result<Ad, String>,
    /// Later advertisements have already had their effect, so this one only fills in what is
    /// missing. It removes no value, and changes only those that other backfill made.
    pub(super) backfill: bool,
    /// It is not past the chain's resume point, which must not move back to it.
    pub(super) behind: bool,
    /// Its entries are an earlier holder's to keep.
    pub(super) covered: bool,
    #[serde(deserialize_with = "unless_absent")]
    pub(super) previous: Option<Cid>,
}

/// For the last field of a record, which older stores end without.
fn unless_absent<'de, D: Deserializer<'de>>(rest: D) -> Result<Option<Cid>, D::Error> {
    Ok(Option::deserialize(rest).unwrap_or_default())
}

impl Step {
    /// Records of providers are at least as new as the resume point, whether they were kept here
    /// or came with a handoff. So only what lies past it changes them.
    pub(super) fn is_past_resume_point(&self) -> bool {
        !self.behind && !self.covered
    }
}

/// What one chain has made of an advertisement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Receipt {
    pub(super) outcome: Option<Outcome>,
    /// The walk that queued it, until it is applied.
    pub(super) queued_by: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Outcome {
    Indexed,
    /// Applied while frozen. Of all outcomes only this is not final.
    Passed,
    /// Applied but for its entries, which an earlier holder has.
    Covered,
    /// Its context is removed later in the chain.
    Removed,
    Skipped(String),
}

/// Where a signature was put to use: on its signer's own chain, or else first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Sighting {
    pub(super) ad: [u8; 16],
    pub(super) chain: u64,
}

/// What the multihashes of one context lead to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Value {
    pub(super) author: Author,
    pub(super) context: Bytes,
    pub(super) metadata: Bytes,
    pub(super) multihashes: u64,
    /// The chain that last added to it, whose count includes them all.
    pub(super) chain: u64,
    /// Its metadata came from backfill, so later backfill may replace it.
    pub(super) backfilled: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Provider {
    pub(super) author: Author,
    pub(super) publisher: PeerId,
    pub(super) addrs: Vec<Addr>,
    pub(super) chain_wide: Vec<Member>,
    /// Whether a context of it has ever had extended providers. If not, lookups need not look.
    pub(super) has_contextual: bool,
    pub(super) last_ad: Option<(Cid, Time)>,
}

/// The extended providers of one context.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Contextual {
    pub(super) context: Bytes,
    pub(super) extension: Extension,
}
