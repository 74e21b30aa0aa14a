//! `usher status`

use bytesize::ByteSize;
use itertools::Itertools;
use serde_json::json;
use usher_daemon::api::{
    Concern, Event, Explanation, ForwardTarget, Indexer, IndexerState, PolicyStatus, PublisherPage,
    Severity, Status, word,
};
use usher_ipni::PeerId;

use crate::admin::{Admin, AdminArgs, escaped};
use crate::explain::{print_history, print_publisher};
use crate::policy::rollout::{comparison_summary, version_name};
use crate::term::{self, Text, count, heading, number, or_dash, say, table, text};

const CONCERNS_SHOWN: usize = 20;
const WAITING_SHOWN: usize = 10;
const EVENTS_SHOWN: usize = 10;

/// Show what needs attention, and the state of the pool, one indexer or one publisher
#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// A publisher's peer ID, or an indexer's name or ID
    #[arg(value_name = "PUBLISHER|INDEXER")]
    subject: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: AdminArgs,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let admin = args.admin.connect()?;
    let Some(subject) = args.subject else { return pool(&admin, args.json).await };
    match admin.get(&format!("indexers/{}", escaped(&subject))).await {
        Ok(found) => indexer(&admin, found, args.json).await,
        Err(_) if subject.trim().parse::<PeerId>().is_ok() => {
            publisher(&admin, &subject, args.json).await
        }
        Err(error) => Err(error),
    }
}

async fn pool(admin: &Admin, as_json: bool) -> anyhow::Result<()> {
    let status: Status = admin.get("status").await?;
    let waiting: PublisherPage =
        admin.get(&format!("publishers?state=waiting&limit={WAITING_SHOWN}")).await?;
    if as_json {
        let mut all = json!(status);
        all["waiting"] = json!(waiting);
        return term::json(&all);
    }
    print_attention(&status.attention);
    if !status.indexers.is_empty() {
        heading("Indexers");
        let header = ["name", "state", "disk", "growth", "full in", "publishers", "ingest", ""];
        table(Some(header), status.indexers.iter().map(indexer_row));
    }
    if !status.forward_targets.is_empty() {
        heading("Forwarding");
        table(None, status.forward_targets.iter().map(target_row));
    }
    if waiting.total > 0 {
        heading("Waiting publishers");
        let rows = waiting.publishers.iter().map(|it| [text(&it.id), or_dash(it.waiting.as_ref())]);
        table(None, rows);
        term::and_more(waiting.total, waiting.publishers.len());
    }
    heading("Policies");
    table(None, status.policies.iter().flat_map(policy_rows));
    say("");
    say(text(summary(&status)).dim());
    Ok(())
}

async fn indexer(admin: &Admin, indexer: Indexer, as_json: bool) -> anyhow::Result<()> {
    if as_json {
        return term::json(&indexer);
    }
    let query = format!("events?indexer={}&limit={EVENTS_SHOWN}", escaped(&indexer.name));
    let events: Vec<Event> = admin.get(&query).await?;
    let reason = indexer.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    say(text(&indexer.name).bold().and(" is ").and(state(indexer.state)).and(reason));
    if let Some(hold) = &indexer.freeze_hold {
        say(text(format!("It should be frozen, but {hold}.")).warning());
    }
    let space = indexer.used_bytes.zip(indexer.capacity_bytes);
    let space = space.map(|(used, all)| format!(", {} of {}", ByteSize(used), ByteSize(all)));
    let threshold = indexer.freeze_at_percent.map(|at| format!(", freezes itself at {at}%"));
    let publishers = format!(
        "{} active, {} listed, {} in progress",
        number(indexer.active_publishers),
        number(indexer.listed_publishers),
        number(indexer.in_progress),
    );
    say("");
    term::fields([
        ("disk", disk(&indexer).and(space.into_iter().chain(threshold).join(""))),
        ("growth", growth(&indexer)),
        ("full in", or_dash(indexer.full_in_ms.map(term::span))),
        ("publishers", text(publishers)),
        ("multihashes", or_dash(indexer.multihashes.map(number))),
        ("ingest", or_dash(indexer.ingest_rate.map(term::rate))),
        ("owed", text(count(indexer.announces_owed, "announce"))),
        ("last read", or_dash(indexer.reading_age_ms.map(term::age))),
        ("labels", term::list(indexer.labels.iter().map(|(key, value)| format!("{key}={value}")))),
        ("software", or_dash(indexer.software)),
        ("ID", or_dash(indexer.id)),
        ("admin URL", text(indexer.admin_url)),
        ("ingest URL", text(indexer.ingest_url)),
        ("find URL", or_dash(indexer.find_url)),
    ]);
    if !events.is_empty() {
        heading("Lately");
        let subject = |event: &Event| text(event.publisher.as_deref().unwrap_or_default()).dim();
        let row =
            |event: &Event| [text(term::ago(event.at_ms)), text(&event.message), subject(event)];
        table(None, events.iter().rev().map(row));
    }
    Ok(())
}

