//! What an operator decides about ingestion.

use std::collections::{HashMap, HashSet};

use usher_ipni::PeerId;

/// The settings that a [`Follower`](crate::Follower) works under.
#[derive(Clone, Debug)]
pub struct Settings {
    /// In a pool, only assigned publishers are followed.
    pub is_pooled: bool,
    /// Who may publish for whom.
    pub delegates: Delegates,
    /// How many advertisements one walk may queue. Older ones are left to a pass.
    pub max_walk: u32,
}

/// Who may publish advertisements in another's name. A provider may always publish its own.
#[derive(Clone, Debug, Default)]
pub struct Delegates {
    /// The only publishers for each of these providers.
    pub by_provider: HashMap<PeerId, HashSet<PeerId>>,
    /// The only publishers for any other provider. `None` is anyone.
    pub otherwise: Option<HashSet<PeerId>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { is_pooled: false, delegates: Delegates::default(), max_walk: 1 << 25 }
    }
}

impl Delegates {
    pub(crate) fn allow(&self, publisher: PeerId, provider: PeerId) -> bool {
        let allowed = self.by_provider.get(&provider).or(self.otherwise.as_ref());
        publisher == provider || allowed.is_none_or(|allowed| allowed.contains(&publisher))
    }
}
