//! The lane that applies a chain's queue in order, while the entries of later steps download.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::context::{Context, Lane};
use super::download::{Download, widest_window, window};
use super::fetch::{MAX_DELAY, MAX_TRIES, Patience};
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
    history: History,
    /// The first step's entries have failed more than once, and that has been reported.
    is_retrying: bool,
    has_worked: bool,
}

/// What has been set aside since the queue was last empty. Each makes the next more likely, and
/// many of them must not hold up what follows.
#[derive(Clone, Copy, Default)]
struct History {
    set_aside: u32,
    /// Those that were set aside for being slow.
    stalls: u32,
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
                    self.history = History::default();
                }
                self.backoff.clear();
                return Ok(());
            }
            None if !self.backoff.is_over(cx.output) => return Ok(()),
            None => Batch::read(cx)?,
        };
        self.has_worked = true;
        loop {
            batch.plan(cx, self.history)?;
            let Some(step) = batch.steps.front().cloned() else { return Ok(()) };
            if !cx.can_commit() {
                break;
            }
            let delivery = match batch.poll_first(cx, &step, self.history) {
                First::NeedsNothing => None,
                First::Waiting(error) => {
                    if let Some(error) = error.filter(|_| !self.is_retrying) {
                        self.is_retrying = true;
                        cx.output.report(Event::Retrying(error));
                    }
                    break;
                }
                First::Delivers(delivery) => Some(delivery),
                First::Fails(failure) => {
                    self.backoff.fail(cx.output, failure.message);
                    return Ok(());
                }
            };
            self.backoff.clear();
            self.is_retrying = false;
            self.deliver(cx, &mut batch, step, delivery);
        }
        for (step, download) in &mut batch.downloads {
            if step.position != batch.steps[0].position {
                download.poll(cx, self.history.patience(self.history.stalls > 0));
            }
        }
        self.batch = Some(batch);
        Ok(())
    }

    fn reset(&mut self) {
        (self.batch, self.is_retrying) = (None, false);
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
        self.backoff.is_failing() || self.is_retrying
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
            if matches!(end, End::SetAside(..)) {
                // Its gap has the reason from now on.
                cx.output.has_succeeded = true;
                self.history.set_aside = self.history.set_aside.saturating_add(1);
                self.history.stalls =
                    self.history.stalls.saturating_add(download.has_stalled.into());
            }
            let elapsed = cx.output.now - batch.turn_started;
            cx.output.report(match (end, &step.ad) {
                (End::Whole, Ok(ad)) => Event::Sampled {
                    provider: ad.author.provider,
                    multihashes: download.count,
                    elapsed,
                },
                (End::SetAside(miss, _), _) => Event::SetAside(cid, miss.reason.clone()),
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

impl History {
    fn patience(self, holds_up_others: bool) -> Patience {
        let max_delay =
            holds_up_others.then(|| MAX_DELAY / 4_u32.saturating_pow(self.stalls).min(32));
        Patience { tries: if self.set_aside > 0 { 2 } else { MAX_TRIES }, max_delay }
    }
}

/// How the first step stands.
enum First {
    NeedsNothing,
    /// With its last failure, if that is more than a hiccup.
    Waiting(Option<String>),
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
    fn plan(&mut self, cx: &Context<'_>, history: History) -> Result<()> {
        let mut window = window(cx, self.finished, cx.output.now - self.started);
        if window == 1 {
            while self.downloads.len() > 1 {
                let (dropped, _) = self.downloads.pop_back().expect("there is one");
                self.planned = self.steps.partition_point(|step| step.position < dropped.position);
            }
        } else if history.set_aside > 0 {
            window = window.max(widest_window(cx));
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

    fn poll_first(&mut self, cx: &mut Context<'_>, step: &Step, history: History) -> First {
        let Some((_, download)) =
            self.downloads.front_mut().filter(|(of, _)| of.position == step.position)
        else {
            return First::NeedsNothing;
        };
        if download.promote(cx, history.stalls > 0) {
            self.turn_started = cx.output.now;
        }
        let holds_up_others = cx.chain.cursor.tip != Some(step.cid);
        let count = download.count;
        download.poll(cx, history.patience(holds_up_others));
        if holds_up_others
            && download.count > count
            && cx.output.now >= self.turn_started + MAX_TURN
        {
            let message = "its entries take long to fetch".into();
            download.set_aside(Failure { kind: FailureKind::Other, message });
        }
        match download.next() {
            None => First::Waiting(download.repeated_failure().map(|it| it.message.clone())),
            Some(Ok(delivery)) => First::Delivers(delivery),
            Some(Err(failure)) => First::Fails(failure),
        }
    }
}
