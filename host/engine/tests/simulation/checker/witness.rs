//! What one host has been told, and so must act on.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use usher_engine::{CallId, Command, Reply, Request, Settings, Time};
use usher_ipni::{PeerId, admin::Status};

use crate::{
    indexer::Outcome,
    names::{Ad, Pub, Site},
    trace,
    world::Flight,
};

const MOST_SITES: usize = 26;
/// A target that failed longer ago than this has no reason to be kept waiting.
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

pub struct Witness {
    pub settings: Rc<Settings>,
    pub orders: Orders,
    /// The calls that have yet to end.
    pub out: BTreeMap<CallId, Rc<Flight>>,
    /// The last head that it answered with 204.
    pub accepted: BTreeMap<Pub, Ad>,
    pub(super) sites: Vec<Seen>,
}

/// The commands that a host, or one whose folder it has, has accepted.
#[derive(Clone, Default)]
pub struct Orders {
    pub commands: Vec<Command>,
    pub cordoned: BTreeSet<PeerId>,
    /// With the ID that was given up on, if the host knew it.
    pub forgotten: BTreeMap<Site, Option<PeerId>>,
}

#[derive(Clone, Default)]
pub(super) struct Seen {
    pub status: Option<(Time, Status)>,
    status_as_of: u64,
    /// When that status was asked for, which begins a read.
    read_begun: u64,
    /// Whether its last poll was answered.
    pub answering: bool,
    /// Its last list: whether each publisher is frozen singly.
    pub list: BTreeMap<Pub, bool>,
    /// The single freezes that no read begun since has shown: when each was served, and ended.
    freezes: BTreeMap<Pub, (u64, u64)>,
    /// Zero until its list has been read.
    pub list_as_of: u64,
    /// The moment of the status that came before that list. The two are one read.
    read_as_of: u64,
    /// Each publisher's head, and at which moment.
    pub last_sent: BTreeMap<Pub, (Ad, u64)>,
    /// When a delivery last failed, if none has succeeded since.
    pub failing: Option<Time>,
    last_failure: Option<Time>,
}

impl Seen {
    /// A forward URL is never polled.
    pub fn seems_well(&self) -> bool {
        self.failing.is_none() && (self.answering || self.status.is_none())
    }

    pub fn is_frozen(&self) -> bool {
        self.status.as_ref().is_some_and(|(_, status)| status.frozen)
    }

    pub fn is_active(&self, publisher: Pub) -> bool {
        !self.is_frozen() && self.list.get(&publisher) == Some(&false)
    }

    /// The moment that the host's knowledge of this publisher here dates from.
    pub fn known_as_of(&self, publisher: Option<Pub>) -> u64 {
        let freeze = publisher.and_then(|publisher| self.freezes.get(&publisher));
        freeze.map_or(self.read_as_of, |&(served, _)| served)
    }
}

impl Witness {
    pub fn new(settings: &Settings, orders: Orders) -> Self {
        Self {
            settings: Rc::new(settings.clone()),
            orders,
            out: BTreeMap::new(),
            accepted: BTreeMap::new(),
            sites: vec![Seen::default(); MOST_SITES],
        }
    }

    pub fn configured(&mut self, settings: &Settings) {
        self.settings = Rc::new(settings.clone());
        self.accepted.retain(|publisher, _| settings.allow.admits(&publisher.id()));
    }

    pub fn commanded(&mut self, command: &Command) {
        let id = |name: &str| Some(self.sites[Site::of(name).0].status.as_ref()?.1.id);
        let orders = &mut self.orders;
        match command {
            Command::Cordon(name) | Command::Drain(name) => orders.cordoned.extend(id(name)),
            Command::Uncordon(name) => {
                orders.forgotten.remove(&Site::of(name));
                orders.cordoned.retain(|&cordoned| Some(cordoned) != id(name));
            }
            Command::Forget(name) if name.len() == 1 => {
                orders.forgotten.insert(Site::of(name), id(name));
                orders.cordoned.retain(|&cordoned| Some(cordoned) != id(name));
                self.sites[Site::of(name).0] = Seen::default();
            }
            _ => {}
        }
        orders.commands.push(command.clone());
    }

