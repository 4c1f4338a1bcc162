package fleet

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

// only is a guarded agent that lets in one caller.
func only(a *Agent, caller, publicURL string) string {
	return Guard("card http://"+a.Address+"\npublic_url "+publicURL+"\napi_key partners {\nkey "+caller+" {env."+strings.ToUpper(caller)+"_KEY}\n}") + Proxy(a.Address)
}

func TestAgentsByHostAndByPrefix(t *testing.T) {
	t.Parallel()
	billing, search, private := GoAgent(t), GoAgent(t), GoAgent(t)
	billing.SetCard(Fields{"name": "Billing", "skills": []Fields{Skill("invoices"), Skill("shared")}})
	search.SetCard(Fields{"name": "Search", "skills": []Fields{Skill("search"), Skill("shared")}})
	private.SetCard(Fields{"name": "Private"})
	c := NewCaddy(t)
	public, other := "public.test:"+Port(c.Address), "other.test:"+Port(c.Address)
	c.Start("http://" + public + " {\na2a_catalog /agents\n" +
		"handle_path /billing/* {\n" + only(billing, "alice", "http://"+public+"/billing") + "}\n" +
		"handle_path /search/* {\n" + only(search, "bob", "http://"+public+"/search") + "}\n}\n" +
		"http://" + other + " {\n" + only(private, "bob", "http://"+other) + "}\n")

	keys := map[string]bool{}
	for _, at := range []struct {
		agent                     *Agent
		host, prefix, key, others string
	}{{billing, public, "/billing", AliceKey, BobKey}, {search, public, "/search", BobKey, AliceKey}, {private, other, "", BobKey, AliceKey}} {
		send := func(key string) Answer {
			return c.Call("POST", at.prefix+"/rpc", RPCBody("SendMessage", Hello), "Host", at.host, "X-API-Key", key)
		}
		at.agent.Untouched(t, func() { send(at.others).Expect(t, 401) })
		send(at.key).Expect(t, 200, "COMPLETED")
		if at.agent.Requests() != 1 {
			t.Errorf("the agent at %s%s has had %d requests", at.host, at.prefix, at.agent.Requests())
		}
		card := c.Get(at.prefix+CardPath, "Host", at.host).Expect(t, 200, "http://"+at.host+at.prefix+"/rpc")
		keys[Signers(t, card.Body)[0]["kid"]] = true
	}
	if len(keys) != 3 {
		t.Errorf("three agents have the keys %v", keys)
	}
	search.Untouched(t, func() {
		for _, path := range []string{"/billing/../search/rpc", "/billing/%2e%2e/search/rpc"} {
			if got := c.Call("POST", path, RPCBody("SendMessage", Hello), "Host", public); got.Status < 400 {
				t.Errorf("%s: %v", path, got)
			}
		}
	})

	for query, want := range map[string][]string{
		"": {"Billing", "Search"}, "?tag=shared": {"Billing", "Search"}, "?tag=shared&tag=Invoices": {"Billing"},
		"?tag=members": nil, // a skill of the extended cards
	} {
		var catalog struct {
			Agents []struct{ Name, CardURL string }
		}
		c.Get("/agents"+query, "Host", public).Expect(t, 200).Decode(t, &catalog)
		var names []string
		for _, listed := range catalog.Agents {
			names = append(names, listed.Name)
			if listed.CardURL != "http://"+public+"/"+strings.ToLower(listed.Name)+CardPath {
				t.Errorf("card URL %s", listed.CardURL)
			}
		}
		if !slices.Equal(names, want) {
			t.Errorf("catalog%s: got %q, want %q", query, names, want)
		}
	}
}

func TestTwoAgentsCannotShareAName(t *testing.T) {
	t.Parallel()
	first, second := NewAgent(t), NewAgent(t)
	sites := "http://ADDRESS {\nhandle /a/* {\n" + only(first, "alice", "http://one.test") + "}\nhandle {\n" + only(second, "bob", "http://one.test") + "}\n}"
	if got := NewCaddy(t).Validate(sites); !strings.Contains(got, "would share keys and tasks") {
		t.Errorf("got %s", got)
	}
}

func TestTenantChoosesTheUpstream(t *testing.T) {
	t.Parallel()
	acme, globex := GoAgent(t), GoAgent(t)
	gateway := NewCaddy(t).Start("http://ADDRESS {\n" + Guard("card http://"+acme.Address+Partners+TenantInterfaces("acme", "globex")+`
		isolate_tasks
		tenant acme {
			require partners admin
		}
		tenant globex {
			require partners use
		}`) + `
		@acme vars {http.a2a.tenant} acme
		reverse_proxy @acme h2c://` + acme.Address + `
		reverse_proxy h2c://` + globex.Address + "\n}")

	sendTo := func(tenant string) *a2a.SendMessageRequest {
		request := Message("hello")
		request.Tenant = tenant
		return request
	}
	EachClient(t, gateway.URL, Kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), func(t *testing.T, c Client) {
		var task *a2a.Task
		globex.Untouched(t, func() { task = Result[*a2a.Task](c, p.SendMessage, sendTo("acme")) })
		acme.Untouched(t, func() {
			Result[*a2a.Task](c.As(AsBob), p.SendMessage, sendTo("globex"))
			if _, err := c.As(AsBob).Do(p.SendMessage, sendTo("acme")); !strings.Contains(fmt.Sprint(err), "may not use tenant") && !strings.Contains(fmt.Sprint(err), "403") {
				t.Errorf("bob at acme: %v", err)
			}
			// Ownership is for each tenant, even for one caller.
			globex.Untouched(t, func() {
				c.Refused(p.GetTask, &a2a.GetTaskRequest{ID: task.ID, Tenant: "globex"}, p.TaskNotFound, "task not found")
			})
		})
	})
	acme.Untouched(t, func() {
		gateway.Call("POST", "/tenants/globex/message:send", SendParams("a", "", `,"tenant":"acme"`), "X-API-Key", BobKey).Expect(t, 400)
		gateway.Call("GET", "/tenants/globex/tasks?tenant=acme", "", "X-API-Key", BobKey).Expect(t, 400)
	})
}
