//! The decision log: each question put to a policy, its answer, and what came of it.

use std::io;
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use usher_sandbox::{Digest, Interface};

use crate::journal::Journal;
use crate::policies::Loaded;
use crate::question::Question;
use crate::state::StateDir;

/// One record. It holds all that the policy saw, so it replays exactly.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Decision<Q: Question> {
    pub(crate) policy: String,
    pub(crate) digest: Digest,
    pub(crate) request: Q,
    pub(crate) answer: Result<Q::Answer, String>,
    pub(crate) outcome: String,
    /// The candidate that was asked to take the publisher.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) chosen: Option<u32>,
    /// The names of indexers that the host did not offer, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) excluded: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) log: Vec<String>,
    pub(crate) fuel: u64,
}

impl<Q: Question> Decision<Q> {
    /// Asks the policy. The outcome is for the caller to fill in.
    pub(crate) fn make(loaded: &Loaded, request: Q) -> Self {
        let call = request.ask(&loaded.policy);
        Self {
            policy: loaded.version.source.clone(),
            digest: loaded.version.digest,
            request,
            answer: call.answer.map_err(|error| error.to_string()),
            outcome: String::new(),
            chosen: None,
            excluded: Vec::new(),
            log: call.log,
            fuel: call.fuel,
        }
    }
}

/// A journal for each kind of decision, so that the freeze policy's verdict after every poll
/// cannot push out placements.
pub(crate) struct DecisionLog([Journal; 3]);

impl DecisionLog {
    pub(crate) fn new(state: &StateDir, max_bytes: u64) -> Self {
        Self(Interface::ALL.map(|kind| {
            Journal::new(state.path("decisions").join(kind.name()), share(kind, max_bytes))
        }))
    }

    pub(crate) fn resize(&self, max_bytes: u64) {
        for (kind, journal) in Interface::ALL.into_iter().zip(&self.0) {
            journal.resize(share(kind, max_bytes));
        }
    }

    /// Blocks rather than lose a record.
    pub(crate) fn append<Q: Question>(&self, decision: &Decision<Q>) {
        let journal = &self.0[Q::KIND as usize];
        journal.wait_for_room();
        journal.append(decision.request.subject(), decision);
    }

    /// Visits decisions from the newest back: all, or those about one publisher.
    pub(crate) fn read<Q: Question>(
        &self,
        publisher: Option<&str>,
        mut visit: impl FnMut(Decision<Q>) -> ControlFlow<()>,
    ) -> io::Result<()> {
        self.0[Q::KIND as usize].read(publisher, |decision: Decision<Q>| {
            match publisher.is_none_or(|id| id == decision.request.subject()) {
                true => visit(decision),
                false => ControlFlow::Continue(()),
            }
        })
    }

    pub(crate) fn journals(&self) -> impl Iterator<Item = &Journal> {
        self.0.iter()
    }
}

fn share(kind: Interface, max_bytes: u64) -> u64 {
    let sixteenths = match kind {
        Interface::Placement => 12,
        Interface::Freeze => 3,
        Interface::Rebalance => 1,
    };
    max_bytes / 16 * sixteenths
}
