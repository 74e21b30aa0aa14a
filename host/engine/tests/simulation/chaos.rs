//! Worlds made up from a seed, in which everything goes wrong for a while.
//!
//! `USHER_SEEDS=0..100000` widens the run, and `USHER_SEEDS=7` repeats one seed with its trace.

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use rand::{RngExt, seq::IndexedRandom};
use usher_engine::{Command, Request, Wait};

use crate::{
    indexer::Kind,
    names::{Pub, Site},
    sabotage::Sabotage,
    trace::Trace,
    world::{Folder, Health, Temper, World},
};

const USUAL_SEEDS: Range<u64> = 0..300;
/// Orders of events that one seed in some hundred thousand reaches, and no scenario scripts.
const RARE_SEEDS: [u64; 3] = [25_303_192, 25_967_633, 28_523_596];
const PUBLISHERS: u32 = 5;
const TURNS: usize = 60;
const MOST_MACHINES: usize = 8;

type Trouble = fn(&mut Chaos);

/// Each world has a random half of these, so that rare ones get to meet without the rest in the way.
const TROUBLES: &[Trouble] = &[
    |chaos| chaos.upset(Health::Hung),
    |chaos| chaos.upset(Health::Down),
    Chaos::destroy,
    Chaos::fill_up,
    Chaos::change_usage,
    Chaos::wipe_or_replace,
    Chaos::meddle,
    |chaos| chaos.restart(Folder::Kept),
    |chaos| chaos.restart(Folder::Deleted),
    Chaos::roll_out,
    Chaos::edit_config,
    Chaos::swap_policy,
    Chaos::move_publisher,
    Chaos::move_publisher,
    Chaos::steer_indexer,
    Chaos::steer_indexer,
    |chaos| _ = chaos.world.rebalance(),
];

#[test]
fn every_seed_keeps_the_promises() {
    let seeds = std::env::var("USHER_SEEDS").map_or(USUAL_SEEDS, |seeds| {
        let number = |text: &str| text.parse().expect("USHER_SEEDS is N or FROM..TO");
        match seeds.split_once("..") {
            Some((from, to)) => number(from)..number(to),
            None => number(&seeds)..number(&seeds) + 1,
        }
    });
    let failed: Vec<u64> = seeds.filter(|&seed| failure(seed, None).is_some()).take(20).collect();
    if let Some(&seed) = failed.first() {
        eprintln!("\nThese seeds fail: {failed:?}. To repeat the first:");
        eprintln!("USHER_SEEDS={seed} cargo test -p usher-engine --test simulation every_seed\n");
        Chaos::new(seed, Trace::recording()).run();
        panic!("seed {seed} fails only now and then");
    }
}

#[test]
fn so_do_the_rare_ones() {
    assert_eq!(RARE_SEEDS.map(|seed| failure(seed, None)), [None, None, None]);
}

#[test]
fn a_seed_repeats_exactly() {
    let trace = || std::mem::take(&mut Chaos::new(1, Trace::recording()).run().trace);
    assert!(trace() == trace());
}

/// What goes wrong in the world of this seed, if anything.
pub fn failure(seed: u64, sabotage: Option<Sabotage>) -> Option<String> {
    let panic = catch_unwind(AssertUnwindSafe(|| {
        let mut chaos = Chaos::new(seed, Trace::default());
        chaos.world.sabotage = sabotage;
        chaos.run();
    }));
    panic.err().map(|panic| panic.downcast_ref::<String>().cloned().unwrap_or_default())
}

struct Chaos {
    world: World,
    kinds: &'static [Kind],
    troubles: Vec<Trouble>,
}

impl Chaos {
    fn new(seed: u64, trace: Trace) -> Self {
        let mut chaos = Self { world: World::new(seed, &[]), kinds: &[], troubles: Vec::new() };
        chaos.world.trace = trace;
        chaos.kinds = chaos.pick(&[&[Kind::Usher][..], &[Kind::Go], &[Kind::Usher, Kind::Go]]);
        chaos.troubles = TROUBLES.iter().copied().filter(|_| chaos.chance(0.5)).collect();
        chaos.troubles.push(Self::publish);
        for _ in 0..chaos.pick(&[3, 4, 5]) {
            chaos.add_indexer();
        }
        chaos.world.add(Kind::Relay);
        chaos.world.mishap_rate = chaos.pick(&[0.0, 0.05, 0.3]);
        chaos.world.dawdle = chaos.pick(&[1, 50, 3_000]);
        chaos.world.config.replication = chaos.pick(&[1, 1, 2, 2, 3]);
        chaos.world.config.resend_http = chaos.chance(0.9);
        chaos.world.config.freeze_policy = chaos.chance(0.5);
        chaos.world.config.rebalance.continuous = chaos.chance(0.1);
        chaos.world.config.rebalance.min_stay = Duration::from_secs(5);
        if chaos.chance(0.3) {
            (0..3).for_each(|_| chaos.toggle_preset());
        }
        chaos
    }

