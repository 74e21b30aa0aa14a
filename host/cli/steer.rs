//! `usher move`, `cordon`, `uncordon`, `drain`, `freeze`, `unfreeze`, `forget` and `rebalance`

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressStyle};
use usher_daemon::api::{self, CommandRequest, Plan, Progress, Rebalance, RebalanceRequest};
use usher_net::printable;

use crate::admin::{Admin, AdminArgs, Unreachable};
use crate::term::{self, count, or_dash, say, text};

const POLL: Duration = Duration::from_millis(200);
/// How long the host may be away, as for a restart, while a command is followed.
const PATIENCE: Duration = Duration::from_secs(120);
const REINDEXING_ORDERED: &str = "It is forgotten. What it held is indexed elsewhere only once the \
    new holders have fetched it; `usher status PUBLISHER` shows how far they have come.";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Move a publisher to another indexer
    Move {
        /// Its peer ID
        publisher: String,
        /// Where it goes [default: where the placement policy says]
        #[arg(long, value_name = "INDEXER")]
        to: Option<String>,
        /// Which holder it leaves, if it has several
        #[arg(long, value_name = "INDEXER")]
        from: Option<String>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Keep new publishers away from an indexer
    Cordon(Target),
    /// Undo a cordon, stop a drain, or take a forgotten indexer back
    Uncordon(Target),
    /// Hand off all of an indexer's publishers
    Drain(Target),
    /// Freeze an indexer, and hand off its publishers
    Freeze(Target),
    /// Let a frozen usher indexer take publishers again
    Unfreeze(Target),
    /// Give up on a dead or retired indexer, and have what it held indexed again
    Forget(Target),
    /// Even out the load, by the moves that the rebalancing policy proposes
    Rebalance(Flags),
}

#[derive(clap::Args)]
pub(crate) struct Target {
    /// Its name, ID or admin URL
    indexer: String,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Say what would happen, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before something costly or final
    #[arg(long, short)]
    yes: bool,
    /// Return once the host has begun; it finishes by itself
    #[arg(long)]
    no_wait: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: AdminArgs,
}

pub(crate) async fn run(command: Command) -> anyhow::Result<()> {
    use api::Command as To;
    let (command, flags) = match command {
        Command::Move { publisher, to, from, flags } => (To::Move { publisher, from, to }, flags),
        Command::Cordon(Target { indexer, flags }) => (To::Cordon { indexer }, flags),
        Command::Uncordon(Target { indexer, flags }) => (To::Uncordon { indexer }, flags),
        Command::Drain(Target { indexer, flags }) => (To::Drain { indexer }, flags),
        Command::Freeze(Target { indexer, flags }) => (To::Freeze { indexer }, flags),
        Command::Unfreeze(Target { indexer, flags }) => (To::Unfreeze { indexer }, flags),
        Command::Forget(Target { indexer, flags }) => (To::Forget { indexer }, flags),
        Command::Rebalance(flags) => return rebalance(&flags).await,
    };
    give(command, &flags).await
}

async fn give(command: api::Command, flags: &Flags) -> anyhow::Result<()> {
    let admin = flags.admin.connect()?;
    let mut request = CommandRequest { command, dry_run: flags.dry_run, accept_costs: flags.yes };
    let mut plan: Plan = admin.post("commands", &request).await?;
    if !flags.json {
        plan.effects.iter().for_each(say);
        plan.costs.iter().for_each(|cost| say(text(cost).warning()));
    }
    if !plan.started && !flags.dry_run {
        if flags.json {
            term::json(&plan)?;
            bail!("nothing was done, because it has costs; pass --yes to accept them");
        }
        term::confirm("Go ahead?")?;
        request.accept_costs = true;
        plan = admin.post("commands", &request).await?;
    }
    finish(&admin, &[request.command], plan.warning.as_deref(), flags).await?;
    if flags.json { term::json(&plan) } else { Ok(()) }
}

async fn rebalance(flags: &Flags) -> anyhow::Result<()> {
    let admin = flags.admin.connect()?;
    let plan: Rebalance =
        admin.post("rebalance", &RebalanceRequest { dry_run: flags.dry_run }).await?;
    if !flags.json {
        print_moves(&plan);
    }
    let commands: Vec<_> = (plan.moves.iter())
        .map(|it| api::Command::Move { publisher: it.publisher.clone(), from: None, to: None })
        .collect();
    if !commands.is_empty() {
        finish(&admin, &commands, plan.warning.as_deref(), flags).await?;
    }
    if flags.json { term::json(&plan) } else { Ok(()) }
}

fn print_moves(plan: &Rebalance) {
    match (plan.moves.len(), plan.allowance, plan.movable) {
        (0, 0, _) => say("Nothing moves: Policies.Rebalance.MaxMovesPerHour is used up for now."),
        (0, _, 0) => {
            say("Nothing can move. Only publishers on usher indexers can, and not within \
             Policies.Rebalance.MinStay of their last move.")
        }
        (0, ..) => say("The rebalancing policy sees no move worth making."),
        (moves, ..) => {
            say(text(count(moves as u64, "move")).bold());
            let rows = plan.moves.iter().map(|it| {
                [text(&it.publisher), text(&it.from), or_dash(it.to.as_ref()), text(&it.reason)]
            });
            term::table(Some(["publisher", "from", "likely to", "because"]), rows);
        }
    }
}

async fn finish(
    admin: &Admin,
    commands: &[api::Command],
    warning: Option<&str>,
    flags: &Flags,
) -> anyhow::Result<()> {
    warning.into_iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
    let ending = if flags.dry_run {
        text("This was a dry run; nothing was done.").dim()
    } else if flags.no_wait {
        text("The host has begun, and finishes by itself.")
    } else {
        follow(admin, commands).await?;
        match commands {
            [api::Command::Forget { .. }] => text(REINDEXING_ORDERED),
            _ => text("Done.").good(),
        }
    };
    if !flags.json {
        say(ending);
    }
    Ok(())
}

/// Shows progress on standard error until the commands have had their effect.
async fn follow(admin: &Admin, commands: &[api::Command]) -> anyhow::Result<()> {
    let style =
        ProgressStyle::with_template("{spinner} {bar:30} {human_pos}/{human_len} {elapsed}");
    let bar =
        ProgressBar::new(0).with_style(style?).with_finish(indicatif::ProgressFinish::AndClear);
    let (mut answered, mut last_obstacle) = (Instant::now(), None);
    loop {
        let obstacle = match admin.post::<Progress>("commands/progress", &commands).await {
            Ok(Progress { failure: Some(why), .. }) => {
                bail!("the host gave up: {}", printable(&why))
            }
            Ok(Progress { remaining: 0, .. }) => return Ok(()),
            Ok(Progress { remaining, obstacle, .. }) => {
                answered = Instant::now();
                let total = bar.length().unwrap_or(0).max(remaining);
                bar.set_length(total);
                bar.set_position(total - remaining);
                obstacle
            }
            Err(error) if error.is::<Unreachable>() && answered.elapsed() < PATIENCE => {
                Some("the host is not answering".to_owned())
            }
            Err(error) => {
                return Err(error).context("the command was begun, but cannot be followed");
            }
        };
        if let Some(obstacle) = obstacle.filter(|it| last_obstacle.as_ref() != Some(it)) {
            let note = "Ctrl-C stops only the watching";
            bar.suspend(|| eprintln!("Waiting: {} ({note})", printable(&obstacle)));
            last_obstacle = Some(obstacle);
        }
        bar.tick();
        tokio::time::sleep(POLL).await;
    }
}
