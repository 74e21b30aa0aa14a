//! Following what the host does, through its admin API.

use std::collections::HashSet;

use anyhow::{Context, ensure};
use serde::Deserialize;
use usher_ipni::PeerId;

use super::{Scene, cast::Actor};
use crate::{Host, eventually, get_json};

pub(super) struct Events {
    api: String,
    last_number: u64,
    /// The digest of the placement policy that was last seen in force.
    policy: String,
    /// Why the policy file was last refused. The host has no event for that.
    load_error: Option<String>,
    placed: HashSet<PeerId>,
    handed_off: HashSet<PeerId>,
}

#[derive(Deserialize)]
struct Event {
    number: u64,
    kind: String,
    publisher: Option<PeerId>,
    indexer: Option<String>,
    from: Option<String>,
    message: String,
}

#[derive(Deserialize)]
struct Status {
    indexers: Vec<IndexerStatus>,
    policies: Vec<PolicyStatus>,
}

#[derive(Deserialize)]
struct IndexerStatus {
    state: String,
}

#[derive(Deserialize)]
struct PolicyStatus {
    kind: String,
    in_force: Option<Version>,
    load_error: Option<String>,
}

#[derive(Deserialize)]
struct Version {
    digest: String,
}

#[derive(Deserialize)]
struct Explanation {
    publisher: Option<PublisherStatus>,
    /// Newest first.
    decisions: Vec<Decision>,
}

#[derive(Deserialize)]
struct PublisherStatus {
    holders: Vec<Holder>,
}

#[derive(Deserialize)]
struct Holder {
    gap: Option<Gap>,
}

#[derive(Deserialize)]
pub(super) struct Gap {
    pub(super) missing_ads: u64,
    pub(super) summary: String,
    pub(super) reason: Option<String>,
}

#[derive(Deserialize)]
struct Decision {
    digest: Option<String>,
    /// Best first.
    indexers: Vec<Consideration>,
}

#[derive(Deserialize)]
struct Consideration {
    indexer: String,
    reason: String,
}

impl Events {
    /// Waits until the host has read its indexers and loaded its policies, and follows it from there.
    pub(super) async fn once_ready(host: &Host) -> anyhow::Result<Self> {
        let api = format!("{}/api/v1", host.admin.url());
        let policy = eventually("the host to be ready", async || {
            let status: Status = get_json(&format!("{api}/status")).await?;
            ensure!(status.indexers.iter().all(|i| i.state == "open"), "an indexer is not open");
            status.digest_of("freeze")?;
            status.digest_of("placement")
        });
        let policy = policy.await?;
        let (placed, handed_off) = Default::default();
        let mut events = Self { api, last_number: 0, policy, load_error: None, placed, handed_off };
        events.since_last_time(&[]).await?;
        Ok(events)
    }

    pub(super) async fn since_last_time(&mut self, actors: &[Actor]) -> anyhow::Result<Vec<Scene>> {
        let url = format!("{}/events?after={}", self.api, self.last_number);
        let mut scenes = Vec::new();
        for event in get_json::<Vec<Event>>(&url).await?.into_iter().rev() {
            self.last_number = event.number;
            scenes.push(self.scene(event, actors).await);
        }
        let status = self.status().await?;
        let load_error = status.policies.into_iter().find_map(|policy| policy.load_error);
        if load_error != self.load_error {
            let kept = |error| format!("{error} (the last good policy stays in force)");
            scenes.extend(load_error.as_ref().map(kept).map(Scene::Problem));
            self.load_error = load_error;
        }
        Ok(scenes)
    }

    pub(super) fn has_placed(&self, publisher: PeerId) -> bool {
        self.placed.contains(&publisher)
    }

    pub(super) fn has_handed_off(&self, publisher: PeerId) -> bool {
        self.handed_off.contains(&publisher)
    }

    /// Whether another placement policy has come into force since this was last asked.
    pub(super) async fn policy_has_changed(&mut self) -> anyhow::Result<bool> {
        let present = self.status().await?.digest_of("placement")?;
        Ok(std::mem::replace(&mut self.policy, present) != self.policy)
    }

    pub(super) async fn ensure_placed_by_present_policy(&self, id: PeerId) -> anyhow::Result<()> {
        eventually("the decision to be logged", async || {
            let digest = self.last_decision(id).await?.digest;
            ensure!(digest.as_ref() == Some(&self.policy), "it was made by {digest:?}");
            Ok(())
        })
        .await
    }

    /// What the host says that a holder lacks of this publisher's chain.
    pub(super) async fn gap_of(&self, id: PeerId) -> anyhow::Result<Option<Gap>> {
        let publisher =
            self.explanation(id).await?.publisher.context("the host does not know it")?;
        Ok(publisher.holders.into_iter().find_map(|holder| holder.gap))
    }

    async fn scene(&mut self, event: Event, actors: &[Actor]) -> Scene {
        let name_of = |id: PeerId| {
            let actor = actors.iter().find(|actor| actor.publisher.id() == id);
            actor.map_or_else(|| id.to_string(), |actor| actor.publisher.name().to_owned())
        };
        let about = event.publisher.map(|id| format!("{}: ", name_of(id))).unwrap_or_default();
        match (event.kind.as_str(), event.publisher, event.indexer) {
            ("placed" | "handed_off" | "moved", Some(id), Some(to)) => {
                if event.from.is_some() { &mut self.handed_off } else { &mut self.placed }
                    .insert(id);
                let considered = self.last_decision(id).await.map(|decision| decision.indexers);
                let chosen = considered.into_iter().flatten().find(|option| option.indexer == to);
                let reason = chosen.map(|chosen| chosen.reason).unwrap_or_default();
                Scene::Placed { publisher: name_of(id), from: event.from, to, reason }
            }
            ("problem", ..) => Scene::Problem(about + &event.message),
            _ => Scene::News(about + &event.message),
        }
    }

    async fn status(&self) -> anyhow::Result<Status> {
        get_json(&format!("{}/status", self.api)).await
    }

    async fn last_decision(&self, id: PeerId) -> anyhow::Result<Decision> {
        self.explanation(id).await?.decisions.into_iter().next().context("no decision is logged")
    }

    async fn explanation(&self, id: PeerId) -> anyhow::Result<Explanation> {
        get_json(&format!("{}/publishers/{id}", self.api)).await
    }
}

impl Status {
    fn digest_of(&self, kind: &str) -> anyhow::Result<String> {
        let policy = self.policies.iter().find(|policy| policy.kind == kind);
        let version = policy.and_then(|policy| policy.in_force.as_ref());
        Ok(version.with_context(|| format!("no {kind} policy is in force"))?.digest.clone())
    }
}
