package authn

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/keyline"
)

// keyTable finds a key by the first half of its digest, and then compares the
// whole digest in constant time. Timing can reveal something of a digest at
// most, and nothing of a key.
type keyTable map[keyIndex]*grant

type keyIndex [sha256.Size / 2]byte

// find returns nil for a key that is not in the table.
func (t keyTable) find(digest [sha256.Size]byte) *grant {
	granted := t[keyIndex(digest[:])]
	if granted == nil || subtle.ConstantTimeCompare(digest[:], granted.secret[:]) != 1 {
		return nil
	}
	return granted
}

// digestOf takes a key, or what [HashKey] returns for it.
func digestOf(secret string) (digest [sha256.Size]byte, _ error) {
	if !isHash(secret) {
		return sha256.Sum256([]byte(secret)), nil
	}
	decoded, err := hex.DecodeString(secret[len(hashPrefix):])
	if err != nil || len(decoded) != sha256.Size {
		return digest, errors.New("sha256: must be followed by 64 hexadecimal digits")
	}
	return [sha256.Size]byte(decoded), nil
}

func (t keyTable) add(key Key) error {
	digest, err := digestOf(key.Secret)
	if err == nil && key.ID != "" {
		err = keyline.CheckID(key.ID)
	}
	switch other := t[keyIndex(digest[:])]; {
	case err != nil:
		return err
	case key.Caller == "" || digest == sha256.Sum256(nil):
		return errors.New("neither the caller nor the key may be empty")
	case keyline.NamesAttribute(key.Caller) || keyline.NamesAttribute(key.Secret):
		return keyline.ErrMisplaced
	case slices.ContainsFunc(key.Scopes, keyline.ResemblesAttribute):
		return errors.New("a scope looks like an attribute or a date; a key's not_after and id are fields of their own")
	case looksLikeKey(key.Caller) || slices.ContainsFunc(key.Scopes, looksLikeKey):
		return errors.New("a hash or a placeholder stands where a caller or a scope is due; expected <caller> <key> [<scopes...>], with a caller of one word")
	case other != nil:
		return fmt.Errorf("the same key is already given to %q", other.subject)
	}
	t[keyIndex(digest[:])] = &grant{subject: key.Caller, scopes: key.Scopes, secret: digest, notAfter: key.NotAfter, keyID: key.ID}
	return nil
}

// withOddScope returns the first caller with a scope that may be a mistyped attribute, or "".
// The scopes that are asked for are none.
func (t keyTable) withOddScope(asked []string) (caller string) {
	for _, granted := range t {
		odd := slices.ContainsFunc(lacking(asked, granted.scopes), func(scope string) bool { return strings.Contains(scope, "=") })
		if odd && (caller == "" || granted.subject < caller) {
			caller = granted.subject
		}
	}
	return caller
}

func looksLikeKey(column string) bool {
	return isHash(column) || strings.HasPrefix(column, "{") && strings.HasSuffix(column, "}")
}
