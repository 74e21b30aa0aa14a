//! What a lane has to work with.

use super::commits::{Commits, LaneId};
use super::output::Output;
use super::protocol::{Action, Commit};
use super::requests::Requests;
use super::view::View;
use crate::rules::Applied;
use crate::state::Chain;
use crate::{Change, Records, Result, Settings, Time, Txn};

/// Work counts as bulk from either of these sizes.
const BULK_STEPS: u64 = 16;
const BULK_MULTIHASHES: usize = 1024;

pub(super) trait Lane {
    /// Does all that can be done now.
    fn poll(&mut self, cx: &mut Context<'_>) -> Result<()>;

    /// Drops the work in hand, and with it the requests.
    fn reset(&mut self);

    /// Cuts any back-off short.
    fn hurry(&mut self);

    /// Whether it has no work in hand, and no back-off to remember.
    fn is_at_rest(&self) -> bool;
}

pub(super) struct Context<'a> {
    pub(super) records: &'a dyn Records,
    pub(super) settings: &'a Settings,
    pub(super) chain: &'a Chain,
    pub(super) view: &'a View,
    pub(super) lane: LaneId,
    pub(super) requests: &'a mut Requests,
    pub(super) commits: &'a mut Commits,
    pub(super) output: &'a mut Output,
}

impl Context<'_> {
    pub(super) fn run(&mut self, id: LaneId, lane: &mut dyn Lane) -> Result<()> {
        self.lane = id;
        if self.commits.take_void(id) {
            lane.reset();
        }
        lane.poll(self)
    }

    /// Whether the records show all that this lane has done, so that it can plan more.
    pub(super) fn can_plan(&self) -> bool {
        self.commits.have_landed(self.lane) && !self.output.is_yielding
    }

    pub(super) fn can_commit(&self) -> bool {
        self.commits.have_room(self.lane)
    }

    pub(super) fn is_background(&self) -> bool {
        matches!(self.lane, LaneId::Gaps | LaneId::Pass)
    }

    /// Commits a change to the chain's own record, which cannot be stale within its epoch.
    pub(super) fn note(&mut self, change: impl FnOnce(&mut Chain, Time) + Send + Sync + 'static) {
        self.commit(0, |txn, chain| {
            change(chain, txn.now);
            Ok(())
        });
    }

    pub(super) fn commit(
        &mut self,
        multihashes: usize,
        make: impl FnOnce(&mut Txn<'_>, &mut Chain) -> Applied + Send + Sync + 'static,
    ) {
        let is_bulk = self.is_background()
            || multihashes >= BULK_MULTIHASHES
            || self.chain.lag() >= BULK_STEPS;
        self.commits.send(self.lane, multihashes);
        let change = Change::new(self.chain, make);
        self.output.actions.push(Action::Commit(Commit { change, is_bulk }));
    }
}
