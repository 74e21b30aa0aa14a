//! Any bytes, as each kind of block in each codec, under a CID that matches them.

#![no_main]

use usher_ipni::{
    Cid,
    chain::{EntryBlock, SignedAd, SignedHead},
};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    _ = SignedHead::verify(data);
    for codec in [Cid::DAG_JSON, Cid::DAG_CBOR] {
        let cid = Cid::of(codec, data);
        if let Ok(signed) = SignedAd::decode(&cid, data) {
            _ = signed.verify();
            _ = signed.verify_extension(signed.ad.provider);
        }
        if let Ok(entries) = EntryBlock::decode(&cid, data) {
            let multihashes = Vec::from_iter(entries.multihashes());
            for write in [EntryBlock::chunk_json, EntryBlock::chunk_cbor] {
                let block = write(&multihashes, None);
                let read = EntryBlock::decode(&block.cid, &block.bytes).unwrap();
                assert!(read.multihashes().eq(entries.multihashes()));
            }
        }
    }
});
