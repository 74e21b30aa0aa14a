//! Chains that real publishers wrote, in the folder that `USHER_TEST_DATA` names.

use std::io::Write;
use std::path::PathBuf;

use axum::extract::Path;
use http::StatusCode;
use serde::Deserialize;
use usher_ipni::chain::{EntryBlock, SignedAd};
use usher_ipni::sha256_multihash;

use crate::*;

fn recorded(path: &str) -> Option<PathBuf> {
    let root = std::env::var_os("USHER_TEST_DATA");
    if root.is_none() {
        // Written past the test harness, which hides what `eprintln!` prints.
        _ = writeln!(std::io::stderr(), "skipped: set USHER_TEST_DATA to ingest {path}");
    }
    Some(PathBuf::from(root?).join(path))
}

async fn ingest(node: &Node, folder: PathBuf, publisher: PeerId, head: Cid) -> Result<()> {
    let read = async move |Path(name): Path<String>| {
        std::fs::read(folder.join(name)).map_err(|_| StatusCode::NOT_FOUND)
    };
    let addr = serve(Router::new().route("/ipni/v1/ad/{name}", axum::routing::get(read))).await?;
    node.announce(&Announce::new(publisher, head, vec![addr])).await?;
    node.await_ad(head, &[AdState::Indexed]).await
}

#[tokio::test]
async fn chains_of_each_key_type_codec_and_entry_layout_are_ingested() -> Result<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Case {
        folder: String,
        publisher: PeerId,
        ads: Vec<String>,
        multihashes: Vec<String>,
    }
    let Some(chains) = recorded("wire/chains") else { return Ok(()) };
    let node = Node::start().await?;
    for case in serde_json::from_slice::<Vec<Case>>(&std::fs::read(chains.join("index.json"))?)? {
        let head = case.ads.last().unwrap().parse()?;
        ingest(&node, chains.join(&case.folder), case.publisher, head).await?;
        for text in &case.multihashes {
            let results = lookup(&node.find(""), &sha256_multihash(text.as_bytes())).await?;
            assert!(results.iter().any(|result| result.provider.id == case.publisher), "{text}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_go_provider_chain_leaves_126_multihashes_and_removes_42() -> Result<()> {
    let Some(folder) = recorded("samples/go-provider-chain") else { return Ok(()) };
    let head = "baguqeeraix5q35zho3z2x5hqsa2iga3372qj4txsr4ooc2zvbyownka57gzq".parse()?;
    let (node, publisher) =
        (Node::start().await?, "QmPxKFBM2A7VZURXZhZLCpEnhMFtZ7WSZwFLneFEiYneES");
    ingest(&node, folder.clone(), publisher.parse()?, head).await?;

    let block = |cid: &Cid| std::fs::read(folder.join(cid.to_string()));
    let (mut link, mut found, mut absent) = (Some(head), 0, 0);
    while let Some(cid) = link {
        let ad = SignedAd::decode(&cid, &block(&cid)?)?.ad;
        link = ad.previous;
        let Some(entries) = ad.entries else { continue };
        for multihash in EntryBlock::decode(&entries, &block(&entries)?)?.multihashes() {
            let is_absent = lookup(&node.find(""), multihash).await?.is_empty();
            assert_eq!(is_absent, ad.context_id == "byte");
            *(if is_absent { &mut absent } else { &mut found }) += 1;
        }
    }
    assert_eq!((found, absent), (126, 42));
    Ok(())
}
