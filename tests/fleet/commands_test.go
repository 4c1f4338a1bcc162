//go:build unix

package fleet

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
	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// fleetStatus is what `caddy a2a status --json` prints.
type fleetStatus struct {
	Version string
	Healthy bool
	Agents  []gateway.Status
}

// operate runs a command that finds the admin API by its address.
func operate(c *Caddy, args ...string) (stdout, stderr string, status int) {
	return c.CLI(append(args, "--address", c.Admin)...)
}

// expectLines fails the test unless a command has exited with a status, and a line of what it printed matches each pattern.
func expectLines(c *Caddy, args []string, status int, patterns ...string) string {
	c.T.Helper()
	stdout, stderr, got := operate(c, args...)
	for _, pattern := range patterns {
		if !regexp.MustCompile(`(?m)^` + strings.ReplaceAll(pattern, " ", " +") + `$`).MatchString(stdout + stderr) {
			got = -1
		}
	}
	if got != status {
		c.T.Errorf("%q has not exited with %d and printed %q, but:\n%s%s", args, status, patterns, stdout, stderr)
	}
	return stdout
}

func TestADozenAgentsFromTheFleetExample(t *testing.T) {
	TakesLong(t)
	t.Parallel()
	c, idp, redis, js := NewCaddy(t), NewProvider(t), testkit.StartRedis(t), StartJSMCP(t)
	idp.Start(testkit.Key(0, "k1"))
	agents, imports := map[string]*Agent{}, ""
	for i, name := range strings.Fields("billing travel payroll legal sales support hiring design stock fleet tax press") {
		a := GoAgent03(t)
		if i%2 == 0 {
			a = GoAgent(t)
		}
		card := *Parse[Fields](t, []byte(a.Card))
		card["name"], card["skills"] = "The "+name+" agent", []Fields{{"id": "s", "name": "Work", "description": "Knows of " + name + ".", "tags": []string{"tag" + fmt.Sprint(i/2)}}}
		a.SetDocument(ToJSON(card))
		agents[name] = a
		if i >= 3 {
			imports += "import agent " + name + " " + a.Address + "\n"
		}
	}
	testkit.Replace(t, filepath.Join(c.Home, "partners.keys"), "alice "+AliceKey+"\nbob "+BobKey)
	c.Env = []string{"OIDC_ISSUER=" + idp.URL, "REDIS_URL=redis://" + redis.Address}
	config := c.Caddyfile(strings.NewReplacer(
		"https://agents.example.com", "http://ADDRESS", "agents.example.com {", "http://ADDRESS {", "\trespond 404", imports+"respond 404",
		"127.0.0.1:9001", agents["billing"].Address, "127.0.0.1:9002", agents["travel"].Address, "127.0.0.1:9003", agents["payroll"].Address,
	).Replace(Read(t, "examples/fleet.Caddyfile")))
	c.Run(config)
	Eventually(t, "all to be healthy", func() bool { _, _, status := operate(c, "status"); return status == 0 })

	// The client knows only the address. It fails if it has to log in twice.
	results, err := js.Run(t, "/login", Fields{"url": c.URL + "/mcp", "calls": []Fields{
		{"tool": "find_agents", "args": Fields{}},
		{"tool": "find_agents", "args": Fields{"tags": []string{"tag0"}}},
		{"tool": "send_message", "args": Fields{"agent": "billing", "message": "one"}},
		{"tool": "send_message", "args": Fields{"agent": "travel", "message": "two"}},
		{"tool": "list_tasks", "args": Fields{"agent": "travel"}},
	}})
	Must(t, err)
	result := func(i int) ToolResult { return *Parse[ToolResult](t, results[i]) }
	if all, two := result(0).Output.Agents, result(1).Output.Agents; len(all) != 12 || len(two) != 2 || two[0].Agent != "billing" || two[1].Agent != "travel" {
		t.Errorf("it has found %v, and by a tag %v", all, two)
	}
	if result(2).In(t, "completed").Output.Text != "one" || result(3).In(t, "completed").Output.Text != "two" || result(4).Output.Tasks[0].TaskID != result(3).Output.TaskID {
		t.Errorf("the agents have answered %s", results[2:])
	}
	for _, name := range []string{"billing", "travel"} {
		if a := agents[name]; a.Runs.Load() != 1 || a.Identity() != "carol|staff|use" || a.Last().Header.Get("Authorization") != "" {
			t.Errorf("%s has run %d times, with the header %v", name, a.Runs.Load(), a.Last().Header)
		}
	}

	// A partner has one limit at all agents, by any way.
	getTask := func(name, key string) Answer {
		return c.Call("POST", "/"+name+"/rpc", RPCBody("GetTask", `{"id":"T"}`), "X-API-Key", key)
	}
	c.Tool(BobKey, "send_message", Fields{"agent": "legal", "message": "hello"}).In(t, "completed")
	for i := range 59 {
		getTask([]string{"billing", "travel", "press"}[i%3], BobKey).Expect(t, 200, "TASK_NOT_FOUND")
	}
	agents["sales"].Untouched(t, func() {
		getTask("sales", BobKey).Expect(t, 429)
		c.Tool(BobKey, "send_message", Fields{"agent": "sales", "message": "hello"}).Failed(t, "RESOURCE_EXHAUSTED", "rate limit")
	})
	getTask("sales", AliceKey).Expect(t, 200, "TASK_NOT_FOUND")

	// The commands act on a caller at all agents, and find the admin API in the Caddyfile.
	testkit.Replace(t, filepath.Join(c.Home, "Caddyfile"), config)
	if stdout, stderr, status := c.CLI("tasks", "--scheme", "staff", "carol"); status != 0 || !strings.Contains(stdout, result(2).Output.TaskID) || !strings.Contains(stdout, result(3).Output.TaskID) {
		t.Errorf("carol's tasks are:\n%s%s", stdout, stderr)
	}
	expectLines(c, Words("forget", "carol"), 1, `Error: name the caller's scheme with --scheme; the agents have \["partners" "staff"\]`)
	expectLines(c, Words("forget", "--scheme", "staff", "--agent", "travel", "carol"), 0, "travel 1")
	expectLines(c, Words("forget", "--scheme", "staff", "carol"), 0, "billing 1", "travel 0", "legal 0")
	expectLines(c, Words("tasks", "--scheme", "staff", "--json", "carol"), 0, ` "tasks": \[\],`)
	expectLines(c, Words("tasks", "--scheme", "partners", "bob"), 0, `legal \S+ completed .*`)

	// The very next status has each failure.
	if table := expectLines(c, Words("status"), 0, `caddy-a2a \S+ in Caddy v2\..*`, "sales ok up up ok 0 3 0 0 -"); strings.Count(table, "\n") != 2+12 {
		t.Errorf("the status is:\n%s", table)
	}
	agents["tax"].Stop()
	expectLines(c, Words("status"), 1, `tax \w+ down up ok 0 0 0 0 -`, "tax: the agent is down: .*refused", "press ok up up .*")
	Must(t, redis.Process.Process.Signal(syscall.SIGSTOP))
	expectLines(c, Words("status", "--agent", "press"), 1, "press ok up down .*")
	redis.Signal(os.Kill)
	stdout, _, exit := operate(c, "status", "--json")
	status := Parse[fleetStatus](t, []byte(stdout))
	if first := status.Agents[0]; exit != 1 || status.Healthy || status.Version == "" || first.Ready || first.Store.State != gateway.Down || first.Agent.State != gateway.Up {
		t.Errorf("without Redis, the status is %d: %.1500s", exit, stdout)
	}
	expectLines(c, Words("forget", "--scheme", "partners", "bob"), 1, "Error: legal: .*not wholly forgotten.*")
	redis.Restart(t)
	Eventually(t, "Redis to be back", func() bool { _, _, status := operate(c, "status", "--agent", "press"); return status == 0 })
}

