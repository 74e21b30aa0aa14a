//! The requests under way to one publisher, and what their replies say of it as a whole.

use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use usher_ipni::Addr;

use super::output::Output;
use super::protocol::{
    Action, Content, Event, Failure, FailureKind, Request, RequestId, Resource, Served,
};
use super::view::View;

/// A longer `Retry-After` is cut to this.
pub(super) const MAX_PAUSE: Duration = Duration::from_secs(3600);
/// A probe that takes this long gives way to one for the head.
const PROBE_PATIENCE: Duration = Duration::from_secs(5);

type Reply = Result<Served, Failure>;

#[derive(Default)]
pub(super) struct Requests {
    calls: Vec<Call>,
    /// Requests are numbered from 1, in the order that they are sent.
    last_sent: u64,
    last_served: u64,
    probe: Option<Probe>,
    /// The first request of the last probe that found nothing served.
    failed_probe: u64,
    /// One for all requests, and one for those in the background, which must not delay the others.
    pauses: [Option<Pause>; 2],
    /// The quickest that the publisher has replied.
    pub(super) latency: Option<Duration>,
    /// How large its blocks of entries have lately been.
    pub(super) block_bytes: Option<usize>,
}

/// A request that is wanted for as long as this is kept.
pub(super) struct Ticket {
    id: RequestId,
    _is_wanted: Arc<()>,
}

/// A moment in the order of requests.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark(u64);

struct Call {
    id: RequestId,
    ticket: Weak<()>,
    request: Request,
    is_background: bool,
    /// It goes to the publisher's own address, as far as anything is known of that.
    is_to_publisher: bool,
    reply: Option<Reply>,
}

/// Asks for something that was served before, to tell one failing block from an outage.
struct Probe {
    first: u64,
    ticket: Ticket,
    /// Until when it waits for the tip. After that it asks for the head.
    tip_deadline: Option<Duration>,
}

struct Pause {
    addrs: Vec<Addr>,
    until: Duration,
    is_reported: bool,
}

impl Requests {
    pub(super) fn send(
        &mut self,
        request: Request,
        is_background: bool,
        view: &View,
        output: &mut Output,
    ) -> Ticket {
        self.last_sent += 1;
        let (id, is_wanted) = (RequestId(self.last_sent), Arc::new(()));
        let is_to_publisher =
            !view.chain.is_proven() || request.sources[0].addrs == view.sources[0].addrs;
        output.actions.push(Action::Fetch(id, request.clone()));
        let ticket = Arc::downgrade(&is_wanted);
        self.calls.push(Call { id, ticket, request, is_background, is_to_publisher, reply: None });
        Ticket { id, _is_wanted: is_wanted }
    }

    pub(super) fn handle_reply(&mut self, id: RequestId, reply: Reply, now: Duration) {
        let Some(call) = self.calls.iter_mut().find(|call| call.id == id) else { return };
        match &reply {
            Ok(Served { source: Some(_), latency, content }) if call.is_to_publisher => {
                self.last_served = self.last_served.max(id.0);
                self.latency = Some(self.latency.map_or(*latency, |least| least.min(*latency)));
                if let Content::Entries(Ok(entries)) = content {
                    self.block_bytes = Some(entries.bytes.max(self.block_bytes.unwrap_or(0) / 2));
                }
            }
            // If the whole publisher is unavailable, the probe that follows says so.
            Err(Failure { kind: FailureKind::Unavailable(_), .. })
                if matches!(call.request.resource, Resource::Entries(_)) => {}
            Err(Failure {
                kind: FailureKind::RetryAfter(wait) | FailureKind::Unavailable(wait),
                ..
            }) if call.is_to_publisher => {
                let (addrs, until) =
                    (call.request.sources[0].addrs.clone(), now + MAX_PAUSE.min(*wait));
                let pause = &mut self.pauses[usize::from(call.is_background)];
                if pause.as_ref().is_none_or(|pause| pause.addrs != addrs || pause.until < until) {
                    *pause = Some(Pause { addrs, until, is_reported: false });
                }
            }
            _ => {}
        }
        call.reply = Some(reply);
    }

    pub(super) fn take_reply(&mut self, ticket: &Ticket) -> Option<Reply> {
        let index =
            self.calls.iter().position(|call| call.id == ticket.id && call.reply.is_some())?;
        self.calls.swap_remove(index).reply
    }

