//! What a command will do and cost, in an operator's words.

use usher_decision::Stance;

use super::{Order, Plan};
use crate::{
    Engine,
    attention::counted,
    marks::{Hold, Mover, Switch},
    pool::Slot,
    publishers::Key,
    recovery::Lost,
};

impl Engine {
    pub(super) fn describe(&self, order: &Order) -> Plan {
        let name = |slot: Slot| self.pool[slot].name();
        let its_publishers = |slot| counted(self.dependents(slot), "publisher");
        let effect = match *order {
            Order::Move { key, from, to } => return self.describe_move(key, from, to),
            Order::Forget(lost) => return self.describe_forget(lost),
            Order::Switch(slot, Switch::Freeze) | Order::FreezeForGood(slot) => {
                return self.describe_freeze(slot);
            }
            Order::Stay(_) => "It is there already, and stays.".into(),
            Order::Hold(slot, Hold::Cordon) => {
                format!(
                    "{} gets no new publishers, and keeps its {}.",
                    name(slot),
                    its_publishers(slot)
                )
            }
            Order::Hold(slot, Hold::Drain) => format!(
                "{} is cordoned and hands off its {}. Nothing is copied: it keeps answering for \
                 what it has, and applying removals.",
                name(slot),
                its_publishers(slot),
            ),
            Order::Lift(slot) if self.hold(slot).is_none() => {
                format!("{} was not cordoned or drained by hand.", name(slot))
            }
            Order::Lift(slot) => {
                format!("{} is no longer cordoned or drained by hand.", name(slot))
            }
            Order::Readmit(slot) => {
                let cost = "Any publisher that it still lists, and that was placed again, will \
                            have too many holders.";
                let effect = format!("{} is part of the pool again.", name(slot));
                return Plan { effects: vec![effect], costs: vec![cost.into()], rehearsal: None };
            }
            Order::Switch(slot, Switch::Unfreeze) if !self.pool[slot].frozen => {
                format!("{} is not frozen, and stays so.", name(slot))
            }
            Order::Switch(slot, Switch::Unfreeze) => {
                let resumed = self.resumable(slot).len();
                format!(
                    "{} unfreezes, and resumes {}. It stays frozen for {} with other holders.",
                    name(slot),
                    counted(resumed, "publisher"),
                    self.pool[slot].listed.len() - resumed,
                )
            }
        };
        let effects = [effect].into_iter().chain(self.caveat(order)).collect();
        Plan { effects, ..Plan::default() }
    }

    /// What will keep a command from having the effect that the operator is after.
    fn caveat(&self, order: &Order) -> Option<String> {
        let (Order::Hold(slot, Hold::Drain) | Order::Lift(slot) | Order::Switch(slot, _)) = *order
        else {
            return None;
        };
        let (member, name) = (&self.pool[slot], self.pool[slot].name());
        Some(match (order, &member.verdict) {
            (Order::Hold(..), _) if !member.online => format!(
                "{name} is offline, so that waits for it. If it is gone for good, run \
                 `usher forget {name}`."
            ),
            (Order::Hold(..), _) => match self.stranded_by_freezing(slot) {
                0 => return None,
                stranded => {
                    format!("{stranded} of them must stay until another indexer can take them.")
                }
            },
            (Order::Lift(_), _) if member.frozen => {
                format!("It is frozen, so it takes no publishers until `usher unfreeze {name}`.")
            }
            (Order::Switch(..), (Stance::Freeze, why)) => {
                format!("The freeze policy will freeze it again: {why}.")
            }
            (Order::Switch(..), _) if self.hold(slot).is_some() => {
                format!("It takes no new publishers until `usher uncordon {name}`.")
            }
            (_, (Stance::Open, _)) => return None,
            (_, (_, why)) => format!("The freeze policy keeps new publishers away from it: {why}."),
        })
    }