func TestStatusTellsTheTruthAboutTheAgent(t *testing.T) {
	t.Parallel()
	hangs, foreign, locked, dead, grpc := GoAgent(t), GoAgent(t), GoAgent(t), GoAgent(t), GoAgent(t)
	hangs.SetScript(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	foreign.SetScript(http.NotFound)
	locked.Demand(func(r *http.Request) bool { return r.Header.Get("X-Token") == "right" })
	dead.Stop()
	broken := GoAgent(t)
	broken.SetScript(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"jsonrpc":"2.0","id":"1","error":{"code":-32603,"message":"the database is down"}}`)
	})
	website := GoAgent(t)
	website.SetScript(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html></html>") })
	behindRule := func(a *Agent, name, rule string) string {
		return "handle_path /" + name + "/* {\nroute {\n" + Guard("card "+WriteFile(t, a.CardWith(nil))+"\npublic_url http://ADDRESS/"+name+"\nname "+name+Partners) + rule + "\n" + Proxy(a.Address) + "}\n}\n"
	}
	named := func(a *Agent, name, options string) string {
		return Listed(t, a, name, nil, Partners+"name "+name+"\n"+options)
	}
	c := NewCaddy(t)
	c.Start("http://ADDRESS {\nvars agent " + grpc.Address + "\nbasic_auth /closed/* {\nroot " + c.Hash("password", "--bcrypt-cost", "4") + "\n}\n" +
		strings.ReplaceAll(named(grpc, "closed", ""), "reverse_proxy "+grpc.Address, "reverse_proxy {vars.agent}") +
		named(hangs, "hangs", "") + named(foreign, "foreign", "") + behindRule(grpc, "aborted", "abort") +
		named(locked, "right", "agent_auth header X-Token right") + named(locked, "wrong", "agent_auth header X-Token wrong") +
		named(grpc, "reported", "interface HTTP+JSON 0.3 /rest03\nreport_only limits\nrate_limit 1 1h\nisolate_tasks off\ncapabilities {\npush_notifications off\n}") +
		strings.Replace(named(dead, "stripped", ""), "ADDRESS/stripped", "edge.test/outer/stripped", 1) + named(broken, "broken", "") +
		strings.Replace(named(grpc, "astray", ""), "ADDRESS/astray", "ADDRESS/typo", 1) + named(website, "website", "") +
		behindRule(dead, "ruled", "@anonymous expression {http.a2a.scheme} == \"\"\nerror @anonymous 403") +
		"}\nhttp://grpc.test:" + Port(c.Address) + " {\n" + Guard("card "+WriteFile(t, grpc.CardWith(nil))+"\npublic_url http://other.test\nname grpc\ninterface GRPC 1.0\nallow_anonymous") + Proxy(grpc.Address) + "}")
	for range 2 {
		c.Call("POST", "/reported/rest03/v1/tasks/T:cancel", "", "A2A-Version", "")
	}
	c.Call("POST", "/right/rpc", RPCBody("SendMessage", Hello), "X-API-Key", "wrong").Expect(t, 401)
	expectLines(c, Words("status"), 1,
		"hangs ok down .*", "hangs: the agent is down: it has not answered within 5s", "foreign ok down .*", "foreign: .* no A2A: .*404.*",
		"right ok up up - 0 1 0 0 -", "wrong ok down .*", "grpc ok up .*", `reported ok up unused - 0 0 0 - limits \(1\)`,
		"closed ok up .*", "stripped ok down .*", "astray ok unknown .*", "astray: .* does not route its public_url .*", "website ok down .*",
		"broken ok unknown .*", "aborted ok unknown .*", "ruled ok unknown .*", "ruled: whether the agent is up is not known: .*UNAUTHORIZED")
	expectLines(c, Words("status", "--agent", "ruled"), 0)
	c.Call("POST", "/ruled/rpc", RPCBody("SendMessage", Hello)).Expect(t, 200, "AGENT_UNAVAILABLE")
	expectLines(c, Words("status", "--agent", "ruled"), 1, "ruled ok down up - 0 0 1 0 -")
	c.Call("POST", "/broken/rpc", RPCBody("SendMessage", Hello)).Expect(t, 200, "database")
	expectLines(c, Words("status", "--agent", "broken"), 1, "broken ok down .*")
	grpc.Untouched(t, func() { c.AdminCall("POST", "/a2a/refresh?agent=grpc", "").Expect(t, 200) })
	if runs := grpc.Runs.Load() + locked.Runs.Load(); runs != 0 || c.Metric(`caddy_a2a_requests_total{agent="grpc",binding="GRPC",operation="GetTask",outcome="ok"}`) != -1 {
		t.Errorf("a probe has counted as a call, or has made %d tasks", runs)
	}
	expectLines(c, Words("status", "--agent", "other"), 1, "Error: .*no agent is named.*")
	c.Signal(os.Kill)
	expectLines(c, Words("status"), 1, "Error: the admin API at .*refused")
}

func TestForgetSaysWhomItHasLeftOut(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, "name a"+Partners+"api_key second {\nheader X-Second\nkey laptop {env.BOB_KEY}\n}\nrequire {\npartners\nsecond\n}")
	c.Send("X-Second", BobKey).Expect(t, 200, "COMPLETED")
	expectLines(c, Words("forget", "--scheme", "partners", "alice"), 1, "a 0", `Error: a: .*\["partners" "second"\] together.*`)
	expectLines(c, Words("forget", "--scheme", "partners", "--scheme", "second", "alcie", "laptop"), 0, "Warning: this caller had no task.*")
	expectLines(c, Words("forget", "--scheme", "partners", "--scheme", "second", "alice", "laptop"), 0, "a 1")
}
