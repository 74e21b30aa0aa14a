//! The types of `wit/`, as wasmtime moves them. Requests borrow, so each string is copied only once.

use usher_decision as plain;
use wasmtime::component::{ComponentType, Lift, Lower};

use crate::output::one_line;

#[derive(Clone, Copy, ComponentType, Lower)]
#[component(enum)]
#[repr(u8)]
pub(crate) enum IndexerState {
    #[component(name = "open")]
    Open,
    #[component(name = "cordoned")]
    Cordoned,
    #[component(name = "frozen")]
    Frozen,
    #[component(name = "offline")]
    Offline,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct Indexer<'a> {
    id: &'a str,
    name: &'a str,
    labels: Vec<(&'a str, &'a str)>,
    state: IndexerState,
    assignments: u32,
    #[component(name = "unmeasured-assignments")]
    unmeasured_assignments: u32,
    #[component(name = "usage-percent")]
    usage_percent: Option<f64>,
    #[component(name = "freeze-at-percent")]
    freeze_at_percent: Option<f64>,
    #[component(name = "used-bytes")]
    used_bytes: Option<u64>,
    #[component(name = "capacity-bytes")]
    capacity_bytes: Option<u64>,
    #[component(name = "growth-percent-per-day")]
    growth_percent_per_day: Option<f64>,
    #[component(name = "ingest-rate")]
    ingest_rate: Option<f64>,
    multihashes: Option<u64>,
    #[component(name = "reading-age-ms")]
    reading_age_ms: Option<u64>,
}

impl<'a> From<&'a plain::Indexer> for Indexer<'a> {
    fn from(indexer: &'a plain::Indexer) -> Self {
        let plain::Profile { id, name, labels } = &*indexer.profile;
        Self {
            id,
            name,
            labels: labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect(),
            state: match indexer.state {
                plain::IndexerState::Open => IndexerState::Open,
                plain::IndexerState::Cordoned => IndexerState::Cordoned,
                plain::IndexerState::Frozen => IndexerState::Frozen,
                plain::IndexerState::Offline => IndexerState::Offline,
            },
            assignments: indexer.assignments,
            unmeasured_assignments: indexer.unmeasured_assignments,
            usage_percent: finite(indexer.usage_percent),
            freeze_at_percent: finite(indexer.freeze_at_percent),
            used_bytes: indexer.used_bytes,
            capacity_bytes: indexer.capacity_bytes,
            growth_percent_per_day: finite(indexer.growth_percent_per_day),
            ingest_rate: finite(indexer.ingest_rate),
            multihashes: indexer.multihashes,
            reading_age_ms: indexer.reading_age_ms,
        }
    }
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct Publisher<'a> {
    id: &'a str,
    addresses: &'a [String],
    #[component(name = "announces-per-hour")]
    announces_per_hour: Option<f64>,
    multihashes: Option<u64>,
    #[component(name = "ingest-rate")]
    ingest_rate: Option<f64>,
}

impl<'a> From<&'a plain::Publisher> for Publisher<'a> {
    fn from(publisher: &'a plain::Publisher) -> Self {
        Self {
            id: &publisher.id,
            addresses: &publisher.addresses,
            announces_per_hour: finite(publisher.announces_per_hour),
            multihashes: publisher.multihashes,
            ingest_rate: finite(publisher.ingest_rate),
        }
    }
}

/// JSON has no NaN or infinity, so a logged request that held one would not replay the same.
fn finite(figure: Option<f64>) -> Option<f64> {
    figure.filter(|figure| figure.is_finite())
}

#[derive(Clone, Copy, ComponentType, Lower)]
#[component(enum)]
#[repr(u8)]
pub(crate) enum Cause {
    #[component(name = "new")]
    New,
    #[component(name = "handoff")]
    Handoff,
    #[component(name = "move")]
    Move,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct Holder<'a> {
    indexer: Indexer<'a>,
    active: bool,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct Candidate<'a> {
    indexer: Indexer<'a>,
    #[component(name = "has-data")]
    has_data: bool,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct PlacementRequest<'a> {
    #[component(name = "now-ms")]
    now_ms: u64,
    cause: Cause,
    publisher: Publisher<'a>,
    holders: Vec<Holder<'a>>,
    candidates: Vec<Candidate<'a>>,
}

