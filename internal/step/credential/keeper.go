// Package credential gives each request to the agent the gateway's credential.
//
// A [Keeper] holds what an [agentauth.Source] has obtained, and an [Upstream] uses that
// for calls. The sources of the built-in kinds are here too.
package credential

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/caddya2a/caddy-a2a/agentauth"
)

const (
	// fetchTimeout limits one attempt, which may take several requests.
	fetchTimeout = 10 * time.Second
	// failurePause is how long a failed attempt stands for further ones.
	failurePause   = time.Second
	defaultRefresh = 5 * time.Minute

	// An agent that refuses every credential must not turn each call into one to the
	// provider. Refusals cause renewalBurst renewals, and then one each renewalInterval.
	renewalBurst    = 10
	renewalInterval = 5 * time.Second

	maxCallerTokens = 10_000
	maxExchanges    = 64 // at a time
)

var errRenewedTooOften = errors.New("it has refused too many new ones for another to be fetched now")

// Cache holds the credentials of one source. It outlasts a reload.
type Cache struct {
	own slot
	// callers is keyed by the hash of each caller's token.
	callers   *lru.Cache[[sha256.Size]byte, *slot]
	exchanges chan struct{}
}

// NewCache returns an empty cache.
func NewCache() *Cache {
	callers, _ := lru.New[[sha256.Size]byte, *slot](maxCallerTokens) // fails only for a size below 1
	return &Cache{callers: callers, exchanges: make(chan struct{}, maxExchanges)}
}

// Keeper keeps a source's credentials fresh.
type Keeper struct {
	Source agentauth.Source
	Cache  *Cache
	// OnError is told of each failed attempt to obtain a credential.
	OnError func(error)
}

// ActsAsCaller reports whether each call needs its caller's token.
func (k *Keeper) ActsAsCaller() bool {
	_, exchanges := k.Source.(agentauth.Exchanger)
	return exchanges
}

// Maintain renews the gateway's own credential when that is due, even if no call needs it.
// Call it about once a second.
func (k *Keeper) Maintain(now time.Time) {
	s := &k.Cache.own
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.usable(now) && s.due(now) {
		k.own().start(now)
	}
}

// holder is a slot, with the way to fill it.
type holder struct {
	*slot
	fetch   func(context.Context) (*agentauth.Credential, error)
	onError func(error)
}

func (k *Keeper) own() holder { return holder{&k.Cache.own, k.Source.Fetch, k.OnError} }

// forCaller returns the holder for a token. The keeper must act as the caller.
func (k *Keeper) forCaller(token string) holder {
	key := sha256.Sum256([]byte(token))
	s, found := k.Cache.callers.Get(key)
	if !found {
		s = new(slot)
		if earlier, raced, _ := k.Cache.callers.PeekOrAdd(key, s); raced {
			s = earlier
		}
	}
	return holder{s, func(ctx context.Context) (*agentauth.Credential, error) {
		select {
		case k.Cache.exchanges <- struct{}{}:
			defer func() { <-k.Cache.exchanges }()
			return k.Source.(agentauth.Exchanger).Exchange(ctx, token)
		case <-ctx.Done():
			return nil, errors.New("too many other exchanges are waiting for the provider")
		}
	}, k.OnError}
}

// slot holds one credential.
type slot struct {
	mu         sync.Mutex
	credential *agentauth.Credential
	renewAt    time.Time
	// usableUntil leaves a request the time to reach the agent. It is zero for no end.
	usableUntil time.Time
	latest      *attempt
	renewals    *rate.Limiter
}

// attempt is one call to the source. Its other fields are set when done is closed.
type attempt struct {
	done       chan struct{}
	ended      time.Time
	credential *agentauth.Credential
	err        error
}

func (s *slot) usable(now time.Time) bool {
	return s.credential != nil && (s.usableUntil.IsZero() || now.Before(s.usableUntil))
}

func (s *slot) due(now time.Time) bool { return !now.Before(s.renewAt) }

// busy reports whether the latest attempt is still under way, or has just failed.
func (s *slot) busy(now time.Time) bool {
	a := s.latest
	return a != nil && (a.ended.IsZero() || a.err != nil && now.Sub(a.ended) < failurePause)
}

// get returns a usable credential other than refused, which may be nil. It waits only if
// there is none. A refused credential stays in use for other calls until it is replaced,
// since one caller may be able to provoke the refusal.
func (h holder) get(ctx context.Context, refused *agentauth.Credential) (*agentauth.Credential, error) {
	credential, pending, err := h.current(time.Now(), refused)
	if pending == nil {
		return credential, err
	}
	select {
	case <-pending.done:
		return pending.credential, pending.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// current returns a credential, or else the attempt that decides whether there is one.
func (h holder) current(now time.Time, refused *agentauth.Credential) (*agentauth.Credential, *attempt, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case !h.usable(now):
	case h.credential != refused:
		if h.due(now) {
			h.start(now)
		}
		return h.credential, nil, nil
	case !h.busy(now):
		if h.renewals == nil {
			h.renewals = rate.NewLimiter(rate.Every(renewalInterval), renewalBurst)
		}
		if !h.renewals.AllowN(now, 1) {
			return nil, nil, errRenewedTooOften
		}
	}
	h.start(now)
	return nil, h.latest, nil
}

// start begins an attempt, unless the slot is busy. It belongs to no single call, so a
// client that leaves does not fail the others.
func (h holder) start(now time.Time) {
	if h.busy(now) {
		return
	}
	a := &attempt{done: make(chan struct{})}
	h.latest = a
	go func() {
		defer close(a.done)
		ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
		defer cancel()
		credential, err := h.fetch(ctx)
		if err == nil {
			err = check(credential)
		}
		// A user who has to log in again is no fault that the operator could mend.
		if _, isCallers := errors.AsType[*loginRequiredError](err); err != nil && !isCallers {
			h.onError(err)
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		a.ended, a.err = time.Now(), err
		if err == nil {
			a.credential = credential
			h.keep(credential, a.ended)
		}
	}()
}

func check(credential *agentauth.Credential) error {
	switch {
	case credential == nil || credential.Apply == nil:
		return errors.New("the source returned neither a credential nor an error")
	case !credential.Expiry.IsZero() && !credential.Expiry.After(time.Now()):
		return errors.New("the new credential has already expired")
	}
	return nil
}

func (s *slot) keep(credential *agentauth.Credential, now time.Time) {
	s.credential, s.renewAt, s.usableUntil = credential, now.Add(cmp.Or(credential.Refresh, defaultRefresh)), time.Time{}
	if expiry := credential.Expiry; !expiry.IsZero() {
		life := expiry.Sub(now)
		s.renewAt, s.usableUntil = expiry.Add(-min(life/3, 5*time.Minute)), expiry.Add(-min(life/10, 10*time.Second))
	}
}
