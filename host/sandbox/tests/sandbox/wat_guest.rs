//! Placement policies of a few lines of WAT, built as cargo would build them.

use serde_json::Value;
use usher_decision::Ranking;
use usher_sandbox::{Call, LoadError, Policy, WIT, WIT_VERSION};
use wit_component::{StringEncoding, embed_component_metadata};

use crate::{SANDBOX, among};

/// A policy that, unless told otherwise, describes itself with empty strings and ranks nothing.
pub(crate) struct WatGuest {
    /// Its copy of the package.
    pub(crate) wit: String,
    pub(crate) version: &'static str,
    /// Further packages, and what its world imports from them.
    pub(crate) packages: &'static str,
    pub(crate) world: &'static str,
    /// Imports, data and globals.
    pub(crate) fields: &'static str,
    /// Runs before `rank` returns the answer at address 64. Addresses from 128 to 4096 are free.
    pub(crate) rank: &'static str,
}

impl Default for WatGuest {
    fn default() -> Self {
        let (wit, version) = (WIT.to_owned(), WIT_VERSION);
        Self { wit, version, packages: "", world: "", fields: "", rank: "" }
    }
}

impl WatGuest {
    pub(crate) fn module(&self) -> Vec<u8> {
        let Self { wit, version, packages, world, fields, rank } = self;
        let mut module = wat::parse_str(format!(
            r#"(module {fields}
                (memory (export "memory") 1)
                (global $free (mut i32) (i32.const 4096))
                (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32)
                    (global.get $free)
                    (i32.and (i32.add (local.get 3) (i32.const 7)) (i32.const -8))
                    (global.set $free (i32.add (global.get $free))))
                (func (export "usher:policy/about@{version}#describe") (result i32) (i32.const 0))
                (func (export "usher:policy/about@{version}#validate") (param i32 i32) (result i32)
                    (i32.const 0))
                (func $rank (export "usher:policy/placement@{version}#rank") (param i32) (result i32)
                    {rank}
                    (i32.const 64)))"#
        ))
        .unwrap();

        let mut resolve = wit_parser::Resolve::new();
        resolve.push_str("policy.wit", &wit.replace(WIT_VERSION, version)).unwrap();
        let guest = format!(
            "package test:guest;
            world guest {{ include usher:policy/placement-policy@{version}; {world} }}
            {packages}"
        );
        let package = resolve.push_str("guest.wit", &guest).unwrap();
        let world = resolve.select_world(&[package], None).unwrap();
        embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8, false)
            .unwrap();
        module
    }

    pub(crate) fn load(&self) -> Result<Policy, LoadError> {
        SANDBOX.load(&self.module(), &Value::Null)
    }

    pub(crate) fn call(&self) -> Call<Ranking> {
        self.load().unwrap().place(&among(&["a"]))
    }
}
