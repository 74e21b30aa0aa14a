use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Result, ensure};
use serde_json::json;
use usher_demo::eventually;

use super::pool::{LEAST_ASSIGNED, PROBE, probe, revised};
use super::{Pool, contains, id};

#[tokio::test]
async fn every_way_of_writing_the_file_swaps_the_policy() -> Result<()> {
    let pool = Pool::start(&["a"], probe(json!({}))).await?;
    let (file, other, none) = (pool.file("probe.wasm"), pool.file("other"), json!({}));
    let version = |revision| revised(LEAST_ASSIGNED, revision);

    fs::write(&other, version(1))?;
    fs::copy(&other, &file)?;
    pool.in_force(&version(1), &none).await?;

    fs::write(&other, version(2))?;
    fs::rename(&other, &file)?;
    pool.in_force(&version(2), &none).await?;

    // An editor's save.
    fs::rename(&file, pool.file("probe.wasm~"))?;
    fs::write(&file, version(3))?;
    pool.in_force(&version(3), &none).await?;

    // A ConfigMap's update.
    fs::remove_file(&file)?;
    symlink("..data/probe.wasm", &file)?;
    for revision in [4, 5] {
        let folder = pool.file(&format!("..{revision}"));
        fs::create_dir(&folder)?;
        fs::write(folder.join("probe.wasm"), version(revision))?;
        symlink(folder, pool.file("..data_tmp"))?;
        fs::rename(pool.file("..data_tmp"), pool.file("..data"))?;
        assert_eq!(pool.in_force(&version(revision), &none).await?.load_error, None);
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_version_leaves_the_last_good_one_in_force_even_across_a_restart() -> Result<()> {
    let good = json!({ "pick": "b" });
    let mut pool = Pool::start(&["a", "b"], probe(good.clone())).await?;
    pool.in_force(PROBE, &good).await?;
    let mut publishers = 0..;
    let mut survives = async |pool: &Pool, error: &str| {
        pool.placement(|it| it.load_error.as_ref().is_some_and(|it| it.contains(error))).await?;
        ensure!(pool.place(publishers.next().unwrap()).await? == "b");
        Ok::<_, anyhow::Error>(())
    };
    for (settings, error) in [
        (json!({ "fault": "loop" }), "endless loop"),
        (json!({ "fault": "hog" }), "MiB of memory"),
        (json!({ "fault": "nonsense" }), "answer is invalid"),
        (json!({ "pik": "a" }), "refuses its settings"),
        (json!({ "fault": "panic" }), "told to panic"),
    ] {
        pool.host.edit_config(probe(settings))?;
        survives(&pool, error).await?;
    }
    pool.host.process.restart().await?;
    survives(&pool, "told to panic").await?;

    let watermark = include_bytes!("../../../policies/built/watermark.wasm");
    pool.host.edit_config(probe(json!({})))?;
    pool.in_force(PROBE, &json!({})).await?;
    fs::write(pool.file("probe.wasm"), watermark)?;
    pool.reports("makes no placement decisions").await?;
    fs::write(pool.file("probe.wasm"), PROBE)?;
    pool.host.edit_config(probe(good.clone()))?;
    pool.in_force(PROBE, &good).await?;

    let mut future = PROBE.to_vec();
    for at in (0..PROBE.len()).filter(|&at| PROBE[at..].starts_with(b"@1.0.0")) {
        future[at + 1] = b'2';
    }
    let mut damaged = PROBE.to_vec();
    damaged[5_000..6_000].fill(0xff);
    for (bytes, error) in [
        (&PROBE[..5000], "cut short"),
        (b"fn main() {}", "not WebAssembly"),
        (&damaged, "cannot be compiled"),
        (&future, "built for usher:policy version"),
    ] {
        fs::write(pool.file("probe.wasm"), bytes)?;
        survives(&pool, error).await?;
    }
    fs::remove_file(pool.file("probe.wasm"))?;
    survives(&pool, "cannot read").await?;
    pool.host.process.restart().await?;
    survives(&pool, "cannot read").await?;
    pool.reports("Until then the last good version decides").await
}

#[tokio::test]
async fn publishers_wait_for_a_policy_that_works() -> Result<()> {
    let missing = json!({ "Module": "later.wasm" });
    let mut pool = Pool::start(&["a", "b"], |it| it["Policies"]["Placement"] = missing).await?;
    assert_eq!(pool.announce(1).await?, 204);
    pool.reports("1 publisher waiting: the policy failed: no placement policy is loaded").await?;

    pool.host.edit_config(probe(json!({ "fault": "panic" })))?;
    pool.reports("1 publisher waiting: the policy failed: it crashed").await?;
    pool.host.edit_config(probe(json!({ "pick": "nobody" })))?;
    pool.reports(&format!("{} the policy chose no indexer: not picked", id(1))).await?;
    assert!(pool.holder(1).is_err());

    pool.host.edit_config(probe(json!({ "pick": "b" })))?;
    assert_eq!(eventually("a placement", async || pool.holder(1)).await?, "b");
    pool.reports("All is well").await
}

#[tokio::test]
async fn the_freeze_policy_cordons_and_freezes_and_explain_tells_the_story() -> Result<()> {
    let settings = json!({ "cordon_at_percent": 80, "freeze_at_percent": 90 });
    let watermark = json!({ "Module": "builtin:watermark", "Settings": settings });
    let pool = Pool::start(&["a", "b", "c"], |it| it["Policies"]["Freeze"] = watermark).await?;
    assert_eq!(pool.place(1).await?, "a");
    pool.stubs[1].1.state().usage = 85.0;
    pool.reports("b cordoned").await?;
    pool.stubs[0].1.state().usage = 95.0;
    pool.reports("a frozen").await?;
    assert_eq!(eventually("a handoff", async || pool.holder(1)).await?, "c");

    let story = pool.run(&["explain", &id(1)]).await?;
    for line in [
        "a frozen - ",
        "c active a ",
        "placed on a",
        "handed off from a to c",
        "(new): chose a by builtin:least-assigned",
        "b ranked 2 holds 0 publishers",
        "(handoff): chose c",
        "b ruled out by the host cordoned by the freeze policy",
    ] {
        contains(&story, line)?;
    }
    contains(&pool.run(&["explain", &id(2)]).await?, "Dry run (new): would choose c")?;
    assert_eq!(pool.status().await?.totals.publishers, 1);
    contains(&pool.run(&["status", &id(1)]).await?, "is placed")?;
    contains(&pool.run(&["status", "a"]).await?, "0 active, 1 listed")?;
    contains(&pool.metrics().await?, r#"usher_placements_total{cause="handoff"} 1"#)
}
