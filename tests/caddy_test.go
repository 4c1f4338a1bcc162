// Package tests runs the real binary against real clients, agents and servers,
// all on loopback.
package tests

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	_ "github.com/caddya2a/caddy-a2a" // so that `go test` notices changes to the product
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

var (
	must       = testkit.Must
	eventually = testkit.Eventually
)

// binary is Caddy with the module, built with the race detector if the tests are.
var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "caddy-a2a")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(dir, "caddy")
	args := []string{"build", "-o", binary}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	status := 1
	if output, err := exec.Command("go", append(args, "../cmd/caddy")...).CombinedOutput(); err != nil {
		fmt.Printf("building Caddy: %v\n%s", err, output)
	} else {
		status = m.Run()
	}
	_ = os.RemoveAll(dir)
	os.Exit(status)
}

// The API keys of the callers in partners.
const (
	aliceKey = "alice-key-4f1c9a"
	bobKey   = "bob-key-77d0e2"
)

const partners = `
	api_key partners {
		key alice {env.ALICE_KEY} use admin
		key bob {env.BOB_KEY} use
	}
`

// caddy is a running gateway. In its Caddyfile, ADDRESS stands for its address.
type caddy struct {
	*testkit.Process
	t       *testing.T
	binary  string
	address string
	url     string
	admin   string
	home    string
	global  string
	env     []string
}

func newCaddy(t *testing.T) *caddy {
	c := &caddy{t: t, binary: binary, address: testkit.FreeAddress(t), admin: testkit.FreeAddress(t), home: t.TempDir()}
	c.url = "http://" + c.address
	return c
}

// front starts a gateway before an agent, with the card from the agent.
func front(t *testing.T, agent, options string) *caddy {
	return newCaddy(t).start(site(agent, "card http://"+agent+"\n"+options))
}

func site(agent, options string) string {
	return "http://ADDRESS {\n" + guard(options) + proxy(agent) + "}\n"
}

func guard(options string) string {
	if !strings.Contains(options, "public_url") {
		options += "\npublic_url http://ADDRESS"
	}
	return "a2a {\n" + options + "\n}\n"
}

func proxy(agent string) string {
	return "@grpc protocol grpc\nreverse_proxy @grpc h2c://" + agent + "\nreverse_proxy " + agent + "\n"
}

func (c *caddy) command(args ...string) *exec.Cmd {
	cmd := exec.Command(c.binary, args...)
	cmd.Dir = c.home
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "AWS_") })
	cmd.Env = slices.Concat(inherited, []string{
		"HOME=" + c.home, "XDG_DATA_HOME=" + c.home, "XDG_CONFIG_HOME=" + c.home, "GORACE=atexit_sleep_ms=0",
		"ALICE_KEY=" + aliceKey, "BOB_KEY=" + bobKey,
		// The cloud SDKs must find no metadata server, and none of the developer's own credentials.
		"AWS_EC2_METADATA_DISABLED=true", "GCE_METADATA_HOST=127.0.0.1:1", "GOOGLE_APPLICATION_CREDENTIALS=",
	}, c.env)
	return cmd
}

func (c *caddy) caddyfile(sites string) string {
	global := "{\nadmin " + c.admin + "\ndefault_bind 127.0.0.1\nauto_https off\ngrace_period 1s\nservers {\nprotocols h1 h2 h2c\n}\n" + c.global + "\n}\n"
	return strings.ReplaceAll(global+sites, "ADDRESS", c.address)
}

func (c *caddy) start(sites string) *caddy { return c.run(c.caddyfile(sites)) }

// run starts the gateway on a whole Caddyfile.
func (c *caddy) run(caddyfile string) *caddy {
	c.t.Helper()
	path := testkit.WriteFile(c.t, "Caddyfile", caddyfile)
	process := testkit.Start(c.t, c.command("run", "--config", path), c.address)
	c.Process = process
	c.t.Cleanup(func() {
		if log := process.Log.String(); reportsRace(log) || strings.Contains(log, "panic serving") {
			c.t.Errorf("Caddy reported a race or a panic:\n%s", log)
		}
	})
	c.awaitLog("msg=serving initial configuration")
	return c
}

