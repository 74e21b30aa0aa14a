//! `usher demo`

use std::path::Path;

use anyhow::{Context, bail};
use tokio::signal::unix::{SignalKind, signal};
use usher_demo::story::{
    CORDON_AT_PERCENT, Chapter, Demo, FAILING_PERCENT, FREEZE_AT_PERCENT, INDEXERS, PolicyFile,
    Sample, Scene,
};
use usher_sandbox::read_module;

use crate::term::{self, Text, heading, quoted, say, text};

const FIRST_POLICY: &str = "least-assigned";
const SECOND_POLICY: &str = "balanced";

/// Run a whole pool on this machine, with nothing to set up
///
/// It starts a host, three indexers, a gateway and some made-up publishers on free loopback ports,
/// and shows an indexer fill up and hand its publishers off, and a flaky publisher indexed in full.
/// Ctrl-C stops and deletes it all.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Play the story once with a policy swap, check every multihash, and exit
    #[arg(long)]
    check: bool,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let [mut interrupt, mut terminate, mut hangup] = [
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
    ];
    // Ctrl-C reaches the pool's processes too, so it must win over the errors that it causes.
    tokio::select! {
        biased;
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
        outcome = play(args.check) => return outcome,
    }
    if args.check {
        bail!("stopped before the check was done");
    }
    say("");
    say("Stopped the pool, and deleted its files.");
    Ok(())
}

async fn play(check: bool) -> anyhow::Result<()> {
    say(text("usher demo").bold().and(": a whole IPNI pool on this machine"));
    let usher = std::env::current_exe().context("cannot find usher's own binary")?;
    let builtin = |name| read_module(&format!("builtin:{name}"), Path::new(""));
    let (first, second) = (builtin(FIRST_POLICY)?, builtin(SECOND_POLICY)?);
    let policies = [
        PolicyFile { name: FIRST_POLICY, module: &first },
        PolicyFile { name: SECOND_POLICY, module: &second },
    ];
    let mut demo = Demo::start(&usher, policies, show).await?;
    introduce(&demo);
    demo.play().await?;
    if !check {
        invite(&demo, &usher);
        return demo.idle().await;
    }
    demo.swap_policy().await?;
    heading("6. Every multihash is checked");
    let audit = demo.audit().await?;
    let (found, gone) = (term::number(audit.found as u64), term::number(audit.gone as u64));
    step(text("✓ ").good().and(format!("all {found} that are published are found, once each")));
    step(text("✓ ").good().and(format!("all {gone} that were removed are gone")));
    Ok(())
}

fn introduce(demo: &Demo) {
    let indexers = INDEXERS.map(|(name, capacity)| format!("{name} ({capacity})"));
    let url = |url: String, what| text(url).cool().and(text(format!("  {what}")).dim());
    say("");
    term::fields([
        ("dashboard", url(demo.host.admin.url(), "open it in a browser to watch")),
        ("gateway", url(demo.gateway.find.url(), "answers lookups for the whole pool")),
        ("host", url(demo.host.announce.url(), "takes publishers' announces")),
        ("indexers", term::list(indexers)),
        ("files", text(demo.folder().display())),
    ]);
}

fn invite(demo: &Demo, usher: &Path) {
    let (usher, admin) = (quoted(usher), &demo.host.admin);
    let swap = format!("cp {} {}", quoted(&demo.other_policy_path), quoted(&demo.policy_path));
    heading("5. Your turn, in another terminal");
    for (what, command) in [
        ("Look up a multihash:", format!("curl {}", demo.sample_url().unwrap_or_default())),
        ("See the pool:", format!("{usher} status --admin {admin}")),
        ("Swap the placement policy while it runs, and see a new publisher placed by it:", swap),
    ] {
        step(what);
        step(text(format!("  {command}")).cool());
    }
    say("");
    say(text("The publishers carry on. Ctrl-C stops the pool and deletes its files.").dim());
}

fn show(scene: Scene) {
    match scene {
        Scene::Chapter(chapter) => open(chapter),
        Scene::Placed { publisher, from, to, reason } => {
            let from = from.map(|from| format!("{from} ")).unwrap_or_default();
            let route =
                text(format!("{publisher:<11} {from}→ ")).and(text(format!("{to:<7}")).bold());
            let reason = if reason.is_empty() { reason } else { format!(" “{reason}”") };
            step(route.and(text(reason).dim()));
        }
        Scene::Filling(percent) => {
            let full = (percent / 4.0).round().clamp(0.0, 25.0) as usize;
            let bar = text("█".repeat(full));
            let bar = if percent < CORDON_AT_PERCENT { bar.good() } else { bar.warning() };
            let bar = bar.and(text("░".repeat(25 - full)).dim());
            step(text(format!("{:<11} ", INDEXERS[0].0)).and(bar).and(format!(" {percent:.0}%")));
        }
        Scene::News(news) => step(text(news).warning()),
        Scene::Problem(problem) => step(text(problem).bad()),
        Scene::LookedUp { sample, holders } => {
            let (what, outcome) = match sample {
                Sample::BeforeFreeze => ("published before the freeze", "found on "),
                Sample::AfterFreeze => ("published after it", "found on "),
                Sample::Removed => ("removed after it", "gone, from the frozen indexer too"),
            };
            let line = text("✓ ").good().and(format!("{what:<29}{outcome}"));
            step(line.and(text(holders.join(" and ")).bold()));
        }
        Scene::SetAside { missing, reason } => {
            step(text("✓ ").good().and("its newest content is found: nothing waits for the rest"));
            let reason = reason.map(|reason| format!(" “{reason}”")).unwrap_or_default();
            step(
                text(format!("the host reports {missing} missing"))
                    .warning()
                    .and(text(reason).dim()),
            );
        }
        Scene::FullyIndexed { ads, tally } => {
            step("the publisher serves those entries again");
            let failed = format!("{} of {} requests failed", tally.failures, tally.requests);
            step(
                text("✓ ")
                    .good()
                    .and(format!("all {ads} advertisements are found, though {failed}")),
            );
        }
    }
}

fn open(chapter: Chapter) {
    let (title, gloss) = match chapter {
        Chapter::Placement => (
            "1. Publishers announce, and are placed",
            format!(
                "A WebAssembly policy, {FIRST_POLICY}, picks an indexer for each and says why."
            ),
        ),
        Chapter::Freeze => (
            "2. An indexer fills up, and hands its publishers off",
            format!(
                "A second policy freezes it at {FREEZE_AT_PERCENT}%. Others carry on from there; no data moves."
            ),
        ),
        Chapter::Lookups => (
            "3. Lookups work on both sides of the freeze",
            "The gateway asks every indexer, and merges what they say of archive's content.".into(),
        ),
        Chapter::Flaky => (
            "4. A flaky publisher is indexed in full",
            format!(
                "It fails {FAILING_PERCENT}% of requests, and withholds one advertisement's entries."
            ),
        ),
        Chapter::Swap => (
            "5. The placement policy is swapped",
            format!("{SECOND_POLICY}.wasm is copied over the policy file, with no restart."),
        ),
    };
    heading(title);
    step(text(gloss).dim());
}

fn step(line: impl Into<Text>) {
    say(text("   ").and(line));
}
