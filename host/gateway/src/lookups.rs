//! A lookup: scattered to every backend, and answered whole or as a stream.

use std::{
    future::poll_fn,
    sync::Arc,
    task::Poll,
    time::{Duration, Instant},
};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, Fuse, FusedFuture, join_all},
    stream,
};
use http::{header::CONTENT_TYPE, uri::PathAndQuery};
use parking_lot::Mutex;
use usher_ipni::{
    base58,
    lookup::{Answer, Format, Lookup, NDJSON},
};
use usher_net::{CallLimits, Reply};

use crate::{
    Gateway,
    backend::{Backend, Failure},
    budget::{MAX_ANSWER_BYTES, Share},
    merge::{Merge, Parsed},
    metrics::Verdict,
};

/// How long the first results of a stream wait for the other backends. Headers go out with them,
/// and only an answer that is complete by then can be marked as cacheable.
const STREAM_GRACE: Duration = Duration::from_millis(50);
/// Above what any advertisement gives, so that a stranger's result cannot cut off those after it.
const MAX_LINE_BYTES: usize = 4 << 20;

pub(crate) async fn respond(gateway: &Gateway, lookup: Lookup) -> Response {
    let started = Instant::now();
    let mut gather = Gather::start(gateway, &lookup);
    let format = lookup.format();
    let mut answer = lookup.answer();
    let (verdict, response) = if format == Format::Ndjson && gather.is_slow(&mut answer).await {
        (Verdict::Streamed, gather.stream(gateway, answer))
    } else {
        gather.whole(gateway, answer).await
    };
    gateway.metrics.count_lookup(verdict, started.elapsed());
    response
}

/// The calls of one lookup. They advance only while this is polled, and end when it is dropped.
struct Gather {
    calls: Fuse<BoxFuture<'static, ()>>,
    question: Arc<Question>,
}

/// What the calls of one lookup share.
struct Question {
    multihash: base58::Buffer,
    path: PathAndQuery,
    accept: &'static str,
    limits: CallLimits,
    merge: Mutex<Merge>,
    share: Share,
}

impl Gather {
    fn start(gateway: &Gateway, lookup: &Lookup) -> Self {
        let members = gateway.pool.members();
        let (accept, timeout) = match lookup.format() {
            Format::Json => ("application/json", gateway.options.timeout),
            Format::Ndjson => (NDJSON, gateway.options.stream_timeout),
        };
        let path = format!("/multihash/{}", base58::encode(lookup.multihash()));
        let question = Arc::new(Question {
            multihash: lookup.multihash().into(),
            path: path.try_into().expect("base58 is fit for a path"),
            accept,
            limits: CallLimits { timeout, max_bytes: MAX_ANSWER_BYTES },
            merge: Mutex::new(Merge::new(members.lookups.len(), gateway.directory.latest())),
            share: gateway.budget.share(),
        });
        let asked = question.clone();
        let calls = async move {
            let backends = members.lookups.iter().enumerate();
            join_all(backends.map(|(position, backend)| asked.put_to(position, backend))).await;
        };
        Self { calls: calls.boxed().fuse(), question }
    }

    /// Waits for the first results and a little more, and says whether calls remain even then.
    async fn is_slow(&mut self, answer: &mut Answer) -> bool {
        while answer.is_empty() {
            self.more_results().await;
            if self.calls.is_terminated() {
                return false;
            }
            self.question.merge.lock().write_to(answer);
        }
        tokio::time::timeout(STREAM_GRACE, &mut self.calls).await.is_err()
    }

