package keyring

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/caddyserver/certmagic"
)

// keyLockingStorage locks a name by creating the key of that name, as the Consul
// module does.
type keyLockingStorage struct {
	*certmagic.FileStorage
	// encrypts makes Load fail on a lock, which is no encrypted value.
	encrypts bool
}

func (s keyLockingStorage) Lock(ctx context.Context, name string) error {
	return errors.Join(s.FileStorage.Lock(ctx, name), s.Store(ctx, name, nil))
}

func (s keyLockingStorage) Unlock(ctx context.Context, name string) error {
	return errors.Join(s.Delete(ctx, name), s.FileStorage.Unlock(ctx, name))
}

func (s keyLockingStorage) Load(ctx context.Context, name string) ([]byte, error) {
	value, err := s.FileStorage.Load(ctx, name)
	if err == nil && len(value) == 0 && s.encrypts {
		return nil, errors.New("unable to decrypt data")
	}
	return value, err
}

func TestStorageThatLocksByCreatingTheKey(t *testing.T) {
	for _, encrypts := range []bool{false, true} {
		m := managed(t)
		m.Storage, m.Rotate = keyLockingStorage{&certmagic.FileStorage{Path: t.TempDir()}, encrypts}, time.Hour
		first, second := m.Ring(), m.Ring()
		for hours := range 2 { // the first key, and then its successor
			now := start.Add(time.Duration(hours) * time.Hour)
			var both sync.WaitGroup
			for _, ring := range []*Ring{first, second} {
				both.Go(func() {
					if err := ring.Sync(t.Context(), now); err != nil {
						t.Error(err)
					}
				})
			}
			both.Wait()
			if a, b := first.Current(now), second.Current(now); len(a.Published) != hours+1 || string(a.JWKS) != string(b.JWKS) {
				t.Errorf("after %d hours: %s beside %s", hours, a.JWKS, b.JWKS)
			}
		}
	}
}
