//! Checks that the built-in policies earn their place: `cargo bench -p usher-simulator`.
//!
//! It prints the medians of `docs/simulator.md`, and fails if a target is missed. The policies were
//! tuned on seeds below 100.

use std::{ops::RangeInclusive, process::ExitCode};

use anyhow::Result;
use usher_sandbox::Sandbox;
use usher_simulator::{Comparison, Contender, Figures, Scenario, load_policy};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SEEDS: RangeInclusive<u64> = 1001..=1020;

fn main() -> Result<ExitCode> {
    let sandbox = Sandbox::new(None)?;
    let policy = |name| load_policy(&sandbox, name);
    let freeze = Some(policy("watermark")?);
    let counting = Contender { freeze, ..Contender::new(policy("least-assigned")?) };
    let balanced = policy("balanced")?;
    let moving = Contender { name: "+ moves".into(), ..counting.with(&balanced, true)? };
    let contenders = [counting.clone(), counting.with(&balanced, false)?, moving];

    let mut missed = 0;
    let mut check = |target: &str, met: bool| {
        println!("  {}  {target}", if met { "met   " } else { "MISSED" });
        missed += u32::from(!met);
    };
    for (name, text) in Scenario::builtins() {
        let scenario = Scenario::parse(name, text)?;
        let [base, alone, moving] = medians(&scenario, &contenders)?;
        let first_freeze = base.fill_at_first_freeze;
        check("alone, freezes no earlier", alone.fill_at_first_freeze >= first_freeze);
        check("with moves, freezes no earlier", moving.fill_at_first_freeze >= first_freeze);
        if let Some(share) = moving.added_indexer_share {
            check("with moves, an added indexer has half its share in a day", share >= 50.0);
        }
        if name == "mixed-year" {
            check("alone, a third of the handoffs", alone.handoffs * 3.0 <= base.handoffs);
            check("with moves, a third of the handoffs", moving.handoffs * 3.0 <= base.handoffs);
            check("with moves, twice as full", moving.fill_at_first_freeze >= 2.0 * first_freeze);
            let waited = alone.waited_seconds.max(moving.waited_seconds);
            check("publishers wait no longer", waited <= base.waited_seconds);
        }
        if ["mixed-year", "large-disks"].contains(&name) {
            let forecasting = contenders[1].with(&policy("forecast")?, false)?;
            let [forecast] = medians(&scenario, &[forecasting])?;
            let later = forecast.fill_at_first_freeze >= alone.fill_at_first_freeze;
            check("forecast freezes no earlier than watermark", later);
        }
    }
    Ok(if missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn medians<const N: usize>(
    scenario: &Scenario,
    contenders: &[Contender; N],
) -> Result<[Figures; N]> {
    let comparison = Comparison::run(scenario, contenders, SEEDS, &|_| ())?;
    println!("\n{}: {}", comparison.title(), comparison.summary());
    for row in comparison.rows() {
        let cells: String = row.cells.iter().map(|cell| format!("{:>16}", cell.text)).collect();
        println!("  {:34}{cells}", row.label);
    }
    Ok(std::array::from_fn(|index| comparison.results[index].medians))
}
