use std::fs;

use http::{HeaderMap, header};
use serde_json::{Value, json};
use usher_ipni::{
    Cid, PeerId, base58,
    find::{AddrInfo, ProviderResult},
    lookup::{BITSWAP, Format, HTTP_GATEWAY, Lookup, NDJSON, Refusal},
};

use crate::{cases, recorded};

fn lookup(path: &str, accept: Option<&str>) -> Result<Lookup, Refusal> {
    let headers =
        HeaderMap::from_iter(accept.map(|value| (header::ACCEPT, value.parse().unwrap())));
    Lookup::from_request(&path.parse().unwrap(), &headers)
}

fn cid() -> Cid {
    Cid::of(Cid::RAW, b"content")
}

fn routes(query: &str, results: &[ProviderResult]) -> Vec<Value> {
    let mut answer =
        lookup(&format!("/routing/v1/providers/{}?{query}", cid()), None).unwrap().answer();
    results.iter().for_each(|result| answer.push(result));
    let body: Value = serde_json::from_slice(answer.finish().body()).unwrap();
    body["Providers"].as_array().unwrap().clone()
}

fn result(seed: u64, metadata: &[u8], addrs: &[&str]) -> ProviderResult {
    let addrs = addrs.iter().map(|addr| addr.parse().unwrap()).collect();
    let provider = AddrInfo { id: PeerId::from_seed(seed), addrs };
    ProviderResult { context_id: "one".into(), metadata: metadata.to_vec().into(), provider }
}

#[test]
fn answers_match_the_recorded_ones_byte_for_byte() {
    let Some(folder) = recorded("wire/find") else { return };
    let results = fs::read_to_string(folder.join("find.ndjson")).unwrap();
    for case in cases(&folder) {
        let file = case["File"].as_str().unwrap_or_default();
        if file.starts_with("routing") || file.starts_with("find.") {
            let path = case["Request"].as_str().unwrap().trim_start_matches("GET ");
            let mut answer = lookup(path, case["Accept"].as_str()).unwrap().answer();
            results.lines().for_each(|line| answer.push_json(line.as_bytes()));
            let response = answer.finish();
            assert_eq!(
                response.headers()[header::CONTENT_TYPE],
                case["ContentType"].as_str().unwrap()
            );
            let expected = fs::read_to_string(folder.join(file)).unwrap();
            assert_eq!(str::from_utf8(response.body()).unwrap().trim_end(), expected.trim_end());
        }
    }
}

#[test]
fn every_form_of_a_key_gives_the_same_multihash() {
    let multihash = cid().multihash();
    for path in [
        format!("/multihash/{}", base58::encode(&multihash)),
        format!("/multihash/{}", hex::encode_upper(&multihash)),
        format!("/cid/{}", base58::encode(&multihash)),
        format!("/cid/{}", cid().to_string().to_uppercase()),
        format!("/cid/z{}", base58::encode(&cid().to_bytes())),
    ] {
        assert_eq!(lookup(&path, None).unwrap().multihash(), multihash, "{path}");
    }
    let inline = format!("/cid/f01550064{}", "ab".repeat(100));
    assert_eq!(lookup(&inline, None).unwrap().multihash().len(), 102);
    assert_eq!(lookup("/multihash/1220ff", None).unwrap_err(), Refusal::BadMultihash);
    assert_eq!(lookup("/routing/v1/providers/x", None).unwrap_err().response().status(), 422);
}

#[test]
fn accept_chooses_the_format() {
    for (accept, format) in [
        ("", Ok(Format::Json)),
        ("text/html, */*;q=0.8", Ok(Format::Json)),
        ("application/json, Application/X-NDJSON; q=0.5", Ok(Format::Ndjson)),
        ("application/x-ndjson;q=0, application/json", Ok(Format::Json)),
        ("application/x-ndjson;Q=0.0, */*", Ok(Format::Json)),
        ("text/html", Err(Refusal::NotAcceptable)),
    ] {
        let lookup = lookup(&format!("/cid/{}", cid()), Some(accept));
        assert_eq!(lookup.map(|lookup| lookup.format()), format, "{accept}");
    }
}

#[test]
fn a_miss_is_404_except_in_delegated_routing() {
    let miss = |route: &str, accept| {
        lookup(&format!("{route}/{}", cid()), Some(accept)).unwrap().answer().finish()
    };
    assert_eq!(miss("/cid", NDJSON).status(), 404);
    for (accept, body) in [("text/html", r#"{"Providers":[]}"#), (NDJSON, "")] {
        let response = miss("/routing/v1/providers", accept);
        assert!(response.status() == 200 && response.body() == body);
    }
}

#[test]
fn delegated_routing_has_its_own_headers_and_never_says_404() {
    let found =
        lookup(&format!("/routing/v1/providers/{}", cid()), None).unwrap().answer().finish();
    let header = |name: &str| found.headers()[name].to_str().unwrap();
    assert!(httpdate::parse_http_date(header("last-modified")).is_ok());
    assert_eq!(header("access-control-allow-methods"), "GET, OPTIONS");
    for (path, status) in [
        ("/routing/v1/", 400),
        ("/routing/v1/providers", 400),
        ("/routing/v1/provider/x", 400),
        ("/routing/v1/peers/x", 501),
        ("/routing/v1/dht/closest/peers/x", 501),
        ("/routing/v1/encrypted/providers/x", 501),
        ("/routing/v2/providers/x", 404),
    ] {
        assert_eq!(lookup(path, None).unwrap_err().response().status(), status, "{path}");
    }
}

#[test]
fn protocols_are_read_in_any_number_and_order() {
    let metadata =
        [b"\x90\x12\xa1\x61k\xf5", HTTP_GATEWAY, BITSWAP, b"\x07\x01x", b"\xff"].concat();
    let route = &routes("", &[result(1, &metadata, &[])])[0];
    let names = [
        "transport-graphsync-filecoinv1",
        "transport-ipfs-gateway-http",
        "transport-bitswap",
        "Code(7)",
    ];
    assert_eq!(route["Protocols"], json!(names));
    assert_eq!(route["transport-ipfs-gateway-http"], "oBIA");
}

#[test]
fn filters_admit_unknowns_only_when_asked() {
    let results = [result(0, BITSWAP, &["/ip4/10.0.0.1/tcp/1"]), result(1, b"", &[])];
    for (query, kept) in [
        ("", &[0, 1][..]),
        ("filter-addrs=TCP", &[0]),
        ("filter-addrs=!udp", &[0]),
        ("filter-addrs=tcp%2C!ip4", &[]),
        ("filter-addrs=unknown", &[1]),
        ("filter-addrs=tcp&filter-addrs=unknown", &[0, 1]),
        ("filter-protocols=unknown", &[1]),
        ("filter-protocols=Transport-Bitswap", &[0]),
    ] {
        let ids: Vec<_> = routes(query, &results).iter().map(|route| route["ID"].clone()).collect();
        let kept: Vec<_> = kept.iter().map(|&seed| json!(PeerId::from_seed(seed))).collect();
        assert_eq!(ids, kept, "{query}");
    }
}

#[test]
fn json_routes_are_distinct_and_at_most_a_hundred() {
    let results: Vec<_> = (0..300).map(|n| result(n / 2, BITSWAP, &[])).collect();
    let routes = routes("", &results);
    assert_eq!((routes.len(), &routes[99]["ID"]), (100, &json!(PeerId::from_seed(99))));
}
