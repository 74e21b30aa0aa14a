//! The indexers, and what is known of each.

use std::{
    ops::{Index, IndexMut},
    sync::Arc,
    time::Duration,
};

use usher_decision::{Profile, Stance};
use usher_ipni::{PeerId, admin::UsherStatus};

use crate::{
    IndexMap, IndexSet, IndexerSettings, Phase, Time, attempts::Dispatch, coverage::GapList,
    delivery::Rebuffs, details::Details, errands::Errands, freezing::Switching, meter::Meter,
    publishers::Key, survey::Survey,
};

/// Names a member. Slots are never reused, so a late reply cannot reach the wrong indexer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Slot(u32);

impl Slot {
    /// Deals members into `turns` groups, with neighbours far apart.
    pub(crate) fn turn_of(self, turns: u32) -> u32 {
        self.0.wrapping_mul(7) % turns
    }
}

/// What a member counts for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Standing {
    /// It may hold any publisher at all.
    #[default]
    Unread,
    Read,
    /// A second entry for the indexer in another slot.
    Duplicate(Slot),
    /// Only watched, in case another indexer takes over its URL.
    Forgotten,
    /// Out of the config, or replaced.
    Retired,
}

#[derive(Default)]
pub(crate) struct Member {
    pub(crate) settings: IndexerSettings,
    pub(crate) profile: Arc<Profile>,
    pub(crate) id: Option<PeerId>,
    standing: Standing,
    /// Whether it answers, and its list has been read since it last did not.
    pub(crate) online: bool,
    pub(crate) frozen: bool,
    pub(crate) outage: Option<Outage>,
    pub(crate) reading: Option<Reading>,
    /// Of `usage`, in percentage points.
    pub(crate) growth: Meter,
    /// The freeze policy's last word.
    pub(crate) verdict: (Stance, String),
    /// The last phase reported in an event.
    pub(crate) reported: Phase,
    /// The publishers that it lists.
    pub(crate) listed: IndexSet<Key>,
    pub(crate) preferred: IndexSet<PeerId>,
    pub(crate) load: Load,
    pub(crate) survey: Survey,
    pub(crate) details: Details,
    pub(crate) gap_list: GapList,
    pub(crate) dispatch: Dispatch,
    pub(crate) rebuffs: Rebuffs,
    /// Go indexers that accepted a handoff from this one, and then did not list the publisher.
    pub(crate) unseen_successors: IndexMap<Key, Slot>,
    pub(crate) errands: Errands,
    pub(crate) switching: Switching,
}

pub(crate) struct Outage {
    pub(crate) since: Time,
    pub(crate) error: String,
}

pub(crate) struct Reading {
    pub(crate) at: Time,
    pub(crate) usage: Option<f64>,
    pub(crate) usher: Option<UsherStatus>,
}

/// Sums over the publishers that a member ingests, or is about to.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub(crate) assignments: u32,
    pub(crate) unmeasured: u32,
    /// In whole millionths, so that taking a publisher away leaves no rounding error behind.
    micro_rate: u128,
}

impl Load {
    pub(crate) fn add(&mut self, rate: Option<f32>) {
        self.assignments += 1;
        match rate {
            Some(rate) => self.micro_rate += Self::millionths(rate),
            None => self.unmeasured += 1,
        }
    }

    pub(crate) fn subtract(&mut self, rate: Option<f32>) {
        self.assignments -= 1;
        match rate {
            Some(rate) => self.micro_rate -= Self::millionths(rate),
            None => self.unmeasured -= 1,
        }
    }

    /// Unknown if there are assignments, and none of them is measured.
    pub(crate) fn rate(&self) -> Option<f64> {
        (self.assignments == 0 || self.unmeasured < self.assignments)
            .then_some(self.micro_rate as f64 / 1e6)
    }

    fn millionths(rate: f32) -> u128 {
        u128::from((f64::from(rate) * 1e6) as u64)
    }
}

impl Member {
    pub(crate) fn standing(&self) -> Standing {
        self.standing
    }

    /// Whether it takes part in the pool, as opposed to being a mere entry in the config.
    pub(crate) fn counts(&self) -> bool {
        matches!(self.standing, Standing::Unread | Standing::Read)
    }

    /// It is taken for frozen, but has gained a publisher since it last said so. That came about
    /// either just before the freeze or after a thaw, and another status will tell which.
    pub(crate) fn may_have_thawed(&self) -> bool {
        self.frozen && self.online && self.survey.last_gain > self.survey.last_status
    }

    /// Whether a call that the host gave up on may take effect after the last read of its list.
    pub(crate) fn may_have_stragglers(&self) -> bool {
        self.survey.last_list.time < self.dispatch.stragglers_until
    }

