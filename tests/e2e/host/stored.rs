//! `state-v1` is a state folder as version 0.1.0 wrote it, less its cache and its one module, which
//! is the probe built for 1.0.0. Never change it: every later version must find it whole.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use usher_daemon::api::Event;
use usher_demo::{Port, get_json};

use super::pool::digest;
use super::{Pool, contains};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/host/state-v1");
const LOG: &str = "00000001.v1.jsonl.zst";
const MODULE: &[u8] = include_bytes!("../../../host/sandbox/tests/sandbox/probe-1.0.0.wasm");
const CORDONED: &str = "12D3KooWPTCWpA2Xi73a1uREdWgF3ssywwth3Sd8A7M5vm3zgdKp";
const PLACED: &str = "12D3KooWFS1hxP1pEr7u7g8u1LoCTyWtCp4wvDZFcmFojmuFnanW";

#[tokio::test]
async fn a_state_folder_of_the_first_format_opens_whole() -> Result<()> {
    // An indexer that never answers keeps the unfinished commands as they are.
    let dead = Port::free()?.url();
    let mut pool = Pool::start(&["a", "b"], |config| {
        let entry = json!({ "AdminURL": dead, "IngestURL": dead });
        config["Assignment"]["IndexerPool"].as_array_mut().unwrap().push(entry);
        config["Policies"]["Placement"] = json!({ "Module": "deleted.wasm" });
    })
    .await?;
    let [a, b] = [0, 1].map(|index| pool.stubs[index].1.url() + "/status");
    let [a, b]: [Value; 2] = [get_json(&a).await?, get_json(&b).await?];
    pool.host.process.kill();
    let state = pool.file("config.state");
    install(&state)?;
    let marks = fs::read_to_string(state.join("marks.json"))?;
    let marks = marks.replace(CORDONED, a["ID"].as_str().unwrap());
    fs::write(state.join("marks.json"), &marks)?;
    pool.host.process.restart().await?;

    pool.reports("a cordoned").await?;
    pool.reports("b open").await?;
    pool.run(&["cordon", "b"]).await?;
    let saved: Value = serde_json::from_slice(&fs::read(state.join("marks.json"))?)?;
    let mut marks: Value = serde_json::from_str(&marks)?;
    marks["content"]["holds"][b["ID"].as_str().unwrap()] = json!("cordon");
    marks["content"]["revision"] = saved["content"]["revision"].clone();
    assert_eq!(saved, marks);

    let policy = pool.placement(|policy| policy.shadow.is_some()).await?;
    assert_eq!(policy.in_force.unwrap().digest, digest(MODULE, &json!({ "pick": "b" })));
    assert_eq!(policy.shadow.unwrap().candidate.source, "builtin:least-assigned");
    let rolled_back = pool.run_json(&["policy", "rollback", "--kind", "placement"]).await?;
    assert_eq!(rolled_back[0]["in_force"]["digest"], digest(MODULE, &json!({ "pick": "a" })));

    let events: Vec<Event> = get_json(&pool.url("events?limit=1000")).await?;
    let oldest = events.iter().rev().take(25).map(|event| json!(event));
    assert_eq!(Vec::from_iter(oldest), records("history")?);
    contains(&pool.run(&["explain", PLACED]).await?, "(new): chose b by mine.wasm")?;
    let probe = pool.file("probe.wasm").display().to_string();
    for kind in ["placement", "freeze"] {
        let replay = ["policy", "replay", &probe, "--kind", kind, "--settings", r#"{"pick":"b"}"#];
        let agreed = &pool.run_json(&replay).await?[0]["agreed"];
        assert_eq!(*agreed, records(&format!("decisions/{kind}"))?.len());
    }
    Ok(())
}

fn install(state: &Path) -> Result<()> {
    fs::remove_dir_all(state)?;
    fs::create_dir_all(state.join("modules"))?;
    fs::write(state.join(format!("modules/{}.wasm", digest(MODULE, &Value::Null))), MODULE)?;
    let logs = ["history", "decisions/placement", "decisions/freeze"];
    logs.iter().try_for_each(|log| fs::create_dir_all(state.join(log)))?;
    let logs = logs.map(|log| format!("{log}/{LOG}"));
    for file in logs.iter().map(String::as_str).chain(["marks.json", "policies.json"]) {
        fs::copy(Path::new(FOLDER).join(file), state.join(file))?;
    }
    Ok(())
}

fn records(log: &str) -> Result<Vec<Value>> {
    let text = zstd::decode_all(fs::File::open(format!("{FOLDER}/{log}/{LOG}"))?)?;
    Ok(serde_json::Deserializer::from_slice(&text).into_iter().collect::<Result<_, _>>()?)
}
