//! A model of an indexer, with every quirk that matters to a host. Each chain has one provider,
//! which as a rule shares the publisher's ID, and a sync takes no time.

use std::collections::BTreeMap;

use usher_engine::{CallError, ProviderSummary, Reply, Request, Time};
use usher_ipni::{
    PeerId,
    admin::{
        ALREADY_ASSIGNED, Assignment, Coverage, HandoffRequest, PublisherGaps, PublisherStats,
        Status, UsherStatus,
    },
};

use crate::names::{Ad, Pub, ad_of, address};

pub type Outcome = Result<Reply, CallError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Go,
    Usher,
    /// The far end of a forward URL, which takes every announce.
    Relay,
}

pub struct Indexer {
    pub kind: Kind,
    pub id: PeerId,
    pub frozen: bool,
    pub usage: f64,
    pub chains: BTreeMap<Pub, Chain>,
    /// The publishers that it has become active for, until the checker takes them.
    pub activated: Vec<Pub>,
    pub provider_reads: u32,
    pub gap_reads: u32,
}

#[derive(Default)]
pub struct Chain {
    pub assignment: Option<Assignment>,
    /// A bit for each advertisement whose entries it holds.
    pub indexed: u128,
    /// The newest head that has been announced to it.
    pub told: Ad,
    /// Set if it advertises for another chain's provider.
    pub provider: Option<Pub>,
    /// Whether its announces are refused, though it is assigned.
    pub blocked: bool,
    /// usher: what it says that it lacks, which has no bearing on `indexed`.
    pub gaps: Coverage,
    pub gap_reason: Option<String>,
    pub sync_error: Option<String>,
    record: Option<Record>,
    /// Go: where a walk stops. It outlives the provider's record and data.
    processed: u128,
    /// usher: the last advertisement indexed, or the point inherited.
    resume: Ad,
}

/// An entry of `/providers`.
#[derive(Clone, Copy, Default)]
pub struct Record {
    last_ad: Ad,
    pub frozen_at: Ad,
    time: Time,
    /// What a handoff passes on between usher indexers.
    missing_ads: u64,
}

/// What a request may need from beyond the indexer.
pub struct Surroundings<'a> {
    pub now: Time,
    pub heads: &'a BTreeMap<Pub, Ad>,
    /// For a handoff: what `FrozenURL` has of the publisher, if it answers.
    pub source: Option<Option<Record>>,
}

/// The bits of the advertisements after `from`, up to and including `to`.
pub fn span(from: Ad, to: Ad) -> u128 {
    let up_to = |ad: Ad| u128::MAX >> (127 - ad);
    up_to(to) & !up_to(from)
}

fn refuse(status: u16, body: &str) -> Outcome {
    Err(CallError::Rejected { status, body: body.into() })
}

impl Indexer {
    pub fn new(kind: Kind, id: PeerId) -> Self {
        Self {
            kind,
            id,
            frozen: false,
            usage: 10.0,
            chains: BTreeMap::new(),
            activated: vec![],
            provider_reads: 0,
            gap_reads: 0,
        }
    }

    /// All is lost but the fact that announces were once delivered here.
    pub fn reinstall(&mut self, kind: Kind, id: PeerId) {
        for (publisher, Chain { told, .. }) in std::mem::replace(self, Self::new(kind, id)).chains {
            self.chain(publisher).told = told;
        }
    }

    pub fn assignment(&self, publisher: Pub) -> Option<Assignment> {
        self.chains.get(&publisher)?.assignment
    }

    pub fn is_active(&self, publisher: Pub) -> bool {
        !self.frozen && self.assignment(publisher).is_some_and(|assignment| !assignment.frozen)
    }

    pub fn indexed(&self, publisher: Pub) -> u128 {
        self.chains.get(&publisher).map_or(0, |chain| chain.indexed)
    }

