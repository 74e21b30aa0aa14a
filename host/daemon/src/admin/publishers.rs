//! Listing and searching publishers, of which there may be millions.

use std::fmt::Write;

use axum::Json;
use axum::extract::{Query, State};
use usher_engine::{self as engine, CommandError, Engine, HolderView, PublisherView};
use usher_ipni::PeerId;

use super::{Answer, HostState};
use crate::api::{Gap, Holder, Publisher, PublisherPage, PublisherQuery, PublisherState, Role};
use crate::host::Host;

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;
/// A search takes the engine's lock for this many publishers at a time, so announces go on.
const STRIDE: usize = 16_384;

type Publishers<'a> = Box<dyn ExactSizeIterator<Item = PublisherView<'a>> + 'a>;

/// Publishers, a page at a time
///
/// They come in the order first seen, unless `indexer` or the state `waiting` narrows them.
#[utoipa::path(
    get,
    path = "/publishers",
    params(PublisherQuery),
    responses((status = OK, body = PublisherPage))
)]
pub(super) async fn list(
    State(host): HostState,
    Query(query): Query<PublisherQuery>,
) -> Answer<PublisherPage> {
    Ok(Json(host.blocking(move |host| page(host, &query)).await?))
}

fn page(host: &Host, query: &PublisherQuery) -> Result<PublisherPage, CommandError> {
    let offset = query.offset.unwrap_or(0);
    let limit = query.limit.unwrap_or(DEFAULT_PAGE).min(MAX_PAGE);
    let search = query.search.as_deref().unwrap_or_default().trim();
    if search.is_empty() && query.state.is_none() {
        return host.view(|engine| {
            let all = scope(engine, query)?;
            let total = all.len() as u64;
            let publishers = all.skip(offset).take(limit).map(|it| describe(engine, it)).collect();
            Ok(PublisherPage { total, publishers })
        });
    }

    let mut matches = matcher(search);
    let (mut total, mut shown) = (0, Vec::new());
    for start in (0..host.view(|engine| scope(engine, query).map(|all| all.len()))?).step_by(STRIDE)
    {
        let ids: Vec<PeerId> = host.view(|engine| {
            let in_state = |it: &PublisherView| query.state.is_none_or(|asked| asked == state(*it));
            let stride = scope(engine, query)?.skip(start).take(STRIDE);
            Ok::<_, CommandError>(stride.filter(in_state).map(PublisherView::id).collect())
        })?;
        for id in ids.into_iter().filter(&mut matches) {
            shown.extend((total >= offset && shown.len() < limit).then_some(id));
            total += 1;
        }
    }
    let publishers = host.view(|engine| {
        shown.iter().filter_map(|id| Some(describe(engine, engine.publisher(id)?))).collect()
    });
    Ok(PublisherPage { total: total as u64, publishers })
}

/// The shortest list of the engine's that has every match.
fn scope<'a>(engine: &'a Engine, query: &PublisherQuery) -> Result<Publishers<'a>, CommandError> {
    Ok(match (&query.indexer, query.state) {
        (Some(name), _) => Box::new(engine.publishers_on(name)?),
        (None, Some(PublisherState::Waiting)) => Box::new(engine.waiting_publishers()),
        (None, _) => Box::new(engine.publishers()),
    })
}

fn matcher(search: &str) -> impl FnMut(&PeerId) -> bool {
    let (whole, part) = (search.parse::<PeerId>().ok(), search.to_ascii_lowercase());
    let mut text = String::new();
    move |id| match whole {
        Some(whole) => whole == *id,
        None if part.is_empty() => true,
        None => {
            text.clear();
            _ = write!(text, "{id}");
            text.make_ascii_lowercase();
            text.contains(&part)
        }
    }
}

pub(super) fn describe(engine: &Engine, view: PublisherView) -> Publisher {
    let facts = view.facts();
    Publisher {
        id: facts.id,
        state: state(view),
        waiting: view.waiting().map(ToString::to_string),
        replicas_wanted: view.replicas_wanted() as u64,
        holders: view.holders().map(|holder| describe_holder(engine, holder)).collect(),
        last_announce_ms: view.last_announce().map(|(at, _)| at.0),
        head: view.last_announce().map(|(_, announce)| announce.head.to_string()),
        addresses: facts.addresses,
        announces_per_hour: facts.announces_per_hour,
        multihashes: facts.multihashes,
        ingest_rate: facts.ingest_rate,
    }
}

fn describe_holder(engine: &Engine, holder: HolderView) -> Holder {
    let name = |id: String| engine.indexer(&id).map_or(id, |it| it.settings.name.clone());
    Holder {
        indexer: holder.indexer.name.clone(),
        role: match holder.role {
            engine::Role::Arriving => Role::Arriving,
            engine::Role::Active => Role::Active,
            engine::Role::Leaving => Role::Leaving,
            engine::Role::Frozen => Role::Frozen,
        },
        online: holder.online,
        continued: holder.continued.map(|id| name(id.to_string())),
        multihashes: holder.multihashes,
        lag: holder.lag,
        last_error: holder.last_error.map(str::to_owned),
        gap: holder.gap.map(|gap| Gap {
            missing_ads: gap.coverage.missing_ads,
            missing_stretches: gap.coverage.missing_stretches,
            skipped_before_upgrade: gap.coverage.skipped_before_upgrade,
            summary: gap.to_string(),
            reason: gap.reason.map(str::to_owned),
            remedy: gap.remedy(),
        }),
    }
}

fn state(view: PublisherView) -> PublisherState {
    let is_arriving = |it: HolderView| it.role == engine::Role::Arriving;
    let is_failing = |it: HolderView| it.role == engine::Role::Active && it.last_error.is_some();
    if view.waiting().is_some() {
        PublisherState::Waiting
    } else if !view.is_allowed() {
        PublisherState::Blocked
    } else if view.is_moving() {
        PublisherState::Moving
    } else if view.is_queued() || view.holders().any(is_arriving) {
        PublisherState::Placing
    } else if view.replicas() > view.replicas_wanted() {
        PublisherState::Surplus
    } else if view.holders().any(is_failing) {
        PublisherState::Failing
    } else if view.holders().any(|it| it.gap.is_some()) {
        PublisherState::Incomplete
    } else if view.replicas() < view.replicas_wanted() {
        PublisherState::Short
    } else {
        PublisherState::Placed
    }
}
