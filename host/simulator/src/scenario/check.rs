//! Whether a scenario's parts fit together, and its run would end.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::{
    Scenario,
    file::{Indexers, Outages, Publishers},
    values::Span,
};
use crate::Millis;

const MOST_INDEXERS: usize = 10_000;
const MOST_PUBLISHERS: usize = 5_000_000;
const MOST_OUTAGES: usize = 10_000;
const MOST_POLLS: u64 = 10_000_000;
/// Announces and bursts.
const MOST_EVENTS: f64 = 2e9;

type Roster<'a> = HashMap<String, &'a Indexers>;

impl Scenario {
    pub(crate) fn check(&self) -> Result<()> {
        self.check_size().and_then(|()| self.check_parts()).with_context(|| self.name.clone())
    }

    fn check_size(&self) -> Result<()> {
        let file = &self.file;
        let indexers = file.indexers.iter().map(|it| it.count).fold(0, usize::saturating_add);
        let outages = file.outages.iter().map(|it| it.count).fold(0, usize::saturating_add);
        let publishers = self.publisher_count();
        ensure!(indexers > 0, "there are no indexers; add [[indexers]] with a capacity");
        ensure!(publishers > 0, "there are no publishers; add [[publishers]] with a count");
        for (what, count, most) in [
            ("indexers", indexers, MOST_INDEXERS),
            ("publishers", publishers, MOST_PUBLISHERS),
            ("outages", outages, MOST_OUTAGES),
        ] {
            ensure!(count <= most, "there are {count} {what}, and the most is {most}");
        }
        let polls = self.duration() / self.poll_interval();
        ensure!(
            (1..=MOST_POLLS).contains(&polls),
            "duration and poll_interval make {polls} polls, and it must be from 1 to {MOST_POLLS}"
        );
        let events = file.publishers.iter().map(|group| {
            let bursts = group.bursts.map_or(0, |bursts| self.duration() / bursts.every.0);
            group.count as f64 * (self.duration() / self.announce_interval(group) + bursts) as f64
        });
        ensure!(
            events.sum::<f64>() <= MOST_EVENTS,
            "there would be over {MOST_EVENTS} announces and bursts; make them rarer"
        );
        Ok(())
    }

    fn check_parts(&self) -> Result<()> {
        let mut roster = Roster::new();
        for (name, group) in self.indexers() {
            self.check_time("joins", group.joins).with_context(|| format!("indexer {name}"))?;
            if roster.insert(name.clone(), group).is_some() {
                bail!("two indexers are named {name:?}");
            }
        }
        let (first, wanted) = (roster.values().filter(|it| it.joins.0 == 0), self.replication());
        ensure!(
            first.count() >= wanted,
            "replication is {wanted}, so at least that many indexers must be there from the start"
        );
        let mut ids = HashSet::new();
        for (group, number) in self.file.publishers.iter().zip(1..) {
            self.check_publishers(group, &roster)
                .with_context(|| format!("[[publishers]] number {number}"))?;
            if let Some(id) = group.id {
                ensure!(ids.insert(id), "two publishers have the id {id}");
            }
        }
        for (group, number) in self.file.outages.iter().zip(1..) {
            self.check_outages(group, &roster)
                .with_context(|| format!("[[outages]] number {number}"))?;
        }
        Ok(())
    }

    fn check_publishers(&self, group: &Publishers, roster: &Roster) -> Result<()> {
        let until = group.arrive_until.unwrap_or(group.arrive_from);
        self.check_time("arrive_from", group.arrive_from)?;
        ensure!(until >= group.arrive_from, "arrive_until is before arrive_from");
        ensure!(group.id.is_none() || group.count == 1, "with an id, count must be 1");
        ensure!(
            !group.is_placed() || until.0 == 0,
            "publishers that are placed already cannot arrive later"
        );
        ensure!(
            group.bursts.is_none_or(|bursts| bursts.lasting.0 < bursts.every.0),
            "in bursts, lasting must be shorter than every"
        );
        ensure!(group.on.iter().all_unique(), "on names an indexer twice");
        for name in &group.on {
            ensure!(find(roster, name)?.joins.0 == 0, "on names {name}, which joins only later");
        }
        Ok(())
    }

    fn check_outages(&self, group: &Outages, roster: &Roster) -> Result<()> {
        group.indexer.as_deref().map(|name| find(roster, name)).transpose()?;
        self.check_time("at", group.at.unwrap_or_default())
    }

    fn check_time(&self, key: &str, Span(time): Span) -> Result<()> {
        let show =
            |time: Millis| humantime::format_duration(std::time::Duration::from_millis(time));
        let end = self.duration();
        ensure!(time < end, "{key} is {}, but the run lasts only {}", show(time), show(end));
        Ok(())
    }
}

fn find<'a>(roster: &Roster<'a>, name: &str) -> Result<&'a Indexers> {
    roster.get(name).copied().with_context(|| {
        let some = roster.keys().sorted().take(10).join(", ");
        format!("no indexer is named {name:?}; the names include {some}")
    })
}
