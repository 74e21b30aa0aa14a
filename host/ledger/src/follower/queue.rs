//! The lane that applies a chain's queue in order, while the entries of later steps download.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::context::{Context, Lane};
use super::download::{Download, MAX_DOWNLOADS, window};
use super::fetch::{MAX_DELAY, Patience};
use super::output::Backoff;
use super::protocol::{Event, Failure, FailureKind};
use super::reader::Steps;
use crate::Result;
use crate::rules::{Delivery, End, resumable, wanted_entries};
use crate::schema::keys;
use crate::state::{Position, Step};
use crate::txn::Typed;

/// An advertisement that is served, but keeps later ones waiting this long, goes on in the
/// background.
const MAX_TURN: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct QueueLane {
    batch: Option<Box<Batch>>,
    backoff: Backoff,
    /// How many advertisements in a row have been set aside. Each makes the next more likely to be,
    /// and a long run of them must not hold up what follows.
    streak: u32,
    has_worked: bool,
}

struct Batch {
    steps: VecDeque<Arc<Step>>,
    /// The step before the first.
    after: Position,
    /// How many of the steps have been checked for entries to fetch.
    planned: usize,
    downloads: VecDeque<(Arc<Step>, Download)>,
    started: Duration,
    finished: u32,
    turn_started: Duration,
}

impl Lane for QueueLane {
    fn poll(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let mut batch = match self.batch.take() {
            Some(batch) => batch,
            None if !cx.can_plan() => return Ok(()),
            None if cx.chain.queue.len == 0 => {
                if std::mem::take(&mut self.has_worked) {
                    cx.output.report(Event::CaughtUp);
                }
                self.backoff.clear();
                return Ok(());
            }
            None if !self.backoff.is_over(cx.output) => return Ok(()),
            None => Batch::read(cx)?,
        };
        self.has_worked = true;
        loop {
            batch.plan(cx, self.streak)?;
            let Some(step) = batch.steps.front().cloned() else { return Ok(()) };
            if !cx.can_commit() {
                break;
            }
            let delivery = match batch.poll_first(cx, &step, self.streak) {
                First::NeedsNothing => None,
                First::Waiting => break,
                First::Delivers(delivery) => Some(delivery),
                First::Fails(failure) => {
                    self.backoff.fail(cx.output, failure.message);
                    return Ok(());
                }
            };
            self.backoff.clear();
            self.deliver(cx, &mut batch, step, delivery);
        }
        for (step, download) in &mut batch.downloads {
            if step.position != batch.steps[0].position {
                download.poll(cx, patience(self.streak, self.streak > 0));
            }
        }
        self.batch = Some(batch);
        Ok(())
    }

    fn reset(&mut self) {
        self.batch = None;
    }

    fn hurry(&mut self) {
        self.backoff.hurry();
    }

    fn is_at_rest(&self) -> bool {
        self.batch.is_none() && !self.is_failing()
    }
}

impl QueueLane {
    pub(super) fn is_failing(&self) -> bool {
        self.backoff.is_failing()
    }

    fn deliver(
        &mut self,
        cx: &mut Context<'_>,
        batch: &mut Batch,
        step: Arc<Step>,
        delivery: Option<Delivery>,
    ) {
        let (after, cid) = (batch.after, step.cid);
        let end = delivery.as_ref().map(|delivery| &delivery.end);
        if let Some(Some(end)) = end {
            let (_, download) = batch.downloads.pop_front().expect("it has delivered");
            batch.finished += 1;
            self.streak =
                if matches!(end, End::SetAside(_)) { self.streak.saturating_add(1) } else { 0 };
            let elapsed = cx.output.now - batch.turn_started;
            cx.output.report(match (end, &step.ad) {
                (End::Whole, Ok(ad)) => Event::Sampled {
                    provider: ad.author.provider,
                    multihashes: download.count,
                    elapsed,
                },
                (End::SetAside(miss), _) => Event::SetAside(cid, miss.reason.clone()),
                (End::Malformed(reason), _) | (_, Err(reason)) => {
                    Event::Skipped(cid, reason.clone())
                }
            });
        } else if let Err(reason) = &step.ad {
            cx.output.report(Event::Skipped(cid, reason.clone()));
        }
        if end.is_none_or(Option::is_some) {
            cx.output.report(Event::Applied(cid));
            batch.steps.pop_front();
            (batch.after, batch.planned) = (step.position, batch.planned - 1);
        }
        let multihashes = delivery.as_ref().map_or(0, Delivery::len);
        cx.commit(multihashes, move |txn, chain| txn.advance_queue(chain, after, &step, delivery));
    }
}

