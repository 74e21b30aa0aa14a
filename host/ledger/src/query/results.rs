//! What a value leads to: its provider, and that provider's extended providers.

use std::sync::Arc;

use itertools::Itertools;
use usher_ipni::Addr;
use usher_ipni::find::{AddrInfo, ProviderResult};

use crate::schema::keys;
use crate::state::{Author, Member, Provider};
use crate::txn::Typed;
use crate::{Records, Result, ValueId};

/// What all the values of one author have in common.
pub struct Profile {
    addrs: Vec<Addr>,
    chain_wide: Vec<Member>,
    /// Under whom to look for a context's extended providers.
    contextual_authors: Vec<Author>,
}

impl Profile {
    /// Reads the records of `author`.
    pub fn of(records: &dyn Records, author: Author) -> Result<Arc<Self>> {
        let mut profile =
            Self { addrs: Vec::new(), chain_wide: Vec::new(), contextual_authors: Vec::new() };
        // What the provider has said of itself comes before what its delegate has.
        for author in [author.own(), author].into_iter().dedup() {
            let Some(record) = records.read(keys::provider(author))? else { continue };
            let Provider { addrs, chain_wide, has_contextual, .. } = record;
            if profile.addrs.is_empty() {
                profile.addrs = addrs;
            }
            if profile.chain_wide.is_empty() {
                profile.chain_wide = chain_wide;
            }
            profile.contextual_authors.extend(has_contextual.then_some(author));
        }
        Ok(Arc::new(profile))
    }

    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        let addrs = |addrs: &[Addr]| addrs.iter().map(|a| 40 + a.as_bytes().len()).sum::<usize>();
        let member = |m: &Member| size_of::<Member>() + addrs(&m.addrs) + m.metadata.len();
        size_of::<Self>() + addrs(&self.addrs) + self.chain_wide.iter().map(member).sum::<usize>()
    }
}

pub(super) fn of_value(
    records: &dyn Records,
    id: ValueId,
    profile_of: impl FnOnce(Author) -> Result<Arc<Profile>>,
) -> Result<Vec<ProviderResult>> {
    let Some(value) = records.read(keys::value(id))? else { return Ok(Vec::new()) };
    let profile = profile_of(value.author)?;
    let authors = profile.contextual_authors.iter();
    let contextuals = authors.map(|&author| records.read(keys::contextual(author, &value.context)));
    let contextual = contextuals.flatten_ok().next().transpose()?;
    let contextual = contextual.map(|found| found.extension).unwrap_or_default();
    let chain_wide = if contextual.overrides { &[][..] } else { &profile.chain_wide };

    let result = |Member { id, addrs, metadata }| ProviderResult {
        context_id: value.context.clone(),
        metadata: if metadata.is_empty() { value.metadata.clone() } else { metadata },
        provider: AddrInfo { id, addrs },
    };
    let (id, addrs) = (value.author.provider, profile.addrs.clone());
    let main = Member { id, addrs, metadata: value.metadata.clone() };
    if contextual.members.is_empty() && chain_wide.is_empty() {
        return Ok(vec![result(main)]);
    }
    let members = [main].into_iter().chain(contextual.members).chain(chain_wide.iter().cloned());
    Ok(members.map(result).unique_by(|it| (it.provider.id, it.metadata.clone())).collect())
}
