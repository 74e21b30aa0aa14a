//! What goes wrong, and for how long.

use std::{fmt, fs, io, path::PathBuf};

use anyhow::{Context, Result};
use rand::{RngExt, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;
use usher_demo::{Process, Signal};

use super::world::World;

const PROBE: &[u8] = include_bytes!("../../../policies/built/probe.wasm");
/// With more at once, a longer run would spend most of its time with nothing working.
const MOST_AT_ONCE: usize = 3;

#[derive(Default)]
pub(super) struct Faults {
    lasting: Vec<Lasting>,
    history: Vec<(u32, Victim, Fault)>,
}

struct Lasting {
    victim: Victim,
    fault: Fault,
    until: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Host,
    Gateway,
    Indexer(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    Stop,
    FullDisk,
    Policy(Swap),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Swap {
    Good,
    Panics,
    Nonsense,
    Truncated,
}

impl Faults {
    pub(super) async fn step(
        &mut self,
        world: &mut World,
        random: &mut ChaCha8Rng,
        step: u32,
        sparing: bool,
    ) -> Result<()> {
        for ended in self.lasting.extract_if(.., |it| it.until <= step).collect::<Vec<_>>() {
            ended.heal(world).await?;
        }
        let victim = match random.random_range(0..world.indexers.len() + 3) {
            0 | 1 => Victim::Host,
            2 => Victim::Gateway,
            number => Victim::Indexer(number - 3),
        };
        let swaps = [Swap::Good, Swap::Panics, Swap::Nonsense, Swap::Truncated];
        let fault = match (random.random_range(0..4), victim) {
            (0, _) => Fault::Kill,
            (1, _) | (_, Victim::Gateway) => Fault::Stop,
            (2, Victim::Host) => Fault::Policy(*swaps.choose(random).context("no swaps")?),
            (2, _) => Fault::Kill,
            _ => Fault::FullDisk,
        };
        // Now and then longer than the host's deadlines.
        let until = step + if random.random_ratio(1, 6) { 50 } else { random.random_range(1..10) };
        let spared = sparing && fault == Fault::Kill && !matches!(victim, Victim::Indexer(1..));
        let strikes = random.random_ratio(1, 1 + step.min(2_000) / 200 + 1);
        let free = self.lasting.iter().all(|other| other.victim != victim);
        if strikes && free && !spared && self.lasting.len() < MOST_AT_ONCE {
            self.history.push((step, victim, fault));
            let lasting = Lasting { victim, fault, until };
            lasting.inflict(world, step)?;
            self.lasting.push(lasting);
        }
        Ok(())
    }

    pub(super) async fn heal_all(&mut self, world: &mut World) -> Result<()> {
        for lasting in self.lasting.drain(..) {
            lasting.heal(world).await?;
        }
        Ok(())
    }

    pub(super) fn count(&self) -> usize {
        self.history.len()
    }
}

impl Lasting {
    fn inflict(&self, world: &mut World, step: u32) -> Result<()> {
        let process = self.process(world);
        // A process that has died by itself is a failure, not something to restart.
        process.ensure_running()?;
        match (self.fault, self.ballast()) {
            (Fault::Kill, _) => process.kill(),
            (Fault::Stop, _) => process.signal(Signal::STOP)?,
            (Fault::FullDisk, None) => limit_file_size(process, Some(0))?,
            (Fault::FullDisk, Some(ballast)) => {
                _ = io::copy(&mut io::repeat(0), &mut fs::File::create(ballast)?);
            }
            (Fault::Policy(swap), _) => swap_policy(world, swap, step)?,
        }
        Ok(())
    }

    async fn heal(self, world: &mut World) -> Result<()> {
        let process = self.process(world);
        match (self.fault, self.ballast()) {
            (Fault::Kill, _) => process.restart().await?,
            (Fault::Stop, _) => process.signal(Signal::CONT)?,
            (Fault::FullDisk, None) => limit_file_size(process, None)?,
            (Fault::FullDisk, Some(ballast)) => fs::remove_file(ballast)?,
            (Fault::Policy(_), _) => swap_policy(world, Swap::Good, self.until)?,
        }
        if (self.victim, self.fault) == (Victim::Host, Fault::Kill) {
            world.forget_announces();
        }
        Ok(())
    }

    fn process<'a>(&self, world: &'a mut World) -> &'a mut Process {
        match self.victim {
            Victim::Host => &mut world.host.process,
            Victim::Gateway => &mut world.gateway.process,
            Victim::Indexer(number) => &mut world.indexers[number].process,
        }
    }

    fn ballast(&self) -> Option<PathBuf> {
        let disk =
            std::env::var_os("USHER_CHAOS_DISK").filter(|_| self.victim == Victim::Indexer(1));
        disk.map(|disk| PathBuf::from(disk).join("ballast"))
    }
}

/// Without the right to mount a file system, this is the nearest thing to a full disk.
pub(crate) fn limit_file_size(process: &Process, current: Option<u64>) -> Result<()> {
    let pid = Pid::from_raw(process.id().context("it is not running")?.try_into()?);
    prlimit(pid, Resource::Fsize, Rlimit { current, maximum: None })?;
    Ok(())
}

fn swap_policy(world: &mut World, swap: Swap, revision: u32) -> Result<()> {
    let (module, settings) = match swap {
        Swap::Good => (PROBE, json!({ "revision": revision })),
        Swap::Panics => (PROBE, json!({ "fault": "panic" })),
        Swap::Nonsense => (PROBE, json!({ "fault": "nonsense" })),
        Swap::Truncated => (&PROBE[..PROBE.len() / 2], json!({})),
    };
    fs::write(world.host.config_path.with_file_name("policy.wasm"), module)?;
    world.host.edit_config(|config| {
        config["Policies"]["Placement"] = json!({ "Module": "policy.wasm", "Settings": settings });
    })
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let last = &self.history[self.history.len().saturating_sub(60)..];
        last.iter()
            .try_for_each(|(step, victim, fault)| writeln!(f, "{step:>6} {victim:?} {fault:?}"))
    }
}
