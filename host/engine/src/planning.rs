//! What each publisher needs next, worked out from the facts alone.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use usher_decision::Cause;

use crate::{
    Engine, IndexMap, IndexSet, Time,
    attempts::Action,
    candidates::Subject,
    lineage::{Obstacle, Source},
    marks::Mover,
    pool::{Member, Slot},
    publishers::{Key, Turn},
    time::{Tick, Timer},
};

/// Going over the waiting publishers takes at most a small share of the host's time.
const SWEEP_COST_PER_PUBLISHER: Duration = Duration::from_micros(20);
/// A sweep pauses after this many, so that announces are answered meanwhile.
const SWEEP_BATCH: usize = 10_000;
const SWEEP_BREATHER: Duration = Duration::from_millis(50);
/// A policy that makes a publisher wait is asked again, less and less often, up to this.
const LONGEST_SWEEP_PAUSE: Duration = Duration::from_mins(1);

/// Why a publisher that needs a place has none yet.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Wait {
    /// Placing it could make one holder too many.
    #[error("an indexer that has not been read yet may already hold it")]
    UnreadIndexers,
    /// It lost a holder and may have been moved by hand, or a frozen holder may have thawed.
    #[error("the indexers are being read again, in case one of them has it")]
    Audit,
    /// The successor could not learn where to resume.
    #[error("its former holder {0} is offline, and has the freeze point")]
    SourceOffline(String),
    /// The host is reading that indexer's `/providers`.
    #[error("reading the provider records of {0}")]
    ProviderRecords(String),
    /// It cannot be moved off that indexer just now.
    #[error("its holder {0} is offline, or would not let it go")]
    HolderUnavailable(String),
    /// The operator named a target that cannot take it just now.
    #[error("the indexer that it was to move to cannot take it")]
    TargetUnavailable,
    /// Every indexer is ruled out.
    #[error("no indexer can take it")]
    NoCandidates,
    /// The policy ranked nobody.
    #[error("the policy chose no indexer{}{}", if .0.is_empty() { "" } else { ": " }, .0)]
    PolicyDeclined(String),
    /// The policy gave no valid answer.
    #[error("the policy failed: {0}")]
    PolicyFailed(String),
}

impl Wait {
    /// Whether only asking the policy again can end it.
    fn is_policys(&self) -> bool {
        matches!(self, Self::PolicyDeclined(_) | Self::PolicyFailed(_))
    }
}

pub(crate) enum Need {
    Nothing,
    Wait(Wait),
    ProviderRecords(Slot),
    /// An active holder is to go, and the rest are enough.
    Release(Slot),
    Place(Opening),
}

/// One replica that needs an indexer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Opening {
    pub(crate) cause: Cause,
    pub(crate) origin: Origin,
    /// Set if the choice has been made already.
    pub(crate) target: Option<Slot>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Origin {
    Beginning,
    Frozen(Source),
    /// A holder that will be released once a target has been chosen.
    Active(Slot, Mover),
}

impl Origin {
    pub(crate) fn optional_for(self) -> Option<Mover> {
        match self {
            Self::Active(_, mover) => Some(mover),
            _ => None,
        }
    }
}

/// The order in which publishers get to the policy; greatest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    lane: Lane,
    /// The heaviest publishers choose first, while there is most to choose from.
    rate_bits: u32,
    arrival: Reverse<Tick>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    AskedBefore,
    New,
    Held,
}

#[derive(Default)]
pub(crate) struct Agenda {
    queue: BinaryHeap<(Rank, Key)>,
    pub(crate) asking: usize,
    pub(crate) waiting: IndexMap<Key, Wait>,
    /// Publishers with too many holders, a gap in a line, or a sync error.
    pub(crate) odd: IndexSet<Key>,
    /// When a holder vanished, until every list has been read since.
    audit: Option<Tick>,
    /// Counts changes to the pool and the policy, which an answer may have missed.
    pub(crate) changes: u64,
    last_sweep: Time,
    /// What is left of the sweep under way, last first.
    unswept: Vec<Key>,
    quiet_sweeps: u32,
}

impl Agenda {
    pub(crate) fn queued(&self) -> usize {
        self.queue.len() + self.asking
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.queued() == 0 && self.unswept.is_empty() && self.audit.is_none()
    }

