//! The lane that turns announces and signed heads into walks, and learns where the publisher is.

use std::task::Poll;

use usher_ipni::Cid;

use super::context::{Context, Lane};
use super::fetch::{Fetch, FetchError, Patience};
use super::output::Backoff;
use super::protocol::{Content, Event, Failure, FailureKind, Resource, Served};
use super::walk::{Walker, is_doubted, report};
use crate::rules::{Applied, Next};
use crate::state::{AdBlock, Announced, Chain, Ending, Source, Step, Walk};
use crate::txn::receipt;
use crate::{Result, Txn};

/// An announce that has failed this often is dropped, if the signed head gives no sign of it.
const ANNOUNCE_ATTEMPTS: u32 = 5;
/// At the publisher's own address, a cache may be behind on both. This is about an hour's worth.
const OWN_ANNOUNCE_ATTEMPTS: u32 = 20;
/// After this many failures a publisher is taken to serve no head, for now.
const HEAD_ATTEMPTS: u32 = 4;

#[derive(Default)]
pub(super) struct NewsLane {
    /// If so, an announce is a chance to find a better address.
    pub(super) is_queue_failing: bool,
    search: Option<Box<Search>>,
    walker: Walker,
    announce: Backoff,
    head: Backoff,
    /// News has had to wait for the walk in hand.
    is_put_off: bool,
    /// The advertisement of the announce that was last tried.
    tried: Option<Box<Cid>>,
    /// The head is wanted, though not so much that a restart must remember it.
    is_polled: bool,
    /// The head comes before another announce, or a stream of them would starve it.
    is_heads_turn: bool,
    has_followed_announce: bool,
    /// The announced tip was served, but only the signed head can show that it is the publisher's.
    is_tip_unproven: bool,
}

/// A request to addresses that may not be the publisher's.
struct Search {
    fetch: Fetch,
    goal: Goal,
    cause: Cause,
}

/// What a search is for.
enum Goal {
    Head,
    /// The tip is all that can prove a source or refute an announce.
    Tip(Box<Walk>),
    /// A signature leaves out the context, so a relay can turn the newest removal on another. From
    /// an address that is new, only the signed head shows that it has not.
    ConfirmRemoval(Box<Walk>, Source, Box<AdBlock>),
}

/// The news that is dealt with once a search succeeds.
#[derive(Clone)]
struct Cause {
    /// The search began with this announce, and not with a request for the head.
    is_announce: bool,
    announced: Option<Announced>,
    /// The request that the head answers.
    head_asked: Option<u64>,
}

impl Lane for NewsLane {
    /// A walk that is getting on is finished first, or a stream of old tips could keep it from
    /// ending. While it is stuck, news can only show where the publisher has moved to.
    fn poll(&mut self, cx: &mut Context<'_>) -> Result<()> {
        loop {
            if self.search.is_none() && !self.walker.poll(cx)? && cx.can_plan() {
                self.search = self.plan(cx)?.map(Box::new);
            }
            let Some(search) = &mut self.search else { return Ok(()) };
            let Poll::Ready(found) = search.fetch.poll(cx, Patience::tries(2)) else {
                return Ok(());
            };
            let Search { goal, cause, .. } = *self.search.take().expect("it was just polled");
            self.search =
                self.take(cx, goal, cause, found.map_err(FetchError::failure))?.map(Box::new);
        }
    }

    fn reset(&mut self) {
        self.search = None;
        self.walker.reset();
    }

    fn hurry(&mut self) {
        [&mut self.announce, &mut self.head, &mut self.walker.backoff]
            .into_iter()
            .for_each(Backoff::hurry);
    }

    fn is_at_rest(&self) -> bool {
        self.search.is_none() && self.walker.is_idle() && !self.is_polled && !self.is_failing()
    }
}

impl NewsLane {
    pub(super) fn ask_head(&mut self) {
        self.is_polled = true;
    }

    pub(super) fn is_failing(&self) -> bool {
        [&self.announce, &self.head, &self.walker.backoff].into_iter().any(Backoff::is_failing)
    }

    pub(super) fn failed_announces(&self) -> u32 {
        self.announce.failures
    }

    /// Whether all news has been followed, or has failed for long enough not to wait for.
    pub(super) fn is_done(&self, chain: &Chain) -> bool {
        (chain.news.announced.is_none() || self.announce.failures > 0)
            && (!chain.news.wants_head() || self.head.failures >= HEAD_ATTEMPTS)
    }