    pub fn told(&self, publisher: Pub) -> Ad {
        self.chains.get(&publisher).map_or(0, |chain| chain.told)
    }

    /// `/providers` hides those of unassigned publishers.
    pub fn record(&self, publisher: Pub) -> Option<Record> {
        let chain = self.chains.get(&publisher).filter(|chain| chain.assignment.is_some())?;
        let mut record = chain.record?;
        if self.kind == Kind::Usher {
            record.frozen_at = if self.is_active(publisher) { 0 } else { chain.resume };
            record.missing_ads = chain.gaps.missing_ads;
        }
        Some(record)
    }

    /// Go assigns to itself every publisher of which it has ingested an advertisement.
    pub fn restart(&mut self) {
        let ingested = |chain: &Chain| chain.record.is_some_and(|record| record.last_ad > 0);
        let strays = self.publishers(|chain| chain.assignment.is_none() && ingested(chain));
        for publisher in strays {
            if self.kind == Kind::Go {
                self.take_on(publisher, None, 0);
            }
        }
    }

    pub fn serve(&mut self, request: &Request, around: &Surroundings) -> Outcome {
        let is_usher = self.kind == Kind::Usher;
        match request {
            Request::Status => return Ok(Reply::Status(self.status())),
            Request::Assigned => {
                let list = self.chains.iter().filter_map(|(&publisher, chain)| {
                    Some(Assignment { coverage: self.coverage(publisher), ..chain.assignment? })
                });
                return Ok(Reply::Assigned(list.collect()));
            }
            Request::Preferred => {
                let strays = self.publishers(|it| it.assignment.is_none() && it.indexed != 0);
                let shown = strays.into_iter().filter(|_| is_usher);
                return Ok(Reply::Preferred(shown.map(Pub::id).collect()));
            }
            Request::Stats if is_usher => return Ok(Reply::Stats(self.stats())),
            Request::Gaps if is_usher => {
                self.gap_reads += 1;
                return Ok(Reply::Gaps(self.gaps()));
            }
            Request::Providers => {
                self.provider_reads += 1;
                return Ok(Reply::Providers(self.providers()));
            }
            Request::AdStatus(cid) => {
                let (publisher, ad) = ad_of(cid);
                let chain = self.chain(publisher);
                let done = if is_usher { chain.indexed } else { chain.processed };
                return Ok(Reply::Indexed(done >> ad & 1 == 1));
            }
            Request::Announce(announce) => {
                let (publisher, head) = ad_of(&announce.head);
                let is_stranger = self.kind != Kind::Relay && self.assignment(publisher).is_none();
                if is_stranger || self.chain(publisher).blocked {
                    return refuse(403, "publisher not assigned");
                }
                self.chain(publisher).told = self.told(publisher).max(head);
                self.sync(publisher, head, around.now);
            }
            Request::Assign(id) => return self.assign(Pub::of(id)),
            Request::Handoff(id, request) if is_usher => {
                return self.take_over(Pub::of(id), request, around);
            }
            Request::Handoff(id, request) => return self.go_handoff(Pub::of(id), request, around),
            Request::Unassign(id) => {
                if self.chain(Pub::of(id)).assignment.take().is_none() {
                    return refuse(404, "publisher not assigned");
                }
            }
            Request::FreezePublisher(id) if is_usher => {
                let Some(assignment) = &mut self.chain(Pub::of(id)).assignment else {
                    return refuse(404, "publisher not assigned");
                };
                assignment.frozen = true;
            }
            Request::Resync(id, addr) => {
                let chain = self.chain(Pub::of(id));
                chain.record = chain.record.or(addr.as_ref().map(|_| Record::default()));
                (chain.processed, chain.resume) = (0, 0);
                self.fetch_head(Pub::of(id), around);
            }
            Request::RemoveProvider(id) => {
                for (&publisher, chain) in &mut self.chains {
                    if chain.provider.unwrap_or(publisher) == Pub::of(id) {
                        (chain.record, chain.indexed, chain.resume) = (None, 0, 0);
                    }
                }
            }
            Request::Freeze => self.freeze(),
            Request::Unfreeze(resume) if is_usher => self.unfreeze(resume, around),
            Request::Stats | Request::Gaps | Request::FreezePublisher(_) | Request::Unfreeze(_) => {
                return refuse(404, "404 page not found");
            }
        }
        Ok(Reply::Done)
    }

