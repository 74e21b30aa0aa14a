# shellcheck shell=bash
# Sourced by .ci/run and by each check, so that a check also runs alone.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Tools and scratch builds stay outside the checkout, and are reused by later runs.
export CI_TOOLS="${CI_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/usher-ci}"
export USHER="${USHER:-$PWD/target/debug/usher}"
mkdir -p "$CI_TOOLS"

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
