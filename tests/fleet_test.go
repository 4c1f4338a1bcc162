//go:build unix

package tests

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// fleetStatus is what `caddy a2a status --json` prints.
type fleetStatus struct {
	Version string
	Healthy bool
	Agents  []gateway.Status
}

// operate runs a command that finds the admin API by its address.
func (c *caddy) operate(args ...string) (stdout, stderr string, status int) {
	return c.cli(append(args, "--address", c.admin)...)
}

// expectLines fails the test unless a command has exited with a status, and a line of what it printed matches each pattern.
func (c *caddy) expectLines(args []string, status int, patterns ...string) string {
	c.t.Helper()
	stdout, stderr, got := c.operate(args...)
	for _, pattern := range patterns {
		if !regexp.MustCompile(`(?m)^` + strings.ReplaceAll(pattern, " ", " +") + `$`).MatchString(stdout + stderr) {
			got = -1
		}
	}
	if got != status {
		c.t.Errorf("%q has not exited with %d and printed %q, but:\n%s%s", args, status, patterns, stdout, stderr)
	}
	return stdout
}

func TestADozenAgentsFromTheFleetExample(t *testing.T) {
	t.Parallel()
	c, idp, redis, js := newCaddy(t), newProvider(t), testkit.StartRedis(t), startJSMCP(t)
	idp.start(testkit.Key(0, "k1"))
	agents, imports := map[string]*agent{}, ""
	for i, name := range strings.Fields("billing travel payroll legal sales support hiring design stock fleet tax press") {
		a := goAgent03(t)
		if i%2 == 0 {
			a = goAgent(t)
		}
		card := *parse[fields](t, []byte(a.card))
		card["name"], card["skills"] = "The "+name+" agent", []fields{{"id": "s", "name": "Work", "description": "Knows of " + name + ".", "tags": []string{"tag" + fmt.Sprint(i/2)}}}
		a.setDocument(toJSON(card))
		agents[name] = a
		if i >= 3 {
			imports += "import agent " + name + " " + a.address + "\n"
		}
	}
	testkit.Replace(t, filepath.Join(c.home, "partners.keys"), "alice "+aliceKey+"\nbob "+bobKey)
	c.env = []string{"OIDC_ISSUER=" + idp.url, "REDIS_URL=redis://" + redis.Address}
	config := c.caddyfile(strings.NewReplacer(
		"https://agents.example.com", "http://ADDRESS", "agents.example.com {", "http://ADDRESS {", "\trespond 404", imports+"respond 404",
		"127.0.0.1:9001", agents["billing"].address, "127.0.0.1:9002", agents["travel"].address, "127.0.0.1:9003", agents["payroll"].address,
	).Replace(read(t, "../examples/fleet.Caddyfile")))
	c.run(config)
	eventually(t, "all to be healthy", func() bool { _, _, status := c.operate("status"); return status == 0 })

	// The client knows only the address. It fails if it has to log in twice.
	results, err := js.run(t, "/login", fields{"url": c.url + "/mcp", "calls": []fields{
		{"tool": "find_agents", "args": fields{}},
		{"tool": "find_agents", "args": fields{"tags": []string{"tag0"}}},
		{"tool": "send_message", "args": fields{"agent": "billing", "message": "one"}},
		{"tool": "send_message", "args": fields{"agent": "travel", "message": "two"}},
		{"tool": "list_tasks", "args": fields{"agent": "travel"}},
	}})
	must(t, err)
	result := func(i int) toolResult { return *parse[toolResult](t, results[i]) }
	if all, two := result(0).Output.Agents, result(1).Output.Agents; len(all) != 12 || len(two) != 2 || two[0].Agent != "billing" || two[1].Agent != "travel" {
		t.Errorf("it has found %v, and by a tag %v", all, two)
	}
	if result(2).in(t, "completed").Output.Text != "one" || result(3).in(t, "completed").Output.Text != "two" || result(4).Output.Tasks[0].TaskID != result(3).Output.TaskID {
		t.Errorf("the agents have answered %s", results[2:])
	}
	for _, name := range []string{"billing", "travel"} {
		if a := agents[name]; a.runs.Load() != 1 || a.identity() != "carol|staff|use" || a.last().Header.Get("Authorization") != "" {
			t.Errorf("%s has run %d times, with the header %v", name, a.runs.Load(), a.last().Header)
		}
	}

	// A partner has one limit at all agents, by any way.
	getTask := func(name, key string) answer {
		return c.call("POST", "/"+name+"/rpc", rpcBody("GetTask", `{"id":"T"}`), "X-API-Key", key)
	}
	c.tool(bobKey, "send_message", fields{"agent": "legal", "message": "hello"}).in(t, "completed")
	for i := range 59 {
		getTask([]string{"billing", "travel", "press"}[i%3], bobKey).expect(t, 200)
	}
	agents["sales"].untouched(t, func() {
		getTask("sales", bobKey).expect(t, 429)
		c.tool(bobKey, "send_message", fields{"agent": "sales", "message": "hello"}).failed(t, "RESOURCE_EXHAUSTED", "rate limit")
	})
	getTask("sales", aliceKey).expect(t, 200)

	// The commands act on a caller at all agents, and find the admin API in the Caddyfile.
	testkit.Replace(t, filepath.Join(c.home, "Caddyfile"), config)
	if stdout, stderr, status := c.cli("tasks", "--scheme", "staff", "carol"); status != 0 || !strings.Contains(stdout, result(2).Output.TaskID) || !strings.Contains(stdout, result(3).Output.TaskID) {
		t.Errorf("carol's tasks are:\n%s%s", stdout, stderr)
	}
	c.expectLines(words("forget", "carol"), 1, `Error: name the caller's scheme with --scheme; the agents have \["partners" "staff"\]`)
	c.expectLines(words("forget", "--scheme", "staff", "--agent", "travel", "carol"), 0, "travel 1")
	c.expectLines(words("forget", "--scheme", "staff", "carol"), 0, "billing 1", "travel 0", "legal 0")
	c.expectLines(words("tasks", "--scheme", "staff", "--json", "carol"), 0, ` "tasks": \[\],`)
	c.expectLines(words("tasks", "--scheme", "partners", "bob"), 0, `legal \S+ completed .*`)

	// The very next status has each failure.
	if table := c.expectLines(words("status"), 0, `caddy-a2a \S+ in Caddy v2\..*`, "sales ok up up ok 0 3 0 0 -"); strings.Count(table, "\n") != 2+12 {
		t.Errorf("the status is:\n%s", table)
	}
	agents["tax"].stop()
	c.expectLines(words("status"), 1, `tax \w+ down up ok 0 0 0 0 -`, "tax: the agent is down: .*refused", "press ok up up .*")
	must(t, redis.Process.Process.Signal(syscall.SIGSTOP))
	c.expectLines(words("status", "--agent", "press"), 1, "press ok up down .*")
	redis.Signal(os.Kill)
	stdout, _, exit := c.operate("status", "--json")
	status := parse[fleetStatus](t, []byte(stdout))
	if first := status.Agents[0]; exit != 1 || status.Healthy || status.Version == "" || first.Ready || first.Store.State != gateway.Down || first.Agent.State != gateway.Up {
		t.Errorf("without Redis, the status is %d: %.1500s", exit, stdout)
	}
	c.expectLines(words("forget", "--scheme", "partners", "bob"), 1, "Error: legal: .*not wholly forgotten.*")
	redis.Restart(t)
	eventually(t, "Redis to be back", func() bool { _, _, status := c.operate("status", "--agent", "press"); return status == 0 })
}

