//! Config files as people write them.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use usher_config::{Config, InitOptions, init};

fn parse(text: &str) -> Result<Config, String> {
    Config::parse(text, Path::new("etc/config")).map_err(|problem| problem.to_string())
}

#[test]
fn an_empty_object_has_safe_defaults() {
    let config = parse("{}").unwrap();
    assert!(config.assignment.policy.allow && config.assignment.resend_http);
    assert_eq!(config.assignment.poll_interval, Duration::from_secs(5));
    assert_eq!(config.network.bootstrap_peers, []);
    assert_eq!(config.daemon.admin_addr.to_string(), "127.0.0.1:3010");
    assert_eq!(config.daemon.state_dir, Path::new("etc/config.state"));
    assert_eq!(config.policies.placement.module, "builtin:least-assigned");
    assert_eq!(config.policies.freeze, None);
    assert_eq!(config.warnings, []);
}

#[test]
fn an_untidy_file_means_the_same_as_a_tidy_one() {
    let tidy = r#"{"Assignment": {"Replication": 1, "PollInterval": "90s", "IndexerPool": [
        {"AdminURL": "http://a:3002", "IngestURL": "http://a", "Capacity": 2048}]}}"#;
    let untidy = "\u{feff}// mine\r\n{\"assignment\": {\"REPLICATION\": -3, \"policy\": null,\r\n\
        \"pollinterval\": \"1.5m0S\", \"PubSubTopic\": \"\", /* one */ \"IndexerPool\": [\r\n\
        {\"adminUrl\": \" A:3002\", \"IngestURL\": \"HTTP://a:80/\", \"Capacity\": \"2 kib\",},]}}";
    assert_eq!(parse(untidy).unwrap().assignment, parse(tidy).unwrap().assignment);
}

#[test]
fn an_error_names_the_file_the_key_and_the_fix() {
    let pool = |members: &str| format!(r#"{{"Assignment": {{"IndexerPool": [{members}]}}}}"#);
    let member = r#"{"AdminURL": "a:2", "IngestURL": "a:1"}"#;
    for (text, expected) in [
        ("", "etc/config: the file is empty"),
        ("[]", "etc/config:1: must be an object"),
        ("{\n\"Version\": 1\n\"Daemon\": {}}", "not JSON at column"),
        ("{\n\"Asignment\": {}}", "etc/config:2: Asignment: unknown key; did you mean Assignment?"),
        (r#"{"Daemon": {"http_addr": ""}}"#, "did you mean HTTPAddr?"),
        (r#"{"Daemon": {}, "daemon": {}}"#, "daemon: this key is given twice"),
        (r#"{"Daemon": {"AdminAddr": "/ip4/127.0.0.1/udp/1"}}"#, "give a host and a TCP port"),
        (r#"{"Policies": {"Freeze": {"Path": "x"}}}"#, "the keys here are Module, Settings"),
        (r#"{"Policies": {"Freeze": {}}}"#, "Policies.Freeze.Module: is missing"),
        (r#"{"Assignment": {"PollInterval": 5}}"#, r#"must be a duration, such as "5s""#),
        (r#"{"Assignment": {"PollInterval": "-1s"}}"#, r#""-1s" is not a duration"#),
        (r#"{"Assignment": {"PollInterval": "5M"}}"#, "could be minutes or months"),
        (r#"{"Assignment": {"Replication": "2"}}"#, "a whole number, without quotes"),
        (r#"{"Assignment": {"Policy": {"Except": ["x"]}}}"#, r#"Except[0]: "x" is not a peer ID"#),
        (r#"{"Peering": {"Peers": ["/ip4/127.0.0.1/tcp/1"]}}"#, "end it with /p2p/"),
        (r#"{"Logging": {"Level": "loud"}}"#, "one of error, warn"),
        (&pool(r#"{"AdminURL": "ftp://a"}"#), r#"IndexerPool[0].AdminURL: "ftp://a" is not a URL"#),
        (&pool(r#"{"AdminURL": "/ip4/127.0.0.1/tcp/1"}"#), "is not a URL"),
        (&pool(r#"{"AdminURL": "a"}"#), "IndexerPool[0].IngestURL: is missing"),
        (&pool(&format!("{member},{member}")), "is also in IndexerPool[0]"),
        (&"[".repeat(100_000), "not JSON"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn what_go_ignores_is_a_warning() {
    let text = r#"{"Telemetry": 1, "Assignment": {"ForwardAnnounceURLs": ["ftp://a", "b", "b/"]}}"#;
    let config = parse(text).unwrap();
    assert_eq!(config.assignment.forward_announce_urls, ["http://b"]);
    assert_eq!(config.warnings.len(), 2, "{:?}", config.warnings);
}

#[test]
fn secrets_are_never_shown() {
    let text = r#"{"Identity": {"PrivKey": "hunter2"}, "Daemon": {"AdminToken": "hunter2"}}"#;
    let config = parse(text).unwrap();
    let shown = format!("{config:?} {}", config.keypair().unwrap_err());
    assert!(shown.contains("not a libp2p private key") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn init_writes_a_private_file_once() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/config");
    let peer_id = init(&path, &InitOptions { mainnet: true, pubsub_topic: None }).unwrap();
    assert!(init(&path, &InitOptions::default()).unwrap_err().to_string().contains("exists"));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let config = Config::load(&path).unwrap();
    assert_eq!(config.keypair().unwrap().unwrap().public().to_peer_id().to_string(), peer_id);
    assert_eq!((config.network.bootstrap_peers.len(), config.warnings.len()), (6, 0));
    assert_eq!(config.policies.placement.module, "builtin:balanced");
    assert_eq!(config.policies.freeze.unwrap().module, "builtin:forecast");
}

#[test]
fn files_from_real_deployments_load() {
    let Some(data) = std::env::var_os("USHER_TEST_DATA") else {
        return eprintln!("skipped: USHER_TEST_DATA is not set");
    };
    for (file, indexers, replication) in [
        ("assigner-configs/dev-2022-11-two-indexers-replication-0", 2, 1),
        ("assigner-configs/prod-2022-12-three-indexers-no-find-url", 3, 2),
        ("assigner-configs/prod-2023-05-three-indexers-presets-replication-2", 3, 2),
        ("assigner-configs/prod-2024-01-empty-pool-blocked-publisher", 0, 1),
        ("wire/config/assigner-init", 0, 1),
    ] {
        let config = Config::load(&Path::new(&data).join(format!("{file}.json"))).unwrap();
        assert_eq!(config.assignment.indexer_pool.len(), indexers);
        assert_eq!(config.assignment.replication, replication);
        assert_eq!(config.warnings, []);
    }
}

#[test]
fn configs_side_by_side_have_their_own_state() {
    let state_dir = |file| Config::parse("{}", Path::new(file)).unwrap().daemon.state_dir;
    assert_eq!(state_dir("config.mainnet"), Path::new("config.mainnet.state"));
    assert_eq!(state_dir("config.testnet"), Path::new("config.testnet.state"));
}
