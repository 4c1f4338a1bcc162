#!/usr/bin/env bash
# Sets up what the tests need, and runs them all with the race detector.
# Arguments go to `go test`, as in: tests/run.sh -run Bridge
set -euo pipefail
cd "$(dirname "$0")/.."
. tests/setup.sh

need redis-server redis-server
need npm npm
need git git
need curl curl
need gcc gcc # for the race detector
(cd tests/js && npm ci --ignore-scripts --no-audit --no-fund --loglevel error)

A2A_TEST_BUILDS=1 go test -race -timeout 45m -count 1 "$@" ./...
