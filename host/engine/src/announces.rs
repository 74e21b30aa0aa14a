//! Which announces get in.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use usher_ipni::{Addr, Announce, PeerId};

use crate::{Engine, Limits, Time, kept::Kept, outbox::Lane, publishers::Key};

/// A repeat is dropped for between once and twice this long.
const REPEAT_WINDOW: Duration = Duration::from_secs(30);
/// Bounds the memory for spotting repeats, at about 2 MiB.
const REPEAT_CAPACITY: usize = 50_000;
/// A publisher's last announce is kept for good, but only this much of it.
pub(crate) const KEPT_WEIGHT: usize = 4096;
/// A publisher uses up one unit of the allowance for each this much that is kept of it.
const WEIGHT_PER_ALLOWANCE: usize = 1024;
const ANNOUNCE_RATE_MEMORY: Duration = Duration::from_hours(24);

/// An announce that got in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// It will be delivered.
    Accepted,
    /// The same one is waiting, or was delivered just now.
    Repeat,
}

/// An announce that did not get in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The allow list leaves the publisher out.
    #[error("this publisher is not allowed to announce here")]
    Denied,
    /// The queues are full of announces for targets that are slow but alive.
    #[error("too many announces are waiting for delivery; try again shortly")]
    QueuesFull,
    /// New publishers are arriving faster than [`Limits`] allows, or the pool has its fill.
    #[error("too many new publishers; try again later")]
    TooManyNewPublishers,
    /// The host is draining.
    #[error("shutting down; try again shortly")]
    ShuttingDown,
}

impl Refusal {
    /// When the sender should try again, if that can help.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Denied => None,
            Self::QueuesFull | Self::ShuttingDown => Some(Duration::from_secs(5)),
            Self::TooManyNewPublishers => Some(Duration::from_mins(1)),
        }
    }
}

impl Engine {
    /// Takes an announce, from HTTP or gossip, whose addresses have been filtered already.
    pub fn handle_announce(
        &mut self,
        now: Time,
        announce: Arc<Announce>,
    ) -> Result<Admission, Refusal> {
        self.advance(now);
        let id = announce.publisher;
        if !self.settings.allow.admits(&id) {
            return Err(Refusal::Denied);
        }
        if self.gate.closed {
            return Err(Refusal::ShuttingDown);
        }
        let fingerprint = self.gate.fingerprint(&announce);
        if self.gate.is_repeat(self.now, fingerprint) {
            return Ok(Admission::Repeat);
        }

        let known = self.publishers.find(&id);
        let holders = known.map_or(0, |key| self.publishers[key].holdings.len());
        let (lane, room) = match holders {
            0 => (Lane::New, self.settings.limits.queue_bytes / 4 * 3),
            _ => (Lane::Known, self.settings.limits.queue_bytes),
        };
        let needed = weight(&announce) * (holders + self.outboxes.forwards().len());
        if needed > 0 && !room.checked_sub(needed).is_some_and(|limit| self.make_room(limit)) {
            return Err(Refusal::QueuesFull);
        }
        // A pure relay keeps no records, and so has nothing to protect from new publishers.
        if !self.pool.entries().is_empty() {
            let key = known.map_or_else(|| self.admit_newcomer(id), Ok)?;
            self.keep(key, &announce);
            self.pass_to_holders(key, &announce);
        }
        for index in 0..self.outboxes.forwards().len() {
            self.owe(self.outboxes.forwards()[index], announce.clone(), lane);
        }
        self.gate.remember(fingerprint);
        Ok(Admission::Accepted)
    }

    fn admit_newcomer(&mut self, id: PeerId) -> Result<Key, Refusal> {
        let limits = &self.settings.limits;
        if self.publishers.len() >= limits.max_publishers || !self.gate.spend(self.now, 1, limits) {
            self.gate.last_turned_away = Some(self.now);
            return Err(Refusal::TooManyNewPublishers);
        }
        Ok(self.publishers.find_or_add(id))
    }

