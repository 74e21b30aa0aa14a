use std::fs;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use usher_ipni::{
    PeerId,
    admin::{Assignment, HandoffRequest, Status},
    find::{ContextualProviders, FindResponse, ProviderInfo},
};

use crate::recorded;

fn rewrites_exactly<T: Serialize + DeserializeOwned>(files: &[&str]) {
    for file in files.iter().filter_map(|file| recorded(&format!("wire/{file}.json"))) {
        let text = fs::read_to_string(file).unwrap();
        let value: T = serde_json::from_str(&text).unwrap();
        assert_eq!(serde_json::to_string(&value).unwrap(), text.trim_end());
    }
}

#[test]
fn recorded_bodies_are_written_back_byte_for_byte() {
    rewrites_exactly::<Status>(&["admin/status", "admin/status-frozen"]);
    rewrites_exactly::<Vec<Assignment>>(&["admin/assigned", "admin/assigned-continued"]);
    rewrites_exactly::<HandoffRequest>(&["admin/handoff-request"]);
    rewrites_exactly::<FindResponse>(&["find/find", "find/find-extended"]);
    rewrites_exactly::<Vec<ProviderInfo>>(&[
        "find/providers-before-freeze",
        "find/providers-after-freeze",
        "find/providers-after-handoff",
        "find/providers-extended-chain-wide",
        "find/providers-extended-contextual",
    ]);
}

#[test]
fn an_odd_field_does_not_sink_a_provider_list() {
    let id = PeerId::from_seed(1);
    let list = json!([
        { "AddrInfo": { "ID": "", "Addrs": [] } },
        {
            "AddrInfo": { "ID": id, "Addrs": ["/carrier-pigeon", "/ip4/10.0.0.1"] },
            "Publisher": { "ID": "", "Addrs": null },
            "LastAdvertisementTime": "yesterday",
            "FrozenAtTime": "2027-01-02T12:00:00+01:00",
        },
    ]);
    let read = ProviderInfo::read_list(list.to_string().as_bytes()).unwrap();
    let expected = json!([{
        "AddrInfo": { "ID": id, "Addrs": ["/ip4/10.0.0.1"] },
        "LastAdvertisement": null,
        "FrozenAt": null,
        "FrozenAtTime": "2027-01-02T11:00:00Z",
    }]);
    assert_eq!(json!(read), expected);
    assert_eq!(ProviderInfo::read_list(b"null").unwrap(), []);
}

#[test]
fn a_binary_context_id_survives() {
    let context_id = vec![0xff, 0, 0x80].into();
    let contextual = ContextualProviders { context_id, overrides: false, providers: Vec::new() };
    assert_eq!(
        serde_json::from_value::<ContextualProviders>(json!(contextual)).unwrap(),
        contextual
    );
}
