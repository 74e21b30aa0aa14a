//! A bounded set of threads, for work that would hold up the serving ones.

use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

/// Threads that start as they are needed, and end when idle.
///
/// A semaphore in front of the shared pool would bound the work but not the threads that it
/// passes through, and each of those keeps memory of its own.
pub struct Crew(Option<Runtime>);

impl Crew {
    /// At most `size` threads, called `name`.
    pub fn new(name: &str, size: usize) -> Self {
        let runtime =
            Builder::new_current_thread().thread_name(name).max_blocking_threads(size).build();
        Self(Some(runtime.expect("a runtime with no drivers asks nothing of the system")))
    }

    /// Runs `work` in its turn, unless the caller has given up by then.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let runtime = self.0.as_ref().expect("it is there until the drop");
        let outcome = AbortOnDropHandle::new(runtime.spawn_blocking(work)).await;
        outcome.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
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
    use std::collections::HashSet;
    use std::sync::mpsc;

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn all_work_passes_through_the_same_few_threads() {
        let crew = Crew::new("crew", 2);
        let jobs = (0..1000).map(|_| crew.run(|| std::thread::current().id()));
        let threads = HashSet::<_>::from_iter(futures::future::join_all(jobs).await);
        assert!(threads.len() <= 2, "{threads:?}");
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
