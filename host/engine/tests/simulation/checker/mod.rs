//! The six promises, asserted from outside.
//!
//! The checker shares no logic with the engine. It sees the indexers as they really are, and, through
//! a [`Witness`], all that passes in and out of each host. A broken promise is a panic.

mod settled;
mod witness;

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use usher_decision::IndexerState;
use usher_engine::{Admission, Call, Event, PlacementQuestion, Refusal, Request, Settings, Time};

use self::witness::replication;
pub use self::witness::{Orders, Witness};
use crate::{
    indexer::{Indexer, Kind},
    names::{Ad, Pub, Site, ad_of},
    trace,
    world::{Flight, Folder, Machine},
};

const LONGEST_DEADLINE: Duration = Duration::from_mins(1);
const MOST_CALLS_TO_A_PEER: usize = 100;
/// A reading is stale once it has missed its poll by this much.
const STALE_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    ExactReplication = 1,
    IndexersAreTheTruth,
    Delivery,
    Handoff,
    NothingWaits,
    SafeOptions,
}

#[derive(Default)]
pub struct Checker {
    /// The publisher that a failure is about, to which the trace is cut down.
    pub suspect: Cell<Option<Pub>>,
    moment: u64,
    hosts_started: usize,
    /// The pairs of hosts that ran at the same time, older first.
    overlaps: BTreeSet<(usize, usize)>,
    /// When each holder last became active, and at which host's request.
    activations: BTreeMap<(Pub, Site), (u64, Option<usize>)>,
    /// The moments of the activations made beside a holder that their host could not know of.
    blind: BTreeSet<u64>,
    ever_listed: BTreeSet<(Pub, Site)>,
    ever_announced: BTreeSet<Pub>,
    /// Where a Go indexer has been lost. Until its next poll, a host takes what is there for that one.
    once_go: BTreeSet<Site>,
    last_config: Option<Settings>,
    replication_changed: BTreeMap<Pub, u64>,
    /// The publishers for which the design does not promise that nothing is indexed twice.
    may_repeat: BTreeSet<Pub>,
    /// The publishers that lost a holder, or its content.
    damaged: BTreeSet<Pub>,
    /// When each indexer last lost its content.
    emptied: BTreeMap<Site, u64>,
    /// When another indexer last took over each URL.
    replaced: BTreeMap<Site, u64>,
    /// When an operator last gave up on each indexer.
    forgotten: BTreeMap<Site, u64>,
    /// The publishers that came back to an indexer that once listed them.
    returned: BTreeSet<(Pub, Return)>,
    /// The publishers whose content was deleted from a Go indexer.
    purged: BTreeSet<Pub>,
    /// Whether some host has lacked the marks that another made.
    marks_lost: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Return {
    Seen,
    /// By hand, or before the host could see that the indexer had lost it.
    Unseen,
}

/// What a host knew when it made a call.
pub struct Basis {
    moment: u64,
    settings: Rc<Settings>,
    /// Each member of its pool, the moment that its last list showed, and the one that the host's
    /// knowledge of the call's publisher dates from.
    lists: Vec<(Site, u64, u64)>,
}

impl Checker {
    /// Orders all that happens, within a millisecond too.
    pub fn moment(&mut self) -> u64 {
        self.moment += 1;
        self.moment
    }

    pub fn host_started(&mut self, running: impl Iterator<Item = usize>, folder: Folder) -> usize {
        self.hosts_started += 1;
        self.overlaps.extend(running.map(|older| (older, self.hosts_started)));
        self.marks_lost |=
            self.hosts_overlapped() || (folder == Folder::Deleted && self.hosts_started > 1);
        self.hosts_started
    }

    fn hosts_overlapped(&self) -> bool {
        !self.overlaps.is_empty()
    }

    pub fn configured(&mut self, config: &Settings, machines: &[Machine]) {
        let Some(before) = self.last_config.replace(config.clone()) else { return };
        for entry in &before.pool {
            if config.pool.iter().all(|kept| kept.name != entry.name) {
                self.lost(&machines[Site::of(&entry.name).0].indexer);
            }
        }
        let changed = |&it: &Pub| replication(&before, it) != replication(config, it);
        let moment = self.moment();
        let listed = self.ever_listed.iter().map(|&(it, _)| it);
        self.may_repeat.extend(listed.clone().filter(changed));
        let known = listed.chain(self.ever_announced.iter().copied());
        self.replication_changed.extend(known.filter(changed).map(|it| (it, moment)));
    }

