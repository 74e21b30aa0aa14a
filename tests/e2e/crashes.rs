//! An indexer that is killed, or whose machine loses power, in the middle of ingest.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use usher_demo::{Fault, Lab, Process, Publisher};

use crate::USHER;
use crate::indexer::{await_indexed, is_found, is_indexed};

const CRASHES: u64 = 12;

#[tokio::test]
async fn kills_at_any_moment_lose_nothing_and_need_no_new_announce() -> Result<()> {
    ingest_through_crashes(&Lab::new(USHER)?, 1, |process| {
        process.kill();
        Ok(())
    })
    .await?;
    Ok(())
}

#[tokio::test]
#[ignore = "it needs root, loop devices and xfs_io"]
async fn nor_do_power_cuts() -> Result<()> {
    let mut during_ingest = 0;
    for seed in 0..20 {
        let lab = Lab::new(USHER)?;
        let disk = Disk::new(lab.path().join("a"))?;
        let outcome = ingest_through_crashes(&lab, seed, |process| disk.cut_power(process)).await;
        during_ingest += outcome.with_context(|| format!("with seed {seed}"))?;
    }
    println!("{during_ingest} of {} cuts came during ingest", 20 * CRASHES);
    ensure!(during_ingest > 0);
    Ok(())
}

/// Returns how many of the crashes left work to be finished.
async fn ingest_through_crashes(
    lab: &Lab,
    seed: u64,
    crash: impl Fn(&mut Process) -> Result<()>,
) -> Result<u64> {
    let p = Publisher::start("p").await?;
    // A small capacity brings checkpoints and merges close together.
    let mut indexer = lab.indexer("a", &["--capacity=16MiB"]).await?;
    let ads: Vec<_> = (0..80).map(|context| p.add(&context.to_string(), 1000)).collect();
    p.break_all(Fault::Delay(Duration::from_millis(4)));
    p.announce(&indexer.ingest.url()).await?;

    let (mut rng, mut reported, mut during_ingest) = (ChaCha8Rng::seed_from_u64(seed), 0, 0);
    for round in 0..CRASHES {
        tokio::time::sleep(Duration::from_millis(rng.random_range(0..=round * 40))).await;
        while reported < ads.len() && is_indexed(&indexer, &ads[reported]).await? {
            reported += 1;
        }
        during_ingest += u64::from(reported < ads.len());
        crash(&mut indexer.process)?;
        indexer.process.restart().await?;
        for content in &ads[..reported] {
            ensure!(is_found(&indexer, content).await?, "round {round} lost {}", content.context);
        }
    }
    await_indexed(&indexer, &ads[79]).await?;
    for content in &ads {
        assert!(is_found(&indexer, content).await?);
    }
    assert_eq!(indexer.status().await?.usher.unwrap().multihashes, 80_000);
    Ok(during_ingest)
}

/// An ext4 file system in a file.
struct Disk {
    image: PathBuf,
    folder: PathBuf,
}

impl Disk {
    fn new(folder: PathBuf) -> Result<Self> {
        let disk = Self { image: folder.with_extension("img"), folder };
        std::fs::File::create(&disk.image)?.set_len(256 << 20)?;
        std::fs::create_dir(&disk.folder)?;
        run("mkfs.ext4 -q", &[&disk.image])?;
        disk.mount().map(|()| disk)
    }

    fn mount(&self) -> Result<()> {
        run("mount -o loop", &[&self.image, &self.folder])
    }

    /// Shutting the file system down drops all that has not been flushed.
    fn cut_power(&self, process: &mut Process) -> Result<()> {
        run("xfs_io -x -c shutdown", &[&self.folder])?;
        process.kill();
        run("umount", &[&self.folder])?;
        self.mount()
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = run("umount", &[&self.folder]);
    }
}

fn run(command: &str, paths: &[&Path]) -> Result<()> {
    let mut words = command.split(' ');
    let status = Command::new(words.next().unwrap()).args(words).args(paths).status();
    ensure!(status.with_context(|| format!("cannot run {command}"))?.success(), "{command} failed");
    Ok(())
}
