//! Indexers and publishers on a made-up clock, with replies and commits that take their time.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use usher_ipni::admin::{Coverage, HandoffRequest};
use usher_ipni::find::AdStatus;
use usher_ipni::{Cid, PeerId};
use usher_ledger::{
    Action, Chain, Change, CommitError, Event, Failure, FailureKind, Follower, HandoffState, Query,
    Refusal, Request, RequestId, Resource, Served, Settings, Source, SyncOrder, Txn,
};

use crate::publisher::{Published, Publisher};
use crate::store::Store;

pub(crate) const INDEXERS: usize = 3;
/// More events than this in one run are a livelock.
const MAX_EVENTS: u64 = 3_000_000;

pub(crate) struct World {
    pub(crate) now: Duration,
    pub(crate) rng: ChaCha8Rng,
    pub(crate) publishers: Vec<Publisher>,
    pub(crate) stores: [Store; INDEXERS],
    /// For each publisher, the indexer that is not frozen for it.
    pub(crate) active: Vec<usize>,
    pub(crate) settings: Settings,
    pub(crate) max_latency: Duration,
    pub(crate) write_failure_rate: f64,
    pub(crate) sabotage: Option<Sabotage>,
    pub(crate) events: Vec<Event>,
    pub(crate) trace: bool,
    tasks: BTreeMap<TaskId, Task>,
    due: BTreeMap<(Duration, u64), (TaskId, u64, Due)>,
    sequence: u64,
}

/// A bug planted at the edge of the ledger.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sabotage {
    LoseRecords(u8),
    StripFromHandoff(&'static str),
    IgnoreRetryAfter,
    /// A block that is not found is taken to be malformed, and so is never asked for again.
    Believe404,
}

/// An indexer and a publisher.
type TaskId = (usize, usize);

struct Task {
    follower: Follower,
    /// Tells it from the tasks that it took the place of.
    number: u64,
    wanted: HashSet<RequestId>,
    changes: VecDeque<Change>,
    /// Changes land in order.
    lands_at: Duration,
    wake_at: Option<Duration>,
    not_before: HashMap<Resource, Duration>,
}

enum Due {
    Reply(RequestId, Resource, Box<Result<Served, Failure>>),
    Write,
    Landed(Result<(), CommitError>),
    Wake,
}

impl World {
    /// Every publisher is assigned to the first indexer.
    pub(crate) fn new(seed: u64, publishers: u8) -> Self {
        let mut world = Self {
            now: Duration::from_secs(1_000_000),
            rng: ChaCha8Rng::seed_from_u64(seed),
            publishers: (1..=publishers).map(Publisher::new).collect(),
            stores: Default::default(),
            active: vec![0; publishers.into()],
            settings: Settings { is_pooled: true, ..Settings::default() },
            max_latency: Duration::from_millis(20),
            write_failure_rate: 0.0,
            sabotage: None,
            events: Vec::new(),
            trace: std::env::var_os("USHER_TRACE").is_some(),
            tasks: BTreeMap::new(),
            due: BTreeMap::new(),
            sequence: 0,
        };
        for publisher in 0..publishers.into() {
            world.command((0, publisher), |txn, id| txn.assign(id)).unwrap();
        }
        world
    }

    pub(crate) fn chain(&self, (indexer, publisher): TaskId) -> Option<Chain> {
        self.stores[indexer].chain(self.publishers[publisher].id).unwrap()
    }

    pub(crate) fn holders(&self, publisher: usize) -> Vec<usize> {
        (0..INDEXERS).filter(|&indexer| self.chain((indexer, publisher)).is_some()).collect()
    }

    pub(crate) fn coverage(&self, publisher: usize) -> Coverage {
        self.chain((self.active[publisher], publisher)).unwrap().coverage()
    }

    pub(crate) fn status(&self, indexer: usize, ad: &Published) -> AdStatus {
        self.stores[indexer].ad_status(ad.cid).unwrap()
    }

    /// Whether the pool has all the multihashes of `ad`.
    pub(crate) fn holds(&self, ad: &Published) -> bool {
        ad.keys().all(|key| self.stores.iter().any(|store| !store.look_up(key).is_empty()))
    }

    pub(crate) fn holds_none(&self, ad: &Published) -> bool {
        ad.keys().all(|key| self.stores.iter().all(|store| store.look_up(key).is_empty()))
    }

