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

/// They are counted one by one, so that a pause of this node's own is not held against the peer.
const SECONDS_OF_PATIENCE: u32 = 10;

/// A stream that cancels `stalled` once a write has waited too long.
pub(crate) struct WatchedStream {
    inner: SubstreamBox,
    stalled: CancellationToken,
    second: Option<Pin<Box<Sleep>>>,
    seconds_waited: u32,
}

impl WatchedStream {
    pub(crate) fn new(inner: SubstreamBox, stalled: CancellationToken) -> Self {
        Self { inner, stalled, second: None, seconds_waited: 0 }
    }

    fn watch<T>(&mut self, cx: &mut Context<'_>, write: Poll<T>) -> Poll<T> {
        if write.is_ready() {
            (self.second, self.seconds_waited) = (None, 0);
            return write;
        }
        let a_second = || Box::pin(sleep(Duration::from_secs(1)));
        while self.second.get_or_insert_with(a_second).poll_unpin(cx).is_ready() {
            (self.second, self.seconds_waited) = (None, self.seconds_waited + 1);
        }
        if self.seconds_waited >= SECONDS_OF_PATIENCE {
            self.stalled.cancel();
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

#[cfg(test)]
mod tests {
    use futures::AsyncWriteExt;
    use tokio::io::{AsyncReadExt, duplex};
    use tokio::time::{advance, timeout};
    use tokio_util::compat::TokioAsyncReadCompatExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_an_unbroken_wait_for_the_peer_is_a_stall() {
        let ((ours, mut theirs), stalled) = (duplex(1), CancellationToken::new());
        let mut stream = WatchedStream::new(SubstreamBox::new(ours.compat()), stalled.clone());
        let mut stalls_within = async |seconds| {
            _ = timeout(Duration::from_secs_f64(seconds), stream.write_all(&[0; 9])).await;
            stalled.is_cancelled()
        };
        for _ in 0..3 {
            assert!(!stalls_within(9.5).await, "the peer is slow");
            theirs.read_u8().await.unwrap();
        }
        assert!(!stalls_within(0.5).await);
        advance(Duration::from_hours(1)).await;
        assert!(!stalls_within(8.5).await, "this node was paused");
        assert!(stalls_within(1.0).await);
    }
}
