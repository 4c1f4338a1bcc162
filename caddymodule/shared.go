package caddymodule

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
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

// poolRefs are what one handler has taken from the pool. Caddy cleans a handler up
// without waiting for its calls, so each call holds the references too.
type poolRefs struct {
	users atomic.Int64 // the config, and each call

	mu       sync.Mutex
	keys     []string
	released bool
}

func newPoolRefs() *poolRefs {
	refs := new(poolRefs)
	refs.use()
	return refs
}

func (refs *poolRefs) use() { refs.users.Add(1) }

func (refs *poolRefs) done() {
	if refs.users.Add(-1) > 0 {
		return
	}
	refs.mu.Lock()
	defer refs.mu.Unlock()
	for _, key := range refs.keys {
		release(key)
	}
	refs.keys, refs.released = nil, true
}

// add takes over a reference to a key of the pool. A handler holds one for each key, and none once it has been released.
func (refs *poolRefs) add(key string) {
	refs.mu.Lock()
	defer refs.mu.Unlock()
	if refs.released || slices.Contains(refs.keys, key) {
		release(key)
	} else {
		refs.keys = append(refs.keys, key)
	}
}

func release(key string) {
	if _, err := pool.Delete(key); err != nil {
		storeLogger().Error("a store or an audit record was not closed", zap.String("event", "not_closed"), zap.Error(err))
	}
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
	h.poolRefs.add(key)
	return found.(pooled[T]).value, nil
}

// shareNew is share for a value that is made without fail.
func shareNew[T any](h *Handler, identity any, construct func() T) T {
	// Identities are plain data, so encoding them cannot fail either.
	value, _ := share(h, identity, func() (T, error) { return construct(), nil })
	return value
}
