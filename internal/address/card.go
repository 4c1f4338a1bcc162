package address

import (
	"cmp"
	"net"
	"net/url"
	"path"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/fetch"
)

// Listener returns a URL's host:port, with one name for all that mean this machine.
func Listener(u *url.URL) string {
	host, port, _ := net.SplitHostPort(fetch.HostPort(u))
	if ip := net.ParseIP(host); ip.IsLoopback() || ip.IsUnspecified() {
		host = "localhost"
	}
	return net.JoinHostPort(host, port)
}

// OfCard reports whether a path is that of a JSON document, as a card's is and an
// endpoint's is not. It also returns where the endpoint of such a card is likely to be.
func OfCard(escapedPath string) (endpoint string, isCard bool) {
	if !strings.HasSuffix(escapedPath, ".json") {
		return "", false
	}
	return cmp.Or(strings.TrimSuffix(path.Dir(escapedPath), "/.well-known"), "/"), true
}
