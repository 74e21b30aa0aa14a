//! Merging the results that backends send for one multihash.

use std::{collections::HashSet, sync::Arc};

use serde_json::value::RawValue;
use usher_ipni::{
    find::{FindResponse, ProviderResult},
    lookup::Answer,
};

use crate::{backend::Failure, directory::Snapshot, tally::Tally};

/// Less than any peer ID takes. A parse error is costly, and rubbish can hold millions.
const MIN_RESULT_BYTES: usize = 40;

pub(crate) struct Merge {
    pub(crate) tally: Tally,
    /// Results not yet written, each with the position of its backend in the pool.
    arrived: Vec<(usize, ProviderResult)>,
    written: HashSet<ProviderResult>,
    providers: Arc<Snapshot>,
}

impl Merge {
    pub(crate) fn new(backends: usize, providers: Arc<Snapshot>) -> Self {
        Self {
            tally: Tally::new(backends),
            arrived: Vec::new(),
            written: HashSet::new(),
            providers,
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
        self.arrived.push((backend, serde_json::from_slice(json).map_err(Failure::invalid)?));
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
