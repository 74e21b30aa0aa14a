//! Where each record is kept. A key is a letter for its kind, then parts of fixed or stated length.

use std::marker::PhantomData;

use usher_ipni::{Cid, PeerId};

use super::{ValueIds, v1};
use crate::state::{
    Ad, Author, Chain, ContextNote, Contextual, Gap, Node, Position, Provider, ProviderNote,
    Receipt, SeenSignature, Step, Value,
};
use crate::{Digest, Records, ValueId};

/// The key, or the start of the keys, of records of type `T`.
pub(crate) struct Key<T> {
    pub(crate) bytes: Vec<u8>,
    record: PhantomData<T>,
}

impl<T> Key<T> {
    fn of(kind: u8) -> Self {
        Self { bytes: Vec::with_capacity(48), record: PhantomData }.and(&[kind])
    }

    fn and(mut self, bytes: &[u8]) -> Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    fn number(self, number: u64) -> Self {
        self.and(&number.to_be_bytes())
    }

    fn author(self, author: Author) -> Self {
        self.and(author.provider.as_bytes()).and(author.signer().as_bytes())
    }

    fn context(self, records: &dyn Records, author: Author, context: &[u8]) -> Self {
        self.and(&records.digest(&Self::of(0).author(author).and(context).bytes))
    }
}

pub(crate) fn node() -> Key<Node> {
    Key::of(b'n')
}

pub(crate) fn chains() -> Key<Chain> {
    Key::of(b'C')
}

pub(crate) fn chain(publisher: PeerId) -> Key<Chain> {
    chains().and(publisher.as_bytes())
}

/// The index of assigned chains whose coverage has gaps.
pub(crate) fn incomplete_chains() -> Key<PeerId> {
    Key::of(b'I')
}

pub(crate) fn incomplete_chain(publisher: PeerId) -> Key<PeerId> {
    incomplete_chains().and(publisher.as_bytes())
}

/// How many multihashes a chain holds.
pub(crate) fn held(chain: u64) -> Key<u64> {
    Key::of(b'h').number(chain)
}

pub(crate) fn steps(chain: u64) -> Key<Step> {
    Key::of(b'Q').number(chain)
}

pub(crate) fn step(chain: u64, position: Position) -> Key<Step> {
    steps(chain).number(position.walk).and(&position.height.to_be_bytes())
}

/// The position of the last queued removal of a context.
pub(crate) fn removal(
    records: &dyn Records,
    chain: u64,
    author: Author,
    context: &[u8],
) -> Key<Position> {
    Key::of(b'R').number(chain).context(records, author, context)
}

pub(crate) fn gaps(chain: u64) -> Key<Gap> {
    Key::of(b'G').number(chain)
}

pub(crate) fn gaps_of(chain: u64, value: ValueId) -> Key<Gap> {
    gaps(chain).number(value.0)
}

pub(crate) fn gap(records: &dyn Records, chain: u64, value: ValueId, ad: Cid) -> Key<Gap> {
    gaps_of(chain, value).and(&cid_digest(records, ad))
}

/// What the keys of all of a chain's notes start with.
pub(crate) fn notes<T>(chain: u64) -> Key<T> {
    Key::of(b'N').number(chain)
}

pub(crate) fn context_note(
    records: &dyn Records,
    chain: u64,
    author: Author,
    context: &[u8],
) -> Key<ContextNote> {
    notes(chain).and(b"x").context(records, author, context)
}

pub(crate) fn provider_note(chain: u64, author: Author) -> Key<ProviderNote> {
    notes(chain).and(b"p").author(author)
}

/// How many advertisements that added to a value have been found on the chain.
pub(crate) fn value_note(chain: u64, value: ValueId) -> Key<u32> {
    notes(chain).and(b"v").number(value.0)
}

pub(crate) fn cid_digest(records: &dyn Records, cid: Cid) -> Digest {
    records.digest(&cid.to_bytes())
}

pub(crate) fn all_receipts() -> Key<Receipt> {
    Key::of(b'a')
}

pub(crate) fn receipts(records: &dyn Records, ad: Cid) -> Key<Receipt> {
    all_receipts().and(&cid_digest(records, ad))
}

pub(crate) fn receipt(records: &dyn Records, ad: Cid, chain: u64) -> Key<Receipt> {
    receipts(records, ad).number(chain)
}

/// The chain that the key of a receipt names.
pub(crate) fn chain_of_receipt(key: &[u8]) -> u64 {
    key.last_chunk().map_or(0, |number| u64::from_be_bytes(*number))
}

pub(crate) fn signature(records: &dyn Records, ad: &Ad) -> Key<SeenSignature> {
    Key::of(b's').and(&records.digest(&[ad.author.signer().as_bytes(), &ad.signed].concat()))
}

pub(crate) fn context(records: &dyn Records, author: Author, context: &[u8]) -> Key<ValueIds> {
    Key::of(b'x').context(records, author, context)
}

/// Under whom other chains have stored what a provider signed for a context.
pub(crate) fn copies(records: &dyn Records, own: Author, context: &[u8]) -> Key<Vec<Author>> {
    Key::of(b'k').context(records, own, context)
}

pub(crate) fn values() -> Key<Value> {
    Key::of(b'v')
}

pub(crate) fn value(id: ValueId) -> Key<Value> {
    values().number(id.0)
}

/// The ID that the key of a value names.
pub(crate) fn id_of_value(key: &[u8]) -> ValueId {
    ValueId(key.last_chunk().map_or(0, |number| u64::from_be_bytes(*number)))
}

/// Removed values whose postings are still on disk, each with how many it had.
pub(crate) fn tombstones() -> Key<(ValueId, u64)> {
    Key::of(b'd')
}

pub(crate) fn tombstone(id: ValueId) -> Key<(ValueId, u64)> {
    tombstones().number(id.0)
}

/// A value that a pass has taken out, and no advertisement.
pub(crate) fn swept(id: ValueId) -> Key<bool> {
    Key::of(b'W').number(id.0)
}

pub(crate) fn providers() -> Key<Provider> {
    Key::of(b'p')
}

pub(crate) fn providers_named(provider: PeerId) -> Key<Provider> {
    providers().and(provider.as_bytes())
}

pub(crate) fn provider(author: Author) -> Key<Provider> {
    providers().author(author)
}

/// The authors that have appeared on a chain.
pub(crate) fn authors(chain: u64) -> Key<Author> {
    Key::of(b'm').number(chain)
}

pub(crate) fn author(chain: u64, author: Author) -> Key<Author> {
    authors(chain).author(author)
}

pub(crate) fn contextuals(author: Author) -> Key<Contextual> {
    Key::of(b'e').author(author)
}

pub(crate) fn contextual(author: Author, context: &[u8]) -> Key<Contextual> {
    contextuals(author).and(context)
}

pub(crate) fn v1_chains() -> Key<v1::Chain> {
    Key::of(b'c')
}

pub(crate) fn v1_chain(publisher: PeerId) -> Key<v1::Chain> {
    v1_chains().and(publisher.as_bytes())
}

/// Queued steps, and the removals among them.
pub(crate) fn v1_queues() -> [Key<()>; 2] {
    [Key::of(b'q'), Key::of(b'r')]
}
