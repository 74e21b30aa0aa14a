//! Turns a written case into the request that a host would make.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use toml::{Table, Value};
use usher_decision::{
    Candidate, FreezeRequest, Holder, IndexerState, Movable, PlacementRequest, RebalanceRequest,
};

use super::file::{self, Expect, Holding};

/// 2025-01-01T00:00:00Z. A case that gives no time must not depend on when it is run.
const DEFAULT_NOW_MS: u64 = 1_735_689_600_000;
const DEFAULT_MAX_MOVES: u32 = 10;

pub(super) struct Case {
    pub(super) name: String,
    pub(super) line: usize,
    pub(super) settings: serde_json::Value,
    pub(super) request: Request,
    pub(super) expect: Expect,
}

pub(super) enum Request {
    Settings,
    Placement(PlacementRequest),
    Freeze(FreezeRequest),
    Rebalance(RebalanceRequest),
}

impl Case {
    pub(super) fn new(case: file::Case, line: usize, shared_settings: &Table) -> Result<Self> {
        let mut names = BTreeSet::new();
        if let Some(twin) = case.pool.iter().find(|indexer| !names.insert(&indexer.name)) {
            bail!("the pool has two indexers named {:?}", twin.name);
        }
        let request = Request::new(&case)?;
        check_names(&case.expect, &request)?;
        let settings = case.settings.unwrap_or_else(|| shared_settings.clone());
        let settings = to_json(Value::Table(settings))?;
        Ok(Self { name: case.name, line, settings, request, expect: case.expect })
    }
}

impl Request {
    /// What a case expects decides what it asks.
    fn new(case: &file::Case) -> Result<Self> {
        let now_ms = case.now.as_ref().map_or(Ok(DEFAULT_NOW_MS), unix_ms)?;
        let indexers = || case.pool.iter().map(Into::into).collect();
        let it = &case.expect;
        let places = it.choice.is_some() || it.ranked.is_some() || it.refused.is_some();
        let freezes = it.cordon.is_some() || it.freeze.is_some();
        Ok(match (places, freezes, it.moves.is_some(), it.settings_error.is_some()) {
            (true, false, false, false) => Self::Placement(placement(case, now_ms)),
            (false, true, false, false) => Self::Freeze(FreezeRequest {
                now_ms,
                replication: case.replication.unwrap_or(1),
                indexers: indexers(),
            }),
            (false, false, true, false) => Self::Rebalance(RebalanceRequest {
                now_ms,
                max_moves: case.max_moves.unwrap_or(DEFAULT_MAX_MOVES),
                indexers: indexers(),
                movable: movable(&case.pool),
            }),
            (false, false, false, true) => Self::Settings,
            _ => bail!(
                "`expect` must be about exactly one of: placement (choice, ranked, refused), \
                 freezing (cordon, freeze), rebalancing (moves) or settings (settings_error)"
            ),
        })
    }

    /// What the indexes in an answer stand for.
    pub(super) fn subjects(&self) -> Vec<&str> {
        match self {
            Self::Settings => Vec::new(),
            Self::Placement(it) => {
                it.candidates.iter().map(|it| &*it.indexer.profile.name).collect()
            }
            Self::Freeze(it) => it.indexers.iter().map(|it| &*it.profile.name).collect(),
            Self::Rebalance(it) => it.movable.iter().map(|it| &*it.publisher.id).collect(),
        }
    }
}

/// Offers the open indexers that are not holders or, if there are none, the cordoned ones.
fn placement(case: &file::Case, now_ms: u64) -> PlacementRequest {
    let offer = |state| -> Vec<_> {
        let free = case.pool.iter().filter(|it| it.state == state && it.holder.is_none());
        free.map(|it| Candidate { indexer: it.into(), has_data: it.has_data }).collect()
    };
    let open = offer(IndexerState::Open);
    let holder = |it: &file::Indexer| {
        Some(Holder { indexer: it.into(), active: it.holder? == Holding::Active })
    };
    PlacementRequest {
        now_ms,
        cause: case.cause,
        publisher: (&case.publisher).into(),
        holders: case.pool.iter().filter_map(holder).collect(),
        candidates: if open.is_empty() { offer(IndexerState::Cordoned) } else { open },
    }
}

fn movable(pool: &[file::Indexer]) -> Vec<Movable> {
    (0..)
        .zip(pool)
        .flat_map(|(indexer, it)| {
            it.movable.iter().map(move |it| Movable { publisher: it.into(), indexer })
        })
        .collect()
}

/// A name that the policy is never given is a mistake in the case, not in the policy.
fn check_names(expect: &Expect, request: &Request) -> Result<()> {
    let Expect { choice, ranked, refused, cordon, freeze, moves, reasons, .. } = expect;
    let listed = [ranked, refused, cordon, freeze, moves].into_iter().flatten().flatten();
    let subjects: BTreeSet<_> = request.subjects().into_iter().collect();
    let what = match request {
        Request::Placement(_) => "candidates, which are the open indexers that are not holders",
        Request::Rebalance(_) => "movable publishers",
        _ => "indexers",
    };
    for name in listed.chain(choice).chain(reasons.keys()) {
        let known = subjects.contains(name.as_str());
        ensure!(known, "`expect` names {name:?}, which is not among the {what}: {subjects:?}");
    }
    Ok(())
}

fn unix_ms(now: &Value) -> Result<u64> {
    let text = match now {
        Value::String(text) => text.clone(),
        Value::Datetime(time) => time.to_string(),
        other => other.to_string(),
    };
    let time = text.parse::<jiff::Timestamp>().ok();
    time.and_then(|time| time.as_millisecond().try_into().ok()).with_context(|| {
        format!("`now` is {text}, but needs a date, time and zone, such as 2027-01-02T03:00:00Z")
    })
}

fn to_json(value: Value) -> Result<serde_json::Value> {
    Ok(match value {
        Value::String(text) => text.into(),
        Value::Integer(number) => number.into(),
        Value::Float(number) if number.is_finite() => number.into(),
        Value::Float(number) => bail!("the settings hold {number}, which JSON cannot"),
        Value::Boolean(flag) => flag.into(),
        Value::Datetime(time) => time.to_string().into(),
        Value::Array(items) => items.into_iter().map(to_json).collect::<Result<_>>()?,
        Value::Table(table) => {
            table.into_iter().map(|(key, it)| Ok((key, to_json(it)?))).collect::<Result<_>>()?
        }
    })
}
