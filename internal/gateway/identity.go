package gateway

import (
	"net/http"
	"strings"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/wire"
)

// The headers that tell the agent who calls, as net/http spells them.
const (
	callerHeader = "X-A2a-Caller"
	schemeHeader = "X-A2a-Scheme"
	scopesHeader = "X-A2a-Scopes"
	issuerHeader = "X-A2a-Issuer"
)

// setIdentity tells the agent who calls, in place of whatever the client claims.
func setIdentity(h http.Header, caller *authn.Caller) {
	for name := range h {
		// CGI-style servers read X_A2A_Caller as the same header.
		if len(name) == len(callerHeader) && (name[0] == 'X' || name[0] == 'x') {
			switch http.CanonicalHeaderKey(dashes.Replace(name)) {
			case callerHeader, schemeHeader, scopesHeader, issuerHeader:
				delete(h, name)
			}
		}
	}
	if caller.Anonymous() {
		return
	}
	values := []string{wire.Escape(caller.Name, ""), wire.Escape(caller.Scheme, ""), wire.Escape(caller.Issuer, ""), ""}
	h[callerHeader], h[schemeHeader] = values[0:1:1], values[1:2:2]
	if caller.Issuer != "" {
		h[issuerHeader] = values[2:3:3]
	}
	if len(caller.Scopes) > 0 {
		scopes := make([]string, len(caller.Scopes))
		for i, scope := range caller.Scopes {
			scopes[i] = wire.Escape(scope, "")
		}
		values[3] = strings.Join(scopes, " ")
		h[scopesHeader] = values[3:]
	}
}

var dashes = strings.NewReplacer("_", "-", ".", "-")
