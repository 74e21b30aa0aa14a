//! Stores that releases wrote, kept in `tests/stores`, must open whole in every later one.

use std::fs;
use std::path::{Path, PathBuf};

use usher_demo::{Fault, Lab};
use usher_ipni::admin::Assignment;
use usher_ipni::chain::{Advertisement, EntryBlock, Extension};
use usher_ipni::find::{AddrInfo, ExtendedInfo};
use usher_ipni::lookup::BITSWAP;
use usher_ipni::sha256_multihash;

use crate::*;

const MULTIHASHES_PER_AD: usize = 20;

/// The chains that the stores were made from. Their CIDs must never change.
struct Chains {
    active: Publisher,
    kept: Content,
    removed: Content,
    recent: Content,
    frozen: Publisher,
    point: Content,
    passed: Content,
    /// Its advertisements are signed by their provider.
    courier: Publisher,
    carried: Content,
    queued: Content,
}

impl Chains {
    async fn start() -> Result<Self> {
        let active = Publisher::start("active").await?;
        let (kept, removed) = (add(&active, "active", "kept"), add(&active, "active", "removed"));
        extend(&active, "", "wide");
        extend(&active, "kept", "narrow");
        remove(&active, "active", "removed");
        let recent = add(&active, "active", "recent");
        let frozen = Publisher::start("frozen").await?;
        let (point, passed) = (add(&frozen, "frozen", "point"), add(&frozen, "frozen", "passed"));
        let courier = Publisher::start("courier").await?;
        let (carried, queued) =
            (add(&courier, "client", "carried"), add(&courier, "client", "queued"));
        Ok(Self { active, kept, removed, recent, frozen, point, passed, courier, carried, queued })
    }
}

fn provider(name: &str) -> AddrInfo {
    let addrs = vec![format!("/dns/{name}.example/tcp/443/https").parse().unwrap()];
    AddrInfo { id: PeerId::from(&Publisher::key_of(name)), addrs }
}

pub(crate) fn draft(publisher: &Publisher, signer: &str, context: &str) -> Advertisement {
    let AddrInfo { id, addrs } = provider(signer);
    Advertisement { provider: id, addrs, ..publisher.draft(context) }
}

pub(crate) fn add(publisher: &Publisher, signer: &str, context: &str) -> Content {
    let texts = (0..MULTIHASHES_PER_AD).map(|number| format!("{context}/{number}"));
    let multihashes: Vec<_> = texts.map(|text| sha256_multihash(text.as_bytes())).collect();
    let entries = Some(publisher.store(EntryBlock::chunk_json(&multihashes, None)));
    let ad = Advertisement { entries, ..draft(publisher, signer, context) };
    let ad = publisher.publish_block(ad.sign(&Publisher::key_of(signer), &[]));
    Content { ad, entries, context: context.into(), multihashes }
}

pub(crate) fn remove(publisher: &Publisher, signer: &str, context: &str) {
    let ad = Advertisement { is_removal: true, ..draft(publisher, signer, context) };
    publisher.publish_block(ad.sign(&Publisher::key_of(signer), &[]));
}

fn extend(publisher: &Publisher, context: &str, member: &str) {
    let providers = [publisher.name(), member]
        .map(|name| ExtendedInfo { provider: provider(name), metadata: Bytes::new() });
    let extension = Some(Extension { overrides: false, providers: providers.into() });
    let ad = Advertisement { extension, ..draft(publisher, publisher.name(), context) };
    publisher.publish(&ad, &[Publisher::key_of(member)]);
}

pub(crate) fn stores() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stores")
}

pub(crate) fn copy(from: &Path, to: &Path) -> Result<()> {
    if from.is_file() {
        return Ok(fs::copy(from, to).map(drop)?);
    }
    fs::create_dir_all(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        copy(&from.join(&name), &to.join(&name))
    })
}

