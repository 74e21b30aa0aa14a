//! Round trips, and that no damage to a valid input makes a parser panic.

use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use usher_ipni::{
    Addr, Announce, Cid, Keypair, PeerId, base58,
    chain::{Advertisement, EntryBlock, SignedAd, SignedHead},
    find::ProviderInfo,
    lookup::Lookup,
};

fn cid() -> impl Strategy<Value = Cid> {
    (0..1u64 << 40, any::<[u8; 4]>()).prop_map(|(codec, block)| Cid::of(codec, &block))
}

fn addr() -> impl Strategy<Value = Addr> {
    let host = "/ip4/10\\.0\\.0\\.[1-9]|/ip6/fe80::[1-9a-f]|/dns[46]?/[a-z.]{1,9}";
    let rest =
        "/tcp/[1-9]{1,4}|/https?|/tls|/quic-v1|/httpath/[a-z%]{1,5}|/http-path/[a-z%+2F]{1,9}";
    let text = proptest::string::string_regex(&format!("({host})({rest}){{0,4}}")).unwrap();
    text.prop_map(|text| text.parse().unwrap())
}

fn announce() -> impl Strategy<Value = Announce> {
    let fields = (any::<u64>(), cid(), vec(addr(), 0..4), vec(any::<u8>(), 0..30));
    fields.prop_map(|(seed, head, addrs, extra_data)| Announce {
        publisher: PeerId::from_seed(seed),
        head,
        addrs,
        extra_data,
    })
}

fn multihashes() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let multihash = |digest: Vec<u8>| [vec![0x1e, digest.len() as u8], digest].concat();
    vec(vec(any::<u8>(), 0..70).prop_map(multihash), 0..8)
}

/// Bytes to overwrite, or with `None` to delete.
type Damage = Vec<(Index, Option<u8>)>;

fn damage() -> impl Strategy<Value = Damage> {
    vec(any::<(Index, Option<u8>)>(), 1..4)
}

fn damaged(bytes: &[u8], damage: &Damage) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for (index, byte) in damage {
        let at = index.index(bytes.len());
        bytes.splice(at..=at, *byte);
    }
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn base58_agrees_with_another_implementation(zeros in 0..6usize, rest in vec(any::<u8>(), 0..150)) {
        let bytes = [vec![0; zeros], rest].concat();
        let text = base58::encode(&bytes);
        prop_assert_eq!(&text, &bs58::encode(&bytes).into_string());
        prop_assert_eq!(base58::decode(&text).unwrap().to_vec(), bytes);
    }

    #[test]
    fn names_round_trip(seed: u64, cid in cid()) {
        let id = PeerId::from_seed(seed);
        prop_assert_eq!(id.to_string().parse(), Ok(id));
        prop_assert_eq!(format!("f0172{}", hex::encode(id.as_bytes())).parse(), Ok(id));
        prop_assert_eq!(PeerId::from(libp2p_identity::PeerId::from(id)), id);
        prop_assert_eq!(cid.to_string().parse(), Ok(cid));
        prop_assert_eq!(Cid::from_bytes(&cid.to_bytes()), Ok(cid));
    }

    #[test]
    fn any_accepted_address_round_trips_as_text(addr in addr(), damage in damage()) {
        let others = [
            Addr::from_bytes(&damaged(addr.as_bytes(), &damage)),
            String::from_utf8_lossy(&damaged(addr.to_string().as_bytes(), &damage)).parse(),
        ];
        for addr in others.into_iter().flatten().chain([addr]) {
            prop_assert_eq!(addr.to_string().parse(), Ok(addr.clone()));
            prop_assert!(addr.to_url().is_none() || addr.is_http());
        }
    }

    #[test]
    fn announces_round_trip_and_survive_damage(announce in announce(), damage in damage()) {
        let body = announce.to_http();
        prop_assert_eq!(&Announce::from_http(&body).unwrap(), &announce);
        prop_assert_eq!(&Announce::from_gossip(&body, announce.publisher).unwrap(), &announce);
        if let Ok(other) = Announce::from_http(&damaged(&body, &damage)) {
            prop_assert_eq!(Announce::from_http(&other.to_http()).unwrap(), other);
        }
    }

    #[test]
    fn chunks_round_trip_and_survive_damage(
        multihashes in multihashes(),
        next in proptest::option::of(cid()),
        damage in damage(),
    ) {
        for write in [EntryBlock::chunk_json, EntryBlock::chunk_cbor] {
            let block = write(&multihashes, next);
            let read = EntryBlock::decode(&block.cid, &block.bytes).unwrap();
            prop_assert!(read.multihashes().eq(&multihashes));
            prop_assert_eq!(read.links, Vec::from_iter(next));
            let bytes = damaged(&block.bytes, &damage);
            let cid = Cid::of(block.cid.codec(), &bytes);
            _ = EntryBlock::decode(&cid, &bytes);
            prop_assert!(SignedAd::decode(&cid, &bytes).is_err());
        }
    }

    #[test]
    fn damage_never_changes_what_is_signed(head in cid(), addrs in vec(addr(), 0..3), damage in damage()) {
        let key = Keypair::ed25519_from_bytes([7; 32]).unwrap();
        let ad = Advertisement {
            previous: Some(head),
            provider: (&key).into(),
            addrs,
            entries: None,
            context_id: "".into(),
            metadata: "metadata".into(),
            is_removal: false,
            extension: None,
        };
        let bytes = damaged(&ad.sign(&key, &[]).bytes, &damage);
        let read = SignedAd::decode(&Cid::of(Cid::DAG_JSON, &bytes), &bytes);
        prop_assert!(!read.is_ok_and(|read| read.verify().is_ok() && read.ad != ad));
        let read = SignedHead::verify(&damaged(&SignedHead::sign(head, &key), &damage));
        prop_assert!(!read.is_ok_and(|read| (read.head, read.signer) != (head, ad.provider)));
    }

    #[test]
    fn requests_and_replies_survive_damage(cid in cid(), metadata in vec(any::<u8>(), 0..12), damage in damage()) {
        let provider = serde_json::json!({ "ID": PeerId::from_seed(1), "Addrs": ["/dns/a/tcp/1"] });
        let list = serde_json::json!([{ "AddrInfo": provider, "FrozenAt": cid }]).to_string();
        _ = ProviderInfo::read_list(&damaged(list.as_bytes(), &damage));

        let path = format!("/routing/v1/providers/{cid}?filter-addrs=tcp,!udp");
        let uris = [damaged(path.as_bytes(), &damage), path.into()].map(http::Uri::try_from);
        let read = |uri| Lookup::from_request(&uri, &Default::default()).ok();
        for mut answer in uris.into_iter().flatten().filter_map(read).map(Lookup::answer) {
            answer.push(&usher_ipni::find::ProviderResult {
                context_id: "".into(),
                metadata: metadata.clone().into(),
                provider: serde_json::from_value(provider.clone()).unwrap(),
            });
            prop_assert!(serde_json::from_slice::<serde_json::Value>(answer.finish().body()).is_ok());
        }
    }
}