    /// Someone other than a host has changed an indexer.
    pub fn meddled(&mut self, indexer: &mut Indexer, request: &Request) {
        let (site, moment) = (Site::of_id(&indexer.id), self.moment());
        for publisher in indexer.activated.drain(..) {
            self.activations.insert((publisher, site), (moment, None));
            if !self.ever_listed.insert((publisher, site)) {
                self.returned.insert((publisher, Return::Unseen));
            }
            self.may_repeat.insert(publisher);
        }
        if let Request::Unassign(id) = request {
            self.lost_part_of(Pub::of(id));
        }
    }

    /// An indexer's content is gone.
    pub fn lost(&mut self, indexer: &Indexer) {
        let (site, moment) = (Site::of_id(&indexer.id), self.moment());
        self.emptied.insert(site, moment);
        self.once_go.extend((indexer.kind == Kind::Go).then_some(site));
        indexer.chains.keys().for_each(|&publisher| self.lost_part_of(publisher));
    }

    pub fn replaced(&mut self, site: Site) {
        let moment = self.moment();
        self.replaced.insert(site, moment);
    }

    /// From now on a host may replace this holder, even if a later one has lost that order.
    pub fn forgot(&mut self, site: Site) {
        let moment = self.moment();
        self.forgotten.insert(site, moment);
    }

    fn lost_part_of(&mut self, publisher: Pub) {
        self.may_repeat.insert(publisher);
        self.damaged.insert(publisher);
    }

    /// The limits that `docs/reliability.md` owns up to: a gap that the lists no longer show, and
    /// that no one host saw opening.
    fn may_hide_gap(&self, publisher: Pub) -> bool {
        let returned = |how| self.returned.contains(&(publisher, how));
        let unwatched =
            returned(Return::Unseen) || (returned(Return::Seen) && self.hosts_started > 1);
        (self.damaged.contains(&publisher) && unwatched)
            || (self.purged.contains(&publisher) && self.marks_lost)
    }

    /// An indexer has served a host's call.
    pub fn served(&mut self, machines: &mut [Machine], flight: &Flight, newest: &Witness) {
        let (site, indexer) = (flight.site, &mut machines[flight.site.0].indexer);
        if let Request::Assign(id) | Request::Handoff(id, _) = &flight.call.request
            && indexer.assignment(Pub::of(id)).is_some()
        {
            // A frozen Go indexer takes a handoff too, without becoming active.
            let is_back = !self.ever_listed.insert((Pub::of(id), site));
            if is_back && indexer.frozen && self.once_go.contains(&site) {
                self.returned.insert((Pub::of(id), Return::Seen));
            }
            self.may_repeat.extend((indexer.kind == Kind::Go).then(|| Pub::of(id)));
        }
        match &flight.call.request {
            Request::Resync(id, _) => _ = self.may_repeat.insert(Pub::of(id)),
            Request::Unassign(id) if self.once_go.contains(&site) => {
                self.may_repeat.insert(Pub::of(id));
            }
            Request::RemoveProvider(id) => _ = self.purged.insert(Pub::of(id)),
            _ => {}
        }
        for publisher in std::mem::take(&mut indexer.activated) {
            // A call that was on its way to the indexer before this one is no host's doing.
            let was_meant = self.replaced.get(&site) <= Some(&flight.basis.moment);
            let activation = (self.moment(), was_meant.then_some(flight.host));
            if self.activations.insert((publisher, site), activation).is_some() {
                let is_outdated = |&(of, list_as_of, _): &(Site, u64, u64)| {
                    of == site && self.emptied.get(&site) > Some(&list_as_of)
                };
                let unseen = flight.basis.lists.iter().any(is_outdated);
                self.returned.insert((publisher, Return::Seen));
                self.returned.extend(unseen.then_some((publisher, Return::Unseen)));
            }
            self.check_surplus(machines, flight, newest, publisher);
        }
    }