    pub fn freeze(&mut self) {
        if !std::mem::replace(&mut self.frozen, true) {
            let records = self.chains.values_mut().filter_map(|chain| chain.record.as_mut());
            records.for_each(|record| record.frozen_at = record.last_ad);
        }
    }

    fn unfreeze(&mut self, resume: &[PeerId], around: &Surroundings) {
        let was_frozen = std::mem::take(&mut self.frozen);
        for publisher in self.publishers(|chain| chain.assignment.is_some()) {
            let assignment = self.chain(publisher).assignment.as_mut().unwrap();
            if was_frozen || assignment.frozen {
                assignment.frozen = !resume.contains(&assignment.publisher);
                if !assignment.frozen {
                    self.activated.push(publisher);
                    self.fetch_head(publisher, around);
                }
            }
        }
    }

    fn assign(&mut self, publisher: Pub) -> Outcome {
        match (self.kind, self.frozen, self.assignment(publisher)) {
            (Kind::Go, true, _) | (_, true, None) => return refuse(500, ""),
            (_, _, Some(_)) => return refuse(400, ALREADY_ASSIGNED),
            (_, false, None) => self.take_on(publisher, None, 0),
        }
        Ok(Reply::Done)
    }

    /// It does not check that it is unfrozen itself, and with no record it does nothing at all.
    fn go_handoff(
        &mut self,
        publisher: Pub,
        ask: &HandoffRequest,
        around: &Surroundings,
    ) -> Outcome {
        if self.assignment(publisher).is_some() {
            return refuse(400, ALREADY_ASSIGNED);
        }
        let Some(source) = around.source else { return refuse(500, "") };
        if let Some(Record { frozen_at, .. }) = source {
            self.take_on(publisher, ask.frozen_id, 0);
            self.chain(publisher).record = Some(Record::default());
            if frozen_at > 0 {
                self.chain(publisher).processed |= 1 << frozen_at;
                self.fetch_head(publisher, around);
            }
        }
        Ok(Reply::Done)
    }

    fn take_over(
        &mut self,
        publisher: Pub,
        ask: &HandoffRequest,
        around: &Surroundings,
    ) -> Outcome {
        let earlier = self.assignment(publisher);
        if self.frozen {
            return refuse(500, "");
        } else if self.is_active(publisher) {
            return refuse(400, ALREADY_ASSIGNED);
        } else if ask.frozen_id == Some(self.id) {
            self.take_on(publisher, earlier.and_then(|earlier| earlier.continued), ask.turn);
        } else {
            let Some(source) = around.source else { return refuse(500, "") };
            self.take_on(publisher, ask.frozen_id, ask.turn);
            if let Some(Record { frozen_at, missing_ads, .. }) = source {
                let chain = self.chain(publisher);
                chain.gaps.missing_ads = missing_ads;
                chain.record.get_or_insert_default().time = around.now;
                chain.resume = if frozen_at > 0 { frozen_at } else { chain.resume };
            }
        }
        self.fetch_head(publisher, around);
        Ok(Reply::Done)
    }

    fn take_on(&mut self, publisher: Pub, continued: Option<PeerId>, turn: u32) {
        let (id, coverage) = (publisher.id(), Coverage::default());
        let assignment = Assignment { publisher: id, continued, frozen: false, turn, coverage };
        self.chain(publisher).assignment = Some(assignment);
        self.activated.extend((!self.frozen).then_some(publisher));
    }

