package sealed

import (
	"context"
	"crypto/cipher"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/caddyserver/certmagic"
	"golang.org/x/crypto/chacha20poly1305"

	"github.com/caddya2a/caddy-a2a/internal/store"
)

// Cipher encrypts with XChaCha20-Poly1305, whose random nonces are long enough for one key to last.
type Cipher struct{ aead cipher.AEAD }

// Overhead is by how many bytes encrypted content is longer.
const Overhead = chacha20poly1305.NonceSizeX + chacha20poly1305.Overhead

// Seal encrypts some content. It ties that to a key, so that it cannot be moved to another record.
func (c *Cipher) Seal(content []byte, key store.Key) []byte {
	nonce := make([]byte, c.aead.NonceSize(), len(content)+Overhead)
	rand.Read(nonce)
	return c.aead.Seal(nonce, nonce, content, key[:])
}

// Open decrypts what Seal has returned for the same key. It overwrites that.
func (c *Cipher) Open(sealed []byte, key store.Key) ([]byte, error) {
	if len(sealed) < Overhead {
		return nil, ErrOtherKey
	}
	nonce, encrypted := sealed[:c.aead.NonceSize()], sealed[c.aead.NonceSize():]
	content, err := c.aead.Open(encrypted[:0], nonce, encrypted, key[:])
	if err != nil {
		return nil, ErrOtherKey
	}
	return content, nil
}

const (
	// keyFormat is the version of the stored key's format. Any change to that needs a migration.
	keyFormat      = 1
	storageTimeout = 30 * time.Second
)

type storedKey struct {
	Version int    `json:"version"`
	Key     []byte `json:"key"`
}

// LoadCipher reads the key under a name in Caddy's storage, or makes it if there is none yet.
func LoadCipher(ctx context.Context, storage certmagic.Storage, name string) (*Cipher, error) {
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	stored, err := storage.Load(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		stored, err = makeKey(ctx, storage, name)
	}
	var c *Cipher
	if err == nil {
		c, err = parseKey(stored)
	}
	if err != nil {
		return nil, fmt.Errorf("encryption key %s in Caddy's storage: %w", name, err)
	}
	return c, nil
}

func parseKey(stored []byte) (*Cipher, error) {
	var key storedKey
	unreadable := json.Unmarshal(stored, &key)
	aead, err := chacha20poly1305.NewX(key.Key)
	switch {
	case key.Version > keyFormat:
		return nil, fmt.Errorf("it has format version %d, from a later release", key.Version)
	case unreadable != nil || err != nil || key.Version != keyFormat:
		return nil, errors.New("it is damaged; restore it, or delete it to get a new key and lose what it has encrypted")
	}
	return &Cipher{aead}, nil
}

func makeKey(ctx context.Context, storage certmagic.Storage, name string) (stored []byte, err error) {
	lock := name + "-update" // some storage modules lock a name by creating the key of that name
	if err := storage.Lock(ctx, lock); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, storage.Unlock(context.WithoutCancel(ctx), lock)) }()
	// Another gateway may have made the key while this one waited for the lock.
	if stored, err := storage.Load(ctx, name); !errors.Is(err, fs.ErrNotExist) {
		return stored, err
	}
	key := storedKey{keyFormat, make([]byte, chacha20poly1305.KeySize)}
	rand.Read(key.Key)
	stored, _ = json.Marshal(key) // a number and bytes always encode
	return stored, storage.Store(ctx, name, stored)
}
