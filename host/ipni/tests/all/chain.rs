use std::{assert_matches, collections::BTreeSet, fs, path::Path};

use usher_ipni::{
    Cid, Keypair, PeerId,
    chain::{Advertisement, ChainError, EntryBlock, Extension, SignedAd, SignedHead},
    find::{AddrInfo, ExtendedInfo},
    lookup::BITSWAP,
    sha256_multihash,
};

use crate::{cases, recorded};

fn block(folder: &Path, cid: &Cid) -> Vec<u8> {
    fs::read(folder.join(cid.to_string())).unwrap()
}

/// The advertisements from `head` back, all verified, and the multihashes that they link to.
fn walk(folder: &Path, head: Cid) -> (Vec<Advertisement>, BTreeSet<Vec<u8>>) {
    let (mut ads, mut multihashes, mut next) = (Vec::new(), BTreeSet::new(), Some(head));
    while let Some(cid) = next {
        let signed = SignedAd::decode(&cid, &block(folder, &cid)).unwrap();
        assert_eq!(signed.verify().unwrap().signer, signed.ad.provider);
        signed.verify_extension(signed.ad.provider).unwrap();
        let mut links = Vec::from_iter(signed.ad.entries);
        while let Some(link) = links.pop() {
            let entries = EntryBlock::decode(&link, &block(folder, &link)).unwrap();
            multihashes.extend(entries.multihashes().map(<[u8]>::to_vec));
            links.extend(entries.links);
        }
        next = signed.ad.previous;
        ads.push(signed.ad);
    }
    (ads, multihashes)
}

#[test]
fn recorded_chains_verify_and_hold_their_multihashes() {
    let Some(chains) = recorded("wire/chains") else { return };
    for case in cases(&chains) {
        let folder = chains.join(case["Folder"].as_str().unwrap());
        let head = SignedHead::verify(&fs::read(folder.join("head")).unwrap()).unwrap();
        assert_eq!(head.signer.to_string(), case["Publisher"]);
        let (ads, multihashes) = walk(&folder, head.head);
        assert_eq!(ads.len(), case["Ads"].as_array().unwrap().len());
        let texts = case["Multihashes"].as_array().unwrap().iter();
        let expected = texts.map(|text| sha256_multihash(text.as_str().unwrap().as_bytes()).into());
        assert_eq!(multihashes, expected.collect(), "{}", case["Folder"]);
    }
}

#[test]
fn a_hamt_root_in_the_specified_form_is_read_too() {
    let Some(folder) = recorded("wire/chains/hamt") else { return };
    let cid = "baguqeeracjhmn33ca6irnmzi237ixy3j54ydjym342kduftoyjmebvc5z4ya".parse().unwrap();
    let root = EntryBlock::decode(&cid, &block(&folder, &cid)).unwrap();
    assert_eq!((root.multihashes().len(), root.links.len()), (3, 7));
}

#[test]
fn a_chain_from_the_go_provider_verifies() {
    let Some(folder) = recorded("samples/go-provider-chain") else { return };
    let head = "baguqeeraix5q35zho3z2x5hqsa2iga3372qj4txsr4ooc2zvbyownka57gzq".parse().unwrap();
    let (ads, multihashes) = walk(&folder, head);
    assert_eq!((ads.len(), multihashes.len()), (5, 168));
    assert!(ads[0].is_removal && ads[0].entries.is_none() && ads[0].context_id == "byte");
}

#[test]
fn samples_from_other_publishers_verify() {
    let Some(samples) = recorded("samples") else { return };
    for head in ["nft-storage/head", "doc-example/head-ed25519-with-topic.json"] {
        SignedHead::verify(&fs::read(samples.join(head)).unwrap()).unwrap();
    }
    let files = ["js-library", "nft-storage"].map(|name| fs::read_dir(samples.join(name)).unwrap());
    let paths = files.into_iter().flatten().map(|file| file.unwrap().path());
    for path in paths.filter(|path| !path.ends_with("head")) {
        let block = fs::read(&path).unwrap();
        let signed = SignedAd::decode(&Cid::of(Cid::DAG_JSON, &block), &block).unwrap();
        let signer = signed.verify().unwrap().signer;
        assert_eq!(signed.verify_extension(signer), Ok(()), "{path:?}");
    }
}

fn draft(key: &Keypair) -> Advertisement {
    Advertisement {
        previous: Some(Cid::of(Cid::DAG_JSON, b"previous")),
        provider: key.into(),
        addrs: vec!["/dns/example.org/tcp/4001".parse().unwrap()],
        entries: None,
        context_id: "one".into(),
        metadata: BITSWAP.into(),
        is_removal: false,
        extension: None,
    }
}

fn edited(ad: &Advertisement, key: &Keypair, from: &str, to: &str) -> SignedAd {
    let text = String::from_utf8(ad.sign(key, &[]).bytes.into()).unwrap();
    assert!(text.contains(from));
    let text = text.replace(from, to);
    SignedAd::decode(&Cid::of(Cid::DAG_JSON, text.as_bytes()), text.as_bytes()).unwrap()
}

