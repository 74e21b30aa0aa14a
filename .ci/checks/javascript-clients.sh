#!/usr/bin/env bash
# A chain signed by @web3-storage/ipni is indexed, and Helia's delegated routing client reads it back.
source "$(dirname "$0")/../lib.sh"

need_debian npm
project=$CI_TOOLS/javascript-clients
mkdir -p "$project"
cp tests/javascript/* "$project"
cd "$project"
npm install --no-audit --no-fund --no-package-lock --loglevel=error
npm run --silent check
timeout 120 npm test --silent
