package gateway

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/authn"
)

// This file holds the header fields that the gateway sets on every call.

// correctHeader runs just before the header of any response to a call is sent.
// The agent knows nothing of the gateway's authentication, so it cannot be relied
// on for the fields that depend on it. Without a policy, the header stays as it is.
func correctHeader(h http.Header, status int, policy *authn.Policy, caller *authn.Caller) {
	if policy == nil {
		return
	}
	if !caller.Anonymous() {
		markPrivate(h)
	}
	if status == http.StatusUnauthorized && h["Www-Authenticate"] == nil {
		h["Www-Authenticate"] = policy.Challenges()
	}
}

// cacheDirective matches one directive, whose argument may hold commas in quotes.
var cacheDirective = regexp.MustCompile(`([^\s,="]+)(?:=(?:"[^"]*"|[^\s,]*))?`)

// markPrivate keeps a response out of shared caches. By themselves they spare only
// requests with an Authorization header, and not even those if the agent says
// "public" (RFC 9111 §3.5). What the agent tells the caller's own cache stays.
func markPrivate(h http.Header) {
	for name := range h {
		// A CDN or proxy prefers each of these to Cache-Control (RFC 9213).
		if strings.HasSuffix(name, "-Cache-Control") || name == "Surrogate-Control" || name == "Edge-Control" || name == "X-Accel-Expires" {
			delete(h, name)
		}
	}
	if h["Cache-Control"] == nil {
		h["Cache-Control"] = []string{"private"}
		return
	}
	kept := []string{"private"}
	for _, directive := range cacheDirective.FindAllStringSubmatch(strings.Join(h["Cache-Control"], ","), -1) {
		switch strings.ToLower(directive[1]) {
		case "public", "s-maxage", "private": // private="field" would cover only that field
		default:
			kept = append(kept, directive[0])
		}
	}
	h.Set("Cache-Control", strings.Join(kept, ", "))
}

const (
	requestIDHeader = "X-Request-Id"
	// A client's own id is kept if it is no longer than this, and has only these characters.
	maxRequestID     = 64
	requestIDLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:"
)

// identifyRequest keeps no client's id for an agent that is not to know its callers. The client, the log and
// the agent then all have the gateway's own.
func (g *Gateway) identifyRequest(r *http.Request) string {
	if g.Hider != nil && !slices.Contains(g.Hider.Keep, requestIDHeader) {
		delete(r.Header, requestIDHeader)
	}
	return identifyRequest(r)
}

// identifyRequest gives a request its id, and returns that.
func identifyRequest(r *http.Request) string {
	id := r.Header[requestIDHeader]
	if len(id) != 1 || id[0] == "" || len(id[0]) > maxRequestID || strings.Trim(id[0], requestIDLetters) != "" {
		id = []string{newRequestID()}
		r.Header[requestIDHeader] = id
	}
	return id[0]
}

// newRequestID returns 32 random hexadecimal digits. Caddy's {http.request.uuid} would cost
// about as much as checking a known token.
func newRequestID() string {
	var random [16]byte
	binary.BigEndian.PutUint64(random[:], rand.Uint64())  //nolint:gosec // an id is no secret
	binary.BigEndian.PutUint64(random[8:], rand.Uint64()) //nolint:gosec // likewise
	return hex.EncodeToString(random[:])
}
