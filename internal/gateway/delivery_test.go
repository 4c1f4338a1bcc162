package gateway_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	. "github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/push"
	"github.com/caddya2a/caddy-a2a/internal/rules/webhook"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// faultyStore is one gateway's way to a store.
type faultyStore struct {
	store.Owners
	// isFull fails the writes that may take room, and isCutOff all use.
	isFull, isCutOff atomic.Bool
}

var errFaulty = fmt.Errorf("%w: as the test has it", store.ErrFailed)

func (s *faultyStore) Lookup(ctx context.Context, keys []store.Key) ([]store.Record, error) {
	if s.isCutOff.Load() {
		return nil, errFaulty
	}
	return s.Owners.Lookup(ctx, keys)
}

func (s *faultyStore) Swap(ctx context.Context, changes []store.Change) (bool, error) {
	if s.isFull.Load() || s.isCutOff.Load() {
		return false, errFaulty
	}
	return s.Owners.Swap(ctx, changes)
}

func (s *faultyStore) Shrink(ctx context.Context, changes []store.Change) (bool, error) {
	if s.isCutOff.Load() {
		return false, errFaulty
	}
	return s.Owners.Shrink(ctx, changes)
}

// beside returns another gateway on the same store, with its own way to that.
func (g *rig) beside(options ...func(*Config)) (*rig, *faultyStore) {
	stores, own := g.stores, &faultyStore{Owners: g.stores.Owners}
	stores.Owners = own
	stores.OpenForRelay = func(context.Context) (store.Owners, *sealed.Cipher, error) { return own, stores.Cipher, nil }
	other := newRigWith(g.t, stores, append([]func(*Config){native, isolated, relayed}, options...)...)
	other.agent = g.agent
	return other, own
}

func numberedUpdate(id string, count int) (updates []string) {
	for i := range count {
		updates = append(updates, statusUpdate(id, "WORKING", strconv.Itoa(i)))
	}
	return updates
}

func TestNotificationsWaitOutAnOutageInOrder(t *testing.T) {
	eachStoreRelays(t, func(t *testing.T, k *keeper) {
		k.webhook.Fail(500)
		callback, updates := k.start("T"), numberedUpdate("T", 20)
		for _, update := range updates {
			k.post(callback, update).expect(200)
		}
		k.awaitCount(push.Failed, 3)
		got := k.waiting()
		if len(got) != 1 || got[0].TaskID != "T" || got[0].Notifications != 20 || got[0].Endpoint != k.webhook.URL || !strings.Contains(got[0].LastError, "500") {
			t.Errorf("%+v waits", got)
		}
		testkit.Eventually(t, "the status to have them", func() bool { return k.Status(t.Context(), nil).Notifications.Waiting == 20 })
		k.webhook.Script(nil)
		k.expectBodies("/T", updates...)

		bodyOf := map[any]string{}
		for _, try := range k.webhook.Tries() {
			id := try.Claims()["jti"]
			if earlier, isRetry := bodyOf[id]; isRetry && earlier != try.Body {
				t.Errorf("two notifications have the id %v", id)
			}
			bodyOf[id] = try.Body
		}
		if len(bodyOf) != 20 {
			t.Errorf("20 notifications have %d ids", len(bodyOf))
		}
		if hasRoom, err := k.Relay().Book.Ledger("8:partners0:5:alice", "").HasSealedRoom(t.Context(), 3); !hasRoom {
			t.Errorf("more than a hook and its roster is left, or %v", err)
		}
	})
}

func TestRetryAfterIsHonoured(t *testing.T) {
	k := newKeeper(newRig(t, native, isolated, relayed))
	k.webhook.Script(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "1800")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	callback := k.start("T")
	k.post(callback, statusUpdate("T", "WORKING", "1")).expect(200)
	k.awaitCount(push.Failed, 1)
	k.post(callback, statusUpdate("T", "WORKING", "2")).expect(200)
	if got := k.waiting(); time.Until(got[0].NextTry) < 20*time.Minute || len(k.webhook.Tries()) != 1 {
		t.Errorf("after %d tries, %+v waits", len(k.webhook.Tries()), got)
	}
}

func TestALongRetryAfterLosesNothingEarly(t *testing.T) {
	k := newKeeper(newRig(t, native, isolated, relayed))
	k.webhook.Script(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "86400")
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	k.post(k.start("T"), statusUpdate("T", "WORKING", "1")).expect(200)
	k.awaitCount(push.Failed, 1)
	if got := k.waiting(); len(got) != 1 || time.Until(got[0].NextTry).Round(10*time.Minute) != k.Push.RetryFor {
		t.Errorf("%+v waits", got)
	}
}

