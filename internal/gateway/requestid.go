package gateway

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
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