    /// A surplus is excused only by holders that the host could not know of: made by hand or by an
    /// overlapping host, since it began its last read of them. A call that outlives its host is not
    /// to blame for what a later host did under that same excuse.
    fn check_surplus(
        &mut self,
        machines: &[Machine],
        flight: &Flight,
        newest: &Witness,
        publisher: Pub,
    ) {
        let lists = flight.basis.lists.iter().filter(|(site, ..)| {
            newest.pool().any(|it| it == *site)
                && self.forgotten.get(site) <= Some(&flight.basis.moment)
        });
        let active = lists.filter(|(site, ..)| machines[site.0].indexer.is_active(publisher));
        let (unknown, known): (Vec<&(Site, _, _)>, Vec<_>) =
            active.partition(|&&(site, _, read_as_of)| {
                let (since, by) = self.activations[&(publisher, site)];
                let overlapped =
                    |by: usize| self.overlaps.contains(&(by.min(flight.host), by.max(flight.host)));
                let later_and_blind = by > Some(flight.host) && self.blind.contains(&since);
                since > read_as_of && (by.is_none_or(overlapped) || later_and_blind)
            });
        if !unknown.is_empty() {
            self.blind.insert(self.activations[&(publisher, flight.site)].0);
        }
        let overlapped =
            |&(one, other): &(usize, usize)| one == flight.host || other == flight.host;
        if !unknown.is_empty() || self.overlaps.iter().any(overlapped) {
            self.may_repeat.insert(publisher);
        }
        let [then, now] =
            [&flight.basis.settings, &newest.settings].map(|config| replication(config, publisher));
        let outdated =
            then != now || self.replication_changed.get(&publisher) > Some(&flight.basis.moment);
        // The lines of several replicas cannot be told apart once one indexer has been in two, nor
        // while a successor may be among the unread.
        let tangled = self.returned.contains(&(publisher, Return::Seen))
            || flight.basis.lists.iter().any(|&(_, list_as_of, _)| list_as_of == 0);
        self.may_repeat.extend((outdated || (tangled && now > 1)).then_some(publisher));
        if known.len() > now && !outdated {
            let names: String = known.iter().map(|it| format!(" {}", it.0)).collect();
            self.fail(Promise::ExactReplication, Some(publisher), &format!("active on{names}"));
        }
    }

    pub fn announced(
        &mut self,
        witness: &mut Witness,
        publisher: Pub,
        ad: Ad,
        admission: Result<Admission, Refusal>,
    ) {
        self.ever_announced.insert(publisher);
        if admission.is_ok() && !witness.settings.allow.admits(&publisher.id()) {
            self.fail(Promise::ExactReplication, Some(publisher), "let in, though not allowed");
        }
        match admission {
            Ok(Admission::Accepted) => _ = witness.accepted.insert(publisher, ad),
            Ok(Admission::Repeat) if witness.accepted.get(&publisher) != Some(&ad) => {
                self.fail(Promise::Delivery, Some(publisher), "a new head was dropped as a repeat");
            }
            _ => {}
        }
    }

    /// An announce has just been accepted, while `idle` had nothing else to do.
    pub fn passed_on(&self, witness: &Witness, publisher: Pub, idle: &[Site]) {
        for site in idle {
            let sent = witness.sites[site.0].last_sent.get(&publisher).map(|(ad, _)| ad);
            if sent != witness.accepted.get(&publisher) {
                let problem = format!("its announce waits, though {site} is well and idle");
                self.fail(Promise::NothingWaits, Some(publisher), &problem);
            }
        }
    }

    /// A host is about to exit, and says that it has delivered all that it can.
    pub fn drained(&self, witness: &Witness, machines: &[Machine]) {
        for (&publisher, &ad) in &witness.accepted {
            for site in witness.targets(publisher) {
                let indexer = &machines[site.0].indexer;
                let wants_it =
                    indexer.kind == Kind::Relay || indexer.assignment(publisher).is_some();
                if wants_it
                    && indexer.told(publisher) < ad
                    && witness.sites[site.0].seems_well()
                    && !self.may_repeat.contains(&publisher)
                {
                    let problem = format!("the host exits, and {site} has not had ad {ad}");
                    self.fail(Promise::Delivery, Some(publisher), &problem);
                }
            }
        }
    }

    pub fn offered(&self, witness: &Witness, question: &PlacementQuestion) {
        let (publisher, candidates) = (Pub::of(&question.publisher), &question.request.candidates);
        let any_open = candidates.iter().any(|it| it.indexer.state == IndexerState::Open);
        for candidate in candidates {
            let site = Site::of(&candidate.indexer.profile.name);
            let needless = any_open && candidate.indexer.state != IndexerState::Open;
            let objection = witness.objection(publisher, site).or(needless.then_some("cordoned"));
            if let Some(objection) = objection {
                let problem = format!("the policy is offered {site}, which is {objection}");
                self.fail(Promise::SafeOptions, Some(publisher), &problem);
            }
        }
    }