func TestNotificationsAreGivenUpAfterRetryFor(t *testing.T) {
	eachStoreRelays(t, func(_ *testing.T, k *keeper) {
		k.webhook.Fail(503)
		callback := k.start("T")
		for _, update := range numberedUpdate("T", 3) {
			k.post(callback, update).expect(200)
		}
		k.awaitCount(push.Expired, 3)
		k.webhook.Script(nil)
		k.post(callback, statusUpdate("T", "COMPLETED", "later")).expect(200)
		k.expectBodies("/T", statusUpdate("T", "COMPLETED", "later"))
	}, func(c *Config) { c.Push.RetryFor = 200 * time.Millisecond })
}

func TestANotificationThatIsRejectedMakesWayForALaterOne(t *testing.T) {
	k := newKeeper(newRig(t, native, isolated, relayed))
	k.webhook.Fail(http.StatusRequestEntityTooLarge)
	callback := k.start("T")
	k.post(callback, artifactUpdate("T", "a", "huge", false)).expect(200)
	k.post(callback, statusUpdate("T", "COMPLETED", "done")).expect(200)
	k.awaitCount(push.Rejected, 1)
	k.awaitCount(push.Failed, 15)
	k.webhook.Script(nil)
	k.expectBodies("/T", statusUpdate("T", "COMPLETED", "done"))
}

func TestAFullQueueKeepsTheLastState(t *testing.T) {
	eachStoreRelays(t, func(t *testing.T, k *keeper) {
		k.webhook.Fail(503)
		callback := k.start("T")
		large := func(name string) string { return name + strings.Repeat(".", 450<<10) } // The queue takes four of these.
		updates := []string{
			artifactUpdate("T", "a", large("1"), false), statusUpdate("T", "WORKING", "superseded"), statusUpdate("T", "COMPLETED", "last"),
			artifactUpdate("T", "b", large("draft"), false), artifactUpdate("T", "a", large("2"), true), artifactUpdate("T", "b", large("final"), false),
			artifactUpdate("T", "a", large("3"), true), artifactUpdate("T", "a", large("4"), true), artifactUpdate("T", "a", large("5"), true),
		}
		for i, update := range updates {
			k.post(callback, update).expect(200)
			if i == 6 && (k.counted(push.Superseded) != 2 || k.counted(push.Overflowed) != 0) {
				t.Errorf("%d are superseded and %d have overflowed", k.counted(push.Superseded), k.counted(push.Overflowed))
			}
		}
		k.awaitCount(push.Failed, k.counted(push.Failed)+1) // so that no try of one that has gone is under way
		k.webhook.Script(nil)
		k.expectBodies("/T", append([]string{updates[2]}, updates[5:]...)...)
	})
}

func TestChunksAreJoinedBeforeAnyIsLost(t *testing.T) {
	testkit.TakesLong(t)
	k := newKeeper(newRig(t, native, isolated, relayed))
	k.webhook.Fail(503)
	callback, want, got := k.start("T"), map[string][]string{}, map[string][]string{}
	for i := range 1500 {
		artifact := strconv.Itoa(i % 2)
		want[artifact] = append(want[artifact], strconv.Itoa(i))
		k.post(callback, artifactUpdate("T", artifact, strconv.Itoa(i), i > 1)).expect(200)
	}
	k.webhook.Script(nil)
	k.awaitNoneWaiting()
	for _, n := range k.webhook.Taken("/T") {
		var body struct {
			ArtifactUpdate struct {
				TaskID   string
				Append   bool
				Artifact struct {
					ArtifactID string
					Parts      []struct{ Text string }
				}
			}
		}
		testkit.Must(t, json.Unmarshal([]byte(n.Body), &body))
		update := body.ArtifactUpdate
		if update.TaskID != "T" || update.Append != (got[update.Artifact.ArtifactID] != nil) {
			t.Errorf("got %.200s", n.Body)
		}
		for _, part := range update.Artifact.Parts {
			got[update.Artifact.ArtifactID] = append(got[update.Artifact.ArtifactID], part.Text)
		}
	}
	if !maps.EqualFunc(got, want, slices.Equal) {
		t.Errorf("got %v", got)
	}
}