    /// Returns whether this is the first that the host hears of it.
    pub fn call_ended(
        &mut self,
        now: Time,
        flight: &Flight,
        outcome: &Outcome,
        as_of: u64,
        ended: u64,
    ) -> bool {
        if self.out.remove(&flight.call.id).is_none() {
            return false;
        }
        let seen = &mut self.sites[flight.site.0];
        match (&flight.call.request, outcome) {
            (Request::Status | Request::Assigned, Err(_)) => seen.answering = false,
            (_, Ok(Reply::Status(status))) => {
                // An indexer is known by its ID, so a replacement is not the one that was forgotten.
                let is_replaced = |id: &Option<PeerId>| id.is_some_and(|id| id != status.id);
                self.orders.forgotten.retain(|&site, id| site != flight.site || !is_replaced(id));
                if seen.status.as_ref().is_some_and(|(_, earlier)| earlier.id != status.id) {
                    *seen = Seen::default();
                }
                (seen.status, seen.answering) = (Some((now, status.clone())), true);
                (seen.status_as_of, seen.read_begun) = (as_of, flight.basis.moment);
            }
            (_, Ok(Reply::Assigned(list))) => {
                // A host cannot tell whether a read begun before its call ended is the newer.
                seen.freezes.retain(|_, &mut (_, ended)| ended > seen.read_begun);
                seen.list = list.iter().map(|it| (Pub::of(&it.publisher), it.frozen)).collect();
                seen.list.extend(seen.freezes.keys().map(|&publisher| (publisher, true)));
                (seen.list_as_of, seen.read_as_of) = (as_of, seen.status_as_of);
            }
            // Unless the call was meant for the indexer that this one has replaced.
            (Request::FreezePublisher(id), Ok(_)) if seen.list_as_of > 0 => {
                seen.list.insert(Pub::of(id), true);
                seen.freezes.insert(Pub::of(id), (as_of, ended));
            }
            (Request::Announce(_), Ok(_)) => seen.failing = None,
            (Request::Announce(_), Err(_)) => {
                (seen.failing, seen.last_failure) = (Some(now), Some(now));
            }
            _ => {}
        }
        true
    }

    /// The indexers in its config that have not been forgotten.
    pub fn pool(&self) -> impl Iterator<Item = Site> {
        let sites = self.settings.pool.iter().map(|entry| Site::of(&entry.name));
        sites.filter(|site| !self.orders.forgotten.contains_key(site))
    }

    /// Those that it knows to be owed this publisher's announces.
    pub(super) fn targets(&self, publisher: Pub) -> impl Iterator<Item = Site> {
        let holders = self.pool().filter(move |site| {
            self.settings.resend_http && self.sites[site.0].list.contains_key(&publisher)
        });
        self.settings.forward_urls.iter().map(|url| Site::of(url)).chain(holders)
    }

    /// The targets that are well, and have no announce on its way to them.
    pub fn idle_targets(&self, now: Time, publisher: Pub) -> Vec<Site> {
        let is_idle = |site: &Site| {
            let seen = &self.sites[site.0];
            seen.failing.is_none()
                && seen.last_failure.is_none_or(|at| now - at > LONGEST_BACKOFF)
                && self.out.values().all(|it| it.site != *site || trace::is_poll(&it.call.request))
        };
        self.targets(publisher).filter(is_idle).collect()
    }

    pub(super) fn is_cordoned(&self, site: Site) -> bool {
        let status = self.sites[site.0].status.as_ref();
        status.is_some_and(|(_, status)| self.orders.cordoned.contains(&status.id))
    }

    pub(super) fn is_within_presets(&self, publisher: Pub, site: Site) -> bool {
        let mut homes = preset_homes(&self.settings, publisher).peekable();
        homes.peek().is_none() || homes.any(|home| home == site)
    }

    /// Why promise 6 keeps a publisher from an indexer, if it does.
    pub(super) fn objection(&self, publisher: Pub, site: Site) -> Option<&'static str> {
        let seen = &self.sites[site.0];
        let objections = [
            (self.pool().all(|member| member != site), "not in the pool"),
            (!seen.answering || seen.list_as_of == 0, "offline"),
            (seen.is_frozen(), "frozen"),
            (self.is_cordoned(site), "cordoned"),
            (!self.is_within_presets(publisher, site), "outside its presets"),
            (seen.is_active(publisher), "a holder"),
        ];
        objections.into_iter().find_map(|(applies, objection)| applies.then_some(objection))
    }
}

fn preset_homes(settings: &Settings, publisher: Pub) -> impl Iterator<Item = Site> {
    let homes = settings.pool.iter().filter(move |entry| entry.presets.contains(&publisher.id()));
    homes.map(|entry| Site::of(&entry.name))
}

/// The `Replication` that applies to a publisher.
pub(super) fn replication(settings: &Settings, publisher: Pub) -> usize {
    match preset_homes(settings, publisher).next() {
        Some(_) => settings.preset_replication,
        None => settings.replication,
    }
}
