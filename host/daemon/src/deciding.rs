//! Putting the engine's questions to the policies. Each kind has a thread, so a slow freeze policy
//! does not hold up placement, and no policy holds up announces.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use usher_decision::{Candidate, PlacementRequest};
use usher_engine::{
    Engine, FreezeQuestion, Phase, Placement, PlacementQuestion, PlannedMove, RebalanceQuestion,
    Settings, Time,
};
use usher_ipni::PeerId;
use usher_sandbox::{Interface, Policy};

use crate::api::EventKind;
use crate::decisions::Decision;
use crate::host::{Host, Questions, now_ms, spawn_thread};
use crate::policies::{Pool, Version};
use crate::question::Question;

/// How long after the start a trial waits for the indexers' first answers.
const FIRST_READING: Duration = Duration::from_secs(6);

impl Questions {
    pub(crate) fn answer_for_ever(self, host: &Arc<Host>) {
        answer_each(host, "placement", self.placements, Host::place);
        answer_each(host, "freeze", self.freezes, Host::judge);
        answer_each(host, "rebalance", self.rebalances, |host, question| {
            // A failure is logged and shown in the status, and there is nothing to undo.
            _ = host.rebalance(question, false);
        });
    }
}

fn answer_each<Q: Send + 'static>(
    host: &Arc<Host>,
    name: &str,
    questions: mpsc::Receiver<Q>,
    answer: fn(&Arc<Host>, Q),
) {
    let host = host.clone();
    spawn_thread(name, move || questions.iter().for_each(|question| answer(&host, question)));
}

impl Host {
    fn place(self: &Arc<Self>, mut question: PlacementQuestion) {
        let decision = self.decide(&question.request);
        let placement = self.drive_placement(|engine, now| {
            engine.handle_placement(now, &mut question, answer_of(&decision))
        });
        let Ok(mut decision) = decision else { return };
        decision.excluded = exclusions(&question);
        decision.outcome = match placement {
            Placement::Chosen(index) => {
                decision.chosen = Some(index);
                format!("chose {}", candidate_name(&question.request, index))
            }
            Placement::Waiting(wait) => format!("waiting, because {wait}"),
            Placement::Outdated => "set aside, because the pool changed meanwhile".into(),
        };
        self.record(decision);
    }

    fn judge(self: &Arc<Self>, question: FreezeQuestion) {
        let decision = self.decide(&question.request);
        self.drive(|engine, now| engine.handle_verdicts(now, &question, answer_of(&decision)));
        let Ok(mut decision) = decision else { return };
        decision.outcome = match &decision.answer {
            Ok(verdicts) => question.request.gist(verdicts).action,
            Err(_) => "freeze nothing".into(),
        };
        self.record(decision);
    }

    /// Returns the moves that the host allows, and how many of them it has begun.
    pub(crate) fn rebalance(
        self: &Arc<Self>,
        question: RebalanceQuestion,
        dry_run: bool,
    ) -> Result<(Vec<PlannedMove>, usize), String> {
        let mut decision = self.decide(&question.request)?;
        let outcome = decision.answer.as_ref().map_err(String::clone).map(|plan| {
            self.drive(|engine, now| {
                let moves = engine.plan_moves(&question, plan);
                let started = if dry_run { 0 } else { engine.handle_moves(now, &moves) };
                (moves, started)
            })
        });
        if !dry_run {
            let started = outcome.as_ref().map_or(0, |(_, started)| *started);
            decision.outcome = format!("moves begun: {started}");
            self.record(decision);
        }
        outcome
    }

    /// Asks the policy in force, and acts on nothing. Fails if there is none.
    pub(crate) fn decide<Q: Question>(&self, request: &Q) -> Result<Decision<Q>, String> {
        let Some(loaded) = self.policies.current(Q::KIND) else {
            let why = self.policies.status(Q::KIND).load_error.map(|error| format!(": {error}"));
            return Err(format!("no {} policy is loaded{}", Q::KIND, why.unwrap_or_default()));
        };
        let start = Instant::now();
        let decision = Decision::make(&loaded, request.clone());
        self.metrics.count_decision(Q::KIND, decision.answer.is_ok(), start.elapsed());
        Ok(decision)
    }

    fn record<Q: Question>(&self, decision: Decision<Q>) {
        for line in &decision.log {
            tracing::debug!(kind = %Q::KIND, policy = decision.policy, "{line}");
        }
        self.decisions.append(&decision);
        let error = decision.answer.as_ref().err();
        if let Some(shadow) = self.policies.called(Q::KIND, decision.digest, error) {
            shadow.offer(decision);
        }
    }

    /// Tells the engine whether there is a freeze policy, and to ask its questions again.
    pub(crate) fn policies_changed(self: &Arc<Self>) {
        self.drive(|engine, now| {
            let freeze_policy = self.policies.decides(Interface::Freeze);
            if freeze_policy != engine.settings().freeze_policy {
                let settings = Settings { freeze_policy, ..engine.settings().clone() };
                // The pool is the same, so nothing can be dropped.
                _ = engine.handle_settings(now, settings, |_| None);
            }
            engine.handle_policy_change(now);
        });
    }

    fn await_first_reading(&self) {
        let is_silent = |engine: &Engine| {
            engine
                .indexers()
                .any(|indexer| indexer.phase == Phase::Unread && indexer.reason.is_none())
        };
        while Time(now_ms()) < Time(self.started_ms) + FIRST_READING && self.view(is_silent) {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Pool for Arc<Host> {
    fn try_out(&self, kind: Interface, policy: &Policy) -> anyhow::Result<()> {
        if self.view(|engine| engine.settings().pool.is_empty()) {
            return Ok(());
        }
        self.await_first_reading();
        let error = match kind {
            Interface::Placement => policy.place(&self.drive(trial_placement)).answer.err(),
            Interface::Freeze => policy.freeze(&self.drive(Engine::freeze_request)).answer.err(),
            Interface::Rebalance => {
                policy.rebalance(&self.drive(Engine::rebalance_question).request).answer.err()
            }
        };
        error.map_or(Ok(()), |error| Err(anyhow!("in a trial {kind} decision, {error}")))
    }

    fn policy_changed(&self, kind: Interface, version: Option<&Version>) {
        self.policies_changed();
        let message = match version {
            Some(version) => {
                format!("{} {} makes {kind} decisions", version.source, version.digest)
            }
            None => format!("no {kind} policy is in force"),
        };
        self.history.record(EventKind::Policy, None, message);
    }
}

/// As if the newest publisher had no holder. If no indexer could take it, as if all could.
fn trial_placement(engine: &mut Engine, now: Time) -> PlacementRequest {
    let mut request = engine.rehearse_placement(now, PeerId::from_seed(0)).request;
    if let Some(newest) = engine.publishers().next_back() {
        request.publisher = newest.facts();
    }
    if request.candidates.is_empty() {
        let indexers =
            engine.indexers().map(|view| Candidate { indexer: view.facts, has_data: false });
        request.candidates.extend(indexers);
    }
    request
}

fn answer_of<Q: Question>(decision: &Result<Decision<Q>, String>) -> Result<&Q::Answer, String> {
    decision.as_ref().and_then(|decision| decision.answer.as_ref()).map_err(String::clone)
}

pub(crate) fn exclusions(question: &PlacementQuestion) -> Vec<(String, String)> {
    question.excluded.iter().map(|(indexer, why)| (indexer.name.clone(), why.to_string())).collect()
}

pub(crate) fn candidate_name(request: &PlacementRequest, index: u32) -> &str {
    &request.candidates[index as usize].indexer.profile.name
}
