//! What arrives over the network.

use std::{fmt::Debug, str::FromStr};

use base64::prelude::*;
use http::{HeaderMap, HeaderValue, Uri, header::ACCEPT};
use serde_json::json;
use usher_ipni::{
    Addr, Announce, Cid, Keypair, PeerId,
    admin::{Assignment, HandoffRequest, PublisherStats, Status, UnfreezeRequest},
    base58,
    chain::{Advertisement, EntryBlock, SignedAd, SignedHead},
    find::{
        AdState, AdStatus, AdStatusBatch, AddrInfo, FindResponse, ProviderInfo, ProviderResult,
    },
    lookup::Lookup,
    sha256_multihash,
};

use crate::{Target, json_round_trip, texts};

pub const ANNOUNCE: Target = Target {
    name: "announce",
    samples: || {
        let announce = Announce::new(peer(), cid(), addrs());
        let addr =
            BASE64_STANDARD.encode(format!("/p2p/{}", peer()).parse::<Addr>().unwrap().as_bytes());
        let json = json!({ "Cid": cid(), "Addrs": [addr], "ExtraData": "YQ==" });
        vec![announce.to_http(), announce.to_gossip(), json.to_string().into()]
    },
    check: |data| {
        let relay = PeerId::from_seed(0);
        let read = [Announce::from_http(data), Announce::from_gossip(data, relay)];
        for announce in read.iter().flatten() {
            assert_eq!(&Announce::from_http(&announce.to_http()).unwrap(), announce);
            let relayed = Announce::from_gossip(&announce.to_gossip(), relay).unwrap();
            assert_eq!((relayed.publisher, relayed.head), (announce.publisher, announce.head));
        }
        read.iter().any(Result::is_ok)
    },
};

pub const BLOCKS: Target = Target {
    name: "blocks",
    samples: || {
        let key = Keypair::ed25519_from_bytes([7; 32]).unwrap();
        let ad = Advertisement {
            previous: Some(cid()),
            provider: (&key).into(),
            addrs: addrs(),
            entries: Some(cid()),
            context_id: "context".into(),
            metadata: "metadata".into(),
            is_removal: false,
            extension: None,
        };
        let multihashes = [sha256_multihash(b"a"), sha256_multihash(b"b")];
        vec![
            SignedHead::sign(cid(), &key).to_vec(),
            ad.sign(&key, &[]).bytes.to_vec(),
            EntryBlock::chunk_json(&multihashes, Some(cid())).bytes.to_vec(),
            EntryBlock::chunk_cbor(&multihashes, Some(cid())).bytes.to_vec(),
        ]
    },
    check: |data| {
        let mut accepted = SignedHead::verify(data).is_ok();
        for codec in [Cid::DAG_JSON, Cid::DAG_CBOR] {
            let cid = Cid::of(codec, data);
            let previous = SignedAd::previous(&cid, data);
            if let Ok(signed) = SignedAd::decode(&cid, data) {
                assert!(previous.iter().all(|&previous| previous == signed.ad.previous));
                accepted |= signed.verify().is_ok();
                _ = signed.verify_extension(signed.ad.provider);
            }
            let Ok(entries) = EntryBlock::decode(&cid, data) else { continue };
            let multihashes = Vec::from_iter(entries.multihashes());
            for write in [EntryBlock::chunk_json, EntryBlock::chunk_cbor] {
                let block = write(&multihashes, None);
                let read = EntryBlock::decode(&block.cid, &block.bytes).unwrap();
                assert!(read.multihashes().eq(entries.multihashes()));
            }
            accepted = true;
        }
        accepted
    },
};

pub const LOOKUP: Target = Target {
    name: "lookup",
    samples: || {
        let filters = "filter-addrs=tcp,!ws&filter-protocols=unknown%2Ctransport-bitswap";
        let requests = [
            format!("/routing/v1/providers/{}?{filters}\n*/*;q=0.5, text/html\n", cid()),
            format!("/cid/{}\napplication/x-ndjson\n", cid()),
        ];
        requests.map(|request| [request.as_bytes(), b"\x80\x12\x90\x12\xa1aa\xf5"].concat()).into()
    },
    check: |data| {
        let mut lines = data.splitn(3, |&byte| byte == b'\n');
        let [target, accept, metadata] = [(); 3].map(|()| lines.next().unwrap_or_default());
        let (Ok(uri), Ok(accept)) = (Uri::try_from(target), HeaderValue::from_bytes(accept)) else {
            return false;
        };
        let Ok(lookup) = Lookup::from_request(&uri, &HeaderMap::from_iter([(ACCEPT, accept)]))
        else {
            return false;
        };
        let mut answer = lookup.answer();
        answer.push(&ProviderResult {
            context_id: "one".into(),
            metadata: metadata.to_vec().into(),
            provider: AddrInfo { id: peer(), addrs: addrs() },
        });
        let body = answer.finish().into_body();
        assert!(body.is_empty() || serde_json::from_slice::<serde_json::Value>(&body).is_ok());
        true
    },
};

