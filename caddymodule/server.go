package caddymodule

import (
	"net/url"
	"reflect"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddytls"
	"go.uber.org/zap"
)

// This file reads the settings of the HTTP server that the handler runs in.

// speaksHTTP2 goes by the server's protocols. Without TLS of its own, a server
// gets gRPC only as h2c, even if a proxy in front of it has an HTTPS address.
func (h *Handler) speaksHTTP2(public *url.URL) bool {
	if h.server == nil {
		return false
	}
	if public.Scheme == "https" && len(h.server.TLSConnPolicies) > 0 && slices.Contains(h.server.Protocols, "h2") {
		return true
	}
	return slices.Contains(h.server.Protocols, "h2c")
}

func (h *Handler) asksForCertificates() bool {
	return h.server != nil && slices.ContainsFunc(h.server.TLSConnPolicies, func(p *caddytls.ConnectionPolicy) bool { return p.ClientAuthentication != nil })
}

// clientsChooseAddress reports whether the server trusts a proxy, but takes the
// leftmost address in its header, which is the one that the client wrote.
func (h *Handler) clientsChooseAddress() bool {
	if h.server == nil || h.server.TrustedProxiesStrict > 0 {
		return false
	}
	// Caddy has cleared TrustedProxiesRaw by now, and does not export what it
	// has loaded from it.
	loaded := reflect.ValueOf(h.server).Elem().FieldByName("trustedProxies")
	return h.server.TrustedProxiesUnix || loaded.IsValid() && !loaded.IsZero()
}

// warnOfServer names the server's settings that undermine the handler's.
func (h *Handler) warnOfServer() {
	if len(h.MTLS) > 0 && h.server != nil && !h.asksForCertificates() {
		h.logger.Warn("`mtls` can let nobody in: the site's `tls` has no `client_auth` with `mode verify_if_given` and a `trust_pool`", zap.String("event", "mtls_without_client_auth"))
	}
	if h.clientsChooseAddress() {
		h.logger.Warn("the server has `trusted_proxies` without `trusted_proxies_strict`, so a client can choose its own address, and escape the throttle on guessing and the limits for anonymous callers; add `trusted_proxies_strict`", zap.String("event", "trusted_proxies_not_strict"))
	}
}
