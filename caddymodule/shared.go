package caddymodule

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"

	"github.com/caddyserver/caddy/v2"
)

// pool holds what has to survive a reload: last good cards, providers' keys,
// throttles, counters and open stores.
var pool = caddy.NewUsagePool()

type pooled[T any] struct{ value T }

// Destruct closes the value when the last config has let go of it.
func (p pooled[T]) Destruct() error {
	if closer, ok := any(p.value).(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// share returns the T that a running config has made for the same identity, or
// makes one. The identity is anything that encodes as JSON.
func share[T any](h *Handler, identity any, construct func() (T, error)) (value T, err error) {
	encoded, err := json.Marshal(identity)
	if err != nil {
		return value, err
	}
	key := fmt.Sprintf("%T %x", &value, sha256.Sum256(encoded))
	found, _, err := pool.LoadOrNew(key, func() (caddy.Destructor, error) {
		made, err := construct()
		return pooled[T]{made}, err
	})
	if err != nil {
		return value, err
	}
	h.held = append(h.held, key)
	return found.(pooled[T]).value, nil
}

// shareNew is share for a value that is made without fail.
func shareNew[T any](h *Handler, identity any, construct func() T) T {
	// Identities are plain data, so encoding them cannot fail either.
	value, _ := share(h, identity, func() (T, error) { return construct(), nil })
	return value
}
