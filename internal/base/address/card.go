package address

import (
	"cmp"
	"net"
	"net/url"
	"regexp"

	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
)

// Listener returns a URL's host:port. It writes every loopback or unspecified address as
// "localhost", so that URLs of the same local server compare equal.
func Listener(u *url.URL) string {
	host, port, _ := net.SplitHostPort(fetch.HostPort(u))
	if ip := net.ParseIP(host); ip.IsLoopback() || ip.IsUnspecified() {
		host = "localhost"
	}
	return net.JoinHostPort(host, port)
}

// cardName matches the ends of the paths at which agents and platforms have their cards.
var cardName = regexp.MustCompile(`(?i)(/\.well-known)?/(agent[-_]?card|agent|card)\.json$|/v1/card$|/agentCard/v[0-9.]+$`)

// OfCard reports whether a path looks like that of an Agent Card. It also returns the
// path at which the agent with such a card is likely to have its endpoint.
func OfCard(escapedPath string) (endpoint string, isCard bool) {
	return cmp.Or(cardName.ReplaceAllString(escapedPath, ""), "/"), cardName.MatchString(escapedPath)
}