func TestStatusTellsTheTruthAboutTheAgent(t *testing.T) {
	t.Parallel()
	hangs, foreign, locked, dead, grpc := goAgent(t), goAgent(t), goAgent(t), goAgent(t), goAgent(t)
	hangs.setScript(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	foreign.setScript(http.NotFound)
	locked.demand(func(r *http.Request) bool { return r.Header.Get("X-Token") == "right" })
	dead.stop()
	broken := goAgent(t)
	broken.setScript(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"jsonrpc":"2.0","id":"1","error":{"code":-32603,"message":"the database is down"}}`)
	})
	website := goAgent(t)
	website.setScript(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html></html>") })
	behindRule := func(a *agent, name, rule string) string {
		return "handle_path /" + name + "/* {\nroute {\n" + guard("card "+writeFile(t, a.cardWith(nil))+"\npublic_url http://ADDRESS/"+name+"\nname "+name+partners) + rule + "\n" + proxy(a.address) + "}\n}\n"
	}
	named := func(a *agent, name, options string) string {
		return listed(t, a, name, nil, partners+"name "+name+"\n"+options)
	}
	c := newCaddy(t)
	c.start("http://ADDRESS {\nvars agent " + grpc.address + "\nbasic_auth /closed/* {\nroot " + c.hash("password", "--bcrypt-cost", "4") + "\n}\n" +
		strings.ReplaceAll(named(grpc, "closed", ""), "reverse_proxy "+grpc.address, "reverse_proxy {vars.agent}") +
		named(hangs, "hangs", "") + named(foreign, "foreign", "") + behindRule(grpc, "aborted", "abort") +
		named(locked, "right", "agent_auth header X-Token right") + named(locked, "wrong", "agent_auth header X-Token wrong") +
		named(grpc, "reported", "interface HTTP+JSON 0.3 /rest03\nreport_only limits\nrate_limit 1 1h\nisolate_tasks off\ncapabilities {\npush_notifications off\n}") +
		strings.Replace(named(dead, "stripped", ""), "ADDRESS/stripped", "edge.test/outer/stripped", 1) + named(broken, "broken", "") +
		strings.Replace(named(grpc, "astray", ""), "ADDRESS/astray", "ADDRESS/typo", 1) + named(website, "website", "") +
		behindRule(dead, "ruled", "@anonymous expression {http.a2a.scheme} == \"\"\nerror @anonymous 403") +
		"}\nhttp://grpc.test:" + port(c.address) + " {\n" + guard("card "+writeFile(t, grpc.cardWith(nil))+"\npublic_url http://other.test\nname grpc\ninterface GRPC 1.0\nallow_anonymous") + proxy(grpc.address) + "}")
	for range 2 {
		c.call("POST", "/reported/rest03/v1/tasks/T:cancel", "", "A2A-Version", "")
	}
	c.call("POST", "/right/rpc", rpcBody("SendMessage", hello), "X-API-Key", "wrong").expect(t, 401)
	c.expectLines(words("status"), 1,
		"hangs ok down .*", "hangs: the agent is down: it has not answered within 5s", "foreign ok down .*", "foreign: .* no A2A: .*404.*",
		"right ok up up - 0 1 0 0 -", "wrong ok down .*", "grpc ok up .*", `reported ok up unused - 0 0 0 - limits \(1\)`,
		"closed ok up .*", "stripped ok down .*", "astray ok unknown .*", "astray: .* does not route its public_url .*", "website ok down .*",
		"broken ok unknown .*", "aborted ok unknown .*", "ruled ok unknown .*", "ruled: whether the agent is up is not known: .*UNAUTHORIZED")
	c.expectLines(words("status", "--agent", "ruled"), 0)
	c.call("POST", "/ruled/rpc", rpcBody("SendMessage", hello)).expect(t, 200, "AGENT_UNAVAILABLE")
	c.expectLines(words("status", "--agent", "ruled"), 1, "ruled ok down up - 0 0 1 0 -")
	c.call("POST", "/broken/rpc", rpcBody("SendMessage", hello)).expect(t, 200, "database")
	c.expectLines(words("status", "--agent", "broken"), 1, "broken ok down .*")
	grpc.untouched(t, func() { c.adminCall("POST", "/a2a/refresh?agent=grpc", "").expect(t, 200) })
	if runs := grpc.runs.Load() + locked.runs.Load(); runs != 0 || c.metric(`caddy_a2a_requests_total{agent="grpc",binding="GRPC",operation="GetTask",outcome="ok"}`) != -1 {
		t.Errorf("a probe has counted as a call, or has made %d tasks", runs)
	}
	c.expectLines(words("status", "--agent", "other"), 1, "Error: .*no agent is named.*")
	c.Signal(os.Kill)
	c.expectLines(words("status"), 1, "Error: the admin API at .*refused")
}

func TestForgetSaysWhomItHasLeftOut(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, "name a"+partners+"api_key second {\nheader X-Second\nkey laptop {env.BOB_KEY}\n}\nrequire {\npartners\nsecond\n}")
	c.send("X-Second", bobKey).expect(t, 200, "COMPLETED")
	c.expectLines(words("forget", "--scheme", "partners", "alice"), 1, "a 0", `Error: a: .*\["partners" "second"\] together.*`)
	c.expectLines(words("forget", "--scheme", "partners", "--scheme", "second", "alcie", "laptop"), 0, "Warning: this caller had no task.*")
	c.expectLines(words("forget", "--scheme", "partners", "--scheme", "second", "alice", "laptop"), 0, "a 1")
}
