package cli

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strings"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/internal/base/address"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file works out the addresses at which the gateway reaches an agent. They can differ
// from those in the card, which often names what the agent listens on, such as 0.0.0.0.

// server is one of the agent's servers.
type server struct {
	// named is its address in the card.
	named *url.URL
	// upstream is the origin at which the gateway reaches it.
	upstream *url.URL
}

// agentLocation says where the gateway reaches each of an agent's interfaces.
type agentLocation struct {
	// main has the card's main interface. Its upstream is nil if nothing says where the agent is.
	main server
	// grpc has the server for each version of gRPC that can be reached.
	grpc map[protocol.Version]server
	// servesCard says that the card was fetched from the main upstream.
	servesCard bool
}

// locateAgent takes the agent's address from the flag --upstream, or else from the card's
// location, or else from the card.
func locateAgent(card *agentcard.Card, cardLocation, upstreamFlag string) (*agentLocation, error) {
	cardOrigin, upstream := originOf(cardLocation), originOf(upstreamFlag)
	if u, _ := url.Parse(upstreamFlag); upstreamFlag != "" && (upstream == nil || strings.Trim(u.Path, "/") != "") {
		return nil, errors.New("--upstream must be an http:// or https:// URL without a path; the card gives the paths")
	}
	main, hasInterface := card.MainInterface(upstreamFlag, cardLocation)
	switch {
	case upstream != nil:
	case hasInterface && (cardOrigin == nil || main.Binding == protocol.GRPC):
		// The URL of a card says nothing about the port of a gRPC server.
		upstream = namedUpstream(main, cardOrigin)
	default:
		upstream = cardOrigin
	}

	agent := &agentLocation{
		main:       server{main.Origin, upstream},
		grpc:       map[protocol.Version]server{},
		servesCard: cardOrigin != nil && fetch.SameOrigin(cardOrigin, upstream),
	}
	for _, i := range card.Interfaces() {
		if i.Binding != protocol.GRPC || i.Validate() != nil {
			continue
		}
		if _, found := agent.grpc[i.Version]; i.IsAt(main.Origin) {
			agent.grpc[i.Version] = agent.main
		} else if !found && agent.main.hasNeighbour(i) {
			agent.grpc[i.Version] = server{i.Origin, upstreamOnHost(upstream, i)}
		}
	}
	return agent, nil
}

// reaches reports whether one of the agent's upstreams serves an interface.
func (a *agentLocation) reaches(i agentcard.Interface) bool {
	if i.Binding != protocol.GRPC {
		return i.IsAt(a.main.named)
	}
	s, found := a.grpc[i.Version]
	return found && i.IsAt(s.named)
}

func (a *agentLocation) usesPort(port string) bool {
	for _, s := range a.grpc {
		if portOf(s.upstream) == port {
			return true
		}
	}
	return a.main.upstream != nil && portOf(a.main.upstream) == port
}

// hasNeighbour reports whether a gRPC interface can be taken to be on another port of this
// server's upstream. A card cannot lead calls, and so the gateway's credential, to another
// host or away from TLS. And if the server is not reached on the port that the card names,
// then ports are mapped on the way, and the port for gRPC is not known.
func (s server) hasNeighbour(i agentcard.Interface) bool {
	losesTLS := s.upstream.Scheme == "https" && i.Origin.Scheme == "http"
	return i.IsAt(withPort(s.named, portOf(i.Origin))) && portOf(s.upstream) == portOf(s.named) && !losesTLS
}

// namedUpstream returns the upstream at the address that the card names for an interface.
// cardOrigin is nil for a card in a file.
func namedUpstream(i agentcard.Interface, cardOrigin *url.URL) *url.URL {
	port := portOf(i.Origin)
	// In a card that was fetched, loopback is that of the host which served the card.
	if cardOrigin != nil && (i.IsAt(withPort(cardOrigin, port)) || i.IsAt(&url.URL{Host: "localhost:" + port})) {
		return upstreamOnHost(cardOrigin, i)
	}
	upstream := *i.Origin
	if net.ParseIP(upstream.Hostname()).IsUnspecified() {
		upstream.Host = "127.0.0.1:" + port
	}
	if upstream.Scheme == "" {
		upstream.Scheme = "https"
		if port != "443" && address.PrivateHost(upstream.Hostname()) {
			upstream.Scheme = "http"
		}
	}
	return &upstream
}

// upstreamOnHost returns the upstream for an interface on the host of a known origin. If the
// card does not say whether the interface has TLS, it has TLS on port 443 or if the origin has.
func upstreamOnHost(known *url.URL, i agentcard.Interface) *url.URL {
	upstream := withPort(known, portOf(i.Origin))
	if upstream.Port() == "443" {
		upstream.Scheme = "https"
	}
	upstream.Scheme = cmp.Or(i.Origin.Scheme, upstream.Scheme)
	return upstream
}

// originOf returns the scheme and host of an HTTP URL, and nil for any other text.
func originOf(text string) *url.URL {
	u, err := url.Parse(text)
	if err != nil || !fetch.IsURL(text) || u.Hostname() == "" {
		return nil
	}
	return &url.URL{Scheme: u.Scheme, Host: u.Host}
}

func portOf(u *url.URL) string {
	_, port, _ := net.SplitHostPort(fetch.HostPort(u))
	return port
}

func withPort(u *url.URL, port string) *url.URL {
	return &url.URL{Scheme: u.Scheme, Host: net.JoinHostPort(u.Hostname(), port)}
}
