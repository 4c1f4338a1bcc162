// Package address classifies network addresses and URLs. The webhook guard and the card
// checks use it to tell public addresses from private ones, throttles use it to group the
// addresses of one client, and the code that reads a card uses it to recognise the
// agent's own URLs.
package address

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
)

// specialRanges holds the ranges of IANA's special-purpose registries that are not
// globally reachable, or that embed another address. IPv6 outside 2000::/3 is
// covered by globalV6.
var specialRanges = prefixes(
	"0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12",
	"192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15",
	"198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/3",
	"168.63.129.16/32", // Azure's host agent, reachable only from inside a machine
	"2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20",
)

var (
	globalV6 = netip.MustParsePrefix("2000::/3")
	nat64    = netip.MustParsePrefix("64:ff9b::/96")
)

func prefixes(texts ...string) (parsed []netip.Prefix) {
	for _, text := range texts {
		parsed = append(parsed, netip.MustParsePrefix(text))
	}
	return parsed
}

// Public reports whether ip is a unicast address of the public internet.
func Public(ip netip.Addr) bool {
	if nat64.Contains(ip) {
		ip = netip.AddrFrom4([4]byte(ip.AsSlice()[12:]))
	}
	ip = ip.Unmap()
	if !ip.Is4() && !globalV6.Contains(ip) {
		return false
	}
	return !slices.ContainsFunc(specialRanges, func(p netip.Prefix) bool { return p.Contains(ip) })
}

// PrivateHost reports whether a host is, by its text alone, not on the public
// internet: a non-public address, or a name that only local resolvers know.
func PrivateHost(host string) bool {
	if ip, err := netip.ParseAddr(host); err == nil {
		return !Public(ip)
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	return !strings.Contains(host, ".") || slices.ContainsFunc([]string{".localhost", ".local", ".internal", ".svc", ".home.arpa"},
		func(suffix string) bool { return strings.HasSuffix(host, suffix) })
}

// Group returns the address under which a client is counted: an IPv4 address itself, or
// the /64 of an IPv6 address, since one host can use every address in its /64.
func Group(ip netip.Addr) netip.Addr {
	ip = ip.Unmap().WithZone("")
	if ip.Is6() {
		return netip.PrefixFrom(ip, 64).Masked().Addr()
	}
	return ip
}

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
