//! A flood of the libp2p port, from as many peers as one address may have.

#[path = "../../host/p2p/tests/node/raw.rs"]
#[expect(dead_code, reason = "the tests use more of it")]
mod raw;

use anyhow::Result;
use futures::future::join_all;
use serde_json::json;
use tokio::time::timeout;
use usher_demo::{Lab, Port, Stub};
use usher_ipni::{Addr, Announce};

use self::raw::{RawPeer, TOPIC, asking_for, subscription};
use crate::{LENGTH, StubPool, withstand};

const HOARDERS: usize = 62;
/// The most that one packet may ask for.
const ANNOUNCES: u64 = 5_000;

/// One peer sends large announces. The others ask for every one of them, and never read.
pub(crate) async fn hoarding_peers(lab: &Lab) -> Result<()> {
    let port = Port::free()?;
    let pool = StubPool::start(lab, |config| {
        config["Daemon"]["P2PAddr"] = json!(port.multiaddr());
        config["Assignment"]["PubSubTopic"] = json!(TOPIC);
    })
    .await?;
    let connect = || RawPeer::connect(port.multiaddr());
    let (mut known, mut sender) = (connect().await, connect().await);
    let mut hoarders = join_all((0..HOARDERS).map(|_| connect())).await;
    // Just within the size that is kept whole, and passed on.
    let addr: Addr = format!("/dns/{}.invalid/https", "x".repeat(1800)).parse()?;
    let announce = |number| Announce { addrs: vec![addr.clone(); 2], ..Stub::announcement(number) };
    let announces = Vec::from_iter((0..ANNOUNCES).map(announce));
    let packets = Vec::from_iter(announces.iter().map(|it| sender.announcing(it)));
    let request = asking_for(&announces);

    let flood = async {
        for packet in &packets {
            sender.send(packet).await;
        }
        pool.await_delivery(&announces[announces.len() - 1]).await?;
        let hoard = async |hoarder: &mut RawPeer| {
            hoarder.send(&[subscription(), request.clone()].concat()).await;
            timeout(LENGTH, hoarder.hung_up_on()).await.is_ok()
        };
        let cut_off = join_all(hoarders.iter_mut().map(hoard)).await;
        Ok(format!("{} of {HOARDERS} cut off", cut_off.into_iter().filter(|&it| it).count()))
    };
    let gossip_known = async || {
        let announce = pool.next_known();
        known.send(&known.announcing(&announce)).await;
        pool.await_delivery(&announce).await
    };
    withstand(&pool.host.process, flood, gossip_known).await
}
