//! The announces owed to one target, and when to try them.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use usher_ipni::{Announce, PeerId};

use crate::{IndexMap, Time, announces::weight, pool::Slot};

/// The most announces out to one target at once. Each takes a connection, and a holder is one of
/// many that hear only their own share.
const HOLDER_WINDOW: usize = 8;
const FORWARD_WINDOW: usize = 32;
/// After this many first tries fail in a row, the fault lies with the target, not the announces.
const FAILURES_BEFORE_PAUSE: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A target that has only failed for this long holds up neither new announces nor a shutdown.
pub(crate) const DEAD_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Target {
    Forward(u32),
    Holder(Slot),
}

impl From<Slot> for Target {
    fn from(slot: Slot) -> Self {
        Self::Holder(slot)
    }
}

/// Earlier lanes go first, so that neither a flood of new publishers nor an announce that the target
/// chokes on delays the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Known,
    New,
    Retry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Receipt {
    Delivered,
    /// The target is well, but does not want it.
    Refused,
    Failed,
}

struct Parcel {
    announce: Arc<Announce>,
    lane: Lane,
}

/// Consecutive failures, and when to try again.
#[derive(Default)]
struct Backoff {
    failures: u32,
    until: Time,
}

impl Backoff {
    fn fail(&mut self, now: Time) {
        // Calls that were out together fail together, and lengthen the pause only once.
        if now >= self.until {
            self.until = now + (FIRST_PAUSE * (1 << self.failures.min(5))).min(LONGEST_PAUSE);
            self.failures += 1;
        }
    }
}

/// Holds at most one waiting announce for each publisher, and never has two of one publisher out at
/// once: an indexer acts on the last that it hears.
#[derive(Default)]
pub(crate) struct Outbox {
    pub(crate) url: Arc<str>,
    waiting: IndexMap<PeerId, Parcel>,
    lanes: [VecDeque<PeerId>; 3],
    sending: IndexMap<PeerId, Parcel>,
    bytes: usize,
    failed_first_tries: u32,
    first_tries: Backoff,
    retries: Backoff,
    pub(crate) failing: Option<(Time, String)>,
    /// Whether announces have been evicted since the target last took one.
    pub(crate) has_missed: bool,
}

impl Outbox {
    pub(crate) fn owed(&self) -> usize {
        self.waiting.len() + self.sending.len()
    }

    pub(crate) fn is_dead(&self, now: Time) -> bool {
        self.failing.as_ref().is_some_and(|&(since, _)| now - since >= DEAD_AFTER)
    }

    /// When a pause ends, if anything waits for that.
    pub(crate) fn resumes_at(&self, now: Time) -> Option<Time> {
        let pauses = [self.first_tries.until, self.retries.until];
        pauses.into_iter().filter(|&until| until > now && !self.waiting.is_empty()).min()
    }

    fn push(&mut self, parcel: Parcel) {
        let (publisher, lane) = (parcel.announce.publisher, parcel.lane);
        self.bytes += weight(&parcel.announce);
        match self.waiting.get_mut(&publisher) {
            Some(older) => {
                self.bytes -= weight(&older.announce);
                *older = Parcel { lane: older.lane, ..parcel };
            }
            None => {
                self.waiting.insert(publisher, parcel);
                if !self.sending.contains_key(&publisher) {
                    self.lanes[lane as usize].push_back(publisher);
                }
            }
        }
    }

    fn take(&mut self, publisher: &PeerId) -> Option<Parcel> {
        let parcel = self.waiting.swap_remove(publisher)?;
        self.bytes -= weight(&parcel.announce);
        Some(parcel)
    }

    /// While paused, a lane sends nothing; after the pause it sends one announce at a time.
    fn is_open(&self, lane: Lane, now: Time) -> bool {
        let retrying = |parcel: &Parcel| parcel.lane == Lane::Retry;
        match lane {
            Lane::Retry if self.retries.failures == 0 => true,
            Lane::Retry => now >= self.retries.until && !self.sending.values().any(retrying),
            _ if self.failed_first_tries < FAILURES_BEFORE_PAUSE => true,
            _ => now >= self.first_tries.until && self.sending.values().all(retrying),
        }
    }

    fn next(&mut self, now: Time, window: usize) -> Option<Arc<Announce>> {
        for lane in [Lane::Known, Lane::New, Lane::Retry] {
            while self.sending.len() < window && self.is_open(lane, now) {
                let Some(publisher) = self.lanes[lane as usize].pop_front() else { break };
                // A lane may still name a publisher whose announce was cancelled.
                if !self.sending.contains_key(&publisher)
                    && let Some(parcel) = self.take(&publisher)
                {
                    let announce = parcel.announce.clone();
                    self.sending.insert(publisher, parcel);
                    return Some(announce);
                }
            }
        }
        None
    }

