package snapshot

import (
	"net/url"
	"regexp"
	"slices"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/internal/base/address"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
)

// agentAddresses are the host:port pairs at which the agent can be reached
// without passing the gateway.
type agentAddresses []string

// agentAddresses takes the address that the card comes from, and the private ones
// among its interfaces. A public host may well serve the agent's website too.
func (c *Config) agentAddresses(card *agentcard.Card) (addresses agentAddresses) {
	for _, i := range card.Interfaces() {
		if address.PrivateHost(i.Origin.Hostname()) {
			addresses = append(addresses, address.Listener(i.Origin))
		}
	}
	if source, err := url.Parse(c.Card.Location); err == nil && fetch.IsURL(c.Card.Location) {
		addresses = append(addresses, address.Listener(source))
	}
	return slices.DeleteFunc(addresses, func(hostPort string) bool { return hostPort == address.Listener(c.PublicURL) })
}

// fileAddresses takes the addresses of all interfaces, of the card and of the upstreams.
func (c *Config) fileAddresses(card *agentcard.Card) (addresses agentAddresses) {
	for _, i := range card.Interfaces() {
		addresses = append(addresses, address.Listener(i.Origin))
	}
	for _, location := range c.Card.Locations() {
		if source, err := url.Parse(location); err == nil && fetch.IsURL(location) {
			addresses = append(addresses, address.Listener(source))
		}
	}
	for _, upstream := range c.Upstreams {
		addresses = append(addresses, address.Listener(&url.URL{Host: upstream}))
	}
	return slices.DeleteFunc(addresses, func(hostPort string) bool { return hostPort == address.Listener(c.PublicURL) })
}

// IsAgents reports whether a URL is at an address of the agent's own.
func (s *Snapshot) IsAgents(u *url.URL) bool {
	return slices.Contains(s.fileAddresses, address.Listener(u))
}

func (addresses agentAddresses) has(link string) bool {
	u, err := url.Parse(link)
	return err == nil && slices.Contains(addresses, address.Listener(u))
}

var origin = regexp.MustCompile(`(?i)(https?://|\b)[a-z0-9.-]+:[0-9]+|https?://(\[[0-9a-f:.]+\](:[0-9]+)?|[a-z0-9.-]+)`)

// mentions counts the agent's addresses anywhere in a card, its prose included.
func (addresses agentAddresses) mentions(card *a2apb.AgentCard) (n int) {
	text, _ := agentcard.Canonical(card) // a card that cannot be encoded is never served
	for _, found := range origin.FindAll(text, -1) {
		if addresses.has(string(found)) || addresses.has("http://"+string(found)) {
			n++
		}
	}
	return n
}
