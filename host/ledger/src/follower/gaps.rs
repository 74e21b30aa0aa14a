//! The lane that fetches the entries of gaps, each when it is due.

use std::collections::VecDeque;
use std::time::Duration;

use usher_ipni::Cid;

use super::context::{Context, Lane};
use super::download::{Download, window};
use super::fetch::Patience;
use super::output::Backoff;
use crate::rules::End;
use crate::schema::{decode, keys};
use crate::state::Gap;
use crate::txn::Typed;
use crate::{Result, Time, ValueId};

const PAGE: usize = 256;
/// Gaps that do not answer must not keep the others waiting.
const STALLED_WINDOW: usize = 16;
const STALLED_AFTER: Duration = Duration::from_secs(2);
/// After a scan that finds nothing due, the next waits this long.
const REST: Duration = Duration::from_secs(1);

type GapId = (ValueId, Cid);

#[derive(Default)]
pub(super) struct GapLane {
    round: Option<Box<Round>>,
    backoff: Backoff,
    rests_until: Duration,
}

/// Lasts from when a gap is due until none is, and no download is left.
struct Round {
    scan: Scan,
    downloads: Vec<(GapId, Download)>,
    started: Duration,
    finished: u32,
    /// When a download last began or ended.
    moved_at: Duration,
}

/// One reading of all the gaps.
struct Scan {
    /// The key to go on from, until it is past the last.
    rest: Option<Vec<u8>>,
    due: VecDeque<GapId>,
    /// Those that were being downloaded when it began.
    in_hand: Vec<GapId>,
    revision: u64,
    /// When the first of those that it passed over is due, early and otherwise.
    next_due: (Time, Time),
    has_found_any: bool,
}

impl Lane for GapLane {
    fn poll(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let Some(due) = cx.chain.gaps_due(cx.view.is_frozen) else {
            *self = Self::default();
            return Ok(());
        };
        let due = Duration::from_secs(due).max(self.rests_until);
        let mut round = match self.round.take() {
            Some(round) => round,
            None if cx.can_plan() && self.backoff.is_over(cx.output) && cx.output.has_come(due) => {
                Round::new(cx)
            }
            None => return Ok(()),
        };
        if round.is_scan_outdated(cx) && cx.can_plan() && cx.output.has_come(self.rests_until) {
            round.scan = Scan::new(cx, round.downloads.iter().map(|(id, _)| *id).collect());
        }
        loop {
            round.start_downloads(cx)?;
            let finished = round.finished;
            if !self.deliver(cx, &mut round) {
                return Ok(());
            }
            if round.finished == finished {
                break;
            }
        }
        let Scan { revision, next_due, has_found_any, .. } = round.scan;
        if round.scan.is_over() && !has_found_any && self.rests_until <= cx.output.now {
            self.rests_until = cx.output.now + REST;
        }
        // Only once its changes have landed, since one that fails leaves its gap due.
        if round.scan.is_over() && round.downloads.is_empty() && cx.can_plan() {
            cx.note(move |chain, _| chain.gaps.put_off(revision, next_due));
        } else {
            self.round = Some(round);
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.round = None;
    }

    fn hurry(&mut self) {
        self.backoff.hurry();
    }

    fn is_at_rest(&self) -> bool {
        self.round.is_none() && self.backoff.failures == 0
    }
}

impl GapLane {
    /// Stores what has come. Says whether to go on, which in an outage it does not.
    fn deliver(&mut self, cx: &mut Context<'_>, round: &mut Round) -> bool {
        let mut is_outage = false;
        round.downloads.retain_mut(|&mut (id, ref mut download)| {
            while cx.can_commit() && !is_outage {
                download.poll(cx, Patience::tries(2));
                let delivery = match download.next() {
                    None => return true,
                    Some(Ok(delivery)) => delivery,
                    // It counts as a try, or this gap would be the first to be tried every time.
                    Some(Err(failure)) => {
                        is_outage = true;
                        download.set_aside(failure);
                        download.next().and_then(std::result::Result::ok).expect("it has ended")
                    }
                };
                let has_ended = delivery.end.is_some();
                if is_outage {
                    self.backoff.postpone(cx.output);
                } else if !matches!(delivery.end, Some(End::SetAside(..))) {
                    self.backoff.clear();
                }
                cx.commit(delivery.len(), move |txn, chain| txn.fill_gap(chain, id, delivery));
                if has_ended {
                    (round.finished, round.moved_at) = (round.finished + 1, cx.output.now);
                    return false;
                }
            }
            true
        });
        !is_outage
    }
}

impl Round {
    fn new(cx: &Context<'_>) -> Box<Self> {
        let (scan, now) = (Scan::new(cx, Vec::new()), cx.output.now);
        Box::new(Self { scan, downloads: Vec::new(), started: now, finished: 0, moved_at: now })
    }

