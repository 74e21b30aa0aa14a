//! Publishers: where they are, and why.

use serde::{Deserialize, Serialize};
use usher_decision::Cause;
use utoipa::{IntoParams, ToSchema};

use super::Event;

/// Which publishers to list.
#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct PublisherQuery {
    /// Only those whose ID contains this, in any letter case.
    pub search: Option<String>,
    /// Only those that this indexer lists.
    pub indexer: Option<String>,
    /// Only those in this state.
    pub state: Option<PublisherState>,
    /// How many matches to pass over.
    pub offset: Option<usize>,
    /// How many to give: 100 by default, and 1,000 at most.
    pub limit: Option<usize>,
}

/// Some of the publishers that match.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PublisherPage {
    /// How many match in all.
    pub total: u64,
    /// Those asked for.
    pub publishers: Vec<Publisher>,
}

/// One publisher.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Publisher {
    /// Its peer ID.
    pub id: String,
    /// Where it stands.
    pub state: PublisherState,
    /// Why it has no place yet, if it needs one.
    pub waiting: Option<String>,
    /// The active holders that it should have.
    pub replicas_wanted: u64,
    /// Its present and former holders, and those on their way.
    pub holders: Vec<Holder>,
    /// When it last announced, if it has since the host started.
    pub last_announce_ms: Option<u64>,
    /// The advertisement that it announced then.
    pub head: Option<String>,
    /// The addresses in that announce.
    pub addresses: Vec<String>,
    /// How often it announces.
    pub announces_per_hour: Option<f64>,
    /// The multihashes in one replica of it.
    pub multihashes: Option<u64>,
    /// The multihashes a second that it has been adding.
    pub ingest_rate: Option<f64>,
}

/// Where a publisher stands. The first that applies counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PublisherState {
    /// It needs a place, and cannot have one yet.
    Waiting,
    /// The allow list leaves it out.
    Blocked,
    /// It is being taken off a holder.
    Moving,
    /// It is being given a holder.
    Placing,
    /// It has more active holders than it should.
    Surplus,
    /// The last sync of an active holder failed.
    Failing,
    /// A holder lacks part of its chain.
    Incomplete,
    /// It has fewer active holders than it should, and none is being sought.
    Short,
    /// It has the holders that it should.
    Placed,
}

/// One indexer's part in one publisher.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Holder {
    /// The indexer's name.
    pub indexer: String,
    /// Its part.
    pub role: Role,
    /// Whether it answers.
    pub online: bool,
    /// The holder that it took over from: its name or, if it has left the pool, its ID.
    pub continued: Option<String>,
    /// What it stores of this publisher.
    pub multihashes: Option<u64>,
    /// Advertisements that it knows of and has yet to apply.
    pub lag: Option<u32>,
    /// Why its last sync failed.
    pub last_error: Option<String>,
    /// What it lacks of the chain, unless another holder has taken that over.
    pub gap: Option<Gap>,
}

/// Content that a publisher advertised, and that one holder lacks.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Gap {
    /// Advertisements whose entries are not all stored.
    pub missing_ads: u64,
    /// Stretches of the chain that are not indexed, of unknown length.
    pub missing_stretches: u32,
    /// Advertisements that a release before 0.3 skipped.
    pub skipped_before_upgrade: u64,
    /// Those three in words.
    pub summary: String,
    /// The latest failure to fetch any of it, if anything has failed.
    pub reason: Option<String>,
    /// What to do. Commands are in backticks.
    pub remedy: String,
}

/// What a holder does for a publisher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It is being asked to take the publisher.
    Arriving,
    /// It ingests the chain.
    Active,
    /// It ingests the chain, but is to stop.
    Leaving,
    /// It keeps an earlier part of the chain, and applies removals.
    Frozen,
}

/// Where a publisher is, and how it got there.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    /// Its peer ID.
    pub id: String,
    /// Whether the allow list admits it.
    pub allowed: bool,
    /// Where it is, unless the host has never heard of it.
    pub publisher: Option<Publisher>,
    /// What happened to it, newest first.
    pub history: Vec<Event>,
    /// Its logged placements, newest first. Of a run of waits for one reason, only the last.
    pub decisions: Vec<Placement>,
    /// What would be decided now, if it has no active holder or is waiting.
    pub dry_run: Option<Placement>,
}

/// One decision about one replica.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Placement {
    /// When it was made.
    pub at_ms: u64,
    /// `new`, `handoff` or `move`.
    #[schema(value_type = String)]
    pub cause: Cause,
    /// The module that made it, unless none was asked.
    pub policy: Option<String>,
    /// The digest of that module and its settings.
    pub digest: Option<String>,
    /// What came of it, in words.
    pub outcome: String,
    /// Every indexer of the pool, best first.
    pub indexers: Vec<Consideration>,
    /// What the policy logged.
    pub log: Vec<String>,
    /// About how many instructions it ran.
    pub fuel: u64,
}

/// How one indexer fared in a decision.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Consideration {
    /// Its name.
    pub indexer: String,
    /// How it fared.
    pub verdict: Verdict,
    /// Why, in the host's or the policy's words.
    pub reason: String,
}

/// How an indexer fared in a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It was asked to take the publisher.
    Chosen,
    /// The policy accepted it, but another was chosen.
    Ranked,
    /// The policy refused it, or did not rank it.
    Refused,
    /// The host did not offer it to the policy.
    Excluded,
}
