package tests

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

type madeKey struct {
	Key, Line, ID string
	NotAfter      time.Time `json:"not_after"`
}

func (c *caddy) makeKey(args ...string) madeKey {
	return *parse[madeKey](c.t, []byte(c.expectCLI(append(words("apikey", "--json"), args...), 0)))
}

func (k madeKey) header() []string { return []string{"X-API-Key", k.Key} }

func TestKeysEndAndRotate(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	old, fresh, other := c.makeKey("--expires", "30d", "acme", "use"), c.makeKey("--id", "summer", "--expires", "2200-01-31", "acme", "use"), c.makeKey("globex")
	if days := time.Until(old.NotAfter).Hours() / 24; days < 29 || days > 30 || old.ID == other.ID || !strings.HasSuffix(fresh.Line, " use not_after=2200-01-31T23:59:59Z id=summer") {
		t.Errorf("got %+v and %+v", old, fresh)
	}
	for _, wrong := range [][]string{{"--expires", "30"}, {"--expires", ""}, {"--expires", "2020-01-31"}, {"acme", "not_after=2200-01-31"}} {
		c.expectCLI(append(words("apikey"), wrong...), 1, "--expires")
	}
	file := writeFile(t, old.Line+"\n"+fresh.Line+"\n"+other.Line)
	sites := func(line string) string {
		return "http://ADDRESS {\nlog\n" + guard("card http://"+a.address+"\nname a\nisolate_tasks\napi_key partners {\nkeys_file "+file+"\n"+line+"\n}") + proxy(a.address) + "}"
	}
	c.start(sites("key alice {env.ALICE_KEY} use colour=red not_after=2020-01-31 id=winter"))
	c.awaitLog("event=card_warning", "warning~attribute")

	a.untouched(t, func() { c.send().expect(t, 401, "the API key has expired") })
	c.awaitLog("outcome=unauthenticated", "cause~winter", "cause~2020-01-31T23:59:59Z")
	task, _ := c.send(old.header()...).ids()
	c.getTask(task, fresh.header()...).expect(t, 200, "COMPLETED")
	if a.identity() != "acme|partners|use" {
		t.Errorf("the agent got %s", a.identity())
	}
	c.awaitLog("caller=acme", "scheme=partners", "key_id="+old.ID)
	c.awaitLog("caller=acme", "scheme=partners", "key_id=summer")
	const nextExpiry = `caddy_a2a_next_key_expiry_timestamp_seconds{agent="a",scheme="partners"}`
	if got := c.metric(nextExpiry); got != float64(old.NotAfter.Unix()) || c.metric(`caddy_a2a_auth_failures_total{agent="a",reason="expired"}`) != 1 {
		t.Errorf("the next expiry is %v", got)
	}

	testkit.Replace(t, file, fresh.Line+"\n"+other.Line+" notafter=2200-01-31\n")
	c.awaitLog("event=keys_failed", "error~line 2")
	a.untouched(t, func() { c.send(old.header()...).expect(t, 401) })
	c.send(fresh.header()...).expect(t, 200, "COMPLETED")
	c.send(other.header()...).expect(t, 200, "COMPLETED")
	if got := c.metric(nextExpiry); got != float64(fresh.NotAfter.Unix()) || c.status().Providers["partners"].OK {
		t.Errorf("the next expiry is %v, and the status %+v", got, c.status())
	}
	const mistyped = "key alice {env.ALICE_KEY} expires=30d"
	number := slices.Index(strings.Split(c.caddyfile(sites(mistyped)), "\n"), mistyped) + 1
	for line, want := range map[string]string{"": "line 2", mistyped: fmt.Sprint("Caddyfile:", number)} {
		if got := c.validate(sites(line)); !strings.Contains(got, want) || !strings.Contains(got, "looks like an attribute") {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}

// ends reads a stream to its end, which must be an authentication error.
func (s stream) ends(text string) {
	s.t.Helper()
	if rest, err := io.ReadAll(s.lines); err != nil || !strings.Contains(string(rest), "UNAUTHENTICATED") || !strings.Contains(string(rest), text) {
		s.t.Errorf("the stream ended with %q, %v", rest, err)
	}
}

func (c *caddy) wait(headers ...string) stream {
	c.t.Helper()
	s := c.open("/rest/message:stream", sendParams("wait", "", ""), headers...)
	s.until("WORKING")
	return s
}

func TestStreamsEndWithTheirCredential(t *testing.T) {
	t.Parallel()
	a, c, issuer := goAgent(t), newCaddy(t), testkit.NewIssuer(t)
	const carolKey, daveKey = "carol-key-90c1e4", "dave-key-2be7a1"
	file, hash := writeFile(t, "carol "+carolKey+"\ndave "+daveKey), c.hash("password", "--bcrypt-cost", "4")
	sites := func(more string) string {
		return site(a.address, "card http://"+a.address+oidcBlock("idp", issuer, "")+"api_key partners {\nkey alice {env.ALICE_KEY}\nkeys_file "+file+"\n"+more+"\n}")
	}
	c.start(sites("key bob {env.BOB_KEY}\n}\nname a\nbasic staff {\nuser ann " + hash + "\nuser ben " + hash))
	// With the leeway, this token has a few seconds left.
	shortLived := bearer(issuer.Token(t, testkit.Claims{"exp": time.Now().Add(-24 * time.Second).Unix()}))
	byToken := c.wait(shortLived...)
	alice, bob, carol, dave := c.wait(), c.wait("X-API-Key", bobKey), c.wait("X-API-Key", carolKey), c.wait("X-API-Key", daveKey)
	ann, ben := c.wait(basicAuth("ann", "password")...), c.wait(basicAuth("ben", "password")...)

	// The streams stay with the old config, whose agent even had another name.
	c.reload(sites("}\nname b\nbasic staff {\nuser ben " + hash))
	testkit.Replace(t, file, "dave "+daveKey+" not_after="+time.Now().Add(2*time.Second).Format(time.RFC3339))
	for _, s := range []stream{bob, ann, carol, dave} {
		s.ends("expired or been withdrawn")
	}
	c.awaitLog("outcome=unauthenticated", `cause~"dave"`, "cause~expired")
	eventually(t, "the token to expire", func() bool { return c.send(shortLived...).status == http.StatusUnauthorized })
	// Once a further key's stream has ended, the token's has been checked since it expired.
	c.reload(sites(""))
	ben.ends("withdrawn")
	eventually(t, "the agent to have two requests left", func() bool { return a.open.Load() == 2 })

	c.adminCall("GET", "/a2a/end-streams?scheme=idp&caller=alice", "").expect(t, 405)
	c.adminCall("POST", "/a2a/end-streams?caller=alice", "").expect(t, 400)
	for _, other := range []string{"anonymous=true", "scheme=idp&caller=bob", "scheme=idp&caller=alice&issuer=another"} {
		c.adminCall("POST", "/a2a/end-streams?"+other, "").expect(t, 200, `{"ended_streams":0}`)
	}
	c.adminCall("POST", "/a2a/end-streams?scheme=idp&caller=alice", "").expect(t, 200, `{"ended_streams":1}`)
	byToken.ends("operator has ended")
	c.reload("http://ADDRESS {\nrespond gone\n}")
	alice.until("AGENT_UNAVAILABLE")
}

func TestEndedStreamsFailInEveryClient(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	for name, test := range map[string]struct {
		options string
		clients []kind
	}{
		"native":   {bothVersions + unisolated, slices.Concat(clients1, bothSDKs(p.V03, p.JSONRPC, p.GRPC))},
		"isolated": {"interface JSONRPC 0.3 /rpc03\nbridge\nisolate_tasks", kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC)},
	} {
		c := front(t, a.address, partners+test.options)
		eachClient(t, c.url, test.clients, func(t *testing.T, sdk client) {
			var ending sync.WaitGroup
			defer ending.Wait()
			ending.Go(func() {
				eventually(t, "a stream to end", func() bool {
					return a.open.Load() > 0 && strings.Contains(c.adminCall("POST", "/a2a/end-streams?scheme=partners&caller=alice", "").body, ":1")
				})
			})
			_, err := sdk.exchange(sdk, p.SendStreamingMessage, message("wait"), 0)
			if sdk.sdk == "go" && !errors.Is(err, a2a.ErrUnauthenticated) && sdk.version == p.V1 || !unauthenticated(err) && !strings.Contains(fmt.Sprint(err), "operator has ended") {
				t.Errorf("%s: got %v", name, err)
			}
			eventually(t, "the agent's request to end", func() bool { return a.open.Load() == 0 })
		})
	}

	// A send whose task has no id yet would otherwise wait for that.
	c := front(t, a.address, partners+"isolate_tasks")
	a.setScript(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	answered := make(chan answer)
	go func() { answered <- c.call("POST", "/rest/message:stream", hello) }()
	eventually(t, "the agent to get the send", func() bool { return a.open.Load() == 1 })
	c.adminCall("POST", "/a2a/end-streams?scheme=partners&caller=alice", "").expect(t, 200, ":1")
	if got := (<-answered).expect(t, 401, "may have run"); got.header.Get("WWW-Authenticate") == "" {
		t.Errorf("got %v", got.header)
	}
}

func TestReportOnlySparesAStream(t *testing.T) {
	t.Parallel()
	a, file := goAgent(t), writeFile(t, "alice "+aliceKey)
	keys := "api_key partners {\nkeys_file " + file + "\n}\n"
	reporting, rolledBack, enforcing := front(t, a.address, keys+"name a\nreport_only auth"), front(t, a.address, keys+"report_only"), front(t, a.address, keys)
	spared, ended := reporting.wait(), enforcing.wait()
	rolledBack.wait()
	rolledBack.reload("http://ADDRESS {\n" + proxy(a.address) + "}")
	testkit.Replace(t, file, "")
	ended.ends("withdrawn")

	// A second key's end shows that the other gateways have had the time to notice too.
	testkit.Replace(t, file, "bob "+bobKey)
	enforcing.refresh()
	ended = enforcing.wait("X-API-Key", bobKey)
	testkit.Replace(t, file, "")
	ended.ends("withdrawn")
	if reporting.status().OpenStreams != 1 {
		t.Error("the stream was ended")
	}
	rolledBack.adminCall("POST", "/a2a/end-streams?scheme=partners&caller=alice", "").expect(t, 200, ":1")
	spared.close()
	eventually(t, "the stream to be reported", func() bool { return reporting.wouldRefuse("auth", "unauthenticated") == 1 })
}

func TestABadKeyFileCountsAlsoIfARefreshFindsIt(t *testing.T) {
	t.Parallel()
	keys := writeFile(t, "alice "+aliceKey)
	c := front(t, goAgent(t).address, "name a\napi_key partners {\nkeys_file "+keys+"\n}")
	testkit.Replace(t, keys, "alice "+aliceKey+"\nbob")
	for i := range 2 { // the background check finds it once at most
		c.refresh().expect(t, 502, "line 2")
		if got := c.metric(`caddy_a2a_key_set_errors_total{agent="a"}`); got <= float64(i) {
			t.Errorf("after %d refreshes the count is %v", i+1, got)
		}
	}
	c.awaitLog("event=keys_failed")
}
