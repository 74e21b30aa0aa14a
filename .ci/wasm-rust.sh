# shellcheck shell=bash
# Sourced after lib.sh: switches to the Rust that the built-in policies are pinned to.

wasm_rust_version=$(<policies/rust-version.txt)
if command -v micromamba >/dev/null; then
    wasm_rust=$CI_TOOLS/rust-$wasm_rust_version
    [ -x "$wasm_rust/bin/cargo" ] || micromamba create --quiet --yes --prefix "$wasm_rust" \
        -c conda-forge "rust=$wasm_rust_version" "rust-std-wasm32-unknown-unknown=$wasm_rust_version"
    export PATH=$wasm_rust/bin:$PATH
else
    rustup toolchain install "$wasm_rust_version" --profile minimal \
        --component clippy,rustfmt --target wasm32-unknown-unknown
    export RUSTUP_TOOLCHAIN=$wasm_rust_version
fi

# With one folder and one profile, the bindings generator is compiled once for every policy.
export CARGO_TARGET_DIR=$CI_TOOLS/policy-target

# check_rust_policy DIR
check_rust_policy() (
    cd "$1" || exit
    cargo fmt --check
    cargo clippy --quiet --release --all-targets -- -D warnings
    cargo test --quiet --release --config profile.release.lto=false
)
