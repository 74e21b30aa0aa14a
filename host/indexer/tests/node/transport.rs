//! The ways that announces arrive and chains are served.

use std::io::Read;

use axum::extract::Path;
use axum::response::Redirect;
use axum::routing::get;
use flate2::{Compression, read::GzEncoder};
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
async fn a_repeated_announce_moves_a_failing_sync_to_another_of_its_addresses() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let content = p.add("deal", 1);
    let failing = || get(async || http::StatusCode::BAD_GATEWAY);
    let dying = mirror(&p, "/ipni/v1/ad")
        .route(&format!("/ipni/v1/ad/{}", content.entries.unwrap()), failing())
        .route("/ipni/v1/ad/head", failing());
    let addrs = vec![serve(dying).await?, p.addr().clone()];
    let announce = Announce { addrs, ..p.announcement() };
    node.announce(&announce).await?;
    node.await_error(p.id()).await?;
    node.announce(&announce).await?;
    node.await_indexed(&content).await
}

#[tokio::test]
async fn the_only_usable_address_of_a_long_announce_is_kept() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let content = p.add("deal", 1);
    let unspecified = (1..40).map(|port| Addr::http(([0, 0, 0, 0], port).into()));
    let addrs = unspecified.chain([p.addr().clone()]).collect();
    node.announce(&Announce { addrs, ..p.announcement() }).await?;
    node.await_indexed(&content).await
}

#[tokio::test]
async fn gzip_is_asked_for_and_inflated_up_to_the_limit() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let (bomb, content) = (p.add("bomb", 1), p.add("deal", 2000));
    p.break_block(bomb.entries.unwrap(), usher_demo::Fault::Body(vec![b' '; 9 << 20].into()));
    let origin = p.addr().to_url().unwrap();
    let compress = async move |uri: http::Uri, headers: http::HeaderMap| {
        assert_eq!(headers["accept-encoding"], "gzip");
        let plain = call("GET", &format!("{origin}{uri}"), "").await.unwrap().into_body();
        let mut packed = Vec::new();
        GzEncoder::new(&plain[..], Compression::fast()).read_to_end(&mut packed).unwrap();
        ([("content-encoding", "gzip")], packed)
    };
    let addr = serve(Router::new().fallback(compress)).await?;
    node.announce(&Announce { addrs: vec![addr], ..p.announcement() }).await?;
    node.await_indexed(&content).await?;
    assert!(node.ad_status(bomb.ad).await?.reason.unwrap().contains("over the limit"));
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