fn patience(streak: u32, holds_up_others: bool) -> Patience {
    let max_delay = holds_up_others.then(|| MAX_DELAY / (1 << streak.min(4)));
    Patience { tries: if streak > 0 { 2 } else { 3 }, max_delay }
}

/// How the first step stands.
enum First {
    NeedsNothing,
    Waiting,
    Delivers(Delivery),
    Fails(Failure),
}

impl Batch {
    fn read(cx: &mut Context<'_>) -> Result<Box<Self>> {
        let (number, queue, now) = (cx.chain.number, &cx.chain.queue, cx.output.now);
        let stored = cx.records.read_from(keys::steps(number), keys::step(number, queue.done));
        let mut steps = Steps::new(now);
        for step in stored.take(queue.len.try_into().unwrap_or(usize::MAX)) {
            steps.push(step?);
            if steps.is_full(now) {
                break;
            }
        }
        if steps.all.is_empty() {
            return Err(crate::Error::Damaged("a queue is shorter than its count".into()));
        }
        cx.output.report(Event::Applying(queue.len));
        Ok(Box::new(Self {
            steps: steps.all.into_iter().map(Arc::new).collect(),
            after: queue.done,
            planned: 0,
            downloads: VecDeque::new(),
            started: now,
            finished: 0,
            turn_started: now,
        }))
    }

    /// Starts as many downloads as may run, and drops those that may not.
    fn plan(&mut self, cx: &Context<'_>, streak: u32) -> Result<()> {
        let mut window = window(cx, self.finished, cx.output.now - self.started);
        if window == 1 {
            while self.downloads.len() > 1 {
                let (dropped, _) = self.downloads.pop_back().expect("there is one");
                self.planned = self.steps.partition_point(|step| step.position < dropped.position);
            }
        } else if streak > 0 {
            window = MAX_DOWNLOADS;
        }
        while self.downloads.len() < window
            && let Some(step) = self.steps.get(self.planned)
        {
            self.planned += 1;
            if let Some(first) = wanted_entries(cx.records, cx.chain, step)? {
                let partial = resumable(cx.records, cx.chain, step)?;
                let download = partial.map_or_else(|| Download::new(first), Download::resume);
                self.downloads.push_back((step.clone(), download));
            }
        }
        Ok(())
    }

    fn poll_first(&mut self, cx: &mut Context<'_>, step: &Step, streak: u32) -> First {
        let Some((_, download)) =
            self.downloads.front_mut().filter(|(of, _)| of.position == step.position)
        else {
            return First::NeedsNothing;
        };
        if download.promote(cx, streak > 0) {
            self.turn_started = cx.output.now;
        }
        let holds_up_others = cx.chain.cursor.tip != Some(step.cid);
        let count = download.count;
        download.poll(cx, patience(streak, holds_up_others));
        if holds_up_others
            && download.count > count
            && cx.output.now >= self.turn_started + MAX_TURN
        {
            let message = "its entries take long to fetch".into();
            download.set_aside(Failure { kind: FailureKind::Other, message });
        }
        match download.next() {
            None => First::Waiting,
            Some(Ok(delivery)) => First::Delivers(delivery),
            Some(Err(failure)) => First::Fails(failure),
        }
    }
}
