// Package turns lets work that has the same key take turns.
package turns

import (
	"context"
	"sync"
)

// Table has an entry only for the keys that are in use or waited for. Its zero value is ready for use.
type Table[K comparable] struct {
	mu    sync.Mutex
	byKey map[K]*line
}

type line struct {
	taken chan struct{}
	// users counts those who have a turn and those who wait.
	users int
}

// Take waits until fewer than atOnce turns are under way for a key, or until ctx ends. atOnce must be
// the same in each call.
func (t *Table[K]) Take(ctx context.Context, key K, atOnce int) (end func(), _ error) {
	own := t.join(key, atOnce)
	select {
	case own.taken <- struct{}{}:
		return func() {
			<-own.taken
			t.leave(key, own)
		}, nil
	case <-ctx.Done():
		t.leave(key, own)
		return nil, ctx.Err()
	}
}

// Lock waits for the only turn at a key, however long that takes.
func (t *Table[K]) Lock(key K) (unlock func()) {
	unlock, _ = t.Take(context.Background(), key, 1) // which never ends
	return unlock
}

func (t *Table[K]) join(key K, atOnce int) *line {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		t.byKey = map[K]*line{}
	}
	own := t.byKey[key]
	if own == nil {
		own = &line{taken: make(chan struct{}, atOnce)}
		t.byKey[key] = own
	}
	own.users++
	return own
}

func (t *Table[K]) leave(key K, own *line) {
	t.mu.Lock()
	defer t.mu.Unlock()
	own.users--
	if own.users == 0 {
		delete(t.byKey, key)
	}
}
