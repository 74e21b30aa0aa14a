//! Runtimes, and the threads for work that would hold up the serving ones.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

/// Tokio wakes idle threads in turn, so a trickle of work keeps as many alive as there are jobs in
/// this time. With its default of 10 s, all that a burst had started would stay for good.
const IDLE_THREAD_LIFE: Duration = Duration::from_millis(100);

/// Builds a runtime with timers and sockets, whose blocking threads end soon after their work.
pub fn runtime(builder: &mut Builder) -> io::Result<Runtime> {
    builder.enable_all().thread_keep_alive(IDLE_THREAD_LIFE).build()
}

/// Runs `work` on a thread of the current runtime where it may block.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    outcome(tokio::task::spawn_blocking(work)).await
}

async fn outcome<T>(task: impl Future<Output = Result<T, JoinError>>) -> T {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Threads that start as they are needed, and end when idle.
///
/// A semaphore in front of the shared pool would bound the work but not the threads that it
/// passes through, and each of those keeps memory of its own.
pub struct Crew(Option<Runtime>);

impl Crew {
    /// At most `size` threads, called `name`.
    pub fn new(name: &str, size: usize) -> Self {
        let mut builder = Builder::new_current_thread();
        builder.thread_name(name).max_blocking_threads(size).thread_keep_alive(IDLE_THREAD_LIFE);
        let runtime = builder.build();
        Self(Some(runtime.expect("a runtime with no drivers asks nothing of the system")))
    }

    /// Runs `work` in its turn, unless the caller has given up by then.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let runtime = self.0.as_ref().expect("it is there until the drop");
        outcome(AbortOnDropHandle::new(runtime.spawn_blocking(work))).await
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        // Dropping a runtime waits for its threads, which async code must not do.
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::OnceCell;
    use std::collections::HashSet;
    use std::iter::repeat_n;
    use std::sync::{Arc, Barrier, OnceLock, mpsc};
    use std::thread;

    use futures::future::{join, join_all};
    use futures::stream::FuturesUnordered;
    use futures::{FutureExt, StreamExt};

    use super::*;

    #[tokio::test]
    async fn waiting_work_passes_through_the_same_few_threads() {
        let (crew, gate) = (Crew::new("crew", 2), Arc::new(OnceLock::new()));
        let job = |gate: Arc<OnceLock<_>>| crew.run(move || (*gate.wait(), thread::current().id()));
        let mut jobs = FuturesUnordered::from_iter(repeat_n(gate.clone(), 1000).map(job));
        assert!(futures::poll!(jobs.next()).is_pending());
        gate.set(()).unwrap();
        let threads: HashSet<_> = jobs.collect().await;
        assert!(threads.len() <= 2, "{threads:?}");
    }

    #[test]
    fn a_trickle_of_work_does_not_keep_the_threads_of_a_burst() {
        const BURST: usize = 32;
        thread_local!(static HELD: OnceCell<Arc<Barrier>> = const { OnceCell::new() });
        let (crew, runtime) =
            (Crew::new("crew", BURST), runtime(&mut Builder::new_current_thread()));
        runtime.unwrap().block_on(async {
            let together = Arc::new(Barrier::new(2 * BURST));
            let job = || {
                let together = together.clone();
                move || HELD.with(|held| _ = held.get_or_init(|| together).wait())
            };
            join_all((0..BURST).map(|_| join(crew.run(job()), unblock(job())))).await;
            for _ in 0..1000 {
                if Arc::strong_count(&together) < BURST / 2 {
                    return;
                }
                join(crew.run(|| ()), unblock(|| ())).await;
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            panic!("{} threads are left", Arc::strong_count(&together) - 1);
        });
    }

    #[tokio::test]
    async fn work_that_nobody_waits_for_is_not_begun() {
        let (crew, (go, wait), (ran, log)) =
            (Crew::new("crew", 1), mpsc::channel(), mpsc::channel());
        let mut first = Box::pin(crew.run(move || wait.recv()));
        assert!((&mut first).now_or_never().is_none());
        assert!(crew.run(move || ran.send(())).now_or_never().is_none());
        go.send(()).unwrap();
        assert!(first.await.is_ok() && log.recv().is_err());
    }
}
