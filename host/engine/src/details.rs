//! Reading what an indexer knows of each publisher beyond its assignment: size, rate, lag, errors,
//! address and freeze point. A pool works without these, only less well.

use std::time::Duration;

use usher_ipni::{Announce, admin::PublisherStats};

use crate::{
    CallError, Engine, IndexMap, ProviderSummary, Reply, Request, Time,
    announces::KEPT_WEIGHT,
    calls::{Outcome, Purpose, QUICK, SLOW},
    kept::Kept,
    planning::Wait,
    pool::Slot,
    publishers::{FreezePoint, Key},
    time::Tick,
};

/// Paces the routine reads, as for lists. A provider record is ten times the size of an entry.
const STATS_COST_PER_PUBLISHER: Duration = Duration::from_micros(500);
const PROVIDERS_COST_PER_PUBLISHER: Duration = Duration::from_millis(5);
/// `FindURL` need only be reachable from other indexers, so the host stops waiting for it.
const FAILURES_BEFORE_GOING_WITHOUT: u32 = 3;
const LONGEST_ERROR: usize = 300;

#[derive(Default)]
pub(crate) struct Details {
    reading: Option<Reading>,
    stats_due: Time,
    providers_due: Time,
    /// How many publishers there were when `providers_due` was set.
    paced_for: u32,
    providers_wanted: bool,
    providers_read_at: Option<Time>,
    provider_failures: u32,
    pub(crate) find_url: FindUrl,
    /// When the whole indexer was last seen to freeze.
    pub(crate) frozen_since: Tick,
}

/// What the provider records say of the `FindURL` that they are read from.
#[derive(Default, PartialEq, Eq)]
pub(crate) enum FindUrl {
    /// It has listed nothing yet.
    #[default]
    Unproven,
    Proven,
    /// It lists mostly publishers that the indexer does not. Once, that may be a race with the list.
    Suspect,
    Foreign,
    Unreadable(String),
}

impl Details {
    pub(crate) fn find_url_changed(&mut self) {
        (self.find_url, self.providers_due, self.provider_failures) = Default::default();
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    Stats,
    Providers,
}

impl Engine {
    /// Whether waiting for this indexer's provider records is likely to be rewarded.
    pub(crate) fn can_read_providers(&self, slot: Slot) -> bool {
        let member = &self.pool[slot];
        member.settings.find_url.is_some()
            && member.details.provider_failures < FAILURES_BEFORE_GOING_WITHOUT
    }

    pub(crate) fn has_fresh_providers(&self, slot: Slot) -> bool {
        self.pool[slot].details.providers_read_at.is_some_and(|at| self.now - at <= QUICK)
    }

    pub(crate) fn want_providers(&mut self, slot: Slot) {
        self.pool[slot].details.providers_wanted = true;
        // After a failure, the next poll tries again.
        if self.pool[slot].details.provider_failures == 0 {
            self.read_details(slot);
        }
    }

    pub(crate) fn read_details(&mut self, slot: Slot) {
        let member = &self.pool[slot];
        if member.details.reading.is_some() || !member.online {
            return;
        }
        let (count, interval) = (self.publishers.len() as u32, self.settings.poll_interval);
        let mut providers_due = member.details.providers_wanted;
        // Publishers that have come since make the read that much dearer.
        let newcomers = count - member.details.paced_for;
        if self.now >= member.details.providers_due + PROVIDERS_COST_PER_PUBLISHER * newcomers {
            // An usher indexer's stats have all the rest.
            let lacks_address = |&key: &Key| self.publishers[key].latest.is_none();
            providers_due |= !member.is_usher()
                || member.details.find_url != FindUrl::Proven
                || member.listed.iter().any(lacks_address);
            let pause = (PROVIDERS_COST_PER_PUBLISHER * count).max(3 * interval);
            // Spread out, so that the host does not hold the whole pool's records at once.
            let stagger = pause / 16 * slot.turn_of(16);
            let details = &mut self.pool[slot].details;
            (details.providers_due, details.paced_for) = (self.now + pause + stagger, count);
        }
        let member = &mut self.pool[slot];
        let (reading, url, request) = match &member.settings.find_url {
            Some(url) if providers_due => (Reading::Providers, url, Request::Providers),
            _ if member.listed.is_empty() => return,
            _ if member.is_usher() && self.now >= member.details.stats_due => {
                member.details.stats_due =
                    self.now + (STATS_COST_PER_PUBLISHER * count).max(interval / 2);
                (Reading::Stats, &member.settings.admin_url, Request::Stats)
            }
            _ => return,
        };
        (member.details.reading, member.details.providers_wanted) = (Some(reading), false);
        self.calls.send(Purpose::Details { slot, begun: self.ticks.next() }, url, request, SLOW);
    }

    pub(crate) fn details_answered(&mut self, slot: Slot, begun: Tick, outcome: Outcome) {
        match (self.pool[slot].details.reading.take(), outcome) {
            (_, Ok(Reply::Stats(stats))) => {
                stats.into_iter().for_each(|stats| self.stats_read(slot, stats));
            }
            (_, Ok(Reply::Providers(providers))) => self.providers_read(slot, begun, providers),
            (Some(Reading::Providers), Err(error)) => self.providers_unread(slot, &error),
            _ => {}
        }
        self.read_details(slot);
    }

