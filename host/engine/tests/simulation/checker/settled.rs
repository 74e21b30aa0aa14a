//! What must come to hold once nothing goes wrong any more.

use usher_engine::{Progress, Role, Totals};

use super::{Promise, Witness, witness::replication};
use crate::{
    indexer::span,
    names::{Pub, Site},
    trace,
    world::{Health, World},
};

/// Longer than the time between routine reads of a list, so that a quiet spell has seen them all.
const QUIET_SECONDS: u64 = 21;
const PATIENCE_SECONDS: u64 = 300;

type Verdict = Result<(), (Promise, String)>;

fn require(holds: bool, promise: Promise, problem: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err((promise, problem())) }
}

impl World {
    /// Runs until the host makes no calls but polls and all is as promised, or fails.
    pub fn settle(&mut self) {
        self.settle_with(|_| {});
    }

    /// The same, with an operator who looks in now and then.
    pub fn settle_with(&mut self, operator: impl Fn(&mut Self)) {
        let mut unsettled = None;
        for _ in 0..PATIENCE_SECONDS / QUIET_SECONDS {
            self.run(1);
            operator(self);
            // What only the other of two hosts heard, the one that is left cannot pass on.
            if !self.config.resend_http || self.checker.hosts_overlapped() {
                self.gossip();
            }
            let served = self.served.len();
            self.run(QUIET_SECONDS - 1);
            unsettled = self.find_unsettled(served);
            if unsettled.is_none() {
                return;
            }
        }
        let (publisher, (promise, problem)) = unsettled.unwrap();
        self.checker.fail(promise, publisher, &format!("once faults stop, {problem}"));
    }

    fn find_unsettled(&mut self, served: usize) -> Option<(Option<Pub>, (Promise, String))> {
        if let Some((site, request)) = self.served.get(served) {
            let problem = format!("calls go on, such as {} to {site}", trace::request(request));
            return Some((trace::subject(request), (Promise::ExactReplication, problem)));
        }
        let now = self.now;
        let concerns = self.host().engine.concerns(now);
        let surplus_reported = concerns.iter().any(|it| it.problem.contains("more active holders"));
        let witness = &self.hosts.last().unwrap().witness;
        let allowed = self.heads.keys().filter(|it| witness.settings.allow.admits(&it.id()));
        for &publisher in allowed {
            let verdict = self
                .check_view(witness, publisher)
                .and_then(|()| self.check_replicas(witness, publisher, surplus_reported))
                .and_then(|()| self.check_delivery(witness, publisher))
                .and_then(|()| self.check_content(witness, publisher));
            if let Err(problem) = verdict {
                return Some((Some(publisher), problem));
            }
        }
        let mut unsettled = self.engine().publishers().filter(|it| {
            it.replicas() < it.replicas_wanted() || it.holders().any(|it| it.role == Role::Leaving)
        });
        let suspect = unsettled.find(|it| it.is_allowed()).map(|it| Pub::of(&it.id()));
        self.check_idle(witness).err().map(|problem| (suspect, problem))
    }

    fn check_view(&self, witness: &Witness, publisher: Pub) -> Verdict {
        let listed = witness.pool().filter(|&site| self[site].assignment(publisher).is_some());
        let truth: Vec<_> = listed.map(|site| (site, self[site].is_active(publisher))).collect();
        let holders =
            self.engine().publisher(&publisher.id()).into_iter().flat_map(|it| it.holders());
        let mut view: Vec<_> =
            holders.map(|it| (Site::of(&it.indexer.name), it.role != Role::Frozen)).collect();
        view.sort();
        require(view == truth, Promise::IndexersAreTheTruth, || {
            format!("the host has its (holder, active) as {view:?}, not {truth:?}")
        })
    }

    fn check_replicas(&self, witness: &Witness, publisher: Pub, surplus_reported: bool) -> Verdict {
        let active = witness.pool().filter(|&site| self[site].is_active(publisher)).count();
        let wanted = replication(&witness.settings, publisher);
        let can_resume = |site: Site| {
            !self[site].is_active(publisher)
                && self[site].record(publisher).is_some()
                && active == 0
        };
        let is_due = witness.accepted.contains_key(&publisher) || witness.pool().any(can_resume);
        let eligible = witness.pool().find(|&site| witness.objection(publisher, site).is_none());
        require(
            active >= wanted || !is_due || eligible.is_none(),
            Promise::ExactReplication,
            || {
                let wait = self.engine().publisher(&publisher.id()).and_then(|it| it.waiting());
                format!("it has {active} of {wanted} holders, and waits for {wait:?}")
            },
        )?;
        require(active <= wanted || surplus_reported, Promise::ExactReplication, || {
            format!("it has {active} of {wanted} holders, and that is not reported")
        })
    }

    fn check_delivery(&self, witness: &Witness, publisher: Pub) -> Verdict {
        let Some(&ad) = witness.accepted.get(&publisher) else { return Ok(()) };
        let is_behind = |site: &Site| {
            self.machines[site.0].health == Health::Up && self[*site].told(publisher) < ad
        };
        let behind = witness.targets(publisher).find(is_behind);
        require(behind.is_none(), Promise::Delivery, || {
            format!("{} has not had ad {ad}", behind.unwrap())
        })
    }

    fn check_content(&self, witness: &Witness, publisher: Pub) -> Verdict {
        let Some(&head) = witness.accepted.get(&publisher) else { return Ok(()) };
        if !witness.pool().any(|site| self[site].is_active(publisher)) {
            return Ok(());
        }
        let all = witness.pool().fold(0, |all, site| all | self[site].indexed(publisher));
        let missing = span(0, head) & !all;
        let excused = self.checker.may_hide_gap(publisher);
        require(missing == 0 || excused, Promise::Handoff, || {
            format!("ad {} is indexed nowhere", missing.trailing_zeros())
        })?;
        let copies =
            |ad| witness.pool().filter(|&it| self[it].indexed(publisher) >> ad & 1 == 1).count();
        let repeated =
            (1..=head).find(|&ad| copies(ad) > replication(&witness.settings, publisher));
        let excused = self.checker.may_repeat.contains(&publisher);
        require(repeated.is_none() || excused, Promise::Handoff, || {
            format!("ad {} is indexed twice", repeated.unwrap())
        })
    }

    fn check_idle(&self, witness: &Witness) -> Verdict {
        for command in &witness.orders.commands {
            let progress = self.engine().progress(command);
            let working = matches!(progress, Ok(Progress::Working { .. }));
            require(!working, Promise::Handoff, || {
                format!("{} is still {progress:?}", trace::command(command).1)
            })?;
        }
        let totals = self.engine().totals();
        let idle =
            Totals { publishers: totals.publishers, waiting: totals.waiting, ..Totals::default() };
        require(totals == idle, Promise::Delivery, || format!("work is left: {totals:?}"))
    }
}
