#!/usr/bin/env bash
# tests/run.sh [--all] [go test arguments], as in: tests/run.sh -run Bridge
# Sets up what the tests need, and runs them. --all adds what takes long: the race
# detector, the tests that need a build, a browser or much data, the checks of deploy/, and the soak test.
set -euo pipefail
cd "$(dirname "$0")/.."
. tests/setup.sh

need redis-server redis-server
need npm npm
need curl curl
need jq jq
[ "$(uname)" != Linux ] || need prlimit util-linux
[ tests/js/node_modules/.package-lock.json -nt tests/js/package-lock.json ] ||
	(cd tests/js && npm ci --ignore-scripts --no-audit --no-fund --loglevel error)

# Most tests wait for a process, so more of them run at once than there are cores. .ci/run vets.
flags=(-count 1 -timeout 45m -vet off -p 4 -parallel 4)
build=()
if [ "${1:-}" = --all ]; then
	shift
	[ -n "${CHROMIUM:-}" ] || need chromium chromium
	need git git
	need gcc gcc # the race detector needs cgo
	if [ "$(uname)" = Linux ]; then
		need systemd-analyze systemd
		need_promtool
	fi
	export CGO_ENABLED=1 A2A_TEST_ALL=1
	flags+=(-race -p 2 -parallel 2)
	build=(-race)
else
	export GOGC=${GOGC:-400} # Each of the many short processes would spend a quarter of its time on collecting.
fi
export A2A_TEST_BINARY=$PWD/bin/test${build[*]:-}/caddy
go build ${build[@]+"${build[@]}"} -o "$A2A_TEST_BINARY" ./cmd/caddy
go test "${flags[@]}" "$@" ./...