    pub(crate) fn pop(&mut self) -> Option<Key> {
        self.queue.pop().map(|(_, key)| key)
    }
}

impl Engine {
    pub(crate) fn need(&self, key: Key) -> Need {
        let (id, publisher) = (self.publishers.id(key), &self.publishers[key]);
        if !self.settings.allow.admits(&id) || self.pool.entries().is_empty() {
            return Need::Nothing;
        }
        let (cover, wanted) = (publisher.cover(&self.pool), self.replicas_wanted(&id));
        let leaving = if cover >= wanted {
            let Some(leaving) = self.holder_to_leave(key) else { return Need::Nothing };
            Some(leaving)
        } else {
            let can_start = publisher.heard
                || (publisher.orphaned && publisher.latest.is_some())
                || self.marks.moves.contains_key(&id)
                || self.marks.rescues.contains_key(&id)
                || self.marks.resyncs.first(&id).is_some()
                || self.holder_to_leave(key).is_some();
            if !can_start && self.tips(publisher).next().is_none() {
                return Need::Nothing;
            }
            None
        };
        if self.pool.unread() > 0 && cover + self.pool.unread() >= wanted {
            return Need::Wait(Wait::UnreadIndexers);
        }
        if publisher.orphaned && self.agenda.audit.is_some() {
            return Need::Wait(Wait::Audit);
        }
        let mut holders = publisher.holdings.iter().map(|holding| &self.pool[holding.slot]);
        if holders.any(Member::may_have_thawed) {
            return Need::Wait(Wait::Audit);
        }
        let origin = match leaving {
            Some((slot, mover)) => match self.obstacle_to_release(key, slot) {
                Some(need) => return need,
                None if cover > wanted => return Need::Release(slot),
                None => Origin::Active(slot, mover),
            },
            None => match self.source(publisher) {
                Ok(source) => source.map_or(Origin::Beginning, Origin::Frozen),
                Err(Obstacle::PointUnread(slot)) => return Need::ProviderRecords(slot),
                Err(Obstacle::Offline(slot)) => {
                    return Need::Wait(Wait::SourceOffline(self.pool[slot].name().into()));
                }
            },
        };
        self.opening(key, origin)
    }

    fn opening(&self, key: Key, origin: Origin) -> Need {
        let (id, publisher) = (self.publishers.id(key), &self.publishers[key]);
        let subject = Subject { id: &id, publisher, optional_for: origin.optional_for() };
        let order = self.marks.moves.get(&id);
        let cause = match origin {
            Origin::Active(..) => Cause::Move,
            _ if order.is_some() => Cause::Move,
            Origin::Frozen(source) if !self.pool[source.tip].frozen => Cause::Move,
            _ if self.tips(publisher).next().is_some() => Cause::Handoff,
            _ => Cause::New,
        };
        let named = order.and_then(|order| order.to);
        let reserved =
            publisher.attempts.iter().filter(|attempt| attempt.action == Action::Reserve);
        let mut chosen =
            reserved.map(|attempt| attempt.slot).chain(named.and_then(|to| self.pool.find(&to)));
        match chosen.find(|&slot| self.is_safe(subject, slot)) {
            None if named.is_some() && subject.optional_for.is_some() => {
                Need::Wait(Wait::TargetUnavailable)
            }
            None if !self.has_candidate(subject) => Need::Wait(Wait::NoCandidates),
            target => Need::Place(Opening { cause, origin, target }),
        }
    }