    /// Keeps as much of an announce as its publisher has paid for, now or earlier: otherwise a
    /// flood could get in with small ones, and then swell.
    fn keep(&mut self, key: Key, announce: &Arc<Announce>) {
        let publisher = &mut self.publishers[key];
        let extra_units = ((weight(announce).min(KEPT_WEIGHT) - 1) / WEIGHT_PER_ALLOWANCE) as u8;
        if let Some(unpaid @ 1..) = extra_units.checked_sub(publisher.extra_units)
            && self.gate.spend(self.now, unpaid, &self.settings.limits)
        {
            publisher.extra_units = extra_units;
        }
        let room = (1 + usize::from(publisher.extra_units)) * WEIGHT_PER_ALLOWANCE;
        (publisher.latest, publisher.heard) = (Some(Kept::abridged(announce, room)), true);
        publisher.announces.record(self.now, 1.0, ANNOUNCE_RATE_MEMORY);
    }

    fn pass_to_holders(&mut self, key: Key, announce: &Arc<Announce>) {
        for index in 0..self.publishers[key].holdings.len() {
            let target = self.publishers[key].holdings[index].slot.into();
            if self.settings.resend_http
                || self.outboxes.waiting(target, &announce.publisher).is_some()
            {
                self.owe(target, announce.clone(), Lane::Known);
            }
        }
        self.review(key);
    }
}

/// About how many bytes an announce takes while it is queued.
pub(crate) fn weight(announce: &Announce) -> usize {
    384 + announce.extra_data.len() + announce.addrs.iter().map(addr_weight).sum::<usize>()
}

pub(crate) fn addr_weight(addr: &Addr) -> usize {
    48 + addr.as_bytes().len()
}

/// Hashes of a publisher and of its whole announce, under a secret key.
#[derive(Clone, Copy)]
struct Fingerprint {
    publisher: u64,
    announce: u64,
}

/// What the engine remembers in order to turn announces away.
pub(crate) struct Gate {
    closed: bool,
    hasher: RandomState,
    /// Only each publisher's last announce counts: an earlier one may have been replaced unsent.
    recent: HashMap<u64, u64>,
    older: HashMap<u64, u64>,
    recent_since: Time,
    allowance: f64,
    allowance_at: Time,
    pub(crate) last_turned_away: Option<Time>,
}

impl Gate {
    pub(crate) fn new(now: Time, limits: &Limits) -> Self {
        Self {
            closed: false,
            hasher: RandomState::new(),
            recent: HashMap::default(),
            older: HashMap::default(),
            recent_since: now,
            allowance: limits.new_publisher_burst.into(),
            allowance_at: now,
            last_turned_away: None,
        }
    }

    pub(crate) fn close(&mut self) {
        self.closed = true;
    }

    /// Lets a publisher's next announce through even if it is a repeat.
    pub(crate) fn forget(&mut self, publisher: &PeerId) {
        let publisher = self.hasher.hash_one(publisher);
        self.recent.remove(&publisher);
        self.older.remove(&publisher);
    }

    pub(crate) fn forget_all(&mut self) {
        self.recent.clear();
        self.older.clear();
    }

    fn fingerprint(&self, announce: &Announce) -> Fingerprint {
        Fingerprint {
            publisher: self.hasher.hash_one(announce.publisher),
            announce: self.hasher.hash_one((&announce.head, &announce.addrs)),
        }
    }

    fn is_repeat(&mut self, now: Time, fingerprint: Fingerprint) -> bool {
        let age = now - self.recent_since;
        if age >= REPEAT_WINDOW || self.recent.len() >= REPEAT_CAPACITY {
            std::mem::swap(&mut self.recent, &mut self.older);
            self.recent.clear();
            self.recent_since = now;
        }
        if age >= 2 * REPEAT_WINDOW {
            self.older.clear();
        }
        let last =
            self.recent.get(&fingerprint.publisher).or(self.older.get(&fingerprint.publisher));
        last == Some(&fingerprint.announce)
    }

    fn remember(&mut self, fingerprint: Fingerprint) {
        self.recent.insert(fingerprint.publisher, fingerprint.announce);
    }

    fn spend(&mut self, now: Time, units: u8, limits: &Limits) -> bool {
        let hours = (now - std::mem::replace(&mut self.allowance_at, now)).as_secs_f64() / 3600.0;
        let earned = hours * f64::from(limits.new_publishers_per_hour);
        self.allowance = (self.allowance + earned).min(limits.new_publisher_burst.into());
        let cost = f64::from(units);
        let affordable = self.allowance >= cost;
        if affordable {
            self.allowance -= cost;
        }
        affordable
    }
}
