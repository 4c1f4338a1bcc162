package quota

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/protocol"
)

var (
	send = &protocol.Call{Operation: protocol.SendMessage}
	get  = &protocol.Call{Operation: protocol.GetTask}

	anyone = new(authn.Caller)
)

func hourly(count int, operations ...protocol.Operation) Rate {
	return Rate{Count: count, Window: time.Hour, Operations: operations}
}

func TestRatesCountWhatTheyCover(t *testing.T) {
	counter := store.NewMemory()
	limits := []Rate{hourly(3), hourly(3), hourly(1, protocol.SendMessage), hourly(1, protocol.CreatePushConfig)}
	rates, reloaded, other := NewRates("a", limits, counter), NewRates("a", limits[1:], counter), NewRates("b", limits, counter)
	sendWithWebhook := &protocol.Call{Operation: protocol.SendStreamingMessage, Webhooks: []protocol.Webhook{{}}}
	for i, step := range []struct {
		rates    *Rates
		caller   string
		call     *protocol.Call
		admitted bool
	}{
		{rates, "alice", send, true},
		{reloaded, "alice", send, false},
		{rates, "bob", send, true},
		{other, "alice", send, true},
		{rates, "alice", sendWithWebhook, false},
		{rates, "carol", sendWithWebhook, true},
		{rates, "carol", send, false},
		{rates, "carol", &protocol.Call{Operation: protocol.CreatePushConfig}, false},
		{rates, "alice", get, true},
		{rates, "alice", get, true}, // neither the refusals nor the repeated limit have counted
		{rates, "alice", get, false},
	} {
		early := step.rates.Check(t.Context(), step.caller, anyone, step.call)
		refusal := step.rates.Admit(t.Context(), step.caller, anyone, step.call)
		if (early == nil) != step.admitted || (refusal == nil) != step.admitted {
			t.Fatalf("step %d: Check says %v, and Admit %v", i, early, refusal)
		}
		if refusal != nil && (refusal.Reason != protocol.RateLimited || refusal.RetryAfter < 59*time.Minute) {
			t.Errorf("step %d: got %+v", i, refusal)
		}
	}
}

func TestUnknownOperationMeetsOnlyGeneralLimits(t *testing.T) {
	rates := NewRates("a", []Rate{hourly(2), hourly(1, protocol.SendMessage)}, store.NewMemory())
	for _, call := range []*protocol.Call{send, get} {
		if early, refusal := rates.Check(t.Context(), "alice", anyone, new(protocol.Call)), rates.Admit(t.Context(), "alice", anyone, call); early != nil || refusal != nil {
			t.Fatalf("%s: %v, %v", call.Operation, early, refusal)
		}
	}
	if rates.Check(t.Context(), "alice", anyone, new(protocol.Call)) == nil {
		t.Error("the general limit does not hold")
	}
}

type brokenCounter struct{}

func (brokenCounter) Count(context.Context, []store.Window) (time.Duration, error) {
	return 0, store.ErrFailed
}

func (c brokenCounter) Wait(ctx context.Context, windows []store.Window) (time.Duration, error) {
	return c.Count(ctx, windows)
}

func TestBrokenStoreRefusesOnlyWhatIsLimited(t *testing.T) {
	rates := NewRates("a", []Rate{hourly(1, protocol.SendMessage)}, brokenCounter{})
	for _, refusal := range []*protocol.Error{rates.Check(t.Context(), "alice", anyone, send), rates.Admit(t.Context(), "alice", anyone, send)} {
		if refusal == nil || refusal.Reason != protocol.Unavailable {
			t.Errorf("got %+v", refusal)
		}
	}
	if refusal := rates.Admit(t.Context(), "alice", anyone, get); refusal != nil {
		t.Error(refusal)
	}
}

func TestStreamsAtOnce(t *testing.T) {
	var streams Tally
	var opened atomic.Int64
	var all sync.WaitGroup
	for range 1000 {
		all.Go(func() {
			if streams.Open("alice", 10) {
				opened.Add(1)
			}
		})
	}
	all.Wait()
	if opened.Load() != 10 || !streams.Open("bob", 10) || !streams.Open("alice", 11) || streams.Total() != 12 {
		t.Fatalf("%d of alice's streams opened, and %d are open", opened.Load(), streams.Total())
	}
	for range 11 {
		streams.Close("alice")
	}
	if _, remembered := streams.open["alice"]; remembered || streams.Total() != 1 {
		t.Errorf("still open: %v", streams.open)
	}
}

// slots has room for every holder, and notes when each lapses.
type slots struct{ sync.Map }

func (s *slots) Hold(_ context.Context, _ store.Key, holder string, _ int, lifetime time.Duration) (bool, error) {
	s.Store(holder, time.Now().Add(lifetime))
	return true, nil
}

func (s *slots) Release(_ context.Context, _ store.Key, holder string) error {
	s.Delete(holder)
	return nil
}

func (s *slots) held() (n int) {
	for _, lapses := range s.Range {
		if time.Now().Before(lapses.(time.Time)) {
			n++
		}
	}
	return n
}

func TestSharedSlotLastsAsLongAsItsStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := new(slots)
		limits := OpenLimit{Plain: OpenPlan{Count: 1}, Local: new(Tally), Slots: shared}
		if release, _ := limits.Open(t.Context(), "alice", anyone); shared.held() != 0 {
			t.Error("a plain limit alone is counted in the store")
		} else {
			release()
		}
		limits.Plans = []OpenPlan{{Count: 2, Plan: Plan{Scopes: []string{"gold"}}}}
		release, _ := limits.Open(t.Context(), "alice", anyone)
		time.Sleep(time.Hour)
		if shared.held() != 1 {
			t.Error("the slot has lapsed")
		}
		release()
		time.Sleep(slotLifetime / 2)
		if shared.held() != 0 || limits.Local.Total() != 0 {
			t.Error("the slot outlasts its stream")
		}
	})
}

func TestStreamedSendsCanBeSetApart(t *testing.T) {
	stream, gold := &protocol.Call{Operation: protocol.SendStreamingMessage}, &authn.Caller{Scopes: []string{"gold"}}
	apart := hourly(2, protocol.SendStreamingMessage)
	apart.Scopes = gold.Scopes
	rates := NewRates("a", []Rate{hourly(1, protocol.SendMessage), apart}, store.NewMemory())
	for caller, want := range map[*authn.Caller]string{anyone: "[true false false false]", gold: "[true true true false]"} {
		var admitted []bool
		for _, call := range []*protocol.Call{stream, send, stream, stream} {
			admitted = append(admitted, rates.Admit(t.Context(), want, caller, call) == nil)
		}
		if got := fmt.Sprint(admitted); got != want {
			t.Errorf("with the scopes %q: got %s", caller.Scopes, got)
		}
	}
}
