//! A policy's file, and what comes out of it.

#[path = "../../host/sandbox/src/builtin.rs"]
pub mod builtin;
#[path = "../../host/sandbox/src/error.rs"]
pub mod error;
#[path = "../../host/sandbox/src/interface.rs"]
pub mod interface;
#[path = "../../host/sandbox/src/limits.rs"]
pub mod limits;
#[path = "../../host/sandbox/src/module.rs"]
mod module;
#[path = "../../host/sandbox/src/output.rs"]
pub mod output;

use itertools::Itertools;
use usher_decision::{Choice, PlacementRequest, Ranking};
use usher_net::printable;
use wit_component::{StringEncoding, embed_component_metadata};

use self::{module::componentize, output::Output};
use crate::{Target, texts};

/// wasmtime decodes an answer, so what is left is to check its indexes: here, one for each byte.
pub const ANSWER: Target = Target {
    name: "answer",
    samples: || vec![vec![2, 0, 99, 7]],
    check: |data| {
        let candidates = vec![Default::default(); 100];
        let request = PlacementRequest { candidates, ..Default::default() };
        let choice = |&byte: &u8| Choice { candidate: byte.into(), reason: String::new() };
        let (ranked, refused) = data.split_at(data.len() / 2);
        let [ranked, refused] = [ranked, refused].map(|list| list.iter().map(choice).collect());
        let valid = Ranking { ranked, refused }.check(&request).is_ok();
        assert_eq!(valid, data.iter().all_unique() && data.iter().all(|&index| index < 100));
        valid
    },
};

pub const MODULE: Target = Target {
    name: "module",
    samples: || {
        let mut core = wat::parse_str(r#"(module (func (export "rank") (param i32)))"#).unwrap();
        let mut wit = wit_parser::Resolve::new();
        let package = wit.push_str("", "package a:b; world w { export rank: func(n: u32); }");
        let world = wit.select_world(&[package.unwrap()], None).unwrap();
        embed_component_metadata(&mut core, &wit, world, StringEncoding::UTF8, false).unwrap();
        vec![componentize(&core).unwrap().into_owned(), core]
    },
    check: |data| match componentize(data) {
        Ok(component) => {
            assert_eq!(componentize(&component).unwrap(), component);
            true
        }
        Err(error) => {
            assert_printable(&error.to_string());
            false
        }
    },
};

pub const OUTPUT: Target = Target {
    name: "output",
    samples: || texts(["Zürich\r\n\x1b[2J 東京\n".repeat(40)]),
    check: |data| {
        let mut output = Output::default();
        (0..20).for_each(|_| output.write_error(data));
        let reason = output::one_line(String::from_utf8_lossy(data).into());
        for line in output.last_words().into_iter().chain([reason]) {
            assert!(line.len() <= limits::REASON_BYTES + '…'.len_utf8());
            assert_printable(&line);
        }
        output.into_lines().iter().for_each(|line| assert_printable(line));
        true
    },
};

fn assert_printable(text: &str) {
    assert_eq!(printable(text), text);
}
