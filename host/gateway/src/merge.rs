//! Merging the results that backends send for one multihash.

use std::{collections::HashSet, sync::Arc};

use serde_json::value::RawValue;
use usher_ipni::{
    find::{FindResponse, ProviderResult},
    lookup::Answer,
};

use crate::{backend::Failure, budget::Share, directory::Snapshot, tally::Tally};

/// Less than any peer ID takes. A parse error is costly, and rubbish can hold millions.
const MIN_RESULT_BYTES: usize = 40;
/// What a parsed address takes besides its bytes: a pointer, two counts and the allocator's rounding.
const ADDR_OVERHEAD: usize = 48;

pub(crate) struct Merge {
    pub(crate) tally: Tally,
    /// Results not yet written, each with the position of its backend in the pool.
    arrived: Vec<(usize, ProviderResult)>,
    written: HashSet<ProviderResult>,
    providers: Arc<Snapshot>,
    share: Arc<Share>,
}

impl Merge {
    pub(crate) fn new(backends: usize, providers: Arc<Snapshot>, share: Arc<Share>) -> Self {
        Self {
            tally: Tally::new(backends),
            arrived: Vec::new(),
            written: HashSet::new(),
            providers,
            share,
        }
    }

    /// Takes in a JSON answer. After an error, what could be read is still kept.
    pub(crate) fn read_document(
        &mut self,
        backend: usize,
        multihash: &[u8],
        body: &[u8],
    ) -> Result<(), Failure> {
        let found: FindResponse<&RawValue> =
            serde_json::from_slice(body).map_err(Failure::invalid)?;
        let mut outcome = Ok(());
        for results in found.multihash_results {
            if results.multihash != multihash {
                return Err(Failure::invalid("it is about another multihash"));
            }
            for result in results.provider_results {
                outcome = outcome.and(self.read_result(backend, result.get().as_bytes()));
            }
        }
        outcome
    }

    /// Takes in whole lines of an NDJSON answer. After an error, what could be read is still kept.
    pub(crate) fn read_lines(&mut self, backend: usize, lines: &[u8]) -> Result<(), Failure> {
        let lines = lines.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
        lines.map(|line| self.read_result(backend, line)).fold(Ok(()), Result::and)
    }

    fn read_result(&mut self, backend: usize, json: &[u8]) -> Result<(), Failure> {
        if json.len() < MIN_RESULT_BYTES {
            return Err(Failure::Invalid("it has something that is not a result".into()));
        }
        let result: ProviderResult = serde_json::from_slice(json).map_err(Failure::invalid)?;
        // It has a place in `arrived` and one in `written`, and its text is held parsed and written.
        let overhead = size_of_val(&result) + result.provider.addrs.len() * ADDR_OVERHEAD;
        self.share.charge(2 * (overhead + json.len()))?;
        self.arrived.push((backend, result));
        Ok(())
    }

    pub(crate) fn has_unwritten(&self) -> bool {
        !self.arrived.is_empty()
    }

    /// Writes what has arrived, in the order of the pool, leaving out what was written before.
    pub(crate) fn write_to(&mut self, answer: &mut Answer) {
        self.arrived.sort_by_key(|(backend, _)| *backend);
        for (_, mut result) in self.arrived.drain(..) {
            self.providers.update_addrs(&mut result.provider);
            let mut identity = result.clone();
            identity.provider.addrs.sort_unstable();
            if self.written.insert(identity) {
                answer.push(&result);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use usher_ipni::PeerId;

    use super::*;
    use crate::{budget::Budget, directory::Directory};

    #[test]
    fn parsed_results_count_against_the_budget() {
        let budget = Budget::new();
        let hog = budget.share();
        while hog.charge(1 << 10).is_ok() {}
        let read = |addrs: usize| {
            let provider =
                serde_json::json!({ "ID": PeerId::from_seed(1), "Addrs": vec!["/ws"; addrs] });
            let line = serde_json::json!({ "Provider": provider }).to_string();
            let mut merge = Merge::new(1, Directory::new().latest(), budget.share().into());
            merge.read_lines(0, line.as_bytes())
        };
        assert!(read(10).is_ok());
        assert!(matches!(read(1000), Err(Failure::Busy)));
    }
}