    fn plan(&mut self, cx: &mut Context<'_>) -> Result<Option<Search>> {
        let Chain { news, queue, .. } = cx.chain;
        if (queue.walk.is_none() || is_doubted(cx.chain)) && std::mem::take(&mut self.is_put_off) {
            self.hurry();
        }
        let announced = news.announced.as_ref().and_then(|announced| announced.ad);
        let is_new = announced != self.tried.as_deref().copied() && cx.chain.is_proven();
        if is_new || news.announced.is_none() {
            self.announce.clear();
        }
        self.tried = announced.map(Box::new);
        let wants_head = self.is_polled || news.wants_head() || is_doubted(cx.chain);
        if !wants_head {
            self.head.clear();
        }
        let announced = news.announced.as_ref().filter(|_| self.announce.is_over(cx.output));
        let can_ask_head = wants_head && self.head.is_over(cx.output);
        let announced = announced.filter(|_| !(can_ask_head && self.is_heads_turn));
        match announced {
            Some(announced) => {
                self.is_heads_turn = true;
                self.follow_announce(cx, announced)
            }
            None if can_ask_head => {
                self.is_heads_turn = false;
                let may_have_moved =
                    std::mem::take(&mut self.is_tip_unproven) || !cx.chain.is_proven();
                let claimed = news.announced.as_ref().filter(|_| may_have_moved);
                let sources = match is_doubted(cx.chain) {
                    true => cx.chain.addresses.witnesses(cx.output.now.as_secs()),
                    false => cx.chain.addresses.candidates(claimed.map_or(&[], |it| &it.addrs)),
                };
                let cause = Cause { is_announce: false, announced: None, head_asked: None };
                Ok(Some(search_head(cx, sources, cause)))
            }
            None => Ok(None),
        }
    }

    fn follow_announce(
        &mut self,
        cx: &mut Context<'_>,
        announced: &Announced,
    ) -> Result<Option<Search>> {
        let chain = cx.chain;
        let sources = chain.addresses.candidates(&announced.addrs);
        let cause =
            Cause { is_announce: true, announced: Some(announced.clone()), head_asked: None };
        if let Some((ad, reason)) =
            chain.news.refused.clone().filter(|it| Some(it.0) == announced.ad)
        {
            self.refuse(cx, cause, ad, reason);
            return Ok(None);
        }
        if let Some(tip) = announced.ad
            && let Some(walk) = Walk::begin(cx.records, chain, tip, false, cx.output.now.as_secs())?
        {
            return self.begin_walk(cx, walk, sources, cause);
        }
        // With nothing new to serve, only the signed head can prove an address.
        let has_trouble =
            self.is_queue_failing || self.is_failing() || chain.gap_reason().is_some();
        let has_moved = !chain.addresses.contains(&sources[0]);
        if has_moved || (has_trouble && sources.len() > 1) || announced.ad.is_none() {
            return Ok(Some(search_head(cx, sources, cause)));
        }
        self.settle(cx, cause, None, |_, _| Ok(()));
        Ok(None)
    }

    fn begin_walk(
        &mut self,
        cx: &mut Context<'_>,
        mut walk: Walk,
        sources: Vec<Source>,
        cause: Cause,
    ) -> Result<Option<Search>> {
        match walk.next(cx.records, cx.chain, cx.settings)? {
            Next::Fetch(tip) => {
                let fetch = Fetch::search(Resource::Ad(tip), sources, cx.output.now);
                Ok(Some(Search { fetch, goal: Goal::Tip(Box::new(walk)), cause }))
            }
            Next::End(ending) => {
                let source = sources.into_iter().next().filter(|_| walk.is_vouched);
                walk.ending = Some(ending);
                self.record(cx, walk, Vec::new(), source, cause);
                Ok(None)
            }
        }
    }

    fn take(
        &mut self,
        cx: &mut Context<'_>,
        goal: Goal,
        cause: Cause,
        found: std::result::Result<Served, Failure>,
    ) -> Result<Option<Search>> {
        match (goal, found) {
            (Goal::Head, Ok(Served { content: Content::Head(head), source: Some(source), .. })) => {
                return self.take_head(cx, head, source, cause);
            }
            (Goal::Tip(walk), Ok(Served { content, source: Some(source), .. })) => {
                return self.take_tip(cx, *walk, source, content.into_ad(), cause);
            }
            (Goal::ConfirmRemoval(walk, ..), Ok(Served { content: Content::Head(head), .. }))
                if head != walk.tip =>
            {
                let why = "comes from a new address, and is not the publisher's signed head";
                self.fail(cx, &cause, format!("removal {} {why}", walk.tip));
            }
            (
                Goal::ConfirmRemoval(walk, source, block),
                Ok(_) | Err(Failure { kind: FailureKind::Absent, .. }),
            ) => self.start_walk(cx, *walk, source, *block, cause)?,
            (_, Ok(_)) => self.fail(cx, &cause, "the publisher did not serve its own tip".into()),
            (goal, Err(failure)) => {
                self.fail(cx, &cause, failure.message);
                if matches!(goal, Goal::Head) && !cause.is_announce {
                    self.do_without_head(cx, failure.kind);
                }
            }
        }
        Ok(None)
    }