#[tokio::test]
async fn a_store_of_format_1_opens_whole_and_carries_on() -> Result<()> {
    let Chains { active, kept, removed, recent, frozen, point, passed, courier, carried, queued } =
        Chains::start().await?;
    let mut node = Node::start_with(|options| {
        copy(&stores().join("1"), &options.data).unwrap();
        // The ports that it remembers are no longer its publishers'.
        (options.use_assigner, options.allow_private_publishers) = (true, false);
    })
    .await?;

    assert_eq!(node.indexer.id(), provider("indexer").id);
    let assigned: Vec<Assignment> = node.read("/ingest/assigned").await?;
    let is_frozen = |id| assigned.iter().find(|one| one.publisher == id).map(|one| one.frozen);
    assert_eq!(
        [&active, &frozen, &courier].map(|p| is_frozen(p.id())),
        [false, true, false].map(Some)
    );
    assert_eq!(node.provider(frozen.id()).await?.frozen_at, Some(point.ad));
    assert_eq!(node.status().await?.usher.unwrap().multihashes, 4 * MULTIHASHES_PER_AD as u64);
    assert_eq!(node.ad_status(recent.ad).await?.state, Some(AdState::Indexed));
    for (content, names) in [
        (&kept, &["active", "narrow", "wide"][..]),
        (&recent, &["active", "wide"]),
        (&point, &["frozen"]),
        (&carried, &["client"]),
        (&removed, &[]),
        (&passed, &[]),
    ] {
        let expected = names.iter().map(|name| ProviderResult {
            context_id: content.context.clone().into(),
            metadata: BITSWAP.into(),
            provider: provider(name),
        });
        let expected: Vec<_> = expected.collect();
        for multihash in &content.multihashes {
            assert_eq!(lookup(&node.find(""), multihash).await?, expected);
        }
    }

    courier.announce(&node.ingest("")).await?;
    (node.options.allow, node.options.allow_private_publishers) = ([courier.id()].into(), true);
    let node = node.restart().await?;
    node.await_indexed(&queued).await?;
    remove(&courier, "client", "carried");
    node.sync(&courier).await?;
    assert!(!node.holds(&carried).await?);
    assert_eq!((courier.fetches(carried.ad), courier.fetches(carried.entries.unwrap())), (0, 0));
    Ok(())
}

#[tokio::test]
#[ignore = "makes tests/stores/new with the binary that USHER_RELEASE names"]
async fn write_a_store() -> Result<()> {
    let (chains, lab) = (Chains::start().await?, Lab::new(std::env::var("USHER_RELEASE")?)?);
    let data = lab.path().join("store");
    fs::create_dir(&data)?;
    fs::write(data.join("identity.key"), Publisher::key_of("indexer").to_protobuf_encoding()?)?;
    let mut indexer = lab.indexer("store", &["--use-assigner", "--capacity=16MiB"]).await?;
    let command = async |method, path, publisher: &Publisher| {
        let url = format!("{}/ingest/{path}/{}", indexer.admin.url(), publisher.id());
        ensure!(call(method, &url, "").await?.status() == 200);
        Ok(())
    };
    let sync = async |publisher: &Publisher, head: Cid, state| {
        let announce = Announce { head, ..publisher.announcement() }.to_http();
        call("PUT", &(indexer.ingest.url() + "/announce"), announce).await?;
        let url = format!("{}/sync/status/ad/{head}", indexer.find.url());
        eventually("an advertisement", async || {
            ensure!(get_json::<AdStatus>(&url).await?.state == Some(state));
            Ok(())
        })
        .await
    };

    for publisher in [&chains.active, &chains.frozen, &chains.courier] {
        command("POST", "assign", publisher).await?;
    }
    sync(&chains.frozen, chains.point.ad, AdState::Indexed).await?;
    // Repeated announces fill the journal, until a checkpoint moves all so far to the trees.
    while !data.join("journal/1").exists() {
        sync(&chains.active, chains.removed.ad, AdState::Indexed).await?;
    }
    while data.join("journal/0").exists() {
        pause().await;
    }
    sync(&chains.active, chains.recent.ad, AdState::Indexed).await?;
    command("PUT", "freeze", &chains.frozen).await?;
    sync(&chains.frozen, chains.passed.ad, AdState::Skipped).await?;
    chains.courier.break_block(chains.queued.entries.unwrap(), Fault::Hang);
    sync(&chains.courier, chains.queued.ad, AdState::Pending).await?;
    sync(&chains.courier, chains.carried.ad, AdState::Indexed).await?;
    indexer.process.kill();
    fs::remove_file(data.join("reserve"))?;
    copy(&data, &stores().join("new"))
}
