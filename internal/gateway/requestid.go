package gateway

import (
	"net/http"
	"strings"
)

const (
	requestIDHeader = "X-Request-Id"
	// A client's own id is kept if it is no longer than this, and has only these characters.
	maxRequestID     = 64
	requestIDLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:"
)

// identifyRequest gives a request its id, and returns that.
func (g *Gateway) identifyRequest(r *http.Request) string {
	id := r.Header[requestIDHeader]
	if len(id) != 1 || id[0] == "" || len(id[0]) > maxRequestID || strings.Trim(id[0], requestIDLetters) != "" {
		id = []string{g.NewRequestID(r.Context())}
		r.Header[requestIDHeader] = id
	}
	return id[0]
}