    fn take_head(
        &mut self,
        cx: &mut Context<'_>,
        head: Cid,
        source: Source,
        mut cause: Cause,
    ) -> Result<Option<Search>> {
        let chain = cx.chain;
        if let Some(walk) = &chain.queue.walk {
            // An address from an announce could vouch for its own walk.
            if !is_doubted(chain) || cause.is_announce {
                self.put_off(cx, cause, source);
                return Ok(None);
            }
            // A tip that the head names, or that leads on from it, is no old one.
            let is_confirmed = walk.tip == head
                || receipt(cx.records, chain.number, head)?.queued_by == Some(walk.number);
            cause.head_asked.take_if(|_| walk.tip != head);
            let backoff = std::mem::take(&mut self.head);
            let was_vouched = walk.is_vouched;
            self.settle(cx, cause, Some(source), move |txn, chain| {
                if is_confirmed {
                    return txn.accept_walk(chain);
                }
                chain.news.ask_head();
                chain.reject_walk();
                Ok(())
            });
            if was_vouched && !is_confirmed {
                // Two addresses disagree, and may go on doing so.
                self.head = backoff;
                self.head.postpone(cx.output);
            }
            return Ok(None);
        }

        if let Some(announced) = chain.news.announced.as_ref().filter(|_| !cause.is_announce) {
            let is_own = chain.addresses.contains(&chain.addresses.candidates(&announced.addrs)[0]);
            let attempts = if is_own { OWN_ANNOUNCE_ATTEMPTS } else { ANNOUNCE_ATTEMPTS };
            if announced.ad == Some(head) || self.announce.failures >= attempts {
                cause.announced = Some(announced.clone());
            }
        }
        let has_moved = source.addrs != chain.addresses.current.addrs;
        let walk = Walk::begin(cx.records, chain, head, true, cx.output.now.as_secs())?;
        let is_rewind =
            receipt(cx.records, chain.number, head)?.is_known() && !chain.cursor.seeks_resume;
        match walk.filter(|_| !(has_moved && is_rewind)) {
            Some(walk) => self.begin_walk(cx, walk, vec![source], cause),
            // Polling an idle chain writes nothing.
            None if source == chain.addresses.current
                && !chain.news.wants_head()
                && cause.announced.is_none() =>
            {
                self.is_polled = false;
                self.head.clear();
                Ok(None)
            }
            None => {
                self.settle(cx, cause, Some(source), |_, _| Ok(()));
                Ok(None)
            }
        }
    }

    fn take_tip(
        &mut self,
        cx: &mut Context<'_>,
        walk: Walk,
        source: Source,
        block: AdBlock,
        cause: Cause,
    ) -> Result<Option<Search>> {
        let (chain, tip) = (cx.chain, walk.tip);
        match &block.ad {
            // The signed head vouches for its link, if for nothing else.
            _ if walk.is_vouched => {}
            Err(reason) => {
                self.is_polled = true;
                self.refuse(cx, cause, tip, reason.clone());
                return Ok(None);
            }
            Ok(ad) if !walk.trusts(cx.records, chain, ad)? => {
                (self.is_polled, self.is_tip_unproven) = (true, true);
                self.head.hurry();
                let why = "is neither signed by the publisher nor its signed head";
                self.fail(cx, &cause, format!("advertisement {tip} {why}"));
                return Ok(None);
            }
            Ok(ad) if ad.is_removal && chain.is_proven() => {
                let others = chain.addresses.witnesses(cx.output.now.as_secs()).into_iter();
                let others = others.filter(|it| it.addrs != source.addrs);
                let sources: Vec<_> = [source.clone()].into_iter().chain(others).collect();
                if sources.len() > 1 {
                    let fetch = Fetch::search(Resource::Head, sources, cx.output.now);
                    let goal = Goal::ConfirmRemoval(Box::new(walk), source, Box::new(block));
                    return Ok(Some(Search { fetch, goal, cause }));
                }
            }
            Ok(_) => {}
        }
        self.start_walk(cx, walk, source, block, cause)?;
        Ok(None)
    }

    fn start_walk(
        &mut self,
        cx: &mut Context<'_>,
        mut walk: Walk,
        source: Source,
        tip: AdBlock,
        cause: Cause,
    ) -> Result<()> {
        let step = walk.take(cx.chain, cx.settings, tip);
        if let Next::End(ending) = walk.next(cx.records, cx.chain, cx.settings)? {
            walk.ending = Some(ending);
        }
        self.has_followed_announce |= cause.is_announce;
        self.record(cx, walk, vec![step], Some(source), cause);
        Ok(())
    }