    async fn whole(mut self, gateway: &Gateway, mut answer: Answer) -> (Verdict, Response) {
        if !self.calls.is_terminated() {
            (&mut self.calls).await;
        }
        let write = move |question: &Question| {
            question.merge.lock().write_last_to(&mut answer);
            answer
        };
        let answer = self.question.work(write).await;
        let merge = self.question.merge.lock();
        let (verdict, cache_control) = match (answer.is_empty(), merge.tally.is_complete()) {
            (true, false) => return (Verdict::Outage, merge.tally.outage().map(Body::from)),
            (true, true) => (Verdict::Miss, &gateway.options.cache_misses),
            (false, true) => (Verdict::Hit, &gateway.options.cache_hits),
            (false, false) => (Verdict::Partial, &gateway.options.cache_hits),
        };
        let mut response = answer.finish();
        merge.tally.label(response.headers_mut(), cache_control);
        (verdict, response.map(Body::from))
    }

    fn stream(self, gateway: &Gateway, answer: Answer) -> Response {
        let mut head = answer.head();
        self.question.merge.lock().tally.label(head.headers_mut(), &gateway.options.cache_hits);
        let lines = stream::unfold((self, answer), async |(mut gather, mut answer)| {
            let lines = gather.next_lines(&mut answer).await?;
            Some((lines, (gather, answer)))
        });
        head.map(|()| Body::from_stream(lines.map(Ok::<_, !>)))
    }

    async fn next_lines(&mut self, answer: &mut Answer) -> Option<Bytes> {
        loop {
            self.question.merge.lock().write_to(answer);
            let lines = answer.take_lines();
            if !lines.is_empty() {
                return Some(lines);
            } else if self.calls.is_terminated() {
                return None;
            }
            self.more_results().await;
        }
    }

    /// Advances the calls until some results are unwritten, or all calls have ended.
    async fn more_results(&mut self) {
        poll_fn(|cx| match self.calls.poll_unpin(cx) {
            Poll::Pending if !self.question.merge.lock().has_unwritten() => Poll::Pending,
            _ => Poll::Ready(()),
        })
        .await;
    }
}

impl Question {
    async fn put_to(self: &Arc<Self>, position: usize, backend: &Arc<Backend>) {
        let read = |response| self.read(position, response);
        let outcome = backend.ask(&self.path, self.accept, self.limits, read).await;
        self.merge.lock().tally.add(&outcome);
    }

    /// A backend may answer in either format, whichever was asked for.
    async fn read(
        self: &Arc<Self>,
        position: usize,
        response: Response<Reply>,
    ) -> Result<(), Failure> {
        let media_type = response.headers().get(CONTENT_TYPE).map(|value| value.as_bytes());
        let media_type = media_type.and_then(|value| value.get(..NDJSON.len()));
        if media_type.is_some_and(|value| value.eq_ignore_ascii_case(NDJSON.as_bytes())) {
            return self.read_lines(position, response.into_body()).await;
        }
        let body = self.share.body(response.into_body()).await?;
        let parsed = self.work(move |it| Parsed::document(&body, &it.multihash, &it.share)).await;
        self.merge.lock().add(position, parsed)
    }

    async fn read_lines(
        self: &Arc<Self>,
        position: usize,
        mut reply: Reply,
    ) -> Result<(), Failure> {
        let (mut unread, mut outcome) = (Vec::new(), Ok(()));
        while let Some(chunk) = self.share.chunk(&mut reply).await? {
            let whole_lines =
                chunk.iter().rposition(|&byte| byte == b'\n').map(|at| unread.len() + at);
            unread.extend_from_slice(&chunk);
            if let Some(end) = whole_lines {
                let rest = unread.split_off(end + 1);
                let lines = std::mem::replace(&mut unread, rest);
                let parsed = self.work(move |it| Parsed::lines(&lines, &it.share)).await;
                outcome = outcome.and(self.merge.lock().add(position, parsed));
            }
            if unread.len() > MAX_LINE_BYTES {
                return Err(Failure::invalid("a line does not end"));
            }
        }
        let parsed = Parsed::lines(&unread, &self.share);
        outcome.and(self.merge.lock().add(position, parsed))
    }

    async fn work<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let question = self.clone();
        self.share.work(move || work(&question)).await
    }
}
