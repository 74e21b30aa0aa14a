//! When the client keeps a connection for the next call, and when it must not.

use std::assert_matches;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use usher_net::{CallError, CallLimits, Client};

const LIMITS: CallLimits = CallLimits { timeout: Duration::from_secs(30), max_bytes: 1 << 20 };
const SIZED: &str = "HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nbody";

/// A client, and the server's end of its calls.
struct Pair {
    client: Client,
    listener: TcpListener,
}

impl Pair {
    async fn new() -> Self {
        Self { client: Client::new(), listener: TcpListener::bind("127.0.0.1:0").await.unwrap() }
    }

    fn uri(&self) -> http::Uri {
        format!("http://someone@{}/path?query", self.listener.local_addr().unwrap())
            .parse()
            .unwrap()
    }

    async fn call(&self) -> Result<bytes::Bytes, CallError> {
        Ok(self.client.get(self.uri(), LIMITS).await?.into_body())
    }

    /// Gives `reply` to a call that must come on a new connection.
    async fn answer_anew(&self, reply: &str) -> TcpStream {
        let mut stream = self.listener.accept().await.unwrap().0;
        answer(&mut stream, reply).await;
        stream
    }
}

async fn answer(stream: &mut TcpStream, reply: &str) {
    let expected =
        format!("GET /path?query HTTP/1.1\r\nhost: {}\r\n\r\n", stream.local_addr().unwrap());
    let (mut reader, mut request) = (BufReader::new(&mut *stream), String::new());
    while reader.read_line(&mut request).await.unwrap() > "\r\n".len() {}
    assert_eq!(request, expected);
    stream.write_all(reply.as_bytes()).await.unwrap();
}

#[tokio::test]
async fn one_connection_serves_replies_of_every_framing_in_turn() {
    let pair = Pair::new().await;
    let (_, mut stream) = tokio::join!(pair.call(), pair.answer_anew(SIZED));
    let chunked =
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nbo\r\n2\r\ndy\r\n0\r\n\r\n";
    for (reply, body) in [("HTTP/1.1 204 OK\r\n\r\n", ""), (chunked, "body"), (SIZED, "body")] {
        assert_eq!(tokio::join!(pair.call(), answer(&mut stream, reply)).0.unwrap(), body);
    }
}

#[tokio::test]
async fn a_connection_that_the_server_closed_while_idle_costs_no_call() {
    for last_words in ["", "HTTP/1.1 408 Request Timeout\r\ncontent-length: 0\r\n\r\n"] {
        let pair = Pair::new().await;
        let (_, mut stream) = tokio::join!(pair.call(), pair.answer_anew(SIZED));
        stream.write_all(last_words.as_bytes()).await.unwrap();
        drop(stream);
        tokio::time::sleep(Duration::from_millis(50)).await;
        assert_eq!(tokio::join!(pair.call(), pair.answer_anew(SIZED)).0.unwrap(), "body");
    }
}

#[tokio::test]
async fn the_rest_of_an_abandoned_reply_is_never_taken_for_the_next() {
    let pair = Pair::new().await;
    let request = http::Request::get(pair.uri()).body(bytes::Bytes::new()).unwrap();
    let unfinished = "HTTP/1.1 200 OK\r\ncontent-length: 400\r\n\r\nstart";
    let (head, _open) =
        tokio::join!(pair.client.open(request, LIMITS), pair.answer_anew(unfinished));
    drop(head.unwrap());
    assert_eq!(tokio::join!(pair.call(), pair.answer_anew(SIZED)).0.unwrap(), "body");
}

#[tokio::test]
async fn a_request_that_may_have_been_acted_on_is_not_sent_again() {
    let pair = Pair::new().await;
    let (_, mut stream) = tokio::join!(pair.call(), pair.answer_anew(SIZED));
    let (outcome, ()) = tokio::join!(pair.call(), async move { answer(&mut stream, "").await });
    assert_matches!(outcome, Err(CallError::Broken(_)));
}
