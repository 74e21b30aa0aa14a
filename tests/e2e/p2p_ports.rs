//! The libp2p ports of the host and the indexer, against clients that never finish a handshake.
//! What peers can do after one is tested in `usher-p2p`.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::join_all;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use usher_demo::{Lab, Port, Process, eventually};

use crate::USHER;

const GREETING: &[u8] = b"\x13/multistream/1.0.0\n";

#[tokio::test]
async fn silent_slow_and_huge_handshakes_are_cut_off_and_leave_the_port_open() -> Result<()> {
    let (lab, of_host, of_indexer) = (Lab::new(USHER)?, Port::free()?, Port::free()?);
    let indexer = lab.indexer("a", &[&format!("--listen-p2p={of_indexer}")]).await?;
    let host =
        lab.host("host", &[], |it| it["Daemon"]["P2PAddr"] = json!(of_host.multiaddr())).await?;
    tokio::try_join!(
        withstands(&of_host, &host.process),
        withstands(&of_indexer, &indexer.process)
    )?;
    Ok(())
}

async fn withstands(port: &Port, process: &Process) -> Result<()> {
    let before = process.figure("status", "RssAnon")?;
    let [noise, tls] =
        [&b"\x07/noise\n"[..], b"\x0b/tls/1.0.0\n"].map(|it| [GREETING, it].concat());
    let huge = vec![0xff; 8 << 20];
    let (huge_noise, huge_tls) = ([&noise, &huge[..]].concat(), [&tls, &huge[..]].concat());
    let openings = [&huge, &huge_noise, &huge_tls, &noise, &tls, &GREETING[..5]];
    let mut clients = Vec::new();
    for opening in openings.into_iter().chain([&[][..]; 100]) {
        clients.push((TcpStream::connect(port.to_string()).await?, opening));
    }
    let hung_up_on = clients.into_iter().map(async |(mut stream, opening)| {
        _ = stream.write_all(opening).await;
        _ = stream.read_to_end(&mut Vec::new()).await;
    });
    timeout(Duration::from_mins(1), join_all(hung_up_on)).await?;

    let grown = process.figure("status", "RssAnon")?.saturating_sub(before) >> 10;
    ensure!(grown < 16, "it grew by {grown} MiB");
    eventually("a greeting", async || {
        let (mut stream, mut reply) = (TcpStream::connect(port.to_string()).await?, [0; 20]);
        stream.write_all(GREETING).await?;
        stream.read_exact(&mut reply).await?;
        ensure!(reply == GREETING);
        Ok(())
    })
    .await
}
