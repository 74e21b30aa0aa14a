//! `usher policy replay`, `shadow`, `use` and `rollback`: trying a policy on a running host.

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use usher_daemon::api::{
    Comparison, Interface, KindRequest, PolicyStatus, PolicyUpload, PolicyVersion, ReplayRequest,
};

use super::parse_settings;
use crate::admin::{Admin, AdminArgs};
use crate::term::{self, Text, count, number, say, text};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run the host's logged decisions through a policy, and list what would differ
    Replay {
        /// A policy's folder, a .wasm file or builtin:NAME
        file: String,
        /// Replay only the latest N decisions of each kind
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
        last: Option<u64>,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        common: Common,
    },
    /// Run a policy beside the live one, without acting on it; with no FILE, report on it
    Shadow {
        /// A policy's folder, a .wasm file or builtin:NAME
        file: Option<String>,
        /// Report on the shadow, and end it
        #[arg(long, conflicts_with_all = ["file", "settings"])]
        stop: bool,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        common: Common,
    },
    /// Put a policy in force, until the one in the config changes
    Use {
        /// A policy's folder, a .wasm file or builtin:NAME
        file: String,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        common: Common,
    },
    /// Undo the last change of policy
    Rollback {
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Settings {
    /// The policy's settings [default: those of the live policy if it has the same name]
    #[arg(long, value_name = "JSON", requires = "file", value_parser = parse_settings)]
    settings: Option<Value>,
}

#[derive(clap::Args)]
pub(crate) struct Common {
    /// Only this kind of decision: placement, freeze or rebalance
    #[arg(long, value_parser = parse_kind)]
    kind: Option<Interface>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: AdminArgs,
}

pub(crate) async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Replay { file, last, settings, common } => {
            let request = ReplayRequest { policy: upload(&file, settings, &common)?, last };
            replay(&request, &common).await
        }
        Command::Shadow { file: Some(file), settings, common, .. } => {
            let upload = upload(&file, settings, &common)?;
            let started: Vec<PolicyStatus> =
                common.admin.connect()?.post("policies/shadow", &upload).await?;
            common.print(&started, |policy| {
                say(format!("{file} now shadows {} decisions.", policy.kind));
                say(text("See how it compares with `usher policy shadow`.").dim());
            })
        }
        Command::Shadow { file: None, stop, common, .. } => {
            report_shadows(&common.admin.connect()?, stop, &common).await
        }
        Command::Use { file, settings, common } => {
            let upload = upload(&file, settings, &common)?;
            let changed: Vec<_> = common.admin.connect()?.post("policies/use", &upload).await?;
            common.print(&changed, print_change)
        }
        Command::Rollback { common } => {
            let request = KindRequest { kind: common.kind };
            let changed: Vec<_> =
                common.admin.connect()?.post("policies/rollback", &request).await?;
            common.print(&changed, print_change)
        }
    }
}

/// `source` and the start of its digest.
pub(crate) fn version_name(version: &PolicyVersion) -> Text {
    text(&version.source).and(" ").and(text(format!("{:.12}", version.digest)).dim())
}

/// One line of counts.
pub(crate) fn comparison_summary(comparison: &Comparison) -> String {
    let Comparison { agreed, differed, failed, skipped, .. } = *comparison;
    let total = count(agreed + differed + failed, "decision");
    let skipped =
        if skipped > 0 { format!("; {} skipped", number(skipped)) } else { String::new() };
    let [agreed, differed, failed] = [agreed, differed, failed].map(number);
    format!("{total}: {agreed} the same, {differed} different, {failed} failed{skipped}")
}

async fn replay(request: &ReplayRequest, common: &Common) -> anyhow::Result<()> {
    let comparisons: Vec<_> = common.admin.connect()?.post("policies/replay", request).await?;
    common.print(&comparisons, print_comparison)?;
    let abandoned = comparisons.iter().any(|comparison: &Comparison| comparison.abandoned);
    ensure!(!abandoned, "the replay stopped early, because the policy kept failing");
    Ok(())
}

async fn report_shadows(admin: &Admin, stop: bool, common: &Common) -> anyhow::Result<()> {
    let policies: Vec<PolicyStatus> = admin.get("policies").await?;
    let shadows = policies.into_iter().filter_map(|policy| policy.shadow);
    let shadows: Vec<_> = shadows.filter(|it| common.kind.is_none_or(|k| k == it.kind)).collect();
    if stop {
        let request = KindRequest { kind: common.kind };
        admin.post::<Vec<PolicyStatus>>("policies/shadow/stop", &request).await?;
    }
    common.print(&shadows, print_comparison)?;
    match (common.json, shadows.is_empty(), stop) {
        (false, true, _) => say("No shadow is running. Start one with `usher policy shadow FILE`."),
        (false, false, true) => say("The shadow has stopped."),
        _ => {}
    }
    Ok(())
}

fn print_comparison(comparison: &Comparison) {
    let Comparison { kind, candidate, examples, differed, failed, .. } = comparison;
    let title = text(kind).bold().and(" by ").and(version_name(candidate));
    say(title.and(", ").and(comparison_summary(comparison)));
    if examples.is_empty() {
        return;
    }
    let rows = examples.iter().map(|example| {
        let subject = if example.publisher.is_empty() { "the pool" } else { &example.publisher };
        let when = term::ago(example.at_ms);
        [&when, subject, &example.live, &example.candidate, &example.reason].map(text)
    });
    say("");
    term::table(Some(["when", "about", "live", "candidate", "because"]), rows);
    term::and_more(differed + failed, examples.len());
}

fn print_change(policy: &PolicyStatus) {
    let Some(version) = &policy.in_force else {
        return say(format!("No {} policy is in force now.", policy.kind));
    };
    say(version_name(version).and(format!(" now makes {} decisions.", policy.kind)));
    if version.settings.as_object().is_some_and(|settings| !settings.is_empty()) {
        say(format!("Its settings are {}.", version.settings));
    }
    if policy.overridden {
        let note = "It overrides the config until the policy there changes, also across restarts.";
        say(text(note).dim());
    }
}

fn upload(file: &str, settings: Settings, common: &Common) -> anyhow::Result<PolicyUpload> {
    let bytes = usher_authoring::module_of(file)?;
    let module = (!usher_sandbox::is_builtin(file)).then(|| BASE64_STANDARD.encode(bytes));
    Ok(PolicyUpload { source: file.into(), module, settings: settings.settings, kind: common.kind })
}

fn parse_kind(text: &str) -> anyhow::Result<Interface> {
    let kind = Interface::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(text));
    kind.context("the kinds are placement, freeze and rebalance")
}

impl Common {
    fn print<T: serde::Serialize>(&self, items: &[T], print: impl Fn(&T)) -> anyhow::Result<()> {
        if self.json {
            return term::json(&items);
        }
        items.iter().for_each(print);
        Ok(())
    }
}
