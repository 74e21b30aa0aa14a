//! What lookups should give: a chain applied in order, as the specification describes it.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use itertools::Itertools;
use usher_ipni::chain::Extension;
use usher_ipni::find::{AddrInfo, ExtendedInfo, ProviderResult};
use usher_ipni::{Addr, PeerId};

use crate::publisher::Published;

type Context = (PeerId, Bytes);

#[derive(Default)]
pub(crate) struct Model {
    addrs: HashMap<PeerId, Vec<Addr>>,
    /// Those of the empty context are for all.
    extensions: HashMap<Context, Extension>,
    metadata: HashMap<Context, Bytes>,
    live: HashMap<u128, Context>,
    pub(crate) removed: HashSet<Context>,
}

impl Model {
    pub(crate) fn of(chain: &[&Published]) -> Self {
        let mut model = Self::default();
        chain.iter().filter(|published| published.is_valid).for_each(|it| model.apply(it));
        model
    }

    fn apply(&mut self, published: &Published) {
        let ad = &published.ad;
        let context = (ad.provider, ad.context_id.clone());
        if !ad.addrs.is_empty() {
            self.addrs.insert(ad.provider, ad.addrs.clone());
        }
        if ad.is_removal {
            self.live.retain(|_, of| *of != context);
            self.extensions.retain(|of, _| *of != context || context.1.is_empty());
            self.removed.insert(context);
            return;
        }
        if !ad.metadata.is_empty() {
            self.metadata.insert(context.clone(), ad.metadata.clone());
            self.live.extend(published.keys().map(|key| (key, context.clone())));
        }
        if let Some(extension) =
            ad.extension.clone().filter(|it| !(it.overrides && context.1.is_empty()))
        {
            self.extensions.insert(context, extension);
        }
    }

    pub(crate) fn is_live(&self, key: u128) -> bool {
        self.live.contains_key(&key)
    }

    /// The provider first, then its extended providers.
    pub(crate) fn results(&self, key: u128) -> Vec<ProviderResult> {
        let Some(context @ (id, context_id)) = self.live.get(&key) else { return Vec::new() };
        let (metadata, addrs) =
            (&self.metadata[context], self.addrs.get(id).cloned().unwrap_or_default());
        let own = self.extensions.get(context).filter(|_| !context_id.is_empty());
        let wide = self
            .extensions
            .get(&(*id, Bytes::new()))
            .filter(|_| own.is_none_or(|it| !it.overrides));
        let main = ExtendedInfo { provider: AddrInfo { id: *id, addrs }, metadata: Bytes::new() };
        let members = own.into_iter().chain(wide).flat_map(|extension| extension.providers.clone());
        let results = [main].into_iter().chain(members).map(|member| ProviderResult {
            context_id: context_id.clone(),
            metadata: if member.metadata.is_empty() { metadata.clone() } else { member.metadata },
            provider: member.provider,
        });
        results.unique_by(|result| (result.provider.id, result.metadata.clone())).collect()
    }
}
