package authentication

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestStreamsEndWhenTheirCallerIsNoLongerLetIn(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	options := "card http://" + a.Address + Partners
	c := NewCaddy(t).Start(Site(a.Address, options+"allow_anonymous"))
	anonymous, alice, bob := c.Wait(Anonymously...), c.Wait(), c.Wait(ByBob...)
	c.Reload(Site(a.Address, options))
	anonymous.Ends("now needs credentials")
	c.Reload(Site(a.Address, options+"operation SendMessage {\nscopes admin\n}"))
	bob.Until("the caller lacks admin")
	if open := c.Status().OpenStreams; open == 0 {
		t.Error("alice's stream has ended too")
	}
	c.Reload(Site(a.Address, strings.Replace(options, "use admin", "use", 1)+"require partners admin"))
	alice.Until("the caller lacks admin")

	c.Reload(Site(a.Address, options+"allow_anonymous"))
	anonymous = c.Wait(Anonymously...)
	c.Reload("http://ADDRESS {\nerror 404\n}")
	if got := anonymous.Until("no longer available"); !strings.Contains(got, "AGENT_UNAVAILABLE") {
		t.Errorf("got %s", got)
	}
}

func TestACertificateExpiresOnItsOpenConnection(t *testing.T) {
	t.Parallel()
	a, c, ca := GoAgent(t), NewCaddy(t), NewAuthority(t)
	c.URL = "https://localhost:" + Port(c.Address)
	certificate, key := ca.Server(t)
	c.Start(c.URL + " {\ntls " + certificate + " " + key + " {\nclient_auth {\nmode verify_if_given\ntrust_pool file " + ca.File + "\n}\n}\n" +
		Guard("card http://"+a.Address+"\npublic_url "+c.URL+"\nmtls mesh {\nallow worker.test\n}") + Proxy(a.Address) + "}")
	own := Issue(t, &ca, &x509.Certificate{DNSNames: []string{"worker.test"}, NotAfter: time.Now().Add(6 * time.Second)})
	client := ca.Client(&own)
	transport := client.Transport.(*http.Transport)
	transport.DisableKeepAlives, transport.ForceAttemptHTTP2 = false, true
	defer transport.CloseIdleConnections()
	send := func(path, text string) Answer {
		return Do(client, c.Request(t.Context(), "POST", path, SendParams(text, "", "")))
	}

	send("/rest/message:stream", "wait").Expect(t, 200, "WORKING", "UNAUTHENTICATED", "has expired")
	a.Untouched(t, func() { send("/rest/message:send", "hello").Expect(t, 401, "the client certificate has expired") })
	// The gateway has closed the connection, so the client's next one has its new certificate.
	own = Issue(t, &ca, &x509.Certificate{DNSNames: []string{"worker.test"}})
	Eventually(t, "a new connection", func() bool { return send("/rest/message:send", "hello").Status == http.StatusOK })
}

func TestStreamsEndWithTheirCredential(t *testing.T) {
	t.Parallel()
	a, c, issuer := GoAgent(t), NewCaddy(t), testkit.NewIssuer(t)
	const carolKey, daveKey = "carol-key-90c1e4", "dave-key-2be7a1"
	file, hash := WriteFile(t, "carol "+carolKey+"\ndave "+daveKey), c.Hash("password", "--bcrypt-cost", "4")
	sites := func(more string) string {
		return Site(a.Address, "card http://"+a.Address+OIDCBlock("idp", issuer, "")+"api_key partners {\nkey alice {env.ALICE_KEY}\nkeys_file "+file+"\n"+more+"\n}")
	}
	c.Start(sites("key bob {env.BOB_KEY}\n}\nname a\nbasic staff {\nuser ann " + hash + "\nuser ben " + hash))
	// With the leeway, this token has a few seconds left.
	shortLived := Bearer(issuer.Token(t, testkit.Claims{"exp": time.Now().Add(-24 * time.Second).Unix()}))
	byToken := c.Wait(shortLived...)
	alice, bob, carol, dave := c.Wait(), c.Wait("X-API-Key", BobKey), c.Wait("X-API-Key", carolKey), c.Wait("X-API-Key", daveKey)
	ann, ben := c.Wait(BasicAuth("ann", "password")...), c.Wait(BasicAuth("ben", "password")...)

	// The streams stay with the old config, whose agent even had another name.
	c.Reload(sites("}\nname b\nbasic staff {\nuser ben " + hash))
	testkit.Replace(t, file, "dave "+daveKey+" not_after="+time.Now().Add(2*time.Second).Format(time.RFC3339))
	for _, s := range []Stream{bob, ann, carol, dave} {
		s.Ends("expired or been withdrawn")
	}
	c.AwaitLog("outcome=unauthenticated", `cause~"dave"`, "cause~expired")
	Eventually(t, "the token to expire", func() bool { return c.Send(shortLived...).Status == http.StatusUnauthorized })
	// Once a further key's stream has ended, the token's has been checked since it expired.
	c.Reload(sites(""))
	ben.Ends("withdrawn")
	Eventually(t, "the agent to have two requests left", func() bool { return a.Open.Load() == 2 })

	c.AdminCall("GET", "/a2a/end-streams?scheme=idp&caller=alice", "").Expect(t, 405)
	c.AdminCall("POST", "/a2a/end-streams?caller=alice", "").Expect(t, 400)
	for _, other := range []string{"anonymous=true", "scheme=idp&caller=bob", "scheme=idp&caller=alice&issuer=another"} {
		c.AdminCall("POST", "/a2a/end-streams?"+other, "").Expect(t, 200, `{"ended_streams":0}`)
	}
	c.AdminCall("POST", "/a2a/end-streams?scheme=idp&caller=alice", "").Expect(t, 200, `{"ended_streams":1}`)
	byToken.Ends("operator has ended")
	c.Reload("http://ADDRESS {\nrespond gone\n}")
	alice.Until("AGENT_UNAVAILABLE")
}

