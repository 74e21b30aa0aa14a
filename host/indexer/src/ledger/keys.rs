//! Where each record is kept. A key is a letter for its kind, then parts of fixed or stated length.

use std::marker::PhantomData;

use smallvec::SmallVec;
use usher_ipni::{Cid, PeerId};

use super::records::{Contextual, Provider, Receipt, Sighting, Value};
use super::{Ad, Author, Chain, Node, Position, Step};
use crate::store::{Hasher, ValueId};

/// The key, or the start of the keys, of records of type `T`.
pub(crate) struct Key<T> {
    pub(super) bytes: SmallVec<u8, 128>,
    record: PhantomData<T>,
}

impl<T> Key<T> {
    fn of(kind: u8) -> Self {
        Self { bytes: SmallVec::from([kind]), record: PhantomData }
    }

    fn and(mut self, bytes: &[u8]) -> Self {
        self.bytes.extend(bytes);
        self
    }

    fn number(self, number: u64) -> Self {
        self.and(&number.to_be_bytes())
    }

    fn author(self, author: Author) -> Self {
        self.and(author.provider.as_bytes()).and(author.signer().as_bytes())
    }

    fn context(self, hasher: Hasher, author: Author, context: &[u8]) -> Self {
        self.and(&hasher.digest(&Self::of(0).author(author).and(context).bytes))
    }
}

pub(super) fn node() -> Key<Node> {
    Key::of(b'n')
}

pub(super) fn chains() -> Key<Chain> {
    Key::of(b'c')
}

pub(super) fn chain(publisher: PeerId) -> Key<Chain> {
    chains().and(publisher.as_bytes())
}

/// How many multihashes a chain holds.
pub(super) fn held(chain: u64) -> Key<u64> {
    Key::of(b'h').number(chain)
}

pub(super) fn steps(chain: u64) -> Key<(Position, Step)> {
    Key::of(b'q').number(chain)
}

pub(super) fn step(chain: u64, position: Position) -> Key<(Position, Step)> {
    steps(chain).number(position.walk).and(&position.height.to_be_bytes())
}

/// The position of the last queued removal of a context.
pub(super) fn removal(hasher: Hasher, chain: u64, author: Author, context: &[u8]) -> Key<Position> {
    Key::of(b'r').number(chain).context(hasher, author, context)
}

pub(super) fn ad_digest(hasher: Hasher, ad: Cid) -> [u8; 16] {
    hasher.digest(&ad.to_bytes())
}

pub(super) fn receipts(hasher: Hasher, ad: Cid) -> Key<Receipt> {
    Key::of(b'a').and(&ad_digest(hasher, ad))
}

pub(super) fn receipt(hasher: Hasher, ad: Cid, chain: u64) -> Key<Receipt> {
    receipts(hasher, ad).number(chain)
}

pub(super) fn sighting(ad: &Ad) -> Key<Sighting> {
    Key::of(b's').and(&ad.signed)
}

pub(super) fn context(hasher: Hasher, author: Author, context: &[u8]) -> Key<ValueId> {
    Key::of(b'x').context(hasher, author, context)
}

/// Under whom other chains have stored what a provider signed for a context.
pub(super) fn copies(hasher: Hasher, own: Author, context: &[u8]) -> Key<Vec<Author>> {
    Key::of(b'k').context(hasher, own, context)
}

pub(super) fn values() -> Key<Value> {
    Key::of(b'v')
}

pub(super) fn value(id: ValueId) -> Key<Value> {
    values().number(id.0)
}

/// Removed values whose postings are still on disk, each with how many it had.
pub(super) fn graves() -> Key<(ValueId, u64)> {
    Key::of(b'd')
}

pub(super) fn grave(id: ValueId) -> Key<(ValueId, u64)> {
    graves().number(id.0)
}

pub(super) fn providers() -> Key<Provider> {
    Key::of(b'p')
}

pub(super) fn providers_named(provider: PeerId) -> Key<Provider> {
    providers().and(provider.as_bytes())
}

pub(super) fn provider(author: Author) -> Key<Provider> {
    providers().author(author)
}

/// The authors that have appeared on a chain.
pub(super) fn authors(chain: u64) -> Key<Author> {
    Key::of(b'm').number(chain)
}

pub(super) fn author(chain: u64, author: Author) -> Key<Author> {
    authors(chain).author(author)
}

pub(super) fn contextuals(author: Author) -> Key<Contextual> {
    Key::of(b'e').author(author)
}

pub(super) fn contextual(author: Author, context: &[u8]) -> Key<Contextual> {
    contextuals(author).and(context)
}
