// Package webhook decides which URLs may get push notifications (§13.2 of the A2A specification).
// The gateway checks each one with a [Guard] when a client sets it, and again as it connects, so
// that clients cannot reach internal addresses.
package webhook

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/base/address"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/protocol"
)

const lookupTimeout = 3 * time.Second

// Resolver is what the guard needs of [net.Resolver].
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// Guard checks webhook URLs. Without an allow list it accepts HTTPS URLs that lead to
// public addresses. With one, it accepts only the hosts and ranges on the list.
type Guard struct {
	resolver Resolver
	hosts    []target // nil without an allow list
	ranges   []netip.Prefix
}

// target is a host on the allow list: a name, a wildcard such as "*.example.com", or an
// IP address. An empty port matches any port.
type target struct{ host, port string }

// New returns a guard. Each entry of allow is a CIDR range, or a host with an
// optional port.
func New(allow []string, resolver Resolver) (*Guard, error) {
	g := &Guard{resolver: resolver}
	for _, entry := range allow {
		if prefix, err := netip.ParsePrefix(entry); err == nil {
			g.ranges = append(g.ranges, prefix.Masked())
			continue
		}
		host, port, err := net.SplitHostPort(entry)
		if err != nil {
			host, port = strings.Trim(entry, "[]"), ""
		}
		name, isWildcard := strings.CutPrefix(host, "*.")
		name, ip, err := parseHost(name)
		switch {
		case err != nil || isWildcard && ip.IsValid() || strings.Trim(port, "0123456789") != "":
			return nil, fmt.Errorf("%q is no host, host:port, *.domain, address or CIDR range", entry)
		case ip.IsValid() && port == "":
			g.ranges = append(g.ranges, netip.PrefixFrom(ip, ip.BitLen()))
		case isWildcard:
			g.hosts = append(g.hosts, target{"*." + name, port})
		default:
			g.hosts = append(g.hosts, target{name, port})
		}
	}
	return g, nil
}

// Check refuses a call that would set a webhook which is not allowed.
func (g *Guard) Check(ctx context.Context, webhooks []protocol.Webhook) *protocol.Error {
	for _, webhook := range webhooks {
		if refusal := g.check(ctx, webhook.Field, webhook.URL, true); refusal != nil {
			refusal.Field = webhook.Field
			return refusal
		}
	}
	return nil
}

// CheckURL is Check for a URL that is about to be called. Without resolve, it leaves the addresses of
// a name to [Guard.CheckDial].
func (g *Guard) CheckURL(ctx context.Context, text string, resolve bool) error {
	if refusal := g.check(ctx, "the URL", text, resolve); refusal != nil {
		return errors.Join(refusal, refusal.Cause)
	}
	return nil
}

// CheckDial refuses an address that a host and port have led to, unless a webhook may be there.
func (g *Guard) CheckDial(hostPort string, ip netip.Addr) error {
	name, port, _ := net.SplitHostPort(hostPort)
	if host, _, err := parseHost(name); err == nil && g.lists(host, port) {
		return nil
	}
	return g.checkAddress(name, ip)
}

func (g *Guard) hasAllowList() bool { return g.hosts != nil || g.ranges != nil }

func (g *Guard) lists(host, port string) bool {
	return slices.ContainsFunc(g.hosts, func(t target) bool { return t.matches(host, port) })
}

func (g *Guard) checkAddress(host string, ip netip.Addr) error {
	inRange := slices.ContainsFunc(g.ranges, func(p netip.Prefix) bool { return p.Contains(ip.Unmap()) })
	if inRange || !g.hasAllowList() && address.Public(ip) {
		return nil
	}
	return fmt.Errorf("%s leads to %s; `webhooks { allow … }` can permit that", host, ip)
}

func (g *Guard) check(ctx context.Context, field, text string, resolve bool) *protocol.Error {
	refuse := func(problem string) *protocol.Error {
		return protocol.Errorf(protocol.InvalidParams, "%s %s", field, problem)
	}
	// URL parsers disagree on backslashes, white space and user names. With any of those,
	// the agent could find another host in the URL than the one that is checked here.
	u, err := url.Parse(text)
	if err != nil || !fetch.IsURL(text) || u.User != nil || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r == '\\' }) {
		return refuse("must be an absolute HTTPS URL without a user name, spaces or backslashes")
	}
	hasAllowList := g.hasAllowList()
	if u.Scheme != "https" && !hasAllowList {
		return refuse("must use HTTPS")
	}
	host, ip, err := parseHost(u.Hostname())
	if err != nil {
		return refuse(err.Error())
	}
	_, port, _ := net.SplitHostPort(fetch.HostPort(u))
	if g.lists(host, port) {
		return nil
	}

	// This text does not depend on the result of the DNS lookup, so that clients cannot use it
	// to probe internal names. Only the operator sees the cause.
	wrongTarget := "must lead to a public address"
	if hasAllowList {
		wrongTarget = "must lead to a host that the operator allows for webhooks"
	}
	addresses := []netip.Addr{ip}
	switch {
	case hasAllowList && g.ranges == nil:
		return refuse(wrongTarget).Because(fmt.Errorf("%s is not in `webhooks { allow … }`", u.Host))
	case ip.IsValid():
	case !hasAllowList && address.PrivateHost(host):
		return refuse(wrongTarget).Because(fmt.Errorf("%s is a local name", host))
	case !resolve:
		return nil
	default:
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		addresses, err = g.resolver.LookupNetIP(ctx, "ip", host)
		if err != nil || len(addresses) == 0 {
			return refuse(wrongTarget).Because(errors.Join(fmt.Errorf("%s does not resolve", host), err))
		}
	}
	for _, ip := range addresses {
		if err := g.checkAddress(host, ip); err != nil {
			return refuse(wrongTarget).Because(err)
		}
	}
	return nil
}

func (t target) matches(host, port string) bool {
	suffix, isWildcard := strings.CutPrefix(t.host, "*")
	return (t.port == "" || t.port == port) && (host == t.host || isWildcard && strings.HasSuffix(host, suffix))
}

var (
	hostName = regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}$`)
	// numericHost matches the hosts that the URL Standard and inet_aton read as an IPv4
	// address in decimal, octal, hexadecimal or short notation.
	numericHost = regexp.MustCompile(`(^|\.)([0-9]+|0x[0-9a-f]*)$`)
)

// parseHost returns a host in normal form. If the host is an IP address, it returns that
// address too.
func parseHost(host string) (string, netip.Addr, error) {
	if ip, err := netip.ParseAddr(host); err == nil && ip.Zone() == "" {
		return ip.Unmap().String(), ip.Unmap(), nil
	}
	ascii := !strings.ContainsFunc(host, func(r rune) bool { return r > '~' })
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if !ascii || len(host) > 253 || !hostName.MatchString(host) || numericHost.MatchString(host) {
		return "", netip.Addr{}, errors.New("must name its host in ASCII, or as an address in standard notation")
	}
	return host, netip.Addr{}, nil
}
