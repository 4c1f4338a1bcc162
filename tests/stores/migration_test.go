package stores

import (
	byteorder "encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/caddya2a/caddy-a2a/internal/store"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// This file takes ownership from format version 1 to the current one, and starts on what the
// released binaries have just written.

// padding yields further version 1 records, so that a migration takes a while.
func padding(yield func(key, value []byte) bool) {
	for i := range 30_000 {
		key, owner := store.Hash("padding", fmt.Sprint(i)), store.Hash("padding", fmt.Sprint(i%5000))
		if !yield(key[:], byteorder.BigEndian.AppendUint64(owner[:], uint64(time.Now().Add(time.Hour).UnixMilli()))) {
			return
		}
	}
}

// listsVersion1 shows that the tasks in testdata are their owners' and listed.
func listsVersion1(t *testing.T, c *Caddy, a *Agent, issuer *testkit.Issuer) {
	for account, want := range map[string][]string{"1": {"bare", "full"}, "2": {"other"}, "3": nil} {
		as := Bearer(issuer.Token(t, testkit.Claims{"sub": account, "iss": googleURL}))
		Eventually(t, "the migration", func() bool { return c.RPC("ListTasks", "{}", as...).Status != http.StatusServiceUnavailable })
		before := a.Requests()
		if got := c.Listed(as...); !slices.Equal(slices.Sorted(slices.Values(got)), want) || a.Requests()-before != len(want) {
			t.Errorf("account %s: listed %q, with %d calls", account, got, a.Requests()-before)
		}
		if account != "2" {
			a.Untouched(t, func() { c.RPC("GetTask", ByID("other"), as...).Expect(t, 200, "-32001") })
		}
	}
}

func TestMigrationOfAFileSurvivesKill(t *testing.T) {
	TakesLong(t)
	t.Parallel()
	path := version1File(t)
	db, err := bbolt.Open(path, 0o600, nil)
	Must(t, err)
	Must(t, db.Update(func(tx *bbolt.Tx) error {
		for key, value := range padding {
			Must(t, tx.Bucket([]byte("owners")).Put(key, value))
		}
		return nil
	}))
	Must(t, db.Close())
	unchanged, err := os.Stat(path)
	Must(t, err)

	a, issuer, c := namingAgent(t), testkit.NewIssuer(t), NewCaddy(t)
	sites := googleSite(a, issuer, path, "1h")
	first := c.Command("run", "--config", testkit.WriteFile(t, "Caddyfile", c.Caddyfile(sites)))
	Must(t, first.Start())
	// It is killed at its first write to the file, with many more to come.
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(100 * time.Microsecond) {
		if now, err := os.Stat(path); err != nil || !now.ModTime().Equal(unchanged.ModTime()) {
			break
		}
	}
	Must(t, first.Process.Kill())
	_ = first.Wait() // it was killed
	listsVersion1(t, c.Start(sites), a, issuer)
}

func TestMigrationOfRedisSurvivesKill(t *testing.T) {
	TakesLong(t)
	t.Parallel()
	location := version1Redis(t)
	client := redisClient(t, strings.TrimPrefix(location, "redis://"))
	pipeline := client.Pipeline()
	for key, value := range padding {
		pipeline.Set(t.Context(), "a2a:v1:owner:"+hex.EncodeToString(key), value, time.Hour)
	}
	_, err := pipeline.Exec(t.Context())
	Must(t, err)
	before := client.DBSize(t.Context()).Val()
	// Too little memory holds the migration up half-way.
	used, err := strconv.Atoi(client.InfoMap(t.Context(), "memory").Item("Memory", "used_memory"))
	Must(t, errors.Join(err, client.ConfigSet(t.Context(), "maxmemory", strconv.Itoa(used+3<<20)).Err()))

	a, issuer, c := namingAgent(t), testkit.NewIssuer(t), NewCaddy(t)
	sites := googleSite(a, issuer, location, "1h")
	c.Start(sites).AwaitLog("event=store_not_migrated")
	as := Bearer(issuer.Token(t, testkit.Claims{"sub": "2", "iss": googleURL}))
	c.RPC("ListTasks", "{}", as...).Expect(t, 503)
	c.RPC("GetTask", ByID("full"), as...).Expect(t, 200, "-32001")
	c.Signal(os.Kill)
	if now := client.DBSize(t.Context()).Val(); now <= before || now >= 2*before || a.Requests() > 0 {
		t.Errorf("%d keys have become %d, and the agent has had %d calls", before, now, a.Requests())
	}
	Must(t, client.ConfigSet(t.Context(), "maxmemory", "0").Err())
	listsVersion1(t, c.Start(sites), a, issuer)
}

func TestSearchForOldTasksGoesOnAfterKill(t *testing.T) {
	t.Parallel()
	for name, restore := range version1Stores {
		t.Run(name, func(t *testing.T) {
			a, issuer, c := namingAgent(t), testkit.NewIssuer(t), NewCaddy(t)
			sites := googleSite(a, issuer, restore(t), "1h")
			c.Start(sites)
			// The agent's list has one task on each page. Its second page fails once, and then
			// the gateway is killed while it waits for the third.
			knowing, first := a.Script, c.Process
			var firstPages atomic.Int32
			var failed, killed atomic.Bool
			a.SetScript(func(w http.ResponseWriter, r *http.Request) {
				page := func(task, next string) {
					_, _ = io.WriteString(w, ToJSON(Fields{"jsonrpc": "2.0", "id": "1", "result": Fields{"tasks": []Fields{{"id": task}}, "nextPageToken": next}}))
				}
				switch body := a.Last().Body; {
				case !strings.Contains(body, "ListTasks"):
					knowing(w, r)
				case strings.Contains(body, "second") && !failed.Swap(true):
					http.Error(w, "token second", http.StatusServiceUnavailable)
				case strings.Contains(body, "second"):
					page("bare", "third")
				case strings.Contains(body, "third") && !killed.Swap(true):
					first.Signal(os.Kill)
				case strings.Contains(body, "third"):
					page("full", "")
				default:
					firstPages.Add(1)
					page("other", "second")
				}
			})
			as := Bearer(issuer.Token(t, testkit.Claims{"sub": "2", "iss": googleURL}))
			if got := c.RPC("ListTasks", "{}", as...).Expect(t, 503); strings.Contains(got.Body, "second") {
				t.Errorf("the agent's page token shows: %v", got)
			}
			c.RPC("ListTasks", "{}", as...).Expect(t, 0)
			if got := c.Start(sites).Listed(as...); !slices.Equal(got, []string{"other"}) || firstPages.Load() != 1 {
				t.Errorf("listed %q, after %d starts", got, firstPages.Load())
			}
			listsVersion1(t, c, a, issuer)
		})
	}
}

func TestSearchForOldTasksOutlastsAHugeTask(t *testing.T) {
	TakesLong(t)
	t.Parallel()
	a, issuer := namingAgent(t), testkit.NewIssuer(t)
	sites := strings.Replace(googleSite(a, issuer, version1File(t), "1h"), "name agent", "name agent\nmax_body 1MiB", 1)
	c, knowing := NewCaddy(t).Start(sites), a.Script
	as := Bearer(issuer.Token(t, testkit.Claims{"sub": "2", "iss": googleURL}))
	a.Answers(200, "application/json", strings.Repeat(" ", 5<<20))
	c.Listed(as...)
	c.AwaitLog("event=agents_list_unreadable")
	a.Untouched(t, func() { c.Listed(as...) })

	a.SetScript(func(w http.ResponseWriter, r *http.Request) {
		if body := a.Last().Body; strings.Contains(body, "ListTasks") && !strings.Contains(body, "rest") {
			huge := Fields{"id": "huge", "metadata": Fields{"a": strings.Repeat("x", 5<<20)}}
			_, _ = io.WriteString(w, ToJSON(Fields{"jsonrpc": "2.0", "id": "1", "result": Fields{"tasks": []Fields{huge}, "nextPageToken": "rest"}}))
			return
		}
		knowing(w, r)
	})
	c.Reload(sites)
	listsVersion1(t, c, a, issuer)
}

// releasedBinary builds a released commit.
func releasedBinary(t *testing.T, commit string) string {
	TakesLong(t)
	dir := t.TempDir()
	Output(t, ".", nil, "git", "archive", "--output", filepath.Join(dir, "source.tar"), commit)
	Output(t, dir, nil, "tar", "-xf", "source.tar")
	Output(t, dir, []string{"CGO_ENABLED=0"}, "go", "build", "-o", "caddy", "./cmd/caddy")
	return filepath.Join(dir, "caddy")
}

func TestUpgradeFromEachRelease(t *testing.T) {
	t.Parallel()
	for _, commit := range []string{"16fcd6c", "6a2f617"} {
		t.Run(commit, func(t *testing.T) { upgradeFrom(t, releasedBinary(t, commit)) })
	}
}

func upgradeFrom(t *testing.T, released string) {
	// The release runs without the selection policy, so its tasks are on any replica.
	EachStore(t, func(t *testing.T, store string) {
		a, b := GoAgent(t), GoAgent(t)
		options := Isolated + store + "isolate_tasks\nname a\n"
		oldSites := "http://ADDRESS {\n" + Guard("card http://"+a.Address+options) + "reverse_proxy " + a.Address + " " + b.Address + " {\nlb_policy round_robin\n}\n}"
		old := NewCaddy(t)
		old.Binary = released
		keys := old.Start(oldSites).Get(JWKSPath).Expect(t, 200, "kid").Body
		var made []string
		for range 6 {
			task, _ := old.Send().IDs()
			made = append([]string{task}, made...)
			for range 42 { // in all, more than a page on each replica
				old.Send("X-API-Key", BobKey)
			}
		}
		old.Signal(os.Kill)
		// A list before the policy is turned on misses tasks, but loses none.
		c := NewCaddy(t)
		c.Home = old.Home
		c.Start(oldSites).Get(JWKSPath).Expect(t, 200, keys)
		c.Listed()
		c.Reload(Replicated(t, a, b, options))
		if got := c.Listed(); !slices.Equal(got, made) {
			t.Errorf("listed %q, want %q", got, made)
		}
		c.RPC("ListTasks", "{}", "X-API-Key", BobKey).Expect(t, 200, `"totalSize":252`)
		for _, task := range slices.Concat(made, made) {
			c.RPC("GetTask", ByID(task)).Expect(t, 200, "COMPLETED")
			c.RPC("GetTask", ByID(task), "X-API-Key", BobKey).Expect(t, 200, "-32001")
		}

		c.Signal(os.Kill)
		if !strings.Contains(store, "redis://") {
			printed, err := old.Command("run", "--config", testkit.WriteFile(t, "Caddyfile", old.Caddyfile(oldSites))).CombinedOutput()
			if err == nil || !strings.Contains(string(printed), "format version") {
				t.Errorf("the release opens a migrated file: %s", printed)
			}
		}
	})
}
