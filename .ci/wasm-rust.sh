# shellcheck shell=bash
# Sourced after lib.sh: switches to the Rust that the built-in policies are pinned to.

native_rust=$(rustc --print sysroot)/bin
wasm_rust_version=$(<policies/rust-version.txt)
if command -v micromamba >/dev/null; then
    wasm_rust=$CI_TOOLS/rust-$wasm_rust_version
    [ -x "$wasm_rust/bin/cargo" ] || micromamba create --quiet --yes --prefix "$wasm_rust" \
        -c conda-forge "rust=$wasm_rust_version" "rust-std-wasm32-unknown-unknown=$wasm_rust_version"
    export PATH=$wasm_rust/bin:$PATH
else
    rustup toolchain install "$wasm_rust_version" --profile minimal --target wasm32-unknown-unknown
    export RUSTUP_TOOLCHAIN=$wasm_rust_version
fi

# With one folder and one profile, the bindings generator is compiled once for every policy.
export CARGO_TARGET_DIR=$CI_TOOLS/policy-target

# check_rust_policy DIR: lints and tests natively, with the Rust that builds usher itself.
check_rust_policy() {
    local cargo=(env -C "$1" PATH="$native_rust:$PATH" CARGO_TARGET_DIR="$CI_TOOLS/policy-native" cargo)
    "${cargo[@]}" fmt --check
    without_warnings "${cargo[@]}" clippy --all-targets
    without_warnings "${cargo[@]}" test
}