func TestLargeNotificationsWaitForMemory(t *testing.T) {
	k := newKeeper(newRig(t, native, isolated, relayed))
	k.webhook.Hang()
	var all sync.WaitGroup
	for i := range 24 {
		id := strconv.Itoa(i)
		callback := k.start(id)
		all.Go(func() { k.post(callback, artifactUpdate(id, "a", strings.Repeat("x", mib*9/10), false)).expect(200) })
	}
	all.Wait()
	testkit.Eventually(t, "a try", func() bool { return len(k.webhook.Tries()) > 0 })

	bobs := testkit.NewWebhook(t)
	k.rpc("SendMessage", sendWith("B", `"url":"`+bobs.URL+`/B"`), "X-API-Key", bobKey).expect(200, "WORKING")
	k.post(k.callback(), artifactUpdate("B", "a", strings.Repeat("x", mib*9/10), false)).expect(200)
	if bobs.Await(t, "/B", 1); k.counted(push.Failed) > 0 {
		t.Errorf("%d tries have failed", k.counted(push.Failed))
	}
}

func TestSmallUpdatesOfLargeTasksWaitForMemory(t *testing.T) {
	k := newKeeper(newRig(t, bridged, isolated, relayed))
	callbacks := map[string]string{}
	for i := range 16 {
		id := strconv.Itoa(i)
		params := `{"message":{"kind":"message","messageId":"m","role":"user","parts":[{"kind":"text","text":"` + id + `"}]},"configuration":{"blocking":false,"pushNotificationConfig":{` + k.at("/T") + `}}}`
		k.rpc("message/send", params, "A2A-Version", "").expect(200, "working")
		callbacks[id] = k.callback()
		k.post(callbacks[id], artifactUpdate(id, "a", strings.Repeat("x", mib*3/4), false)).expect(200)
	}
	var all sync.WaitGroup
	for id, callback := range callbacks {
		all.Go(func() { k.post(callback, statusUpdate(id, "COMPLETED", "done")).expect(200) })
	}
	all.Wait()
	k.webhook.Await(t, "/T", 2*len(callbacks))
}

func TestNoChunkIsJoinedAcrossAQuestion(t *testing.T) {
	k := newKeeper(newRig(t, native, isolated, relayed))
	k.webhook.Fail(503)
	callback := k.start("T")
	for i := range 110 {
		k.post(callback, artifactUpdate("T", "a", strconv.Itoa(i), i > 0)).expect(200)
	}
	last := []string{statusUpdate("T", "INPUT_REQUIRED", "more?"), artifactUpdate("T", "a", "more", true)}
	for _, update := range last {
		k.post(callback, update).expect(200)
	}
	k.webhook.Script(nil)
	k.awaitNoneWaiting()
	if got := k.webhook.Taken("/T"); got[len(got)-2].Body != last[0] || got[len(got)-1].Body != last[1] {
		t.Errorf("the last are %v", got[len(got)-2:])
	}
}

func TestTheRelayWorksBeforeTheCardLoads(t *testing.T) {
	k := newKeeper(newRig(t, native, isolated, relayed))
	k.webhook.Fail(503)
	callback, updates := k.start("T"), numberedUpdate("T", 2)
	k.post(callback, updates[0]).expect(200)
	k.awaitCount(push.Failed, 1)
	k.unload()
	down := testkit.NewWebhook(t)
	down.Fail(503)
	restarted, _ := k.beside(func(c *Config) { c.Card.Location = down.URL + "/card" })
	restarted.call(sendLine, send("U")).expect(503, "not been loaded")
	restarted.post(callback, updates[1]).expect(200)
	k.webhook.Script(nil)
	k.expectBodies("/T", updates...)
}

func TestAReloadHandsOverTheQueuesThatWaitForTheirTurn(t *testing.T) {
	k := newKeeper(newRig(t, native, isolated, relayed))
	goOn := make(chan struct{})
	k.webhook.Script(func(http.ResponseWriter, *http.Request) { <-goOn })
	for i := range 10 {
		id := strconv.Itoa(i)
		k.rpc("SendMessage", sendWith(id, k.at("/"))).expect(200, "WORKING")
		k.post(k.callback(), statusUpdate(id, "WORKING", "1")).expect(200)
	}
	k.beside()
	k.unload()
	close(goOn)
	k.awaitNoneWaiting() // which gives up long before a lease lapses
}

func TestDeadWebhooksLeaveACallerRoom(t *testing.T) {
	k := newKeeper(newRig(t, native, isolated, relayed, func(c *Config) { c.MaxTasks = 100 }))
	k.webhook.Fail(503)
	callback := k.start("T")
	for _, update := range numberedUpdate("T", 200) {
		k.post(callback, update).expect(200)
	}
	if got := k.waiting()[0].Notifications; got > 50 {
		t.Errorf("%d notifications wait", got)
	}
	k.post(k.start("U"), artifactUpdate("U", "a", strings.Repeat("x", 100<<10), false)).expect(200)
	k.untouched(func() { k.rpc("SendMessage", sendWith("V", k.at("/"))).expect(429, "as many push") })
	k.rpc("SendMessage", send("V")).expect(200, "WORKING")
}

