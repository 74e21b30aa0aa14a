//! A stranger's connection, and the terms on which it is kept.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::FutureExt;
use libp2p::core::muxing::{
    StreamMuxer, StreamMuxerBox, StreamMuxerEvent, StreamMuxerExt, SubstreamBox,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::{
    pace::{Pace, PacedStream},
    stall::WatchedStream,
};

/// A peer needs one each for gossip, ping and identify. Any of them can hold a window of 256 KiB.
const MAX_STREAMS: usize = 16;

/// The peer may open only a few streams, which are read at a pace, and must read those that the
/// node opens.
pub(crate) struct Guest {
    inner: StreamMuxerBox,
    pace: Arc<Pace>,
    streams: Arc<Semaphore>,
    stalled: CancellationToken,
    stalling: Pin<Box<WaitForCancellationFutureOwned>>,
    _permits: Vec<OwnedSemaphorePermit>,
}

impl Guest {
    /// It holds `permits` for as long as it lasts.
    pub(crate) fn new(
        inner: StreamMuxerBox,
        pace: Arc<Pace>,
        permits: Vec<OwnedSemaphorePermit>,
    ) -> Self {
        let (streams, stalled) = (Semaphore::new(MAX_STREAMS).into(), CancellationToken::new());
        let stalling = Box::pin(stalled.clone().cancelled_owned());
        Self { inner, pace, streams, stalled, stalling, _permits: permits }
    }
}

impl StreamMuxer for Guest {
    type Substream = SubstreamBox;
    type Error = io::Error;

    fn poll_inbound(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<SubstreamBox>> {
        loop {
            let inner = ready!(self.inner.poll_inbound_unpin(cx))?;
            if let Ok(permit) = self.streams.clone().try_acquire_owned() {
                let stream = PacedStream::new(inner, self.pace.clone(), permit);
                return Poll::Ready(Ok(SubstreamBox::new(stream)));
            }
        }
    }

    fn poll_outbound(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<SubstreamBox>> {
        let inner = ready!(self.inner.poll_outbound_unpin(cx))?;
        Poll::Ready(Ok(SubstreamBox::new(WatchedStream::new(inner, self.stalled.clone()))))
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_close(cx)
    }

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<StreamMuxerEvent>> {
        if self.stalling.poll_unpin(cx).is_ready() {
            return Poll::Ready(Err(io::Error::other("the peer has stopped reading")));
        }
        self.inner.poll_unpin(cx)
    }
}
