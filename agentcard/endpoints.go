package agentcard

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/base/address"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file chooses the interfaces of a card that a gateway can publish.

// Interface is one of a card's interfaces, and the server that the card names for it.
type Interface struct {
	protocol.Endpoint
	// Origin has only a scheme and a host. The scheme is empty for a gRPC interface that is
	// written as host:port, which does not say whether the server has TLS.
	Origin *url.URL
}

// IsAt reports whether the interface is on the host and port of a URL. All spellings of
// loopback are one host, and an unspecified address such as 0.0.0.0 stands for any host.
func (i Interface) IsAt(u *url.URL) bool {
	host, port, _ := net.SplitHostPort(address.Listener(i.Origin))
	otherHost, otherPort, _ := net.SplitHostPort(address.Listener(u))
	anyHost := net.ParseIP(i.Origin.Hostname()).IsUnspecified() || net.ParseIP(u.Hostname()).IsUnspecified()
	return port == otherPort && (host == otherHost || anyHost)
}

// Interfaces returns the card's interfaces, in order.
func (c *Card) Interfaces() (all []Interface) {
	for _, declared := range c.GetSupportedInterfaces() {
		e := protocol.Endpoint{Binding: protocol.Binding(declared.GetProtocolBinding()), Version: protocol.Version(declared.GetProtocolVersion()), Tenant: declared.GetTenant()}
		u := parseInterfaceURL(declared.GetUrl(), e.Binding)
		if e.Binding != protocol.GRPC {
			e.Path, e.Query = cmp.Or(u.EscapedPath(), "/"), strings.ReplaceAll(u.RawQuery, " ", "%20")
		} else if !fetch.IsURL(declared.GetUrl()) {
			u.Scheme = ""
		}
		all = append(all, Interface{e, &url.URL{Scheme: u.Scheme, Host: u.Host}})
	}
	return all
}

// MainInterface returns the interface whose server a gateway with one upstream is taken to
// reach, and false if the card has no interface.
//
// JSON-RPC and HTTP+JSON come before gRPC, which SDKs often serve on ports of its own. Among
// those, an interface at one of agentURLs comes first, and then the card's order decides.
// agentURLs are where the agent is known to be, such as the URL that served the card. Any
// that is no URL, such as the name of a file, is ignored.
func (c *Card) MainInterface(agentURLs ...string) (Interface, bool) {
	candidates := slices.DeleteFunc(c.Interfaces(), func(i Interface) bool { return i.Binding == protocol.GRPC })
	if len(candidates) == 0 {
		candidates = c.Interfaces()
	}
	if len(candidates) == 0 {
		return Interface{}, false
	}
	for _, text := range agentURLs {
		u, err := url.Parse(text)
		if err != nil || !fetch.IsURL(text) {
			continue
		}
		if n := slices.IndexFunc(candidates, func(i Interface) bool { return i.IsAt(u) }); n >= 0 {
			return candidates[n], true
		}
	}
	return candidates[0], true
}

// Endpoints returns the interfaces that a gateway at publicURL can front with one upstream:
// those on the host and port of the [Card.MainInterface] for agentURLs. It returns a warning
// for each interface that it leaves out.
func (c *Card) Endpoints(publicURL *url.URL, agentURLs ...string) (endpoints []protocol.Endpoint, dropped []Finding) {
	main, _ := c.MainInterface(agentURLs...)
	return c.ReachableEndpoints(publicURL, func(i Interface) bool { return i.IsAt(main.Origin) })
}

// ReachableEndpoints is [Card.Endpoints] for a gateway whose upstreams are known. The
// function reaches reports whether one of them serves an interface.
func (c *Card) ReachableEndpoints(publicURL *url.URL, reaches func(Interface) bool) (endpoints []protocol.Endpoint, dropped []Finding) {
	for n, i := range c.Interfaces() {
		e := i.Endpoint
		// A card may name the gateway's address already. The agent's own path lacks its prefix.
		rest, hasPrefix := strings.CutPrefix(e.Path, publicURL.EscapedPath())
		if e.Binding != protocol.GRPC && hasPrefix && fetch.SameOrigin(i.Origin, publicURL) && (rest == "" || rest[0] == '/') {
			e.Path = cmp.Or(rest, "/")
		}

		dropReason := e.Validate()
		switch {
		case dropReason != nil:
		case e.Binding == protocol.GRPC && publicURL.Path != "":
			dropReason = errors.New("gRPC clients cannot use the path in public_url; give the agent a host of its own")
		case !reaches(i):
			dropReason = fmt.Errorf("this %s interface is at %s, apart from those that are published; to publish it, proxy it there, list every interface in the Caddyfile and add `%s`",
				e.Binding, i.Origin.Host, strings.TrimSpace(fmt.Sprintf("interface %s %s %s", e.Binding, e.Version, e.Path)))
		case slices.ContainsFunc(endpoints, func(earlier protocol.Endpoint) bool { return differOnlyInQuery(earlier, e) }):
			dropReason = errors.New("only its query tells it from an earlier one, and clients do not choose the query")
		}
		if dropReason != nil {
			dropped = append(dropped, Finding{Warning, indexPath("supportedInterfaces", n), "is not published: " + dropReason.Error()})
		} else if !slices.Contains(endpoints, e) {
			endpoints = append(endpoints, e)
		}
	}
	return endpoints, dropped
}

func differOnlyInQuery(a, b protocol.Endpoint) bool {
	differs := a.Query != b.Query
	a.Query = b.Query
	return differs && a == b
}
