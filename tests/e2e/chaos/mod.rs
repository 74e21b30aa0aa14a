//! A whole pool of real processes under seeded kills, stalls, full disks and policy swaps, with
//! publishers that fail one request in twenty.
//!
//! `USHER_CHAOS_SEED` and `USHER_CHAOS_SECONDS` choose the run. `USHER_CHAOS_DISK` names a small,
//! empty file system for one indexer, which the run then really fills. `USHER_CHAOS_CACHE` is the
//! indexers' `--cache`.

pub(crate) mod faults;
mod footprint;
mod world;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use tokio::time::{Instant, sleep};
use usher_demo::eventually;

use self::{faults::Faults, footprint::Footprints, world::World};

const STEP: Duration = Duration::from_millis(250);

#[tokio::test]
async fn no_fault_loses_a_publisher_or_an_index() -> Result<()> {
    let seed = setting("USHER_CHAOS_SEED")?.unwrap_or(1);
    let length = Duration::from_secs(setting("USHER_CHAOS_SECONDS")?.unwrap_or(15));
    let steps = length.div_duration_f64(STEP) as u32;
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut world = World::start(seed, steps).await?;
    world.place_first_publishers().await?;
    let (mut faults, mut footprints) = (Faults::default(), Footprints::default());

    let run = async {
        for step in 0..steps {
            let next = Instant::now() + STEP;
            // In the second half one process of each kind is never killed, so that a leak would show.
            let sparing = step >= steps / 2;
            faults.step(&mut world, &mut random, step, sparing).await?;
            world.publish(&mut random, step).await;
            if sparing && step % 4 == 0 {
                footprints.sample(&world).await?;
            }
            sleep(next - Instant::now()).await;
        }
        faults.heal_all(&mut world).await?;
        // A short run may have made too few requests for that.
        let mut step = steps;
        eventually("publishers to have failed in every way", async || {
            if !world.flakiness.has_used_every_kind() {
                world.publish(&mut random, step).await;
                step += 1;
            }
            ensure!(world.flakiness.has_used_every_kind(), "{:?}", world.flakiness.tally());
            Ok(())
        })
        .await?;
        eventually("the host to take every head", async || world.announce_the_rest().await).await?;
        eventually("exact replication", async || world.check_holders().await).await?;
        world.check_lookups().await?;
        eventually("every gap to be filled", async || world.check_no_gaps().await).await?;
        world.check_holders().await?;
        println!("{} faults; {}\n{footprints}", faults.count(), world.summary().await?);
        footprints.check()
    };
    run.await.with_context(|| format!("with USHER_CHAOS_SEED={seed}, after:\n{faults}"))
}

fn setting(name: &str) -> Result<Option<u64>> {
    let value = std::env::var(name).ok().map(|value| value.parse());
    value.transpose().with_context(|| format!("{name} must be a whole number"))
}