impl<'a> From<&'a plain::PlacementRequest> for PlacementRequest<'a> {
    fn from(request: &'a plain::PlacementRequest) -> Self {
        let holder = |holder: &'a plain::Holder| Holder {
            indexer: (&holder.indexer).into(),
            active: holder.active,
        };
        let candidate = |candidate: &'a plain::Candidate| Candidate {
            indexer: (&candidate.indexer).into(),
            has_data: candidate.has_data,
        };
        Self {
            now_ms: request.now_ms,
            cause: match request.cause {
                plain::Cause::New => Cause::New,
                plain::Cause::Handoff => Cause::Handoff,
                plain::Cause::Move => Cause::Move,
            },
            publisher: (&request.publisher).into(),
            holders: request.holders.iter().map(holder).collect(),
            candidates: request.candidates.iter().map(candidate).collect(),
        }
    }
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub(crate) struct Choice {
    candidate: u32,
    reason: String,
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub(crate) struct Ranking {
    ranked: Vec<Choice>,
    refused: Vec<Choice>,
}

impl From<Ranking> for plain::Ranking {
    fn from(Ranking { ranked, refused }: Ranking) -> Self {
        let choice =
            |Choice { candidate, reason }| plain::Choice { candidate, reason: one_line(reason) };
        let [ranked, refused] = [ranked, refused].map(|all| all.into_iter().map(choice).collect());
        Self { ranked, refused }
    }
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct FreezeRequest<'a> {
    #[component(name = "now-ms")]
    now_ms: u64,
    replication: u32,
    indexers: Vec<Indexer<'a>>,
}

impl<'a> From<&'a plain::FreezeRequest> for FreezeRequest<'a> {
    fn from(request: &'a plain::FreezeRequest) -> Self {
        let indexers = request.indexers.iter().map(Indexer::from).collect();
        Self { now_ms: request.now_ms, replication: request.replication, indexers }
    }
}

#[derive(Clone, Copy, ComponentType, Lift)]
#[component(enum)]
#[repr(u8)]
#[expect(dead_code, reason = "lifting makes the variants from their numbers")]
pub(crate) enum Stance {
    #[component(name = "open")]
    Open,
    #[component(name = "cordon")]
    Cordon,
    #[component(name = "freeze")]
    Freeze,
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub(crate) struct Verdict {
    indexer: u32,
    stance: Stance,
    reason: String,
}

impl From<Verdict> for plain::Verdict {
    fn from(Verdict { indexer, stance, reason }: Verdict) -> Self {
        let stance = match stance {
            Stance::Open => plain::Stance::Open,
            Stance::Cordon => plain::Stance::Cordon,
            Stance::Freeze => plain::Stance::Freeze,
        };
        Self { indexer, stance, reason: one_line(reason) }
    }
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct Movable<'a> {
    publisher: Publisher<'a>,
    indexer: u32,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct RebalanceRequest<'a> {
    #[component(name = "now-ms")]
    now_ms: u64,
    #[component(name = "max-moves")]
    max_moves: u32,
    indexers: Vec<Indexer<'a>>,
    movable: Vec<Movable<'a>>,
}

impl<'a> From<&'a plain::RebalanceRequest> for RebalanceRequest<'a> {
    fn from(request: &'a plain::RebalanceRequest) -> Self {
        let movable = |movable: &'a plain::Movable| Movable {
            publisher: (&movable.publisher).into(),
            indexer: movable.indexer,
        };
        Self {
            now_ms: request.now_ms,
            max_moves: request.max_moves,
            indexers: request.indexers.iter().map(Indexer::from).collect(),
            movable: request.movable.iter().map(movable).collect(),
        }
    }
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub(crate) struct Move {
    movable: u32,
    reason: String,
}

impl From<Move> for plain::Move {
    fn from(Move { movable, reason }: Move) -> Self {
        Self { movable, reason: one_line(reason) }
    }
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub(crate) struct Description {
    name: String,
    version: String,
    summary: String,
}

impl From<Description> for crate::Description {
    fn from(Description { name, version, summary }: Description) -> Self {
        Self { name: one_line(name), version: one_line(version), summary: one_line(summary) }
    }
}
