//! The working types. How they are stored is the business of `schema`.

mod ad;
mod backfill;
mod chain;
mod gap;
mod index;
mod queue;
mod receipt;
mod retry;
mod source;

pub use self::{
    ad::{Ad, AdBlock, Author},
    chain::Chain,
    index::{Freeze, Node},
    source::Source,
};
pub(crate) use self::{
    ad::{Extension, Member},
    backfill::{Backfill, Blocked, ContextNote, Pass, ProviderNote, Purpose, Stage, Stretch},
    chain::{Announced, Cursor, News, Point, Terms},
    gap::{Frontier, Gap, Gaps, Miss},
    index::{AdCount, Contextual, Provider, Value},
    queue::{Ending, Position, Queue, Step, Walk},
    receipt::{Outcome, Receipt, SeenSignature},
    retry::{Retry, backoff},
    source::{AddressBook, Former},
};