func TestWebhooksThatHangDelayNoOther(t *testing.T) {
	k := newKeeper(newRig(t, native, isolated, relayed))
	dead := testkit.NewWebhook(t)
	dead.Hang()
	for i := range 150 { // of which 51 are for one endpoint
		id := strconv.Itoa(i)
		k.rpc("SendMessage", sendWith(id, fmt.Sprintf(`"url":"%s/%d"`, dead.URL, min(i, 99)))).expect(200, "WORKING")
		k.post(k.callback(), statusUpdate(id, "WORKING", "1")).expect(200)
	}
	testkit.Eventually(t, "each endpoint to have its tries", func() bool { return len(dead.Tries()) == 99+4 })
	k.post(k.start("T"), statusUpdate("T", "WORKING", "1")).expect(200)
	k.webhook.Await(t, "/T", 1)
	if k.counted(push.Failed) > 0 || len(dead.Tries()) != 99+4 {
		t.Errorf("%d of %d tries have ended first", k.counted(push.Failed), len(dead.Tries()))
	}
}

func TestOneGatewayDeliversAtATime(t *testing.T) {
	eachStoreRelays(t, func(_ *testing.T, k *keeper) {
		other, _ := k.beside()
		var all sync.WaitGroup
		for task := range 8 {
			id := strconv.Itoa(task)
			callback := k.start(id)
			all.Go(func() {
				for i, update := range numberedUpdate(id, 40) {
					[]*rig{k.rig, other}[i/3%2].post(callback, update).expect(200)
				}
			})
		}
		all.Wait()
		for task := range 8 {
			k.expectBodies("/"+strconv.Itoa(task), numberedUpdate(strconv.Itoa(task), 40)...)
		}
	})
}

func TestAnotherGatewayTakesOver(t *testing.T) {
	eachStoreRelays(t, func(t *testing.T, k *keeper) {
		k.webhook.Hang()
		callback := k.start("T")
		first, itsStore := k.beside(func(c *Config) { c.Push.Timing.Lease = time.Second })
		for _, update := range numberedUpdate("T", 3) {
			first.post(callback, update).expect(200)
		}
		testkit.Eventually(t, "a try", func() bool { return len(k.webhook.Tries()) > 0 })
		k.webhook.Script(nil)
		itsStore.isCutOff.Store(true)
		k.expectBodies("/T", numberedUpdate("T", 3)...)
		first.awaitCount(push.Failed, 1) // It has stopped its own try.
	})
}

func TestAReloadNeitherLosesNorRepeats(t *testing.T) {
	k := newKeeper(newRig(t, native, isolated, relayed))
	arrived, goOn := make(chan struct{}), make(chan struct{})
	k.webhook.Script(func(http.ResponseWriter, *http.Request) {
		close(arrived)
		<-goOn
	})
	callback, updates := k.start("T"), numberedUpdate("T", 3)
	k.post(callback, updates[0]).expect(200)
	k.post(callback, updates[1]).expect(200)
	<-arrived
	k.webhook.Script(nil)
	next, _ := k.beside()
	k.unload()
	close(goOn)
	k.post(callback, updates[2]).expect(200) // which has still reached the old config
	k.expectBodies("/T", updates[1:]...)
	next.awaitCount(push.Delivered, 2)
}

// lying says that each name has one address.
type lying string

func (l lying) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return []netip.Addr{netip.MustParseAddr(string(l))}, nil
}

