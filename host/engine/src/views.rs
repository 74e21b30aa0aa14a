//! The pool as policies and operators see it. Ages count from the last time that the engine was told.

use std::{sync::Arc, time::Duration};

use usher_decision::{self as facts, IndexerState, Profile, Stance};
use usher_ipni::{Announce, PeerId};

use crate::{
    CommandError, Engine, FreezeHold, Gap, IndexerSettings, Time, Wait,
    marks::Hold,
    outbox::Target,
    pool::{Slot, Standing},
    publishers::{Key, Publisher, Turn},
};

/// Where an indexer stands, in one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Its list has never been read.
    #[default]
    Unread,
    /// It takes new publishers.
    Open,
    /// It takes no new publishers, by an operator's or the freeze policy's word.
    Cordoned,
    /// It takes no new publishers, and any that it has are being moved away.
    Draining,
    /// The host has asked it to freeze.
    Freezing,
    /// It stores nothing new.
    Frozen,
    /// It has stopped answering.
    Offline,
    /// An operator has given up on it.
    Forgotten,
    /// It is the same indexer as another entry of the config.
    Duplicate,
}

/// Whose program an indexer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Software {
    /// `usher indexer`.
    Usher,
    /// `storetheindex`, or anything else that speaks only its API.
    Go,
}

/// One entry of the pool.
#[derive(Clone, Debug)]
pub struct IndexerView<'a> {
    /// What policies see.
    pub facts: facts::Indexer,
    /// What the config says.
    pub settings: &'a IndexerSettings,
    /// Where it stands.
    pub phase: Phase,
    /// Why, where the phase does not say.
    pub reason: Option<String>,
    /// Unknown until it has answered.
    pub software: Option<Software>,
    /// The publishers that it lists, active or not.
    pub listed: usize,
    /// Assignments, handoffs and releases not yet settled.
    pub in_progress: usize,
    /// Announces that it has yet to get.
    pub announces_owed: usize,
    /// Until it freezes itself or, where that threshold is unknown, until its disk is full.
    pub time_until_full: Option<Duration>,
    /// Why it is not being frozen, though that was asked for.
    pub freeze_hold: Option<&'a FreezeHold>,
}

/// A forward URL.
#[derive(Clone, Debug)]
pub struct TargetView<'a> {
    /// Where announces go.
    pub url: &'a str,
    /// Announces that it has yet to get.
    pub announces_owed: usize,
    /// Since when, and how, deliveries have been failing.
    pub failing: Option<(Time, &'a str)>,
}

/// Counts over the whole host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Publishers that have announced, or that an indexer lists.
    pub publishers: usize,
    /// Publishers that need a place and cannot have one yet.
    pub waiting: usize,
    /// Publishers in line for the policy.
    pub queued: usize,
    /// Assignments, handoffs and releases not yet settled.
    pub in_progress: usize,
    /// Deliveries still to make.
    pub announces_owed: usize,
    /// About how much memory those take.
    pub queue_bytes: usize,
}

/// One publisher. It is cheap to make, and works each answer out on demand.
#[derive(Clone, Copy)]
pub struct PublisherView<'a> {
    engine: &'a Engine,
    key: Key,
}

/// One indexer's part in one publisher.
#[derive(Clone, Debug)]
pub struct HolderView<'a> {
    /// Which indexer.
    pub indexer: &'a Arc<Profile>,
    /// Its part.
    pub role: Role,
    /// Whether it answers.
    pub online: bool,
    /// The ID of the holder that it took over from.
    pub continued: Option<PeerId>,
    /// What it stores of this publisher.
    pub multihashes: Option<u64>,
    /// Advertisements that it knows of and has yet to apply.
    pub lag: Option<u32>,
    /// Why its last sync failed.
    pub last_error: Option<&'a str>,
    /// What it lacks of the chain, unless another holder has taken that over.
    pub gap: Option<Gap<'a>>,
}

/// What a holder does for a publisher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It is being asked to take the publisher.
    Arriving,
    /// It ingests the chain.
    Active,
    /// It ingests the chain, but is to stop.
    Leaving,
    /// It keeps an earlier part of the chain, and applies removals.
    Frozen,
}

impl<'a> PublisherView<'a> {
    /// Its peer ID.
    pub fn id(self) -> PeerId {
        self.engine.publishers.id(self.key)
    }

    /// What policies see.
    pub fn facts(self) -> facts::Publisher {
        self.engine.publisher_facts(self.id(), self.record())
    }

    /// Whether the allow list admits it.
    pub fn is_allowed(self) -> bool {
        self.engine.settings.allow.admits(&self.id())
    }

    /// The active holders that it should have.
    pub fn replicas_wanted(self) -> usize {
        self.engine.replicas_wanted(&self.id())
    }

    /// The active holders that it has.
    pub fn replicas(self) -> usize {
        self.record().active(&self.engine.pool).count()
    }

    /// Multihashes a second.
    pub fn ingest_rate(self) -> Option<f64> {
        self.record().rate.map(f64::from)
    }

