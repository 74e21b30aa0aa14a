//! Carrying on the walk in hand, until it has ended and needs no more than the signed head.

use std::task::Poll;

use super::ancestry::Ancestry;
use super::context::Context;
use super::fetch::{FetchError, MAX_DELAY, MAX_TRIES, Patience};
use super::output::Backoff;
use super::protocol::{Event, Failure};
use super::reader::Reader;
use crate::Result;
use crate::rules::Next;
use crate::state::{Chain, Ending, Step, Walk};

#[derive(Default)]
pub(super) struct Walker {
    task: Option<Box<(Walk, Stage)>>,
    pub(super) backoff: Backoff,
}

enum Stage {
    Reading(Box<Reader>),
    Checking(Box<Ancestry>),
}

impl Walker {
    /// Whether it is waiting for the publisher.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        let Some(mut task) = self.task.take().or_else(|| self.plan(cx)) else { return Ok(false) };
        let (walk, stage) = &mut *task;
        let poll = match stage {
            Stage::Reading(reader) => self.read(cx, walk, reader)?,
            Stage::Checking(ancestry) => {
                ancestry.poll(cx).map(|found| self.take_check(cx, walk, found))
            }
        };
        self.task = poll.is_pending().then_some(task);
        Ok(poll.is_pending())
    }

    pub(super) fn reset(&mut self) {
        self.task = None;
    }

    pub(super) fn is_idle(&self) -> bool {
        self.task.is_none()
    }

    fn plan(&mut self, cx: &mut Context<'_>) -> Option<Box<(Walk, Stage)>> {
        let (chain, now) = (cx.chain, cx.output.now);
        if !cx.can_plan() {
            return None;
        }
        if chain.queue.discarding.is_some() {
            cx.commit(0, |txn, chain| txn.discard_steps(chain));
        }
        let Some(walk) = chain.queue.walk.as_ref().filter(|_| !is_doubted(chain)) else {
            self.backoff.clear();
            return None;
        };
        self.backoff.is_over(cx.output).then(|| {
            let stage = match walk.needs_check(chain) {
                true => {
                    Stage::Checking(Box::new(Ancestry::new(walk.tip, chain.backfill.floor, now)))
                }
                false => Stage::Reading(Box::new(Reader::new(now))),
            };
            Box::new((walk.clone(), stage))
        })
    }

    /// Reads one batch. What it has fetched is kept even if it then fails.
    fn read(
        &mut self,
        cx: &mut Context<'_>,
        walk: &mut Walk,
        reader: &mut Reader,
    ) -> Result<Poll<()>> {
        loop {
            if reader.is_idle() {
                if let Next::End(ending) = walk.next(cx.records, cx.chain, cx.settings)? {
                    walk.ending = Some(ending);
                }
                if walk.ending.is_some() || reader.steps.is_full(cx.output.now) {
                    break;
                }
            }
            let at = walk.at.expect("a walk ends at the start");
            match reader.poll(cx, at, Patience { tries: MAX_TRIES, max_delay: Some(MAX_DELAY) }) {
                Poll::Pending => return Ok(Poll::Pending),
                Poll::Ready(Ok(block)) => {
                    self.backoff.clear();
                    reader.steps.push(walk.take(cx.chain, cx.settings, block));
                }
                Poll::Ready(Err(FetchError::Unserved(Failure { message, .. }))) => {
                    cx.output.report(Event::SetAside(at, message.clone()));
                    walk.ending = Some(Ending::Unserved(message));
                    break;
                }
                Poll::Ready(Err(FetchError::Outage(failure))) => {
                    self.backoff.fail(cx.output, failure.message);
                    break;
                }
            }
        }
        let (walk, steps) = (walk.clone(), std::mem::take(&mut reader.steps.all));
        if walk.ending.is_some() || !steps.is_empty() {
            report(cx, &walk, &steps);
            cx.commit(0, |txn, chain| txn.record_walk(chain, walk, steps));
        }
        Ok(Poll::Ready(()))
    }

    fn take_check(
        &mut self,
        cx: &mut Context<'_>,
        walk: &Walk,
        is_old: std::result::Result<bool, Failure>,
    ) {
        match is_old {
            Ok(true) => cx.note(|chain, _| chain.reject_walk()),
            Ok(false) => {
                let walk = Walk { is_checked: true, ..walk.clone() };
                cx.commit(0, |txn, chain| txn.record_walk(chain, walk, Vec::new()));
            }
            Err(failure) => self.backoff.fail(cx.output, failure.message),
        }
    }
}

/// Whether a walk has ended that only the signed head can confirm.
pub(super) fn is_doubted(chain: &Chain) -> bool {
    chain.queue.walk.as_ref().is_some_and(|walk| walk.ending.is_some() && !walk.needs_check(chain))
}

pub(super) fn report(cx: &mut Context<'_>, walk: &Walk, steps: &[Step]) {
    let (ads, current) = (steps.len() as u64, steps.last().map(|step| step.cid));
    cx.output.report(Event::Walked { tip: walk.tip, ads, current, is_done: walk.ending.is_some() });
}
