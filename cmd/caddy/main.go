// Command caddy is Caddy with its standard modules and the A2A gateway.
package main

import (
	_ "time/tzdata" // as in Caddy's own binary

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/caddya2a/caddy-a2a"
)

func main() {
	caddycmd.Main()
}
