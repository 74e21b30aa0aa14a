//! What only a real indexer process shows: failing writes, TLS roots and its flags.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use futures::{FutureExt, StreamExt, stream};
use tokio::net::{TcpListener, TcpStream};
use tokio::{sync::mpsc, time::sleep};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{ServerConfig, crypto, pki_types::PrivateKeyDer};
use usher_demo::{Content, Indexer, Lab, Process, Publisher, call, eventually, get_json, lookup};
use usher_ipni::chain::Advertisement;
use usher_ipni::find::AdStatus;
use usher_ipni::{Addr, Announce, Cid, PeerId};

use crate::USHER;

pub(crate) async fn is_indexed(indexer: &Indexer, content: &Content) -> Result<bool> {
    let url = format!("{}/sync/status/ad/{}", indexer.find.url(), content.ad);
    Ok(get_json::<AdStatus>(&url).await?.indexed)
}

pub(crate) async fn is_found(indexer: &Indexer, content: &Content) -> Result<bool> {
    Ok(lookup(&indexer.find.url(), content.multihashes.last().unwrap()).await?.len() == 1)
}

pub(crate) async fn await_indexed(indexer: &Indexer, content: &Content) -> Result<()> {
    let check = async || is_indexed(indexer, content).await?.then_some(()).context("not indexed");
    eventually(&content.context, check).await
}

/// Starts the indexer again, after running `setup` in its shell.
async fn restart_after(setup: &str, lab: &Lab, indexer: &mut Indexer) -> Result<()> {
    indexer.process.kill();
    let mut args = vec!["-c".into(), format!("{setup}; exec \"$0\" \"$@\""), USHER.into()];
    args.extend(indexer.process.args.clone());
    let (health, log) = (indexer.find.url() + "/health", lab.path().join("shell.log"));
    indexer.process = Process::start(Path::new("sh"), args, health, log).await?;
    Ok(())
}

/// A limit on file size stands in for a full disk.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_failing_disk_is_reported_while_lookups_go_on_and_ingest_recovers() -> Result<()> {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let (lab, p) = (Lab::new(USHER)?, Publisher::start("p").await?);
    let mut indexer = lab.indexer("a", &["--capacity=1GiB"]).await?;
    let before = p.add("before", 3);
    p.announce(&indexer.ingest.url()).await?;
    await_indexed(&indexer, &before).await?;

    let pid = Pid::from_raw(indexer.process.id().unwrap().try_into()?);
    let limit = |current| prlimit(pid, Resource::Fsize, Rlimit { current, maximum: None });
    limit(Some(64 << 10))?;
    let large = p.add("large", 10_000);
    p.announce(&indexer.ingest.url()).await?;
    let error = async || indexer.status().await?.usher.unwrap().error.context("no error");
    assert!(eventually("an error", error).await?.contains("storage failed"));
    assert!(is_found(&indexer, &before).await? && !is_indexed(&indexer, &large).await?);

    limit(None)?;
    await_indexed(&indexer, &large).await?;
    indexer.process.restart().await?;
    assert!(is_found(&indexer, &before).await? && is_found(&indexer, &large).await?);
    Ok(())
}

