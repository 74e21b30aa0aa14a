//! Reading no faster than a peer has a right to send.
//!
//! Gossipsub has no rate limit. It checks each signature and remembers each message for minutes
//! before the node has a say, so the limit is beneath it, on the streams that peers open. Nothing is
//! dropped here: flow control makes the peer wait. Streams that the node opens are not paced.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{AsyncRead, AsyncWrite};
use libp2p::core::muxing::SubstreamBox;
use parking_lot::Mutex;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, Sleep, sleep_until},
};

/// A signed announce takes about 300 bytes, so this is a network of 200,000 publishers at once.
const BURST_BYTES: u32 = 64 << 20;
/// And this is 100,000 publishers every minute.
const BYTES_PER_SECOND: u32 = 512 << 10;
const BURST: Duration = Duration::from_secs((BURST_BYTES / BYTES_PER_SECOND) as u64);

/// An allowance of bytes, kept as the time at which it will be whole again.
pub(crate) struct Pace(Mutex<Instant>);

impl Pace {
    pub(crate) fn new() -> Self {
        Self(Instant::now().into())
    }

    pub(crate) fn is_rested(&self) -> bool {
        *self.0.lock() <= Instant::now()
    }

    /// When the reader may go on, if it has to wait. Readers that share a pace thus take turns.
    fn charge(&self, bytes: usize, now: Instant) -> Option<Instant> {
        let mut rested_at = self.0.lock();
        *rested_at = now.max(*rested_at) + Duration::from_secs(bytes as u64) / BYTES_PER_SECOND;
        (*rested_at > now + BURST).then(|| *rested_at - BURST)
    }
}

pub(crate) struct PacedStream {
    inner: SubstreamBox,
    pace: Arc<Pace>,
    pause: Option<Pin<Box<Sleep>>>,
    _permit: OwnedSemaphorePermit,
}

impl PacedStream {
    /// It holds `permit` for as long as it lasts.
    pub(crate) fn new(inner: SubstreamBox, pace: Arc<Pace>, permit: OwnedSemaphorePermit) -> Self {
        Self { inner, pace, pause: None, _permit: permit }
    }
}

impl AsyncRead for PacedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if let Some(pause) = &mut self.pause {
            ready!(pause.as_mut().poll(cx));
        }
        let bytes = ready!(Pin::new(&mut self.inner).poll_read(cx, buf))?;
        self.pause = self.pace.charge(bytes, Instant::now()).map(|at| Box::pin(sleep_until(at)));
        Poll::Ready(Ok(bytes))
    }
}

impl AsyncWrite for PacedStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_close(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_network_passes_at_once_and_a_flood_waits_for_its_rate() {
        let (pace, start) = (Pace::new(), Instant::now());
        assert!((0..100_000).all(|_| pace.charge(600, start).is_none()));

        let later = start + BURST;
        assert_eq!(pace.charge(BURST_BYTES as usize, later), None);
        let wait =
            || pace.charge(BYTES_PER_SECOND as usize, later).map(|at| (at - later).as_secs());
        assert_eq!([wait(), wait()], [Some(1), Some(2)]);
    }
}
