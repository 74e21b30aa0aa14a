#!/usr/bin/env bash
# Builds every policy in this folder into built/, or into the folder given. The bytes are the same
# from any checkout, given the version of Rust in rust-version.txt.
set -euo pipefail

policies=$(cd "$(dirname "$0")" && pwd)
output=${1:-$policies/built}
version=$(<"$policies/rust-version.txt")

if [[ -z ${USHER:-} ]]; then
    cargo build --quiet --manifest-path "$policies/../Cargo.toml"
    USHER=${CARGO_TARGET_DIR:-$policies/../target}/debug/usher
fi

if [[ $(rustc --version) != "rustc $version "* ]]; then
    export RUSTUP_TOOLCHAIN=$version
fi
if [[ $(rustc --version) != "rustc $version "* ]]; then
    echo "The built-in policies need Rust $version:" >&2
    echo "    rustup toolchain install $version --target wasm32-unknown-unknown" >&2
    exit 1
fi
# These would replace the flags that keep this machine's paths out of the modules.
unset RUSTFLAGS CARGO_ENCODED_RUSTFLAGS
export CARGO_INCREMENTAL=0 CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$policies/target}

# Cargo obeys a .cargo/config.toml in any folder above the checkout, so build a copy elsewhere.
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
tar -C "$policies/.." --exclude=policies/target -cf - policies wit | tar -C "$copy" -xmf -

for manifest in "$copy"/policies/*/Cargo.toml; do
    crate=$(dirname "$manifest")
    if [[ $crate != */sdk ]]; then
        "$USHER" policy build "$crate" --output "$output/$(basename "$crate").wasm"
    fi
done
cp "$copy/policies/Cargo.lock" "$policies"
