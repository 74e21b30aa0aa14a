#!/usr/bin/env bash
# The dashboard lints, type-checks against the host's OpenAPI description, and works in Chromium.
source "$(dirname "$0")/../lib.sh"

need_debian chromium chromium fonts-dejavu-core
cd tests/dashboard
npm ci --no-audit --no-fund --loglevel=error
npm run --silent lint
npm run --silent types
npm test --silent
