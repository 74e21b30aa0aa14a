use std::assert_matches;

use serde_json::json;
use usher_ipni::{
    Cid, CidError, Keypair,
    chain::{Advertisement, ChainError, EntryBlock, SignedAd},
    sha256_multihash,
};

const IDENTITY: u8 = 0x00;
const SHA2_256: u8 = 0x12;

fn link(codec: u64, hash: u8, digest: &[u8]) -> Result<Cid, CidError> {
    let mut bytes = Vec::new();
    for number in [1, codec, hash.into(), digest.len() as u64] {
        bytes.extend(unsigned_varint::encode::u64(number, &mut [0; 10]));
    }
    Cid::from_bytes(&[&bytes, digest].concat())
}

fn cbor_link(cid: Cid) -> Vec<u8> {
    let bytes = cid.to_bytes();
    [&[0xd8, 42, 0x58, bytes.len() as u8 + 1, 0], &bytes[..]].concat()
}

fn links(codec: u64, block: &[u8]) -> Vec<Cid> {
    EntryBlock::decode(&Cid::of(codec, block), block).unwrap().links
}

fn previous(codec: u64, block: &[u8]) -> Result<Option<Cid>, ChainError> {
    SignedAd::previous(&Cid::of(codec, block), block)
}

#[test]
fn half_a_digest_is_checked_and_less_is_refused() {
    let block = EntryBlock::chunk_json(&[sha256_multihash(b"a")], None).bytes;
    let count = |hashed: &[u8], len| {
        let cid = link(Cid::DAG_JSON, SHA2_256, &sha256_multihash(hashed)[2..][..len]).unwrap();
        EntryBlock::decode(&cid, &block).map(|entries| entries.multihashes().len())
    };
    assert_eq!(count(&block, 16), Ok(1));
    assert_eq!(count(b"other", 16), Err(ChainError::WrongBlock));
    assert_eq!(count(&block, 15), Err(ChainError::UnsupportedHash(SHA2_256.into())));
}

#[test]
fn an_identity_cid_carries_its_block() {
    let key = sha256_multihash(b"a");
    for write in [EntryBlock::chunk_json, EntryBlock::chunk_cbor] {
        let block = write(&[key], None);
        let cid = link(block.cid.codec(), IDENTITY, &block.bytes).unwrap();
        let entries = EntryBlock::decode(&cid, cid.inline_block().unwrap()).unwrap();
        assert_eq!(Vec::from_iter(entries.multihashes()), [key]);
        assert_eq!(block.cid.inline_block(), None);
    }
    assert_eq!(link(Cid::DAG_JSON, IDENTITY, &[7; 129]), Err(CidError));
    assert_eq!(link(Cid::DAG_JSON, SHA2_256, &[7; 65]), Err(CidError));
}

#[test]
fn the_longest_identity_cid_is_read_wherever_a_link_stands() {
    let cid = link(Cid::DAG_CBOR, IDENTITY, &[7; 128]).unwrap();
    assert_eq!(cid.to_string().parse(), Ok(cid));
    assert_eq!(postcard::from_bytes(&postcard::to_allocvec(&cid).unwrap()), Ok(cid));
    for write in [EntryBlock::chunk_json, EntryBlock::chunk_cbor] {
        let block = write(&[sha256_multihash(b"a")], Some(cid));
        assert_eq!(links(block.cid.codec(), &block.bytes), [cid]);
    }
    let node = json!([{ "/": { "bytes": "AQ" } }, [cid]]).to_string();
    assert_eq!(links(Cid::DAG_JSON, node.as_bytes()), [cid]);
    assert_eq!(links(Cid::DAG_CBOR, &[b"\x82\x41\x01\x81", &cbor_link(cid)[..]].concat()), [cid]);

    let key = Keypair::generate_ed25519();
    let ad = Advertisement {
        previous: None,
        provider: (&key).into(),
        addrs: Vec::new(),
        entries: Some(cid),
        context_id: "one".into(),
        metadata: "metadata".into(),
        is_removal: false,
        extension: None,
    };
    let block = ad.sign(&key, &[]);
    let signed = SignedAd::decode(&block.cid, &block.bytes).unwrap();
    assert_eq!((signed.verify().unwrap().signer, signed.ad), (ad.provider, ad));
}

#[test]
fn the_previous_link_is_read_past_any_bad_field() {
    let cid = Cid::of(Cid::DAG_JSON, b"previous");
    let (deep, long) = (1_000_000, "x".repeat(2 << 20));
    let json_values = [
        b"1e999".to_vec(),
        b"\"\xff\"".to_vec(),
        br#"{"PreviousID":null}"#.to_vec(),
        json!(long).to_string().into(),
        ["[".repeat(deep), "]".repeat(deep)].concat().into(),
    ];
    for value in json_values {
        let end = format!(r#","PreviousID":{}}}"#, json!(cid));
        let block = [br#"{"Addresses":"#, &value[..], end.as_bytes()].concat();
        assert_eq!(previous(Cid::DAG_JSON, &block), Ok(Some(cid)));
    }
    let cbor_values = [
        b"\x07".to_vec(),
        b"\x82\x61\xff\xc1\x00".to_vec(),
        b"\x9f\x01\xff".to_vec(),
        b"\xa1\x6aPreviousID\xf6".to_vec(),
        [b"\x7a\x00\x20\x00\x00", long.as_bytes()].concat(),
        [vec![0x81; deep], vec![0]].concat(),
    ];
    for value in cbor_values {
        let block = [b"\xa2\x64IsRm", &value[..], b"\x6aPreviousID", &cbor_link(cid)].concat();
        assert_eq!(previous(Cid::DAG_CBOR, &block), Ok(Some(cid)));
    }
    let cut_short = format!(r#"{{"PreviousID":{},"Provider":"#, json!(cid));
    assert_eq!(previous(Cid::DAG_JSON, cut_short.as_bytes()), Ok(Some(cid)));
}

#[test]
fn an_unreadable_link_is_not_taken_for_the_start_of_the_chain() {
    let (json, cbor) = (Cid::DAG_JSON, Cid::DAG_CBOR);
    for (codec, block) in [
        (json, &br#"{"IsRm":7}"#[..]),
        (json, br#"{"PreviousID":null}"#),
        (cbor, b"\xa1\x64IsRm\x07"),
        (cbor, b"\xa1\x6aPreviousID\xf6"),
    ] {
        assert_eq!(previous(codec, block), Ok(None));
    }
    for (codec, block) in [
        (json, &br#"{"PreviousID":{"/":"rubbish"}}"#[..]),
        (json, br#"{"IsRm":"#),
        (json, b"[]"),
        (cbor, b"\xa1\x6aPreviousID\x07"),
        (cbor, b"\xa1\x64IsRm\x65cut"),
        (cbor, b"\xa1\x64IsRm\xbb\xff\xff\xff\xff\xff\xff\xff\xff"),
    ] {
        assert_matches!(previous(codec, block), Err(ChainError::Malformed(_)));
    }
    assert_eq!(SignedAd::previous(&Cid::of(json, b"other"), b"{}"), Err(ChainError::WrongBlock));
}
