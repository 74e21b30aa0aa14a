//! An announce that is accepted means the same once it is passed on.

#![no_main]

use usher_ipni::{Announce, PeerId};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let relay = PeerId::from_seed(0);
    for announce in [Announce::from_http(data), Announce::from_gossip(data, relay)] {
        let Ok(announce) = announce else { continue };
        assert_eq!(Announce::from_http(&announce.to_http()).unwrap(), announce);
        let republished = Announce::from_gossip(&announce.to_gossip(), relay).unwrap();
        assert_eq!((republished.publisher, republished.head), (announce.publisher, announce.head));
    }
});