    fn describe_freeze(&self, slot: Slot) -> Plan {
        let (member, mut plan) = (&self.pool[slot], Plan::default());
        let (name, publishers) = (member.name(), counted(self.dependents(slot), "publisher"));
        if member.frozen {
            plan.effects.push(format!("{name} is frozen already, with {publishers} to hand off."));
            return plan;
        }
        plan.effects.push(format!("{name} freezes, and hands off its {publishers}."));
        if !member.is_usher() {
            plan.costs
                .push(format!("{name} is a Go indexer, so the host cannot unfreeze it again."));
        }
        plan
    }

    fn describe_move(&self, key: Key, from: Slot, to: Option<Slot>) -> Plan {
        let (publisher, source, mut plan) =
            (&self.publishers[key], &self.pool[from], Plan::default());
        let name = source.name();
        let surplus =
            publisher.active(&self.pool).count() > self.replicas_wanted(&self.publishers.id(key));
        let target = to.map_or("the indexer that the policy picks", |to| self.pool[to].name());
        plan.effects.push(match source.is_usher() {
            true => format!(
                "{name} freezes this publisher, keeps what it has, and goes on applying removals."
            ),
            false => format!("{name} is unassigned from this publisher."),
        });
        plan.effects.push(match (surplus, source.is_usher()) {
            (true, _) => "Its other holders are enough, so nobody takes over.".into(),
            (false, true) => {
                format!("It goes on from there at {target}. Nothing is fetched again.")
            }
            (false, false) => format!("It is assigned to {target}."),
        });
        if !source.is_usher() {
            if !surplus {
                plan.costs.push(format!(
                    "{name} is a Go indexer, and cannot freeze one publisher: all that it indexed \
                     of this chain is fetched and indexed again, if the publisher still serves it."
                ));
            }
            plan.costs.push(format!(
                "Once another holder has caught up, the chain's providers and their content are \
                 deleted from {name}, with any that they advertised through earlier publishers. \
                 Until then it misses removals."
            ));
        }
        plan.rehearsal =
            (to.is_none() && !surplus).then(|| self.rehearse_move(key, from, Mover::Operator));
        plan
    }

    fn describe_forget(&self, lost: Lost) -> Plan {
        let (losses, mut plan) = (self.losses(lost), Plan::default());
        let member = lost.slot.map(|slot| &self.pool[slot]);
        if let Some(member) = member {
            let name = member.name();
            plan.effects.push(format!(
                "{name} no longer counts as part of the pool, and can be taken out of the config."
            ));
            plan.costs.push(match (member.online, member.id) {
                (true, _) => format!("{name} still answers. Stop it, or it goes on serving content that is removed later."),
                (false, Some(_)) => format!("If {name} comes back, it is ignored until `usher uncordon {name}`."),
                (false, None) => format!(
                    "{name} has not answered since the host started, so what it held is not known. \
                     Publishers that it alone held are placed again when they next announce."
                ),
            });
        }
        let has_predecessor = |key: &&Key| self.publishers[**key].holdings.len() > 1;
        let can_start =
            |key: &&Key| has_predecessor(key) || self.publishers[**key].latest.is_some();
        let silent = losses.orphans.len() - losses.orphans.iter().filter(can_start).count();
        let size = |&key: &Key| self.publishers[key].holding(lost.slot?)?.multihashes;
        let size = losses.orphans.iter().filter_map(size).reduce(u64::saturating_add);
        if !losses.orphans.is_empty() {
            plan.costs.push(format!(
                "What it indexed for its {} is fetched and indexed again elsewhere{}.",
                counted(losses.orphans.len(), "active publisher"),
                size.map(|size| format!(": {size} multihashes")).unwrap_or_default(),
            ));
        }
        if !losses.orphans.is_empty() && self.pool.takers.iter().all(|&it| Some(it) == lost.slot) {
            plan.costs.push("No other indexer takes publishers now, so that waits for one.".into());
        }
        if silent > 0 {
            plan.costs.push(format!(
                "For {silent} of them no address is known, so that waits for an announce."
            ));
        }
        if !losses.gaps.is_empty() {
            plan.costs.push(format!(
                "It was a former holder in {}, which the present holder resyncs from the beginning.",
                counted(losses.gaps.len(), "chain"),
            ));
        }
        plan
    }
}
