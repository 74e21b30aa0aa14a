//! One behaviour at a time. The checker looks on throughout, and `settle` also asserts exact
//! replication, delivery, and that every advertisement is indexed once.

mod commands;
mod config;
mod coverage;
mod delivery;
mod floods;
mod freezing;
mod handoff;
mod placement;
mod rebalancing;
mod recovery;

use std::time::Duration;

use usher_engine::{Command, Request, Wait};

use crate::{
    indexer::Kind,
    names::{Ad, P, Pub, Site},
    trace,
    world::{Folder, World},
};

/// A host that has read its pool.
fn pool(kinds: &[Kind]) -> World {
    pool_with(kinds, |_| {})
}

fn pool_with(kinds: &[Kind], prepare: impl FnOnce(&mut World)) -> World {
    let mut world = World::new(0, kinds);
    prepare(&mut world);
    world.start_host(Folder::Deleted);
    world.run(1);
    world
}

/// The same, with the first advertisement of `P` indexed on `A`.
fn pool_with_p_on_a(kinds: &[Kind]) -> World {
    let mut world = pool(kinds);
    world.advertise(P);
    world
}

fn move_to(publisher: Pub, to: Site) -> Command {
    Command::Move { publisher: publisher.id(), from: None, to: Some(to.name()) }
}

impl World {
    /// Publishes an advertisement, and gives it a second to arrive.
    fn advertise(&mut self, publisher: Pub) {
        self.publish(publisher).unwrap();
        self.run(1);
    }

    /// Gives a command, and lets the pool settle.
    fn order(&mut self, command: Command) {
        self.command(&command).unwrap();
        self.settle();
    }

    /// Stops within a millisecond of `condition` coming true.
    fn run_until(&mut self, condition: impl Fn(&Self) -> bool) {
        let deadline = self.now + Duration::from_mins(1);
        while !condition(self) {
            assert!(self.now < deadline, "it never happened");
            self.run_for(Duration::from_millis(1));
        }
    }

    fn refusal(&mut self, command: Command) -> String {
        self.command(&command).unwrap_err().to_string()
    }

    fn active(&self, publisher: Pub) -> Vec<Site> {
        self.sites().filter(|&site| self[site].is_active(publisher)).collect()
    }

    fn ads(&self, site: Site, publisher: Pub) -> Vec<Ad> {
        trace::ads(&self[site], publisher)
    }

    fn waiting(&self, publisher: Pub) -> Option<&Wait> {
        self.engine().publisher(&publisher.id())?.waiting()
    }

    /// The calls served since this was last asked, but for polls and announces.
    fn calls(&mut self) -> Vec<String> {
        let calls = self.served.drain(..).filter(|(_, it)| !matches!(it, Request::Announce(_)));
        calls.map(|(site, request)| format!("{site}: {}", trace::request(&request))).collect()
    }

    fn concerns(&mut self) -> Vec<String> {
        let now = self.now;
        self.host().engine.concerns(now).into_iter().map(|concern| concern.problem).collect()
    }

    fn preset(&mut self, publisher: Pub, site: Site) {
        self.config.pool[site.0].presets.insert(publisher.id());
    }
}
