use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use usher_demo::{Stub, call, eventually};
use usher_ipni::{Addr, Announce, PeerId};

use super::pool::gossip_peer;
use super::{Pool, contains, id};

async fn relay(configure: impl FnOnce(&mut Value)) -> Result<(Pool, Stub)> {
    let target = Stub::start("target").await?;
    let pool = Pool::start(&[], |config| {
        config["Assignment"]["ForwardAnnounceURLs"] = json!([target.url()]);
        configure(config);
    });
    Ok((pool.await?, target))
}

async fn heard(target: &Stub, publisher: u64) -> Result<Announce> {
    let id = PeerId::from_seed(publisher);
    eventually("a forward", async || target.state().heard.get(&id).cloned().context("none")).await
}

#[tokio::test]
async fn each_announce_gets_its_status_and_is_counted() -> Result<()> {
    let (pool, target) = relay(|it| it["Assignment"]["Policy"]["Except"] = json!([id(9)])).await?;
    let cbor = |publisher| Stub::announcement(publisher).to_http();
    for (method, path, body, status, text) in [
        ("PUT", "/announce", cbor(1), 204, ""),
        ("PUT", "/announce", cbor(1), 204, ""),
        ("PUT", "/ingest/announce", cbor(2), 204, ""),
        ("PUT", "/announce", as_json(3).into(), 204, ""),
        ("PUT", "/announce", cbor(9), 403, "not allowed"),
        ("PUT", "/announce", cbor(4)[..30].to_vec(), 400, "CBOR"),
        ("PUT", "/announce", b"{}".to_vec(), 400, "JSON"),
        ("PUT", "/announce", vec![0; (1 << 20) + 1], 413, "over the limit"),
        ("GET", "/announce", vec![], 405, ""),
        ("GET", "/health", vec![], 200, "assigner ready"),
    ] {
        let reply = call(method, &(pool.host.announce.url() + path), body).await?;
        assert_eq!(reply.status(), status, "{reply:?}");
        contains(std::str::from_utf8(reply.body())?, text)?;
    }
    for publisher in 1..=3 {
        assert_eq!(heard(&target, publisher).await?, Stub::announcement(publisher));
    }
    let forwarded = format!(r#"forwarded_total{{target="{}",result="ok"}} 3"#, target.url());
    for line in [
        &forwarded,
        "assigner_announce_accepted_total 3",
        r#"assigner_announce_received_total{encoding="cbor",result="accepted"} 2"#,
        r#"assigner_announce_received_total{encoding="cbor",result="duplicate"} 1"#,
        r#"assigner_announce_received_total{encoding="cbor",result="denied"} 1"#,
        r#"assigner_announce_received_total{encoding="json",result="invalid"} 1"#,
    ] {
        eventually("a metric", async || contains(&pool.metrics().await?, line)).await?;
    }
    assert!(!pool.file("config.state/compiled").exists(), "a relay started the sandbox");
    Ok(())
}

fn as_json(publisher: u64) -> String {
    use base64::prelude::*;
    let Announce { head, addrs, .. } = Stub::announcement(publisher);
    let addr: Addr = format!("{}/p2p/{}", addrs[0], id(publisher)).parse().unwrap();
    json!({ "Cid": head, "Addrs": [BASE64_STANDARD.encode(addr.as_bytes())] }).to_string()
}

#[tokio::test]
async fn recorded_announces_get_their_listed_statuses() -> Result<()> {
    let Some(data) = std::env::var_os("USHER_TEST_DATA") else {
        eprintln!("skipped: USHER_TEST_DATA is not set");
        return Ok(());
    };
    let (pool, _target) = relay(|_| {}).await?;
    for folder in ["wire/announce", "wire/announce-odd"].map(|it| Path::new(&data).join(it)) {
        let cases: Vec<Value> = serde_json::from_slice(&std::fs::read(folder.join("index.json"))?)?;
        for case in cases {
            let body = std::fs::read(folder.join(case["File"].as_str().context("no File")?))?;
            let reply = call("PUT", &(pool.host.announce.url() + "/announce"), body).await?;
            assert_eq!(case["Right"], reply.status().as_u16(), "{case}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn filter_ips_strips_private_addresses() -> Result<()> {
    let (pool, target) = relay(|config| config["Assignment"]["FilterIPs"] = json!(true)).await?;
    pool.announce(1).await?;
    assert_eq!(heard(&target, 1).await?.addrs, []);
    Ok(())
}

#[tokio::test]
async fn a_flood_of_new_publishers_is_told_to_wait_while_known_ones_go_on() -> Result<()> {
    let limits = json!({ "NewPublisherBurst": 2, "NewPublishersPerHour": 1 });
    let pool = Pool::start(&["a"], |config| config["Limits"] = limits).await?;
    for publisher in [1, 2] {
        pool.place(publisher).await?;
    }
    let url = pool.host.announce.url() + "/announce";
    let refusal = call("PUT", &url, Stub::announcement(3).to_http()).await?;
    assert!(refusal.status() == 503 && refusal.headers().contains_key("retry-after"));
    let newer = Announce { head: Stub::announcement(7).head, ..Stub::announcement(1) };
    assert_eq!(call("PUT", &url, newer.to_http()).await?.status(), 204);
    pool.reports("new publishers are being turned away").await
}

#[tokio::test]
async fn announces_cross_between_gossip_and_http() -> Result<()> {
    let (node, mut gossip, peer) = gossip_peer().await?;
    let (pool, target) = relay(|config| {
        config["Daemon"]["P2PAddr"] = json!("127.0.0.1:0");
        config["Peering"]["Peers"] = json!([peer]);
        config["Assignment"]["ResendPubsub"] = json!(true);
    })
    .await?;

    // Gossip has no memory, so keep announcing until the two have met.
    let mut publishers = 100..;
    let republished = eventually("a republished announce", async || {
        ensure!(pool.announce(publishers.next().unwrap()).await? == 204);
        Ok(gossip.try_recv()?)
    });
    assert_eq!(republished.await?.addrs, Stub::announcement(100).addrs);
    node.publish(&Stub::announcement(1));
    assert_eq!(heard(&target, 1).await?, Stub::announcement(1));
    Ok(())
}