    /// Commits a change to a chain, and tells its follower.
    pub(crate) fn command<T>(
        &mut self,
        id: TaskId,
        change: impl FnOnce(&mut Txn<'_>, PeerId) -> usher_ledger::Result<Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        let publisher = self.publishers[id.1].id;
        let answer = self.stores[id.0].change(self.now.as_secs(), |txn| change(txn, publisher));
        if self.trace {
            println!("{:?} {id:?} commanded {:?}", self.now, self.chain(id));
        }
        self.signal(id, Follower::handle_news);
        answer
    }

    pub(crate) fn announce_to(&mut self, id: TaskId, ad: Cid) {
        let addrs = vec![self.publishers[id.1].addr.clone()];
        self.command(id, |txn, publisher| txn.announce(publisher, ad, addrs, true)).unwrap();
    }

    /// Announces the head to every holder.
    pub(crate) fn announce(&mut self, publisher: usize) {
        let Publisher { ads, head, .. } = &self.publishers[publisher];
        let head = ads[head.unwrap()].cid;
        self.holders(publisher).into_iter().for_each(|it| self.announce_to((it, publisher), head));
    }

    pub(crate) fn order(&mut self, id: TaskId, order: SyncOrder) {
        self.command(id, |txn, publisher| txn.order_sync(publisher, order, true)).unwrap();
    }

    pub(crate) fn resync(&mut self, id: TaskId) {
        self.order(id, SyncOrder { resync: true, ..SyncOrder::default() });
    }

    pub(crate) fn freeze(&mut self, indexer: usize) {
        self.stores[indexer].change(self.now.as_secs(), |txn| txn.freeze("a test".into()));
        (0..self.publishers.len()).for_each(|it| self.signal((indexer, it), Follower::handle_news));
    }

    pub(crate) fn unfreeze(&mut self, indexer: usize) {
        let publishers = self.publishers.iter().zip(&self.active);
        let resume = publishers.filter(|(_, active)| **active == indexer).map(|(it, _)| it.id);
        let resume = resume.collect();
        self.stores[indexer].change(self.now.as_secs(), |txn| txn.unfreeze(Some(&resume)));
        (0..self.publishers.len()).for_each(|it| self.signal((indexer, it), Follower::handle_news));
    }

    /// Freezes the publisher where it is active, and has `to` take over, unless that is frozen.
    pub(crate) fn hand_off(&mut self, publisher: usize, to: usize) {
        if self.stores[to].node().unwrap().frozen.is_some() {
            return;
        }
        let from = self.active[publisher];
        self.command((from, publisher), |txn, id| txn.freeze_publisher(id)).unwrap();
        let state = HandoffState::of(&self.stores[from], self.publishers[publisher].id).unwrap();
        let mut state = serde_json::to_value(state).unwrap();
        if let Some(Sabotage::StripFromHandoff(field)) = self.sabotage {
            state.as_object_mut().unwrap().remove(field);
        }
        let state = serde_json::from_str(&state.to_string()).unwrap();
        self.take_over((to, publisher), (from != to).then_some(state));
    }

    pub(crate) fn take_over(&mut self, id: TaskId, state: Option<HandoffState>) {
        let request = HandoffRequest { frozen_id: None, frozen_url: String::new(), turn: 0 };
        self.command(id, |txn, publisher| txn.take_over(publisher, &request, state)).unwrap();
        self.active[id.1] = id.0;
    }

    /// All that is not committed is lost. As it starts, an indexer polls every publisher.
    pub(crate) fn restart(&mut self, indexer: usize) {
        self.tasks.retain(|id, _| id.0 != indexer);
        (0..self.publishers.len()).for_each(|publisher| self.poll((indexer, publisher)));
    }

    pub(crate) fn poll(&mut self, id: TaskId) {
        let is_proven = self.chain(id).is_some_and(|chain| chain.is_proven());
        self.signal(id, if is_proven { Follower::handle_poll } else { |_| {} });
    }

    pub(crate) fn signal(&mut self, id: TaskId, signal: fn(&mut Follower)) {
        self.sequence += 1;
        let task = self.tasks.entry(id).or_insert_with(|| Task {
            follower: Follower::new(self.publishers[id.1].id, Arc::new(self.settings.clone())),
            number: self.sequence,
            wanted: HashSet::new(),
            changes: VecDeque::new(),
            lands_at: self.now,
            wake_at: None,
            not_before: HashMap::new(),
        });
        signal(&mut task.follower);
        self.drive(id);
    }

    pub(crate) fn run_for(&mut self, time: Duration) {
        let (end, mut events) = (self.now + time, 0);
        while let Some(next) = self.due.first_entry().filter(|next| next.key().0 <= end) {
            let ((at, _), (id, number, due)) = next.remove_entry();
            self.now = self.now.max(at);
            if self.tasks.get(&id).is_some_and(|task| task.number == number) {
                self.deliver(id, at, due);
            }
            events += 1;
            assert!(events < MAX_EVENTS, "the followers never come to rest");
        }
        self.now = end;
    }

    pub(crate) fn run_seconds(&mut self, seconds: u64) {
        self.run_for(Duration::from_secs(seconds));
    }

    fn deliver(&mut self, id: TaskId, at: Duration, due: Due) {
        let task = self.tasks.get_mut(&id).unwrap();
        match due {
            Due::Reply(request, resource, mut reply) => {
                if !task.wanted.remove(&request) {
                    return;
                }
                if let Err(Failure { kind: kind @ FailureKind::RetryAfter(_), .. }) = &mut *reply {
                    let FailureKind::RetryAfter(wait) = *kind else { unreachable!() };
                    task.not_before.insert(resource, self.now + wait);
                    if self.sabotage == Some(Sabotage::IgnoreRetryAfter) {
                        *kind = FailureKind::Other;
                    }
                }
                task.follower.handle_reply(request, *reply, self.now);
            }
            Due::Write => {
                let change = task.changes.pop_front().unwrap();
                let result = match self.rng.random_bool(self.write_failure_rate) {
                    true => Err(CommitError::Failed("the disk failed".into())),
                    false => self.stores[id.0]
                        .change(self.now.as_secs(), |txn| txn.apply(change))
                        .map_err(|_| CommitError::Stale),
                };
                if self.trace {
                    println!("{:?} {id:?} {result:?} {:?}", self.now, self.chain(id));
                }
                return self.schedule(id, self.now + Duration::from_millis(1), Due::Landed(result));
            }
            Due::Landed(result) => task.follower.handle_commit(result),
            Due::Wake if task.wake_at == Some(at) => task.wake_at = None,
            Due::Wake => return,
        }
        self.drive(id);
    }

    fn drive(&mut self, id: TaskId) {
        let task = self.tasks.get_mut(&id).unwrap();
        for action in task.follower.poll(&self.stores[id.0], self.now) {
            let task = self.tasks.get_mut(&id).unwrap();
            match action {
                Action::Fetch(request_id, request) => self.fetch(id, request_id, &request),
                Action::Promote(request) => assert!(task.wanted.contains(&request)),
                Action::Cancel(request) => assert!(task.wanted.remove(&request)),
                Action::Commit(commit) => {
                    task.changes.push_back(commit.change);
                    let delay = Duration::from_millis(self.rng.random_range(0..8));
                    task.lands_at = task.lands_at.max(self.now + delay);
                    let at = task.lands_at;
                    self.schedule(id, at, Due::Write);
                }
                Action::Report(event) => self.events.push(event),
            }
        }
        let task = self.tasks.get_mut(&id).unwrap();
        match task.follower.wake_at() {
            Some(at) if task.wake_at.is_none_or(|known| at < known) => {
                task.wake_at = Some(at);
                self.schedule(id, at, Due::Wake);
            }
            None if !task.follower.is_busy() => _ = self.tasks.remove(&id),
            _ => {}
        }
    }

    fn fetch(&mut self, id: TaskId, request_id: RequestId, request: &Request) {
        let (task, resource) = (self.tasks.get_mut(&id).unwrap(), request.resource);
        task.wanted.insert(request_id);
        if let (Resource::Entries(_), Some(not_before)) = (resource, task.not_before.get(&resource))
        {
            assert!(self.now >= *not_before, "a block was asked for again before its Retry-After");
        }
        let publisher = &mut self.publishers[id.1];
        let source = Source { addrs: vec![publisher.addr.clone()], path: Some("/ad".into()) };
        let (mut content, delay) = match request.sources.iter().any(|it| it.addrs == source.addrs) {
            true => publisher.serve(resource, self.now, &mut self.rng),
            false => (
                Err(Failure { kind: FailureKind::Other, message: "no address".into() }),
                Duration::ZERO,
            ),
        };
        if let (Some(Sabotage::Believe404), Resource::Entries(_), Err(failure)) =
            (self.sabotage, resource, &content)
            && failure.kind == FailureKind::Absent
        {
            content = Ok(usher_ledger::Content::Entries(Err("404".into())));
        }
        if self.trace {
            println!("{:?} {id:?} {resource:?} {:?}", self.now, content.as_ref().map(drop));
        }
        let latency = delay + self.max_latency.mul_f64(self.rng.random_range(0.2..1.0));
        let reply = content.map(|content| Served { content, source: Some(source), latency });
        self.schedule(id, self.now + latency, Due::Reply(request_id, resource, Box::new(reply)));
    }

    fn schedule(&mut self, id: TaskId, at: Duration, due: Due) {
        self.sequence += 1;
        self.due.insert((at, self.sequence), (id, self.tasks[&id].number, due));
    }
}
