//! Publishers that send slowly.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::body::Body;
use axum::routing::get;
use futures::{StreamExt, stream};
use tokio::time::sleep;

use crate::*;

/// Announces `publisher` at an address where its entries are `burst` bytes at once, and then `drip` bytes
/// ten times a second for ever. `bursts` counts those that have been taken.
async fn announce_slowly(
    node: &Node,
    publisher: &Publisher,
    (burst, drip): (usize, usize),
    bursts: Arc<AtomicUsize>,
) -> Result<()> {
    static SPACES: [u8; 1 << 16] = [b' '; 1 << 16];
    let body = async move || {
        let burst = stream::repeat(&SPACES[..]).take(burst / SPACES.len());
        let mut bursts = Some(bursts);
        let drips = stream::repeat(&SPACES[..drip]).then(move |drip| {
            bursts.take().map(|bursts| bursts.fetch_add(1, SeqCst));
            futures::FutureExt::map(sleep(Duration::from_millis(100)), move |()| drip)
        });
        Body::from_stream(burst.chain(drips).map(Ok::<_, String>))
    };
    let path = format!("/ipni/v1/ad/{}", publisher.add("deal", 1).entries.unwrap());
    let addr = serve(mirror(publisher, "/ipni/v1/ad").route(&path, get(body))).await?;
    node.announce(&Announce { addrs: vec![addr], ..publisher.announcement() }).await.map(drop)
}

#[tokio::test]
async fn a_fast_start_buys_no_time_to_trickle() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    announce_slowly(&node, &p, (4 << 20, 1), Arc::default()).await?;
    assert!(node.await_error(p.id()).await?.contains("less than 8 KiB a second"));
    Ok(())
}

#[tokio::test]
async fn slow_blocks_that_exceed_all_memory_neither_fail_nor_delay_another() -> Result<()> {
    let (node, bursts) = (Node::start().await?, Arc::<AtomicUsize>::default());
    let mut slow = Vec::new();
    for number in 0..48 {
        let p = Publisher::start(&format!("slow {number}")).await?;
        announce_slowly(&node, &p, (6 << 20, 4 << 10), bursts.clone()).await?;
        slow.push(p);
    }
    eventually("all to be sending", async || {
        ensure!(bursts.load(SeqCst) >= slow.len());
        Ok(())
    })
    .await?;

    let p = Publisher::start("p").await?;
    let content = p.add("deal", 20_000);
    p.announce(&node.ingest("")).await?;
    node.await_indexed(&content).await?;
    assert_eq!(node.stats(p.id()).await?.multihashes, 20_000);
    let (_, metrics) = node.ask("GET", "/metrics", "").await?;
    assert!(metrics.contains("failures_total 0\n"), "{metrics}");
    Ok(())
}
