#!/usr/bin/env bash
# Measures the gateway beside its peers, and prints medians as Markdown. It needs
# Linux and two cores. Flags: -rounds 40, -time 400ms, -only <regexp for a table's title>,
# -rows <regexp for a row's name>, -against <absolute path of another build, to measure beside this one>,
# -profiles <absolute path of a directory for each row's profiles>
set -euo pipefail
cd "$(dirname "$0")/../.."
. tests/setup.sh

need wrk wrk
need haproxy haproxy
need redis-server redis-server
need taskset util-linux
if [ "$(ulimit -Hn)" -lt 12000 ] && ! ulimit -n 12000; then
	echo "5,000 streams need 12,000 open files. Raise the hard limit, ulimit -Hn." >&2
	exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
go build -o "$work" ./cmd/caddy ./tests/bench
cp tests/bench/load.lua "$work"
(cd "$work" && ./bench "$@")
