//! The modelled pool: it answers the engine's calls, and knows the truth about every publisher.

use std::sync::Arc;

use foldhash::HashMap;
use usher_engine::{Call, CallError, IndexerSettings, ProviderSummary, Reply, Request, Time};
use usher_ipni::{
    Addr, Announce, Cid, PeerId, Rate,
    admin::{ALREADY_ASSIGNED, Assignment, HandoffRequest, PublisherStats},
};

use crate::{
    EPOCH, Millis,
    indexer::{Holding, Indexer},
    traffic::Ad,
    unix_seconds,
    world::{Change, Incident, World},
};

/// How long a publisher that is placed from the start has been measured for.
const HISTORY_SECONDS: u64 = 7 * 86_400;
const URL_PREFIX: &str = "model://";

pub(crate) struct Pool<'a> {
    world: &'a World<'a>,
    pub(crate) now: Millis,
    /// Those that have joined.
    pub(crate) indexers: Vec<Indexer<'a>>,
    /// How many outages each indexer is in, since they may overlap.
    outages: Vec<u32>,
    chains: Vec<Chain>,
    by_id: HashMap<PeerId, usize>,
    /// Freezes that the driver has yet to hear of, and whether each was the indexer's own doing.
    pub(crate) freezes: Vec<(usize, bool)>,
    waits: Waits,
    address: Addr,
}

#[derive(Clone, Copy, Default)]
struct Chain {
    /// The multihashes published so far.
    head: f64,
    rate: f64,
    active_holders: usize,
    /// Since when it has been short of active holders.
    waiting_since: Option<Millis>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Waits {
    pub(crate) total: Millis,
    pub(crate) longest: Millis,
}

type Outcome = Result<Reply, CallError>;

impl<'a> Pool<'a> {
    pub(crate) fn new(world: &'a World) -> Self {
        let mut pool = Self {
            world,
            now: 0,
            indexers: world.indexers[..world.founders()].iter().map(Indexer::new).collect(),
            outages: vec![0; world.indexers.len()],
            chains: vec![Chain::default(); world.publishers.len()],
            by_id: world.publishers.iter().map(|it| it.id).zip(0..).collect(),
            freezes: Vec::new(),
            waits: Waits::default(),
            address: Addr::http(([192, 0, 2, 1], 80).into()),
        };
        for (publisher, plan) in world.publishers.iter().enumerate() {
            let (head, mut rate) = (plan.backlog(), Rate::default());
            rate.start(unix_seconds(0) - HISTORY_SECONDS);
            rate.count((plan.rate * HISTORY_SECONDS as f64) as u64, unix_seconds(0));
            for &holder in &plan.holders {
                let holding = Holding {
                    position: head,
                    stored: head,
                    synced_at: Some(0),
                    rate,
                    ..Holding::default()
                };
                pool.chains[publisher] = Chain { head, rate: plan.rate, ..pool.chains[publisher] };
                pool.take_on(holder, publisher, holding);
            }
        }
        pool
    }

    pub(crate) fn undergo(&mut self, &Incident { change, indexer, .. }: &Incident) {
        match change {
            Change::Joins => self.indexers.push(Indexer::new(&self.world.indexers[indexer])),
            Change::Stops => self.outages[indexer] += 1,
            Change::Returns => self.outages[indexer] -= 1,
        }
    }

    /// The pool as the host's config lists it.
    pub(crate) fn entries(&self) -> Vec<IndexerSettings> {
        let entry = |(index, Indexer { plan, .. }): (usize, &Indexer)| {
            let url: Arc<str> = format!("{URL_PREFIX}{index}").into();
            IndexerSettings {
                name: plan.name.clone(),
                admin_url: url.clone(),
                ingest_url: url.clone(),
                find_url: Some(url),
                labels: plan.group.labels.clone(),
                capacity: plan.group.capacity_in_config.then_some(plan.capacity),
                presets: Default::default(),
            }
        };
        self.indexers.iter().enumerate().map(entry).collect()
    }

    pub(crate) fn id_at(&self, url: &str) -> Option<PeerId> {
        self.reach(url).ok().map(|index| self.indexers[index].id())
    }

