package credential

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/caddya2a/caddy-a2a/agentauth"
)

// Secret returns a secret as it is now, as it may be in a file that changes.
type Secret func() (string, error)

// Header is a source of one header.
type Header struct {
	Name  string
	Value Secret
	// Initial is the value as it was when the config loaded. It is the last good one if the
	// first Fetch finds none.
	Initial string

	fetched atomic.Bool
}

// Fetch implements [agentauth.Source].
func (h *Header) Fetch(context.Context) (*agentauth.Credential, error) {
	value, err := h.Value()
	if first := !h.fetched.Swap(true); err != nil && first {
		value = h.Initial
	} else if err != nil {
		return nil, err
	}
	credential, err := inHeader(h.Name, value, time.Time{})
	if err == nil {
		credential.Refresh = time.Second / 2 // so that each Maintain finds it due
	}
	return credential, err
}

// maxValueLength is above what servers take in one header.
const maxValueLength = 64 << 10

func inHeader(name, value string, expiry time.Time) (*agentauth.Credential, error) {
	if len(value) > maxValueLength || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
		return nil, errors.New("the credential does not make a valid HTTP header of at most 64 KiB")
	}
	return &agentauth.Credential{Expiry: expiry, Apply: func(r *http.Request, _ []byte) error {
		r.Header.Set(name, value)
		return nil
	}}, nil
}

func bearer(token string, expiry time.Time) (*agentauth.Credential, error) {
	if token == "" {
		return nil, errors.New("the provider's token is empty")
	}
	return inHeader("Authorization", "Bearer "+token, expiry)
}
