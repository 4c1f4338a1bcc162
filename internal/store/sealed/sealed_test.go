package sealed

import (
	"bytes"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/caddyserver/certmagic"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestGatewaysThatStartTogetherGetOneKey(t *testing.T) {
	storage, ciphers := &certmagic.FileStorage{Path: t.TempDir()}, make([]*Cipher, 3)
	var all sync.WaitGroup
	for i := range ciphers {
		all.Go(func() {
			var err error
			ciphers[i], err = LoadCipher(t.Context(), storage, "key")
			if err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	sealed := ciphers[0].Seal([]byte("content"), store.Hash("a"))
	for _, c := range ciphers {
		if content, err := c.Open(bytes.Clone(sealed), store.Hash("a")); string(content) != "content" || err != nil {
			t.Errorf("got %q, %v", content, err)
		}
		if _, err := c.Open(bytes.Clone(sealed), store.Hash("b")); !errors.Is(err, ErrOtherKey) {
			t.Errorf("content can be moved to another record: %v", err)
		}
	}
}

const keyOfFormat1 = `{"version":1,"key":"AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="}`

func TestAKeyThatCannotBeReadIsLeftAsItIs(t *testing.T) {
	storage := &certmagic.FileStorage{Path: t.TempDir()}
	for stored, want := range map[string]string{keyOfFormat1: "", `{"version":2}`: "later release", `{"version":1,"key":"AA=="}`: "damaged", "": "damaged"} {
		testkit.Must(t, storage.Store(t.Context(), "key", []byte(stored)))
		_, err := LoadCipher(t.Context(), storage, "key")
		after, _ := storage.Load(t.Context(), "key")
		if string(after) != stored || (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, and the storage has %q", stored, err, after)
		}
	}
}

// FuzzSealed checks that a key which is accepted works, and opens nothing that it has not sealed.
func FuzzSealed(f *testing.F) {
	f.Add(keyOfFormat1, "content")
	f.Fuzz(func(t *testing.T, key, text string) {
		c, err := parseKey([]byte(key))
		if err != nil {
			return
		}
		_, forged := c.Open([]byte(text), store.Key{})
		if content, err := c.Open(c.Seal([]byte(text), store.Key{}), store.Key{}); string(content) != text || err != nil || forged == nil {
			t.Fatalf("got %q, %v, and %v for the plain text", content, err, forged)
		}
	})
}