    pub(crate) fn publish(&mut self, ad: &Ad) -> Announce {
        let chain = &mut self.chains[ad.publisher];
        (chain.head, chain.rate) = (chain.head + ad.multihashes, ad.rate);
        self.count_holders(ad.publisher, 0);
        let id = self.world.publishers[ad.publisher].id;
        Announce::new(id, ad_at(ad.at), vec![self.address.clone()])
    }

    /// The multihashes a second that an indexer truly takes in.
    pub(crate) fn load(&self, indexer: &Indexer) -> f64 {
        indexer.active().fold(0.0, |sum, publisher| sum + self.chains[publisher].rate)
    }

    pub(crate) fn fill_percent(&self) -> f64 {
        let used: f64 = self.indexers.iter().map(|it| it.used_bytes).sum();
        100.0 * used / self.indexers.iter().map(|it| it.plan.capacity as f64).sum::<f64>()
    }

    /// Counts those that still wait as waiting until now.
    pub(crate) fn waits(&self) -> Waits {
        let open = self.chains.iter().filter_map(|chain| chain.waiting_since);
        open.fold(self.waits, |waits, since| waits.and(self.now - since))
    }

    pub(crate) fn answer(&mut self, call: &Call) -> Outcome {
        let index = self.reach(&call.url)?;
        match &call.request {
            Request::Status => return Ok(Reply::Status(self.indexers[index].status())),
            Request::Assigned => return Ok(Reply::Assigned(self.assignments(index))),
            Request::Preferred => return Ok(Reply::Preferred(Vec::new())),
            Request::Stats => return Ok(Reply::Stats(self.stats(index))),
            Request::Providers => return Ok(Reply::Providers(self.providers(index))),
            Request::Announce(announce) => self.sync(index, self.by_id[&announce.publisher]),
            Request::Assign(id) => self.assign(index, self.by_id[id])?,
            Request::Handoff(id, request) => self.hand_off(index, self.by_id[id], request)?,
            Request::FreezePublisher(id) => self.freeze_singly(index, self.by_id[id]),
            Request::Freeze => self.freeze(index, false),
            // Only an operator's commands lead to the rest.
            _ => return Err(rejected(404, "not modelled")),
        }
        Ok(Reply::Done)
    }

    fn reach(&self, url: &str) -> Result<usize, CallError> {
        let index = url.strip_prefix(URL_PREFIX).and_then(|index| index.parse::<usize>().ok());
        let up = index.filter(|&index| self.outages[index] == 0);
        up.ok_or_else(|| CallError::Unreachable("connection refused".into()))
    }

    fn holdings(&self, index: usize) -> impl Iterator<Item = (PeerId, &Holding)> {
        let holdings = self.indexers[index].holdings.iter();
        holdings.map(|(&publisher, holding)| (self.world.publishers[publisher].id, holding))
    }

    fn assignments(&self, index: usize) -> Vec<Assignment> {
        let keeps_turns = self.indexers[index].is_usher();
        let assignment = |(publisher, holding): (PeerId, &Holding)| Assignment {
            publisher,
            continued: holding.continued.map(|source| self.indexers[source].id()),
            frozen: holding.frozen,
            turn: if keeps_turns { holding.turn } else { 0 },
            coverage: Default::default(),
        };
        self.holdings(index).map(assignment).collect()
    }

    fn stats(&self, index: usize) -> Vec<PublisherStats> {
        let stats = |(publisher, holding): (PeerId, &Holding)| PublisherStats {
            publisher,
            multihashes: holding.stored as u64,
            rate: holding.rate.per_second(unix_seconds(self.now)),
            lag: 0,
            last_error: None,
            coverage: Default::default(),
        };
        self.holdings(index).map(stats).collect()
    }

    fn providers(&self, index: usize) -> Vec<ProviderSummary> {
        let record = |(publisher, holding): (PeerId, &Holding)| {
            let (at, frozen) = (holding.synced_at?, holding.frozen || self.indexers[index].frozen);
            Some(ProviderSummary {
                provider: publisher,
                publisher,
                publisher_addrs: vec![self.address.clone()],
                last_advertisement: Some(ad_at(at)),
                frozen_at: frozen.then_some(Time(EPOCH + at)),
                lag: 0,
                last_error: None,
            })
        };
        self.holdings(index).filter_map(record).collect()
    }

