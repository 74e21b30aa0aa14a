//! The layouts of version 1 that version 2 does not share.

use usher_ipni::{Addr, Cid, PeerId, Rate};

use super::codec::{Stored, structs};
use crate::state::{
    AdCount, AddressBook, Announced, Author, Outcome, Point, Position, Receipt, Terms,
};
use crate::{Result, Time};

/// What stands in for the fields that a value did not have.
pub(super) const REST_OF_VALUE: (Option<u32>, AdCount) = (Some(0), AdCount::Unknown);

/// The upgrade drops the queues, so it does not matter which walk had queued it.
pub(super) fn read_receipt(input: &mut &[u8]) -> Result<Receipt> {
    let (outcome, _queued_by): (Option<Outcome>, Option<u64>) = Stored::read(input)?;
    Ok(Receipt { is_applied: outcome.is_some(), outcome, ..Receipt::default() })
}

/// Whether an advertisement that was skipped for `reason` may have been unreadable. Version 1 kept
/// only the text, and all its other reasons speak of entries.
pub(crate) fn may_have_cut_chain(reason: &str) -> bool {
    !reason.contains("entries")
}

pub(crate) struct Chain {
    pub(crate) publisher: PeerId,
    pub(crate) number: u64,
    pub(crate) terms: Option<Terms>,
    pub(crate) frozen_at: Option<Time>,
    pub(crate) addresses: AddressBook,
    pub(crate) announced: Option<Announced>,
    pub(crate) wants_head: bool,
    pub(crate) depth: Option<u32>,
    refused: Option<(Cid, String)>,
    pub(crate) tip: Option<Cid>,
    pub(crate) head: Option<Cid>,
    pub(crate) head_time: Time,
    pub(crate) resume: Vec<Point>,
    pub(crate) is_inherited: bool,
    pub(crate) is_resyncing: bool,
    /// Unless this is 0, old advertisements were being applied again, with their old metadata.
    pub(crate) replay: u8,
    queue: Queue,
    pub(crate) rate: Rate,
}

struct Queue {
    epoch: u64,
    first_walk: u64,
    next_walk: u64,
    walks: Vec<Walk>,
    is_doubted: bool,
    done: Position,
    len: u64,
    partial: Option<(Cid, u64)>,
}

struct Walk {
    number: u64,
    tip: Cid,
    is_vouched: bool,
    joins: Option<Cid>,
    at: Option<Cid>,
    depth: u32,
    max_depth: u32,
    has_seen: bool,
    is_behind: bool,
    passed: Vec<u64>,
    newest_addrs: Vec<(Author, Vec<Addr>)>,
}

structs! {
    Chain {
        publisher, number, terms, frozen_at, addresses, announced, wants_head, depth, refused, tip,
        head, head_time, resume, is_inherited, is_resyncing, replay, queue, rate,
    }
    Queue { epoch, first_walk, next_walk, walks, is_doubted, done, len, partial }
    Walk {
        number, tip, is_vouched, joins, at, depth, max_depth, has_seen, is_behind, passed,
        newest_addrs,
    }
}
