//! The formats that IPNI programs exchange, as plain data with no I/O.
//!
//! Writers produce what the Go programs produce. Readers accept whatever has one clear meaning,
//! and say why when they refuse.

pub mod admin;
pub mod base58;
pub mod chain;
pub mod find;
pub mod lookup;

mod ad_status;
mod addr;
mod announce;
mod binary;
mod cid;
mod json;
mod multihash;
mod peer_id;
mod rate;

pub use self::{
    addr::{Addr, AddrError, is_public_ip, keep_usable},
    announce::{Announce, AnnounceError, Encoding},
    cid::{Cid, CidError},
    multihash::sha256_multihash,
    peer_id::{PeerId, PeerIdError},
    rate::Rate,
};
pub use libp2p_identity::Keypair;
