// Package keyring decides, for any moment, which keys sign an agent's card and identity
// tokens, and which keys are published in its JWKS.
//
// A [Ring] holds either the operator's own keys ([Fixed]) or keys that the gateway
// generates, stores and rotates ([Managed]). Code that signs asks [Ring.Current] for the
// keys in force.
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

// Set holds the keys that are in force during one period. It is immutable.
type Set struct {
	// Signing is empty if every key has expired.
	Signing []jose.JSONWebKey
	// Published holds the ids of the public keys in JWKS.
	Published []string
	JWKS      []byte

	// signingPublishedUntil holds, for each key in Signing, when it leaves the JWKS.
	signingPublishedUntil []time.Time
	until                 time.Time // when the set is replaced; zero for never
}

// SignerUntil picks the key for a signature that should stay verifiable until wanted. It
// returns the first signing key that is published that long, and wanted. If there is
// none, it returns the key that is published longest, and the time at which that key
// leaves the JWKS. Signing must not be empty.
func (s *Set) SignerUntil(wanted time.Time) (jose.JSONWebKey, time.Time) {
	longest := 0
	for i, leaves := range s.signingPublishedUntil {
		if beforeBound(wanted, leaves) {
			return s.Signing[i], wanted
		} else if leaves.After(s.signingPublishedUntil[longest]) {
			longest = i
		}
	}
	return s.Signing[longest], s.signingPublishedUntil[longest]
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
	if set := r.set.Load(); set != nil && beforeBound(now, set.until) {
		return set
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if set := r.set.Load(); set != nil && beforeBound(now, set.until) { // another goroutine has built it meanwhile
		return set
	}
	set := new(Set)
	public := jose.JSONWebKeySet{Keys: []jose.JSONWebKey{}}
	for _, e := range r.entries {
		if !now.Before(e.signFrom) && beforeBound(now, e.signUntil) {
			set.Signing, set.signingPublishedUntil = append(set.Signing, e.key), append(set.signingPublishedUntil, e.publishUntil)
		}
		if beforeBound(now, e.publishUntil) {
			set.Published = append(set.Published, e.key.KeyID)
			public.Keys = append(public.Keys, e.key.Public())
		}
		for _, change := range [...]time.Time{e.signFrom, e.signUntil, e.publishUntil} {
			if change.After(now) && beforeBound(change, set.until) {
				set.until = change
			}
		}
	}
	set.JWKS, _ = json.Marshal(public) // keys that were parsed can be written
	r.set.Store(set)
	return set
}

// beforeBound reports whether t is before bound. A zero bound is never reached.
func beforeBound(t, bound time.Time) bool { return bound.IsZero() || t.Before(bound) }
