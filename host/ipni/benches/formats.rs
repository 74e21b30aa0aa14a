//! What the hot formats cost on one core: `cargo bench -p usher-ipni`.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use usher_ipni::{
    Announce, Keypair, PeerId, base58,
    chain::{Advertisement, EntryBlock, SignedAd},
    lookup::BITSWAP,
    sha256_multihash,
};

fn main() {
    let multihashes: Vec<_> = (0..16_384u32).map(|n| sha256_multihash(&n.to_le_bytes())).collect();
    let json = EntryBlock::chunk_json(&multihashes, None);
    let cbor = EntryBlock::chunk_cbor(&multihashes, None);
    for (name, chunk) in [("dag-json entry, checked", &json), ("dag-cbor entry, checked", &cbor)] {
        report(name, multihashes.len(), || EntryBlock::decode(&chunk.cid, &chunk.bytes).unwrap());
    }

    let key = Keypair::generate_ed25519();
    let ad = Advertisement {
        previous: Some(cbor.cid),
        provider: PeerId::from(&key),
        addrs: vec!["/dns4/provider.example/tcp/443/https".parse().unwrap()],
        entries: Some(json.cid),
        context_id: "context".into(),
        metadata: BITSWAP.into(),
        is_removal: false,
        extension: None,
    };
    let block = ad.sign(&key, &[]);
    let signed = SignedAd::decode(&block.cid, &block.bytes).unwrap();
    report("advertisement, checked", 1, || SignedAd::decode(&block.cid, &block.bytes).unwrap());
    report("its Ed25519 signature", 1, || signed.verify().unwrap());

    let body = Announce::new(ad.provider, block.cid, ad.addrs).to_http();
    report("announce, in and out", 1, || Announce::from_http(black_box(&body)).unwrap().to_http());
    let text = ad.provider.to_string();
    report("base58, in and out", 1, || base58::encode(&base58::decode(black_box(&text)).unwrap()));
    report("the same by the bs58 crate", 1, || {
        bs58::encode(bs58::decode(black_box(&text)).into_vec().unwrap()).into_string()
    });
}

/// Prints the best of many short batches, which other work on the machine disturbs least.
fn report<T>(name: &str, items: usize, work: impl Fn() -> T) {
    let calls = (100 / items).max(1);
    let (started, mut best) = (Instant::now(), Duration::MAX);
    while started.elapsed() < Duration::from_millis(500) {
        let batch = Instant::now();
        (0..calls).for_each(|_| drop(black_box(work())));
        best = best.min(batch.elapsed());
    }
    println!("{name:<28}{:>8.3} µs", best.as_secs_f64() * 1e6 / (calls * items) as f64);
}
