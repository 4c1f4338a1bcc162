package authn

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/base/keyline"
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

// digestOf returns the SHA-256 of a key. The secret is the key itself, or what [HashKey]
// returns for it.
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

func (t keyTable) add(key Account) error {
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

// callerWithSuspectScope returns the first caller, in sorted order, that has a scope with
// "=" in it, or "". Such a scope may be a mistyped attribute, unless it is among the
// scopes that the rules ask for.
func (t keyTable) callerWithSuspectScope(requiredScopes []string) (caller string) {
	for _, granted := range t {
		suspect := slices.ContainsFunc(missingScopes(requiredScopes, granted.scopes), func(scope string) bool { return strings.Contains(scope, "=") })
		if suspect && (caller == "" || granted.subject < caller) {
			caller = granted.subject
		}
	}
	return caller
}

func looksLikeKey(column string) bool {
	return isHash(column) || strings.HasPrefix(column, "{") && strings.HasSuffix(column, "}")
}
