#!/usr/bin/env bash
# Fails if an exported Go name of a released commit is gone or has changed.
set -euo pipefail
cd "$(dirname "$0")/.."
. tests/setup.sh

# Add a commit when it is released with new exported names.
released=(16fcd6c cf92972)
apidiff_version=v0.0.0-20260908205506-85c1c2202aba

GOBIN=$PWD/bin go install "golang.org/x/exp/cmd/apidiff@$apidiff_version"
apidiff=$PWD/bin/apidiff
module=$(go list -m)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$apidiff" -m -w "$work/current" "$module"
for commit in "${released[@]}"; do
	if ! git cat-file -e "$commit" 2>/dev/null; then
		echo "The released commit $commit is not in this checkout. Use a whole clone: git fetch --unshallow" >&2
		exit 1
	fi
	mkdir "$work/$commit"
	git archive "$commit" | tar -x -C "$work/$commit"
	(cd "$work/$commit" && "$apidiff" -m -w "$work/released" "$module")
	# apidiff exits with 0 whatever it finds, and reports each package that it ignores.
	broken=$("$apidiff" -m -incompatible "$work/released" "$work/current" 2>&1 | sed '/^Ignoring internal package/d')
	if [ -n "$broken" ]; then
		printf 'Programs written against %s would break:\n%s\n' "$commit" "$broken" >&2
		exit 1
	fi
done