    pub(super) fn promote(&mut self, ticket: &Ticket, output: &mut Output) {
        if self.calls.iter().any(|call| call.id == ticket.id && call.reply.is_none()) {
            output.actions.push(Action::Promote(ticket.id));
        }
    }

    pub(super) fn cancel_unwanted(&mut self, output: &mut Output) {
        let unwanted = self.calls.extract_if(.., |call| call.ticket.strong_count() == 0);
        let unanswered = unwanted.filter(|call| call.reply.is_none());
        output.actions.extend(unanswered.map(|call| Action::Cancel(call.id)));
        if self.calls.is_empty() {
            self.calls.shrink_to_fit();
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.calls.iter().any(|call| call.reply.is_none())
    }

    /// Until when the server at `addrs` has asked not to be called.
    pub(super) fn paused_until(&self, addrs: &[Addr], is_background: bool) -> Duration {
        let pauses = self.pauses[..=usize::from(is_background)].iter().flatten();
        pauses
            .filter(|pause| pause.addrs == addrs)
            .map(|pause| pause.until)
            .max()
            .unwrap_or_default()
    }

    /// Reports a pause that keeps new work waiting for long, once.
    pub(super) fn report_pause(&mut self, output: &mut Output) {
        if let Some(pause) = &mut self.pauses[0]
            && pause.until > output.now + PROBE_PATIENCE
            && !std::mem::replace(&mut pause.is_reported, true)
        {
            let seconds = (pause.until - output.now).as_secs_f64().round();
            output.report(Event::Retrying(format!(
                "the publisher has asked for a pause of {seconds} s"
            )));
        }
    }

    pub(super) fn is_paused(&self, now: Duration) -> bool {
        self.pauses.iter().flatten().any(|pause| pause.until > now)
    }

    pub(super) fn mark(&self) -> Mark {
        Mark(self.last_sent)
    }

    /// Whether the publisher has served a request sent after `mark`. If there has been none, this
    /// sends one to find out.
    pub(super) fn has_served_since(
        &mut self,
        mark: Mark,
        view: &View,
        output: &mut Output,
    ) -> Poll<bool> {
        if self.last_served > mark.0 || self.failed_probe > mark.0 {
            return Poll::Ready(self.last_served > mark.0);
        }
        let pause = self.paused_until(&view.sources[0].addrs, false);
        if self.probe.is_none() && output.has_come(pause) {
            let tip = view.chain.queue.walk.as_ref().map(|walk| walk.tip).or(view.chain.cursor.tip);
            self.send_probe(
                self.last_sent + 1,
                tip.map_or(Resource::Head, Resource::Ad),
                view,
                output,
            );
        }
        Poll::Pending
    }

    pub(super) fn poll_probe(&mut self, view: &View, output: &mut Output) {
        let Some(probe) = self.probe.take() else { return };
        let has_failed = match self.take_reply(&probe.ticket) {
            Some(Ok(_)) if self.last_served >= probe.first => return,
            Some(_) => true,
            None if self.last_served >= probe.first => return,
            None => probe.tip_deadline.is_some_and(|deadline| output.has_come(deadline)),
        };
        let is_paused = self.paused_until(&view.sources[0].addrs, false) > output.now;
        match (has_failed, probe.tip_deadline) {
            (false, _) => self.probe = Some(probe),
            (true, Some(_)) if !is_paused => {
                self.send_probe(probe.first, Resource::Head, view, output)
            }
            (true, _) => self.failed_probe = probe.first,
        }
    }

    pub(super) fn drop_probe(&mut self) {
        self.probe = None;
    }

    fn send_probe(&mut self, first: u64, resource: Resource, view: &View, output: &mut Output) {
        let sources = view.sources.clone();
        let request = Request {
            resource,
            sources,
            is_search: false,
            stranger_patience: None,
            is_ahead: false,
        };
        let tip_deadline = (resource != Resource::Head).then(|| output.now + PROBE_PATIENCE);
        tip_deadline.inspect(|deadline| _ = output.has_come(*deadline));
        let ticket = self.send(request, false, view, output);
        self.probe = Some(Probe { first, ticket, tip_deadline });
    }
}
