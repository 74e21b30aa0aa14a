//! The driver that the engine's docs describe, and what publishers and operators ask of it.

use std::{sync::Arc, time::Duration};

use usher_engine::{
    Admission, Command, CommandError, Engine, Event, Marks, Phase, Plan, Refusal, Reply,
    WouldDropHolder,
};

use super::{Health, Step, World, policy::Question};
use crate::{
    checker::{Orders, Witness},
    names::{Ad, Pub, Site},
    trace,
};

const SAVE_MS: u64 = 50;
const LONGEST_DRAIN: Duration = Duration::from_secs(30);

pub struct Host {
    pub number: usize,
    pub engine: Engine,
    pub witness: Witness,
    pub events: Vec<Event>,
    pub(super) is_placing: bool,
    is_saving: bool,
}

/// The state folder, and what the checker knows to be in it.
#[derive(Clone, Default)]
pub(super) struct Disk {
    marks: Marks,
    orders: Orders,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Folder {
    Kept,
    Deleted,
}

impl World {
    /// The newest host, which publishers and operators talk to.
    pub fn host(&mut self) -> &mut Host {
        self.hosts.last_mut().unwrap()
    }

    pub fn engine(&self) -> &Engine {
        &self.hosts.last().unwrap().engine
    }

    /// Starts a host, beside any that is running.
    pub fn start_host(&mut self, folder: Folder) {
        if folder == Folder::Deleted {
            self.disk = Disk::default();
        }
        let number = self.checker.host_started(self.hosts.iter().map(|host| host.number), folder);
        self.note(None, || format!("host {number} starts, folder {folder:?}"));
        let Disk { marks, orders } = self.disk.clone();
        self.hosts.push(Host {
            number,
            engine: Engine::new(self.now, self.config.clone(), marks),
            witness: Witness::new(&self.config, orders),
            events: Vec::new(),
            is_placing: false,
            is_saving: false,
        });
        self.checker.configured(&self.config, &self.machines);
        self.drive(number);
    }

    pub fn kill_oldest_host(&mut self) {
        let number = self.hosts.remove(0).number;
        self.note(None, || format!("host {number} is killed"));
        self.drop_calls_of(number);
    }

    /// Returns whether it drained in time.
    pub fn stop_oldest_host(&mut self) -> bool {
        self.note(None, || "SIGTERM".into());
        self.hosts[0].engine.handle_shutdown();
        let deadline = self.now + LONGEST_DRAIN;
        while !self.hosts[0].engine.is_drained() && self.now < deadline {
            self.run_for(Duration::from_millis(50));
            self.wake(self.hosts[0].number);
        }
        let drained = self.hosts[0].engine.is_drained();
        if drained {
            self.checker.drained(&self.hosts[0].witness, &self.machines);
        }
        self.kill_oldest_host();
        drained
    }

    pub fn restart_host(&mut self, folder: Folder) {
        self.kill_oldest_host();
        self.start_host(folder);
    }

    /// Has the hosts read the config file. If the newest refuses it, the edit is undone.
    pub fn reload(&mut self) -> Result<(), WouldDropHolder> {
        for index in (0..self.hosts.len()).rev() {
            let (host, machines) = (&mut self.hosts[index], &self.machines);
            let identify = |url: &str| {
                let machine = &machines[Site::of(url).0];
                (machine.health == Health::Up).then_some(machine.indexer.id)
            };
            let mut load = |identify: &dyn Fn(&str) -> _| {
                host.engine.handle_settings(self.now, self.config.clone(), identify)
            };
            let (loaded, number) = (load(&|_| None).or_else(|_| load(&identify)), host.number);
            match loaded {
                Ok(()) => host.witness.configured(&self.config),
                Err(refusal) if index == self.hosts.len() - 1 => {
                    self.config = self.engine().settings().clone();
                    self.note(None, || format!("refused: {refusal}"));
                    return Err(refusal);
                }
                Err(_) => {}
            }
            self.checker.configured(&self.config, &self.machines);
            self.drive(number);
        }
        Ok(())
    }

    /// Adds an advertisement to a chain, and announces it.
    pub fn publish(&mut self, publisher: Pub) -> Result<Admission, Refusal> {
        *self.heads.entry(publisher).or_default() += 1;
        self.announce(publisher, self.hosts.len() - 1)
    }

