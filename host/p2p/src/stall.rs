//! Noticing a peer that has stopped reading.
//!
//! Gossipsub keeps a copy of everything that it owes such a peer, for as long as it is connected.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{AsyncRead, AsyncWrite, FutureExt};
use libp2p::core::muxing::SubstreamBox;
use tokio::time::{Sleep, sleep};
use tokio_util::sync::CancellationToken;

const PATIENCE: Duration = Duration::from_secs(10);

/// A stream that cancels `stalled` once a write has waited too long.
pub(crate) struct WatchedStream {
    inner: SubstreamBox,
    stalled: CancellationToken,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl WatchedStream {
    pub(crate) fn new(inner: SubstreamBox, stalled: CancellationToken) -> Self {
        Self { inner, stalled, deadline: None }
    }

    fn watch<T>(&mut self, cx: &mut Context<'_>, write: Poll<T>) -> Poll<T> {
        if write.is_ready() {
            self.deadline = None;
        } else {
            let deadline = self.deadline.get_or_insert_with(|| Box::pin(sleep(PATIENCE)));
            if deadline.poll_unpin(cx).is_ready() {
                self.stalled.cancel();
            }
        }
        write
    }
}

impl AsyncWrite for WatchedStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.inner).poll_write(cx, buf);
        self.watch(cx, write)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flush = Pin::new(&mut self.inner).poll_flush(cx);
        self.watch(cx, flush)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_close(cx)
    }
}

impl AsyncRead for WatchedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_read(cx, buf)
    }
}