pub const NAMES: Target = Target {
    name: "names",
    samples: || {
        let addrs = addrs().into_iter();
        let addrs = addrs.flat_map(|addr| [addr.as_bytes().to_vec(), addr.to_string().into()]);
        let others = [peer().as_bytes().to_vec(), cid().to_bytes().to_vec()];
        addrs.chain(others).chain(texts([peer().to_string(), cid().to_string()])).collect()
    },
    check: |data| {
        let text = String::from_utf8_lossy(data);
        if let Some(bytes) = base58::decode(&text) {
            assert_eq!(base58::encode(&bytes), text);
        }
        let addrs = [text.parse(), Addr::from_bytes(data)];
        for url in addrs.iter().flatten().filter_map(Addr::to_url) {
            assert!(!url.contains(['?', '#', ' ']), "{url}");
        }
        round_trip(addrs)
            | round_trip([text.parse(), PeerId::from_bytes(data)])
            | round_trip([text.parse(), Cid::from_bytes(data)])
    },
};

pub const REPLIES: Target = Target {
    name: "replies",
    samples: || {
        let provider = json!({ "ID": peer(), "Addrs": addrs() });
        let result = json!({ "ContextID": "YQ==", "Metadata": "gBI=", "Provider": provider });
        let contextual =
            json!([{ "ContextID": "a", "Providers": [provider], "Metadatas": [null] }]);
        texts([
            json!({ "Frozen": false, "ID": peer(), "Usage": 1.5, "Usher": { "UsedBytes": 1 } }),
            json!({ "Ads": [cid().to_string(), "rubbish"] }),
            json!(AdStatus::new(cid(), AdState::Skipped)),
            json!([{ "Publisher": peer(), "Continued": "", "Turn": 2 }]),
            json!({ "FrozenID": peer(), "FrozenURL": "http://a", "Resume": [peer()] }),
            json!({ "MultihashResults": [{ "Multihash": "AAA=", "ProviderResults": [result] }] }),
            json!([{
                "AddrInfo": provider,
                "FrozenAt": cid(),
                "FrozenAtTime": "2025-01-01T00:00:00.5+01:00",
                "ExtendedProviders": { "Contextual": contextual },
            }]),
        ])
    },
    check: |data| {
        let providers = ProviderInfo::read_list(data).unwrap_or_default();
        let written = serde_json::to_vec(&providers).unwrap();
        assert_eq!(ProviderInfo::read_list(&written).unwrap().len(), providers.len());
        let batch = AdStatusBatch::parse(data).inspect(|batch| {
            let statuses = batch.ads().map(|ad| AdStatus::new(ad, AdState::Pending)).collect();
            serde_json::from_slice::<serde_json::Value>(&batch.reply(statuses)).unwrap();
        });
        !providers.is_empty()
            | batch.is_ok()
            | json_round_trip::<Status>(data)
            | json_round_trip::<Vec<Assignment>>(data)
            | json_round_trip::<Vec<PublisherStats>>(data)
            | json_round_trip::<HandoffRequest>(data)
            | json_round_trip::<UnfreezeRequest>(data)
            | json_round_trip::<FindResponse>(data)
            | json_round_trip::<AdStatus>(data)
    },
};

/// Whether either reading succeeded. One that did must read back from its own text.
fn round_trip<T>(read: [Result<T, T::Err>; 2]) -> bool
where
    T: FromStr<Err: Debug> + ToString + PartialEq + Debug,
{
    for name in read.iter().flatten() {
        assert_eq!(&name.to_string().parse::<T>().unwrap(), name);
    }
    read.iter().any(Result::is_ok)
}

pub fn peer() -> PeerId {
    PeerId::from_seed(1)
}

pub fn cid() -> Cid {
    Cid::of(Cid::DAG_JSON, b"{}")
}

pub fn addrs() -> Vec<Addr> {
    let addrs = ["/dns/example.org/tcp/443/https/http-path/a%2Fb", "/ip6/fe80::1/udp/9/quic-v1"];
    addrs.map(|text| text.parse().unwrap()).into()
}
