//! Leaving out a backend that is dead or hanging, until it answers again.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use usher_ipni::{base58, lookup::JSON, sha256_multihash};
use usher_net::{CallError, CallLimits};

use crate::backend::{Backend, Failure, drain};

/// How many calls in a row must get no answer for a backend to count as down.
const STRIKES: u32 = 3;
const PROBE_INTERVAL: Duration = Duration::from_millis(250);
const PROBE_LIMITS: CallLimits = CallLimits { timeout: Duration::from_secs(5), max_bytes: 1 << 20 };

#[derive(Default)]
pub(crate) struct Health {
    is_down: AtomicBool,
    strikes: AtomicU32,
    answers: AtomicU64,
    /// Whether a bad answer was logged since the last good one.
    has_complained: AtomicBool,
}

/// A call that is under way.
pub(crate) struct Attempt {
    answers_before: u64,
}

impl Health {
    /// Starts a call, unless the backend is down.
    pub(crate) fn begin(&self) -> Option<Attempt> {
        let attempt = Attempt { answers_before: self.answers.load(Relaxed) };
        (!self.is_down.load(Relaxed)).then_some(attempt)
    }
}

impl Attempt {
    /// Only silence counts against a backend, and only if it answered nobody else meanwhile. A bad
    /// answer costs no time, and a few slow keys must not take it away from every other client.
    pub(crate) fn end(self, backend: &Arc<Backend>, failure: Option<&Failure>) {
        use CallError::{Broken, Connect, Timeout};
        let (health, origin) = (&backend.health, &backend.origin);
        match failure {
            Some(error) if !health.has_complained.swap(true, Relaxed) => {
                tracing::warn!(backend = %origin, %error, "a backend failed");
            }
            Some(_) => {}
            None => health.has_complained.store(false, Relaxed),
        }
        if !matches!(failure, Some(Failure::Call(Connect(_) | Broken(_) | Timeout(_)))) {
            health.answers.fetch_add(1, Relaxed);
            return health.strikes.store(0, Relaxed);
        }
        if health.answers.load(Relaxed) == self.answers_before
            && health.strikes.fetch_add(1, Relaxed) + 1 >= STRIKES
            && !health.is_down.swap(true, Relaxed)
        {
            tracing::warn!(backend = %origin, "leaving out a backend until it answers again");
            backend.metrics.up.set(0);
            tokio::spawn(revive(Arc::downgrade(backend)));
        }
    }
}

/// Probes in the background, so that no client waits to find out. The probe is a lookup, since a
/// server can be well enough for `/health` while its store hangs.
async fn revive(backend: Weak<Backend>) {
    let path = format!("/multihash/{}", base58::encode(&sha256_multihash(b"usher probe")));
    let path = path.try_into().expect("base58 is fit for a path");
    loop {
        tokio::time::sleep(PROBE_INTERVAL).await;
        let Some(backend) = backend.upgrade() else { return };
        let probe = backend.client.open(backend.request(&path, JSON), PROBE_LIMITS);
        if let Ok(response) = probe.await
            && drain(response.into_body()).await.is_ok()
        {
            tracing::info!(backend = %backend.origin, "a backend answers again");
            backend.metrics.up.set(1);
            backend.health.answers.fetch_add(1, Relaxed);
            backend.health.strikes.store(0, Relaxed);
            return backend.health.is_down.store(false, Relaxed);
        }
    }
}
