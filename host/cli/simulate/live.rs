//! Reading a running host for `--from-live`.

use anyhow::Result;
use usher_daemon::api::{self, IndexerState, PublisherState, Role};
use usher_sandbox::Interface;
use usher_simulator::{LiveIndexer, LivePublisher, Snapshot};

use crate::admin::Admin;

pub(super) struct Live {
    pub(super) snapshot: Snapshot,
    policies: Vec<api::PolicyStatus>,
}

impl Live {
    pub(super) async fn read(admin: &Admin) -> Result<Self> {
        let status: api::Status = admin.get("status").await?;
        let counts = |it: &api::Indexer| {
            !matches!(it.state, IndexerState::Forgotten | IndexerState::Duplicate)
        };
        let mut snapshot = Snapshot {
            replication: status.replication as usize,
            indexers: status.indexers.into_iter().filter(counts).map(indexer).collect(),
            publishers: Vec::new(),
        };
        let mut offset = 0;
        loop {
            let page: api::PublisherPage =
                admin.get(&format!("publishers?offset={offset}&limit=1000")).await?;
            offset += page.publishers.len();
            let is_last = page.publishers.is_empty() || offset as u64 >= status.totals.publishers;
            for it in page.publishers.into_iter().filter(|it| it.state != PublisherState::Blocked) {
                snapshot.publishers.push(publisher(it)?);
            }
            if is_last {
                return Ok(Self { snapshot, policies: status.policies });
            }
        }
    }

    /// The policy in force for one kind of decision, as a flag would name it.
    pub(super) fn module(&self, kind: Interface) -> Option<String> {
        let version = self.policies.iter().find(|it| it.kind == kind)?.in_force.as_ref()?;
        Some(match &version.settings {
            settings if settings.is_object() => format!("{}={settings}", version.source),
            _ => version.source.clone(),
        })
    }
}

fn indexer(it: api::Indexer) -> LiveIndexer {
    LiveIndexer {
        name: it.name,
        labels: it.labels,
        is_usher: it.software.as_deref() == Some("usher"),
        frozen: matches!(it.state, IndexerState::Frozen | IndexerState::Freezing),
        usage_percent: it.usage_percent,
        freeze_at_percent: it.freeze_at_percent,
        capacity_bytes: it.capacity_bytes,
        growth_percent_per_day: it.growth_percent_per_day,
    }
}

fn publisher(it: api::Publisher) -> Result<LivePublisher> {
    let active =
        it.holders.into_iter().filter(|it| matches!(it.role, Role::Active | Role::Leaving));
    Ok(LivePublisher {
        id: it.id.parse()?,
        ingest_rate: it.ingest_rate,
        multihashes: it.multihashes,
        holders: active.map(|it| it.indexer).collect(),
    })
}