    /// Its present and former holders, and those on their way.
    pub fn holders(self) -> impl Iterator<Item = HolderView<'a>> {
        let (engine, publisher) = (self.engine, self.record());
        let unlisted = publisher.attempts.iter().filter(|attempt| !attempt.action.releases());
        let unlisted =
            unlisted.map(|attempt| attempt.slot).filter(|&slot| publisher.holding(slot).is_none());
        publisher.holdings.iter().map(|holding| holding.slot).chain(unlisted).map(move |slot| {
            let holding = publisher.holding(slot);
            let role = match publisher.is_active_on(slot, &engine.pool) {
                true if engine.is_ordered_off(self.key, slot).is_some() => Role::Leaving,
                true => Role::Active,
                false if publisher.attempt(slot).is_some_and(|it| !it.action.releases()) => {
                    Role::Arriving
                }
                false => Role::Frozen,
            };
            HolderView {
                indexer: &engine.pool[slot].profile,
                role,
                online: engine.pool[slot].online,
                continued: holding.and_then(|holding| holding.continued.as_deref().copied()),
                multihashes: holding.and_then(|holding| holding.multihashes),
                lag: holding.and_then(|holding| holding.lag),
                last_error: holding.and_then(|holding| engine.sync_error(self.key, holding)),
                gap: engine.open_gap(self.key, slot),
            }
        })
    }

    /// Why it has no place yet, if it needs one.
    pub fn waiting(self) -> Option<&'a Wait> {
        self.engine.agenda.waiting.get(&self.key)
    }

    /// Whether a move is unfinished, as it is until the copy on a Go indexer has been deleted.
    pub fn is_moving(self) -> bool {
        self.engine.marks.moves.contains_key(&self.id())
            || self.holders().any(|holder| holder.role == Role::Leaving)
    }

    /// Whether it is in line for the policy.
    pub fn is_queued(self) -> bool {
        self.record().turn != Turn::None
    }

    /// Its last announce since the host started, and when that came.
    pub fn last_announce(self) -> Option<(Time, Announce)> {
        self.record().announces.last().zip(self.engine.latest(self.key))
    }

    fn record(self) -> &'a Publisher {
        &self.engine.publishers[self.key]
    }
}

