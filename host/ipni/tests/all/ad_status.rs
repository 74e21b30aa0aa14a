use serde_json::{Value, json};
use usher_ipni::{
    Cid,
    find::{AdState, AdStatus, AdStatusBatch, check_ad_cid},
};

fn batch(ads: &[String]) -> Result<AdStatusBatch, String> {
    AdStatusBatch::parse(json!({ "Ads": ads }).to_string().as_bytes())
}

#[test]
fn a_status_is_written_with_the_fields_that_apply() {
    let ad = Cid::of(Cid::DAG_JSON, b"ad");
    let time = "2026-08-01T12:00:00.5Z".parse().ok();
    let indexed = AdStatus { indexed_time: time, ..AdStatus::new(ad, AdState::Indexed) };
    let expected = json!({
        "Ad": ad.to_string(), "Indexed": true, "State": "indexed", "Frozen": false,
        "IndexedTime": "2026-08-01T12:00:00Z",
    });
    assert_eq!(json!(indexed), expected);
    let (skip_reason, skipped) = (Some("gone".into()), AdStatus::new(ad, AdState::Skipped));
    let expected = json!({
        "Ad": ad.to_string(), "Indexed": false, "State": "skipped", "Frozen": false,
        "Skipped": true, "SkipReason": "gone", "SkippedTime": "2026-08-01T12:00:00Z",
    });
    assert_eq!(json!(AdStatus { skip_reason, skipped_time: time, ..skipped }), expected);
}

#[test]
fn the_statuses_of_other_versions_are_read() {
    let ad = Cid::of(Cid::DAG_JSON, b"ad");
    let read = |fields: &str| -> AdStatus {
        serde_json::from_str(&format!(r#"{{"Ad":"{ad}","Indexed":false{fields}}}"#)).unwrap()
    };
    let pending = AdStatus::new(ad, AdState::Pending);
    assert_eq!(read(""), AdStatus { state: None, ..pending.clone() });
    let older = read(r#","State":"pending","Reason":"slow""#);
    assert_eq!(older, AdStatus { reason: Some("slow".into()), ..pending.clone() });
    let go = read(r#","State":"resyncing","Frozen":true"#);
    assert_eq!(go, AdStatus { frozen: true, ..pending });
}

#[test]
fn a_bad_cid_has_an_error_in_its_place() {
    let [a, raw, b] = [Cid::DAG_JSON, Cid::RAW, Cid::DAG_CBOR].map(|codec| Cid::of(codec, b"ad"));
    let batch = batch(&["x".into(), a.to_string(), raw.to_string(), b.to_string()]).unwrap();
    assert_eq!(Vec::from_iter(batch.ads()), [a, b]);
    let [a, b] = [AdStatus::new(a, AdState::Indexed), AdStatus::new(b, AdState::Unknown)];
    let error = |ad: &str, error| json!({ "Ad": ad, "Indexed": false, "Error": error });
    let raw = error(&raw.to_string(), check_ad_cid(raw).unwrap_err());
    let expected = json!({ "Statuses": [error("x", "not a CID"), a, raw, b] });
    let reply = batch.reply(vec![a.clone(), b.clone()]);
    assert_eq!(serde_json::from_slice::<Value>(&reply).unwrap(), expected);

    let read = |list: Value| batch.read_reply(json!({ "Statuses": list }).to_string().as_bytes());
    assert!(read(json!([b, a])).is_err() && read(json!([a])).is_err());
    assert_eq!(read(json!([a, b])).unwrap(), [a, b]);
}

#[test]
fn a_batch_has_1_to_128_cids() {
    let ad = Cid::of(Cid::DAG_JSON, b"ad").to_string();
    let count = |len| batch(&vec![ad.clone(); len]).ok().map(|batch| batch.ads().count());
    assert_eq!([0, 1, 128, 129].map(count), [None, Some(1), Some(128), None]);
    for body in ["", "{}", r#"{"Ads":null}"#, r#"{"Ads":[7]}"#] {
        assert!(AdStatusBatch::parse(body.as_bytes()).is_err(), "{body}");
    }
}
