package tests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
)

// only is a guarded agent that lets in one caller.
func only(a *agent, caller, publicURL string) string {
	return guard("card http://"+a.address+"\npublic_url "+publicURL+"\napi_key partners {\nkey "+caller+" {env."+strings.ToUpper(caller)+"_KEY}\n}") + proxy(a.address)
}

func TestAgentsByHostAndByPrefix(t *testing.T) {
	t.Parallel()
	billing, search, private := goAgent(t), goAgent(t), goAgent(t)
	billing.setCard(fields{"name": "Billing", "skills": []fields{skill("invoices"), skill("shared")}})
	search.setCard(fields{"name": "Search", "skills": []fields{skill("search"), skill("shared")}})
	private.setCard(fields{"name": "Private"})
	c := newCaddy(t)
	public, other := "public.test:"+port(c.address), "other.test:"+port(c.address)
	c.start("http://" + public + " {\na2a_catalog /agents\n" +
		"handle_path /billing/* {\n" + only(billing, "alice", "http://"+public+"/billing") + "}\n" +
		"handle_path /search/* {\n" + only(search, "bob", "http://"+public+"/search") + "}\n}\n" +
		"http://" + other + " {\n" + only(private, "bob", "http://"+other) + "}\n")

	keys := map[string]bool{}
	for _, at := range []struct {
		agent                     *agent
		host, prefix, key, others string
	}{{billing, public, "/billing", aliceKey, bobKey}, {search, public, "/search", bobKey, aliceKey}, {private, other, "", bobKey, aliceKey}} {
		send := func(key string) answer {
			return c.call("POST", at.prefix+"/rpc", rpcBody("SendMessage", hello), "Host", at.host, "X-API-Key", key)
		}
		at.agent.untouched(t, func() { send(at.others).expect(t, 401) })
		send(at.key).expect(t, 200, "COMPLETED")
		if at.agent.requests() != 1 {
			t.Errorf("the agent at %s%s has had %d requests", at.host, at.prefix, at.agent.requests())
		}
		card := c.get(at.prefix+cardPath, "Host", at.host).expect(t, 200, "http://"+at.host+at.prefix+"/rpc")
		keys[signers(t, card.body)[0]["kid"]] = true
	}
	if len(keys) != 3 {
		t.Errorf("three agents have the keys %v", keys)
	}
	search.untouched(t, func() {
		for _, path := range []string{"/billing/../search/rpc", "/billing/%2e%2e/search/rpc"} {
			if got := c.call("POST", path, rpcBody("SendMessage", hello), "Host", public); got.status < 400 {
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
		c.get("/agents"+query, "Host", public).expect(t, 200).decode(t, &catalog)
		var names []string
		for _, listed := range catalog.Agents {
			names = append(names, listed.Name)
			if listed.CardURL != "http://"+public+"/"+strings.ToLower(listed.Name)+cardPath {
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
	first, second := newAgent(t), newAgent(t)
	sites := "http://ADDRESS {\nhandle /a/* {\n" + only(first, "alice", "http://one.test") + "}\nhandle {\n" + only(second, "bob", "http://one.test") + "}\n}"
	if got := newCaddy(t).validate(sites); !strings.Contains(got, "would share keys and tasks") {
		t.Errorf("got %s", got)
	}
}

func tenantInterfaces(names ...string) (lines string) {
	for _, name := range names {
		block := " {\ntenant " + name + "\n}\n"
		lines += "interface JSONRPC 1.0 /rpc" + block + "interface HTTP+JSON 1.0 /tenants" + block + "interface GRPC 1.0" + block
	}
	return lines
}

func TestTenantChoosesTheUpstream(t *testing.T) {
	t.Parallel()
	acme, globex := goAgent(t), goAgent(t)
	gateway := newCaddy(t).start("http://ADDRESS {\n" + guard("card http://"+acme.address+partners+tenantInterfaces("acme", "globex")+`
		isolate_tasks
		tenant acme {
			require partners admin
		}
		tenant globex {
			require partners use
		}`) + `
		@acme vars {http.a2a.tenant} acme
		reverse_proxy @acme h2c://` + acme.address + `
		reverse_proxy h2c://` + globex.address + "\n}")

	sendTo := func(tenant string) *a2a.SendMessageRequest {
		request := message("hello")
		request.Tenant = tenant
		return request
	}
	eachClient(t, gateway.url, kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), func(t *testing.T, c client) {
		var task *a2a.Task
		globex.untouched(t, func() { task = result[*a2a.Task](c, p.SendMessage, sendTo("acme")) })
		acme.untouched(t, func() {
			result[*a2a.Task](c.as(asBob), p.SendMessage, sendTo("globex"))
			if _, err := c.as(asBob).do(p.SendMessage, sendTo("acme")); !strings.Contains(fmt.Sprint(err), "may not use tenant") && !strings.Contains(fmt.Sprint(err), "403") {
				t.Errorf("bob at acme: %v", err)
			}
			// Ownership is for each tenant, even for one caller.
			globex.untouched(t, func() {
				c.refused(p.GetTask, &a2a.GetTaskRequest{ID: task.ID, Tenant: "globex"}, p.TaskNotFound, "task not found")
			})
		})
	})
	acme.untouched(t, func() {
		gateway.call("POST", "/tenants/globex/message:send", sendParams("a", "", `,"tenant":"acme"`), "X-API-Key", bobKey).expect(t, 400)
		gateway.call("GET", "/tenants/globex/tasks?tenant=acme", "", "X-API-Key", bobKey).expect(t, 400)
	})
}
