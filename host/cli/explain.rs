//! `usher explain`

use usher_daemon::api::{
    Consideration, Event, EventKind, Explanation, Holder, Placement, Publisher, PublisherState,
    Role, Verdict, word,
};

use crate::admin::{AdminArgs, escaped};
use crate::term::{self, Text, heading, number, or_dash, say, table, text};

/// Say where a publisher is, how it got there, and why each other indexer was passed over
///
/// For a publisher that the host has never heard of, it says where it would go.
#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// Its peer ID
    publisher: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: AdminArgs,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let path = format!("publishers/{}", escaped(&args.publisher));
    let explanation: Explanation = args.admin.connect()?.get(&path).await?;
    if args.json {
        return term::json(&explanation);
    }
    let Explanation { id, allowed, publisher, history, decisions, dry_run } = &explanation;
    match publisher {
        Some(publisher) => print_publisher(publisher),
        None => say(text(id).bold().and(match (allowed, dry_run) {
            (false, _) => " is blocked by Assignment.Policy, so its announces are refused.",
            (true, None) => {
                " would be placed nowhere: the pool is empty, and the host only relays."
            }
            (true, Some(_)) => " has not announced, and no indexer lists it.",
        })),
    }
    print_history(history);
    for decision in decisions.iter().rev() {
        print_placement(&format!("Decided {}", term::ago(decision.at_ms)), decision);
    }
    if let Some(decision) = dry_run {
        print_placement("Dry run", decision);
    } else if publisher.is_some() && decisions.is_empty() {
        say("");
        say("The log has no decision about it: that was too long ago, or was not a policy's.");
    }
    Ok(())
}

pub(crate) fn print_publisher(publisher: &Publisher) {
    let id = &publisher.id;
    let (state, advice) = match publisher.state {
        PublisherState::Placed => (text("placed").good(), None),
        PublisherState::Placing => (text("being placed"), None),
        PublisherState::Moving => (text("being moved"), None),
        PublisherState::Waiting => {
            (text("waiting: ").bad().and(or_dash(publisher.waiting.as_ref())), None)
        }
        PublisherState::Blocked => {
            (text("blocked").warning(), Some("Assignment.Policy refuses its announces.".into()))
        }
        PublisherState::Surplus => (
            text("on too many indexers").warning(),
            Some(format!("Release one with `usher move {id} --from INDEXER`.")),
        ),
        PublisherState::Failing => (
            text("failing to sync").warning(),
            Some("Check that the indexer can reach the publisher's addresses.".into()),
        ),
        PublisherState::Incomplete => (text("not fully indexed").warning(), None),
        PublisherState::Short => (
            text(format!("short of its {} holders", publisher.replicas_wanted)).warning(),
            Some("It gets another when it announces, if an indexer can take it.".into()),
        ),
    };
    say(text(id).bold().and(" is ").and(state));
    advice.into_iter().for_each(|advice: String| say(text(advice).dim()));
    say("");
    term::fields([
        ("last announce", or_dash(publisher.last_announce_ms.map(term::ago))),
        ("head", or_dash(publisher.head.as_ref())),
        ("addresses", term::list(&publisher.addresses)),
        ("announces", or_dash(publisher.announces_per_hour.map(|it| format!("{it:.1} an hour")))),
        ("multihashes", or_dash(publisher.multihashes.map(number))),
        ("ingest", or_dash(publisher.ingest_rate.map(term::rate))),
    ]);
    if !publisher.holders.is_empty() {
        heading("Holders");
        let header = ["indexer", "role", "continues", "multihashes", "lag", "last error"];
        table(Some(header), publisher.holders.iter().map(holder_row));
    }
    if publisher.holders.iter().any(|holder| holder.gap.is_some()) {
        heading("Missing");
        table(None, publisher.holders.iter().filter_map(gap_rows).flatten());
    }
}

/// `events` come newest first, and are shown oldest first.
pub(crate) fn print_history(events: &[Event]) {
    if events.is_empty() {
        return;
    }
    heading("History");
    let row = |event: &Event| match event.kind {
        EventKind::Problem => [text(term::ago(event.at_ms)), text(&event.message).warning()],
        _ => [text(term::ago(event.at_ms)), text(&event.message)],
    };
    table(None, events.iter().rev().map(row));
}

fn holder_row(holder: &Holder) -> [Text; 6] {
    let role = match holder.role {
        Role::Active => text("active").good(),
        Role::Frozen => text("frozen").cool(),
        role => text(word(&role)).warning(),
    };
    [
        text(&holder.indexer),
        role.and(text(if holder.online { "" } else { ", offline" }).bad()),
        or_dash(holder.continued.as_ref()),
        or_dash(holder.multihashes.map(number)),
        or_dash(holder.lag.map(|ads| term::count(ads.into(), "ad"))),
        or_dash(holder.last_error.as_ref().map(|error| text(error).bad())),
    ]
}

fn gap_rows(holder: &Holder) -> Option<[[Text; 2]; 2]> {
    let gap = holder.gap.as_ref()?;
    let reason = gap.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    Some([
        [text(&holder.indexer), text(&gap.summary).warning().and(reason)],
        [text(""), text(&gap.remedy).dim()],
    ])
}

fn print_placement(title: &str, placement: &Placement) {
    heading(format!("{title} ({}): {}", word(&placement.cause), placement.outcome));
    if let Some((policy, digest)) = placement.policy.as_ref().zip(placement.digest.as_ref()) {
        say(text(format!("  by {policy} {digest:.12}")).dim());
    }
    let row = |(index, Consideration { indexer, verdict, reason }): (usize, &Consideration)| {
        let verdict = match verdict {
            Verdict::Chosen => text("chosen").good(),
            Verdict::Ranked => text(format!("ranked {}", index + 1)),
            Verdict::Refused => text("refused by the policy").warning(),
            Verdict::Excluded => text("ruled out by the host").dim(),
        };
        [text(indexer), verdict, text(reason)]
    };
    table(None, placement.indexers.iter().enumerate().map(row));
    placement.log.iter().for_each(|line| say(text(format!("  log: {line}")).dim()));
}