func TestTheAddressIsCheckedAsItIsDialled(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*Config)
		why    string
	}{
		"a name that has turned": {func(c *Config) { c.Webhooks, _ = webhook.New([]string{"127.0.0.2"}, lying("127.0.0.2")) }, "localhost leads to"},
		"the admin API":          {func(c *Config) { c.Webhooks, c.Push.IsAdmin = nil, func(netip.AddrPort) bool { return true } }, "admin API"},
	} {
		t.Run(name, func(t *testing.T) {
			k := newKeeper(newRig(t, native, isolated, relayed, test.change))
			k.rpc("SendMessage", sendWith("T", strings.Replace(k.at("/T"), "127.0.0.1", "localhost", 1))).expect(200, "WORKING")
			k.post(k.callback(), statusUpdate("T", "WORKING", "1")).expect(200)
			k.awaitCount(push.Failed, 2)
			if got := k.waiting(); len(k.webhook.Tries()) > 0 || !strings.Contains(got[0].LastError, test.why) {
				t.Errorf("after %d tries, %+v waits", len(k.webhook.Tries()), got)
			}
		})
	}
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	k := newKeeper(newRig(t, native, isolated, relayed))
	inside := testkit.NewWebhook(t)
	k.webhook.Script(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, inside.URL, http.StatusTemporaryRedirect)
	})
	k.post(k.start("T"), statusUpdate("T", "WORKING", "1")).expect(200)
	k.awaitCount(push.Failed, 2)
	if got := k.waiting(); len(inside.Tries()) > 0 || !strings.Contains(got[0].LastError, "not followed") {
		t.Errorf("after %d tries inside, %+v waits", len(inside.Tries()), got)
	}
}

// turning gives a name an allowed address until it has turned.
type turning struct{ turned atomic.Bool }

func (r *turning) LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error) {
	if r.turned.Load() {
		return lying("127.0.0.1").LookupNetIP(ctx, network, host)
	}
	return lying("127.0.0.2").LookupNetIP(ctx, network, host)
}

func TestDeliveriesGoThroughAProxy(t *testing.T) {
	proxy, name := testkit.NewWebhook(t), new(turning)
	address, err := url.Parse(strings.Replace(proxy.URL, "//", "//gateway:password@", 1))
	testkit.Must(t, err)
	k := newKeeper(newRig(t, native, isolated, relayed, func(c *Config) {
		c.Webhooks, _ = webhook.New([]string{"127.0.0.2"}, name)
		c.Push.Proxy = http.ProxyURL(address)
	}))
	k.rpc("SendMessage", sendWith("T", `"url":"http://partner.test/T"`)).expect(200, "WORKING")
	k.post(k.callback(), statusUpdate("T", "WORKING", "1")).expect(200)
	if got := proxy.Await(t, "/T", 1)[0]; got.Header.Get("Proxy-Authorization") == "" || got.Claims()["aud"] != "http://partner.test/T" {
		t.Errorf("the proxy got %v", got)
	}
	name.turned.Store(true)
	k.post(k.callback(), statusUpdate("T", "WORKING", "2")).expect(200)
	k.awaitCount(push.Failed, 2)
	if len(proxy.Tries()) != 1 {
		t.Errorf("the proxy got %v", proxy.Tries())
	}
}

func TestCallbacksAtOnceAreAllDelivered(t *testing.T) {
	eachStoreRelays(t, func(t *testing.T, k *keeper) {
		callback, updates := k.start("T"), numberedUpdate("T", 200)
		var all sync.WaitGroup
		for _, update := range updates {
			all.Go(func() { k.post(callback, update).expect(200) })
		}
		all.Wait()
		for _, got := range k.webhook.Await(t, "/T", len(updates)) {
			updates = slices.DeleteFunc(updates, func(update string) bool { return update == got.Body })
		}
		if len(updates) > 0 {
			t.Errorf("%d are missing", len(updates))
		}
	})
}

func FuzzCallback(f *testing.F) {
	for _, seed := range []string{
		statusUpdate("T", "WORKING", "1"), artifactUpdate("T", "a", "x", true), `{"kind":"task","id":"T","status":{"state":"working"},"history":[{"parts":[]}]}`,
		`{"kind":"artifact-update","taskId":"T","append":true,"artifact":{"artifactId":"a","parts":[{"kind":"data","data":{}}]}}`, `{"message":{"taskId":"T","parts":7}}`,
	} {
		f.Add(seed)
	}
	owners, err := store.OpenFile(f.TempDir()+"/owners.db", zap.NewNop)
	testkit.Must(f, err)
	k := newKeeper(newRigOn(f, owners, bridged, isolated, relayed, linked))
	current := k.start("T")
	k.rpc("tasks/pushNotificationConfig/set", `{"taskId":"T","pushNotificationConfig":{"id":"old",`+k.at("/old")+`}}`, "A2A-Version", "").expect(200, "/old")
	old := k.callback()
	k.agent = func(http.ResponseWriter, *http.Request) error { return io.EOF }
	k.webhook.Script(func(_ http.ResponseWriter, _ *http.Request) {})
	f.Fuzz(func(t *testing.T, body string) {
		for _, callback := range []string{current, old} {
			if got := k.post(callback, body); got.status == http.StatusServiceUnavailable || got.Err.CausedBy(store.ErrFailed) {
				t.Errorf("got %v", got)
			}
		}
	})
}
