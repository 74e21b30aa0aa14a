//! Where a publisher is, how it got there, and why each other indexer was passed over.

use std::ops::ControlFlow;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use usher_decision::{Choice, PlacementRequest};
use usher_engine::PlacementQuestion;
use usher_ipni::PeerId;

use super::{Answer, HostState, Refusal, peer_id, publishers};
use crate::api::{Consideration, Explanation, Placement, Verdict};
use crate::deciding::{candidate_name, exclusions};
use crate::decisions::Decision;
use crate::host::Host;

const MAX_DECISIONS: usize = 20;

/// One publisher: where it is, and how it got there
///
/// For a publisher that the host has never heard of, it is a dry run.
#[utoipa::path(
    get,
    path = "/publishers/{id}",
    params(("id" = String, Path, description = "Its peer ID")),
    responses((status = OK, body = Explanation))
)]
pub(super) async fn explain(State(host): HostState, Path(id): Path<String>) -> Answer<Explanation> {
    let id = peer_id(&id)?;
    host.blocking(move |host| explanation(host, id)).await.map(Json)
}

fn explanation(host: &Arc<Host>, id: PeerId) -> Result<Explanation, Refusal> {
    let (allowed, publisher, question) = host.drive(|engine, now| {
        let view = engine.publisher(&id);
        let is_unplaced = view.is_none_or(|it| it.replicas() == 0 || it.waiting().is_some());
        let publisher = view.map(|view| publishers::describe(engine, view));
        let allowed = engine.settings().allow.admits(&id);
        let rehearse = is_unplaced && allowed && !engine.settings().pool.is_empty();
        (allowed, publisher, rehearse.then(|| engine.rehearse_placement(now, id)))
    });
    let id = id.to_string();
    let mut decisions: Vec<Placement> = Vec::new();
    host.decisions.read(Some(&id), |decision: Decision<PlacementRequest>| {
        let repeats = decisions.last().is_some_and(|later| later.outcome == decision.outcome);
        if decision.chosen.is_some() || !repeats {
            decisions.push(describe(decision));
        }
        if decisions.len() < MAX_DECISIONS {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    })?;
    let history = host.history.of_publisher(&id)?;
    let dry_run = question.map(|question| rehearse(host, &question));
    Ok(Explanation { id, allowed, publisher, history, decisions, dry_run })
}

/// What the policy in force would decide. Nothing is done, or logged.
pub(super) fn rehearse(host: &Host, question: &PlacementQuestion) -> Placement {
    let request = &question.request;
    let decision = match request.candidates.is_empty() {
        true => Err("no indexer can take it".to_owned()),
        false => host.decide(request),
    };
    let mut decision = match decision {
        Ok(decision) => decision,
        Err(why) => {
            return Placement {
                at_ms: request.now_ms,
                cause: request.cause,
                policy: None,
                digest: None,
                outcome: format!("would wait, because {why}"),
                indexers: exclusions(question).into_iter().map(excluded).collect(),
                log: Vec::new(),
                fuel: 0,
            };
        }
    };
    decision.excluded = exclusions(question);
    decision.chosen =
        decision.answer.as_ref().ok().and_then(|it| Some(it.ranked.first()?.candidate));
    decision.outcome = match (&decision.answer, decision.chosen) {
        (_, Some(index)) => format!("would choose {}", candidate_name(request, index)),
        (Ok(_), None) => "would wait, because the policy chooses no indexer".into(),
        (Err(error), None) => format!("would wait, because the policy fails: {error}"),
    };
    describe(decision)
}

impl Placement {
    pub(super) fn chosen(self) -> Option<String> {
        self.indexers.into_iter().find(|it| it.verdict == Verdict::Chosen).map(|it| it.indexer)
    }
}

fn describe(decision: Decision<PlacementRequest>) -> Placement {
    let Decision { request, answer, chosen, .. } = decision;
    let silence = if answer.is_ok() { "the policy left it out" } else { "the policy failed" };
    let ranking = answer.unwrap_or_default();
    let mut unmentioned = vec![true; request.candidates.len()];
    for choice in ranking.ranked.iter().chain(&ranking.refused) {
        unmentioned[choice.candidate as usize] = false;
    }
    let unmentioned = (0..).zip(unmentioned).filter(|(_, unmentioned)| *unmentioned);
    let unmentioned =
        unmentioned.map(|(candidate, _)| Choice { candidate, reason: silence.into() });

    let consideration = |verdict, Choice { candidate, reason }| Consideration {
        indexer: candidate_name(&request, candidate).to_owned(),
        verdict: if chosen == Some(candidate) { Verdict::Chosen } else { verdict },
        reason,
    };
    let ranked = ranking.ranked.into_iter().map(|choice| consideration(Verdict::Ranked, choice));
    let refused = ranking.refused.into_iter().chain(unmentioned);
    let refused = refused.map(|choice| consideration(Verdict::Refused, choice));
    Placement {
        at_ms: request.now_ms,
        cause: request.cause,
        policy: Some(decision.policy),
        digest: Some(format!("{:#}", decision.digest)),
        outcome: decision.outcome,
        indexers: ranked
            .chain(refused)
            .chain(decision.excluded.into_iter().map(excluded))
            .collect(),
        log: decision.log,
        fuel: decision.fuel,
    }
}

fn excluded((indexer, reason): (String, String)) -> Consideration {
    Consideration { indexer, verdict: Verdict::Excluded, reason }
}
