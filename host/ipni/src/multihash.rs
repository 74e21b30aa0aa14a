//! Multihashes of any length, as plain bytes.

use sha2::{Digest, Sha256};
use unsigned_varint::decode;

pub(crate) const IDENTITY: u64 = 0x00;
pub(crate) const SHA2_256: u64 = 0x12;
pub(crate) const SHA2_512: u64 = 0x13;
pub(crate) const BLAKE3: u64 = 0x1e;
pub(crate) const BLAKE2B_256: u64 = 0xb220;

/// The SHA2-256 multihash of `data`.
pub fn sha256_multihash(data: &[u8]) -> [u8; 34] {
    let mut multihash = [0; 34];
    multihash[..2].copy_from_slice(&[SHA2_256 as u8, 32]);
    multihash[2..].copy_from_slice(&Sha256::digest(data));
    multihash
}

/// The digest, if `bytes` are exactly one multihash.
#[inline]
pub(crate) fn digest(bytes: &[u8]) -> Option<&[u8]> {
    let (_code, rest) = decode::u64(bytes).ok()?;
    let (len, digest) = decode::usize(rest).ok()?;
    (digest.len() == len).then_some(digest)
}
