//! Judging a candidate by the decisions of the live policy: as they are made, or from the log.

use std::ops::ControlFlow;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak, mpsc};

use parking_lot::Mutex;
use usher_sandbox::Interface;

use super::Loaded;
use crate::api::{Comparison, Difference};
use crate::decisions::{Decision, DecisionLog};
use crate::host::spawn_thread;
use crate::question::{Gist, Question};

const EXAMPLES: usize = 50;
/// The indexers that a shadow's waiting questions may list together: about 20 MiB.
const MAX_BACKLOG: usize = 100_000;
/// A failing call can take seconds, so a replay stops after this many.
const MAX_REPLAY_FAILURES: u64 = 10;

type Job = Box<dyn FnOnce(&Tally) + Send>;

/// A candidate that answers the live policy's questions on a thread of its own.
pub(crate) struct Shadow {
    tally: Arc<Tally>,
    jobs: mpsc::Sender<Job>,
}

struct Tally {
    candidate: Arc<Loaded>,
    comparison: Mutex<Comparison>,
    backlog: AtomicUsize,
}

impl Shadow {
    pub(super) fn start(kind: Interface, candidate: Arc<Loaded>) -> Self {
        let tally = Arc::new(Tally::new(kind, candidate));
        let (jobs, queue) = mpsc::channel::<Job>();
        let alive: Weak<Tally> = Arc::downgrade(&tally);
        spawn_thread("shadow", move || {
            // Only on Linux is priority a property of the thread, and not of the process.
            #[cfg(target_os = "linux")]
            let _ = rustix::process::nice(10);
            while let Ok(job) = queue.recv()
                && let Some(tally) = alive.upgrade()
            {
                job(&tally);
            }
        });
        Self { tally, jobs }
    }

    /// Never waits: a decision that the candidate has no time for is counted as skipped.
    pub(crate) fn offer<Q: Question>(&self, decision: Decision<Q>) {
        let size = 1 + decision.request.size();
        if self.tally.backlog.load(Relaxed) > MAX_BACKLOG {
            self.tally.comparison.lock().skipped += 1;
            return;
        }
        self.tally.backlog.fetch_add(size, Relaxed);
        _ = self.jobs.send(Box::new(move |tally| {
            if let Some(difference) = tally.compare(&decision) {
                let examples = &mut tally.comparison.lock().examples;
                examples.insert(0, difference);
                examples.truncate(EXAMPLES);
            }
            tally.backlog.fetch_sub(size, Relaxed);
        }));
    }

    pub(super) fn report(&self) -> Comparison {
        self.tally.comparison.lock().clone()
    }
}

/// Puts the logged questions to `candidate`, from the newest back, for as long as `go_on` says.
pub(crate) fn replay<Q: Question>(
    log: &DecisionLog,
    candidate: Arc<Loaded>,
    mut go_on: impl FnMut(u64) -> bool,
) -> std::io::Result<Comparison> {
    let tally = Tally::new(Q::KIND, candidate);
    log.read(None, |decision: Decision<Q>| {
        let difference = tally.compare(&decision);
        let mut so_far = tally.comparison.lock();
        if so_far.examples.len() < EXAMPLES {
            so_far.examples.extend(difference);
        }
        so_far.abandoned = so_far.failed == MAX_REPLAY_FAILURES;
        match !so_far.abandoned && go_on(so_far.agreed + so_far.differed + so_far.failed) {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    })?;
    Ok(tally.comparison.into_inner())
}

impl Tally {
    fn new(kind: Interface, candidate: Arc<Loaded>) -> Self {
        let comparison = Comparison {
            kind,
            candidate: candidate.version.view(),
            agreed: 0,
            differed: 0,
            failed: 0,
            skipped: 0,
            abandoned: false,
            examples: Vec::new(),
        };
        Self { candidate, comparison: Mutex::new(comparison), backlog: AtomicUsize::new(0) }
    }

    fn compare<Q: Question>(&self, decision: &Decision<Q>) -> Option<Difference> {
        let request = &decision.request;
        let gist = |answer: &Result<Q::Answer, String>| match answer {
            Ok(answer) => request.gist(answer),
            Err(error) => Gist { action: "fail".into(), reason: error.clone() },
        };
        let answer = request.ask(&self.candidate.policy).answer.map_err(|error| error.to_string());
        let (live, candidate) = (gist(&decision.answer), gist(&answer));
        let mut comparison = self.comparison.lock();
        if live.action == candidate.action {
            comparison.agreed += 1;
            return None;
        }
        match answer {
            Ok(_) => comparison.differed += 1,
            Err(_) => comparison.failed += 1,
        }
        Some(Difference {
            at_ms: request.now_ms(),
            publisher: request.subject().to_owned(),
            live: live.action,
            candidate: candidate.action,
            reason: candidate.reason,
        })
    }
}
