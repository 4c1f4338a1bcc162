package identity

import (
	"net/http"
	"slices"

	"github.com/caddya2a/caddy-a2a/internal/upstream"
)

// neutralHeaders are those that A2A, its bindings and a download need. Clients and proxies have too many
// ways to name a caller for a list of those to be whole. X-Request-Id must be the gateway's own.
var neutralHeaders = []string{
	"A2a-Version", "A2a-Extensions", "X-A2a-Extensions", "X-Request-Id",
	"Content-Type", "Content-Length", "Accept", "Accept-Encoding", "Last-Event-Id", "Early-Data",
	"Te", "Grpc-Timeout", "Grpc-Accept-Encoding",
	"Range", "If-Range", "If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since",
}

// addedByProxy are the headers that a proxy adds, unless a request has them with a nil value.
var addedByProxy = []string{"X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"}

// Hider keeps from an agent who calls, and from where.
type Hider struct {
	// Keep names further headers that pass, as net/http spells them.
	Keep []string
}

// Before returns a handler that gives next each request with only the headers that may pass.
func (h *Hider) Before(next upstream.Next) upstream.Next {
	return func(w http.ResponseWriter, r *http.Request) error {
		hidden := *r
		hidden.Header = http.Header{}
		for _, name := range addedByProxy {
			if !slices.Contains(h.Keep, name) {
				hidden.Header[name] = nil
			}
		}
		for name, values := range r.Header {
			if slices.Contains(neutralHeaders, name) || slices.Contains(h.Keep, name) {
				hidden.Header[name] = values
			}
		}
		return next(w, &hidden)
	}
}
