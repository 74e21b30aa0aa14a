//! Advertisements, once their signatures have been checked.

use bytes::Bytes;
use usher_ipni::chain::{Advertisement, ChainError, Signature, SignedAd};
use usher_ipni::find::{AddrInfo, ExtendedInfo};
use usher_ipni::{Addr, Cid, PeerId};

/// A provider, as one signer speaks of it. Each author has records and contexts of its own, so
/// nobody can alter what another has signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Author {
    pub(crate) provider: PeerId,
    /// Who signed, unless the provider did.
    pub(crate) delegate: Option<PeerId>,
}

/// A valid advertisement.
#[derive(Clone, Debug, PartialEq)]
pub struct Ad {
    pub(crate) author: Author,
    pub(crate) addrs: Vec<Addr>,
    pub(crate) context: Bytes,
    pub(crate) metadata: Bytes,
    pub(crate) entries: Option<Cid>,
    pub(crate) is_removal: bool,
    pub(crate) extension: Option<Extension>,
    /// A hash of what was signed, which leaves out the context and the extension.
    pub(crate) signed: [u8; 32],
}

/// A block of a chain. An invalid one is a fact of the chain, which goes on behind it.
#[derive(Clone, Debug)]
pub struct AdBlock {
    /// The advertisement, or why it is not valid.
    pub ad: Result<Ad, String>,
    /// The one before it.
    pub previous: Option<Cid>,
}

/// Extended providers, for one context or for all.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Extension {
    pub(crate) members: Vec<Member>,
    pub(crate) overrides: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Member {
    pub(crate) id: PeerId,
    pub(crate) addrs: Vec<Addr>,
    pub(crate) metadata: Bytes,
}

impl Author {
    pub(crate) fn new(provider: PeerId, signer: PeerId) -> Self {
        Self { provider, delegate: (signer != provider).then_some(signer) }
    }

    pub(crate) fn signer(self) -> PeerId {
        self.delegate.unwrap_or(self.provider)
    }

    /// The provider speaking for itself.
    pub(crate) fn own(self) -> Self {
        Self { delegate: None, ..self }
    }

    pub(crate) fn is_own(self) -> bool {
        self.delegate.is_none()
    }
}

impl AdBlock {
    /// Checks and reads a block of `publisher`'s chain, and says why if it left the extended
    /// providers out. It fails only if the chain cannot be followed past these bytes.
    pub fn read(
        publisher: PeerId,
        cid: Cid,
        bytes: &[u8],
    ) -> Result<(Self, Option<String>), ChainError> {
        let invalid = |error: ChainError, previous| Self { ad: Err(error.to_string()), previous };
        let signed = match SignedAd::decode(&cid, bytes) {
            Ok(signed) => signed,
            Err(error) => return Ok((invalid(error, SignedAd::previous(&cid, bytes)?), None)),
        };
        let previous = signed.ad.previous;
        let signature = match signed.verify() {
            Ok(signature) => signature,
            Err(error) => return Ok((invalid(error, previous), None)),
        };
        let mut ignored = signed.verify_extension(signature.signer).err().map(|e| e.to_string());
        let mut ad = signed.ad;
        // An empty list bears no signature, so whoever carries the advertisement could have added it.
        let is_empty = ad.extension.as_ref().is_some_and(|list| list.providers.is_empty());
        if is_empty && signature.signer != publisher {
            ignored.get_or_insert("an empty list counts only on its signer's own chain".into());
        }
        ad.extension.take_if(|_| ignored.is_some());
        Ok((Self { ad: Ok(Ad::new(ad, signature)), previous }, ignored))
    }
}

impl Ad {
    /// Any extension in `ad` must have been verified, as well as `signature`.
    pub fn new(ad: Advertisement, signature: Signature) -> Self {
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
            signed: signature.fingerprint,
        }
    }

    /// About how many bytes it takes.
    pub(crate) fn size(&self) -> usize {
        let size = |addrs: &[Addr], metadata: &Bytes| {
            metadata.len() + addrs.iter().map(|addr| addr.as_bytes().len()).sum::<usize>()
        };
        let members = self.extension.iter().flat_map(|extension| &extension.members);
        size(&self.addrs, &self.metadata)
            + members.map(|m| size_of::<Member>() + size(&m.addrs, &m.metadata)).sum::<usize>()
    }

    /// Entries are of no use without metadata, so such an advertisement leaves its context alone.
    pub(crate) fn lacks_metadata(&self) -> bool {
        self.entries.is_some() && self.metadata.is_empty()
    }

    /// The extended providers that it sets for all contexts. An override makes sense only for one
    /// context, and the specification voids it without one.
    pub(crate) fn chain_wide(&self) -> Option<&Vec<Member>> {
        let extension = self.extension.as_ref()?;
        (self.context.is_empty() && !extension.overrides).then_some(&extension.members)
    }

    /// The extended providers that it sets for its context.
    pub(crate) fn contextual(&self) -> Option<&Extension> {
        self.extension.as_ref().filter(|_| !self.context.is_empty())
    }

    /// Whose contexts it removes on `publisher`'s chain. A provider can also take back what its
    /// publisher advertised for it.
    pub(crate) fn removes(&self, publisher: PeerId) -> impl Iterator<Item = Author> + use<> {
        let by_publisher = Author::new(self.author.provider, publisher);
        let also = (self.author.is_own() && by_publisher != self.author).then_some(by_publisher);
        self.is_removal.then(|| also.into_iter().chain([self.author])).into_iter().flatten()
    }
}

impl From<ExtendedInfo> for Member {
    fn from(ExtendedInfo { provider, metadata }: ExtendedInfo) -> Self {
        Self { id: provider.id, addrs: provider.addrs, metadata }
    }
}

impl From<Member> for ExtendedInfo {
    fn from(Member { id, addrs, metadata }: Member) -> Self {
        Self { provider: AddrInfo { id, addrs }, metadata }
    }
}
