//! What people type.

#[path = "../../host/authoring/src/cases/file.rs"]
mod file;
#[path = "../../host/authoring/src/cases/request.rs"]
mod request;
#[path = "../../host/simulator/src/scenario/mod.rs"]
mod scenario;

use usher_config::{Config, parse_duration};
use usher_gateway::Origin;
use usher_net::{ListenAddr, logs::parse_filter};

use self::{request::Case, scenario::Scenario};
use crate::{Target, texts};

pub const CASES: Target = Target {
    name: "cases",
    samples: || {
        texts([
            include_str!("../../examples/maintenance-window/cases.toml"),
            include_str!("../../examples/zone-spread/cases.toml"),
        ])
    },
    check: |data| {
        let Ok(file) = toml::from_slice::<file::File>(data) else { return false };
        file.case.into_iter().all(|case| Case::new(case.into_inner(), 1, &file.settings).is_ok())
    },
};

pub const CONFIG: Target = Target {
    name: "config",
    samples: || texts([include_str!("../../examples/deploy/kubernetes/config.json")]),
    check: |data| {
        let read = Config::parse(&String::from_utf8_lossy(data), "fuzzed.json".as_ref());
        read.inspect_err(|problem| assert!(problem.to_string().contains("fuzzed.json"))).is_ok()
    },
};

pub const FLAGS: Target = Target {
    name: "flags",
    samples: || {
        texts([
            "/ip4/10.0.0.1/tcp/1/http",
            "[::1]:80",
            "https://a.example/",
            "1h 30.5m",
            "warn,a=debug",
        ])
    },
    check: |data| {
        let text = String::from_utf8_lossy(data);
        let listen =
            text.parse::<ListenAddr>().inspect(|addr| _ = (addr.local_url(), addr.to_string()));
        let origin = text.parse::<Origin>().inspect(|origin| {
            assert_eq!(&origin.to_string().parse::<Origin>().unwrap(), origin);
        });
        let duration = parse_duration(&text).inspect(|&duration| {
            let written = format!("{}s {}ns", duration.as_secs(), duration.subsec_nanos());
            assert_eq!(parse_duration(&written), Ok(duration));
        });
        listen.is_ok() | origin.is_ok() | duration.is_ok() | parse_filter(&text).is_ok()
    },
};

pub const SCENARIO: Target = Target {
    name: "scenario",
    samples: || texts(Scenario::builtins().map(|(_, text)| text)),
    check: |data| {
        let read = Scenario::parse("fuzzed.toml", &String::from_utf8_lossy(data));
        let checked = read.and_then(|scenario| scenario.check());
        checked.inspect_err(|error| assert!(error.to_string().contains("fuzzed.toml"))).is_ok()
    },
};