    /// Announces a publisher's head to one of the running hosts.
    pub fn announce(&mut self, publisher: Pub, index: usize) -> Result<Admission, Refusal> {
        let (ad, host) = (self.heads[&publisher], &mut self.hosts[index]);
        let admission = host.engine.handle_announce(self.now, Arc::new(publisher.announce(ad)));
        let (number, due) = (host.number, host.witness.idle_targets(self.now, publisher));
        self.note(Some(publisher), || {
            format!("{publisher} announces ad {ad} to host {number} ({admission:?})")
        });
        self.checker.announced(&mut self.hosts[index].witness, publisher, ad, admission);
        self.drive(number);
        if admission == Ok(Admission::Accepted) {
            self.checker.passed_on(&self.hosts[index].witness, publisher, &due);
        }
        admission
    }

    /// With `ResendHttp` off, indexers are meant to hear of new heads for themselves.
    pub fn gossip(&mut self) {
        let heads: Vec<(Pub, Ad)> = self.heads.clone().into_iter().collect();
        for site in self.sites() {
            for &(publisher, ad) in &heads {
                if self[site].assignment(publisher).is_some() {
                    self.machines[site.0].indexer.sync(publisher, ad, self.now);
                }
            }
        }
    }

    pub fn command(&mut self, command: &Command) -> Result<Plan, CommandError> {
        let (now, host) = (self.now, self.host());
        let (plan, number) = (host.engine.handle_command(now, command), host.number);
        if plan.is_ok() {
            host.witness.commanded(command);
            if let Command::Forget(name) = command
                && name.len() == 1
            {
                self.checker.forgot(Site::of(name));
            }
            let (about, line) = trace::command(command);
            self.note(about, || format!("operator: {line}"));
            self.save(number);
        }
        self.drive(number);
        plan
    }

    pub(super) fn running(&mut self, number: usize) -> Option<&mut Host> {
        self.hosts.iter_mut().find(|host| host.number == number)
    }

    pub(super) fn wake(&mut self, number: usize) {
        let now = self.now;
        self.running(number).unwrap().engine.handle_timeout(now);
        self.drive(number);
    }

    /// The folder belongs to the newest host.
    pub(super) fn save(&mut self, number: usize) {
        let is_newest = self.hosts.last().is_some_and(|host| host.number == number);
        let Some(host) = self.running(number) else { return };
        host.is_saving = false;
        let Some(marks) = host.engine.unsaved_marks().cloned() else { return };
        host.engine.handle_marks_saved(marks.revision());
        if is_newest {
            self.disk = Disk { marks, orders: host.witness.orders.clone() };
        }
        self.drive(number);
    }

    pub(super) fn drive(&mut self, number: usize) {
        let index = self.hosts.iter().position(|host| host.number == number).unwrap();
        self.make_calls(index);
        let (now, host) = (self.now, &mut self.hosts[index]);
        let placement = if host.is_placing { None } else { host.engine.poll_placement(now) };
        if let Some(question) = &placement {
            host.is_placing = true;
            self.checker.offered(&host.witness, question);
        }
        let questions = [
            placement.map(Box::new).map(Question::Placement),
            host.engine.poll_freeze(now).map(Question::Freeze),
            host.engine.poll_rebalance(now).map(Question::Rebalance),
        ];
        for question in questions.into_iter().flatten() {
            let after = self.up_to(self.dawdle);
            self.schedule(after, Step::Answer { host: number, question });
        }
        self.make_calls(index);

        let host = &mut self.hosts[index];
        if host.engine.unsaved_marks().is_some() && !std::mem::replace(&mut host.is_saving, true) {
            self.schedule(SAVE_MS, Step::Save { host: number });
        }
        while let Some(event) = self.hosts[index].engine.poll_event() {
            self.checker.reported(&event);
            if let Event::IndexerChanged { indexer, phase, .. } = &event
                && matches!(phase, Phase::Frozen | Phase::Offline)
            {
                self.note(None, || format!("host {number} sees {} {phase:?}", indexer.name));
            }
            self.hosts[index].events.push(event);
        }
    }

    fn make_calls(&mut self, index: usize) {
        while let Some(mut call) = self.hosts[index].engine.poll_call() {
            let host = &mut self.hosts[index];
            if self.sabotage.is_some_and(|it| it.intercept(&mut call, &host.witness)) {
                host.engine.handle_reply(self.now, call.id, Ok(Reply::Done));
                continue;
            }
            let basis = self.checker.called(self.now, &mut host.witness, &call);
            let number = host.number;
            self.send(number, call, basis);
        }
    }
}