func TestEndedStreamsFailInEveryClient(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	for name, test := range map[string]struct {
		options string
		clients []Kind
	}{
		"native":   {BothVersions + Unisolated, slices.Concat(Clients1, BothSDKs(p.V03, p.JSONRPC, p.GRPC))},
		"isolated": {"interface JSONRPC 0.3 /rpc03\nbridge\nisolate_tasks", Kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC)},
	} {
		c := Front(t, a.Address, Partners+test.options)
		EachClient(t, c.URL, test.clients, func(t *testing.T, sdk Client) {
			var ending sync.WaitGroup
			defer ending.Wait()
			ending.Go(func() {
				Eventually(t, "a stream to end", func() bool {
					return a.Open.Load() > 0 && strings.Contains(c.AdminCall("POST", "/a2a/end-streams?scheme=partners&caller=alice", "").Body, ":1")
				})
			})
			_, err := sdk.Exchange(sdk, p.SendStreamingMessage, Message("wait"), 0)
			if sdk.SDK == "go" && !errors.Is(err, a2a.ErrUnauthenticated) && sdk.Version == p.V1 || !Unauthenticated(err) && !strings.Contains(fmt.Sprint(err), "operator has ended") {
				t.Errorf("%s: got %v", name, err)
			}
			Eventually(t, "the agent's request to end", func() bool { return a.Open.Load() == 0 })
		})
	}

	// A send whose task has no id yet would otherwise wait for that.
	c := Front(t, a.Address, Partners+"isolate_tasks")
	a.SetScript(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	answered := make(chan Answer)
	go func() { answered <- c.Call("POST", "/rest/message:stream", Hello) }()
	Eventually(t, "the agent to get the send", func() bool { return a.Open.Load() == 1 })
	c.AdminCall("POST", "/a2a/end-streams?scheme=partners&caller=alice", "").Expect(t, 200, ":1")
	if got := (<-answered).Expect(t, 401, "may have run"); got.Header.Get("WWW-Authenticate") == "" {
		t.Errorf("got %v", got.Header)
	}
}

func TestReportOnlySparesAStream(t *testing.T) {
	t.Parallel()
	a, file := GoAgent(t), WriteFile(t, "alice "+AliceKey)
	keys := "api_key partners {\nkeys_file " + file + "\n}\n"
	reporting, rolledBack, enforcing := Front(t, a.Address, keys+"name a\nreport_only auth"), Front(t, a.Address, keys+"report_only"), Front(t, a.Address, keys)
	spared, ended := reporting.Wait(), enforcing.Wait()
	rolledBack.Wait()
	rolledBack.Reload("http://ADDRESS {\n" + Proxy(a.Address) + "}")
	testkit.Replace(t, file, "")
	ended.Ends("withdrawn")

	// A second key's end shows that the other gateways have had the time to notice too.
	testkit.Replace(t, file, "bob "+BobKey)
	enforcing.Refresh()
	ended = enforcing.Wait("X-API-Key", BobKey)
	testkit.Replace(t, file, "")
	ended.Ends("withdrawn")
	if reporting.Status().OpenStreams != 1 {
		t.Error("the stream was ended")
	}
	rolledBack.AdminCall("POST", "/a2a/end-streams?scheme=partners&caller=alice", "").Expect(t, 200, ":1")
	spared.Close()
	Eventually(t, "the stream to be reported", func() bool { return reporting.WouldRefuse("auth", "unauthenticated") == 1 })
}
