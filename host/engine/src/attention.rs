//! What needs an operator, and what they can do about it.

use std::{cmp::Reverse, time::Duration};

use usher_ipni::PeerId;

use crate::{
    Engine, FreezeHold, Gap, IndexMap, IndexerView, Phase, Time, Wait, details::FindUrl,
    outbox::Target, pool::Member, publishers::Key,
};

const FULL_SOON: Duration = Duration::from_hours(7 * 24);
const FLOOD_MEMORY: Duration = Duration::from_mins(10);
/// Policies and indexers word their own errors, so there may be any number of different ones.
const MOST_KINDS_OF_WAIT: usize = 8;
const MOST_GAPS_NAMED: usize = 5;

/// Something that will not put itself right, or may not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Concern {
    /// How bad it is.
    pub severity: Severity,
    /// What is wrong. It may quote outside text.
    pub problem: String,
    /// What to do.
    pub remedy: String,
}

/// How bad a [`Concern`] is, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Content is going unindexed, or cannot be found.
    Critical,
    /// It may come to that, or work is being wasted.
    Warning,
    /// Worth knowing.
    Note,
}

/// Some publishers that have something in common.
struct Group {
    example: PeerId,
    count: usize,
}

impl Group {
    fn of(publishers: impl IntoIterator<Item = PeerId>) -> Option<Self> {
        let mut publishers = publishers.into_iter();
        Some(Self { example: publishers.next()?, count: 1 + publishers.count() })
    }

    fn by<K: std::hash::Hash + Eq>(pairs: impl Iterator<Item = (K, PeerId)>) -> IndexMap<K, Self> {
        let mut groups = IndexMap::default();
        for (kind, example) in pairs {
            groups.entry(kind).or_insert(Self { example, count: 0 }).count += 1;
        }
        groups
    }

    fn size(&self) -> String {
        counted(self.count, "publisher")
    }
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn concern(severity: Severity, problem: String, remedy: impl Into<String>) -> Concern {
    Concern { severity, problem, remedy: remedy.into() }
}

impl Engine {
    /// What needs attention, worst first.
    pub fn concerns(&mut self, now: Time) -> Vec<Concern> {
        self.advance(now);
        let mut concerns: Vec<Concern> = self.indexers().flat_map(indexer_concerns).collect();
        self.waiting_concerns(&mut concerns);
        self.publisher_concerns(&mut concerns);
        self.gap_concerns(&mut concerns);
        self.host_concerns(&mut concerns);
        concerns.sort_by_key(|concern| concern.severity);
        concerns
    }

    /// Keeps a short list of publishers worth a look, so that `concerns` need not go through all.
    pub(crate) fn note_oddities(&mut self, key: Key) {
        let publisher = &self.publishers[key];
        let odd = publisher.active(&self.pool).count()
            > self.replicas_wanted(&self.publishers.id(key))
            || self.gaps(key).next().is_some()
            || publisher.active(&self.pool).any(|holding| holding.last_error.is_some());
        if odd {
            self.agenda.odd.insert(key);
        } else {
            self.agenda.odd.swap_remove(&key);
        }
    }

    fn is_failing(&self, key: Key) -> bool {
        let mut active = self.publishers[key].active(&self.pool);
        active.any(|holding| self.sync_error(key, holding).is_some())
    }

    fn waiting_concerns(&self, concerns: &mut Vec<Concern>) {
        let waiting =
            self.agenda.waiting.iter().map(|(&key, wait)| (wait, self.publishers.id(key)));
        let mut groups = Group::by(waiting);
        groups.sort_by(|_, one, _, other| other.count.cmp(&one.count));
        for (wait, group) in groups.iter().take(MOST_KINDS_OF_WAIT) {
            let explain = format!("`usher explain {}`", group.example);
            let remedy = match wait {
                Wait::Audit | Wait::ProviderRecords(_) => continue,
                Wait::UnreadIndexers => "Bring up the unread indexers, or forget them.".into(),
                Wait::SourceOffline(name) | Wait::HolderUnavailable(name) => {
                    format!(
                        "Bring {name} back, or run `usher forget {name}` if it is gone for good."
                    )
                }
                Wait::TargetUnavailable => {
                    format!("Run `usher move {}` with another target.", group.example)
                }
                Wait::NoCandidates => format!(
                    "Add, uncordon or unfreeze an indexer; {explain} shows why each is ruled out."
                ),
                Wait::PolicyDeclined(_) => format!("{explain} shows the policy's reasons."),
                Wait::PolicyFailed(_) => "Fix the policy, or run `usher policy rollback`.".into(),
            };
            concerns.push(concern(
                Severity::Critical,
                format!("{} waiting: {wait}", group.size()),
                remedy,
            ));
        }
    }

