//! Steering the pool.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use usher_engine::{self as engine, CommandError, Engine, PlannedMove};

use super::{Answer, HostState, Refusal, explain, peer_id};
use crate::api::{
    Command, CommandRequest, Event, EventKind, Move, Plan, Progress, Rebalance, RebalanceRequest,
};
use crate::history::event;
use crate::host::Host;

/// Plan a command, and start it
///
/// Giving the same command again does no harm.
#[utoipa::path(
    post,
    path = "/commands",
    request_body = CommandRequest,
    responses((status = OK, body = Plan))
)]
pub(super) async fn command(State(host): HostState, request: Json<CommandRequest>) -> Answer<Plan> {
    host.blocking(move |host| carry_out(host, &request)).await.map(Json)
}

/// How far some commands have come
///
/// It is worked out from the pool, so it holds across restarts.
#[utoipa::path(
    post,
    path = "/commands/progress",
    request_body = [Command],
    responses((status = OK, body = Progress))
)]
pub(super) async fn progress(
    State(host): HostState,
    commands: Json<Vec<Command>>,
) -> Answer<Progress> {
    let sum = move |host: &Arc<Host>| {
        let mut sum = Progress::default();
        for command in commands.iter() {
            let command = checked(command)?;
            match host.view(|engine| engine.progress(&command))? {
                engine::Progress::Done => {}
                engine::Progress::Failed(why) => sum.failure = Some(why),
                engine::Progress::Working { remaining, obstacle } => {
                    sum.remaining += remaining as u64;
                    sum.obstacle = sum.obstacle.or(obstacle);
                }
            }
        }
        Ok(Json(sum))
    };
    host.blocking(sum).await
}

/// Ask the rebalancing policy for moves, and start them
#[utoipa::path(
    post,
    path = "/rebalance",
    request_body = RebalanceRequest,
    responses((status = OK, body = Rebalance))
)]
pub(super) async fn rebalance(
    State(host): HostState,
    request: Json<RebalanceRequest>,
) -> Answer<Rebalance> {
    host.blocking(move |host| rebalance_now(host, request.dry_run)).await.map(Json)
}

fn carry_out(host: &Arc<Host>, request: &CommandRequest) -> Result<Plan, Refusal> {
    let command = checked(&request.command)?;
    let (plan, started) = host.drive(|engine, now| {
        let plan = engine.plan_command(now, &command)?;
        if request.dry_run || !(request.accept_costs || plan.costs.is_empty()) {
            return Ok((plan, false));
        }
        Ok::<_, CommandError>((engine.handle_command(now, &command)?, true))
    })?;
    if started {
        host.history.push(order_event(&command));
    }
    let engine::Plan { mut effects, costs, rehearsal } = plan;
    if let Some(question) = rehearsal.filter(|_| !started) {
        effects.push(format!("The policy {}.", explain::rehearse(host, &question).outcome));
    }
    let warning = started.then(|| host.save_marks().err()).flatten();
    Ok(Plan { effects, costs, started, warning })
}

fn rebalance_now(host: &Arc<Host>, dry_run: bool) -> Result<Rebalance, Refusal> {
    let question = host.drive(Engine::rebalance_question);
    let (movable, allowance) = (question.request.movable.len(), question.request.max_moves);
    let (moves, started) = match movable {
        0 => Default::default(),
        _ => host.rebalance(question, dry_run).map_err(Refusal::conflict)?,
    };
    let describe = |planned: PlannedMove| Move {
        publisher: planned.publisher.to_string(),
        from: planned.from.name.clone(),
        to: explain::rehearse(host, &planned.rehearsal).chosen(),
        reason: planned.reason,
    };
    Ok(Rebalance {
        warning: (started > 0).then(|| host.save_marks().err()).flatten(),
        moves: moves.into_iter().map(describe).collect(),
        started: started as u64,
        movable: movable as u64,
        allowance: allowance.into(),
    })
}

fn checked(command: &Command) -> Result<engine::Command, Refusal> {
    Ok(match command.clone() {
        Command::Move { publisher, from, to } => {
            engine::Command::Move { publisher: peer_id(&publisher)?, from, to }
        }
        Command::Cordon { indexer } => engine::Command::Cordon(indexer),
        Command::Uncordon { indexer } => engine::Command::Uncordon(indexer),
        Command::Drain { indexer } => engine::Command::Drain(indexer),
        Command::Freeze { indexer } => engine::Command::Freeze(indexer),
        Command::Unfreeze { indexer } => engine::Command::Unfreeze(indexer),
        Command::Forget { indexer } => engine::Command::Forget(indexer),
    })
}

fn order_event(command: &engine::Command) -> Event {
    let (verb, name) = match command {
        engine::Command::Move { publisher, to, .. } => {
            let target = to.as_ref().map(|to| format!(" to {to}")).unwrap_or_default();
            let asked =
                event(EventKind::Command, None, format!("an operator asked to move it{target}"));
            return Event { publisher: Some(publisher.to_string()), ..asked };
        }
        engine::Command::Cordon(name) => ("cordon", name),
        engine::Command::Uncordon(name) => ("uncordon", name),
        engine::Command::Drain(name) => ("drain", name),
        engine::Command::Freeze(name) => ("freeze", name),
        engine::Command::Unfreeze(name) => ("unfreeze", name),
        engine::Command::Forget(name) => ("forget", name),
    };
    event(EventKind::Command, Some(name), format!("an operator asked to {verb} {name}"))
}