    /// Whether gaps may have become due that the last scan did not find so.
    fn is_scan_outdated(&self, cx: &mut Context<'_>) -> bool {
        let next_due = Duration::from_secs(self.scan.next_due.1);
        self.scan.is_over()
            && (self.scan.revision != cx.chain.gaps.revision || cx.output.has_come(next_due))
    }

    fn start_downloads(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let mut window = window(cx, self.finished, cx.output.now - self.started);
        if window > 1 && !self.scan.is_over() && cx.output.has_come(self.moved_at + STALLED_AFTER) {
            window = window.max(STALLED_WINDOW);
        }
        while self.downloads.len() < window && cx.can_commit() && !cx.output.is_yielding {
            let Some(id @ (value, ad)) = self.scan.next(cx)? else { break };
            let key = keys::gap(cx.records, cx.chain.number, value, ad);
            let Some(gap) = cx.records.read(key)? else { continue };
            if cx.records.exists(gap.value)? {
                let mut download = Download::resume(&gap);
                download.promote(cx, false);
                self.downloads.push((id, download));
            } else {
                cx.commit(0, move |txn, chain| txn.drop_gap(chain, id));
            }
        }
        Ok(())
    }
}

impl Scan {
    fn new(cx: &Context<'_>, in_hand: Vec<GapId>) -> Self {
        Self {
            rest: Some(keys::gaps(cx.chain.number).bytes),
            due: VecDeque::new(),
            in_hand,
            revision: cx.chain.gaps.revision,
            next_due: (Time::MAX, Time::MAX),
            has_found_any: false,
        }
    }

    fn is_over(&self) -> bool {
        self.rest.is_none() && self.due.is_empty()
    }

    /// The next gap that is due. It reads one page at most, and asks to be polled for the next.
    fn next(&mut self, cx: &mut Context<'_>) -> Result<Option<GapId>> {
        if let Some(start) = self.rest.take_if(|_| self.due.is_empty()) {
            let page = cx.records.page(&keys::gaps(cx.chain.number), &start, PAGE)?;
            self.rest = page.rest;
            for (_, bytes) in page.entries {
                self.sort(cx, &decode(&bytes)?);
            }
            if self.due.is_empty() && self.rest.is_some() {
                cx.output.wake_at = Some(cx.output.now);
            }
        }
        Ok(self.due.pop_front())
    }

    /// Once any gap is due, all that are nearly so are tried, which keeps scans few.
    fn sort(&mut self, cx: &Context<'_>, gap: &Gap) {
        if self.in_hand.contains(&(gap.value, gap.ad)) {
            return;
        }
        let (early, due) = (gap.retry.due_early(), gap.retry.due());
        if gap.generation != cx.chain.gaps.generation || early <= cx.output.now.as_secs() {
            self.due.push_back((gap.value, gap.ad));
            self.has_found_any = true;
        } else {
            self.next_due = (self.next_due.0.min(early), self.next_due.1.min(due));
        }
    }
}
