//! A request target, an `Accept` header and a result's metadata, a line each, give valid JSON.

#![no_main]

use http::{HeaderMap, HeaderValue, Uri, header::ACCEPT};
use usher_ipni::{
    PeerId,
    find::{AddrInfo, ProviderResult},
    lookup::Lookup,
};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut lines = data.splitn(3, |&byte| byte == b'\n');
    let [target, accept, metadata] = [(); 3].map(|()| lines.next().unwrap_or_default());
    let (Ok(uri), Ok(accept)) = (Uri::try_from(target), HeaderValue::from_bytes(accept)) else {
        return;
    };
    let Ok(lookup) = Lookup::from_request(&uri, &HeaderMap::from_iter([(ACCEPT, accept)])) else {
        return;
    };
    let mut answer = lookup.answer();
    let addrs = vec!["/dns/example.org/tcp/443/https".parse().unwrap()];
    answer.push(&ProviderResult {
        context_id: "one".into(),
        metadata: metadata.to_vec().into(),
        provider: AddrInfo { id: PeerId::from_seed(0), addrs },
    });
    let body = answer.finish().into_body();
    assert!(body.is_empty() || serde_json::from_slice::<serde_json::Value>(&body).is_ok());
});