    /// By then, no call made so far can still reach whatever answers at its URL.
    pub(crate) fn quiet_at(&self) -> Time {
        let dispatch = &self.dispatch;
        let is_busy = !dispatch.is_idle() || self.switching.is_under_way() || self.errands.out > 0;
        let own = if is_busy { dispatch.quiet_at } else { dispatch.stragglers_until };
        own.max(self.survey.not_before)
    }

    pub(crate) fn usher(&self) -> Option<&UsherStatus> {
        self.reading.as_ref()?.usher.as_ref()
    }

    pub(crate) fn is_usher(&self) -> bool {
        self.usher().is_some()
    }

    pub(crate) fn usage(&self) -> Option<f64> {
        self.reading.as_ref()?.usage
    }

    pub(crate) fn reading_age(&self, now: Time) -> Option<Duration> {
        self.reading.as_ref().map(|reading| now - reading.at)
    }

    pub(crate) fn name(&self) -> &str {
        &self.settings.name
    }

    fn refresh_profile(&mut self) {
        self.profile = Arc::new(Profile {
            id: self.id.map(|id| id.to_string()).unwrap_or_default(),
            name: self.settings.name.clone(),
            labels: self.settings.labels.clone(),
        });
    }
}

#[derive(Default)]
pub(crate) struct Pool {
    members: Vec<Member>,
    /// The config's entries, in its order.
    entries: Vec<Slot>,
    /// The members that count and have told their ID.
    by_id: IndexMap<PeerId, Slot>,
    /// How many members that count list each preset publisher.
    presets: IndexMap<PeerId, usize>,
    /// The members that are online, unfrozen and not cordoned by hand. When there are few,
    /// every publisher may be waiting, and none should have to look through the whole pool.
    pub(crate) takers: IndexSet<Slot>,
    size: usize,
    unread: usize,
}

impl Pool {
    /// Every entry of the config.
    pub(crate) fn entries(&self) -> &[Slot] {
        &self.entries
    }

    /// The members that count.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Slot, &Member)> {
        self.entries.iter().map(|&slot| (slot, &self[slot])).filter(|(_, member)| member.counts())
    }

    pub(crate) fn slots(&self) -> Vec<Slot> {
        self.iter().map(|(slot, _)| slot).collect()
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn unread(&self) -> usize {
        self.unread
    }

    pub(crate) fn find(&self, id: &PeerId) -> Option<Slot> {
        self.by_id.get(id).copied()
    }

    /// How many members list `publisher` as a preset, if any entry of the config does.
    pub(crate) fn preset_homes(&self, publisher: &PeerId) -> Option<usize> {
        self.presets.get(publisher).copied()
    }

    pub(crate) fn is_within_presets(&self, publisher: &PeerId, slot: Slot) -> bool {
        !self.presets.contains_key(publisher) || self[slot].settings.presets.contains(publisher)
    }

    /// Makes a member, to be listed in a following call of `set_entries`.
    pub(crate) fn add(&mut self) -> Slot {
        self.members.push(Member::default());
        Slot(self.members.len() as u32 - 1)
    }

    pub(crate) fn configure(&mut self, slot: Slot, settings: IndexerSettings) {
        if self[slot].settings.find_url != settings.find_url {
            self[slot].details.find_url_changed();
        }
        self[slot].settings = settings;
        self[slot].refresh_profile();
    }

    pub(crate) fn set_entries(&mut self, entries: Vec<Slot>) {
        self.entries = entries;
        self.recount();
    }

    pub(crate) fn identify(&mut self, slot: Slot, id: PeerId) {
        self[slot].id = Some(id);
        self[slot].refresh_profile();
        if self[slot].counts() {
            self.by_id.insert(id, slot);
        }
    }

    pub(crate) fn set_standing(&mut self, slot: Slot, standing: Standing) {
        match (std::mem::replace(&mut self[slot].standing, standing), standing) {
            (old, new) if old == new => {}
            (Standing::Unread, Standing::Read) => self.unread -= 1,
            _ => self.recount(),
        }
    }

    fn recount(&mut self) {
        self.size = self.iter().count();
        self.unread = self.iter().filter(|(_, member)| member.standing == Standing::Unread).count();
        self.by_id = self.iter().filter_map(|(slot, member)| Some((member.id?, slot))).collect();
        self.presets.clear();
        for member in self.entries.iter().map(|slot| &self.members[slot.0 as usize]) {
            for &publisher in &member.settings.presets {
                *self.presets.entry(publisher).or_default() += usize::from(member.counts());
            }
        }
    }
}

impl Index<Slot> for Pool {
    type Output = Member;

    fn index(&self, slot: Slot) -> &Member {
        &self.members[slot.0 as usize]
    }
}

impl IndexMut<Slot> for Pool {
    fn index_mut(&mut self, slot: Slot) -> &mut Member {
        &mut self.members[slot.0 as usize]
    }
}
