use std::fs;

use anyhow::Result;
use usher_demo::Publisher;
use usher_ipni::chain::{Advertisement, Extension};

use super::*;
use crate::ledger::{Announced, Ledger};
use crate::{Indexer, Options};

/// The indexer is in a pool and is assigned nothing, so only the test drives the run.
async fn start(publisher: &Publisher) -> Result<(Run, Indexer, tempfile::TempDir)> {
    let folder = tempfile::tempdir()?;
    let indexer = Indexer::start(Options {
        use_assigner: true,
        allow_private_publishers: true,
        freeze_at_percent: None,
        ..Options::new(folder.path())
    })
    .await?;
    Ok((Run::new(indexer.shared.clone(), publisher.id(), 0), indexer, folder))
}

#[tokio::test]
async fn a_batch_ends_with_the_advertisement_that_uses_up_the_turn() -> Result<()> {
    let p = Publisher::start("p").await?;
    let (mut run, indexer, _folder) = start(&p).await?;
    let [.., tip] = ["one", "two", "three"].map(|context| p.add(context, 1).ad);
    let (id, announced) = (p.id(), Announced { ad: Some(tip), addrs: vec![p.addr().clone()] });
    indexer.shared.writer.submit(move |txn| txn.want(id, announced, false)).await??;
    let chain = || indexer.shared.store.chain(id).unwrap().unwrap();
    run.follow_news(&chain(), &mut News::new(false)).await?;
    while let Some(walk) = chain().queue.walks.pop() {
        run.walk(&chain(), walk).await?;
    }

    run.apply_batch(&chain(), Instant::now()).await?;
    assert_eq!(chain().queue.len, 2);
    run.apply_batch(&chain(), Instant::now() + Duration::from_secs(3600)).await?;
    assert_eq!((chain().queue.len, chain().head), (0, Some(tip)));
    Ok(())
}

#[tokio::test]
async fn a_distant_publisher_gets_only_as_many_downloads_as_it_keeps_up_with() -> Result<()> {
    let (mut run, _indexer, _folder) = start(&Publisher::start("p").await?).await?;
    (run.latency, run.block_bytes) = (Some(Duration::from_millis(100)), 100 << 10);
    let window = |downloaded| run.download_window(downloaded, Duration::from_secs(10));
    assert_eq!([0, 1, 10, 100].map(window), [2, 2, 6, 32]);
    Ok(())
}

#[tokio::test]
async fn the_log_says_that_a_carried_empty_list_of_extended_providers_is_ignored() -> Result<()> {
    let p = Publisher::start("p").await?;
    let (_, indexer, _folder) = start(&p).await?;
    let extension = Some(Extension { overrides: false, providers: Vec::new() });
    let block = Advertisement { extension, ..p.draft("") }.sign(&Publisher::key_of("p"), &[]);
    let log_on_chain_of = |publisher| {
        let log = tempfile::NamedTempFile::new()?;
        let logger = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
        tracing::subscriber::with_default(logger.with_writer(log.reopen()?).finish(), || {
            read_ad(&indexer.shared.store, publisher, block.cid, &block.bytes).map(drop)
        })?;
        anyhow::Ok(fs::read_to_string(log)?)
    };
    assert_eq!(log_on_chain_of(p.id())?, "");
    assert!(log_on_chain_of(PeerId::from_seed(1))?.contains("ignoring its extended providers"));
    Ok(())
}
