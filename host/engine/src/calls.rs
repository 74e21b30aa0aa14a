//! The HTTP requests that the engine asks for, and what comes back.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use usher_ipni::{
    Addr, Announce, Cid, PeerId,
    admin::{Assignment, HandoffRequest, PublisherGaps, PublisherStats, Status},
};

use crate::{
    Engine, IndexMap, Time, errands::Errand, outbox::Target, pool::Slot, publishers::Key,
    time::Tick,
};

/// One request to make. Every call must end in [`Engine::handle_reply`], by its deadline.
#[derive(Clone, Debug)]
pub struct Call {
    /// Names it in the reply.
    pub id: CallId,
    /// The scheme and authority to send it to.
    pub url: Arc<str>,
    /// How long to wait for the whole reply.
    pub deadline: Duration,
    /// What to ask.
    pub request: Request,
}

/// Names a [`Call`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CallId(u64);

/// What a [`Call`] asks. Unless noted, it goes to an admin port and any 2xx is [`Reply::Done`].
#[derive(Clone, Debug)]
pub enum Request {
    /// `GET /status`, for [`Reply::Status`].
    Status,
    /// `GET /ingest/assigned`, for [`Reply::Assigned`]. 204 is an empty list.
    Assigned,
    /// `GET /ingest/preferred`, for [`Reply::Preferred`]. 204 is an empty list.
    Preferred,
    /// `GET /ingest/publishers`, for [`Reply::Stats`].
    Stats,
    /// `GET /ingest/gaps`, for [`Reply::Gaps`].
    Gaps,
    /// `GET /providers` on a find port, for [`Reply::Providers`].
    Providers,
    /// `GET /sync/status/ad/{cid}` on an ingest port, for [`Reply::Indexed`].
    AdStatus(Cid),
    /// `PUT /announce` on an ingest port or a forward URL.
    Announce(Arc<Announce>),
    /// `POST /ingest/assign/{publisher}`.
    Assign(PeerId),
    /// `POST /ingest/handoff/{publisher}`.
    Handoff(PeerId, HandoffRequest),
    /// `PUT /ingest/unassign/{publisher}`.
    Unassign(PeerId),
    /// `PUT /ingest/freeze/{publisher}`.
    FreezePublisher(PeerId),
    /// `POST /ingest/sync/{publisher}?resync=true`. The address, if there is one, is the body, as
    /// a JSON string: a Go indexer does not look one up.
    Resync(PeerId, Option<Addr>),
    /// `DELETE /removeprovider/{provider}`.
    RemoveProvider(PeerId),
    /// `PUT /freeze`.
    Freeze,
    /// `PUT /unfreeze`, with the publishers to resume.
    Unfreeze(Vec<PeerId>),
}

/// A successful reply, decoded.
#[derive(Clone, Debug)]
pub enum Reply {
    /// The request had no body to answer with.
    Done,
    /// The indexer's status.
    Status(Status),
    /// The publishers assigned to it.
    Assigned(Vec<Assignment>),
    /// The unassigned publishers whose data it has.
    Preferred(Vec<PeerId>),
    /// An usher indexer's figures for each publisher.
    Stats(Vec<PublisherStats>),
    /// What an usher indexer lacks of its chains.
    Gaps(Vec<PublisherGaps>),
    /// Its provider records, less those that name no publisher.
    Providers(Vec<ProviderSummary>),
    /// Whether it has indexed the advertisement.
    Indexed(bool),
}

/// What the engine needs from one record of `/providers`.
#[derive(Clone, Debug)]
pub struct ProviderSummary {
    /// `AddrInfo.ID`.
    pub provider: PeerId,
    /// `Publisher.ID`.
    pub publisher: PeerId,
    /// `Publisher.Addrs`.
    pub publisher_addrs: Vec<Addr>,
    /// `LastAdvertisement`.
    pub last_advertisement: Option<Cid>,
    /// `FrozenAtTime`, if there is a `FrozenAt`; `Time(0)` if that has no time.
    pub frozen_at: Option<Time>,
    /// `Lag`.
    pub lag: u64,
    /// `LastError`.
    pub last_error: Option<String>,
}

/// How a call failed. The difference between the variants decides whether it is safe to try
/// another indexer, so when in doubt report [`Lost`](Self::Lost).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// No connection was made, so the request had no effect.
    #[error("{0}")]
    Unreachable(String),
    /// The peer answered with something other than 2xx.
    #[error("status {status}{}{body}", if body.is_empty() { "" } else { ": " })]
    Rejected {
        /// The HTTP status.
        status: u16,
        /// The start of the body, trimmed.
        body: String,
    },
    /// The request may or may not have had its effect: a timeout, a broken connection, or a reply
    /// that makes no sense.
    #[error("{0}")]
    Lost(String),
}

pub(crate) type Outcome = Result<Reply, CallError>;

/// Which part of the engine waits for a call.
pub(crate) enum Purpose {
    Survey(Slot),
    Details { slot: Slot, begun: Tick },
    Gaps(Slot),
    Delivery(Target, PeerId),
    Attempt(Slot, Key),
    Switch(Slot),
    Errand(Slot, Key, Box<Errand>),
}

#[derive(Default)]
pub(crate) struct Calls {
    issued: u64,
    ready: VecDeque<Call>,
    pending: IndexMap<CallId, Purpose>,
}

impl Calls {
    pub(crate) fn send(
        &mut self,
        purpose: Purpose,
        url: &Arc<str>,
        request: Request,
        deadline: Duration,
    ) {
        self.issued += 1;
        let id = CallId(self.issued);
        self.pending.insert(id, purpose);
        self.ready.push_back(Call { id, url: url.clone(), deadline, request });
    }
}

/// For a call that an indexer answers from memory, or after one small write.
pub(crate) const QUICK: Duration = Duration::from_secs(5);
/// For a call whose work grows with the indexer's list. Go's servers give up after as long.
pub(crate) const SLOW: Duration = Duration::from_secs(30);

impl Engine {
    /// The next request to make. The engine bounds how many are out to each peer.
    pub fn poll_call(&mut self) -> Option<Call> {
        self.calls.ready.pop_front()
    }

    /// Takes the end of a call. A second reply to the same call is ignored.
    pub fn handle_reply(&mut self, now: Time, id: CallId, outcome: Result<Reply, CallError>) {
        self.advance(now);
        match self.calls.pending.swap_remove(&id) {
            None => {}
            Some(Purpose::Survey(slot)) => self.survey_answered(slot, outcome),
            Some(Purpose::Details { slot, begun }) => self.details_answered(slot, begun, outcome),
            Some(Purpose::Gaps(slot)) => self.gaps_answered(slot, outcome),
            Some(Purpose::Delivery(target, id)) => self.delivery_answered(target, id, outcome),
            Some(Purpose::Attempt(slot, key)) => self.attempt_answered(slot, key, outcome),
            Some(Purpose::Switch(slot)) => self.switch_answered(slot, outcome),
            Some(Purpose::Errand(slot, key, errand)) => {
                self.errand_answered(slot, key, *errand, outcome)
            }
        }
    }
}
