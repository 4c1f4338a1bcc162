package gateway

import (
	"net"
	"net/url"
	"regexp"
	"slices"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/internal/address"
	"github.com/caddya2a/caddy-a2a/internal/fetch"
)

// ownAddresses are the host:port pairs at which the agent can be reached
// without passing the gateway.
type ownAddresses []string

// ownAddresses takes the address that the card comes from, and the private ones
// among its interfaces. A public host may well serve the agent's website too.
func (g *Gateway) ownAddresses(card *agentcard.Card) (own ownAddresses) {
	for _, origin := range card.Origins() {
		if address.PrivateHost(origin.Hostname()) {
			own = append(own, listener(origin))
		}
	}
	if source, err := url.Parse(g.Card.Location); err == nil && fetch.IsURL(g.Card.Location) {
		own = append(own, listener(source))
	}
	return slices.DeleteFunc(own, func(hostPort string) bool { return hostPort == listener(g.PublicURL) })
}

// listener returns a URL's host:port, with one name for all that mean this machine.
func listener(u *url.URL) string {
	host, port, _ := net.SplitHostPort(fetch.HostPort(u))
	if ip := net.ParseIP(host); ip.IsLoopback() || ip.IsUnspecified() {
		host = "localhost"
	}
	return net.JoinHostPort(host, port)
}

func (own ownAddresses) has(link string) bool {
	u, err := url.Parse(link)
	return err == nil && slices.Contains(own, listener(u))
}

var origin = regexp.MustCompile(`(?i)(https?://|\b)[a-z0-9.-]+:[0-9]+|https?://(\[[0-9a-f:.]+\](:[0-9]+)?|[a-z0-9.-]+)`)

// mentions counts the own addresses anywhere in a card, its prose included.
func (own ownAddresses) mentions(card *a2apb.AgentCard) (n int) {
	text, _ := agentcard.Canonical(card) // a card that cannot be encoded is never served
	for _, found := range origin.FindAll(text, -1) {
		if own.has(string(found)) || own.has("http://"+string(found)) {
			n++
		}
	}
	return n
}
