//! Notices connections that are slow or idle.
//!
//! Requests only store into atomics. One timer per connection counts the allowance down,
//! which is much cheaper than setting a timer for each request.

use std::io::{self, IoSlice};
use std::mem;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::ServerLimits;

/// How many times the watchdog looks during one request timeout.
const TICKS_PER_TIMEOUT: u32 = 4;
/// Up to this size, copying a reply's pieces together costs less than the kernel's `writev`.
const SMALL_WRITE: usize = 1024;

#[derive(Clone, Copy)]
pub(super) enum Phase {
    /// Waiting for the rest of a request.
    Receiving,
    /// A handler is at work, and keeps its own deadlines.
    Handling,
    /// Sending a response whose body is still being made.
    Streaming,
    /// Sending the rest of a response.
    Flushing,
    /// Waiting for the next request.
    Idle,
}

pub(super) struct Watchdog {
    phase: AtomicU8,
    ticks: AtomicU32,
    answered: AtomicBool,
    tick: Duration,
    idle_timeout: Duration,
}

impl Watchdog {
    pub(super) fn new(limits: &ServerLimits) -> Self {
        Self {
            phase: AtomicU8::new(Phase::Receiving as u8),
            ticks: AtomicU32::new(0),
            answered: AtomicBool::new(false),
            tick: limits.request_timeout / TICKS_PER_TIMEOUT,
            idle_timeout: limits.idle_timeout,
        }
    }

    /// Starts the allowance of `phase` afresh.
    pub(super) fn enter(&self, phase: Phase) {
        self.phase.store(phase as u8, Relaxed);
        self.ticks.store(0, Relaxed);
    }

    /// Enters `next` if it is still in `phase`.
    pub(super) fn pass(&self, phase: Phase, next: Phase) {
        if self.is(phase) {
            self.enter(next);
        }
    }

    /// Completes when a phase has outlasted its allowance.
    pub(super) async fn expired(&self) {
        loop {
            tokio::time::sleep(self.tick).await;
            let ticks = self.ticks.fetch_add(1, Relaxed);
            let is_over = match self.is(Phase::Receiving) {
                true => ticks >= TICKS_PER_TIMEOUT,
                false => !self.is(Phase::Handling) && self.tick * ticks >= self.idle_timeout,
            };
            if is_over {
                return;
            }
        }
    }

    /// Whether it is at work, or has been answered since this was last asked.
    pub(super) fn has_been_useful(&self) -> bool {
        self.answered.swap(false, Relaxed) || self.is(Phase::Handling)
    }

    pub(super) fn is(&self, phase: Phase) -> bool {
        self.phase.load(Relaxed) == phase as u8
    }

    fn wrote(&self) {
        self.answered.store(true, Relaxed);
        self.ticks.store(0, Relaxed);
    }
}

/// A stream that tells its watchdog of progress.
pub(super) struct Watched<'a> {
    stream: &'a mut TcpStream,
    watchdog: &'a Watchdog,
    has_ended: bool,
}

impl<'a> Watched<'a> {
    pub(super) fn new(stream: &'a mut TcpStream, watchdog: &'a Watchdog) -> Self {
        Self { stream, watchdog, has_ended: false }
    }
}

impl AsyncRead for Watched<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let result = ready!(Pin::new(&mut *self.stream).poll_read(cx, buf));
        // hyper drops a request at the end of the stream. Go's server answers if it can without
        // waiting, which clients such as netcat rely on, so the handler gets one turn first.
        if result.is_ok() && buf.filled().is_empty() && !mem::replace(&mut self.has_ended, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        // A request that is sent early must not put the reply before it under its own deadline.
        self.watchdog.pass(Phase::Idle, Phase::Receiving);
        Poll::Ready(result)
    }
}

impl AsyncWrite for Watched<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = ready!(Pin::new(&mut *self.stream).poll_write(cx, buf));
        self.watchdog.wrote();
        Poll::Ready(result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if bufs.iter().map(|buf| buf.len()).sum::<usize>() <= SMALL_WRITE {
            let mut joined = [0; SMALL_WRITE];
            let len = io::Write::write_vectored(&mut &mut joined[..], bufs)?;
            return self.poll_write(cx, &joined[..len]);
        }
        let result = ready!(Pin::new(&mut *self.stream).poll_write_vectored(cx, bufs));
        self.watchdog.wrote();
        Poll::Ready(result)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // hyper asks for this once it has written all that it holds.
        self.watchdog.pass(Phase::Flushing, Phase::Idle);
        Pin::new(&mut *self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_shutdown(cx)
    }
}
