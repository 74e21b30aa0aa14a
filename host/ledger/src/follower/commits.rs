//! Changes that are sent but have not landed.

use std::collections::VecDeque;

/// How far a follower runs ahead of the disk.
const MAX_CHANGES: usize = 256;
const MAX_MULTIHASHES: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum LaneId {
    News,
    Queue,
    Gaps,
    Pass,
}

#[derive(Default)]
pub(super) struct Commits {
    /// Whose each is, and how many multihashes it stores. Oldest first.
    waiting: VecDeque<(LaneId, usize)>,
    lanes: [Load; 4],
}

#[derive(Default)]
struct Load {
    changes: usize,
    multihashes: usize,
    /// One has changed nothing, so the lane's plan is void.
    is_void: bool,
}

impl Commits {
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn send(&mut self, lane: LaneId, multihashes: usize) {
        self.waiting.push_back((lane, multihashes));
        let load = &mut self.lanes[lane as usize];
        (load.changes, load.multihashes) = (load.changes + 1, load.multihashes + multihashes);
    }

    pub(super) fn land(&mut self, is_applied: bool) {
        let (lane, multihashes) = self.waiting.pop_front().expect("a change was sent");
        let load = &mut self.lanes[lane as usize];
        (load.changes, load.multihashes) = (load.changes - 1, load.multihashes - multihashes);
        load.is_void |= !is_applied;
    }

    pub(super) fn have_landed(&self, lane: LaneId) -> bool {
        self.lanes[lane as usize].changes == 0
    }

    pub(super) fn have_room(&self, lane: LaneId) -> bool {
        let load = &self.lanes[lane as usize];
        load.changes < MAX_CHANGES && load.multihashes <= MAX_MULTIHASHES
    }

    /// Whether the lane must drop its plan. It says so once.
    pub(super) fn take_void(&mut self, lane: LaneId) -> bool {
        std::mem::take(&mut self.lanes[lane as usize].is_void)
    }
}