async fn publisher(admin: &Admin, id: &str, as_json: bool) -> anyhow::Result<()> {
    let explanation: Explanation = admin.get(&format!("publishers/{}", escaped(id))).await?;
    let Some(publisher) = &explanation.publisher else {
        anyhow::bail!(
            "no indexer or publisher has this ID; `usher explain {}` shows where it would go",
            explanation.id
        );
    };
    if as_json {
        let mut all = json!(publisher);
        all["history"] = json!(explanation.history);
        return term::json(&all);
    }
    print_publisher(publisher);
    print_history(&explanation.history);
    Ok(())
}

fn print_attention(concerns: &[Concern]) {
    if concerns.iter().all(|concern| concern.severity == Severity::Note) {
        say(text("All is well.").good().bold());
    } else {
        say(text("Needs attention").bold());
    }
    let rows =
        concerns.iter().take(CONCERNS_SHOWN).flat_map(|Concern { severity, problem, remedy }| {
            let label = match severity {
                Severity::Critical => text("critical").bad().bold(),
                Severity::Warning => text("warning").warning(),
                Severity::Note => text("note").dim(),
            };
            [[label, text(problem)], [text(""), text(remedy).dim()]]
        });
    table(None, rows);
    term::and_more(concerns.len() as u64, CONCERNS_SHOWN);
}

fn indexer_row(indexer: &Indexer) -> [Text; 8] {
    let frozen = indexer.listed_publishers.saturating_sub(indexer.active_publishers);
    let frozen = if frozen > 0 { format!(" +{} frozen", number(frozen)) } else { String::new() };
    [
        text(&indexer.name),
        state(indexer.state),
        disk(indexer),
        growth(indexer),
        or_dash(indexer.full_in_ms.map(term::span)),
        text(number(indexer.active_publishers)).and(text(frozen).dim()),
        or_dash(indexer.ingest_rate.map(term::rate)),
        text(indexer.reason.as_deref().unwrap_or_default()).dim(),
    ]
}

fn state(state: IndexerState) -> Text {
    let word = text(word(&state));
    match state {
        IndexerState::Open => word.good(),
        IndexerState::Cordoned | IndexerState::Draining | IndexerState::Freezing => word.warning(),
        IndexerState::Unread | IndexerState::Offline => word.bad(),
        IndexerState::Frozen => word.cool(),
        IndexerState::Forgotten | IndexerState::Duplicate => word.dim(),
    }
}

fn disk(indexer: &Indexer) -> Text {
    const WIDTH: usize = 10;
    or_dash(indexer.usage_percent.map(|percent| {
        let filled = ((percent / 100.0 * WIDTH as f64).round() as usize).min(WIDTH);
        let bar = text("█".repeat(filled)).and(text("░".repeat(WIDTH - filled)).dim());
        bar.and(format!(" {percent:4.1}%"))
    }))
}

fn growth(indexer: &Indexer) -> Text {
    or_dash(indexer.growth_percent_per_day.map(|growth| format!("{growth:+.1}%/day")))
}

fn target_row(target: &ForwardTarget) -> [Text; 3] {
    let health = match target.failing_since_ms.zip(target.error.as_ref()) {
        Some((since, error)) => {
            text("failing").bad().and(format!(" since {}: {error}", term::ago(since)))
        }
        None => text("ok").good(),
    };
    [text(&target.url), text(format!("{} owed", number(target.announces_owed))), health]
}

fn policy_rows(policy: &PolicyStatus) -> Vec<[Text; 2]> {
    let in_force = policy.in_force.as_ref().map_or(text("none").dim(), |version| {
        version_name(version).and(text(format!(", since {}", term::ago(policy.since_ms))).dim())
    });
    let overridden = if policy.overridden { ", overriding the config" } else { "" };
    let notes = [
        policy.load_error.as_ref().map(|error| text("cannot load ").bad().and(error)),
        policy.call_error.as_ref().map(|error| text("last call failed: ").bad().and(error)),
        policy.shadow.as_ref().map(|shadow| {
            let name = text("shadowed by ").and(version_name(&shadow.candidate));
            name.and(", ").and(comparison_summary(shadow))
        }),
    ];
    let first = [text(policy.kind), in_force.and(text(overridden).warning())];
    [first].into_iter().chain(notes.into_iter().flatten().map(|note| [text(""), note])).collect()
}

fn summary(Status { totals, version, now_ms, started_ms, replication, .. }: &Status) -> String {
    format!(
        "{} at replication {replication}, {} being placed; {} accepted, {} owed; \
         usher {version}, up {}",
        count(totals.publishers, "publisher"),
        number(totals.queued + totals.in_progress),
        count(totals.announces_accepted, "announce"),
        number(totals.announces_owed),
        term::span(now_ms - started_ms),
    )
}
