package gateway

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// checkOrigin refuses an MCP request from a web page that is not allowed, as MCP demands.
// The Host header has no part in this, since a page that rebinds its name controls both.
// A page that is allowed gets the header fields that its browser asks for.
func (g *Gateway) checkOrigin(response http.Header, r *http.Request) (isPreflight bool, _ *protocol.Error) {
	origins := r.Header["Origin"]
	if origins == nil {
		return false, nil
	}
	if len(origins) != 1 || !slices.Contains(g.MCP.Origins, strings.ToLower(origins[0])) {
		return false, protocol.Errorf(protocol.Unauthorized, "web pages from this origin may not use this MCP server").
			Because(fmt.Errorf("the origin is %.200q; to allow it, name it with `origin` in the block of `mcp`", strings.Join(origins, ", ")))
	}
	response.Add("Vary", "Origin")
	response.Set("Access-Control-Allow-Origin", origins[0])
	if r.Method != http.MethodOptions {
		response.Set("Access-Control-Expose-Headers", "WWW-Authenticate, Retry-After, "+requestIDHeader)
		return false, nil
	}
	response.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	response.Set("Access-Control-Allow-Headers", "*, Authorization")
	response.Set("Access-Control-Max-Age", "600")
	return true, nil
}