    /// Records a new walk, unless another is in hand.
    fn record(
        &mut self,
        cx: &mut Context<'_>,
        walk: Walk,
        steps: Vec<Step>,
        source: Option<Source>,
        cause: Cause,
    ) {
        if cx.chain.queue.walk.is_some() {
            let source = source.unwrap_or_else(|| cx.chain.addresses.current.clone());
            return self.put_off(cx, cause, source);
        }
        report(cx, &walk, &steps);
        self.settle(cx, cause, source, |txn, chain| txn.record_walk(chain, walk, steps));
    }

    /// Commits `change`, with the proof of `source` and the news that is now dealt with.
    fn settle(
        &mut self,
        cx: &mut Context<'_>,
        Cause { announced, head_asked, .. }: Cause,
        source: Option<Source>,
        change: impl FnOnce(&mut Txn<'_>, &mut Chain) -> Applied + Send + Sync + 'static,
    ) {
        let Chain { addresses, news, .. } = cx.chain;
        if head_asked.is_some() {
            self.is_polled = false;
            self.head.clear();
        }
        let source = source.filter(|source| *source != addresses.current);
        let head_asked = head_asked.filter(|asked| *asked > news.head_answered);
        let is_pooled = cx.settings.is_pooled;
        cx.commit(0, move |txn, chain| {
            change(txn, chain)?;
            source.into_iter().for_each(|source| chain.prove(source, is_pooled, txn.now));
            chain.news.announced.take_if(|waiting| Some(&*waiting) == announced.as_ref());
            if let Some(asked) = head_asked {
                chain.news.head_answered = asked;
                chain.news.depth.take_if(|_| asked == chain.news.head_asked);
            }
            Ok(())
        });
    }

    /// Takes only the source from news that must wait for the walk in hand.
    fn put_off(&mut self, cx: &mut Context<'_>, cause: Cause, source: Source) {
        self.backoff(&cause).postpone(cx.output);
        self.is_put_off = true;
        if source != cx.chain.addresses.current {
            self.walker.backoff.hurry();
            let is_pooled = cx.settings.is_pooled;
            cx.note(move |chain, now| chain.prove(source, is_pooled, now));
        }
    }

    fn refuse(&mut self, cx: &mut Context<'_>, cause: Cause, ad: Cid, reason: String) {
        cx.output.report(Event::Failed(format!("advertisement {ad} is not valid: {reason}")));
        self.settle(cx, cause, None, move |_, chain| {
            chain.news.refused = Some((ad, reason));
            Ok(())
        });
    }

    fn fail(&mut self, cx: &mut Context<'_>, cause: &Cause, error: String) {
        // The announce's error says more than that of the head which was asked for in its place.
        if !cause.is_announce && self.announce.is_failing() {
            return self.head.postpone(cx.output);
        }
        self.backoff(cause).fail(cx.output, error);
        // A forged announce may have displaced a real one.
        self.is_polled |= cause.is_announce && cx.chain.is_proven();
    }

    fn backoff(&mut self, cause: &Cause) -> &mut Backoff {
        if cause.is_announce { &mut self.announce } else { &mut self.head }
    }

    /// Some publishers serve no head. Their announces are believed, unless that could undo
    /// something: before an inherited point, an old tip would look like a new chain.
    fn do_without_head(&mut self, cx: &mut Context<'_>, failure: FailureKind) {
        if self.head.failures < HEAD_ATTEMPTS {
            return;
        }
        self.is_polled = false;
        // Silence, or a pause, may be an outage.
        let is_answer = matches!(failure, FailureKind::Absent | FailureKind::Unusable)
            || (failure == FailureKind::Other && self.head.failures >= 3 * HEAD_ATTEMPTS);
        match &cx.chain.queue.walk {
            Some(Walk { ending: Some(ending), .. }) if is_answer && is_doubted(cx.chain) => {
                if !cx.chain.cursor.is_inherited || !matches!(ending, Ending::Start | Ending::Full)
                {
                    cx.commit(0, |txn, chain| txn.accept_walk(chain));
                } else {
                    cx.note(|chain, _| chain.reject_walk());
                }
            }
            None if self.has_followed_announce && cx.chain.news.wants_head() => {
                cx.output.has_succeeded = true;
                let head_asked = Some(cx.chain.news.head_asked);
                let cause = Cause { is_announce: false, announced: None, head_asked };
                self.settle(cx, cause, None, |_, _| Ok(()));
            }
            _ => {}
        }
    }
}

fn search_head(cx: &Context<'_>, sources: Vec<Source>, cause: Cause) -> Search {
    let cause = Cause { head_asked: Some(cx.chain.news.head_asked), ..cause };
    Search { fetch: Fetch::search(Resource::Head, sources, cx.output.now), goal: Goal::Head, cause }
}
