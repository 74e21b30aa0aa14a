//! What is to be simulated.

mod check;
pub(crate) mod file;
pub(crate) mod values;

use std::{fs, num::NonZeroUsize, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;

use self::{
    file::{File, Indexers, Publishers},
    values::{Period, Software, Span},
};
use crate::{DAY, Millis, SECOND};

macro_rules! builtins {
    ($($name:literal),+) => {
        &[$(($name, include_str!(concat!("../../scenarios/", $name, ".toml")))),+]
    };
}

const BUILTINS: &[(&str, &str)] =
    builtins!("mixed-year", "equal-year", "expansion", "flood", "rough-year", "large-disks");

/// Every three hours, over a year.
const USUAL_POLLS: u64 = 2_920;
/// A poll costs time for each publisher, so a very large pool gets fewer.
const MOST_PUBLISHER_POLLS: u64 = 50_000_000;
const POLLS_PER_ANNOUNCE: u64 = 8;

/// A pool, its publishers, and what befalls them.
#[derive(Clone, Debug, PartialEq)]
pub struct Scenario {
    pub(crate) name: String,
    pub(crate) file: File,
}

impl Scenario {
    /// The name and text of each built-in scenario.
    pub fn builtins() -> impl Iterator<Item = (&'static str, &'static str)> {
        BUILTINS.iter().copied()
    }

    /// Reads the file of this name, or else the built-in scenario.
    pub fn load(name: &str) -> Result<Self> {
        Self::parse(name, &Self::text(name)?)
    }

    /// The text that [`load`](Self::load) would read.
    pub fn text(name: &str) -> Result<String> {
        let bare = name.strip_prefix("builtin:").unwrap_or(name);
        match Self::builtins().find(|(known, _)| known.eq_ignore_ascii_case(bare)) {
            Some((_, text)) if !Path::new(name).is_file() => Ok(text.into()),
            _ => fs::read_to_string(name).with_context(|| {
                let known = Self::builtins().map(|(name, _)| name).join(", ");
                format!("{name} is neither a built-in scenario ({known}) nor a UTF-8 TOML file")
            }),
        }
    }

    /// Reads a scenario's text. Whether its parts fit together is checked when it is run.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let file =
            toml::from_str(text).map_err(|it| anyhow!("{name}: {}", it.to_string().trim()))?;
        Ok(Self { name: name.into(), file })
    }

    /// Its `description`.
    pub fn description(&self) -> &str {
        &self.file.description
    }

    /// Replaces its `duration`.
    pub fn set_duration(&mut self, duration: Duration) -> Result<()> {
        let span = Span::try_from(duration).map_err(anyhow::Error::msg)?;
        self.file.duration = Some(Period::try_from(span).map_err(anyhow::Error::msg)?);
        Ok(())
    }

    /// Makes every indexer a Go one, which reports neither its capacity nor any publisher's rate.
    pub fn use_go_indexers(&mut self) {
        self.file.indexers.iter_mut().for_each(|group| group.software = Software::Go);
    }

    pub(crate) fn duration(&self) -> Millis {
        self.file.duration.map_or(365 * DAY, |it| it.0)
    }

    pub(crate) fn replication(&self) -> usize {
        self.file.replication.map_or(1, NonZeroUsize::get)
    }

    pub(crate) fn publisher_count(&self) -> usize {
        self.file.publishers.iter().map(|group| group.count).fold(0, usize::saturating_add)
    }

    pub(crate) fn poll_interval(&self) -> Millis {
        let affordable = MOST_PUBLISHER_POLLS / self.publisher_count().max(1) as u64;
        let usual = self.duration() / affordable.clamp(1, USUAL_POLLS);
        self.file.poll_interval.map_or(usual.max(5 * SECOND), |it| it.0)
    }

    pub(crate) fn announce_interval(&self, group: &Publishers) -> Millis {
        group.announce_every.map_or(POLLS_PER_ANNOUNCE * self.poll_interval(), |it| it.0)
    }

    /// Each indexer's name, with the group that it is in.
    pub(crate) fn indexers(&self) -> impl Iterator<Item = (String, &Indexers)> {
        let members = self.file.indexers.iter().flat_map(|it| (1..=it.count).map(move |n| (n, it)));
        members.zip(1..).map(|((in_group, group), in_pool)| match &group.name {
            Some(name) if group.count == 1 => (name.clone(), group),
            Some(name) => (format!("{name}-{in_group}"), group),
            None => (format!("indexer-{in_pool}"), group),
        })
    }
}