    fn run(mut self) -> World {
        let config = &self.world.config;
        let line = format!("replication {}, resend {}", config.replication, config.resend_http);
        self.world.note(None, || line);
        self.world.start_host(Folder::Deleted);
        for _ in 0..TURNS {
            match self.world.rng.random_range(0..10) {
                0..4 => self.publish(),
                4 => self.heal(),
                _ => self.pick(&self.troubles.clone())(&mut self),
            }
            let longest_pause = self.pick(&[10, 100, 1_000, 8_000]);
            let pause = self.world.rng.random_range(0..longest_pause);
            self.world.run_for(Duration::from_millis(pause));
        }
        self.calm_down();
        self.world.settle_with(follow_advice);
        // This brings in the publishers that only an earlier host had heard from.
        (0..PUBLISHERS).for_each(|number| _ = self.world.publish(Pub(number)));
        self.world.settle_with(follow_advice);
        self.world
    }

    /// Ends every fault, and adds enough indexers that every publisher has somewhere to go.
    fn calm_down(&mut self) {
        self.world.note(None, || "faults stop".into());
        (self.world.mishap_rate, self.world.dawdle) = (0.0, 1);
        if self.world.hosts.len() > 1 {
            self.world.kill_oldest_host();
        }
        for site in self.world.sites() {
            self.world[site].usage = 10.0;
            self.revive(site);
        }
        self.world.swap_policy(Temper::Sensible);
        let presets =
            self.world.config.pool.iter().flat_map(|entry| entry.presets.clone()).collect();
        for _ in 0..self.world.config.replication.max(self.world.config.preset_replication) {
            self.add_indexer();
            self.world.config.pool.last_mut().unwrap().presets.clone_from(&presets);
        }
        self.world.config.rebalance.continuous = false;
        self.world.reload().unwrap();
    }

    fn publish(&mut self) {
        let (publisher, host) = (self.publisher(), self.pick(&[0, self.world.hosts.len() - 1]));
        if !self.world.heads.contains_key(&publisher) || self.chance(0.9) {
            *self.world.heads.entry(publisher).or_default() += 1;
        }
        _ = self.world.announce(publisher, host);
    }

    fn upset(&mut self, health: Health) {
        let site = self.pick(&self.world.sites().collect::<Vec<_>>());
        match self.world.machines[site.0].health {
            Health::Up => self.world.set_health(site, health),
            _ => self.revive(site),
        }
    }

    fn heal(&mut self) {
        self.world.sites().for_each(|site| self.revive(site));
    }

    fn revive(&mut self, site: Site) {
        if self.world.machines[site.0].health != Health::Destroyed {
            self.world.set_health(site, Health::Up);
        }
    }

    fn destroy(&mut self) {
        let site = self.indexer();
        if self.world.machines[site.0].health == Health::Destroyed {
            _ = self.world.command(&Command::Forget(site.name()));
        } else if self.chance(0.3) {
            self.world.set_health(site, Health::Destroyed);
        }
    }

    /// Now and then, two at once.
    fn fill_up(&mut self) {
        for _ in 0..self.pick(&[0, 1, 1, 2]) {
            self.if_up(World::fill_up);
        }
    }

    fn change_usage(&mut self) {
        let (site, usage) = (self.indexer(), self.pick(&[-1.0, 10.0, 87.0, 92.0]));
        self.world.note(None, || format!("{site} is {usage}% full"));
        self.world[site].usage = usage;
    }

    fn wipe_or_replace(&mut self) {
        let kind = self.pick(self.kinds);
        match self.pick(&[0, 1, 2, 3]) {
            0 => self.if_up(World::wipe),
            1 => self.if_up(|world, site| world.replace(site, kind)),
            _ => {}
        }
    }

    fn meddle(&mut self) {
        let id = self.publisher().id();
        let request =
            self.pick(&[Request::Assign, Request::Unassign, Request::FreezePublisher])(id);
        self.if_up(|world, site| world.by_hand(site, request));
    }