    pub fn reported(&self, event: &Event) {
        if let Event::Placed { publisher, indexer, .. } = event
            && !self.ever_listed.contains(&(Pub::of(publisher), Site::of(&indexer.name)))
        {
            let problem = format!("reported as placed on {}, which never listed it", indexer.name);
            self.fail(Promise::Handoff, Some(Pub::of(publisher)), &problem);
        }
    }

    /// A host makes a call.
    pub fn called(&self, now: Time, witness: &mut Witness, call: &Call) -> Basis {
        let site = Site::of(&call.url);
        if call.deadline > LONGEST_DEADLINE {
            self.fail(Promise::NothingWaits, None, &format!("a call to {site} has no deadline"));
        }
        if witness.out.len() >= MOST_CALLS_TO_A_PEER
            && witness.out.values().filter(|it| it.site == site).count() >= MOST_CALLS_TO_A_PEER
        {
            self.fail(Promise::NothingWaits, None, &format!("calls to {site} pile up"));
        }
        let mut lists = Vec::new();
        match &call.request {
            Request::Announce(announce) => {
                let (publisher, ad) = ad_of(&announce.head);
                let before = witness.sites[site.0].last_sent.insert(publisher, (ad, self.moment));
                // An indexer that has since lost everything has no newer head to go back from.
                let before = before.filter(|(_, at)| self.emptied.get(&site) <= Some(at));
                if before.map(|(ad, _)| ad) > Some(ad)
                    && witness.accepted.get(&publisher) > Some(&ad)
                {
                    let problem = format!("{site} is sent ad {ad} after a newer one");
                    self.fail(Promise::Delivery, Some(publisher), &problem);
                }
            }
            Request::Assign(id) | Request::Handoff(id, _) => {
                let blocked = !witness.settings.allow.admits(id);
                let objection = witness.objection(Pub::of(id), site);
                if let Some(objection) = objection.or(blocked.then_some("no place for the blocked"))
                {
                    let problem = format!("it is sent to {site}, which is {objection}");
                    self.fail(Promise::SafeOptions, Some(Pub::of(id)), &problem);
                }
            }
            Request::Freeze => self.check_freeze(now, witness, site),
            _ => {}
        }
        if let Request::Assign(_) | Request::Handoff(..) | Request::Unfreeze(_) = call.request {
            let seen = witness.pool().map(|site| (site, &witness.sites[site.0]));
            let publisher = trace::subject(&call.request);
            lists.extend(seen.map(|(site, it)| (site, it.list_as_of, it.known_as_of(publisher))));
        }
        Basis { moment: self.moment, settings: witness.settings.clone(), lists }
    }

    fn check_freeze(&self, now: Time, witness: &Witness, site: Site) {
        let fail = |publisher, problem: &str| {
            self.fail(Promise::SafeOptions, publisher, &format!("{site} is frozen {problem}"))
        };
        let (seen, settings) = (&witness.sites[site.0], &witness.settings);
        let others = || witness.pool().filter(|&other| other != site);
        if witness.out.values().any(|it| matches!(it.call.request, Request::Freeze)) {
            fail(None, "while another freeze is under way");
        }
        let is_fresh = |at: Time| now - at <= settings.poll_interval + STALE_AFTER;
        if !seen.answering || !seen.status.as_ref().is_some_and(|&(at, _)| is_fresh(at)) {
            fail(None, "on a missing or stale reading");
        }
        if others().filter(|it| !witness.sites[it.0].is_frozen()).count() < settings.replication {
            fail(None, "though too few unfrozen indexers are left");
        }
        for &publisher in seen.list.keys().filter(|&&publisher| seen.is_active(publisher)) {
            let is_home = |other: Site| {
                witness.sites[other.0].is_active(publisher)
                    || witness.objection(publisher, other).is_none()
                    || witness.sites[other.0].last_sent.contains_key(&publisher)
            };
            if settings.allow.admits(&publisher.id()) && !others().any(is_home) {
                fail(Some(publisher), "though this publisher has nowhere to go");
            }
        }
    }

    fn fail(&self, promise: Promise, publisher: Option<Pub>, problem: &str) -> ! {
        self.suspect.set(publisher);
        let whom = publisher.map(|publisher| format!("{publisher}: ")).unwrap_or_default();
        panic!("promise {} ({promise:?}) is broken: {whom}{problem}", promise as u8)
    }
}
