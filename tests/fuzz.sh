#!/usr/bin/env bash
# Runs every fuzz target for a time (default 10m), two at once. Go writes what a
# target finds to its package's testdata/fuzz, where it stays as a seed.
# Shrinking inputs is kept short, or it would take most of the time.
set -euo pipefail
cd "$(dirname "$0")/.."

grep -r --include='*_test.go' -oE '^func Fuzz\w+' . | sed -E 's|/[^/]+:func | |' |
	FUZZ_TIME=${1:-10m} xargs -L1 -P2 bash -c \
		'go test "$0" -run "^$" -fuzz "^$1\$" -fuzztime "$FUZZ_TIME" -fuzzminimizetime 1s -parallel 1 2>&1 | tail -n 12 | sed "s/^/$1: /"; exit "${PIPESTATUS[0]}"'
