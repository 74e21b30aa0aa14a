//! `usher simulate`.

mod live;

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use comfy_table::{Attribute, Cell, CellAlignment, Color, Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use usher_authoring::user_sandbox;
use usher_net::printable;
use usher_sandbox::Interface;
use usher_simulator::{Comparison, Contender, Scenario, load_policy};

use self::live::Live;
use crate::{
    admin::AdminArgs,
    term::{self, say, text},
};

const DEFAULT_REPORT: &str = "usher-simulation.html";
const BAR_STEPS: f64 = 1e12;

/// Compare policies on a modelled pool, or on a snapshot of a live one
///
/// A MODULE is a .wasm file or a built-in's name, followed if need be by its settings, as in
/// 'balanced={"tolerance": 3}'.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A scenario file, or a built-in scenario; without one, those are listed
    scenario: Option<String>,
    /// A policy to try, in every role that it has; repeat it to compare
    #[arg(long, value_name = "MODULE", default_values = ["least-assigned", "balanced"])]
    policy: Vec<String>,
    /// Let policies move publishers, if they can
    #[arg(long)]
    rebalance: bool,
    /// Start from the running host's pool; a SCENARIO then adds to it
    #[arg(long)]
    from_live: bool,
    /// Places publishers for a --policy that does not [default: least-assigned, or the live host's]
    #[arg(long, value_name = "MODULE")]
    placement: Option<String>,
    /// Freezes indexers for a --policy that does not, or none [default: watermark, or the live
    /// host's]
    #[arg(long, value_name = "MODULE")]
    freeze: Option<String>,
    /// Picks the run: the same seed gives the same result
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Run this many seeds, from --seed up, and show medians
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=10_000))]
    runs: u64,
    /// Make every indexer a Go one, which reports no capacity and no publisher's rate
    #[arg(long)]
    go: bool,
    /// Replace the scenario's duration, as in 90d
    #[arg(long, value_name = "TIME")]
    duration: Option<humantime::Duration>,
    /// Where to write the HTML report, or none [default: usher-simulation.html; with --json, none]
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print JSON: a list with an object for each policy
    #[arg(long)]
    json: bool,
    /// Print the scenario's text, to start your own from, and do not run it
    #[arg(long, requires = "scenario")]
    print: bool,
    #[command(flatten, next_help_heading = "With --from-live")]
    host: AdminArgs,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    if let Some(name) = args.scenario.as_ref().filter(|_| args.print) {
        Scenario::text(name)?.lines().for_each(say);
        return Ok(());
    }
    let written = args.scenario.as_deref().map(Scenario::load).transpose()?;
    let live = if args.from_live { Some(Live::read(args.host.connect()?).await?) } else { None };
    let mut scenario = match (&live, written) {
        (Some(live), additions) => Scenario::from_live(&live.snapshot, additions)?,
        (None, Some(scenario)) => scenario,
        (None, None) => return list_scenarios(),
    };
    if args.go {
        scenario.use_go_indexers();
    }
    if let Some(duration) = args.duration {
        scenario.set_duration(*duration).context("--duration")?;
    }
    let contenders = contenders(&args, live.as_ref()).await?;
    let last_seed = args.seed.checked_add(args.runs - 1).context("--seed is too large")?;

    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%  {elapsed}, {eta} to go")?;
    let bar =
        ProgressBar::new(BAR_STEPS as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    let progress = move |share: f64| bar.inc((share * BAR_STEPS) as u64);
    let comparison = Comparison::run(&scenario, &contenders, args.seed..=last_seed, &progress)?;
    drop(progress);

    if args.json {
        term::json(&comparison.results)?;
    } else {
        show(&comparison);
    }
    let report = args.report.or_else(|| (!args.json).then(|| DEFAULT_REPORT.into()));
    if let Some(path) = report.filter(|path| path.as_os_str() != "none") {
        let shown = printable(&path.display().to_string()).into_owned();
        fs::write(&path, comparison.page()).with_context(|| format!("cannot write {shown}"))?;
        eprintln!("\nCharts: {shown}");
    }
    Ok(())
}

async fn contenders(args: &Args, live: Option<&Live>) -> Result<Vec<Contender>> {
    let sandbox = user_sandbox()?;
    let policies = args.policy.iter().map(|spec| load_policy(&sandbox, spec));
    let policies = policies.collect::<Result<Vec<_>>>()?;
    let standby = async |kind: Interface, flag: Option<&str>, usual: &str| {
        if policies.iter().all(|it| it.exports(kind)) {
            return Ok(policies.first().cloned());
        }
        match (flag, live) {
            (Some("none"), _) => Ok(None),
            (None, Some(live)) => (live.policy(&sandbox, kind).await)
                .with_context(|| format!("the host's {kind} policy; name another with --{kind}")),
            _ => {
                let spec = flag.unwrap_or(usual);
                let policy =
                    load_policy(&sandbox, spec).and_then(|it| Ok(it.require(kind).map(|()| it)?));
                policy.map(Some).with_context(|| format!("--{kind} {spec}"))
            }
        }
    };
    let placement = standby(Interface::Placement, args.placement.as_deref(), "least-assigned");
    let placement =
        placement.await?.context("something must place publishers; name it with --placement")?;
    let freeze = standby(Interface::Freeze, args.freeze.as_deref(), "watermark").await?;
    let base = Contender { freeze, ..Contender::new(placement) };
    let contender = |(spec, policy): (&String, _)| {
        anyhow::Ok(Contender { name: spec.clone(), ..base.with(policy, args.rebalance)? })
    };
    let contenders: Vec<_> =
        args.policy.iter().zip(&policies).map(contender).collect::<Result<_>>()?;
    if args.rebalance && contenders.iter().all(|it| it.rebalance.is_none()) {
        eprintln!("warning: --rebalance does nothing, since no --policy can move publishers");
    }
    Ok(contenders)
}

fn list_scenarios() -> Result<()> {
    let mut message = "name a scenario file, or one of these:\n".to_owned();
    for (name, text) in Scenario::builtins() {
        message += &format!("\n  {name:12} {}", Scenario::parse(name, text)?.description());
    }
    bail!(message)
}

fn show(comparison: &Comparison) {
    let cell = |text: &str| Cell::new(printable(text)).set_alignment(CellAlignment::Right);
    let names = comparison.results.iter().map(|it| cell(&it.policy).add_attribute(Attribute::Bold));
    let mut table = Table::new();
    table.load_style(presets::UTF8_BORDERS_ONLY.with_rounded_corners());
    table.set_header([Cell::new("")].into_iter().chain(names));
    for row in comparison.rows() {
        let cells = row.cells.iter().map(|it| match it.is_best {
            true => cell(&it.text).fg(Color::Green).add_attribute(Attribute::Bold),
            false => cell(&it.text),
        });
        table.add_row([Cell::new(row.label)].into_iter().chain(cells));
    }
    say(text(comparison.title()).bold().and(": ").and(comparison.summary()));
    _ = writeln!(io::stdout(), "{table}");
    for error in comparison.results.iter().filter_map(|it| it.first_policy_error()) {
        say(text(format!("First failure of {error}")).bad());
    }
}
