//! Reading what usher indexers say that they lack of their chains, and working out which of it
//! still counts.
//!
//! A frozen holder fills no gap, but goes on listing it. Its gap counts until a later holder has
//! taken it over, or has set out to index the whole chain.

use std::{fmt, time::Duration};

use usher_ipni::{
    PeerId,
    admin::{Coverage, PublisherGaps},
};

use crate::{
    Engine, IndexMap, IndexSet, Reply, Request, Time,
    attention::counted,
    calls::{Outcome, Purpose, SLOW},
    details::shortened,
    pool::Slot,
    publishers::{Holding, Key, Publisher},
};

/// Paces the reads, as for lists: after a `forget`, every publisher may have a gap.
const COST_PER_ENTRY: Duration = Duration::from_micros(500);

/// One indexer's last answer to `GET /ingest/gaps`.
#[derive(Default)]
pub(crate) struct GapList {
    entries: IndexMap<Key, Entry>,
    is_being_read: bool,
    due: Time,
    /// Why the last read failed.
    pub(crate) error: Option<String>,
}

struct Entry {
    coverage: Coverage,
    reason: Option<Box<str>>,
}

/// Content that one holder lacks of one chain, and that no other holder has taken over.
///
/// It displays as how much that is, such as `2 advertisements and 1 stretch of the chain`.
#[derive(Clone, Copy)]
pub struct Gap<'a> {
    /// What is missing, less what a successor took over.
    pub coverage: Coverage,
    /// The latest failure to fetch any of it. This is outside text, but has no backticks.
    pub reason: Option<&'a str>,
    engine: &'a Engine,
    key: Key,
    holding: &'a Holding,
}

impl<'a> Gap<'a> {
    /// Whose chain it is.
    pub fn publisher(&self) -> PeerId {
        self.engine.publishers.id(self.key)
    }

    /// The name of the holder.
    pub fn indexer(&self) -> &'a str {
        self.engine.pool[self.holding.slot].name()
    }

    /// Whether the holder is frozen, and so will not fill it.
    pub fn is_frozen(&self) -> bool {
        !self.holding.is_active(&self.engine.pool)
    }

    /// What to do. Commands are in backticks.
    pub fn remedy(&self) -> String {
        let (engine, id) = (self.engine, self.publisher());
        let (pool, publisher) = (&engine.pool, &engine.publishers[self.key]);
        let last = engine.end_of_line(publisher, self.holding);
        let active = Some(last).filter(|it| it.is_active(pool)).or(publisher.active(pool).next());
        let Some(member) = active.map(|holding| &pool[holding.slot]) else {
            return format!("It needs an active holder first; `usher explain {id}` says more.");
        };
        let (name, url) = (member.name(), &member.settings.admin_url);
        let sync = |query| format!("`curl -X POST '{url}/ingest/sync/{id}{query}'`");
        if !member.is_usher() {
            format!(
                "A Go indexer takes over no gaps. Choose an usher indexer, and run \
                 `usher move {id} --from {name} --to INDEXER`."
            )
        } else if self.is_frozen() || self.coverage.skipped_before_upgrade > 0 {
            format!("Have {name} index all that it lacks: {}.", sync("?resync=true"))
        } else if self.reason.is_some() {
            format!("{name} keeps trying. Once the publisher is repaired, run {}.", sync(""))
        } else {
            format!("{name} is fetching it; `usher status {id}` shows how far it has come.")
        }
    }
}

impl fmt::Debug for Gap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gap").field(&self.coverage).field(&self.reason).finish()
    }
}

impl fmt::Display for Gap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Coverage { missing_ads, missing_stretches, skipped_before_upgrade, .. } = self.coverage;
        let ads = |count: u64| (count > 0).then(|| counted(count as usize, "advertisement"));
        let stretches = match missing_stretches {
            0 => None,
            1 => Some("1 stretch of the chain".to_owned()),
            count => Some(format!("{count} stretches of the chain")),
        };
        let skipped = ads(skipped_before_upgrade).map(|ads| ads + " skipped before the upgrade");
        let parts: Vec<_> = [ads(missing_ads), stretches, skipped].into_iter().flatten().collect();
        f.write_str(&parts.join(" and "))
    }
}

impl Engine {
    /// How many publishers have a gap on some holder.
    pub fn publishers_with_gaps(&self) -> usize {
        let known: IndexSet<Key> = self.open_gaps().map(|gap| gap.key).collect();
        known.len() + self.pool.iter().map(|(slot, _)| self.unread_gaps(slot)).sum::<usize>()
    }

