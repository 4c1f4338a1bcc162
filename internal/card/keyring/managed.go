package keyring

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/go-jose/go-jose/v4"

	"github.com/caddya2a/caddy-a2a/agentcard"
)

// Managed describes a key that the gateway generates, stores and rotates itself. The
// stored record holds the whole schedule, so replicas that share a storage agree on which
// keys are in force.
type Managed struct {
	Storage certmagic.Storage
	Name    string
	// Rotate is how long a key signs; 0 is for ever.
	Rotate time.Duration
	// MaxAge is how long clients may cache the card and the JWKS.
	MaxAge time.Duration
	// TokenLifetime is the lifetime of the tokens that the key signs in addition to cards.
	// A retired key stays published for at least that long.
	TokenLifetime time.Duration
}

// formatVersion is the version of the stored record's format. Any change to that format
// needs a migration.
const formatVersion = 1

const storageTimeout = 30 * time.Second

type record struct {
	Version int         `json:"version"`
	Keys    []storedKey `json:"keys"` // oldest first
}

type storedKey struct {
	JWK      jose.JSONWebKey `json:"jwk"`
	SignFrom time.Time       `json:"sign_from"`
	// PublishUntil is set once the key has a successor.
	PublishUntil time.Time `json:"publish_until,omitzero"`
}

// Ring returns a ring that is empty until its first Sync.
func (m Managed) Ring() *Ring { return &Ring{managed: &m} }

// SyncInterval is how often Sync has to be called; 0 for never.
func (r *Ring) SyncInterval() time.Duration {
	if r.managed == nil {
		return 0
	}
	return r.managed.syncInterval()
}

func (m *Managed) syncInterval() time.Duration {
	return min(max(m.MaxAge/2, 250*time.Millisecond), 30*time.Second)
}

// overlap is how long a key is published before and after it signs: until every
// replica has seen the change, and every cached copy from before has expired.
func (m *Managed) overlap() time.Duration { return m.MaxAge + 2*m.syncInterval() + time.Second }

// Sync reads the stored keys, and makes the first or the next one if it is due.
// On an error the ring keeps the keys that it has.
func (r *Ring) Sync(ctx context.Context, now time.Time) error {
	m := r.managed
	if m == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	stored, rec, err := m.load(ctx)
	if err == nil && m.needsNewKey(rec, now) {
		stored, rec, err = m.addKey(ctx, now)
	}
	if err != nil {
		return fmt.Errorf("signing key %s in Caddy's storage: %w", m.Name, err)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if bytes.Equal(stored, r.stored) {
		return nil
	}
	r.stored, r.entries = stored, nil
	for i, k := range rec.Keys {
		e := entry{key: k.JWK, publishUntil: k.PublishUntil}
		if i > 0 { // the oldest key has no start, so it signs even if this clock is behind
			e.signFrom = k.SignFrom
		}
		if i+1 < len(rec.Keys) {
			e.signUntil = rec.Keys[i+1].SignFrom
		}
		r.entries = append(r.entries, e)
	}
	r.set.Store(nil)
	return nil
}

// load reads the stored record, which is empty if there is none yet. An unreadable record
// is an error: if it counted as absent, it would be overwritten with a new key.
func (m *Managed) load(ctx context.Context) (stored []byte, rec record, err error) {
	stored, err = m.Storage.Load(ctx, m.Name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, rec, nil
	} else if err != nil {
		return nil, rec, err
	}
	err = json.Unmarshal(stored, &rec)
	switch {
	case rec.Version > formatVersion:
		return nil, rec, fmt.Errorf("it has format version %d, from a later release", rec.Version)
	case err != nil || rec.Version != formatVersion || len(rec.Keys) == 0 || slices.ContainsFunc(rec.Keys, func(k storedKey) bool { return k.JWK.IsPublic() }):
		return nil, rec, errors.New("it is damaged; restore it, or delete it to get a new key")
	}
	return stored, rec, nil
}

func (m *Managed) needsNewKey(rec record, now time.Time) bool {
	if len(rec.Keys) == 0 {
		return true
	}
	newest := rec.Keys[len(rec.Keys)-1].SignFrom
	return m.Rotate > 0 && !now.Before(newest.Add(max(0, m.Rotate-m.overlap())))
}

func (m *Managed) addKey(ctx context.Context, now time.Time) (stored []byte, rec record, err error) {
	lockRequested := time.Now()
	// Some storage modules lock a name by creating the key of that name, so the lock needs
	// another name than the record. Some use the suffix ".lock" for the record's own lock.
	lock := m.Name + "-update"
	if err := m.Storage.Lock(ctx, lock); err != nil {
		return nil, rec, err
	}
	defer func() { err = errors.Join(err, m.Storage.Unlock(context.WithoutCancel(ctx), lock)) }()
	now = now.Add(time.Since(lockRequested))
	// Another replica may have added the key while this one waited for the lock.
	stored, rec, err = m.load(ctx)
	if err != nil || !m.needsNewKey(rec, now) {
		return stored, rec, err
	}

	next := storedKey{SignFrom: now.UTC()}
	next.JWK, err = agentcard.GenerateKey(string(jose.ES256))
	if err != nil {
		return nil, rec, err
	}
	if len(rec.Keys) > 0 {
		next.SignFrom = next.SignFrom.Add(m.overlap())
		rec.Keys[len(rec.Keys)-1].PublishUntil = next.SignFrom.Add(max(m.overlap(), m.TokenLifetime))
	}
	rec.Version = formatVersion
	rec.Keys = append(slices.DeleteFunc(rec.Keys, func(k storedKey) bool { return !beforeBound(now, k.PublishUntil) }), next)
	stored, err = json.Marshal(rec)
	if err != nil {
		return nil, rec, err
	}
	return stored, rec, m.Storage.Store(ctx, m.Name, stored)
}
