#!/usr/bin/env bash
# The SDK and the built-in policies pass their tests, and the committed modules match their source.
source "$(dirname "$0")/../lib.sh"
source "$(dirname "$0")/../wasm-rust.sh"

cargo fetch --quiet --locked --manifest-path policies/Cargo.toml
check_rust_policy policies

built=$(mktemp -d)
trap 'rm -rf "$built"' EXIT
without_warnings policies/build.sh "$built"
if ! diff --recursive --brief policies/built "$built"; then
    echo "policies/built is out of date: run policies/build.sh, and commit what it changes." >&2
    exit 1
fi