    pub(crate) fn open_gaps(&self) -> impl Iterator<Item = Gap<'_>> {
        self.pool.iter().flat_map(move |(slot, member)| {
            member.gap_list.entries.keys().filter_map(move |&key| self.open_gap(key, slot))
        })
    }

    pub(crate) fn open_gap(&self, key: Key, slot: Slot) -> Option<Gap<'_>> {
        let entry = self.pool[slot].gap_list.entries.get(&key)?;
        let publisher = &self.publishers[key];
        let holding = publisher.holding(slot)?;
        let mut coverage = entry.coverage;
        if !holding.is_active(&self.pool) {
            // A successor that has yet to be read may have taken it over.
            if self.pool.unread() > 0 || self.is_superseded(key, holding) {
                return None;
            }
            if self.has_passed_gaps_on(publisher, holding) {
                (coverage.missing_ads, coverage.missing_stretches) = (0, 0);
            }
        }
        let counts = coverage.has_gaps() && self.settings.allow.admits(&self.publishers.id(key));
        let reason = entry.reason.as_deref();
        counts.then_some(Gap { coverage, reason, engine: self, key, holding })
    }

    /// Why a holder's last sync failed. With no other error, an usher indexer repeats the reason for
    /// a gap there, though it has gone on past that.
    pub(crate) fn sync_error<'a>(&self, key: Key, holding: &'a Holding) -> Option<&'a str> {
        let error = holding.last_error.as_deref()?;
        let entry = self.pool[holding.slot].gap_list.entries.get(&key);
        let reason = entry.and_then(|entry| entry.reason.as_deref());
        reason.is_none_or(|reason| reason != without_backticks(error)).then_some(error)
    }

    /// The entries that an indexer counts in its status, but fails to list.
    pub(crate) fn unread_gaps(&self, slot: Slot) -> usize {
        let list = &self.pool[slot].gap_list;
        let unread = self.reported_gaps(slot).saturating_sub(list.entries.len());
        if list.error.is_some() { unread } else { 0 }
    }

    /// Whether a later holder answers for the whole chain, and so reports any gap as its own.
    fn is_superseded(&self, key: Key, holding: &Holding) -> bool {
        let (id, publisher) = (self.publishers.id(key), &self.publishers[key]);
        let has_whole_chain = |later: &Holding| match &self.pool[later.slot] {
            member if member.is_usher() => !later.inherited,
            member => later.continued.is_none() || self.marks.mended.contains(&id, member.id),
        };
        match self.successor(publisher, holding) {
            Some(_) => self.onward_from(publisher, holding).skip(1).any(has_whole_chain),
            None => {
                let whole = publisher.active(&self.pool).filter(|it| has_whole_chain(it));
                whole.count() >= self.replicas_wanted(&id)
            }
        }
    }

    fn has_passed_gaps_on(&self, publisher: &Publisher, holding: &Holding) -> bool {
        let is_usher = |holding: &Holding| self.pool[holding.slot].is_usher();
        match self.successor(publisher, holding) {
            Some(successor) => is_usher(successor),
            // Its successor may have taken the publisher back from another, and name only that one.
            None => {
                self.was_taken_back(publisher)
                    && publisher.active(&self.pool).next().is_some()
                    && publisher.holdings.iter().all(is_usher)
            }
        }
    }

    /// Follows each poll, and costs no call while the status counts no gaps.
    pub(crate) fn read_gaps(&mut self, slot: Slot) {
        let (count, member) = (self.reported_gaps(slot), &mut self.pool[slot]);
        let list = &mut member.gap_list;
        if count == 0 {
            *list = GapList { is_being_read: list.is_being_read, ..GapList::default() };
        } else if member.online && !list.is_being_read && self.now >= list.due {
            let entries = count.min(member.listed.len()) as u32;
            (list.is_being_read, list.due) = (true, self.now + COST_PER_ENTRY * entries);
            self.calls.send(Purpose::Gaps(slot), &member.settings.admin_url, Request::Gaps, SLOW);
        }
    }

    pub(crate) fn gaps_answered(&mut self, slot: Slot, outcome: Outcome) {
        let is_stale = self.reported_gaps(slot) == 0;
        let entry = |PublisherGaps { publisher, coverage, reason, .. }| {
            let reason = reason.map(|reason: String| shortened(&without_backticks(&reason)));
            Some((self.publishers.find(&publisher)?, Entry { coverage, reason }))
        };
        let list = &mut self.pool[slot].gap_list;
        list.is_being_read = false;
        match outcome {
            _ if is_stale => {}
            Ok(Reply::Gaps(gaps)) => {
                (list.entries, list.error) = (gaps.into_iter().filter_map(entry).collect(), None);
            }
            Ok(_) => {}
            Err(error) => list.error = Some(without_backticks(&error.to_string())),
        }
    }

    fn reported_gaps(&self, slot: Slot) -> usize {
        let count = self.pool[slot].usher().map_or(0, |usher| usher.publishers_with_gaps);
        count.min(u32::MAX.into()) as usize
    }
}

/// They would make part of an outside text look like a command to run.
fn without_backticks(text: &str) -> String {
    text.replace('`', "'")
}
