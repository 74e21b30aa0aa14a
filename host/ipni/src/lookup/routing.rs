//! IPFS delegated routing: provider results as peer records, and the filters on them.

use base64::Engine;
use serde::{Serialize, Serializer, ser::SerializeMap};

use super::metadata::{self, Protocol};
use crate::{Addr, PeerId, find::ProviderResult, json::BASE64};

/// In either filter, this admits records that have nothing to filter by.
const UNKNOWN: &str = "unknown";
/// More names than there are protocols. Each is compared with every address of every result.
const MAX_NAMES: usize = 64;

/// `filter-addrs` and `filter-protocols`, whose names match in any letter case.
#[derive(Clone, Debug, Default)]
pub(super) struct Filter {
    wanted_addrs: Vec<String>,
    refused_addrs: Vec<String>,
    protocols: Vec<String>,
}

/// A record in the `peer` schema.
pub(super) struct Route<'a> {
    id: PeerId,
    addrs: Vec<&'a Addr>,
    protocols: Vec<Protocol<'a>>,
}

impl Filter {
    pub(super) fn from_query(query: &str) -> Self {
        let mut filter = Self::default();
        for (key, names) in url::form_urlencoded::parse(query.as_bytes()) {
            for name in names.split(',').map(str::trim).filter(|name| !name.is_empty()) {
                let (list, name) = match (&*key, name.strip_prefix('!')) {
                    ("filter-addrs", None) => (&mut filter.wanted_addrs, name),
                    ("filter-addrs", Some(name)) => (&mut filter.refused_addrs, name),
                    ("filter-protocols", _) => (&mut filter.protocols, name),
                    _ => break,
                };
                if list.len() < MAX_NAMES {
                    list.push(name.to_owned());
                }
            }
        }
        filter
    }

    /// The route that `result` offers, if anything of it passes.
    pub(super) fn apply<'a>(&self, result: &'a ProviderResult) -> Option<Route<'a>> {
        let protocols = metadata::protocols(&result.metadata);
        let has_protocol = self.protocols.is_empty()
            || protocols.iter().any(|protocol| lists(&self.protocols, &protocol.name))
            || protocols.is_empty() && lists(&self.protocols, UNKNOWN);

        let known = &result.provider.addrs;
        let addrs: Vec<_> = known.iter().filter(|addr| self.keeps(addr)).collect();
        let has_addr = !addrs.is_empty()
            || self.wanted_addrs.is_empty() && self.refused_addrs.is_empty()
            || known.is_empty() && lists(&self.wanted_addrs, UNKNOWN);

        (has_protocol && has_addr).then_some(Route { id: result.provider.id, addrs, protocols })
    }

    fn keeps(&self, addr: &Addr) -> bool {
        let uses_any = |names| addr.protocols().any(|name| lists(names, name));
        (self.wanted_addrs.is_empty() || uses_any(&self.wanted_addrs))
            && (self.refused_addrs.is_empty() || !uses_any(&self.refused_addrs))
    }
}

fn lists(names: &[String], name: &str) -> bool {
    names.iter().any(|listed| listed.eq_ignore_ascii_case(name))
}

impl Serialize for Route<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("Addrs", &self.addrs)?;
        map.serialize_entry("ID", &self.id)?;
        if !self.protocols.is_empty() {
            let names: Vec<_> = self.protocols.iter().map(|protocol| &protocol.name).collect();
            map.serialize_entry("Protocols", &names)?;
        }
        map.serialize_entry("Schema", "peer")?;
        for protocol in &self.protocols {
            map.serialize_entry(&protocol.name, &BASE64.encode(protocol.bytes))?;
        }
        map.end()
    }
}