    fn publisher_concerns(&self, concerns: &mut Vec<Concern>) {
        let odd =
            self.agenda.odd.iter().map(|&key| (self.publishers.id(key), &self.publishers[key]));
        let odd = odd.filter(|(id, _)| self.settings.allow.admits(id));
        // A former holder that has yet to be read is not missing.
        let gaps = odd.clone().filter(|_| self.pool.unread() == 0);
        let gaps =
            gaps.filter_map(|(id, _)| Some((self.gaps(self.publishers.find(&id)?).next()?, id)));
        for (lost, group) in Group::by(gaps) {
            let name = self
                .pool
                .find(&lost)
                .map_or(lost.to_string(), |slot| self.pool[slot].name().into());
            concerns.push(concern(
                Severity::Critical,
                format!("{name} no longer holds its part of the content of {}", group.size()),
                format!("Run `usher forget {name}` to have that part indexed again."),
            ));
        }
        let surplus = odd.clone().filter(|(id, publisher)| {
            publisher.active(&self.pool).count() > self.replicas_wanted(id)
        });
        concerns.extend(Group::of(surplus.map(|(id, _)| id)).map(|group| {
            concern(
                Severity::Warning,
                format!("{} with more active holders than Replication asks for", group.size()),
                format!("Release one with `usher move {} --from INDEXER`.", group.example),
            )
        }));
        let failing =
            odd.filter(|(id, _)| self.publishers.find(id).is_some_and(|key| self.is_failing(key)));
        concerns.extend(Group::of(failing.map(|(id, _)| id)).map(|group| {
            concern(
                Severity::Warning,
                format!("{} whose last sync failed", group.size()),
                format!("`usher status {}` shows the error.", group.example),
            )
        }));
    }

    /// These are not critical: most are a publisher's doing, and a real network always has some.
    fn gap_concerns(&self, concerns: &mut Vec<Concern>) {
        let mut gaps: Vec<Gap> = self.open_gaps().collect();
        // Those that nobody is filling come first, then those that failed, and the largest of each.
        gaps.sort_by_key(|gap @ Gap { coverage, reason, .. }| {
            let ads = coverage.missing_ads.saturating_add(coverage.skipped_before_upgrade);
            Reverse((gap.is_frozen(), reason.is_some(), coverage.missing_stretches, ads))
        });
        let (named, rest) = gaps.split_at(gaps.len().min(MOST_GAPS_NAMED));
        for gap in named {
            let (name, id) = (gap.indexer(), gap.publisher());
            let frozen = if gap.is_frozen() { ", which is frozen," } else { "" };
            let reason = gap.reason.map(|reason| format!(": {reason}")).unwrap_or_default();
            let problem = format!("{name}{frozen} lacks content of {id} ({gap}){reason}");
            concerns.push(concern(Severity::Warning, problem, gap.remedy()));
        }
        let rest = Group::by(rest.iter().map(|gap| (gap.indexer(), gap.publisher())));
        for (slot, member) in self.pool.iter() {
            let (name, unread) = (member.name(), self.unread_gaps(slot));
            let list = || format!("`curl {}/ingest/gaps`", member.settings.admin_url);
            if let Some(group) = rest.get(name) {
                let more = counted(group.count, "more publisher");
                concerns.push(concern(
                    Severity::Warning,
                    format!("{name} has gaps in the chains of {more}"),
                    format!("`usher status {}` shows one, and {} all.", group.example, list()),
                ));
            }
            if let Some(error) = member.gap_list.error.as_ref().filter(|_| unread > 0) {
                let some = counted(unread, "publisher");
                concerns.push(concern(
                    Severity::Warning,
                    format!(
                        "{name} has gaps in the chains of {some}, but does not list them: {error}"
                    ),
                    format!("See what {} answers.", list()),
                ));
            }
        }
    }

