package push

import (
	"sync"

	"github.com/caddya2a/caddy-a2a/internal/store"
)

// locks lets the changes that one gateway makes to a record take turns. The store would be right without
// that, but all of them except one would have to begin anew. Its zero value is ready for use.
type locks struct {
	mu   sync.Mutex
	held map[store.Key]*keyLock
}

type keyLock struct {
	sync.Mutex
	users int
}

// lock waits for the turn at a key. A queue's may be held while a roster's is taken, and not the reverse.
func (l *locks) lock(key store.Key) (unlock func()) {
	l.mu.Lock()
	if l.held == nil {
		l.held = map[store.Key]*keyLock{}
	}
	own := l.held[key]
	if own == nil {
		own = new(keyLock)
		l.held[key] = own
	}
	own.users++
	l.mu.Unlock()

	own.Lock()
	return func() {
		own.Unlock()
		l.mu.Lock()
		defer l.mu.Unlock()
		own.users--
		if own.users == 0 {
			delete(l.held, key)
		}
	}
}
