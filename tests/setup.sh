# shellcheck shell=bash
# Shared by the scripts that test and measure.

# These are xcaddy's settings. With the same ones, Caddy is compiled once for all.
export CGO_ENABLED=0 GOFLAGS="-trimpath -tags=nobadger,nomysql,nopgx ${GOFLAGS:-}"
PATH=$PATH:/usr/sbin

# need installs a missing program from Debian's packages, or says what to install.
need() { # program, package
	command -v "$1" >/dev/null && return
	local sudo=
	[ "$(id -u)" = 0 ] || sudo="sudo -n"
	if command -v apt-get >/dev/null && $sudo true 2>/dev/null; then
		echo "Installing $2" >&2
		$sudo apt-get update -qq || true # an unrelated source may be broken
		$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$2" >/dev/null && return
	fi
	echo "$1 is needed. Install it, on Debian or Ubuntu with: sudo apt-get install $2" >&2
	exit 1
}
