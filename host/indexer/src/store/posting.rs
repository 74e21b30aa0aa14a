//! The unit of the index: one multihash under one value.

use siphasher::sip128::SipHasher13;
use usher_ledger::ValueId;

const ID_BITS: u32 = 40;
const FINGERPRINT_LEN: usize = 11;
/// How many bytes a value ID takes in a key, by the tag in its top two bits.
const ID_LENS: [usize; 4] = [2, 3, 4, 6];

/// Hashes under the store's secret key, so that nobody can aim at a collision or at one shard.
#[derive(Clone, Copy)]
pub(crate) struct Hasher(SipHasher13);

/// 88 bits of the keyed hash of a multihash, which stand in for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fingerprint(pub(crate) u128);

/// A fingerprint above a value ID, so that postings sort as their keys do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Posting(pub(super) u128);

impl Hasher {
    pub(crate) fn new(secret: &[u8; 16]) -> Self {
        Self(SipHasher13::new_with_key(secret))
    }

    pub(crate) fn digest(&self, bytes: &[u8]) -> [u8; 16] {
        self.0.hash(bytes).as_bytes()
    }

    pub(crate) fn fingerprint(&self, multihash: &[u8]) -> Fingerprint {
        Posting(self.0.hash(multihash).as_u128()).fingerprint()
    }
}

impl Fingerprint {
    pub(crate) fn under(self, value: ValueId) -> Posting {
        Posting(self.0 | u128::from(value.0))
    }

    /// Which of `parts` equal ranges this falls in.
    pub(super) fn part_of(self, parts: usize) -> usize {
        (((self.0 >> 64) * parts as u128) >> 64) as usize
    }

    /// Bits that do not depend on the shard.
    pub(super) fn low_bits(self) -> u64 {
        (self.0 >> ID_BITS) as u64
    }

    /// What the keys of all its postings start with.
    pub(super) fn key_prefix(self) -> [u8; FINGERPRINT_LEN] {
        *self.0.to_be_bytes().first_chunk().expect("a fingerprint is shorter than 16 bytes")
    }
}

impl Posting {
    pub(crate) fn fingerprint(self) -> Fingerprint {
        Fingerprint(self.0 >> ID_BITS << ID_BITS)
    }

    pub(crate) fn value(self) -> ValueId {
        ValueId(self.0 as u64 & ((1 << ID_BITS) - 1))
    }

    pub(super) fn to_key(self) -> lsm_tree::Slice {
        let id = self.value().0;
        let tag = ID_LENS.iter().position(|len| id >> (8 * len - 2) == 0).expect("40 bits fit");
        let len = ID_LENS[tag];
        let mut key = [0; FINGERPRINT_LEN + 8];
        key[..FINGERPRINT_LEN].copy_from_slice(&self.fingerprint().key_prefix());
        let tagged = (tag as u64) << 62 | id << (64 - 8 * len);
        key[FINGERPRINT_LEN..].copy_from_slice(&tagged.to_be_bytes());
        key[..FINGERPRINT_LEN + len].into()
    }

    pub(super) fn from_key(key: &[u8]) -> Self {
        let (prefix, id) = key.split_at(FINGERPRINT_LEN);
        let mut bytes = [0; 16];
        bytes[..FINGERPRINT_LEN].copy_from_slice(prefix);
        let id = id[1..].iter().fold(u64::from(id[0] & 0x3f), |id, &b| id << 8 | u64::from(b));
        Fingerprint(u128::from_be_bytes(bytes)).under(ValueId(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_round_trip_and_sort_as_postings_do() {
        let fingerprint = Hasher::new(&[7; 16]).fingerprint(b"content");
        let ids = (0..ID_BITS).flat_map(|bit| [1 << bit, (2 << bit) - 1]);
        let postings: Vec<_> = ids.map(|id| fingerprint.under(ValueId(id))).collect();
        assert!(postings.iter().map(|posting| posting.to_key()).is_sorted());
        for posting in postings {
            assert_eq!(Posting::from_key(&posting.to_key()), posting);
        }
    }
}
