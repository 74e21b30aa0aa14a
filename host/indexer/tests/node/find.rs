//! The find port.

use serde_json::Value;
use usher_ipni::chain::Advertisement;
use usher_ipni::find::Stats;
use usher_ipni::sha256_multihash;

use crate::*;

#[tokio::test]
async fn content_is_found_by_cid_as_ndjson_and_by_delegated_routing() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    for context in ["one", "two"] {
        p.add_multihashes(context, vec![sha256_multihash(b"content")]);
    }
    node.sync(&p).await?;
    let cid = Cid::of(Cid::RAW, b"content");

    let request = http::Request::get(node.find(&format!("/cid/{cid}")));
    let request = request.header("accept", "application/x-ndjson").body(Bytes::new())?;
    let limits = usher_net::CallLimits { timeout: Duration::from_secs(30), max_bytes: 1 << 20 };
    let body = usher_net::Client::new().send(request, limits).await?.into_body();
    let lines = str::from_utf8(&body)?.lines().map(serde_json::from_str::<ProviderResult>);
    let contexts: Vec<_> = lines.map(|result| result.unwrap().context_id).collect();
    assert_eq!(contexts, ["one", "two"]);

    let reply = call("GET", &node.find(&format!("/routing/v1/providers/{cid}")), "").await?;
    assert!(reply.headers()["cache-control"].to_str()?.starts_with("public, max-age=300"));
    let routes: Value = serde_json::from_slice(reply.body())?;
    assert_eq!(routes["Providers"].as_array().unwrap().len(), 1);
    assert_eq!(routes["Providers"][0]["ID"], p.id().to_string());
    assert_eq!(get_json::<Stats>(&node.find("/stats")).await?.entries_count, 2);
    Ok(())
}

#[tokio::test]
async fn no_other_delegated_routing_request_passes_for_a_miss() -> Result<()> {
    let node = Node::start().await?;
    for (method, path, status) in
        [("GET", "", 400), ("GET", "peers/x", 501), ("PUT", "providers", 501)]
    {
        let reply = call(method, &node.find(&format!("/routing/v1/{path}")), "").await?;
        assert_eq!(reply.status(), status, "{method} {path}");
    }
    Ok(())
}

#[tokio::test]
async fn a_multihash_under_many_contexts_gives_them_all() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let shared = sha256_multihash(b"the empty folder");
    (0..150).for_each(|context| _ = p.add_multihashes(&context.to_string(), vec![shared]));
    node.sync(&p).await?;
    assert_eq!(lookup(&node.find(""), &shared).await?.len(), 150);
    Ok(())
}

#[tokio::test]
async fn a_few_very_large_results_are_all_given() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let shared = sha256_multihash(b"the empty folder");
    (0..3).for_each(|context| _ = p.add_multihashes(&context.to_string(), vec![shared]));
    let addr = |port| format!("/dns/a-rather-long-name.example/tcp/{port}/https").parse().unwrap();
    let addrs = (1..=3000).map(addr).collect();
    p.publish(&Advertisement { addrs, ..p.draft("0") }, &[]);
    node.sync(&p).await?;
    let results = lookup(&node.find(""), &shared).await?;
    assert_eq!(results.iter().map(|it| it.provider.addrs.len()).collect::<Vec<_>>(), [3000; 3]);
    Ok(())
}

#[tokio::test]
async fn new_addresses_show_in_results_that_were_never_looked_up_before() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let (first, second) = (p.add("first", 1), p.add("second", 1));
    node.sync(&p).await?;
    assert_eq!(lookup(&node.find(""), &first.multihashes[0]).await?.len(), 1);
    let addrs = vec!["/dns/moved.example/tcp/443/https".parse()?];
    p.publish(&Advertisement { addrs: addrs.clone(), ..p.draft("first") }, &[]);
    node.sync(&p).await?;
    assert_eq!(lookup(&node.find(""), &second.multihashes[0]).await?[0].provider.addrs, addrs);
    Ok(())
}

#[tokio::test]
async fn each_provider_of_a_chain_is_listed_with_its_publisher() -> Result<()> {
    let (node, p) = (Node::start().await?, Publisher::start("p").await?);
    let mut expected = [1, 2].map(PeerId::from_seed).map(|provider| {
        (provider, Some(p.publish(&Advertisement { provider, ..p.draft("deal") }, &[])))
    });
    node.sync(&p).await?;
    let listed: Vec<ProviderInfo> = get_json(&node.find("/providers")).await?;
    expected.sort();
    let found: Vec<_> = listed.iter().map(|i| (i.addr_info.id, i.last_advertisement)).collect();
    assert_eq!(found, expected);
    assert!(listed.iter().all(|info| info.publisher.as_ref().unwrap().id == p.id()));
    Ok(())
}
