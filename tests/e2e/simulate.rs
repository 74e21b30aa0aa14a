//! `usher simulate`, and how its model compares with real processes.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use usher_daemon::api::Status;
use usher_demo::{Indexer, Lab, Publisher, eventually, get_json, lookup};

/// Each indexer's name and capacity in kB, and the multihashes that its first publisher adds in a
/// round. Neither size nor first load gives the order of freezes: that takes the handoffs too.
const POOL: [(&str, u32, usize); 4] =
    [("quiet", 400, 400), ("steady", 1_200, 2_000), ("busy", 800, 4_000), ("spare", 4_000, 200)];
const ROUNDS: usize = 28;
const FREEZE_AT_PERCENT: f64 = 75.0;

/// Standard output, or standard error on failure.
fn simulate(folder: &Path, args: &[&str]) -> Result<String, String> {
    let mut command = Command::new(crate::USHER);
    command.arg("simulate").args(args).current_dir(folder).env("XDG_CACHE_HOME", folder);
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn frozen(standing: &Value) -> Vec<&str> {
    let freezes = standing["runs"][0]["frozen"].as_array().unwrap();
    freezes.iter().map(|it| it["indexer"].as_str().unwrap()).collect()
}

#[test]
fn policies_are_shown_side_by_side_as_a_table_a_page_and_json() {
    let folder = tempfile::tempdir().unwrap();
    let run = |args: &[&str]| simulate(folder.path(), args);
    assert!(run(&[]).unwrap_err().contains("  mixed-year "));
    let printed = run(&["mixed-year", "--print"]).unwrap();
    let short = printed.replace("365d", "2d").replace("duration", "poll_interval = '2h'\nduration");
    fs::write(folder.path().join("short.toml"), short).unwrap();

    let table = run(&["short.toml", "--freeze=none"]).unwrap();
    assert!(table.starts_with("short.toml: 8 indexers, 350 publishers, 2 days; seed 1\n"));
    assert!(table.contains("least-assigned") && table.contains("Pool fill at first freeze"));
    let page = fs::read_to_string(folder.path().join("usher-simulation.html")).unwrap();
    assert_eq!(page.matches("<svg").count(), 6);

    let args = "short.toml --policy builtin:balanced --policy forecast --rebalance --seed 7 --json";
    let results: Value = run(&args.split(' ').collect::<Vec<_>>()).unwrap().parse().unwrap();
    let roles = |it: &Value| {
        json!([it["policy"], it["placement_policy"], it["freeze_policy"], it["rebalance_policy"]])
    };
    assert_eq!(
        roles(&results[0]),
        json!(["builtin:balanced", "balanced", "watermark", "balanced"])
    );
    assert_eq!(roles(&results[1]), json!(["forecast", "least-assigned", "forecast", null]));
    assert!(results[0]["handoffs"].as_u64().unwrap() < results[1]["handoffs"].as_u64().unwrap());
    assert!(
        results[0]["fill_at_first_freeze"].as_f64() > results[1]["fill_at_first_freeze"].as_f64()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn real_processes_freeze_in_the_order_that_the_model_gives() -> Result<()> {
    let lab = Lab::new(crate::USHER)?;
    let (mut indexers, mut publishers) = (Vec::new(), Vec::new());
    for (name, kilobytes, _) in POOL {
        let capacity = format!("--capacity={kilobytes}kB");
        indexers.push(lab.indexer(name, &["--use-assigner", &capacity]).await?);
        publishers.push(Publisher::start(name).await?);
    }
    let settings =
        json!({ "cordon_at_percent": FREEZE_AT_PERCENT, "freeze_at_percent": FREEZE_AT_PERCENT });
    let freeze = json!({ "Freeze": { "Module": "builtin:watermark", "Settings": settings } });
    let pool: Vec<&Indexer> = indexers.iter().collect();
    let host = lab.host("host", &pool, |config| config["Policies"] = freeze).await?;

    let mut real = Vec::new();
    for round in 0..ROUNDS {
        for (publisher, (_, _, count)) in publishers.iter().zip(POOL) {
            let content = publisher.add(&format!("round {round}"), count);
            publisher.announce(&host.announce.url()).await?;
            eventually("it is indexed", async || {
                found(&pool, &content.multihashes[count - 1]).await
            })
            .await?;
        }
        for indexer in &indexers {
            if !real.contains(&&*indexer.name) && settles_frozen(indexer).await? {
                println!("real: {} froze in round {}", indexer.name, round + 1);
                real.push(&*indexer.name);
            }
        }
    }

    let mut scenario = format!("duration = '{ROUNDS}s'\npoll_interval = '200ms'\n");
    for (turn, (name, kilobytes, count)) in POOL.iter().enumerate() {
        scenario += &format!(
            "[[indexers]]\nname = '{name}'\ncapacity = '{kilobytes}kB'\n\
             [[publishers]]\nrate = {count}\nannounce_every = '200ms'\narrive_from = '{}ms'\n",
            50 * (turn + 1),
        );
    }
    fs::write(lab.path().join("same.toml"), scenario)?;
    let freeze = format!("--freeze=watermark={settings}");
    let model = simulate(lab.path(), &["same.toml", "--policy=least-assigned", &freeze, "--json"]);
    let model: Value = model.unwrap().parse()?;
    println!("model: {}", model[0]["runs"][0]["frozen"]);
    assert_eq!(real, ["busy", "quiet", "steady"]);
    assert_eq!(frozen(&model[0]), real);

    // From here on only the spare indexer is left, and it has all four publishers.
    eventually("its growth to be known", async || {
        let status: Status = get_json(&format!("{}/api/v1/status", host.admin.url())).await?;
        ensure!(status.indexers.iter().all(|indexer| indexer.growth_percent_per_day.is_some()));
        Ok(())
    })
    .await?;
    let args = ["simulate", "--from-live", "--policy=least-assigned", "--duration=1h", "--json"];
    let output = host.run(&args).await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let future: Value = serde_json::from_slice(&output.stdout)?;
    assert_eq!(
        (frozen(&future[0]), &future[0]["freeze_policy"]),
        (vec!["spare"], &json!("watermark"))
    );
    Ok(())
}

async fn found(pool: &[&Indexer], multihash: &[u8]) -> Result<()> {
    for indexer in pool {
        if !lookup(&indexer.find.url(), multihash).await?.is_empty() {
            return Ok(());
        }
    }
    anyhow::bail!("no indexer has it")
}

/// Gives the host time to freeze an indexer that is past the mark.
async fn settles_frozen(indexer: &Indexer) -> Result<bool> {
    eventually("the host freezes it", async || {
        let status = indexer.status().await?;
        ensure!(status.frozen || status.usage < FREEZE_AT_PERCENT, "it is at {}%", status.usage);
        Ok(status.frozen)
    })
    .await
}
