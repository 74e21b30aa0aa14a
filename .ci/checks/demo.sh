#!/usr/bin/env bash
# The demo's story plays to its end, and every multihash in it gets the right answer.
source "$(dirname "$0")/../lib.sh"

timeout 300 "$USHER" demo --check
