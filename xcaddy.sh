#!/usr/bin/env bash
# ./xcaddy.sh [xcaddy build arguments]   builds bin/caddy with this module
# ./xcaddy.sh demo                       builds it, and runs it before an example agent
set -euo pipefail
cd "$(dirname "$0")"

xcaddy_version=v0.4.5

build() {
	command -v go >/dev/null || { echo "Go is needed: https://go.dev/dl/" >&2; exit 1; }
	mkdir -p bin
	# Without a version, Go would look the module up instead of using this checkout.
	go run "github.com/caddyserver/xcaddy/cmd/xcaddy@$xcaddy_version" build \
		"$(go list -m -f '{{.Version}}' github.com/caddyserver/caddy/v2)" \
		--with "$(go list -m)@v0.0.0=." --output bin/caddy "$@"
}

listening() { (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

free_port() {
	local port=$1
	while listening "$port"; do port=$((port + 1)); done
	echo "$port"
}

await_port() { # port, process
	for _ in $(seq 300); do
		listening "$1" && return
		kill -0 "$2" 2>/dev/null || break
		sleep 0.1
	done
	echo "The demo did not start:" >&2
	cat "$state/log" >&2
	exit 1
}

stop() {
	trap '' INT TERM
	for pid in $pids; do kill "$pid" 2>/dev/null || true; done
	wait
	rm -rf "$state"
}

demo() {
	echo "Building Caddy; the first time takes a few minutes." >&2
	build
	CGO_ENABLED=0 go build -trimpath -o bin/agent ./examples/agent

	state=$(mktemp -d) pids=
	trap stop EXIT
	trap 'exit 0' INT TERM

	local agent_port
	agent_port=$(free_port "${A2A_AGENT_PORT:-9000}")
	bin/agent -listen "127.0.0.1:$agent_port" >>"$state/log" 2>&1 &
	pids=$!
	await_port "$agent_port" $!

	A2A_PORT=$(free_port "${A2A_PORT:-8080}")
	A2A_DEMO_KEY=$(bin/caddy a2a apikey demo 2>/dev/null | sed -n 's/^key: *//p')
	export A2A_PORT A2A_DEMO_KEY
	local admin=unix/$state/admin.sock
	A2A_AGENT=127.0.0.1:$agent_port A2A_ADMIN=$admin XDG_DATA_HOME=$state XDG_CONFIG_HOME=$state \
		bin/caddy run --config Caddyfile.example --adapter caddyfile >>"$state/log" 2>&1 &
	local caddy=$!
	pids="$caddy $pids"
	await_port "$A2A_PORT" $caddy

	local url=http://127.0.0.1:$A2A_PORT
	local a2a
	a2a="$(printf %q "$PWD/bin/caddy") a2a"
	local key="-H 'X-API-Key: $A2A_DEMO_KEY'"
	cat <<EOF

The gateway is at $url, and logs to $state/log. In another terminal:

# The signed card, and a check of its signature
curl $url/.well-known/agent-card.json
$a2a verify $url

# Without the key, a message is refused
$a2a send $url 'hello gateway'

# With the key, the agent answers
$a2a send $url 'hello gateway' $key

# What the card does not declare is refused
curl $url/rest/extendedAgentCard $key -H 'A2A-Version: 1.0'

# The gateway's state
$a2a status --address $(printf %q "$admin")

# In a browser: the agent's skills, and how to call it with curl
$url/agents

# For the config of an MCP client
{"mcpServers": {"parrot": {"type": "http", "url": "$url/mcp", "headers": {"X-API-Key": "$A2A_DEMO_KEY"}}}}

Ctrl-C stops the demo.
EOF
	wait $caddy
}

if [ "${1:-}" = demo ]; then demo; else build "$@"; fi
