//! Which indexers are in the pool: by the config, and by the ID that each gives.

use usher_ipni::PeerId;

use crate::{
    Engine, Event, IndexSet, Settings, Time,
    pool::{Slot, Standing},
    publishers::Key,
};

/// Why new settings were refused. The old ones stay in force.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "it drops indexer {name}, on which {publishers} publishers still depend; put it back and run \
     `usher drain {name}`, or `usher forget {name}` if it is gone for good"
)]
pub struct WouldDropHolder {
    /// The indexer's name.
    pub name: String,
    /// The publishers that are active on it, or wait to be handed off from it.
    pub publishers: usize,
}

impl Engine {
    /// Takes new settings, unless they drop an indexer that publishers depend on.
    ///
    /// `identify` gives the ID that answers at an admin URL, if the driver has found out. With it,
    /// an indexer whose URL has changed is recognised rather than dropped. It is worth asking only
    /// after a refusal.
    pub fn handle_settings(
        &mut self,
        now: Time,
        settings: Settings,
        identify: impl Fn(&str) -> Option<PeerId>,
    ) -> Result<(), WouldDropHolder> {
        self.advance(now);
        let mut unmatched: IndexSet<Slot> = self.pool.entries().iter().copied().collect();
        let mut slots = vec![None; settings.pool.len()];
        for (entry, slot) in settings.pool.iter().zip(&mut slots) {
            let known = identify(&entry.admin_url).and_then(|id| self.pool.find(&id));
            *slot = known.filter(|known| unmatched.swap_remove(known));
        }
        for (entry, slot) in settings.pool.iter().zip(&mut slots).filter(|(_, slot)| slot.is_none())
        {
            let same_url = |&old: &Slot| self.pool[old].settings.admin_url == entry.admin_url;
            *slot =
                unmatched.iter().copied().find(same_url).filter(|old| unmatched.swap_remove(old));
        }
        for &slot in &unmatched {
            if let publishers @ 1.. = self.dependents(slot) {
                return Err(WouldDropHolder { name: self.pool[slot].name().into(), publishers });
            }
        }
        let affects_publishers = !unmatched.is_empty() || settings != self.settings;
        unmatched.into_iter().for_each(|slot| self.dismiss(slot, Standing::Retired));
        self.adopt(settings, slots);
        if affects_publishers {
            self.gate.forget_all();
            self.outboxes.cancel_where(|publisher| !self.settings.allow.admits(publisher));
            self.review_all(self.publishers.keys());
            self.handle_policy_change(now);
        }
        Ok(())
    }

    /// `slots` gives the member that each entry of the new pool already has.
    pub(crate) fn adopt(&mut self, settings: Settings, slots: Vec<Option<Slot>>) {
        let slots: Vec<Slot> =
            slots.into_iter().map(|slot| slot.unwrap_or_else(|| self.pool.add())).collect();
        for (&slot, entry) in slots.iter().zip(&settings.pool) {
            self.pool.configure(slot, entry.clone());
            self.outboxes.open(slot.into(), &entry.ingest_url);
            if !settings.freeze_policy {
                self.pool[slot].verdict = Default::default();
            }
        }
        self.pool.set_entries(slots.clone());
        self.outboxes.set_forwards(&settings.forward_urls);
        self.settings = settings;
        for slot in slots {
            let url = &*self.pool[slot].settings.admin_url;
            if self.pool[slot].id.is_none() && self.marks.forgotten.contains_key(url) {
                self.pool.set_standing(slot, Standing::Forgotten);
            }
            self.member_changed(slot);
            self.poll_now(slot);
        }
    }

    /// The publishers that are active on a member, on their way there, or yet to be handed off from it.
    pub(crate) fn dependents(&self, slot: Slot) -> usize {
        let depends = |&key: &Key| {
            let (id, publisher) = (self.publishers.id(key), &self.publishers[key]);
            let short = publisher.active(&self.pool).count() < self.replicas_wanted(&id);
            let is_last = |holding| self.successor(publisher, holding).is_none();
            self.settings.allow.admits(&id)
                && (publisher.is_active_on(slot, &self.pool)
                    || publisher.attempt(slot).is_some()
                    || (short && publisher.holding(slot).is_some_and(is_last)))
        };
        let member = &self.pool[slot];
        let arriving = member.dispatch.in_progress().filter(|key| !member.listed.contains(key));
        member.listed.iter().copied().chain(arriving).filter(depends).count()
    }

