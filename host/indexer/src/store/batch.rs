//! Writes that become durable together.

use std::collections::BTreeMap;

use super::{Blob, Posting};

/// Changes to records and new postings, all or none of which survive a crash.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Batch {
    /// `None` deletes the record.
    pub(crate) records: BTreeMap<Blob, Option<Blob>>,
    pub(crate) postings: Vec<Posting>,
}

type Change<'a> = (&'a [u8], Option<&'a [u8]>);

impl Batch {
    pub(super) fn encode_after(&self, head: Vec<u8>) -> Vec<u8> {
        let records: Vec<Change<'_>> =
            self.records.iter().map(|(key, value)| (&**key, value.as_deref())).collect();
        let mut out = postcard::to_extend(&records, head).expect("writing to memory cannot fail");
        out.extend(self.postings.iter().flat_map(|posting| posting.0.to_be_bytes()));
        out
    }

    /// Where the records end in an encoded batch, unless they are cut short or unreadable.
    pub(super) fn records_len(bytes: &[u8]) -> Option<usize> {
        let (_, rest) = postcard::take_from_bytes::<Vec<Change<'_>>>(bytes).ok()?;
        Some(bytes.len() - rest.len())
    }

    pub(super) fn decode(bytes: &[u8]) -> postcard::Result<Self> {
        let (records, rest): (Vec<Change<'_>>, _) = postcard::take_from_bytes(bytes)?;
        let (postings, _) = rest.as_chunks();
        Ok(Self {
            records: records.into_iter().map(|(k, v)| (k.into(), v.map(Blob::from))).collect(),
            postings: postings.iter().map(|&bytes| Posting(u128::from_be_bytes(bytes))).collect(),
        })
    }
}