    fn finish(&mut self, now: Time, publisher: PeerId, receipt: Receipt) {
        let Some(parcel) = self.sending.swap_remove(&publisher) else { return };
        let failed = receipt == Receipt::Failed;
        if !failed {
            (self.failed_first_tries, self.first_tries) = (0, Backoff::default());
        } else if parcel.lane != Lane::Retry {
            self.failed_first_tries += 1;
            self.first_tries.fail(now);
        }
        if failed {
            self.retries.fail(now);
        } else if parcel.lane == Lane::Retry {
            self.retries = Backoff::default();
        }
        match self.waiting.get(&publisher) {
            Some(newer) => self.lanes[newer.lane as usize].push_back(publisher),
            None if failed => self.push(Parcel { lane: Lane::Retry, ..parcel }),
            None => {}
        }
    }

    /// Drops the announces that would be sent last until `bytes` are free, and names their publishers.
    fn evict(&mut self, bytes: usize) -> Vec<PeerId> {
        let (keep, mut evicted) = (self.bytes.saturating_sub(bytes), Vec::new());
        for lane in [Lane::New, Lane::Retry, Lane::Known] {
            while self.bytes > keep
                && let Some(publisher) = self.lanes[lane as usize].pop_front()
            {
                evicted.extend(self.take(&publisher).map(|_| publisher));
            }
        }
        self.has_missed |= !evicted.is_empty();
        evicted
    }
}

/// Every target's outbox, and the memory that they take together.
#[derive(Default)]
pub(crate) struct Outboxes {
    by_target: IndexMap<Target, Outbox>,
    forwards: Vec<Target>,
    forwards_ever: u32,
    bytes: usize,
}

impl Outboxes {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Target, &Outbox)> {
        self.by_target.iter().map(|(&target, outbox)| (target, outbox))
    }

    pub(crate) fn get(&self, target: Target) -> Option<&Outbox> {
        self.by_target.get(&target)
    }

    pub(crate) fn forwards(&self) -> &[Target] {
        &self.forwards
    }

    /// A URL that stays keeps what it is owed.
    pub(crate) fn set_forwards(&mut self, urls: &[Arc<str>]) {
        for target in std::mem::take(&mut self.forwards) {
            match urls.contains(&self.by_target[&target].url) {
                true => self.forwards.push(target),
                false => self.close(target),
            }
        }
        for url in urls {
            if !self.forwards.iter().any(|target| self.by_target[target].url == *url) {
                self.forwards_ever += 1;
                self.forwards.push(Target::Forward(self.forwards_ever));
                self.open(Target::Forward(self.forwards_ever), url);
            }
        }
    }

    pub(crate) fn open(&mut self, target: Target, url: &Arc<str>) {
        let outbox = self.by_target.entry(target).or_default();
        if outbox.url != *url {
            (outbox.url, outbox.failing) = (url.clone(), None);
        }
    }

    pub(crate) fn close(&mut self, target: Target) {
        self.bytes -= self.by_target.swap_remove(&target).map_or(0, |outbox| outbox.bytes);
    }

    pub(crate) fn push(&mut self, target: Target, announce: Arc<Announce>, lane: Lane) {
        self.edit(target, |outbox| outbox.push(Parcel { announce, lane }));
    }

    /// The announce of this publisher's that the target is about to get.
    pub(crate) fn waiting(&self, target: Target, publisher: &PeerId) -> Option<&Announce> {
        Some(&self.get(target)?.waiting.get(publisher)?.announce)
    }

    /// Whether there is one, or one is on its way.
    pub(crate) fn is_pending(&self, target: Target, publisher: &PeerId) -> bool {
        self.waiting(target, publisher).is_some()
            || self.get(target).is_some_and(|outbox| outbox.sending.contains_key(publisher))
    }

    pub(crate) fn cancel(&mut self, target: Target, publisher: &PeerId) {
        self.edit(target, |outbox| outbox.take(publisher));
    }

    pub(crate) fn cancel_where(&mut self, unwanted: impl Fn(&PeerId) -> bool) {
        for target in self.by_target.keys().copied().collect::<Vec<_>>() {
            let waiting = self.by_target[&target].waiting.keys().copied();
            for publisher in waiting.filter(&unwanted).collect::<Vec<_>>() {
                self.cancel(target, &publisher);
            }
        }
    }

    pub(crate) fn next(&mut self, target: Target, now: Time) -> Option<Arc<Announce>> {
        let window = match target {
            Target::Holder(_) => HOLDER_WINDOW,
            Target::Forward(_) => FORWARD_WINDOW,
        };
        self.edit(target, |outbox| outbox.next(now, window))?
    }

    pub(crate) fn finish(
        &mut self,
        target: Target,
        now: Time,
        publisher: PeerId,
        receipt: Receipt,
    ) {
        self.edit(target, |outbox| outbox.finish(now, publisher, receipt));
    }

    pub(crate) fn evict(&mut self, target: Target, bytes: usize) -> Vec<PeerId> {
        self.edit(target, |outbox| outbox.evict(bytes)).unwrap_or_default()
    }

    pub(crate) fn edit<T>(
        &mut self,
        target: Target,
        change: impl FnOnce(&mut Outbox) -> T,
    ) -> Option<T> {
        let outbox = self.by_target.get_mut(&target)?;
        self.bytes -= outbox.bytes;
        let result = change(outbox);
        self.bytes += outbox.bytes;
        Some(result)
    }
}

#[cfg(test)]
mod tests;