    /// Takes the next step for a publisher. Call it whenever a fact about one changes.
    pub(crate) fn review(&mut self, key: Key) {
        self.await_stragglers(key);
        self.advance_move(key);
        self.finish_rescue(key);
        self.resync_where_skipped(key);
        self.advance_resync(key);
        self.note_oddities(key);
        if self.publishers[key].turn != Turn::None {
            return;
        }
        let need = self.need(key);
        if !matches!(need, Need::Place(Opening { target: Some(_), .. })) {
            self.drop_idle_reservations(key, &need);
        }
        match need {
            Need::Nothing => self.stop_waiting(key),
            Need::Wait(wait) => self.wait(key, wait),
            Need::ProviderRecords(slot) => {
                self.wait(key, Wait::ProviderRecords(self.pool[slot].name().into()));
                self.want_providers(slot);
            }
            Need::Release(slot) => {
                self.stop_waiting(key);
                self.release(key, slot);
            }
            Need::Place(opening @ Opening { target: Some(slot), .. }) => {
                self.fill(key, opening, slot)
            }
            // It has had the policy's answer, and waits for a sweep.
            Need::Place(_) if self.agenda.waiting.get(&key).is_some_and(Wait::is_policys) => {}
            Need::Place(_) => {
                self.stop_waiting(key);
                let held = !self.publishers[key].holdings.is_empty();
                self.enqueue(key, if held { Lane::Held } else { Lane::New });
            }
        }
    }

    pub(crate) fn review_all(&mut self, keys: impl IntoIterator<Item = Key>) {
        keys.into_iter().for_each(|key| self.review(key));
    }

    pub(crate) fn review_listed(&mut self, slot: Slot) {
        self.review_all(self.pool[slot].listed.clone());
    }

    fn enqueue(&mut self, key: Key, lane: Lane) {
        let publisher = &mut self.publishers[key];
        publisher.turn = Turn::Queued;
        // The bits of floats that are not negative sort as the floats do.
        let rate_bits = publisher.rate.map_or(0, f32::to_bits);
        self.agenda
            .queue
            .push((Rank { lane, rate_bits, arrival: Reverse(self.ticks.next()) }, key));
    }

    pub(crate) fn wait(&mut self, key: Key, wait: Wait) {
        if self.call_off_rebalancing(key, &wait) {
            return self.stop_waiting(key);
        }
        self.agenda.waiting.insert(key, wait);
        let pause = self.settings.poll_interval * (1 << self.agenda.quiet_sweeps.min(6));
        self.schedule_sweep(pause.min(LONGEST_SWEEP_PAUSE.max(self.settings.poll_interval)));
    }

    pub(crate) fn stop_waiting(&mut self, key: Key) {
        self.agenda.waiting.swap_remove(&key);
    }

    /// Gives every waiting publisher another try, soon.
    pub(crate) fn pool_changed(&mut self) {
        self.agenda.changes += 1;
        self.agenda.quiet_sweeps = 0;
        if !self.agenda.waiting.is_empty() {
            self.schedule_sweep(Duration::ZERO);
        }
    }

    pub(crate) fn schedule_sweep(&mut self, pause: Duration) {
        let rest = SWEEP_COST_PER_PUBLISHER * self.agenda.waiting.len() as u32;
        self.timers.set(Timer::Sweep, (self.now + pause).max(self.agenda.last_sweep + rest));
    }

    pub(crate) fn sweep(&mut self) {
        self.agenda.last_sweep = self.now;
        self.agenda.quiet_sweeps += 1;
        self.agenda.unswept = self.agenda.waiting.keys().copied().collect();
        self.agenda.unswept.sort_unstable_by_key(|&key| Reverse(key));
        self.continue_sweep();
    }

    pub(crate) fn continue_sweep(&mut self) {
        let left = self.agenda.unswept.len().saturating_sub(SWEEP_BATCH);
        if left > 0 {
            self.timers.set(Timer::RestOfSweep, self.now + SWEEP_BREATHER);
        }
        for key in self.agenda.unswept.split_off(left).into_iter().rev() {
            let asked_before = self.agenda.waiting.get(&key).is_some_and(Wait::is_policys);
            match self.publishers[key].turn {
                Turn::None if asked_before => self.enqueue(key, Lane::AskedBefore),
                _ => self.review(key),
            }
        }
    }

    /// Reads every list again before anything that lost a holder is placed.
    pub(crate) fn begin_audit(&mut self) {
        self.agenda.audit = Some(self.ticks.next());
        self.pool.slots().into_iter().for_each(|slot| self.reread(slot));
        self.finish_audit();
    }

    pub(crate) fn finish_audit(&mut self) {
        let Some(begun) = self.agenda.audit else { return };
        if self
            .pool
            .iter()
            .all(|(_, member)| !member.online || member.survey.last_list.tick > begun)
        {
            self.agenda.audit = None;
            self.pool_changed();
        }
    }
}
