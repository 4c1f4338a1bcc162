#!/usr/bin/env bash
# Fails if a Go name that the released manual shows is gone or has changed.
set -euo pipefail
cd "$(dirname "$0")/.."
. tests/setup.sh

# The latest release.
released=6a2f617
# The manual shows these packages: the one that xcaddy imports, the one that `go install`
# builds, and the interface for kinds of agent_auth.
packages=(. ./cmd/caddy ./agentauth)
apidiff_version=v0.0.0-20260908205506-85c1c2202aba

if ! git cat-file -e "$released" 2>/dev/null; then
	echo "The released commit $released is not in this checkout. Use a whole clone: git fetch --unshallow" >&2
	exit 1
fi
GOBIN=$PWD/bin go install "golang.org/x/exp/cmd/apidiff@$apidiff_version"
apidiff=$PWD/bin/apidiff
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/tree"
git archive "$released" | tar -x -C "$work/tree"

expect_none() { # the breaking changes
	[ -z "$1" ] && return
	printf 'Programs that follow the manual of %s would break:\n%s\n' "$released" "$1" >&2
	exit 1
}

import_paths() { go list -f '{{.ImportPath}}, package {{.Name}}' "${packages[@]}"; }
released_paths=$(cd "$work/tree" && import_paths)
current_paths=$(import_paths)
expect_none "$(diff <(echo "$released_paths") <(echo "$current_paths"))"

# Only agentauth exports names. apidiff exits with 0 whatever it finds.
(cd "$work/tree" && "$apidiff" -w "$work/released" ./agentauth)
"$apidiff" -w "$work/current" ./agentauth
changes=$("$apidiff" -incompatible "$work/released" "$work/current")
expect_none "$changes"
