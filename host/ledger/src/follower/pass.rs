//! The lane that runs passes: it waits for what blocks one, reads the chain, and clears up.

use std::task::Poll;
use std::time::Duration;

use usher_ipni::Cid;

use super::context::{Context, Lane};
use super::fetch::{FetchError, MAX_TRIES, Patience};
use super::output::Backoff;
use super::protocol::Event;
use super::reader::Reader;
use crate::Result;
use crate::state::{Pass, Step};

/// A pass waits while this many of the gaps that it has opened are yet to be tried.
const MAX_UNTRIED_GAPS: u64 = 4096;

#[derive(Default)]
pub(super) struct PassLane {
    /// No news is about to move the head.
    pub(super) may_begin: bool,
    task: Option<Box<Task>>,
    backoff: Backoff,
}

struct Task {
    /// The number of the pass. Without one, it only tries what blocks the next.
    pass: Option<u64>,
    at: Cid,
    /// That advertisement was not served before.
    is_retry: bool,
    reader: Reader,
}

impl Lane for PassLane {
    fn poll(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let pass = cx.chain.backfill.pass.as_ref().map(|pass| pass.number);
        let task = self.task.take().filter(|task| task.pass == pass);
        let Some(mut task) = task.or_else(|| self.plan(cx)) else { return Ok(()) };
        let fetched = loop {
            let tries = if task.is_retry { 1 } else { MAX_TRIES };
            let Poll::Ready(fetched) = task.reader.poll(cx, task.at, Patience::tries(tries)) else {
                self.task = Some(task);
                return Ok(());
            };
            let block = match fetched {
                Ok(block) if task.pass.is_some() => block,
                other => break other.map(drop),
            };
            self.backoff.clear();
            let step = Step::new(cx.chain, cx.settings, task.at, block);
            let next = step.previous.filter(|_| !may_end_after(cx, &step, &task.reader));
            task.reader.steps.push(step);
            match next {
                Some(next) => (task.at, task.is_retry) = (next, false),
                None => break Ok(()),
            }
        };
        self.finish(cx, *task, fetched);
        Ok(())
    }

    fn reset(&mut self) {
        self.task = None;
    }

    fn hurry(&mut self) {
        self.backoff.hurry();
    }

    fn is_at_rest(&self) -> bool {
        self.task.is_none() && self.backoff.failures == 0
    }
}

impl PassLane {
    fn plan(&mut self, cx: &mut Context<'_>) -> Option<Box<Task>> {
        let Some(due) = cx.chain.backfill_due(cx.view.is_frozen) else {
            self.backoff.clear();
            return None;
        };
        if !cx.can_plan() {
            return None;
        }
        let backfill = &cx.chain.backfill;
        let (pass, at) = match &backfill.pass {
            Some(Pass { sweeping: Some(_), .. }) => {
                cx.commit(0, |txn, chain| txn.sweep(chain));
                return None;
            }
            Some(_) if cx.chain.gaps.untried >= MAX_UNTRIED_GAPS && !cx.view.is_frozen => {
                return None;
            }
            Some(pass) => (Some(pass.number), pass.at.expect("a pass ends at the start")),
            None if backfill.notes_from.is_some() => {
                cx.commit(0, |txn, chain| Ok(txn.clear_notes(chain)?));
                return None;
            }
            None if backfill.needs_pass(cx.view.is_frozen) => {
                if self.may_begin && cx.chain.can_begin_pass(cx.view.is_frozen) {
                    cx.commit(0, |txn, chain| txn.begin_pass(chain));
                }
                return None;
            }
            None => (None, backfill.next_probe(cx.view.is_frozen)?.ad),
        };
        let is_retry = backfill.pass.as_ref().is_none_or(|pass| pass.stuck.is_some());
        let is_due =
            cx.output.has_come(Duration::from_secs(due)) && self.backoff.is_over(cx.output);
        is_due.then(|| Box::new(Task { pass, at, is_retry, reader: Reader::new(cx.output.now) }))
    }

    fn finish(
        &mut self,
        cx: &mut Context<'_>,
        task: Task,
        fetched: std::result::Result<(), FetchError>,
    ) {
        let Task { pass, at, is_retry, reader } = task;
        match (pass, fetched) {
            (None, fetched) => {
                let failure = fetched.err().map(|error| error.failure().message);
                cx.note(move |chain, now| chain.backfill.record_probe(at, failure, now));
            }
            // These may be all that the pass needs. If not, it comes to the failure again.
            (Some(pass), _) if !reader.steps.all.is_empty() => {
                cx.commit(0, move |txn, chain| txn.advance_pass(chain, pass, reader.steps.all));
            }
            (Some(_), Ok(())) => unreachable!("a step was taken"),
            (Some(_), Err(FetchError::Outage(failure))) if !is_retry => {
                self.backoff.fail(cx.output, failure.message);
            }
            (Some(pass), Err(error)) => {
                let reason = error.failure().message;
                if !is_retry {
                    cx.output.report(Event::SetAside(at, reason.clone()));
                }
                cx.commit(0, move |txn, chain| txn.stall_pass(chain, pass, reason));
            }
        }
    }
}

/// Whether the batch ends with `step`. One that read on past the end of a stretch would be wasted.
fn may_end_after(cx: &Context<'_>, step: &Step, reader: &Reader) -> bool {
    let is_near = |ad| ad == Some(step.cid) || ad == step.previous;
    let read = reader.steps.all.len() as u32 + 1;
    reader.steps.is_full(cx.output.now)
        || cx.chain.backfill.stretches.iter().any(|stretch| {
            stretch.depth == Some(read) || stretch.until.iter().any(|point| is_near(point.ad))
        })
}
