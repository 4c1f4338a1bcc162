package credential

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddya2a/caddy-a2a/agentauth"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// These tests run on a fake clock.

// provider takes a second to give a credential that lasts for life, or for ever if that is 0.
type provider struct {
	life            time.Duration
	down, hangs     atomic.Bool
	asked, failures atomic.Int64
	open, mostOpen  atomic.Int64
}

func (p *provider) Fetch(ctx context.Context) (*agentauth.Credential, error) {
	p.asked.Add(1)
	open := p.open.Add(1)
	defer p.open.Add(-1)
	for most := p.mostOpen.Load(); open > most && !p.mostOpen.CompareAndSwap(most, open); {
		most = p.mostOpen.Load()
	}
	if p.hangs.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	time.Sleep(time.Second)
	if p.down.Load() {
		return nil, errors.New("the provider is down")
	} else if p.life == 0 {
		return bearer("token", time.Time{})
	}
	return bearer("token", time.Now().Add(p.life))
}

func (p *provider) Exchange(ctx context.Context, _ string) (*agentauth.Credential, error) {
	return p.Fetch(ctx)
}

func withKeeper(t *testing.T, life time.Duration, test func(*testing.T, *Keeper, *provider)) {
	synctest.Test(t, func(t *testing.T) {
		p := &provider{life: life}
		test(t, &Keeper{Source: p, Cache: NewCache(), OnError: func(error) { p.failures.Add(1) }}, p)
		time.Sleep(time.Minute) // for attempts in the background
	})
}

func mustGet(t *testing.T, h holder, refused *agentauth.Credential) *agentauth.Credential {
	credential, err := h.get(t.Context(), refused)
	testkit.Must(t, err)
	return credential
}

func atOnce(n int, do func(i int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { do(i) })
	}
	all.Wait()
}

func TestCallsShareOneAttempt(t *testing.T) {
	withKeeper(t, time.Hour, func(t *testing.T, k *Keeper, p *provider) {
		// The call that starts the attempt leaves.
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := k.own().get(ctx, nil); err == nil {
			t.Error("it has waited on")
		}
		atOnce(1000, func(int) { mustGet(t, k.own(), nil) })
		first := mustGet(t, k.own(), nil)
		atOnce(1000, func(int) {
			if mustGet(t, k.own(), first) == first {
				t.Error("got the refused credential")
			}
		})
		mustGet(t, k.own(), first)
		if p.asked.Load() != 2 {
			t.Errorf("the provider was asked %d times", p.asked.Load())
		}
	})
}

func TestRenewalComesBeforeTheEnd(t *testing.T) {
	for _, life := range []time.Duration{10 * time.Second, time.Hour, 0} {
		withKeeper(t, life, func(t *testing.T, k *Keeper, _ *provider) {
			first := mustGet(t, k.own(), nil)
			for range max(life, 10*time.Minute) / time.Second {
				time.Sleep(time.Second)
				k.Maintain(time.Now())
			}
			asked := time.Now()
			if got := mustGet(t, k.own(), nil); got == first || time.Since(asked) > 0 || life > 0 && !got.Expiry.After(asked) {
				t.Errorf("with a life of %s, a call waited %s for one until %s", life, time.Since(asked), got.Expiry)
			}
		})
	}
}

func TestAProviderThatFails(t *testing.T) {
	withKeeper(t, time.Hour, func(t *testing.T, k *Keeper, p *provider) {
		first := mustGet(t, k.own(), nil)
		p.down.Store(true)
		if _, err := k.own().get(t.Context(), first); err == nil || mustGet(t, k.own(), nil) != first {
			t.Errorf("one call's refusal must fail that call alone: %v", err)
		}
		time.Sleep(59 * time.Minute)
		if mustGet(t, k.own(), nil) != first {
			t.Error("the credential is not used until it ends")
		}

		time.Sleep(time.Minute)
		p.hangs.Store(true)
		began, asked := time.Now(), p.asked.Load()
		for range 100 {
			if _, err := k.own().get(t.Context(), nil); !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("got %v", err)
			}
		}
		if time.Since(began) != fetchTimeout || p.asked.Load() != asked+1 || p.failures.Load() != 3 {
			t.Errorf("%d attempts took %s, and %d failures are reported", p.asked.Load()-asked, time.Since(began), p.failures.Load())
		}
		p.hangs.Store(false)
		p.down.Store(false)
		time.Sleep(failurePause)
		mustGet(t, k.own(), nil)
	})
}

func TestAnAgentThatRefusesEverything(t *testing.T) {
	withKeeper(t, time.Hour, func(t *testing.T, k *Keeper, p *provider) {
		for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
			if _, err := k.own().get(t.Context(), mustGet(t, k.own(), nil)); err != nil && !errors.Is(err, errRenewedTooOften) {
				t.Fatal(err)
			}
		}
		if most := 1 + renewalBurst + int64(time.Minute/renewalInterval); p.asked.Load() > most || p.asked.Load() < most-1 {
			t.Errorf("the provider was asked %d times", p.asked.Load())
		}
	})
}

func TestExchangesAreBounded(t *testing.T) {
	withKeeper(t, time.Hour, func(t *testing.T, k *Keeper, p *provider) {
		atOnce(100, func(int) { mustGet(t, k.forCaller("alice's"), nil) })
		if mustGet(t, k.forCaller("alice's"), nil) == mustGet(t, k.forCaller("bob's"), nil) || p.asked.Load() != 2 {
			t.Errorf("two tokens took %d exchanges", p.asked.Load())
		}
		atOnce(1000, func(i int) { _, _ = k.forCaller(strconv.Itoa(i)).get(t.Context(), nil) }) // the last ones time out
		for i := range 2 * maxCallerTokens {
			k.forCaller(strconv.Itoa(i))
		}
		if p.mostOpen.Load() != maxExchanges || k.Cache.callers.Len() != maxCallerTokens {
			t.Errorf("%d exchanges ran at once, and %d tokens are kept", p.mostOpen.Load(), k.Cache.callers.Len())
		}
	})
}
