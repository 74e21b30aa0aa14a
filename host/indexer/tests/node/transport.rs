//! The ways that announces arrive and chains are served.

use axum::extract::Path;
use axum::response::Redirect;
use axum::routing::get;
use usher_demo::Port;

use crate::*;

#[tokio::test]
async fn a_chain_is_found_under_every_kind_of_path() -> Result<()> {
    let discovery = r#"{"/ipni/v1/ad":{"path":"/found/here/"}}"#;
    let node = Node::start().await?;
    for (suffix, path) in [
        ("/http-path/pub%2Fone", "/pub/one/ipni/v1/ad"),
        ("/httpath/pub%2Fone", "/pub/one/ipni/v1/ad"),
        ("", "/found/here"),
        ("", ""),
    ] {
        let p = Publisher::start(&format!("{suffix} {path}")).await?;
        let server = mirror(&p, path).route("/.well-known/libp2p/protocols", get(discovery));
        let addr = format!("{}{suffix}", serve(server).await?).parse()?;
        let (first, last) = (p.add("first", 1), p.add("last", 1));
        node.announce(&Announce { addrs: vec![addr], ..p.announcement() }).await?;
        node.await_indexed(&last).await?;
        assert!(node.holds(&first).await?);
    }
    Ok(())
}

#[tokio::test]
async fn redirects_are_followed_after_an_address_that_fails() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let (content, origin) = (p.add("deal", 1), p.addr().to_url().unwrap());
    let redirect =
        async move |Path(path): Path<String>| Redirect::temporary(&format!("{origin}/{path}"));
    let failing = Router::new().fallback(async || http::StatusCode::BAD_GATEWAY);
    let addrs =
        vec![serve(failing).await?, serve(Router::new().route("/{*path}", get(redirect))).await?];
    node.announce(&Announce { addrs: addrs.clone(), ..p.announcement() }).await?;
    node.await_indexed(&content).await?;
    assert_eq!(node.provider(p.id()).await?.publisher.unwrap().addrs, addrs[1..]);
    Ok(())
}

#[tokio::test]
async fn an_announce_by_gossip_starts_a_sync() -> Result<()> {
    let port = Port::free()?;
    let node =
        Node::start_with(|options| options.listen_p2p = port.multiaddr().parse().unwrap()).await?;
    let (relay, _heard) = usher_p2p::Node::start(usher_p2p::Options {
        keypair: Publisher::key_of("relay"),
        listen: usher_net::ListenAddr::NONE,
        topic: Options::TOPIC.into(),
        bootstrap: Vec::new(),
        minimum_peers: 0,
        peering: vec![format!("{}/p2p/{}", port.multiaddr(), node.indexer.id()).parse()?],
        limit_connections: true,
        allow_private: false,
    })
    .await?;
    let p = Publisher::start("p").await?;
    let first = p.add("first", 1);
    eventually("the gossip to be heard", async || {
        // Gossip drops a repeated message, so each attempt has a new head.
        p.add("more", 1);
        relay.publish(&p.announcement());
        ensure!(node.holds(&first).await?);
        Ok(())
    })
    .await
}