impl Engine {
    /// Every entry of the pool, in the config's order.
    pub fn indexers(&self) -> impl Iterator<Item = IndexerView<'_>> {
        self.pool.entries().iter().map(|&slot| self.indexer_view(slot))
    }

    /// The entry with this name, ID or admin URL.
    pub fn indexer(&self, name: &str) -> Result<IndexerView<'_>, CommandError> {
        Ok(self.indexer_view(self.entry(name)?))
    }

    /// The publishers that the entry with this name, ID or admin URL lists.
    pub fn publishers_on(
        &self,
        name: &str,
    ) -> Result<impl ExactSizeIterator<Item = PublisherView<'_>> + use<'_>, CommandError> {
        Ok(self.pool[self.entry(name)?]
            .listed
            .iter()
            .map(|&key| PublisherView { engine: self, key }))
    }

    /// Every publisher, in the order first seen, which never changes while the engine lives.
    pub fn publishers(
        &self,
    ) -> impl DoubleEndedIterator<Item = PublisherView<'_>> + ExactSizeIterator {
        self.publishers.keys().map(|key| PublisherView { engine: self, key })
    }

    /// The publishers that wait.
    pub fn waiting_publishers(&self) -> impl ExactSizeIterator<Item = PublisherView<'_>> {
        self.agenda.waiting.keys().map(|&key| PublisherView { engine: self, key })
    }

    /// One publisher, if it has announced or an indexer lists it.
    pub fn publisher(&self, id: &PeerId) -> Option<PublisherView<'_>> {
        self.publishers.find(id).map(|key| PublisherView { engine: self, key })
    }

    /// The forward URLs.
    pub fn forward_targets(&self) -> impl Iterator<Item = TargetView<'_>> {
        let forwards =
            self.outboxes.iter().filter(|(target, _)| matches!(target, Target::Forward(_)));
        forwards.map(|(_, outbox)| TargetView {
            url: &outbox.url,
            announces_owed: outbox.owed(),
            failing: outbox.failing.as_ref().map(|(since, error)| (*since, error.as_str())),
        })
    }

    /// Counts over the whole host.
    pub fn totals(&self) -> Totals {
        Totals {
            publishers: self.publishers.len(),
            waiting: self.agenda.waiting.len(),
            queued: self.agenda.queued(),
            in_progress: self.pool.iter().map(|(_, member)| member.dispatch.len()).sum(),
            announces_owed: self.outboxes.iter().map(|(_, outbox)| outbox.owed()).sum(),
            queue_bytes: self.outboxes.bytes(),
        }
    }

    fn indexer_view(&self, slot: Slot) -> IndexerView<'_> {
        let (member, facts) = (&self.pool[slot], self.indexer_facts(slot));
        let room =
            facts.usage_percent.map(|usage| facts.freeze_at_percent.unwrap_or(100.0) - usage);
        let fills = member.online && !member.frozen;
        let growth = facts.growth_percent_per_day.filter(|&growth| growth > 0.0 && fills);
        let days = room.zip(growth).map(|(room, growth)| room.max(0.0) / growth);
        let software = if member.is_usher() { Software::Usher } else { Software::Go };
        let drained = self.phase(slot) == Phase::Draining && facts.assignments == 0;
        IndexerView {
            facts,
            settings: &member.settings,
            phase: self.phase(slot),
            reason: drained
                .then(|| "no active publishers are left".into())
                .or(self.phase_reason(slot)),
            software: member.reading.as_ref().map(|_| software),
            listed: member.listed.len(),
            in_progress: member.dispatch.len(),
            announces_owed: self.outboxes.get(slot.into()).map_or(0, |outbox| outbox.owed()),
            time_until_full: days
                .and_then(|days| Duration::try_from_secs_f64(days * 86_400.0).ok()),
            freeze_hold: member.switching.hold.as_ref().filter(|_| !member.frozen),
        }
    }

    pub(crate) fn phase(&self, slot: Slot) -> Phase {
        let member = &self.pool[slot];
        match (member.standing(), self.hold(slot)) {
            (Standing::Unread, _) => Phase::Unread,
            (Standing::Duplicate(_), _) => Phase::Duplicate,
            (Standing::Forgotten | Standing::Retired, _) => Phase::Forgotten,
            _ if member.outage.is_some() => Phase::Offline,
            _ if member.frozen => Phase::Frozen,
            _ if member.switching.is_under_way() => Phase::Freezing,
            (_, Some(Hold::Drain)) => Phase::Draining,
            (_, None) if member.verdict.0 == Stance::Open => Phase::Open,
            _ => Phase::Cordoned,
        }
    }

    pub(crate) fn phase_reason(&self, slot: Slot) -> Option<String> {
        let member = &self.pool[slot];
        let by_hand = self.hold(slot).is_some() || self.ordered_switch(slot).is_some();
        match (self.phase(slot), member.standing()) {
            (_, Standing::Duplicate(original)) => {
                Some(format!("same ID as {}", self.pool[original].name()))
            }
            (Phase::Unread | Phase::Offline, _) => {
                member.outage.as_ref().map(|outage| outage.error.clone())
            }
            (Phase::Cordoned | Phase::Freezing, _) if by_hand => Some("by an operator".into()),
            (Phase::Cordoned | Phase::Freezing, _) => Some(member.verdict.1.clone()),
            _ => None,
        }
    }

    pub(crate) fn indexer_facts(&self, slot: Slot) -> facts::Indexer {
        let member = &self.pool[slot];
        let (usher, usage) = (member.usher(), member.usage());
        let capacity = usher.map(|usher| usher.capacity_bytes).or(member.settings.capacity);
        let estimate = || {
            usage.zip(capacity).map(|(usage, capacity)| (usage / 100.0 * capacity as f64) as u64)
        };
        let load = if member.frozen { Default::default() } else { member.load };
        facts::Indexer {
            profile: member.profile.clone(),
            state: match self.phase(slot) {
                _ if member.frozen => IndexerState::Frozen,
                Phase::Open => IndexerState::Open,
                Phase::Cordoned | Phase::Draining | Phase::Freezing => IndexerState::Cordoned,
                _ => IndexerState::Offline,
            },
            assignments: load.assignments,
            unmeasured_assignments: load.unmeasured,
            usage_percent: usage,
            freeze_at_percent: usher.and_then(|usher| usher.freeze_at_percent),
            used_bytes: usher.map(|usher| usher.used_bytes).or_else(estimate),
            capacity_bytes: capacity,
            growth_percent_per_day: self.growth_per_day(slot),
            ingest_rate: load.rate().filter(|_| member.standing() == Standing::Read),
            multihashes: usher.map(|usher| usher.multihashes),
            reading_age_ms: member.reading_age(self.now).map(|age| age.as_millis() as u64),
        }
    }

    pub(crate) fn publisher_facts(&self, id: PeerId, publisher: &Publisher) -> facts::Publisher {
        let latest = publisher.latest.as_ref().and_then(|latest| latest.unpack(id));
        let addrs = latest.into_iter().flat_map(|latest| latest.addrs);
        let sizes = publisher.holdings.iter().filter_map(|holding| holding.multihashes);
        let lines = (publisher.active(&self.pool).count()).max(self.replicas_wanted(&id));
        facts::Publisher {
            id: id.to_string(),
            addresses: addrs.map(|addr| addr.to_string()).collect(),
            announces_per_hour: publisher.announces.per(Duration::from_hours(1)),
            multihashes: sizes.reduce(u64::saturating_add).map(|total| total / lines as u64),
            ingest_rate: publisher.rate.map(f64::from),
        }
    }
}
