//! Code generated from the WIT package. Each optional interface has a module of its own, named
//! after its trait, so that a policy exports only the ones that it lists.

#![allow(missing_docs, non_snake_case)]

wit_bindgen::generate!({
    path: "../../wit",
    world: "base",
    pub_export_macro: true,
    export_macro_name: "export",
    generate_unused_types: true,
    additional_derives: [Default, PartialEq],
    additional_derives_ignore: ["cause", "indexer-state", "stance"],
});

macro_rules! optional_interface {
    ($module:ident, $world:literal) => {
        pub mod $module {
            wit_bindgen::generate!({
                path: "../../wit",
                inline: $world,
                pub_export_macro: true,
                export_macro_name: "export",
                generate_all,
                with: { "usher:policy/types@1.0.0": crate::bindings::usher::policy::types },
            });
        }
    };
}

optional_interface!(
    Placement,
    "package usher:sdk; world placing { export usher:policy/placement@1.0.0; }"
);
optional_interface!(
    Freeze,
    "package usher:sdk; world freezing { export usher:policy/freeze@1.0.0; }"
);
optional_interface!(
    Rebalance,
    "package usher:sdk; world rebalancing { export usher:policy/rebalance@1.0.0; }"
);
