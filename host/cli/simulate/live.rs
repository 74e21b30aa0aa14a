//! Reading a running host for `--from-live`.

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use usher_daemon::api::{self, IndexerState, PublisherState, Role};
use usher_sandbox::{Interface, Policy, Sandbox};
use usher_simulator::{LiveIndexer, LivePublisher, Snapshot};

use crate::admin::Admin;

pub(super) struct Live {
    pub(super) snapshot: Snapshot,
    admin: Admin,
}

impl Live {
    pub(super) async fn read(admin: Admin) -> Result<Self> {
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
                return Ok(Self { snapshot, admin });
            }
        }
    }

    /// The policy in force for one kind of decision. It comes from the host, since a file of the
    /// same name here may be missing, or another version.
    pub(super) async fn policy(
        &self,
        sandbox: &Sandbox,
        kind: Interface,
    ) -> Result<Option<Policy>> {
        let in_force: Option<api::PolicyModule> =
            self.admin.get(&format!("policies/{kind}/module")).await?;
        let load = |it: api::PolicyModule| {
            Ok(sandbox.load(&BASE64_STANDARD.decode(it.module)?, &it.version.settings)?)
        };
        in_force.map(load).transpose()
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
