//! What is read from an indexer's JSON is written so that it reads the same again.

#![no_main]

use usher_ipni::{
    admin::{Assignment, HandoffRequest, Status},
    find::{AdStatus, FindResponse, ProviderInfo},
};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    macro_rules! round_trip {
        ($($body:ty),*) => {$(
            if let Ok(body) = serde_json::from_slice::<$body>(data) {
                let written = serde_json::to_vec(&body).unwrap();
                assert_eq!(serde_json::from_slice::<$body>(&written).unwrap(), body);
            }
        )*};
    }
    round_trip!(Status, Vec<Assignment>, HandoffRequest, FindResponse, AdStatus);
    if let Ok(providers) = ProviderInfo::read_list(data) {
        let written = serde_json::to_vec(&providers).unwrap();
        assert_eq!(ProviderInfo::read_list(&written).unwrap().len(), providers.len());
    }
});
