//! The layouts of version 2. Changing one that a release has written takes a new version.

use super::codec::{Stored, enums, structs, unknown_tag};
use super::v1;
use crate::state::{
    Ad, AdCount, AddressBook, Announced, Author, Backfill, Blocked, Chain, ContextNote, Contextual,
    Cursor, Ending, Extension, Former, Freeze, Frontier, Gap, Gaps, Member, Miss, News, Node,
    Outcome, Pass, Point, Position, Provider, ProviderNote, Purpose, Queue, Receipt, Retry,
    SeenSignature, Source, Stage, Step, Stretch, Terms, Value, Walk,
};
use crate::{Result, ValueId};

/// Version 1 has a 0 or a 1 where this stands in a receipt or a value.
const VERSION: u8 = 2;

// As in version 1.
structs! {
    Node { frozen, live, dead, last_value, last_chain }
    Freeze { at, reason }
    Author { provider, delegate }
    Provider { author, publisher, addrs, chain_wide, has_contextual, last_ad }
    Contextual { context, extension }
    Extension { members, overrides }
    Member { id, addrs, metadata }
    SeenSignature { ad, chain }
    Terms { continued, turn }
    Source { addrs, path }
    AddressBook { current, former }
    Former { source, left_at }
    Announced { ad, addrs }
    Point { provider, ad, is_unsure }
    Position { walk, height }
}

structs! {
    Chain {
        publisher, number, epoch, terms, frozen_at, addresses, news, cursor, queue, gaps, backfill,
        skipped, skipped_before_upgrade, is_listed, rate,
    }
    News { announced, announced_at, head_asked, head_answered, resync_asked, depth, refused }
    Cursor {
        tip, head, head_time, segment, resume, seeks_resume, holds_resume, is_inherited,
        is_given_up, has_diverged, abandoned, rewound_from,
    }
    Queue { walk, last_walk, accepted, done, len, discarding, partial }
    Walk { number, tip, is_vouched, is_checked, at, depth, max_depth, passed, newest_addrs, ending }
    Step { position, cid, ad, previous, is_covered }
    Ad { author, addrs, context, metadata, entries, is_removal, extension, signed }
    Gaps { count, untried, due, due_early, revision, generation, last_reason }
    Gap { ad, value, first, frontier, stored, retry, generation, miss }
    Frontier { links, offset }
    Miss { reason, is_refusal }
    Retry { failures, failed_at }
    Backfill { stretches, wants_audit, pass, last_pass, notes_from, floor }
    Stretch { from, until, depth, purpose, is_read, stage, blocked }
    Pass { number, segment, at, stuck, sweeping }
    Blocked { ad, reason, retry }
    ContextNote { is_removed, metadata, has_extension }
    ProviderNote { has_ad, has_addrs, has_chain_wide }
}

enums! {
    Outcome {
        0 => Indexed, 1 => Passed, 2 => Covered, 3 => Removed, 4 => SkippedBeforeUpgrade(reason),
        5 => Skipped(reason), 6 => Missing,
    }
    AdCount { 0 => Exactly(count), 1 => Unknown, 2 => Shared }
    Ending {
        0 => Place, 1 => Fork, 2 => Start, 3 => Frozen, 4 => Depth, 5 => Full,
        6 => Unserved(reason),
    }
    Purpose { 0 => Read, 1 => Index, 2 => CatchUp, 3 => Resync, 4 => Upgrade }
    Stage { 0 => Waiting, 1 => Ahead, 2 => Entered(passed) }
}

/// The values of a context, oldest first. They fill their record, as the one of version 1 did.
#[derive(Default)]
pub(crate) struct ValueIds(pub(crate) Vec<ValueId>);

impl Stored for ValueIds {
    fn write(&self, out: &mut Vec<u8>) {
        self.0.iter().for_each(|id| id.write(out));
    }

    fn read(input: &mut &[u8]) -> Result<Self> {
        let ids = std::iter::from_fn(|| (!input.is_empty()).then(|| ValueId::read(input)));
        ids.collect::<Result<_>>().map(Self)
    }
}

impl Stored for ValueId {
    fn write(&self, out: &mut Vec<u8>) {
        self.0.write(out);
    }

    fn read(input: &mut &[u8]) -> Result<Self> {
        u64::read(input).map(Self)
    }
}

impl Stored for Value {
    fn write(&self, out: &mut Vec<u8>) {
        let Self { author, context, metadata, multihashes, chain, segment, ads } = self;
        author.write(out);
        context.write(out);
        metadata.write(out);
        (*multihashes, *chain).write(out);
        out.push(VERSION);
        (*segment, *ads).write(out);
    }

    fn read(input: &mut &[u8]) -> Result<Self> {
        let (author, (context, metadata)) = Stored::read(input)?;
        let (multihashes, chain) = Stored::read(input)?;
        let (segment, ads) = match u8::read(input)? {
            0 | 1 => v1::REST_OF_VALUE,
            VERSION => Stored::read(input)?,
            tag => return Err(unknown_tag("value", tag)),
        };
        Ok(Self { author, context, metadata, multihashes, chain, segment, ads })
    }
}

impl Stored for Receipt {
    fn write(&self, out: &mut Vec<u8>) {
        let Self { outcome, time, value, is_applied, queued_by } = self;
        out.push(VERSION);
        outcome.write(out);
        (*time, *value).write(out);
        (*is_applied, *queued_by).write(out);
    }

    fn read(input: &mut &[u8]) -> Result<Self> {
        let Some(rest) = input.strip_prefix(&[VERSION]) else { return v1::read_receipt(input) };
        *input = rest;
        let (outcome, (time, value)) = Stored::read(input)?;
        let (is_applied, queued_by) = Stored::read(input)?;
        Ok(Self { outcome, time, value, is_applied, queued_by })
    }
}
