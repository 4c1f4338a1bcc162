// Package keyring decides which keys sign the card, and which are published, at
// any moment.
package keyring

import (
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
)

// Set is the keys for a stretch of time. It does not change.
type Set struct {
	// Signing is empty if every key has expired.
	Signing []jose.JSONWebKey
	// Published holds the ids of the public keys in JWKS.
	Published []string
	JWKS      []byte

	// signersLeave holds when each signing key leaves the JWKS.
	signersLeave []time.Time
	until        time.Time // zero for no end
}

// SignerUntil returns the first signing key that is published until a time, and that time.
// If none is, it returns the one that is published longest, and when it leaves. There must
// be a signing key.
func (s *Set) SignerUntil(wanted time.Time) (jose.JSONWebKey, time.Time) {
	longest := 0
	for i, leaves := range s.signersLeave {
		if before(wanted, leaves) {
			return s.Signing[i], wanted
		} else if leaves.After(s.signersLeave[longest]) {
			longest = i
		}
	}
	return s.Signing[longest], s.signersLeave[longest]
}

// entry is a key with its times. A zero time sets no bound.
type entry struct {
	key                               jose.JSONWebKey
	signFrom, signUntil, publishUntil time.Time
}

// Ring is an agent's signing keys.
type Ring struct {
	managed *Managed // nil for the operator's own keys
	set     atomic.Pointer[Set]

	mu      sync.Mutex
	entries []entry
	stored  []byte // the record that entries came from
}

// Key is one of the operator's keys.
type Key struct {
	JWK      jose.JSONWebKey
	NotAfter time.Time // zero for never
}

// Fixed returns a ring of keys that sign side by side until they expire.
func Fixed(keys []Key, now time.Time) (*Ring, error) {
	r := new(Ring)
	ids := map[string]bool{}
	for _, k := range keys {
		if ids[k.JWK.KeyID] {
			return nil, fmt.Errorf("two keys have the id %q; remove one, or give each its own `kid`", k.JWK.KeyID)
		}
		ids[k.JWK.KeyID] = true
		r.entries = append(r.entries, entry{key: k.JWK, signUntil: k.NotAfter, publishUntil: k.NotAfter})
	}
	if len(r.Current(now).Signing) == 0 {
		return nil, errors.New("every key is past its `not_after`; add one that is not")
	}
	return r, nil
}

// Current returns the keys in force. It is the same pointer until they change.
func (r *Ring) Current(now time.Time) *Set {
	if set := r.set.Load(); set != nil && before(now, set.until) {
		return set
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if set := r.set.Load(); set != nil && before(now, set.until) { // made while we waited
		return set
	}
	set := new(Set)
	public := jose.JSONWebKeySet{Keys: []jose.JSONWebKey{}}
	for _, e := range r.entries {
		if !now.Before(e.signFrom) && before(now, e.signUntil) {
			set.Signing, set.signersLeave = append(set.Signing, e.key), append(set.signersLeave, e.publishUntil)
		}
		if before(now, e.publishUntil) {
			set.Published = append(set.Published, e.key.KeyID)
			public.Keys = append(public.Keys, e.key.Public())
		}
		for _, change := range [...]time.Time{e.signFrom, e.signUntil, e.publishUntil} {
			if change.After(now) && before(change, set.until) {
				set.until = change
			}
		}
	}
	set.JWKS, _ = json.Marshal(public) // keys that were parsed can be written
	r.set.Store(set)
	return set
}

func before(t, bound time.Time) bool { return bound.IsZero() || t.Before(bound) }