    fn sync(&mut self, index: usize, publisher: usize) {
        if self.indexers[index].sync(publisher, self.chains[publisher].head, self.now) {
            self.freeze(index, true);
        }
    }

    fn assign(&mut self, index: usize, publisher: usize) -> Result<(), CallError> {
        if self.vacancy(index, publisher)?.is_some() {
            return Err(rejected(400, ALREADY_ASSIGNED));
        }
        self.take_on(index, publisher, Holding::default());
        Ok(())
    }

    fn hand_off(
        &mut self,
        index: usize,
        publisher: usize,
        request: &HandoffRequest,
    ) -> Result<(), CallError> {
        let own = self.vacancy(index, publisher)?.unwrap_or_default();
        let source = self.reach(&request.frozen_url).map_err(|_| rejected(500, "no source"))?;
        let point = self.indexers[source].holdings.get(&publisher).copied().unwrap_or_default();
        if point.synced_at.is_none() && !self.indexers[index].is_usher() {
            // As Go does.
            return Ok(());
        }
        let continued = match source == index {
            true => own.continued,
            false => self.indexers.iter().position(|it| Some(it.id()) == request.frozen_id),
        };
        let rate = if self.indexers[source].is_usher() { point.rate } else { Rate::default() };
        let (turn, stored) = (request.turn, own.stored);
        self.take_on(
            index,
            publisher,
            Holding { continued, turn, frozen: false, stored, rate, ..point },
        );
        self.sync(index, publisher);
        Ok(())
    }

    /// Fails if the indexer cannot take the publisher, and gives what it has from an earlier stint.
    fn vacancy(&self, index: usize, publisher: usize) -> Result<Option<Holding>, CallError> {
        match self.indexers[index].holdings.get(&publisher) {
            _ if self.indexers[index].frozen => Err(rejected(500, "")),
            Some(holding) if !holding.frozen => Err(rejected(400, ALREADY_ASSIGNED)),
            earlier => Ok(earlier.copied()),
        }
    }

    fn take_on(&mut self, index: usize, publisher: usize, holding: Holding) {
        self.indexers[index].holdings.insert(publisher, holding);
        self.count_holders(publisher, (!self.indexers[index].frozen).into());
    }

    fn freeze_singly(&mut self, index: usize, publisher: usize) {
        let indexer = &mut self.indexers[index];
        let Some(holding) = indexer.holdings.get_mut(&publisher) else { return };
        holding.rate.stop(unix_seconds(self.now));
        if !std::mem::replace(&mut holding.frozen, true) && !indexer.frozen {
            self.count_holders(publisher, -1);
        }
    }

    fn freeze(&mut self, index: usize, by_itself: bool) {
        let indexer = &mut self.indexers[index];
        let active: Vec<usize> = indexer.active().collect();
        if !std::mem::replace(&mut indexer.frozen, true) {
            indexer
                .holdings
                .values_mut()
                .for_each(|holding| holding.rate.stop(unix_seconds(self.now)));
            active.into_iter().for_each(|publisher| self.count_holders(publisher, -1));
            self.freezes.push((index, by_itself));
        }
    }

    fn count_holders(&mut self, publisher: usize, change: isize) {
        let chain = &mut self.chains[publisher];
        chain.active_holders = chain.active_holders.strict_add_signed(change);
        if chain.active_holders < self.world.scenario.replication() {
            chain.waiting_since.get_or_insert(self.now);
        } else if let Some(since) = chain.waiting_since.take() {
            self.waits = self.waits.and(self.now - since);
        }
    }
}

impl Waits {
    fn and(self, wait: Millis) -> Self {
        Self { total: self.total + wait, longest: self.longest.max(wait) }
    }
}

fn ad_at(time: Millis) -> Cid {
    Cid::of(Cid::DAG_JSON, &time.to_le_bytes())
}

fn rejected(status: u16, body: &str) -> CallError {
    CallError::Rejected { status, body: body.into() }
}
