# shellcheck shell=bash
# Shared by the scripts that test and measure.

# These are xcaddy's settings. With the same ones, Caddy is compiled once for all.
export CGO_ENABLED=0 GOFLAGS="-trimpath -tags=nobadger,nomysql,nopgx ${GOFLAGS:-}"
PATH=$PATH:/usr/sbin:$PWD/bin/tools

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

# need_promtool takes promtool out of Debian's package, as installing that would start a server.
need_promtool() {
	command -v promtool >/dev/null && return
	local work
	work=$(mktemp -d)
	mkdir -p bin/tools "$work/lists/partial"
	echo "Unpacking promtool into bin/tools" >&2
	local apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
	"${apt[@]}" update || true # an unrelated source may be broken
	# Before Debian 13, the program is in the server's package.
	(cd "$work" && { "${apt[@]}" download promtool 2>/dev/null || "${apt[@]}" download prometheus; } && dpkg -x ./*.deb .) &&
		mv "$work/usr/bin/promtool" bin/tools
	rm -rf "$work"
	command -v promtool >/dev/null || { echo "promtool is needed. It comes with Prometheus." >&2; exit 1; }
}
