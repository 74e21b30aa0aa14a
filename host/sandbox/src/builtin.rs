//! The policies that ship inside the binary. `policies/build.sh` builds their files.

macro_rules! builtin {
    ($name:literal) => {
        ($name, include_bytes!(concat!("../../../policies/built/", $name, ".wasm")))
    };
}

const BUILTINS: &[(&str, &[u8])] = &[
    builtin!("least-assigned"),
    builtin!("balanced"),
    builtin!("watermark"),
    builtin!("forecast"),
];

/// What may follow `builtin:`.
pub fn builtin_names() -> impl Iterator<Item = &'static str> {
    BUILTINS.iter().map(|(name, _)| *name)
}

pub(crate) fn builtin(name: &str) -> Option<&'static [u8]> {
    BUILTINS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, module)| *module)
}
