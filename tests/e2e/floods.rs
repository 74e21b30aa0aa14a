//! Clients and peers that send too much, too slowly, or for ever.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::{Router, body::Body};
use futures::future::try_join_all;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use usher_demo::{Lab, Port, Process, Publisher, call, eventually, lookup};
use usher_ipni::{Announce, Cid, PeerId};

use crate::USHER;

#[tokio::test]
async fn every_port_refuses_huge_and_slow_requests_and_goes_on_serving() -> Result<()> {
    let (lab, metrics) = (Lab::new(USHER)?, Port::free()?);
    let indexer = lab.indexer("a", &["--use-assigner"]).await?;
    let with_metrics = |config: &mut serde_json::Value| {
        config["Daemon"]["MetricsAddr"] = metrics.multiaddr().into();
    };
    let host = lab.host("host", &[&indexer], with_metrics).await?;
    let gateway = lab.gateway(&["--backends", &indexer.find.url()]).await?;
    let ports = [
        (&host.announce, "/health"),
        (&host.admin, "/metrics"),
        (&metrics, "/metrics"),
        (&indexer.find, "/health"),
        (&indexer.ingest, "/health"),
        (&indexer.admin, "/status"),
        (&gateway.find, "/health"),
        (&gateway.metrics, "/metrics"),
    ];
    let huge_head = format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(200_000));
    let cases = [
        ("PUT /announce HTTP/1.1\r\nContent-Length: 1000000000\r\n\r\n", "413"),
        (&huge_head, "431"),
        ("GET / HTTP/1.1\r\nHost: ", "408"),
        ("PUT /announce HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf", "408"),
    ];
    let check = async |&(port, health): &(&Port, &str)| {
        let _idle = try_join_all((0..50).map(|_| TcpStream::connect(port.to_string()))).await?;
        let statuses = try_join_all(cases.iter().map(|(request, _)| status_of(port, request)));
        assert_eq!(statuses.await?, cases.map(|(_, status)| status), "{port}");
        assert_eq!(call("GET", &(port.url() + health), "").await?.status(), 200, "{port}");
        anyhow::Ok(())
    };
    try_join_all(ports.iter().map(check)).await?;
    Ok(())
}

#[tokio::test]
async fn invented_publishers_are_turned_away_while_a_known_one_goes_on() -> Result<()> {
    let (lab, known) = (Lab::new(USHER)?, Publisher::start("known").await?);
    let indexer = lab.indexer("a", &["--use-assigner"]).await?;
    let limits = json!({ "NewPublisherBurst": 100, "NewPublishersPerHour": 1 });
    let host = lab.host("host", &[&indexer], |config| config["Limits"] = limits).await?;
    let publish = async |context| {
        let content = known.add(context, 1);
        known.announce(&host.announce.url()).await?;
        let found = async || {
            lookup(&indexer.find.url(), &content.multihashes[0]).await?.pop().context("not found")
        };
        eventually(context, found).await
    };
    publish("before").await?;

    let (url, mut admitted) = (host.announce.url() + "/announce", 0);
    for number in 0..1_000 {
        let head = Cid::of(Cid::DAG_JSON, b"no such block");
        let announce = Announce::new(PeerId::from_seed(number), head, vec![known.addr().clone()]);
        let reply = call("PUT", &url, announce.to_http()).await?;
        if reply.status() == 204 {
            admitted += 1;
        } else {
            assert!(reply.status() == 503 && reply.headers().contains_key("retry-after"));
            assert!(str::from_utf8(reply.body())?.contains("too many new publishers"));
        }
    }
    assert_eq!(admitted, 99);
    publish("after").await?;
    let status = String::from_utf8(host.run(&["status"]).await?.stdout)?;
    assert!(status.contains("turned away"), "{status}");
    Ok(())
}

#[tokio::test]
async fn an_indexer_that_never_stops_answering_costs_the_host_little() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let endless =
        async || Body::from_stream(futures::stream::repeat(Ok::<_, !>(&[b' '; 1 << 16][..])));
    tokio::spawn(axum::serve(listener, Router::new().fallback(endless)).into_future());

    let lab = Lab::new(USHER)?;
    let ingest = Port::free()?;
    let entry = json!([{ "Name": "endless", "AdminURL": url, "IngestURL": ingest.url() }]);
    let host = lab.host("host", &[], |config| config["Assignment"]["IndexerPool"] = entry).await?;
    eventually("the reason", async || {
        let status = String::from_utf8(host.run(&["status"]).await?.stdout)?;
        ensure!(status.contains("the reply is over the limit"), "{status}");
        Ok(())
    })
    .await?;
    stays_under(&host.process, 128)
}

fn stays_under(process: &Process, mebibytes: u64) -> Result<()> {
    let used = process.figure("status", "RssAnon")? >> 10;
    ensure!(used < mebibytes, "it uses {used} MiB");
    Ok(())
}

/// Sends `request` and no more, and waits for the server to answer and hang up.
async fn status_of(port: &Port, request: &str) -> Result<String> {
    let (mut stream, mut reply) = (TcpStream::connect(port.to_string()).await?, String::new());
    stream.write_all(request.as_bytes()).await?;
    tokio::time::timeout(Duration::from_mins(1), stream.read_to_string(&mut reply)).await??;
    Ok(reply.split(' ').nth(1).unwrap_or_default().to_owned())
}
