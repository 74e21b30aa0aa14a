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
    arrived: Vec<(usize, Vec<ProviderResult>)>,
    written: HashSet<ProviderResult>,
    providers: Arc<Snapshot>,
}

/// What a backend sent, as far as it could be read.
pub(crate) struct Parsed {
    results: Vec<ProviderResult>,
    outcome: Result<(), Failure>,
}

impl Parsed {
    /// Reads a JSON answer.
    pub(crate) fn document(body: &[u8], multihash: &[u8], share: &Share) -> Self {
        let failed = |failure| Self { results: Vec::new(), outcome: Err(failure) };
        let found = match serde_json::from_slice::<FindResponse<&RawValue>>(body) {
            Ok(found) => found.multihash_results,
            Err(error) => return failed(Failure::invalid(error)),
        };
        if found.iter().any(|results| results.multihash != multihash) {
            return failed(Failure::invalid("it is about another multihash"));
        }
        let results = found.iter().flat_map(|results| &results.provider_results);
        Self::each(results.map(|result| result.get().as_bytes()), share)
    }

    /// Reads whole lines of an NDJSON answer.
    pub(crate) fn lines(lines: &[u8], share: &Share) -> Self {
        let lines = lines.split(|&byte| byte == b'\n');
        Self::each(lines.filter(|line| !line.trim_ascii().is_empty()), share)
    }

    fn each<'a>(texts: impl Iterator<Item = &'a [u8]>, share: &Share) -> Self {
        let (mut results, mut outcome) = (Vec::new(), Ok(()));
        for text in texts {
            match read_result(text, share) {
                Ok(result) => results.push(result),
                Err(Failure::Busy) => return Self { results, outcome: Err(Failure::Busy) },
                Err(failure) => outcome = outcome.and(Err(failure)),
            }
        }
        Self { results, outcome }
    }
}

fn read_result(json: &[u8], share: &Share) -> Result<ProviderResult, Failure> {
    if json.len() < MIN_RESULT_BYTES {
        return Err(Failure::Invalid("it has something that is not a result".into()));
    }
    let result: ProviderResult = serde_json::from_slice(json).map_err(Failure::invalid)?;
    // It has a place in `arrived` and one in `written`, and its text is held parsed and written.
    let overhead = size_of_val(&result) + result.provider.addrs.len() * ADDR_OVERHEAD;
    share.charge(2 * (overhead + json.len())).map(|()| result)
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

    /// Keeps what could be read, and says whether that was all.
    pub(crate) fn add(&mut self, backend: usize, parsed: Parsed) -> Result<(), Failure> {
        if !parsed.results.is_empty() {
            self.arrived.push((backend, parsed.results));
        }
        parsed.outcome
    }

    pub(crate) fn has_unwritten(&self) -> bool {
        !self.arrived.is_empty()
    }

    /// Writes what has arrived, in the order of the pool, leaving out what was written before.
    pub(crate) fn write_to(&mut self, answer: &mut Answer) {
        self.arrived.sort_by_key(|(backend, _)| *backend);
        for mut result in self.arrived.drain(..).flat_map(|(_, results)| results) {
            self.providers.update_addrs(&mut result.provider);
            let mut identity = result.clone();
            identity.provider.addrs.sort_unstable();
            if self.written.insert(identity) {
                answer.push(&result);
            }
        }
    }

    /// The same when no more will arrive. Letting go of many results is work too.
    pub(crate) fn write_last_to(&mut self, answer: &mut Answer) {
        self.write_to(answer);
        self.written = HashSet::new();
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use usher_ipni::PeerId;

    use super::*;
    use crate::budget::Budget;

    #[test]
    fn parsed_results_count_against_the_budget() {
        let budget = Budget::new();
        let hog = budget.share();
        while hog.charge(1 << 10).is_ok() {}
        let read = |addrs: usize| {
            let provider =
                serde_json::json!({ "ID": PeerId::from_seed(1), "Addrs": vec!["/ws"; addrs] });
            let line = serde_json::json!({ "Provider": provider }).to_string();
            Parsed::lines(line.as_bytes(), &budget.share()).outcome
        };
        assert!(read(10).is_ok());
        assert_matches!(read(1000), Err(Failure::Busy));
    }
}
