package authn

import (
	"context"
	"hash/maphash"
	"net/netip"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/caddya2a/caddy-a2a/internal/base/address"
)

// An address may fail for failureAllowance points at once, and regains one a
// second.
const (
	failureAllowance  = 60
	cheapCheckCost    = 1
	passwordCheckCost = 10 // a hash takes about a second of CPU

	maxAddresses = 50_000
	maxKnownGood = 100_000
	maxQueueTime = 10 * time.Second
)

// Throttle slows down addresses that keep sending wrong credentials. It does
// not hold back a credential that has already succeeded from the same address.
// That is tied to the address, or a guess would succeed unthrottled as soon as
// its rightful owner had used it anywhere.
type Throttle struct {
	seed      maphash.Seed
	addresses *lru.Cache[netip.Addr, *allowance]
	knownGood *lru.Cache[knownKey, struct{}]
}

type knownKey struct {
	client     netip.Addr
	credential uint64
}

type allowance struct {
	points *rate.Limiter
	// running bounds the checks under way, so that a burst cannot overdraw the
	// allowance before the first of them has failed.
	running *semaphore.Weighted
}

// NewThrottle returns a throttle of bounded size.
func NewThrottle() *Throttle {
	return &Throttle{maphash.MakeSeed(), newCache[netip.Addr, *allowance](maxAddresses), newCache[knownKey, struct{}](maxKnownGood)}
}

func newCache[K comparable, V any](size int) *lru.Cache[K, V] {
	cache, _ := lru.New[K, V](size) // fails only for a size below 1
	return cache
}

func (t *Throttle) allowance(client netip.Addr) *allowance {
	if a, ok := t.addresses.Get(client); ok {
		return a
	}
	a := &allowance{rate.NewLimiter(1, failureAllowance), semaphore.NewWeighted(passwordCheckCost)}
	if raced, ok, _ := t.addresses.PeekOrAdd(client, a); ok {
		return raced
	}
	return a
}

// wait returns how long the address has to wait before it can afford cost.
func (a *allowance) wait(cost int64) time.Duration {
	return time.Duration(max(0, float64(cost)-a.points.Tokens()) * float64(time.Second))
}

// pass is the permission to check one credential.
type pass struct {
	throttle *Throttle
	key      knownKey
	cost     int64
	running  *semaphore.Weighted // nil if the check did not have to queue
}

// admit returns a pass, or how long the address has to wait. A nil throttle holds back nothing.
func (t *Throttle) admit(ctx context.Context, client netip.Addr, credential string, cost int64) (pass, time.Duration, error) {
	p := pass{throttle: t, key: knownKey{client: address.Group(client)}, cost: cost}
	if cost == 0 || t == nil {
		return p, 0, nil
	}
	p.key.credential = maphash.String(t.seed, credential)
	if _, ok := t.knownGood.Get(p.key); ok {
		return p, 0, nil
	}

	a := t.allowance(p.key.client)
	if wait := a.wait(cost); wait > 0 {
		return p, wait, nil
	}
	ctx, cancel := context.WithTimeout(ctx, maxQueueTime)
	defer cancel()
	if err := a.running.Acquire(ctx, cost); err != nil {
		return p, 0, fail(undecided, "too many credentials from this address are being checked")
	}
	if wait := a.wait(cost); wait > 0 && !t.knownGood.Contains(p.key) {
		a.running.Release(cost)
		return p, wait, nil
	}
	p.running = a.running
	return p, 0, nil
}

func (p pass) leave() {
	if p.running != nil {
		p.running.Release(p.cost)
	}
}

func (p pass) succeeded() {
	if p.running != nil {
		p.throttle.knownGood.Add(p.key, struct{}{})
	}
}

// failed charges the address. For a credential that was checked although the
// address is throttled, it returns the time to wait.
func (p pass) failed() time.Duration {
	if p.throttle == nil {
		return 0
	}
	p.throttle.knownGood.Remove(p.key)
	a, cost := p.throttle.allowance(p.key.client), max(p.cost, cheapCheckCost)
	if a.points.AllowN(time.Now(), int(cost)) {
		return 0
	}
	return max(a.wait(cost), time.Second)
}
