// Package identity tells the agent who calls: in plain headers, and on request in a token
// that the gateway signs.
package identity

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strings"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

// The headers, as net/http spells them.
const (
	callerHeader = "X-A2a-Caller"
	schemeHeader = "X-A2a-Scheme"
	scopesHeader = "X-A2a-Scopes"
	issuerHeader = "X-A2a-Issuer"
	tokenHeader  = "X-A2a-Identity" //nolint:gosec // a name
)

// SetHeaders tells the agent who calls, in place of whatever the client claims.
func SetHeaders(h http.Header, caller *authn.Caller) {
	for name := range h {
		// CGI-style servers read X_A2A_Caller as the same header.
		if (len(name) == len(callerHeader) || len(name) == len(tokenHeader)) && strings.EqualFold(name[2:5], "a2a") {
			switch http.CanonicalHeaderKey(dashes.Replace(name)) {
			case callerHeader, schemeHeader, scopesHeader, issuerHeader, tokenHeader:
				delete(h, name)
			}
		}
	}
	if caller.Anonymous() {
		return
	}
	values := []string{wire.Escape(caller.Name, ""), wire.Escape(caller.Scheme, ""), wire.Escape(caller.Issuer, ""), Join(caller.Scopes)}
	h[callerHeader], h[schemeHeader] = values[0:1:1], values[1:2:2]
	if caller.Issuer != "" {
		h[issuerHeader] = values[2:3:3]
	}
	if len(caller.Scopes) > 0 {
		h[scopesHeader] = values[3:]
	}
}

var dashes = strings.NewReplacer("_", "-", ".", "-")

// Join puts spaces between scopes or other values. It escapes each, so that one with a space
// cannot pass for two.
func Join(values []string) string {
	if len(values) == 1 { // the usual case needs no copy
		return wire.Escape(values[0], "")
	}
	escaped := make([]string, len(values))
	for i, value := range values {
		escaped[i] = wire.Escape(value, "")
	}
	return strings.Join(escaped, " ")
}

// CallerID returns 64 hexadecimal digits that stand for one caller, as a name does not.
// All anonymous callers have the same.
func CallerID(caller *authn.Caller) string {
	digest := sha256.Sum256([]byte(caller.ID()))
	return hex.EncodeToString(digest[:])
}
