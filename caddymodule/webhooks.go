package caddymodule

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/push"
	"github.com/caddya2a/caddy-a2a/internal/rules/webhook"
)

// This file holds the option webhooks.

// Webhooks says which URLs may get push notifications, and how the gateway delivers those.
type Webhooks struct {
	// Only these hosts, *.domains, addresses and CIDR ranges, which may be
	// private and plain HTTP.
	Allow []string `json:"allow,omitempty"`
	// Lets every URL through.
	Off bool `json:"off,omitempty"`
	// Whether the gateway delivers notifications. Otherwise the agent calls each
	// webhook itself. Default: true.
	Relay *bool `json:"relay,omitempty"`
	// Where the agent reaches this handler with its notifications. Default: the public URL.
	CallbackURL string `json:"callback_url,omitempty"`
	// How long a notification is tried. Default: 24h.
	RetryFor caddy.Duration `json:"retry_for,omitempty"`
	// The URL of an HTTP or SOCKS5 proxy for all deliveries. Default: as the
	// variables HTTPS_PROXY, HTTP_PROXY and NO_PROXY say.
	Proxy string `json:"proxy,omitempty"`
}

func (c *Config) webhookOptions(args []string) (options, func() error) {
	w := &c.Webhooks
	w.Off = len(args) > 0
	all := options{
		"allow":        words("<hosts or CIDRs...>", &w.Allow),
		"relay":        pointer("<on|off>", &w.Relay, parseSwitch),
		"callback_url": word("<URL>", &w.CallbackURL),
		"retry_for":    duration(&w.RetryFor),
		"proxy":        word("<URL>", &w.Proxy),
	}
	return all, func() error {
		if w.Off && args[0] != "off" || !w.Off && w.Allow == nil && w.Relay == nil && !w.hasRelayOptions() {
			return errors.New("expected `webhooks off`, or a block with any of: " + all.names())
		}
		return nil
	}
}

func (w *Webhooks) hasRelayOptions() bool {
	return w.CallbackURL != "" || w.RetryFor != 0 || w.Proxy != ""
}

func (h *Handler) configureWebhooks(s *settings, ctx caddy.Context, c *gateway.Config) {
	w := &h.Webhooks
	if !w.Off {
		var err error
		c.Webhooks, err = webhook.New(s.texts("webhooks", w.Allow), net.DefaultResolver)
		s.check("webhooks", err)
	} else if w.Allow != nil {
		s.fail("webhooks: it is off, so `allow` has no effect")
	}
	if w.Relay != nil && !*w.Relay {
		if w.hasRelayOptions() {
			s.fail("webhooks: the relay is off, so `callback_url`, `retry_for` and `proxy` have no effect")
		}
		return
	}

	c.Push = &push.Options{
		CallbackURL: c.PublicURL, RetryFor: s.duration("retry_for", w.RetryFor, 24*time.Hour), Timing: push.UsualTiming,
		Proxy: http.ProxyFromEnvironment, IsAdmin: isAdminAPI(adminListener(ctx)),
	}
	if w.CallbackURL != "" {
		c.Push.CallbackURL = baseURL(s.text("callback_url", w.CallbackURL))
		if c.Push.CallbackURL == nil {
			s.fail("callback_url: expected the address at which the agent reaches this site, such as http://gateway.internal:8080, without a user name or query")
		}
	}
	if w.Proxy != "" {
		proxy, err := url.Parse(s.secret("webhooks: proxy", w.Proxy))
		if err != nil || proxy.Hostname() == "" || !slices.Contains([]string{"http", "https", "socks5", "socks5h"}, proxy.Scheme) {
			s.fail("webhooks: proxy: expected an http://, https:// or socks5:// URL")
		}
		c.Push.Proxy = http.ProxyURL(proxy)
	}
}

// isAdminAPI returns the test for the addresses of an admin API. The API trusts any request from this
// machine, and a POST to /stop would end the process.
func isAdminAPI(listen string) func(netip.AddrPort) bool {
	admin, err := caddy.ParseNetworkAddress(caddy.NewReplacer().ReplaceKnown(cmp.Or(listen, caddy.DefaultAdminListen), ""))
	return func(address netip.AddrPort) bool {
		if err != nil || !strings.HasPrefix(admin.Network, "tcp") || uint(address.Port()) != admin.StartPort {
			return false
		}
		ip := net.IP(address.Addr().Unmap().AsSlice())
		own, unknown := net.InterfaceAddrs()
		return ip.IsLoopback() || ip.IsUnspecified() || unknown != nil || slices.ContainsFunc(own, func(a net.Addr) bool {
			network, ok := a.(*net.IPNet)
			return ok && network.IP.Equal(ip)
		})
	}
}