    fn restart(&mut self, folder: Folder) {
        match self.chance(0.2) {
            true => _ = self.world.stop_oldest_host(),
            false => self.world.kill_oldest_host(),
        }
        self.world.start_host(folder);
    }

    fn roll_out(&mut self) {
        match self.world.hosts.len() {
            1 => self.world.start_host(Folder::Kept),
            _ => _ = self.world.stop_oldest_host(),
        }
    }

    fn edit_config(&mut self) {
        match self.pick(&[0, 1, 2, 3, 4]) {
            0 if self.world.machines.len() < MOST_MACHINES => self.add_indexer(),
            1 if self.world.config.pool.len() > 2 => {
                let name = self.indexer().name();
                self.world.note(None, || format!("config: {name} is taken out"));
                self.world.config.pool.retain(|entry| entry.name != name);
            }
            2 => {
                let replication = self.pick(&[1, 2]);
                self.world.note(None, || format!("config: replication {replication}"));
                self.world.config.replication = replication;
            }
            3 => self.toggle_preset(),
            _ => {
                let publisher = self.publisher();
                self.world.note(Some(publisher), || format!("config: {publisher} (un)blocked"));
                let except = &mut self.world.config.allow.except;
                _ = except.remove(&publisher.id()) || except.insert(publisher.id());
            }
        }
        _ = self.world.reload();
    }

    fn toggle_preset(&mut self) {
        let (publisher, site) = (Pub(self.pick(&[0, 1])), self.indexer());
        self.world.note(Some(publisher), || format!("config: {publisher} (un)preset on {site}"));
        let entry = self.world.config.pool.iter_mut().find(|entry| entry.name == site.name());
        let presets = &mut entry.unwrap().presets;
        _ = presets.remove(&publisher.id()) || presets.insert(publisher.id());
    }

    fn swap_policy(&mut self) {
        let temper =
            self.pick(&[Temper::Sensible, Temper::Random, Temper::Random, Temper::Failing]);
        self.world.swap_policy(temper);
    }

    fn move_publisher(&mut self) {
        let (publisher, to) = (self.publisher(), self.indexer());
        let holders: Vec<Site> =
            self.world.sites().filter(|&site| self.world[site].is_active(publisher)).collect();
        let from = holders.choose(&mut self.world.rng).map(|site| site.name());
        let to = self.chance(0.5).then(|| to.name());
        _ = self.world.command(&Command::Move { publisher: publisher.id(), from, to });
    }

    fn steer_indexer(&mut self) {
        use Command::*;
        let command = self.pick(&[Cordon, Uncordon, Uncordon, Drain, Freeze, Unfreeze, Unfreeze]);
        let name = self.indexer().name();
        _ = self.world.command(&command(name));
    }

    fn add_indexer(&mut self) {
        let kind = self.pick(self.kinds);
        self.world.add(kind);
    }

    fn if_up(&mut self, act: impl FnOnce(&mut World, Site)) {
        let site = self.indexer();
        if self.world.machines[site.0].health == Health::Up {
            act(&mut self.world, site);
        }
    }

    fn indexer(&mut self) -> Site {
        Site::of(&self.world.config.pool.choose(&mut self.world.rng).unwrap().name)
    }

    fn publisher(&mut self) -> Pub {
        Pub(self.world.rng.random_range(0..PUBLISHERS))
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        *options.choose(&mut self.world.rng).unwrap()
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.world.rng.random_bool(probability)
    }
}

/// Does what `usher status` says to, and nothing else.
fn follow_advice(world: &mut World) {
    let now = world.now;
    for concern in world.host().engine.concerns(now) {
        let Some((advice, name)) = concern.remedy.split_once("`usher forget ") else { continue };
        let name = name.split('`').next().unwrap();
        let is_gone = || world.machines[Site::of(name).0].health == Health::Destroyed;
        if advice == "Run " || is_gone() {
            _ = world.command(&Command::Forget(name.into()));
        }
    }
    let stuck = world.engine().waiting_publishers();
    let stuck = stuck.filter(|view| view.waiting() == Some(&Wait::TargetUnavailable));
    for publisher in stuck.map(|view| view.id()).collect::<Vec<_>>() {
        let holders = world.engine().publisher(&publisher).unwrap().holders();
        let mut leaving = holders.filter(|holder| holder.role == usher_engine::Role::Leaving);
        let from = leaving.next().map(|holder| holder.indexer.name.clone());
        drop(leaving);
        _ = world.command(&Command::Move { publisher, from, to: None });
    }
}