#[tokio::test]
async fn slow_publishers_in_every_place_make_way_for_a_new_one() -> Result<()> {
    let (lab, p) = (Lab::new(USHER)?, Publisher::start("p").await?);
    let indexer = lab.indexer("a", &["--capacity=1GiB"]).await?;
    let entries = Cid::of(Cid::DAG_JSON, b"endless");
    let (origin, (dripping, mut drips)) = (p.addr().to_url().unwrap(), mpsc::unbounded_channel());
    let serve = async move |uri: axum::http::Uri| {
        if !uri.path().ends_with(&entries.to_string()) {
            return call("GET", &format!("{origin}{uri}"), "").await.unwrap().into_body().into();
        }
        _ = dripping.send(());
        let drip = |drip| sleep(Duration::from_secs(1)).map(move |()| anyhow::Ok(drip));
        Body::from_stream(stream::repeat(&[b' '; 16 << 10][..]).then(drip))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let addrs = vec![Addr::http(listener.local_addr()?)];
    let router = axum::Router::new().fallback(serve);
    tokio::spawn(usher_net::serve(listener, router, Default::default(), Default::default()));

    for number in 0..256 {
        let key = Publisher::key_of(&format!("slow {number}"));
        let provider = PeerId::from(&key);
        let ad = Advertisement { provider, entries: Some(entries), ..p.draft("deal") };
        let announce = Announce::new(provider, p.store(ad.sign(&key, &[])), addrs.clone());
        call("PUT", &(indexer.ingest.url() + "/announce"), announce.to_http()).await?;
        drips.recv().await;
    }
    let content = p.add("deal", 1);
    p.announce(&indexer.ingest.url()).await?;
    await_indexed(&indexer, &content).await?;
    assert!(drips.is_empty(), "a slow download was started again");
    Ok(())
}

#[tokio::test]
async fn a_chain_is_fetched_over_https_only_with_a_trusted_certificate() -> Result<()> {
    let (lab, p) = (Lab::new(USHER)?, Publisher::start("p").await?);
    let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]));
    let (own, other) = (own?, other?);
    let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], key)?;
    let (tls, listener) =
        (TlsAcceptor::from(Arc::new(config)), TcpListener::bind("127.0.0.1:0").await?);
    let addr = format!("/dns4/localhost/tcp/{}/https", listener.local_addr()?.port()).parse()?;
    let plain = p.addr().socket_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let secure = tls.accept(stream);
            tokio::spawn(async move {
                let mut ends = (secure.await?, TcpStream::connect(plain).await?);
                tokio::io::copy_bidirectional(&mut ends.0, &mut ends.1).await
            });
        }
    });

    let roots = lab.path().join("roots.pem");
    fs::write(&roots, other.cert.pem())?;
    let mut indexer = lab.indexer("a", &["--capacity=1GiB"]).await?;
    restart_after(&format!("export SSL_CERT_FILE='{}'", roots.display()), &lab, &mut indexer)
        .await?;
    let content = p.add("deal", 3);
    let announce = Announce { addrs: vec![addr], ..p.announcement() };
    call("PUT", &(indexer.ingest.url() + "/announce"), announce.to_http()).await?;
    eventually("a refusal", async || {
        ensure!(indexer.process.log().contains("certificate"));
        Ok(())
    })
    .await?;

    fs::write(&roots, own.cert.pem())?;
    indexer.process.restart().await?;
    await_indexed(&indexer, &content).await
}

#[tokio::test]
async fn a_store_of_a_newer_format_is_refused_with_the_remedy() -> Result<()> {
    let lab = Lab::new(USHER)?;
    let mut indexer = lab.indexer("a", &[]).await?;
    assert!(indexer.process.terminate().await?.success());
    fs::write(lab.path().join("a/FORMAT"), "usher indexer store 3\n")?;
    let refusal = indexer.process.restart().await.unwrap_err().to_string();
    assert!(refusal.contains("it has format 3") && refusal.contains("run a newer usher"));
    Ok(())
}

#[test]
fn the_admin_port_is_loopback_by_default_and_bad_limits_are_explained() -> Result<()> {
    let run = |flag| std::process::Command::new(USHER).args(["indexer", flag]).output();
    assert!(String::from_utf8(run("-h")?.stdout)?.contains("127.0.0.1:3002"));
    for (flag, advice) in [
        ("--capacity=20", "with its unit"),
        ("--cache=1MB", "that is 976.6 KiB; give at least 1.0 MiB"),
        ("--freeze-at-percent=101", "up to 100"),
        ("--freeze-at-percent=NaN", "up to 100"),
        ("--allow=nobody", "not a peer ID"),
    ] {
        assert!(String::from_utf8(run(flag)?.stderr)?.contains(advice), "{flag}");
    }
    Ok(())
}

#[tokio::test]
async fn a_store_is_refused_under_the_hash_key_of_another() -> anyhow::Result<()> {
    let (lab, publisher) = (Lab::new(USHER)?, Publisher::start("p").await?);
    let mut indexer = lab.indexer("a", &[]).await?;
    let content = publisher.add("deal", 1);
    publisher.announce(&indexer.ingest.url()).await?;
    let url = indexer.find.url();
    let found = async || lookup(&url, &content.multihashes[0]).await?.pop().context("not found");
    eventually("the content", found).await?;

    let path = lab.path().join("a/hash.key");
    let right = std::fs::read(&path)?;
    std::fs::write(&path, [7; 16])?;
    let refusal = indexer.process.restart().await.unwrap_err().to_string();
    assert!(refusal.contains("hash.key is that of another store"), "{refusal}");
    std::fs::write(&path, right)?;
    indexer.process.restart().await?;
    found().await.map(drop)
}