#[test]
fn what_we_sign_verifies_until_it_is_altered() {
    for key in [Keypair::generate_ed25519, Keypair::generate_secp256k1, Keypair::generate_ecdsa] {
        let key = key();
        let (ad, block) = (draft(&key), draft(&key).sign(&key, &[]));
        let signed = SignedAd::decode(&block.cid, &block.bytes).unwrap();
        assert_eq!((signed.verify().unwrap().signer, &signed.ad), (ad.provider, &ad));
        for (from, to) in [("example", "exemple"), ("false", "true"), ("gBI", "oBIA")] {
            assert_eq!(edited(&ad, &key, from, to).verify(), Err(ChainError::BadSignature));
        }
        let head = SignedHead::verify(&SignedHead::sign(block.cid, &key));
        assert_eq!(head, Ok(SignedHead { head: block.cid, signer: ad.provider }));
    }
}

#[test]
fn a_copy_under_another_context_keeps_its_fingerprint() {
    let key = Keypair::generate_ed25519();
    let [original, copy] =
        ["b25l", "dHdv"].map(|context| edited(&draft(&key), &key, "b25l", context));
    assert_eq!(copy.ad.context_id, "two");
    assert_eq!(original.verify().unwrap(), copy.verify().unwrap());
}

#[test]
fn an_extended_provider_must_sign_for_itself() {
    let [key, mirror] = [(); 2].map(|()| Keypair::generate_ed25519());
    let providers = [&key, &mirror].map(|key| ExtendedInfo {
        provider: AddrInfo { id: key.into(), addrs: Vec::new() },
        metadata: BITSWAP.into(),
    });
    let extension = Some(Extension { overrides: true, providers: providers.into() });
    let ad = Advertisement { extension, ..draft(&key) };
    let verify = |extended_keys: &[Keypair]| {
        let block = ad.sign(&key, extended_keys);
        SignedAd::decode(&block.cid, &block.bytes)?.verify_extension(ad.provider)
    };
    assert_eq!(verify(&[]), Err(ChainError::ExtendedNotSigned(PeerId::from(&mirror))));
    assert_eq!(verify(&[mirror]), Ok(()));
}

#[test]
fn an_extended_providers_long_metadata_voids_only_the_extension() {
    let key = Keypair::generate_ed25519();
    let provider = AddrInfo { id: (&key).into(), addrs: Vec::new() };
    let providers = vec![ExtendedInfo { provider, metadata: vec![0; 1025].into() }];
    let extension = Some(Extension { overrides: false, providers });
    let block = Advertisement { extension, ..draft(&key) }.sign(&key, &[]);
    let signed = SignedAd::decode(&block.cid, &block.bytes).unwrap();
    let voided = signed.verify_extension(signed.verify().unwrap().signer);
    assert_matches!(voided, Err(ChainError::TooLong { limit: 1024, .. }));

    let block = Advertisement { metadata: vec![0; 1025].into(), ..draft(&key) }.sign(&key, &[]);
    let error = SignedAd::decode(&block.cid, &block.bytes).unwrap_err();
    assert_eq!(error, ChainError::TooLong { field: "Metadata", limit: 1024 });
}

#[test]
fn oversized_fields_and_wrong_blocks_are_refused() {
    let key = Keypair::generate_ed25519();
    let block = Advertisement { context_id: vec![0; 65].into(), ..draft(&key) }.sign(&key, &[]);
    let error = |cid| SignedAd::decode(&cid, &block.bytes).unwrap_err();
    assert_eq!(error(block.cid), ChainError::TooLong { field: "ContextID", limit: 64 });
    assert_eq!(error(Cid::of(Cid::DAG_JSON, b"other")), ChainError::WrongBlock);
    assert_eq!(error(Cid::of(Cid::RAW, &block.bytes)), ChainError::UnsupportedCodec(Cid::RAW));
}

#[test]
fn hostile_blocks_are_malformed() {
    let deep = |start: &[u8], nest: &[u8]| [start, &nest.repeat(1_000_000)].concat();
    for (codec, block) in [
        (Cid::DAG_JSON, deep(br#"{"Entries":"#, b"[")),
        (Cid::DAG_JSON, deep(br#"{"unknown":"#, b"[")),
        (Cid::DAG_CBOR, deep(b"\xa1\x67Entries", b"\x81")),
        (Cid::DAG_CBOR, deep(b"\xa1\x64hamt", b"\x82\x41\x01\x81")),
        (Cid::DAG_CBOR, b"\xa1\x67Entries\x9b\x00\x00\x00\xff\xff\xff\xff\xff".into()),
        (Cid::DAG_JSON, br#"{"Entries":7}"#.into()),
        (Cid::DAG_JSON, b"[]".into()),
        (Cid::DAG_JSON, b"{}".into()),
    ] {
        let cid = Cid::of(codec, &block);
        assert_matches!(EntryBlock::decode(&cid, &block), Err(ChainError::Malformed(_)));
        assert!(SignedAd::decode(&cid, &block).is_err());
    }
}

#[test]
fn padding_and_escapes_are_read_and_invalid_entries_are_counted() {
    let block = br#"{"Entries":[{"/":{"bytes":"AAIBAg=="}},{"/":{"bytes":"AAU"}},{"\/":{"bytes":"AAIDBA"}}]}"#;
    let entries = EntryBlock::decode(&Cid::of(Cid::DAG_JSON, block), block).unwrap();
    assert_eq!(Vec::from_iter(entries.multihashes()), [[0, 2, 1, 2], [0, 2, 3, 4]]);
    assert_eq!(entries.invalid, 1);
}