    /// Only a record has the publisher's address.
    fn fetch_head(&mut self, publisher: Pub, around: &Surroundings) {
        if self.chain(publisher).record.is_some() {
            self.sync(publisher, around.heads[&publisher], around.now);
        }
    }

    pub fn sync(&mut self, publisher: Pub, head: Ad, now: Time) {
        let (kind, frozen) = (self.kind, self.frozen);
        // Go checks the assignment when it takes an announce, and not when it is told to sync.
        let active = self.is_active(publisher) || (kind == Kind::Go && !frozen);
        let chain = self.chain(publisher);
        let stop = match kind {
            Kind::Go if frozen && chain.record.is_none() => return,
            Kind::Go => (chain.processed & span(0, head)).checked_ilog2().unwrap_or(0),
            Kind::Usher | Kind::Relay => chain.resume,
        };
        if head <= stop {
            return;
        }
        let record = chain.record.get_or_insert_default();
        record.last_ad = head;
        chain.processed |= span(stop, head);
        if active {
            chain.indexed |= span(stop, head);
            (chain.resume, record.time) = (head, now);
        }
    }

    fn status(&self) -> Status {
        let usher = (self.kind == Kind::Usher).then(|| UsherStatus {
            capacity_bytes: 1_000,
            used_bytes: (self.usage * 10.0) as u64,
            freeze_at_percent: Some(95.0),
            publishers_with_gaps: self.gaps().len() as u64,
            ..UsherStatus::default()
        });
        Status { frozen: self.frozen, id: self.id, usage: self.usage, usher }
    }

    fn stats(&self) -> Vec<PublisherStats> {
        let stats = |publisher: Pub| PublisherStats {
            publisher: publisher.id(),
            multihashes: u64::from(self.indexed(publisher).count_ones()) * 100,
            rate: Some(f64::from(publisher.0 + 1)),
            lag: 0,
            last_error: {
                let Chain { sync_error, gap_reason, .. } = &self.chains[&publisher];
                sync_error.clone().or(gap_reason.clone())
            },
            coverage: self.coverage(publisher),
        };
        self.publishers(|chain| chain.assignment.is_some()).into_iter().map(stats).collect()
    }

    fn gaps(&self) -> Vec<PublisherGaps> {
        let entry = |publisher: Pub| PublisherGaps {
            publisher: publisher.id(),
            frozen: !self.is_active(publisher),
            coverage: self.coverage(publisher),
            reason: self.chains[&publisher].gap_reason.clone(),
        };
        let lacking = self.publishers(|chain| chain.assignment.is_some() && chain.gaps.has_gaps());
        lacking.into_iter().map(entry).collect()
    }

    fn coverage(&self, publisher: Pub) -> Coverage {
        let chain = &self.chains[&publisher];
        let inherited = span(0, chain.resume) & !chain.indexed != 0;
        Coverage { inherited: inherited && self.kind == Kind::Usher, ..chain.gaps }
    }

    fn providers(&self) -> Vec<ProviderSummary> {
        let summary = |&publisher: &Pub| {
            let record = self.record(publisher)?;
            Some(ProviderSummary {
                provider: self.chains[&publisher].provider.unwrap_or(publisher).id(),
                publisher: publisher.id(),
                publisher_addrs: vec![address(3104)],
                last_advertisement: (record.last_ad > 0).then(|| publisher.cid(record.last_ad)),
                frozen_at: (record.frozen_at > 0).then_some(record.time),
                lag: 0,
                last_error: None,
            })
        };
        self.chains.keys().filter_map(summary).collect()
    }

    pub fn publishers(&self, wanted: impl Fn(&Chain) -> bool) -> Vec<Pub> {
        self.chains.iter().filter(|(_, chain)| wanted(chain)).map(|(&it, _)| it).collect()
    }

    pub fn chain(&mut self, publisher: Pub) -> &mut Chain {
        self.chains.entry(publisher).or_default()
    }
}