    fn providers_unread(&mut self, slot: Slot, error: &CallError) {
        let details = &mut self.pool[slot].details;
        details.provider_failures += 1;
        details.providers_wanted = false;
        details.find_url = FindUrl::Unreadable(error.to_string());
        // A plain refusal costs nothing to hear again, however large the pool.
        if !matches!(error, CallError::Lost(_)) {
            let soon = self.now + 3 * self.settings.poll_interval;
            details.providers_due = details.providers_due.min(soon);
        }
        if self.agenda.waiting.values().any(|wait| matches!(wait, Wait::ProviderRecords(_))) {
            self.pool_changed();
        }
    }

    fn stats_read(&mut self, slot: Slot, stats: PublisherStats) {
        let Some(key) = self.publishers.find(&stats.publisher) else { return };
        let publisher = &self.publishers[key];
        // A frozen holder's rate is out of date, but better than none.
        let current = publisher.is_active_on(slot, &self.pool) || publisher.rate.is_none();
        let rate = stats.rate.filter(|rate| current && (0.0..1e12).contains(rate));
        self.edit(key, |publisher| {
            let Some(holding) = publisher.holding_mut(slot) else { return };
            holding.multihashes = Some(stats.multihashes);
            holding.inherited = stats.coverage.inherited;
            holding.lag = Some(stats.lag.try_into().unwrap_or(u32::MAX));
            holding.last_error = stats.last_error.as_deref().map(shortened);
            publisher.rate = rate.map(|rate| rate as f32).or(publisher.rate);
        });
        self.note_oddities(key);
    }

    fn providers_read(&mut self, slot: Slot, begun: Tick, mut providers: Vec<ProviderSummary>) {
        self.judge_find_url(slot, &providers);
        let details = &mut self.pool[slot].details;
        (details.provider_failures, details.providers_read_at) = (0, Some(self.now));
        let moving = self.spare_providers(slot, &providers);
        providers.sort_unstable_by_key(|record| (record.publisher, record.provider));
        let groups = providers.chunk_by(|one, other| one.publisher == other.publisher);
        let by_publisher: IndexMap<Key, &[ProviderSummary]> = groups
            .filter_map(|group| Some((self.publishers.find(&group[0].publisher)?, group)))
            .collect();
        for key in self.pool[slot].listed.clone() {
            let records = by_publisher.get(&key).copied().unwrap_or_default();
            self.learn_address(key, records);
            self.learn_progress(key, slot, begun, records);
            self.take_inventory(key, slot, records);
            self.review(key);
        }
        self.review_all(moving);
    }

    /// In a pool, an indexer lists the providers of its own publishers alone.
    fn judge_find_url(&mut self, slot: Slot, records: &[ProviderSummary]) {
        let member = &mut self.pool[slot];
        let keys = records.iter().filter_map(|record| self.publishers.find(&record.publisher));
        let own = keys.filter(|key| member.listed.contains(key)).count();
        member.details.find_url = match member.details.find_url {
            _ if records.is_empty() => FindUrl::Unproven,
            _ if 2 * own > records.len() => FindUrl::Proven,
            FindUrl::Suspect | FindUrl::Foreign => FindUrl::Foreign,
            _ => FindUrl::Suspect,
        };
    }

    /// Should the holder be lost, this lets another start on a publisher that has gone quiet.
    fn learn_address(&mut self, key: Key, records: &[ProviderSummary]) {
        let is_rescued = self.marks.rescues.contains_key(&self.publishers.id(key));
        let publisher = &mut self.publishers[key];
        let usable = records.iter().filter(|record| !record.publisher_addrs.is_empty());
        let mut announces = usable.filter_map(|record| {
            let addrs = record.publisher_addrs.clone();
            Some(Announce::new(record.publisher, record.last_advertisement?, addrs))
        });
        if !publisher.heard
            && !is_rescued
            && let Some(announce) = announces.next()
        {
            publisher.latest = Some(Kept::abridged(&announce, KEPT_WEIGHT));
        }
    }

    fn learn_progress(&mut self, key: Key, slot: Slot, begun: Tick, records: &[ProviderSummary]) {
        let member = &self.pool[slot];
        let Some(holding) = self.publishers[key].holding_mut(slot) else { return };
        if !member.is_usher() {
            let lag = records.iter().map(|record| record.lag).reduce(u64::saturating_add);
            holding.lag = lag.map(|lag| lag.try_into().unwrap_or(u32::MAX));
            holding.last_error =
                records.iter().find_map(|record| record.last_error.as_deref()).map(shortened);
        }
        // A read that began before the freeze shows no freeze point, though there may be one.
        if (member.frozen && member.details.frozen_since < begun)
            || (holding.frozen && holding.as_of < begun)
        {
            let points = records.iter().map(|record| match record.frozen_at {
                Some(time) => FreezePoint::At(time),
                None => FreezePoint::Beginning,
            });
            holding.point = points.max().unwrap_or(FreezePoint::NoRecord);
            self.settle_unseen_handoff(key, slot);
        }
    }

    pub(crate) fn forget_freeze_points(&mut self, slot: Slot) {
        for &key in &self.pool[slot].listed {
            if let Some(holding) = self.publishers[key].holding_mut(slot) {
                holding.point = FreezePoint::Unread;
            }
        }
    }
}

pub(crate) fn shortened(error: &str) -> Box<str> {
    error[..error.floor_char_boundary(LONGEST_ERROR)].into()
}