    /// Checks the ID in a status, and returns whether the rest of it describes this member.
    pub(crate) fn recognise(&mut self, slot: Slot, id: PeerId) -> bool {
        let member = &self.pool[slot];
        let url = member.settings.admin_url.clone();
        let twin = self.pool.find(&id).filter(|&twin| twin != slot);
        match (member.standing(), twin) {
            (Standing::Forgotten, _) => {
                // With no ID on record, whatever answers is taken for a replacement.
                if self.marks.forgotten.get(&*url) != Some(&Some(id)) {
                    self.readmit(slot);
                }
                return false;
            }
            (Standing::Duplicate(original), Some(twin)) if original == twin => return false,
            (Standing::Duplicate(_), _) => self.replace(slot),
            _ if member.id == Some(id) => return true,
            _ if member.id.is_some() => {
                let indexer = member.profile.clone();
                self.events.push_back(Event::IndexerReplaced { indexer, by: id });
                // If the newcomer has moved here from another URL, who knows what is there now.
                twin.into_iter().chain([slot]).for_each(|slot| self.replace(slot));
            }
            (_, Some(twin)) => {
                self.pool.set_standing(slot, Standing::Duplicate(twin));
                self.pool[slot].outage = None;
                self.member_changed(slot);
                self.review_all(self.publishers.keys());
            }
            (_, None) => {
                self.pool.identify(slot, id);
                return true;
            }
        }
        false
    }

    pub(crate) fn readmit(&mut self, slot: Slot) {
        self.marks.edit().forgotten.remove(&*self.pool[slot].settings.admin_url);
        self.replace(slot);
    }

    /// Starts an entry of the config afresh, as an unread indexer.
    fn replace(&mut self, slot: Slot) {
        let fresh = self.pool.add();
        let settings = self.pool[slot].settings.clone();
        self.outboxes.open(fresh.into(), &settings.ingest_url);
        self.pool.configure(fresh, settings);
        self.pool[fresh].survey.not_before = self.pool[slot].quiet_at();
        let entries = self.pool.entries().iter();
        self.pool.set_entries(entries.map(|&old| if old == slot { fresh } else { old }).collect());
        self.poll_now(fresh);
        self.dismiss(slot, Standing::Retired);
        self.review_all(self.publishers.keys());
    }

    /// Stops counting a member. The caller reviews the publishers afterwards.
    pub(crate) fn dismiss(&mut self, slot: Slot, standing: Standing) {
        let counted = self.pool[slot].counts();
        self.pool.set_standing(slot, standing);
        self.pool[slot].survey.not_before = self.pool[slot].quiet_at();
        self.outboxes.close(slot.into());
        self.pool[slot].listed.clone().into_iter().for_each(|key| self.orphan(key, slot));
        // Only the publishers keep a full record of attempts, and as a rule there are none.
        for key in self.publishers.keys() {
            if self.pool[slot].load.assignments == 0 && self.pool[slot].dispatch.is_idle() {
                break;
            } else if self.publishers[key].attempt(slot).is_some() {
                self.orphan(key, slot);
            }
        }
        let member = &mut self.pool[slot];
        (member.online, member.dispatch, member.switching) = Default::default();
        (member.listed, member.preferred, member.rebuffs) = Default::default();
        self.refresh_takers(slot);
        for other in self.pool.entries().to_vec() {
            if self.pool[other].standing() == Standing::Duplicate(slot) {
                self.pool.set_standing(other, Standing::Unread);
                self.poll_now(other);
            }
        }
        if counted {
            self.begin_audit();
        }
    }

    fn orphan(&mut self, key: Key, slot: Slot) {
        self.mend_hidden_gap(key, slot);
        self.remove_holding(key, slot);
        self.edit(key, |publisher| publisher.take_attempt(slot));
        self.publishers[key].orphaned = true;
    }

    /// Reports a change of phase, if there was one, and lets the pool react to it.
    pub(crate) fn member_changed(&mut self, slot: Slot) {
        self.refresh_takers(slot);
        let phase = self.phase(slot);
        if std::mem::replace(&mut self.pool[slot].reported, phase) != phase {
            let (indexer, reason) = (self.pool[slot].profile.clone(), self.phase_reason(slot));
            self.events.push_back(Event::IndexerChanged { indexer, phase, reason });
            self.pool_changed();
        }
        self.dispatch(slot);
    }
}
