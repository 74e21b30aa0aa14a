# shellcheck shell=bash
# Sourced by .ci/run and by each check, so that a check also runs alone.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Tools and scratch builds stay outside the checkout, and are reused by later runs.
export CI_TOOLS="${CI_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/usher-ci}"
export USHER="${USHER:-$PWD/target/debug/usher}"
mkdir -p "$CI_TOOLS"
export CARGO_BUILD_WARNINGS=deny

# without_warnings COMMAND...: fails if it prints a warning. CARGO_BUILD_WARNINGS lets some of
# Cargo's own pass, such as a misspelt key in a manifest, and the Rust of the policies ignores it.
without_warnings() {
    {
        CARGO_TERM_COLOR=never "$@" 2>&1 >&3 | awk '
            { print; fflush() }
            /^warning: / && !/spurious network error/ { warned = 1 }
            END { if (warned) print "A warning fails this check."; exit warned }
        ' >&2
    } 3>&1
}

# need_debian COMMAND [PACKAGE...]: installs the packages (or COMMAND itself) unless COMMAND exists.
need_debian() {
    command -v "$1" >/dev/null && return
    local root=()
    [ "$(id -u)" = 0 ] || root=(sudo)
    [ $# = 1 ] || shift
    "${root[@]}" apt-get update -qq
    "${root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}
