//! What release 0.2.1 skipped is indexed after the upgrade. `tests/stores/1-skipped` is its store.

use std::fs;

use usher_demo::{Fault, Lab};
use usher_ipni::chain::Block;

use crate::stored::{add, copy, draft, remove, stores};
use crate::*;

/// The chain that the store was made from. Its CIDs must never change.
struct Chain {
    p: Publisher,
    /// It lies behind an advertisement with a bad field.
    cut_off: Content,
    held: Content,
    /// Their entries answered 404.
    skipped: Content,
    removed: Content,
}

impl Chain {
    async fn start() -> Result<Self> {
        let p = Publisher::start("p").await?;
        let cut_off = add(&p, "p", "cut off");
        let signed = draft(&p, "p", "bad").sign(&Publisher::key_of("p"), &[]);
        let bytes = str::from_utf8(&signed.bytes)?.replace("\"IsRm\":false", "\"IsRm\":7");
        p.publish_block(Block {
            cid: Cid::of(Cid::DAG_JSON, bytes.as_bytes()),
            bytes: bytes.into(),
        });
        let [held, skipped, removed] =
            ["held", "skipped", "removed"].map(|name| add(&p, "p", name));
        remove(&p, "p", "removed");
        Ok(Self { p, cut_off, held, skipped, removed })
    }
}

#[tokio::test]
async fn skipped_ads_show_as_gaps_and_are_tried_again_without_an_order() -> Result<()> {
    let Chain { p, cut_off, held, skipped, removed } = Chain::start().await?;
    let mut node = Node::start_with(|options| {
        copy(&stores().join("1-skipped"), &options.data).unwrap();
        // The port that it remembers is no longer its publisher's.
        options.allow_private_publishers = false;
    })
    .await?;
    assert_eq!(node.stats(p.id()).await?.coverage.skipped_before_upgrade, 3);
    assert_eq!(node.status().await?.usher.unwrap().publishers_with_gaps, 1);
    assert_eq!(fs::read_to_string(node.folder.path().join("FORMAT"))?, "usher indexer store 2\n");
    assert!(node.holds(&held).await? && !node.holds(&skipped).await?);

    p.announce(&node.ingest("")).await?;
    node.options.allow_private_publishers = true;
    let node = node.restart().await?;
    node.await_coverage(p.id(), Coverage { skipped_ads: 1, ..Coverage::default() }).await?;
    for content in [&cut_off, &held, &skipped] {
        assert!(node.holds(content).await?, "{}", content.context);
    }
    assert_eq!([&held, &removed].map(|content| p.fetches(content.entries.unwrap())), [0, 0]);
    Ok(())
}

#[tokio::test]
#[ignore = "makes tests/stores/1-skipped with the 0.2.1 binary that USHER_RELEASE names"]
async fn write_the_store() -> Result<()> {
    let (Chain { p, skipped, removed, .. }, lab) =
        (Chain::start().await?, Lab::new(std::env::var("USHER_RELEASE")?)?);
    let mut indexer = lab.indexer("store", &[]).await?;
    for content in [&skipped, &removed] {
        p.break_block(content.entries.unwrap(), Fault::Status(404));
    }
    for head in [removed.ad, p.head().unwrap()] {
        let announce = Announce { head, ..p.announcement() }.to_http();
        call("PUT", &(indexer.ingest.url() + "/announce"), announce).await?;
        let url = format!("{}/sync/status/ad/{head}", indexer.find.url());
        eventually("an advertisement", async || {
            let state = get_json::<AdStatus>(&url).await?.state;
            ensure!(matches!(state, Some(AdState::Indexed | AdState::Skipped)));
            Ok(())
        })
        .await?;
    }
    indexer.process.kill();
    fs::remove_file(lab.path().join("store/reserve"))?;
    copy(&lab.path().join("store"), &stores().join("1-skipped"))
}
