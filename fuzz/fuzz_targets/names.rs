//! Peer IDs, CIDs and addresses that are accepted, as text or bytes, read back from their text.

#![no_main]

use std::{fmt::Debug, str::FromStr};

use usher_ipni::{Addr, Cid, PeerId, base58};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data);
    round_trip([text.parse(), PeerId::from_bytes(data)]);
    round_trip([text.parse(), Cid::from_bytes(data)]);
    let addrs = [text.parse(), Addr::from_bytes(data)];
    for url in addrs.iter().flatten().filter_map(Addr::to_url) {
        assert!(!url.contains(['?', '#', ' ']), "{url}");
    }
    round_trip(addrs);
    if let Some(bytes) = base58::decode(&text) {
        assert_eq!(base58::encode(&bytes), text);
    }
});

fn round_trip<T: FromStr<Err: Debug> + ToString + PartialEq + Debug>(read: [Result<T, T::Err>; 2]) {
    for name in read.into_iter().flatten() {
        assert_eq!(name.to_string().parse::<T>().unwrap(), name);
    }
}
