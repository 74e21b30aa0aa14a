use std::fs;

use serde_json::json;
use usher_ipni::{Announce, PeerId};

use crate::{cases, recorded};

#[test]
fn recorded_announces_get_the_right_verdict() {
    for folder in ["wire/announce", "wire/announce-odd"].into_iter().filter_map(recorded) {
        for case in cases(&folder) {
            let body = fs::read(folder.join(case["File"].as_str().unwrap())).unwrap();
            let Ok(announce) = Announce::from_http(&body) else {
                assert_eq!(case["Right"], 400, "{case}");
                continue;
            };
            assert_eq!(json!(announce.head)["/"], case["Cid"], "{case}");
            assert_eq!(json!(announce.publisher), case["Publisher"]);
            assert_eq!(json!(announce.addrs), case["Addrs"]);
            assert_eq!(announce.extra_data, case["ExtraData"].as_str().unwrap_or("").as_bytes());
            if folder.ends_with("announce") {
                let cbor = folder.join(case["File"].as_str().unwrap()).with_extension("cbor");
                assert_eq!(announce.to_http(), fs::read(cbor).unwrap(), "{case}");
            }
        }
    }
}

#[test]
fn refusals_name_the_mistake() {
    let Some(folder) = recorded("wire/announce-odd") else { return };
    for (file, words) in [
        ("no-p2p.cbor", "does not end in /p2p/<publisher>"),
        ("text-addrs.json", "base64 of a binary multiaddr"),
        ("unknown-only.cbor", "no address in a known protocol"),
    ] {
        let error = Announce::from_http(&fs::read(folder.join(file)).unwrap()).unwrap_err();
        assert!(error.to_string().contains(words), "{file}: {error}");
    }
}

#[test]
fn json_may_start_with_a_byte_order_mark() {
    let Some(file) = recorded("wire/announce/plain.json") else { return };
    let clean = fs::read(file).unwrap();
    let saved = ["\u{feff}\r\n".as_bytes(), &clean, b"\r\n"].concat();
    assert_eq!(Announce::from_http(&saved).unwrap(), Announce::from_http(&clean).unwrap());
}

#[test]
fn republishing_matches_go() {
    let Some(wire) = recorded("wire") else { return };
    let sent = Announce::from_http(&fs::read(wire.join("announce/extra-data.cbor")).unwrap());
    let (sent, data) = (sent.unwrap(), fs::read(wire.join("gossip/republish.cbor")).unwrap());
    assert_eq!(sent.to_gossip(), data);
    let id = hex::encode(Announce::gossip_message_id(&data));
    assert_eq!(id, cases(&wire.join("gossip"))[0]["MessageID"]);
    let heard = Announce::from_gossip(&data, PeerId::from_seed(0)).unwrap();
    assert_eq!(heard, Announce { extra_data: Vec::new(), ..sent });
}