// caddysOwnRace matches a report whose two accesses are both to the byte count that Caddy's
// reverse_proxy keeps for a request body. An HTTP/2 upstream that answers early causes it.
var caddysOwnRace = regexp.MustCompile(`^\n.* by goroutine \d+:\n` + inCaddysBody + `(?:.+\n)+\nPrevious .*\n` + inCaddysBody)

const inCaddysBody = `.*/reverseproxy\.\(\*bodyNopCloserIfNotRead\)\.\w+\(\)\n`

func reportsRace(log string) bool {
	return slices.ContainsFunc(strings.Split(log, "DATA RACE")[1:], func(report string) bool { return !caddysOwnRace.MatchString(report) })
}

// logEntry has the values of a line of the log by their names, however deeply they are nested.
type logEntry map[string][]string

func (e logEntry) add(name string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for inner, member := range value {
			e.add(inner, member)
		}
	case []any:
		for _, element := range value {
			e.add(name, element)
		}
	default:
		e[name] = append(e[name], fmt.Sprint(value))
	}
}

func (e logEntry) meets(conditions []string) bool {
	return !slices.ContainsFunc(conditions, func(condition string) bool {
		sign := strings.IndexAny(condition, "=~")
		name, want := condition[:sign], condition[sign+1:]
		return !slices.ContainsFunc(e[name], func(got string) bool { return got == want || condition[sign] == '~' && strings.Contains(got, want) })
	})
}

// logged counts the lines of the log that meet all conditions, as [Caddy.AwaitLog] takes them.
func (c *caddy) logged(conditions ...string) int { return countEntries(c.Log.String(), conditions) }

func countEntries(log string, conditions []string) (count int) {
	for line := range strings.Lines(log) {
		var members map[string]any
		if entry := (logEntry{}); json.Unmarshal([]byte(line), &members) == nil {
			entry.add("", members)
			if entry.meets(conditions) {
				count++
			}
		}
	}
	return count
}

// awaitLog waits for a line of the log that meets all conditions. "name=value" asks for a field with that
// value, and "name~text" for one that holds the text, such as a provider's code within a cause.
func (c *caddy) awaitLog(conditions ...string) {
	c.t.Helper()
	read := 0
	eventually(c.t, fmt.Sprintf("the log to have %q", conditions), func() bool {
		unread := c.Log.String()[read:]
		read += strings.LastIndexByte(unread, '\n') + 1
		return countEntries(unread, conditions) > 0
	})
}

func (c *caddy) tryReload(sites string) answer {
	return c.adminCall("POST", "/load", c.caddyfile(sites), "Content-Type", "text/caddyfile", "Cache-Control", "must-revalidate")
}

func (c *caddy) reload(sites string) {
	c.t.Helper()
	// The API sends 200 with its warnings, and an error only after those.
	if got := c.tryReload(sites); got.status != http.StatusOK || strings.Contains(got.body, `"error"`) {
		c.t.Fatalf("reload: %v", got)
	}
	// Caddy answers before the old server has closed its socket, which until then
	// takes a share of new connections, and resets them.
	eventually(c.t, "the old server to stop listening", func() bool { return listeners(c.address) <= 1 })
	// The old server is closing these, and a POST on one would be lost.
	http.DefaultClient.CloseIdleConnections()
	httpClient.CloseIdleConnections()
}

// listeners counts the sockets that listen at a loopback address, on Linux.
func listeners(address string) int {
	table, _ := os.ReadFile("/proc/net/tcp")
	return bytes.Count(table, fmt.Appendf(nil, "0100007F:%04X 00000000:0000 0A", netip.MustParseAddrPort(address).Port()))
}

// validate returns why a config does not load, or "".
func (c *caddy) validate(sites string) string {
	output, err := c.command("validate", "--config", testkit.WriteFile(c.t, "Caddyfile", c.caddyfile(sites))).CombinedOutput()
	if err == nil {
		return ""
	}
	return strings.ReplaceAll(string(output), `\"`, `"`)
}

// cli runs "caddy a2a".
func (c *caddy) cli(args ...string) (stdout, stderr string, status int) {
	var out, errs bytes.Buffer
	cmd := c.command(append([]string{"a2a"}, args...)...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	_ = cmd.Run() // the status says it
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

// answer is a whole HTTP response.
type answer struct {
	status int
	header http.Header
	body   string
}

func (a answer) String() string { return fmt.Sprintf("%d %.600s", a.status, a.body) }

func (a answer) decode(t *testing.T, into any) {
	t.Helper()
	if err := json.Unmarshal([]byte(a.body), into); err != nil {
		t.Fatalf("%v in %v", err, a)
	}
}

// expect fails unless the answer has a status and holds some texts.
func (a answer) expect(t *testing.T, status int, texts ...string) answer {
	t.Helper()
	if a.status != status || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(a.body, text) }) {
		t.Errorf("got %v, want %d with %q", a, status, texts)
	}
	return a
}

var httpClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true}}

// newRequest takes headers as names and values. An empty value removes one.
func newRequest(ctx context.Context, method, url, body string, headers ...string) *http.Request {
	r, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		panic(err)
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
		if headers[i+1] == "" {
			r.Header.Del(headers[i])
		}
	}
	r.Host = r.Header.Get("Host")
	return r
}

// do returns status 0 and the error's text if there is no whole answer.
func do(client *http.Client, r *http.Request) answer {
	response, err := client.Do(r)
	if err != nil {
		return answer{body: err.Error()}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return answer{body: string(body) + err.Error()}
	}
	return answer{response.StatusCode, response.Header, string(body)}
}

func (c *caddy) get(path string, headers ...string) answer {
	return do(httpClient, newRequest(c.t.Context(), "GET", c.url+path, "", headers...))
}

func (c *caddy) adminCall(method, path, body string, headers ...string) answer {
	r := newRequest(c.t.Context(), method, "http://"+c.admin+path, body, headers...)
	r.Close = true // a reload replaces the admin server
	return do(httpClient, r)
}

// request is a 1.0 request as alice, unless the headers say otherwise.
func (c *caddy) request(ctx context.Context, method, path, body string, headers ...string) *http.Request {
	usual := []string{"A2A-Version", "1.0", "X-API-Key", aliceKey}
	if body != "" {
		usual = append(usual, "Content-Type", "application/json")
	}
	return newRequest(ctx, method, c.url+path, body, append(usual, headers...)...)
}

func (c *caddy) call(method, path, body string, headers ...string) answer {
	return do(httpClient, c.request(c.t.Context(), method, path, body, headers...))
}

func (c *caddy) rpc(method, params string, headers ...string) answer {
	return c.call("POST", "/rpc", rpcBody(method, params), headers...)
}

func rpcBody(method, params string) string {
	return `{"jsonrpc":"2.0","id":7,"method":"` + method + `","params":` + params + `}`
}

// sendParams has a text message, with more fields in the message and beside it.
func sendParams(text, inMessage, beside string) string {
	return `{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":"` + text + `"}]` + inMessage + `}` + beside + `}`
}

var hello = sendParams("hello", "", "")

// send is a SendMessage over JSON-RPC.
func (c *caddy) send(headers ...string) answer { return c.rpc("SendMessage", hello, headers...) }

// ids returns those of the task in an answer to SendMessage, or "".
func (a answer) ids() (task, context string) {
	var body struct {
		Result struct {
			Task struct{ ID, ContextID string }
		}
	}
	_ = json.Unmarshal([]byte(a.body), &body) // any other answer has no ids
	return body.Result.Task.ID, body.Result.Task.ContextID
}

const cardPath = "/.well-known/agent-card.json"

// takesLong skips a test unless all tests are asked for.
func takesLong(t *testing.T) {
	t.Helper()
	if os.Getenv("A2A_TEST_ALL") == "" {
		t.Skip("runs with tests/run.sh --all")
	}
}

// output runs a command, which must succeed, and returns what it printed.
func output(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	printed, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", command, err, printed)
	}
	return strings.TrimSpace(string(printed))
}

func needNode(t *testing.T) {
	t.Helper()
	_, noNode := exec.LookPath("node")
	if _, noModules := os.Stat("js/node_modules"); noNode != nil || noModules != nil {
		testkit.Skip(t, "Node.js and `npm ci` in tests/js")
	}
}

// node runs one of the scripts in js/, which listens at an address.
func node(t *testing.T, address string, args ...string) *testkit.Process {
	t.Helper()
	needNode(t)
	cmd := exec.Command("node", args...)
	cmd.Dir = "js"
	return testkit.Start(t, cmd, address)
}

func port(address string) string { return address[strings.LastIndexByte(address, ':')+1:] }

func writeFile(t *testing.T, content string) string { return testkit.WriteFile(t, "file", content) }