    fn host_concerns(&self, concerns: &mut Vec<Concern>) {
        for (target, outbox) in self.outboxes.iter().filter(|(_, outbox)| outbox.is_dead(self.now))
        {
            let Some((_, error)) = &outbox.failing else { continue };
            let (severity, key) = match target {
                Target::Forward(_) => (Severity::Warning, "ForwardAnnounceURLs"),
                Target::Holder(slot) if self.pool[slot].online => (Severity::Critical, "IngestURL"),
                Target::Holder(_) => continue,
            };
            concerns.push(concern(
                severity,
                format!("{} owed to {}: {error}", counted(outbox.owed(), "announce"), outbox.url),
                format!("Bring it back, or correct {key} in the config."),
            ));
        }
        for (_, member) in self.pool.iter() {
            concerns.extend(find_url_concern(member));
            concerns.extend(member.usher().and_then(|usher| usher.error.as_ref()).map(|error| {
                let problem = format!("the store of {} is failing: {error}", member.name());
                concern(
                    Severity::Critical,
                    problem,
                    "If its disk is full, free some space or freeze it.",
                )
            }));
        }
        // Outages and waiting publishers have concerns of their own.
        if self.pool.takers.is_empty()
            && self.agenda.waiting.is_empty()
            && self.pool.iter().any(|(_, member)| member.online)
        {
            concerns.push(concern(
                Severity::Warning,
                "no indexer takes new publishers, so the next one will wait".into(),
                "Add, uncordon or unfreeze an indexer.",
            ));
        }
        if let Some(error) = self.verdicts.error.as_ref().filter(|_| self.settings.freeze_policy) {
            let problem = format!("the freeze policy failed, so the host freezes nothing: {error}");
            concerns.push(concern(
                Severity::Warning,
                problem,
                "Fix the policy, or run `usher policy rollback`.",
            ));
        }
        if self.gate.last_turned_away.is_some_and(|at| self.now - at < FLOOD_MEMORY) {
            concerns.push(concern(
                Severity::Warning,
                "new publishers are being turned away, as more arrive than the limits allow".into(),
                "If they are real, raise Limits in the config; if not, use an allow list.",
            ));
        }
    }
}

fn find_url_concern(member: &Member) -> Option<Concern> {
    let url = member.settings.find_url.as_ref().filter(|_| member.online)?;
    let (fault, remedy) = match &member.details.find_url {
        FindUrl::Unreadable(error) => (
            format!("gives the host no provider records: {error}"),
            "Correct it in the config, unless the other indexers do get them: a handoff needs them.",
        ),
        FindUrl::Foreign => (
            "lists another indexer's publishers".into(),
            "Correct it in the config, or a handoff will index whole chains again.",
        ),
        _ => return None,
    };
    let problem = format!("the FindURL of {}, {url}, {fault}", member.name());
    Some(concern(Severity::Warning, problem, remedy))
}

fn indexer_concerns(indexer: IndexerView) -> Vec<Concern> {
    let (name, reason) = (&indexer.settings.name, indexer.reason.as_deref().unwrap_or_default());
    let or_forget = format!("or run `usher forget {name}` if it is gone for good.");
    let by_phase = match indexer.phase {
        Phase::Unread if indexer.reason.is_some() => Some(concern(
            Severity::Critical,
            format!("{name} has not been read yet: {reason}"),
            format!("Check the indexer and its AdminURL, {or_forget}"),
        )),
        Phase::Offline => Some(concern(
            Severity::Critical,
            format!("{name} is offline: {reason}"),
            format!("Bring it back, {or_forget}"),
        )),
        Phase::Duplicate => {
            let problem = format!("{name} is ignored, as it has the {reason}");
            Some(concern(Severity::Warning, problem, "Take one of the two out of the config."))
        }
        Phase::Forgotten => {
            let remedy = "Take it out of the config, so that gateways stop asking it.";
            Some(concern(Severity::Note, format!("{name} is forgotten"), remedy))
        }
        Phase::Open | Phase::Cordoned
            if indexer.time_until_full.is_some_and(|left| left < FULL_SOON) =>
        {
            let problem = format!("{name} will be full within a week at its present rate");
            Some(concern(
                Severity::Note,
                problem,
                "See that the rest of the pool has room for its publishers.",
            ))
        }
        _ => None,
    };
    let by_freezing = match indexer.freeze_hold {
        Some(FreezeHold::OneAtATime) => None,
        Some(hold) => {
            let problem = format!("{name} should be frozen, but {hold}");
            Some(concern(
                Severity::Warning,
                problem,
                "Until then it fills up to its own threshold.",
            ))
        }
        None if indexer.settings.find_url.is_none() => {
            let problem =
                format!("{name} has no FindURL, so the host never freezes it or hands off from it");
            Some(concern(Severity::Note, problem, "Add its FindURL to the config."))
        }
        None => None,
    };
    by_phase.into_iter().chain(by_freezing).collect()
}
