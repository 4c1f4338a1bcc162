package cli

import (
	"cmp"
	"net/url"
	"slices"

	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file drafts the Caddyfile's reverse_proxy lines.

// proxy is one reverse_proxy directive.
type proxy struct {
	// matcher is the name of its matcher, and condition is what that matches.
	matcher, condition string
	upstream           *url.URL
	grpc               bool
}

func isGRPC(e protocol.Endpoint) bool { return e.Binding == protocol.GRPC }

// proxies returns the lines that lead the calls for each endpoint to its server.
func (d *draft) proxies(agent *agentLocation, endpoints []protocol.Endpoint) (lines []string) {
	if agent.main.upstream == nil {
		return []string{"# The agent's host:port.", "reverse_proxy " + d.variable("upstream")}
	}
	proxies := proxiesFor(agent, endpoints)
	severalAddresses := slices.ContainsFunc(proxies, func(p proxy) bool { return fetch.HostPort(p.upstream) != fetch.HostPort(proxies[0].upstream) })
	if severalAddresses {
		lines = append(lines, "# `transport a2a` says that a proxy leads to the agent, so it may carry the gateway's credentials.")
	}
	for n, p := range proxies {
		directive := "reverse_proxy "
		if n < len(proxies)-1 { // the last proxy takes all other calls
			lines = append(lines, p.matcher+" "+p.condition)
			directive += p.matcher + " "
		}
		directive += d.token(p.upstreamArgument())
		if severalAddresses {
			lines = append(lines, directive+" {", "transport a2a", "}")
		} else {
			lines = append(lines, directive)
		}
	}
	return lines
}

// proxiesFor returns as few proxies as serve the endpoints, in the order in which they match.
func proxiesFor(agent *agentLocation, endpoints []protocol.Endpoint) (proxies []proxy) {
	grpcUpstreams := map[protocol.Version]*url.URL{}
	hasJSON := len(endpoints) == 0 // the draft then guesses a JSON-RPC interface
	for _, e := range endpoints {
		if isGRPC(e) {
			grpcUpstreams[e.Version] = agent.grpc[e.Version].upstream
		} else {
			hasJSON = true
		}
	}
	if v1, v03 := grpcUpstreams[protocol.V1], grpcUpstreams[protocol.V03]; v1 != nil || v03 != nil {
		if v1 != nil && v03 != nil {
			proxies = append(proxies, proxy{matcher: "@grpc03", condition: "path " + protocol.V03.Traits().GRPCService + "*", upstream: v03, grpc: true})
		}
		proxies = append(proxies, proxy{matcher: "@grpc", condition: "protocol grpc", upstream: cmp.Or(v1, v03), grpc: true})
	}
	if hasJSON {
		proxies = append(proxies, proxy{upstream: agent.main.upstream})
	}
	// Each proxy matches a part of what the next one matches, so of two with one upstream the later is enough.
	slices.Reverse(proxies)
	proxies = slices.CompactFunc(proxies, func(a, b proxy) bool { return a.upstreamArgument() == b.upstreamArgument() })
	slices.Reverse(proxies)
	return proxies
}

// upstreamArgument returns the upstream as reverse_proxy takes it. gRPC needs HTTP/2, which
// Caddy speaks without TLS only to an h2c:// upstream.
func (p proxy) upstreamArgument() string {
	switch {
	case p.upstream.Scheme == "https":
		return p.upstream.String()
	case p.grpc:
		return "h2c://" + fetch.HostPort(p.upstream)
	}
	return fetch.HostPort(p.upstream)
}
