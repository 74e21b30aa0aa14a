#!/usr/bin/env bash
# Follows docs/policy-tutorial.md to the letter, with usher installed outside the checkout.
source "$(dirname "$0")/../lib.sh"
source "$(dirname "$0")/../wasm-rust.sh"
need_debian curl

work=$(mktemp -d)
trap 'jobs -p | xargs -r kill 2>/dev/null || true; wait; cat "$work/transcript"; rm -rf "$work"' EXIT
mkdir "$work/bin" "$work/desk"
cp "$USHER" "$work/bin/usher"
export PATH=$work/bin:$PATH XDG_CACHE_HOME=$work/cache

# A block marked `sh` is run, and one marked `file=PATH` is saved there.
awk '
    /^```sh$/ { ending = "pause"; next }
    /^```[a-z]+ file=/ { sub(/.*file=/, ""); print "cat >" $0 " <<\\END"; ending = "END"; next }
    /^```$/ { if (ending) print ending; ending = ""; next }
    ending
' docs/policy-tutorial.md >"$work/tutorial.sh"

# A reader takes a moment between blocks, in which a running host finishes what it was doing.
pause() {
    [ -n "${USHER_CONFIG:-}" ] || return 0
    for _ in $(seq 300); do
        [ -n "$(jobs -rp)" ] || return 0
        usher status --json 2>/dev/null | python3 -c '
import json, sys
status = json.load(sys.stdin)
busy = any(status["totals"][key] for key in ("waiting", "queued", "in_progress"))
sys.exit(busy or any(indexer["state"] != "open" for indexer in status["indexers"]))
' 2>/dev/null && return
        sleep 0.2
    done
    tail ./*.log >&2
    return 1
}

cd "$work/desk"
# shellcheck source=/dev/null
source "$work/tutorial.sh" >"$work/transcript"

for expected in \
    '1 decision: 0 the same, 1 different, 0 failed' \
    'b +chosen +in the home zone' \
    'log: looking for a place in us' \
    'builtin:least-assigned .* now makes placement decisions' \
    'a +refused.* +listed in avoid' \
    'b +refused.* +listed in avoid'; do
    grep -Eq "$expected" "$work/transcript" || {
        echo "The tutorial's output has no line like: $expected" >&2
        exit 1
    }
done
