//! Publishers that send slowly.

use axum::body::Body;
use axum::routing::get;
use futures::{FutureExt, StreamExt, stream};
use tokio::time::sleep;

use crate::*;

/// Announces `p` at an address where its entries are `burst` bytes at once, and then `drip` bytes
/// ten times a second for ever. Returns once they have been asked for.
async fn announce_slowly(node: &Node, p: &Publisher, burst: usize, drip: usize) -> Result<()> {
    let asked = CancellationToken::new();
    let on_request = asked.clone();
    let body = async move || {
        on_request.cancel();
        let drips =
            stream::repeat(drip).then(|len| sleep(Duration::from_millis(100)).map(move |()| len));
        let lengths = stream::iter([burst]).chain(drips);
        Body::from_stream(lengths.map(|len| Ok::<_, String>(vec![b' '; len])))
    };
    let path = format!("/ipni/v1/ad/{}", p.add("deal", 1).entries.unwrap());
    let addr = serve(mirror(p, "/ipni/v1/ad").route(&path, get(body))).await?;
    node.announce(&Announce { addrs: vec![addr], ..p.announcement() }).await?;
    eventually("a fetch", async || {
        ensure!(asked.is_cancelled());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_fast_start_buys_no_time_to_trickle() -> Result<()> {
    let node = Node::start_with(|options| options.request_timeout = Duration::from_secs(1)).await?;
    let p = Publisher::start("p").await?;
    announce_slowly(&node, &p, 2 << 20, 1).await?;
    assert!(node.await_error(p.id()).await?.contains("less than 1024 bytes a second"));
    Ok(())
}

#[tokio::test]
async fn a_request_may_be_silent_for_as_long_as_the_option_says() -> Result<()> {
    let mut node =
        Node::start_with(|options| options.request_timeout = Duration::from_millis(200)).await?;
    let p = Publisher::start("p").await?;
    let content = p.add("deal", 1);
    p.break_block(content.entries.unwrap(), usher_demo::Fault::Delay(Duration::from_secs(2)));
    p.add("later", 1);
    node.sync(&p).await?;
    assert!(node.await_error(p.id()).await?.contains("--request-timeout"));
    node.options.request_timeout = Options::new("").request_timeout;
    node.restart().await?.await_indexed(&content).await
}

#[tokio::test]
async fn publishers_that_send_for_minutes_delay_no_other() -> Result<()> {
    let (node, mut slow) = (Node::start().await?, Vec::new());
    for number in 0..20 {
        let p = slow.push_mut(Publisher::start(&format!("slow {number}")).await?);
        announce_slowly(&node, p, 1, 2 << 10).await?;
    }
    let p = Publisher::start("p").await?;
    let content = p.add("deal", 1);
    p.announce(&node.ingest("")).await?;
    node.await_indexed(&content).await
}
